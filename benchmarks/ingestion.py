"""Ingestion against row-at-a-time Beam, and on logs of other shapes.

    python -m benchmarks.ingestion [--events N] [--shared DIR] [targets] [peers] [shapes] [large]

`targets` compares only partrec and row-at-a-time Beam; with --shared, on Diginetica too.
Every figure is for an entire command, including start-up. Needs 3 kB of disk for each event.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from isal import igzip

from benchmarks.harness import (
    Measurement,
    describe_hardware,
    get_latest_run_steps,
    measure_command,
    measure_partrec,
    print_table,
)
from benchmarks.public import PublicData
from benchmarks.sequence_logs import write_logs as write_sequence_logs
from partrec.samples.generate import generate

_PART_COUNT, _DAY_COUNT, _SERVER_COUNT = 1_500_000, 7, 3
_SMALL_FILE_COUNT = 2_000
_TARGET_SPEED_UP = 9
_CHECKSUM_SQL = "SELECT count(*), bit_xor(hash(e)) FROM (SELECT * EXCLUDE (sourceId) FROM events) e"

Reshape = Callable[[list[Path], Path, int], None]


def write_one_file(files: list[Path], output_directory: Path, event_count: int) -> None:
    with (output_directory / "all.json").open("wb") as target:
        for file in files:
            target.write(file.read_bytes())


def write_small_files(files: list[Path], output_directory: Path, event_count: int) -> None:
    for file in files:
        lines = iter(file.read_bytes().splitlines(keepends=True))
        chunks = iter(
            lambda lines=lines: b"".join(islice(lines, event_count // _SMALL_FILE_COUNT)), b""
        )
        for number, chunk in enumerate(chunks):
            (output_directory / f"{file.parent.name}-{number}-{file.name}").write_bytes(chunk)


def create_rewriter(transform: Callable[[bytes], bytes], suffix: str = "") -> Reshape:
    def write_logs(files: list[Path], output_directory: Path, event_count: int) -> None:
        for file in files:
            (output_directory / f"{file.parent.name}-{file.name}{suffix}").write_bytes(
                transform(file.read_bytes())
            )

    return write_logs


def _truncate_one_line_in_100(content: bytes) -> bytes:
    lines = content.splitlines()
    lines[::100] = [
        line[: 1 + number * 37 % (len(line) - 1)] for number, line in enumerate(lines[::100])
    ]
    return b"\n".join(lines)


SHAPES: dict[str, Reshape] = {
    "One huge file": write_one_file,
    f"{_SMALL_FILE_COUNT:,} small files": write_small_files,
    "gzip": create_rewriter(igzip.compress, ".gz"),
    "Arrays, each on one line": create_rewriter(
        lambda text: b"[%s]" % text.strip().replace(b"\n", b",")
    ),
    "1% bad lines": create_rewriter(_truncate_one_line_in_100),
}


def measure_ingestion(workspace: Path, logs: Path, until: str, settings: str = "") -> Measurement:
    shutil.rmtree(workspace / "data", ignore_errors=True)
    (workspace / "partrec.toml").write_text(f'[paths]\nlogs = "{logs}"\n{settings}')
    return measure_partrec("run", "--until", until, cwd=workspace)


def measure_peer(logs: Path, method: str, *options: str) -> Measurement:
    with tempfile.TemporaryDirectory() as output_directory:
        module = "benchmarks.ingestion_peers"
        return measure_command(
            sys.executable, "-m", module, method, logs / "*" / "*", output_directory, *options
        )


def compare_with_target(workspace: Path, name: str, logs: Path) -> list[str]:
    peer = measure_peer(logs, "convert_with_beam")
    result = measure_ingestion(workspace, logs, "deidentify")
    event_count = get_latest_run_steps(workspace)["deidentify"]["report"]["metrics"]["events"]
    return [
        name,
        f"{event_count:,.0f}",
        f"{peer.seconds:.1f}",
        f"{result.seconds:.2f}",
        f"{peer.seconds / result.seconds:.1f}",
        str(_TARGET_SPEED_UP),
    ]


def compare_with_peers(workspace: Path, logs: Path, event_count: int) -> Iterator[list[str]]:
    def format_row(name: str, result: Measurement, baseline: Measurement) -> list[str]:
        rate, ratio = event_count / result.seconds, baseline.seconds / result.seconds
        return [
            name,
            f"{result.seconds:.1f}",
            f"{rate:,.0f}",
            f"{ratio:.1f}",
            f"{result.peak_gb:.2f}",
        ]

    row_wise = measure_peer(logs, "convert_with_beam")
    yield format_row("Row-at-a-time Beam", row_wise, row_wise)
    processes = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    yield format_row(
        "The same in Beam's multi-process mode",
        measure_peer(logs, "convert_with_beam", *processes),
        row_wise,
    )
    yield format_row("DuckDB, converting only", measure_peer(logs, "convert_with_duckdb"), row_wise)
    yield format_row(
        "partrec, to de-identified Parquet",
        measure_ingestion(workspace, logs, "deidentify"),
        row_wise,
    )
    yield format_row(
        "partrec, into the warehouse",
        measure_ingestion(workspace, logs, "warehouse_loader"),
        row_wise,
    )
    expected = measure_partrec("query", _CHECKSUM_SQL, cwd=workspace).output
    result = measure_ingestion(
        workspace, logs, "warehouse_loader", f"[beam]\noptions = {processes}"
    )
    if measure_partrec("query", _CHECKSUM_SQL, cwd=workspace).output != expected:
        raise RuntimeError("The warehouse differs between one process and two.")
    yield format_row("The same in Beam's multi-process mode (equal result)", result, row_wise)


def compare_log_shapes(workspace: Path, logs: Path, event_count: int) -> Iterator[list[str]]:
    def format_row(name: str, result: Measurement) -> list[str]:
        stored_count = get_latest_run_steps(workspace)["warehouse_loader"]["report"]["metrics"][
            "events"
        ]
        ratio = result.seconds / clean.seconds
        return [
            name,
            f"{stored_count:,.0f}",
            f"{result.seconds:.1f}",
            f"{ratio:.2f}",
            f"{result.peak_gb:.2f}",
        ]

    clean = measure_ingestion(workspace, logs, "warehouse_loader")
    yield format_row("Clean", clean)
    for name, write_logs in SHAPES.items():
        with tempfile.TemporaryDirectory() as output_directory:
            write_logs(
                sorted(logs.glob("*/*"), key=lambda file: file.name),
                Path(output_directory),
                event_count,
            )
            yield format_row(
                name, measure_ingestion(workspace, Path(output_directory), "warehouse_loader")
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["targets", "peers", "shapes", "large"])
    parser.add_argument("--events", type=int, default=2_000_000, help="of the synthetic logs")
    parser.add_argument("--shared", type=Path, help="the directory that contains data/diginetica")
    arguments = parser.parse_args()
    event_count = arguments.events
    site_options = {
        "parts": _PART_COUNT,
        "days": _DAY_COUNT,
        "servers": _SERVER_COUNT,
        "seed": 11,
        "catalogue": None,
    }
    print(f"{event_count:,} events; {describe_hardware()}\n")
    with tempfile.TemporaryDirectory() as directory:
        workspace, logs = Path(directory), Path(directory, "site", "logs")
        measure_partrec("init", cwd=workspace)
        if {"targets", "peers", "shapes"} & {*arguments.sections}:
            generate(logs.parent, events=event_count, **site_options)
        if "targets" in arguments.sections:
            inputs = {"Synthetic": logs}
            if arguments.shared:
                sequences = PublicData("diginetica", arguments.shared).sequences
                write_sequence_logs(workspace / "diginetica", sequences, signed_in=False)
                inputs["Diginetica"] = workspace / "diginetica/logs"
            headers = [
                "Logs",
                "Events",
                "Row-at-a-time Beam, s",
                "partrec, s",
                "Speed-up",
                "Target",
            ]
            print_table(headers, (compare_with_target(workspace, *pair) for pair in inputs.items()))
            print()
        if "peers" in arguments.sections:
            headers = ["Method", "Seconds", "Events a second", "Speed-up", "Peak GB"]
            print_table(headers, compare_with_peers(workspace, logs, event_count))
        if "shapes" in arguments.sections:
            headers = ["Logs", "Events stored", "Seconds", "Ratio to clean", "Peak GB"]
            print()
            print_table(headers, compare_log_shapes(workspace, logs, event_count))
        if "large" in arguments.sections:
            shutil.rmtree(logs.parent, ignore_errors=True)
            generate(logs.parent, events=10 * event_count, gzip=True, **site_options)
            result = measure_ingestion(workspace, logs, "warehouse_loader")
            print(f"\nTen times as many, gzipped: {result.seconds:.0f} s, {result.peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
