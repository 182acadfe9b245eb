"""The Beam steps of a backfill on two one-core Dask workers, against one.

    python -m benchmarks.cluster [--events N]

The cluster listens on loopback. The driver and the scheduler have no core of their own.
"""

import argparse
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import distributed
import psutil

from benchmarks.harness import describe_hardware, get_latest_run_steps, measure_partrec, print_table
from partrec.components.steps import STEPS
from partrec.samples.generate import generate

_PART_COUNT, _DAY_COUNT, _SERVER_COUNT = 1_500_000, 16, 3
_TARGET_SPEEDUP = 1.7
_CHECKSUM_SQL = "SELECT count(*), bit_xor(hash(e)) FROM (SELECT * EXCLUDE (sourceId) FROM events) e"
# The last step of each command that is measured.
_STAGES = {"Ingestion": "warehouse_loader", "Transform": "transform"}


@dataclass
class Backfill:
    step_seconds: dict[str, float] = field(default_factory=dict)
    cpu_seconds: dict[str, Counter[str]] = field(default_factory=dict)  # by stage and role
    driver_peak_gb: dict[str, float] = field(default_factory=dict)  # by stage
    checksum: str = ""


@contextmanager
def start_dask(*arguments: str, core: int | None = None) -> Iterator[psutil.Popen]:
    command = [str(Path(sys.executable).with_name("dask")), *arguments]
    command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    if core is not None:
        command = ["taskset", "--cpu-list", str(core), *command]
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        for member in [process, *process.children(recursive=True)]:
            member.kill()
        process.wait()


@contextmanager
def start_cluster(worker_count: int) -> Iterator[tuple[str, dict[str, list[psutil.Process]]]]:
    """Yield the scheduler's address, and the processes by role."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        scheduler = stack.enter_context(start_dask("scheduler", f"--port={port}"))
        worker_arguments = ("worker", address, "--nthreads=1", "--memory-limit=0")
        nannies = [
            stack.enter_context(start_dask(*worker_arguments, core=core))
            for core in sorted(os.sched_getaffinity(0))[:worker_count]
        ]
        with distributed.Client(address) as client:
            client.wait_for_workers(worker_count, timeout=60)
        workers = [member for nanny in nannies for member in [nanny, *nanny.children()]]
        yield address, {"scheduler": [scheduler], "workers": workers}


def read_cpu_seconds(processes: dict[str, list[psutil.Process]]) -> Counter[str]:
    seconds = {
        role: sum(sum(process.cpu_times()[:2]) for process in members)
        for role, members in processes.items()
    }
    return Counter(seconds, driver=sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))


def measure_backfill(
    workspace: Path, logs: Path, address: str, processes: dict[str, list[psutil.Process]]
) -> Backfill:
    shutil.rmtree(workspace / "data", ignore_errors=True)
    settings = f'[paths]\nlogs = "{logs}"\n[beam]\nrunner = "{address}"'
    (workspace / "partrec.toml").write_text(settings)
    backfill = Backfill()
    for stage, last_step in _STAGES.items():
        previous_seconds = read_cpu_seconds(processes)
        measurement = measure_partrec("run", "--until", last_step, cwd=workspace)
        backfill.cpu_seconds[stage] = read_cpu_seconds(processes) - previous_seconds
        backfill.driver_peak_gb[stage] = measurement.peak_gb
        for name, step in get_latest_run_steps(workspace).items():
            if "beam" in STEPS[name].settings:
                backfill.step_seconds.setdefault(name, step["seconds"])
    backfill.checksum = measure_partrec("query", _CHECKSUM_SQL, cwd=workspace).output
    return backfill


def print_results(one_worker: Backfill, two_workers: Backfill, quarter: Backfill) -> None:
    def format_speedup(name: str, first: float, second: float) -> list[str]:
        return [name, f"{first:.1f}", f"{second:.1f}", f"{first / second:.2f}"]

    rows = [
        format_speedup(name, seconds, two_workers.step_seconds[name])
        for name, seconds in one_worker.step_seconds.items()
    ]
    totals = (sum(backfill.step_seconds.values()) for backfill in (one_worker, two_workers))
    rows.append(format_speedup(f"All (target: {_TARGET_SPEEDUP})", *totals))
    print_table(["Step", "Seconds, one worker", "Seconds, two workers", "Speed-up"], rows)

    print("\nWith two workers. The driver's CPU time includes its start-up.\n")
    roles = ("workers", "driver", "scheduler")
    headers = [f"CPU seconds, {role}" for role in roles]
    print_table(
        ["Stage", *headers, "Driver's peak GB (target: flat)", "With a quarter of the days"],
        (
            [
                stage,
                *(f"{two_workers.cpu_seconds[stage][role]:.1f}" for role in roles),
                *(f"{backfill.driver_peak_gb[stage]:.2f}" for backfill in (two_workers, quarter)),
            ]
            for stage in _STAGES
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=4_000_000)
    event_count = parser.parse_args().events
    print(f"{event_count:,} events in {_DAY_COUNT} days; {describe_hardware()}\n")
    with tempfile.TemporaryDirectory() as directory:
        workspace = Path(directory)
        measure_partrec("init", cwd=workspace)
        files = generate(
            workspace / "all",
            parts=_PART_COUNT,
            events=event_count,
            days=_DAY_COUNT,
            servers=_SERVER_COUNT,
            seed=11,
            catalogue=None,
            gzip=True,
        )
        all_logs, quarter_logs = workspace / "all" / "logs", workspace / "quarter"
        for file in sorted(files, key=lambda file: file.name)[: len(files) // 4]:
            link = quarter_logs / file.relative_to(all_logs)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(file)
        # Each backfill has a new cluster, so each pays for its workers' imports.
        backfills = []
        for worker_count, logs in ((1, all_logs), (2, all_logs), (2, quarter_logs)):
            with start_cluster(worker_count) as (address, processes):
                backfills.append(measure_backfill(workspace, logs, address, processes))
    if backfills[0].checksum != backfills[1].checksum:
        raise RuntimeError("The warehouse differs between one worker and two.")
    print_results(*backfills)


if __name__ == "__main__":
    main()
