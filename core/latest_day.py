"""The latest day and time of a set of events, ignoring outliers from wrong clocks."""

from collections import deque
from collections.abc import Mapping
from datetime import date
from math import sqrt
from statistics import fmean

import numpy as np

DAY_MICROSECONDS = 86_400_000_000

_BASELINE_DAY_COUNT = 7
_LONG_GAP_DAYS = 30
# This many consecutive low-volume days are a drop in traffic, not outliers.
_MIN_CONSECUTIVE_DAYS = 3

_MAX_OUTLIER_COUNT = 10
_BASELINE_EVENT_COUNT = 50
_MIN_OUTLIER_GAP_MICROSECONDS = 3_600_000_000


def find_latest_day(event_counts: Mapping[str, int]) -> str | None:
    """Return the last ISO day whose event count is plausible after the days before it.

    Later days are outliers until more events arrive. Returns None if there are no events.
    """
    counts = {date.fromisoformat(day).toordinal(): count for day, count in event_counts.items()}
    ordinal = _find_latest_ordinal(counts)
    return None if ordinal is None else date.fromordinal(ordinal).isoformat()


def find_latest_time(times: np.ndarray) -> int:
    """Return the last of `times` that is not an outlier. Both are microseconds since 1970.

    Outliers are the times after the latest day, and up to _MAX_OUTLIER_COUNT final times after a
    gap that exceeds both an hour and the span of the _BASELINE_EVENT_COUNT times before it.
    `times` must not be empty.
    """
    days = times // DAY_MICROSECONDS
    first_day = int(days.min())
    day_counts = np.bincount(days - first_day)
    latest_day = _find_latest_ordinal(
        {first_day + int(offset): int(day_counts[offset]) for offset in np.flatnonzero(day_counts)}
    )
    assert latest_day is not None
    times = times[days <= latest_day]
    tail_size = min(len(times), _BASELINE_EVENT_COUNT + _MAX_OUTLIER_COUNT)
    tail = np.sort(np.partition(times, -tail_size)[-tail_size:])
    for index in range(_BASELINE_EVENT_COUNT, tail_size):
        previous_time = tail[index - 1]
        baseline_span = previous_time - tail[index - _BASELINE_EVENT_COUNT]
        if tail[index] - previous_time > max(baseline_span, _MIN_OUTLIER_GAP_MICROSECONDS):
            return int(previous_time)
    return int(tail[-1])


def _find_latest_ordinal(event_counts: Mapping[int, int]) -> int | None:
    latest_day = None
    baseline_counts: deque[int] = deque(maxlen=_BASELINE_DAY_COUNT)
    outlier_days: set[int] = set()
    for day in sorted(day for day, count in event_counts.items() if count):
        if (
            latest_day is None
            or event_counts[day] >= _compute_min_count(fmean(baseline_counts), day - latest_day)
            or outlier_days.issuperset(range(day - _MIN_CONSECUTIVE_DAYS + 1, day))
        ):
            latest_day = day
            baseline_counts.append(event_counts[day])
        else:
            outlier_days.add(day)
    return latest_day


def _compute_min_count(mean_count: float, gap_days: int) -> float:
    """The square root admits a small site's quiet day and a large site's first minutes of a day.

    Accepting a day after a long gap moves older days out of every window, so it requires more.
    """
    if gap_days == 1:
        return sqrt(mean_count) / 4
    if gap_days <= _LONG_GAP_DAYS:
        return sqrt(mean_count)
    return max(2, sqrt(mean_count), mean_count / 4)
