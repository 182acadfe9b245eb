"""A mixed HTTP load on two workers, first alone and then while catalogues and models are swapped.

    python -m benchmarks.mixed_load DIRECTORY --shared DIR --parts 15000000 --events 1000000

The workspace in DIRECTORY, and the next day's in DIRECTORY/next-day, are reused by the next run.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import describe_hardware, get_tree_cpu_seconds, print_table, start_server
from benchmarks.mixed_requests import generate_instances
from benchmarks.open_loop import OpenLoopClient
from benchmarks.real_catalogue import (
    CATALOGUE_FILE,
    DAY_COUNT,
    build_workspace,
    run_pipeline,
    withdraw_parts,
    write_logs,
)
from benchmarks.serving_http import encode_request
from partrec.pipeline.config.settings import load_settings
from partrec.recommender.bundle.registry import Registry

Row = tuple[str, str, str]  # measure, result, target

_WORKER_COUNT = 2
_SWAP_COUNT = 4  # the next day's catalogue, then its model, and then the first day's of both
_NEXT_DAY_DIRECTORY = "next-day"
_WARM_UP_SECONDS = 2


def build_next_day(workspace: Path, event_count: int) -> Path:
    """A copy of `workspace` after a run with another day of logs and 1% of the parts withdrawn."""
    directory = workspace / _NEXT_DAY_DIRECTORY
    if not directory.exists():
        # Hard links are safe, because partrec replaces files instead of modifying them.
        ignored = shutil.ignore_patterns(_NEXT_DAY_DIRECTORY)
        shutil.copytree(workspace, directory, ignore=ignored, copy_function=os.link)
        write_logs(directory, event_count, range(DAY_COUNT, DAY_COUNT + 1))
        withdraw_parts(directory / CATALOGUE_FILE)
    run_pipeline(directory)
    return directory


def push_versions(registry_uri: str, workspaces: list[Path], interval_seconds: float) -> None:
    """Push each workspace's catalogue and then its model, as a run does, one in each interval."""
    target = Registry(registry_uri)
    for workspace in workspaces:
        source = Registry(load_settings(workspace / "partrec.toml").paths.registry)
        catalogue = source.get_catalogue()
        assert catalogue is not None
        target.push_catalogue(source.get_catalogue_uri(catalogue), catalogue.signature)
        time.sleep(interval_seconds)
        target.push(source.require_active_uris()[0])
        time.sleep(interval_seconds)


@dataclass
class LoadTest:
    url: str
    server_pid: int
    requests: dict[str, list[bytes]]  # by kind
    rate: int

    def measure_load(self, title: str, seconds: float, seed: int) -> list[Row]:
        """Poisson arrivals, of each kind with equal probability."""
        rng, count = np.random.default_rng(seed), int(self.rate * seconds)
        schedule = np.sort(rng.uniform(0, seconds, count))
        pools = list(self.requests.values())
        kinds, indices = rng.integers([len(pools), len(pools[0])], size=(count, 2)).T
        requests = [pools[kind][index] for kind, index in zip(kinds, indices, strict=True)]
        server_start, client_start = get_tree_cpu_seconds(self.server_pid), time.thread_time()
        with closing(OpenLoopClient(self.url)) as client:
            latencies = client.send_requests(requests, schedule)
        has_succeeded = np.isfinite(latencies)
        success_count = max(has_succeeded.sum(), 1)
        server_ms = (get_tree_cpu_seconds(self.server_pid) - server_start) / success_count * 1000
        client_ms = (time.thread_time() - client_start) / success_count * 1000
        elapsed = np.max(schedule + latencies, where=has_succeeded, initial=seconds)
        timeout_count = np.isinf(latencies).sum() - client.error_count
        return [
            (f"**{title}**", f"{has_succeeded.sum() / elapsed:,.0f} requests a second", "2,000"),
            ("Failures", f"{client.error_count:,} errors, {timeout_count:,} timeouts", "0"),
            ("Latency", _format_latencies(latencies), "p99 20 ms"),
            *(
                (f"of {name}", _format_latencies(latencies[kinds == kind]), "")
                for kind, name in enumerate(self.requests)
            ),
            ("CPU per request", f"server {server_ms:.2f} ms, generator {client_ms:.2f} ms", ""),
        ]

    def count_model_loads(self) -> int:
        text = httpx.get(f"{self.url}/metrics", trust_env=False, timeout=60).text
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == "partrec_model_loads_total" and sample.labels["outcome"] == "loaded"
        )


def _format_latencies(seconds: np.ndarray) -> str:
    p50, p99 = np.percentile(seconds, [50, 99], method="higher") * 1000
    return f"p50 {p50:.1f} ms, p99 {p99:.1f} ms"


def _measure_all(options: argparse.Namespace, registry_uri: str) -> Iterator[Row]:
    workspace, seconds = options.directory, options.seconds
    next_day = build_next_day(workspace, options.events)
    instances = generate_instances(workspace, options.shared, count=10_000)
    requests = {kind: list(map(encode_request, each)) for kind, each in instances.items()}
    push_versions(registry_uri, [workspace], 0)
    arguments = "--model", registry_uri, "--workers", _WORKER_COUNT
    with (
        start_server(workspace, *arguments) as (url, server),
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor,
    ):
        interval = seconds / _SWAP_COUNT
        for rate in options.rates:
            test = LoadTest(url, server.pid, requests, rate)
            test.measure_load("Warm-up", _WARM_UP_SECONDS, seed=0)
            title = f"Offered {rate:,} a second"
            yield from test.measure_load(title, seconds / 2, seed=1)
            previous_count = test.count_model_loads()
            swaps = executor.submit(push_versions, registry_uri, [next_day, workspace], interval)
            yield from test.measure_load(f"{title}, a swap every {interval:g} s", seconds, seed=2)
            swaps.result()
            load_count = test.count_model_loads() - previous_count
            yield "Swaps in all workers", str(load_count), str(_SWAP_COUNT * _WORKER_COUNT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shared", type=Path, required=True, help="Contains data/parts.")
    parser.add_argument("--parts", type=int, help="Default: the 6.5 million of the catalogue.")
    parser.add_argument("--events", type=int, default=1_000_000, help="Synthetic views.")
    parser.add_argument(
        "--rates", type=int, nargs="+", default=[1000, 2000], help="Requests a second."
    )
    parser.add_argument("--seconds", type=float, default=40, help="Of the load with swaps.")
    options = parser.parse_args()
    options.directory = options.directory.resolve()
    build_workspace(options.directory, options.shared, options.parts, options.events)
    print(f"On {describe_hardware()}, which the load generator shares.\n")
    # On the workspace's file system, a push creates hard links instead of copies.
    with tempfile.TemporaryDirectory(dir=options.directory.parent) as registry_uri:
        print_table(["Measure", "Result", "Target"], _measure_all(options, registry_uri))


if __name__ == "__main__":
    main()
