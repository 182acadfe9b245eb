"""A daily run after a week of logs and after a year, at the same number of events a day.

    python -m benchmarks.history [--parts 20000] [--events-a-day 10000 100000] [--directory DIR]

The daily figures are those of the run with the median time among --runs consecutive days, since the
gate has a second baseline on some days. Workspaces in DIR are kept, and a later call adds days.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import (
    Measurement,
    describe_hardware,
    get_latest_run_steps,
    measure_partrec,
    print_table,
)
from partrec.samples.generate import generate

TIME_TARGET, MEMORY_TARGET, FIRST_RUN_TARGET_GB = 1.25, 1.5, 8
_HISTORIES = {"A week": 7, "A year": 364}  # both are followed by the same weekday
_STEPS = ("transform", "trainer", "indexer", "evaluator", "dashboard")


class RunResult(NamedTuple):
    total: Measurement
    step_seconds: list[float]  # of _STEPS

    def format_seconds(self) -> list[str]:
        return [f"{value:.1f}" for value in (*self.step_seconds, self.total.seconds)]


def measure_run(site: Path) -> RunResult:
    total, steps = measure_partrec("run", cwd=site), get_latest_run_steps(site)
    return RunResult(total, [steps[name]["seconds"] for name in _STEPS])


def measure_site(
    site: Path, part_count: int, events_per_day: int, day_count: int, run_count: int
) -> tuple[RunResult | None, RunResult]:
    """The first run, unless `site` has had one, and the median of the next days'."""
    write_logs = partial(
        generate, site, parts=part_count, events=day_count * events_per_day, days=day_count, seed=23
    )
    if not (site / "partrec.toml").exists():
        write_logs(gzip=True)
        measure_partrec("init", cwd=site)
    first_run = None if (site / "data/dashboard").exists() else measure_run(site)
    next_day, runs = len({log.name for log in site.glob("logs/*/*")}), []
    for day in range(next_day, next_day + run_count):
        write_logs(only_days=[day], catalogue=None, gzip=True)
        runs.append(measure_run(site))
        print(f"{site.name}, day {day}: {runs[-1].total.seconds:.1f} s", file=sys.stderr)
    return first_run, sorted(runs, key=lambda run: run.total.seconds)[run_count // 2]


def generate_rows(
    directory: Path, part_count: int, events_per_day: int, run_count: int
) -> Iterator[list[str]]:
    week = None
    for history, day_count in _HISTORIES.items():
        site = directory / f"{part_count}-{events_per_day}-{day_count}"
        first_run, daily = measure_site(site, part_count, events_per_day, day_count, run_count)
        label, week = [f"{events_per_day:,}", history], week or daily.total
        if first_run:
            yield [
                *label,
                "First",
                *first_run.format_seconds(),
                f"{first_run.total.peak_gb:.2f}",
                "",
            ]
        ratios = (
            f"{daily.total.seconds / week.seconds:.2f}, {daily.total.peak_gb / week.peak_gb:.2f}"
        )
        yield [*label, "Daily", *daily.format_seconds(), f"{daily.total.peak_gb:.2f}", ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=20_000)
    parser.add_argument("--events-a-day", type=int, nargs="+", default=[10_000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--directory", type=Path)
    options = parser.parse_args()
    print(f"{options.parts:,} parts; times are in seconds; {describe_hardware()}")
    print(f"Targets: ratios {TIME_TARGET}, {MEMORY_TARGET}; a first run {FIRST_RUN_TARGET_GB} GB\n")
    headers = ["Events a day", "History", "Run", *_STEPS, "Total", "Peak GB", "Time, memory ratios"]
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = options.directory or Path(temp_directory)
        rows = (
            generate_rows(directory, options.parts, count, options.runs)
            for count in options.events_a_day
        )
        print_table(headers, (row for site_rows in rows for row in site_rows))


if __name__ == "__main__":
    main()
