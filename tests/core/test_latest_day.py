from datetime import date, timedelta

import numpy as np
import pytest

from partrec.core.latest_day import DAY_MICROSECONDS, find_latest_day, find_latest_time

HOUR = DAY_MICROSECONDS // 24


def format_day(offset):
    return str(date(2023, 5, 14) + timedelta(offset))


@pytest.mark.parametrize(
    ("daily_count", "other_counts", "expected_offset"),
    [
        pytest.param(7000, {1: 1}, 0, id="one event past midnight"),
        pytest.param(7000, {2: 1}, 0, id="one event two days ahead"),
        pytest.param(8, {2: 1}, 0, id="the same on a small site"),
        pytest.param(7000, {2: 12, 5: 1, 6: 3}, 0, id="several outliers"),
        pytest.param(100, {1300: 20}, 0, id="one visit years later"),
        pytest.param(1, {1300: 1}, 0, id="one event years later on a tiny site"),
        pytest.param(7000, {-19000: 1, 2: 1}, 0, id="outliers at both ends"),
        pytest.param(7000, {1: 0}, 0, id="an empty day"),
        pytest.param(30, {1: 2}, 1, id="a small site's quiet day"),
        pytest.param(7000, {1: 150, 2: 90}, 2, id="a weekend"),
        pytest.param(500, {3: 400}, 3, id="a weekend without events"),
        pytest.param(1_000_000, {1: 2000}, 1, id="the first minutes of a day"),
        pytest.param(7000, {1: 60, 3: 1}, 1, id="a partial day and an outlier"),
        pytest.param(7000, {20: 300}, 20, id="resumption after a gap"),
        pytest.param(7000, {400: 3000}, 400, id="resumption after a long gap"),
        pytest.param(7000, {50: 4, 51: 2, 52: 3}, 52, id="resumption with little traffic"),
    ],
)
def test_latest_day_skips_only_outliers(daily_count, other_counts, expected_offset):
    counts = dict.fromkeys(range(-13, 1), daily_count) | other_counts
    event_counts = {format_day(offset): count for offset, count in counts.items()}
    assert find_latest_day(event_counts) == format_day(expected_offset)


def test_latest_day_of_no_events_and_of_one():
    assert find_latest_day({}) is None
    assert find_latest_day({"2023-05-14": 1}) == "2023-05-14"


@pytest.mark.parametrize("outlier_hours", [[], [13], [47], [5, 5, 13, 47]])
def test_latest_time_skips_outliers_on_any_day(outlier_hours):
    times = np.linspace(0, 34 * HOUR, 2000).astype(np.int64)
    outliers = 34 * HOUR + HOUR * np.array(outlier_hours, np.int64)
    assert find_latest_time(np.concatenate([outliers, times])) == 34 * HOUR


def test_latest_time_keeps_sparse_traffic_and_dates_without_times():
    assert find_latest_time(np.arange(100) * 3 * HOUR) == 297 * HOUR
    assert find_latest_time(np.repeat([0, 24 * HOUR], 200)) == 24 * HOUR
    assert find_latest_time(np.array([7])) == 7
