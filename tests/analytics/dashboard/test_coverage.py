"""The reported days and the servers' problems, from the manifest alone."""

from datetime import UTC, date, datetime, timedelta

import pytest
from msgspec.structs import replace

from partrec.analytics.dashboard.coverage import count_events_in_window, select_reported_days
from partrec.analytics.dashboard.quality import summarize_data_quality
from partrec.warehouse.manifest import LogFile, Shard, WarehouseManifest


def make_file(number, server="web", counts=(1000,), hours=(0, 23.9)):
    """A log that starts on May `number`, with `counts` events on consecutive days."""
    start = datetime(2023, 5, 1, tzinfo=UTC) + timedelta(number - 1)
    name = f"{server}-{start:%F}.json"
    return LogFile(
        *(name, server, name, "", ""),
        read_count=sum(counts),
        day_counts={f"{start + timedelta(i):%F}": n for i, n in enumerate(counts)},
        time_range=tuple(int(1e6 * (start.timestamp() + 3600 * hour)) for hour in hours),
    )


def make_files(first, last, server="web"):
    return [make_file(number, server) for number in range(first, last + 1)]


def summarize_files(files, retired_servers=()):
    """Return the first and last reported day, and the problems by day of the month and server."""
    manifest = WarehouseManifest(
        files={file.name: file for file in files},
        shards=[
            Shard("", day, {file.name: count}, 0)
            for file in files
            for day, count in file.day_counts.items()
        ],
    )
    days = select_reported_days(count_events_in_window(manifest, 365), files)
    rows = summarize_data_quality(manifest, days, retired_servers).server_days
    problems = {(row.day.day, row.server): row.problem for row in rows if row.problem}
    return min(days), max(days), problems


@pytest.mark.parametrize(("count", "hour"), [(1, 24.01), (15, 24.5), (300, 31)])
def test_log_that_runs_past_midnight_adds_no_day_and_no_problem(count, hour):
    files = [*make_files(1, 13), make_file(14, counts=(1000, count), hours=(0, hour))]
    assert summarize_files(files) == (date(2023, 5, 1), date(2023, 5, 14), {})


@pytest.mark.parametrize("server", ["web", "export"])
def test_old_outlier_adds_no_day(server):
    files = [make_file(-60, server, counts=(1,)), *make_files(1, 7)]
    assert summarize_files(files) == (date(2023, 5, 1), date(2023, 5, 7), {})


def test_quiet_weekends_and_growth_are_not_problems():
    files = [
        make_file(n, counts=(300,), hours=(7, 19)) if n % 7 in (6, 0) else make_file(n)
        for n in range(1, 15)
    ]
    assert summarize_files(files[:6])[1:] == (date(2023, 5, 6), {})
    files += [make_file(n, counts=(100_000,)) for n in range(15, 18)]
    assert summarize_files(files) == (date(2023, 5, 1), date(2023, 5, 17), {})


def test_log_that_ends_early_is_partial_and_ends_no_range():
    files = [*make_files(1, 8), make_file(9, counts=(400,), hours=(0, 11))]
    assert summarize_files(files)[1:] == (date(2023, 5, 8), {(9, "web"): "partial"})
    assert summarize_files([*files, make_file(10)])[1:] == (
        date(2023, 5, 10),
        {(9, "web"): "partial"},
    )


def test_truncated_stream_is_partial_however_late_it_ends():
    files = [make_file(1), replace(make_file(2), is_truncated=True), make_file(3)]
    assert summarize_files(files)[2] == {(2, "web"): "partial"}


def test_silent_server_is_missing_until_it_is_retired():
    files = [*make_files(1, 20), *make_files(1, 2, "old-1"), *make_files(4, 5, "old-1")]
    assert summarize_files(files)[2] == {(n, "old-1"): "missing" for n in (3, *range(6, 21))}
    assert summarize_files(files, ["old-*"])[2] == {(3, "old-1"): "missing"}


@pytest.mark.parametrize("name", ["web/2023/05/03.json", "web.log"])
def test_wholly_rejected_log_is_not_missing(name):
    rejected = LogFile(name, "web", name, "", "", 9, 9, quarantine_reason="9 were rejected")
    assert summarize_files([*make_files(1, 2), rejected, make_file(4)])[2] == {
        (3, "web"): "rejected"
    }
