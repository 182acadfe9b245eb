"""A broken cluster gets a clear error in bounded time, and the next run loses nothing."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dask
import pytest
from distributed.security import Security

from partrec.components.beam.job import map_tasks
from partrec.core.errors import PartrecError
from tests.cluster.clusters import Cluster
from tests.cluster.hosts import ADDRESSES, disconnect_host, hide_path
from tests.leaks import find_leaks
from tests.polling import wait_until
from tests.workspaces import make_events

RAW_EMAIL = "engineer1@example.com"
HIDE_PARTREC = "import sys; sys.modules['partrec'] = None"


@pytest.fixture(autouse=True)
def _write_logs(site):
    site.write_log("a.json", make_events(40))
    site.write_log("b.json", make_events(30, "2023-05-16"))


def select_cluster(site, address, timeout_seconds=3):
    site.write_settings(f'[beam]\nrunner = "{address}"\ntimeout_seconds = {timeout_seconds}')


def run_doctor(site):
    results = json.loads(site.run_command("doctor", "--json").out)
    [result] = [result for result in results if result["check"] == "Dask"]
    return f"{result['status']}: {result['detail']}"


def assert_recovers(site, cluster):
    select_cluster(site, cluster.address, 30)
    assert "70 loaded; 70 events in all" in site.load_logs()
    assert not list(Path(site.settings.paths.staging).iterdir())
    assert not find_leaks(site.directory / "data", [RAW_EMAIL])


def assert_run_and_doctor_fail(site, message):
    assert message in site.load_logs_expecting_error()
    assert message in run_doctor(site)


def test_doctor_counts_the_workers(site, cluster):
    select_cluster(site, cluster.address, 30)
    assert run_doctor(site) == f"ok: 2 workers at {cluster.address}"


def test_only_listed_hosts_are_reachable(cluster, monkeypatch):
    host, port = cluster.address.removeprefix("tcp://").split(":")
    socket.create_connection((host, port)).close()
    monkeypatch.setenv("TEST_HOST_ADDRESSES", ADDRESSES["driver"])
    with pytest.raises(ConnectionRefusedError, match="Tests may not reach"):
        socket.create_connection((host, port))


def test_an_unreachable_scheduler(site, cluster):
    select_cluster(site, cluster.address, 1)
    with disconnect_host("driver"):
        assert_run_and_doctor_fail(site, f"connect to the Dask scheduler at {cluster.address};")
    assert_recovers(site, cluster)


def test_a_cluster_without_usable_workers(site, cluster, empty_cluster, tmp_path):
    select_cluster(site, empty_cluster.address)
    assert_run_and_doctor_fail(site, "has no workers")

    empty_cluster.start_workers(1, "--no-nanny", preload=HIDE_PARTREC)
    assert_run_and_doctor_fail(site, "install partrec[dask]")
    empty_cluster.workers[0].kill()

    (metadata := tmp_path / "partrec-0.0.1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: partrec\nVersion: 0.0.1\n")
    empty_cluster.start_workers(
        1, "--no-nanny", PYTHONPATH=f"{tmp_path}:{os.environ['PYTHONPATH']}"
    )
    assert_run_and_doctor_fail(site, "It runs partrec 0.0.1; install")
    assert_recovers(site, cluster)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("logs", "files in paths.logs"),
        ("restricted", "files in paths.restricted"),
        ("data", "files in paths.data"),
        ("restricted/key", "restore the key"),
    ],
)
def test_workers_without_access_to_storage(site, cluster, path, message):
    select_cluster(site, cluster.address, 30)
    (site.directory / "data").mkdir(exist_ok=True)
    with hide_path(cluster.workers, site.directory / path):
        assert_run_and_doctor_fail(site, message)
        for worker in cluster.workers:
            assert not list(Path(f"/proc/{worker.pid}/root{site.directory}", path).glob("*"))
    assert_recovers(site, cluster)


@pytest.mark.parametrize("fault", ["killed", "frozen", "disconnected"])
def test_a_scheduler_lost_during_a_job(site, cluster, empty_cluster, fault):
    empty_cluster.start_workers(1, "--no-nanny")
    select_cluster(site, empty_cluster.address)
    (empty_cluster.directory / "pause").touch()
    with ThreadPoolExecutor(1) as executor, ExitStack() as faults:
        error = executor.submit(site.load_logs_expecting_error)
        wait_until(lambda: empty_cluster.read_events("paused"))
        assert find_leaks(Path(site.settings.paths.staging), [RAW_EMAIL])
        if fault == "disconnected":
            faults.enter_context(disconnect_host("driver"))
        else:
            signal_number = signal.SIGKILL if fault == "killed" else signal.SIGSTOP
            empty_cluster.scheduler.send_signal(signal_number)
        assert "was lost during a job" in error.result(timeout=30)
    (empty_cluster.directory / "pause").unlink()
    # The abandoned attempt stops, or its worker exits with the scheduler.
    wait_until(lambda: empty_cluster.read_events("failed") or empty_cluster.workers[0].poll() == 0)
    assert_recovers(site, cluster)


def test_a_scheduler_without_partrec(site, tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start_scheduler(f"--preload={HIDE_PARTREC}")
        select_cluster(site, cluster.address, 30)
        assert "install partrec[dask]" in site.load_logs_expecting_error()


def test_a_task_that_kills_every_worker(site, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with Cluster(tmp_path) as cluster:
        cluster.start_scheduler()
        cluster.start_workers(1, "--no-nanny")
        select_cluster(site, cluster.address, 30)
        with pytest.raises(PartrecError, match="perhaps for lack of memory"):
            map_tasks(os._exit, [(1, 1)], site.settings.paths.runs, site.settings.beam)


def test_tls_needs_the_clusters_certificate(site, tmp_path, monkeypatch):
    security = Security.temporary()
    (certificate := tmp_path / "certificate.pem").write_text(security.tls_ca_file)
    (key := tmp_path / "key.pem").write_text(security.tls_client_key)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(certificate))
    for role in ("SCHEDULER", "WORKER"):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT", str(certificate))
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY", str(key))
    with Cluster(tmp_path, "tls") as cluster:
        cluster.start_scheduler()
        cluster.start_workers(1, "--no-nanny")
        select_cluster(site, cluster.address)
        assert "certificates in Dask's configuration" in site.load_logs_expecting_error()
        client_files = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
        config = {f"distributed.comm.tls.{name}": str(file) for name, file in client_files.items()}
        with dask.config.set(config):
            assert_recovers(site, cluster)
