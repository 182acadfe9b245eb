"""Indexing the real catalogue, a stock update until it is live, and the server's memory.

    python -m benchmarks.catalogue --shared DIR [--baseline PARTREC]
    python -m benchmarks.catalogue --shared DIR --memory
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import (
    describe_hardware,
    get_latest_run_steps,
    get_memory_gb,
    measure_command,
    print_table,
    start_server,
)
from benchmarks.real_catalogue import (
    CATALOGUE_FILE,
    run_pipeline,
    withdraw_parts,
    write_inputs,
    write_logs,
)

_EVENT_COUNT = 70_000
_MEMORY_PART_COUNT = 15_000_000
_POLL_SECONDS = 0.05
_SWAP_TIMEOUT_SECONDS = 120
_UNTIL_PUSHED = ("--until", "catalogue_pusher")

Row = tuple[str, str, str]  # measure, result, target


def measure_indexing(workspace: Path, baseline_program: Path | None) -> Iterator[Row]:
    run = run_pipeline(workspace, *_UNTIL_PUSHED)
    metrics = get_latest_run_steps(workspace)["catalogue_pusher"]["report"]["metrics"]
    yield "Reading and indexing, with search", f"{run.seconds:.0f} s", ""
    for name in ("parameters", "alternatives", "search"):
        yield f"of which the {name} index", f"{metrics[f'{name}_seconds']:.0f} s", ""
    seconds, label = run.seconds - metrics["search_seconds"], "Without search"
    if baseline_program:
        baseline_seconds = _measure_baseline(workspace, baseline_program)
        yield "The baseline, which reads no parameters", f"{baseline_seconds:.0f} s", ""
        seconds, label = seconds - baseline_seconds, f"{label}, more than the baseline"
    yield label, f"{seconds:.0f} s", "90 s more than the baseline"
    yield "Peak memory, with search", f"{run.peak_gb:.1f} GB", "6 GB"


def _measure_baseline(workspace: Path, program: Path) -> float:
    with tempfile.TemporaryDirectory(dir=workspace.parent) as name:
        directory = Path(name)
        for file_name in ("partrec.toml", CATALOGUE_FILE):
            shutil.copy(workspace / file_name, directory)
        measure_command(program, "init", cwd=directory)
        write_logs(directory, 700)  # it does not run without logs
        return measure_command(program, "run", *_UNTIL_PUSHED, cwd=directory).seconds


def measure_stock_update(workspace: Path, label: str, seed: int) -> Iterator[Row]:
    """From the start of `partrec run` until the server returns a part's new stock."""
    part_id, stock = _update_stock(workspace / CATALOGUE_FILE, seed)
    with start_server(workspace) as (url, _), ThreadPoolExecutor(1) as executor:
        version = _get_catalogue_version(url)
        run = executor.submit(lambda: (run_pipeline(workspace), time.monotonic()))
        live_time = _wait_for_new_catalogue(url, version)
        [part] = _predict(url, {"candidates": [part_id]})
        measurement, end_time = run.result()
    if part["extra"]["stock"] != stock:
        raise RuntimeError(f"The server returned {part}; the expected stock is {stock}.")
    trainer = get_latest_run_steps(workspace)["trainer"]
    has_trained = trainer["status"] == "done" and bool(trainer["report"].get("metrics"))
    seconds = live_time - (end_time - measurement.seconds)
    outcome = f"{seconds:.1f} s, {'with' if has_trained else 'no'} training"
    yield f"Stock update until live, {label}", outcome, "20 s, no training"
    yield "of a run that takes", f"{measurement.seconds:.1f} s", ""


def _update_stock(path: Path, seed: int) -> tuple[str, int]:
    """Give every part a new stock and shuffle the rows. Returns one part's id and stock."""
    rng, parts = np.random.default_rng(seed), pq.read_table(path)
    stock = pa.array(rng.geometric(1e-4, len(parts)))
    parts = parts.set_column(parts.schema.get_field_index("stock"), "stock", stock)
    order = rng.permutation(len(parts))
    parts = parts.combine_chunks()
    with pq.ParquetWriter(path, parts.schema, compression="zstd") as writer:
        for rows in np.array_split(order, 26):
            writer.write_table(parts.take(rows))
    return parts["componentId"][0].as_py(), stock[0].as_py()


def measure_server_memory(workspace: Path) -> Iterator[Row]:
    """Resident memory includes every mapped page, because the server reads them all at load."""
    run_pipeline(workspace)
    with start_server(workspace) as (url, server):
        _send_requests(url)
        yield "Server memory, with a model", f"{get_memory_gb('VmRSS', server.pid):.2f} GB", "5 GB"
        version = _get_catalogue_version(url)
        withdraw_parts(workspace / CATALOGUE_FILE)
        run_pipeline(workspace, *_UNTIL_PUSHED)
        _wait_for_new_catalogue(url, version)
        _send_requests(url)
        for label, field in (("with a newer catalogue", "VmRSS"), ("peak", "VmHWM")):
            yield f"Server memory, {label}", f"{get_memory_gb(field, server.pid):.2f} GB", "5 GB"


def _send_requests(url: str) -> None:
    for query in ("100nF 0603", "10k resistor", "LM358", "mosfet 30V"):
        for part in _predict(url, {"query": query, "facets": ["maker"]}):
            _predict(url, {"similar_to": part["componentId"]})
            _predict(url, {"history": [part["componentId"]], "filter": {"stock": {"min": 1}}})


def _predict(url: str, instance: dict) -> list[dict]:
    response = httpx.post(
        f"{url}/predict", json={"instances": [instance]}, trust_env=False, timeout=60
    )
    response.raise_for_status()
    return response.json()["predictions"][0]["components"]


def _get_catalogue_version(url: str) -> str:
    return httpx.get(f"{url}/health", trust_env=False, timeout=60).json()["catalogue_version"]


def _wait_for_new_catalogue(url: str, old_version: str) -> float:
    """Return the monotonic time at which the server had it."""
    deadline = time.monotonic() + _SWAP_TIMEOUT_SECONDS
    with httpx.Client(trust_env=False, timeout=60) as client:
        while client.get(f"{url}/health").json()["catalogue_version"] == old_version:
            if time.monotonic() > deadline:
                raise RuntimeError(f"No new catalogue was live after {_SWAP_TIMEOUT_SECONDS} s.")
            time.sleep(_POLL_SECONDS)
    return time.monotonic()


def _measure_all(workspace: Path, options: argparse.Namespace) -> Iterator[Row]:
    if options.memory:
        write_inputs(workspace, options.shared, options.parts or _MEMORY_PART_COUNT, _EVENT_COUNT)
        yield from measure_server_memory(workspace)
        return
    write_inputs(workspace, options.shared, options.parts)
    yield from measure_indexing(workspace, options.baseline)
    yield from measure_stock_update(workspace, "without a model", seed=1)
    write_logs(workspace, _EVENT_COUNT)
    run_pipeline(workspace)
    yield from measure_stock_update(workspace, "with a model", seed=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--parts", type=int, help="Default: 6.5 million, or 15 with --memory.")
    parser.add_argument("--baseline", type=Path, help="The `partrec` of a version to compare with.")
    parser.add_argument("--memory", action="store_true", help="Measure the server's memory.")
    arguments = parser.parse_args()
    print(f"{describe_hardware()}\n")
    with tempfile.TemporaryDirectory() as temp_directory:
        rows = _measure_all(Path(temp_directory, "workspace"), arguments)
        print_table(["Measure", "Result", "Target"], rows)
