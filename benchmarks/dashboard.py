"""The dashboard's full build, daily build, size and drawing time, beside their targets.

    python -m benchmarks.dashboard [--events-a-day 27500 ...] [--parts 20000] [--impressions]

For each rate, it generates and loads a week and a year of logs, and then one more day of each. The
default year has 10 million events, and 100000 gives 36 million. Drawing needs chromedriver.
"""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Measurement, describe_hardware, measure_partrec, print_table
from partrec.samples.generate import generate
from tests.browser.chromium import resize_viewport, start_chromium, wait_until_drawn

_WEEK_DAYS, _YEAR_DAYS = 7, 364
_DAILY_BUILD_COUNT = 3
_REPEAT_COUNT = 5
# Returns the page's clock, in seconds, after the next frame has been painted.
_TIME_AFTER_PAINT_SCRIPT = (
    "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now() / 1000)))"
)
_SELECT_COUNTRY_SCRIPT = """
    const started = performance.now() / 1000;
    updateSelection({ country: TRENDS.filters.country[0] });
    return started;
"""


def measure_builds(
    site: Path, day_count: int, events_per_day: int, options: argparse.Namespace
) -> tuple[Measurement, Measurement]:
    """Return the full build of `day_count` days, and the median of the next days' builds."""
    write_logs = partial(
        generate,
        site,
        parts=options.parts,
        events=day_count * events_per_day,
        days=day_count,
        gzip=True,
        impressions=options.impressions,
    )

    def load_and_build() -> Measurement:
        measure_partrec("run", "--until", "catalogue_pusher", cwd=site)
        return measure_partrec("dashboard", "--out", "page.html", cwd=site)

    write_logs()
    measure_partrec("init", cwd=site)
    full_build, daily_builds = load_and_build(), []
    for day in range(day_count, day_count + _DAILY_BUILD_COUNT):
        write_logs(only_days=[day], catalogue=None)
        daily_builds.append(load_and_build())
    return full_build, sorted(daily_builds, key=lambda x: x.seconds)[_DAILY_BUILD_COUNT // 2]


def generate_rows(
    directory: Path, events_per_day: int, options: argparse.Namespace
) -> Iterator[tuple[str, str, str]]:
    site = directory / "site"
    _, week = measure_builds(site, _WEEK_DAYS, events_per_day, options)
    shutil.rmtree(site)
    full, year = measure_builds(site, _YEAR_DAYS, events_per_day, options)
    yield "A full build of a year", f"{full.seconds:.1f} s", "20 s for 10 million events"
    yield "Its memory", f"{full.peak_gb:.1f} GB", "8 GB for 36 million events"
    for name, build in (("a week", week), ("a year", year)):
        yield f"A daily build after {name}", f"{build.seconds:.2f} s, {build.peak_gb:.2f} GB", "3 s"
    yield (
        "The difference",
        f"{year.seconds - week.seconds:.2f} s, {1000 * (year.peak_gb - week.peak_gb):.0f} MB",
        "0.5 s at 10,000 events a day; 1 s and 300 MB at 100,000",
    )
    unchanged = measure_partrec("dashboard", "--out", "page.html", cwd=site)
    yield "A build with no new events", f"{unchanged.seconds:.1f} s", ""
    aggregate_bytes = sum(path.stat().st_size for path in site.glob("data/aggregates/dashboard/*"))
    yield "The aggregates", f"{aggregate_bytes / 1e6:.0f} MB", ""
    yield "The page", f"{(site / 'page.html').stat().st_size / 1e6:.1f} MB", "10 MB"
    yield from measure_rendering(site / "page.html")


def measure_rendering(page: Path) -> Iterator[tuple[str, str, str]]:
    load_seconds, filter_seconds = [], []
    for _ in range(_REPEAT_COUNT):
        with start_chromium() as browser:  # a new browser has no code cache
            resize_viewport(browser, 1360, 900)
            browser.get(page.as_uri())
            wait_until_drawn(browser)
            load_seconds.append(browser.execute_async_script(_TIME_AFTER_PAINT_SCRIPT))
            started = browser.execute_script(_SELECT_COUNTRY_SCRIPT)
            wait_until_drawn(browser)
            filter_seconds.append(browser.execute_async_script(_TIME_AFTER_PAINT_SCRIPT) - started)
    yield "Opening, until every chart is drawn", f"{statistics.median(load_seconds):.2f} s", "2 s"
    yield "Changing a filter", f"{statistics.median(filter_seconds):.2f} s", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events-a-day", type=int, nargs="+", default=[27_500])
    parser.add_argument("--parts", type=int, default=20_000)
    parser.add_argument("--impressions", action="store_true", help="Add two for each event.")
    options = parser.parse_args()
    for rate in options.events_a_day:
        print(f"\n{rate:,} events a day; {options.parts:,} parts; {describe_hardware()}\n")
        with tempfile.TemporaryDirectory() as directory:
            rows = generate_rows(Path(directory), rate, options)
            print_table(["Dashboard", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
