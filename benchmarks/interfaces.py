"""Each common feature through each interface, on a small site and on one ten times its size.

    python -m benchmarks.interfaces [--parts 5000] [--events 40000]

A command's time includes start-up. For a fast command it is the median of five runs.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.harness import (
    PARTREC,
    describe_hardware,
    measure_command,
    print_table,
    start_server,
)
from partrec.samples.generate import BUSIEST_USER, generate
from partrec.serving import Recommender

_DAY_COUNT, _SEED = 14, 21
_REPEAT_COUNT = 5  # for commands that are fast and repeatable
_QUERY = "SELECT searchText, count(*) FROM {} GROUP BY 1"
_DUCKDB_SCRIPT = "import duckdb, sys; print(duckdb.execute(sys.argv[1]).fetchall())"
_SEARCHES = "read_parquet('data/warehouse/events/*/*', hive_partitioning=0) WHERE searchId NOTNULL"
_ARROW_SCRIPT = """
import pyarrow.csv, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.csv.read_csv("catalogue.csv"), "converted")
"""
_INSTANCES = {
    "a user": {"user_id": BUSIEST_USER},
    "a user, filtered, capped and explained": {
        "user_id": BUSIEST_USER,
        "filter": {"qualified": True},
        "max_per": {"family": 2},
        "explain": True,
    },
}


class Cost(NamedTuple):
    seconds: float
    peak_gb: float | None = None  # of a command


Costs = Iterator[tuple[str, Cost]]


def _measure_median(site: Path, *command: object, repeats: int = 1) -> Cost:
    runs = [measure_command(*command, cwd=site) for _ in range(repeats)]
    return Cost(statistics.median(run.seconds for run in runs), max(run.peak_gb for run in runs))


def _measure_call(call: Callable[[], object], repeats: int = 200) -> Cost:
    return Cost(statistics.median(timeit.repeat(call, "gc.enable()", number=1, repeat=repeats)))


def measure_pipeline_commands(site: Path, add_day: Callable[[int], object]) -> Costs:
    command = partial(_measure_median, site, PARTREC)
    yield "`--help`", command("--help", repeats=_REPEAT_COUNT)
    yield "`init`", command("init")
    yield "`run`, the first", command("run")
    yield "`run`, with nothing new", command("run", repeats=_REPEAT_COUNT)
    add_day(_DAY_COUNT)
    yield "`run`, with one more day", command("run")
    add_day(_DAY_COUNT + 1)
    yield "`run --isolated`, with one more day", command("run", "--isolated")
    (site / "catalogue.csv").write_bytes((site / "catalogue.csv").read_bytes() + b"\n")
    yield "`run`, as far as loading a new catalogue", command("run", "--until", "warehouse_loader")
    yield "Peer: Arrow converts it", _measure_median(site, sys.executable, "-c", _ARROW_SCRIPT)
    yield "`runs`", command("runs", repeats=_REPEAT_COUNT)


def measure_recommendations(site: Path) -> Costs:
    command = partial(_measure_median, site, PARTREC)
    yield "`recommend --user`", command("recommend", "--user", BUSIEST_USER, repeats=_REPEAT_COUNT)
    yield "`batch --all-users`", command("batch", "--all-users", "--out", "users")
    yield "`batch --all-parts`", command("batch", "--all-parts", "--out", "parts")
    yield "Python: `Recommender.load`", _measure_call(partial(Recommender.load, site), 5)
    model = Recommender.load(site)
    for name, instance in _INSTANCES.items():
        yield f"Python: {name}", _measure_call(partial(model.predict, instance))
    started = time.perf_counter()
    with start_server(site) as (url, _), httpx.Client(base_url=url, trust_env=False) as client:
        yield "`serve`, until healthy", Cost(time.perf_counter() - started)
        for name, instance in _INSTANCES.items():
            post = partial(client.post, "/predict", json={"instances": [instance]})
            yield f"HTTP, by httpx: {name}", _measure_call(
                lambda post=post: post().raise_for_status()
            )


def measure_maintenance_commands(site: Path) -> Costs:
    command = partial(_measure_median, site, PARTREC)
    yield "`query`, a count by term", command(
        "query", _QUERY.format("searches"), repeats=_REPEAT_COUNT
    )
    duckdb_command = sys.executable, "-c", _DUCKDB_SCRIPT, _QUERY.format(_SEARCHES)
    yield "Peer: DuckDB on the same files", _measure_median(
        site, *duckdb_command, repeats=_REPEAT_COUNT
    )
    shutil.rmtree(site / "data/dashboard")
    yield "`dashboard`", command("dashboard", "--out", "page.html")
    yield "`hotzones`", command("hotzones")
    yield "`rollback`", command("rollback")
    yield "`forget`", command("forget", "--user", BUSIEST_USER)


def measure_all(parts: int, events: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as directory:
        site = Path(directory)
        write = partial(generate, site, parts=parts, events=events, days=_DAY_COUNT, seed=_SEED)
        write()
        runs = measure_pipeline_commands(site, lambda day: write(only_days=[day], catalogue=None))
        return dict([*runs, *measure_recommendations(site), *measure_maintenance_commands(site)])


def _format_cost(cost: Cost) -> list[str]:
    seconds, peak_gb = cost
    duration = f"{1000 * seconds:.2f} ms" if seconds < 0.05 else f"{seconds:.2f} s"
    return [duration, f"{peak_gb:.2f}" if peak_gb else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=5_000)
    parser.add_argument("--events", type=int, default=40_000)
    options = parser.parse_args()
    print(f"{options.parts:,} parts and {options.events:,} events; {describe_hardware()}\n")
    small, large = (measure_all(scale * options.parts, scale * options.events) for scale in (1, 10))

    def format_row(name: str) -> list[str]:
        return [name, *_format_cost(small[name]), *_format_cost(large[name])]

    print_table(
        ["Feature", "Small", "Peak GB", "Ten times the size", "Peak GB"], map(format_row, small)
    )


if __name__ == "__main__":
    main()
