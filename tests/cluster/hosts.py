"""Hosts as network namespaces on a private bridge, with no route to any other network."""

import ctypes
import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

ADDRESSES = {
    "driver": "10.87.0.1",
    "scheduler": "10.87.0.2",
    "worker-1": "10.87.0.3",
    "worker-2": "10.87.0.4",
}


def get_namespace(host):
    return f"partrec-{os.getpid()}-{host}"


def run_ip(host, arguments):
    return subprocess.check_output(["ip", "-n", get_namespace(host), *arguments.split()])


def count_network_bytes():
    """The bytes that all hosts have sent."""
    links = json.loads(run_ip("switch", "-json -statistics link show type veth"))
    return sum(link["stats64"]["rx"]["bytes"] for link in links)


@contextmanager
def create_network():
    """Create the hosts, and move this thread and those that it starts into the driver's."""
    with ExitStack() as stack:
        for host in ("switch", *ADDRESSES):
            subprocess.run(["ip", "netns", "add", get_namespace(host)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", get_namespace(host)])
        run_ip("switch", "link add bridge0 up type bridge")
        for host, address in ADDRESSES.items():
            run_ip("switch", f"link add {host} type veth peer eth0 netns {get_namespace(host)}")
            run_ip("switch", f"link set {host} master bridge0 up")
            run_ip(host, f"address add {address}/24 dev eth0")
            run_ip(host, "link set eth0 up")
            run_ip(host, "link set lo up")
        stack.callback(_enter_namespace, stack.enter_context(open("/proc/thread-self/ns/net")))
        with open(f"/run/netns/{get_namespace('driver')}") as namespace_file:
            _enter_namespace(namespace_file)
        yield


def _enter_namespace(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")


@contextmanager
def disconnect_host(host):
    run_ip("switch", f"link set {host} down")
    try:
        yield
    finally:
        run_ip("switch", f"link set {host} up")


@contextmanager
def start_process(host, command, log_file, environment):
    """Run `command` on `host`, with a private file system as TMPDIR and working directory."""
    script = 'mount -t tmpfs tmpfs "$TMPDIR" && cd "$TMPDIR" && exec "$@"'
    with log_file.open("ab") as log:
        process = subprocess.Popen(
            ["ip", "netns", "exec", get_namespace(host), "sh", "-c", script, "sh", *command],
            env=os.environ | environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def hide_path(processes, path):
    """Make `path` empty for `processes` only, as if its storage were not mounted."""

    def run_in_each(*command):
        for process in processes:
            subprocess.run(["nsenter", f"--target={process.pid}", "--mount", *command], check=True)

    source = ["-t", "tmpfs", "tmpfs"] if path.is_dir() else ["--bind", "/dev/null"]
    run_in_each("mount", *source, path)
    try:
        yield
    finally:
        run_in_each("umount", path)
