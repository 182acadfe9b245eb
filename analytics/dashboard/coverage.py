"""Which days have logs, and which of those logs cover only a part of their day."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import date, timedelta
from math import sqrt
from statistics import median, median_high

import numpy as np

from ...core.latest_day import DAY_MICROSECONDS, find_latest_day
from ...warehouse.manifest import LogFile, WarehouseManifest, count_events_by_day

_EPOCH = date(1970, 1, 1)
_MIN_DAY_FRACTION = 0.02  # of a typical day's events
# A day is partial if it is shorter than a typical day by this much, and also has too few events.
_MIN_GAP_MICROSECONDS = DAY_MICROSECONDS // 6
_MAX_PARTIAL_FRACTION = 0.8
_MIN_DEFICIT_Z_SCORE = 6  # Poisson; large, because events arrive in sessions
_BASELINE_RADIUS_DAYS = 28
_MIN_WEEKEND_FRACTION = 0.25  # of a weekday's events
_SATURDAY = 5


def count_events_in_window(manifest: WarehouseManifest, day_count: int) -> dict[date, int]:
    """Return the event count of each non-empty day in the window, in ascending order of day.

    The window is the `day_count` days that end on the latest day.
    """
    event_counts = count_events_by_day(manifest)
    if not (latest_day := find_latest_day(event_counts)):
        return {}
    first_day = str(date.fromisoformat(latest_day) - timedelta(day_count - 1))
    return {
        date.fromisoformat(day): count
        for day, count in sorted(event_counts.items())
        if first_day <= day <= latest_day
    }


def find_modal_day(file: LogFile) -> date | None:
    day = max(file.day_counts, key=file.day_counts.__getitem__, default=None)
    return date.fromisoformat(day) if day else None


def count_events_on_logged_days(files: Collection[LogFile]) -> dict[date, int]:
    """Return the event count of each day, except days with only a few outliers from wrong clocks.

    A day that dominates a file needs fewer events, so that a growing site keeps its first days.
    """
    counts: Counter[str] = Counter()
    for file in files:
        counts.update(file.day_counts)
    if not counts.total():
        return {}
    ascending = np.sort(list(counts.values()))
    typical_count = ascending[np.searchsorted(ascending.cumsum(), ascending.sum() / 2)]
    min_modal_count = sqrt(typical_count) / 2
    min_count = max(min_modal_count, _MIN_DAY_FRACTION * typical_count)
    modal_days = set(map(find_modal_day, files))
    return {
        day: count
        for day, count in zip(map(date.fromisoformat, counts), counts.values(), strict=True)
        if count >= (min_modal_count if day in modal_days else min_count)
    }


def find_partial_days(files: Collection[LogFile], event_counts: Mapping[date, int]) -> set[date]:
    """Return the days of `event_counts` on which `files` start late or end early."""
    durations = _compute_durations(files, event_counts)
    if not durations:
        return set()
    max_duration = median_high(durations.values()) - _MIN_GAP_MICROSECONDS
    return {
        day
        for day, duration in durations.items()
        if duration <= max_duration and event_counts[day] < _compute_min_count(day, event_counts)
    }


def _compute_durations(files: Collection[LogFile], days: Collection[date]) -> dict[date, int]:
    """Return the microseconds of each of `days` that the time ranges of `files` span."""
    spans: dict[date, tuple[int, int]] = {}
    for file in files:
        for day in map(date.fromisoformat, file.day_counts):
            if file.time_range and day in days:
                midnight = (day - _EPOCH).days * DAY_MICROSECONDS
                start, end = (time - midnight for time in file.time_range)
                previous_start, previous_end = spans.get(day, (start, end))
                spans[day] = min(start, previous_start), max(end, previous_end)
    return {day: min(end, DAY_MICROSECONDS) - max(start, 0) for day, (start, end) in spans.items()}


def _compute_min_count(day: date, event_counts: Mapping[date, int]) -> float:
    """Return the lowest plausible event count of `day`, from the most similar nearby days."""
    nearby = [x for x in event_counts if 0 < abs((x - day).days) <= _BASELINE_RADIUS_DAYS]
    is_weekend = day.weekday() >= _SATURDAY
    for baseline_days, factor in (
        ([x for x in nearby if x.weekday() == day.weekday()], 1.0),
        ([x for x in nearby if (x.weekday() >= _SATURDAY) == is_weekend], 1.0),
        (nearby, _MIN_WEEKEND_FRACTION if is_weekend else 1.0),
    ):
        if baseline_days:
            expected = factor * median(event_counts[x] for x in baseline_days)
            return min(
                _MAX_PARTIAL_FRACTION * expected, expected - _MIN_DEFICIT_Z_SCORE * sqrt(expected)
            )
    return 0


def select_reported_days(
    event_counts: Mapping[date, int], files: Collection[LogFile]
) -> dict[date, int]:
    """Trim `event_counts` to the first and last day with logs, and drop a partial last day.

    Every preset range ends on the last day, so a partial one would look like a fall in demand.
    """
    loaded_files = [file for file in files if not file.quarantine_reason]
    logged_counts = count_events_on_logged_days(loaded_files)
    days = sorted(event_counts.keys() & logged_counts.keys()) or sorted(event_counts)
    if len(days) > 1 and days[-1] in find_partial_days(loaded_files, logged_counts):
        days.pop()
    return {day: count for day, count in event_counts.items() if days[0] <= day <= days[-1]}
