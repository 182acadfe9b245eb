"""Runs and measures commands for the benchmarks."""

import json
import os
import platform
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

PARTREC = str(Path(sys.executable).with_name("partrec"))
_METER = Path(__file__).with_name("meter.py")
_ENVIRONMENT = os.environ | {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_gb: float  # resident, of the command and its workers together
    output: str


def measure_command(*command: object, cwd: Path | None = None) -> Measurement:
    """Run a command to completion, including start-up. Raises RuntimeError if it fails."""
    arguments = [str(word) for word in command]
    os.sync()  # otherwise the command's fsync would also wait for its input files
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("r") as result:
        metered_command = [sys.executable, "-IS", _METER, result.name, *arguments]
        process = subprocess.Popen(
            metered_command, cwd=cwd, env=_ENVIRONMENT, stdout=output, stderr=output
        )
        with ThreadPoolExecutor(1) as executor:
            finished = threading.Event()
            tree_peak_gb = executor.submit(_poll_peak_gb, process.pid, finished)
            process.wait()
            finished.set()
        output.seek(0)
        text = output.read()
        if process.returncode:
            raise RuntimeError(f"{' '.join(arguments)} exited with {process.returncode}:\n{text}")
        seconds, kilobytes = map(float, result.read().split())
    return Measurement(seconds, max(kilobytes * 1024 / 1e9, tree_peak_gb.result()), text)


def _poll_peak_gb(process: int, finished: threading.Event) -> float:
    peak = 0.0
    while not finished.wait(0.2):
        peak = max(peak, get_tree_resident_gb(process))
    return peak


def get_tree_resident_gb(process: int | str = "self") -> float:
    try:
        return sum(get_memory_gb("VmRSS", member) for member in list_process_tree(process))
    except OSError:  # a process exited during the scan
        return 0.0


def get_tree_cpu_seconds(process: int) -> float:
    """The user and system time of `process` and its live descendants."""
    stats = (Path(f"/proc/{member}/stat").read_text() for member in list_process_tree(process))
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def get_memory_gb(field: str, process: int | str = "self", file: str = "status") -> float:
    """Read `field` from /proc/`process`/`file`. Returns 0 for a zombie process."""
    lines = Path(f"/proc/{process}/{file}").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e9


def list_process_tree(process: int | str = "self") -> list[int | str]:
    """Return the ids of `process` and all its descendants."""
    children_files = Path(f"/proc/{process}/task").glob("*/children")
    children = [child for path in children_files for child in path.read_text().split()]
    return [process, *(member for child in children for member in list_process_tree(child))]


def measure_partrec(*arguments: object, cwd: Path) -> Measurement:
    return measure_command(PARTREC, *arguments, cwd=cwd)


def get_latest_run_steps(workspace: Path) -> dict[str, dict[str, Any]]:
    """Return the step records of the latest run, by name."""
    [record] = json.loads(measure_partrec("runs", "--json", "--limit", 1, cwd=workspace).output)
    return {step["name"]: step for step in record["steps"]}


@contextmanager
def start_server(
    workspace: Path, *arguments: object
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Start `partrec serve`, and yield its URL and process once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [PARTREC, "serve", "--port", str(port), *map(str, arguments)]
    server = subprocess.Popen(command, cwd=workspace, env=_ENVIRONMENT, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 60
        with httpx.Client(trust_env=False) as client:
            while not _is_healthy(client, url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("`partrec serve` exited, or was not healthy within 60 s.")
                time.sleep(0.02)
        yield url, server
    finally:
        server.terminate()
        server.wait()


def _is_healthy(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


def describe_hardware() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{os.cpu_count()} cores, {platform.machine()}, {memory:.0f} GiB"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as soon as it is measured."""
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
