"""Detection of servers that have stopped sending logs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, timedelta

from ...core.latest_day import find_latest_day
from ...warehouse.manifest import LogFile

RETIREMENT_DAYS = 7  # without logs, after which a server is no longer reported
# Of a file's largest daily event count. A few events after midnight do not count as a day's log.
_MIN_DAY_FRACTION = 0.05


def find_last_days(files: Iterable[LogFile]) -> dict[str, str]:
    """Return the last ISO date with a log for each server, ignoring outlier dates."""
    event_counts: Counter[str] = Counter()
    logged_days: defaultdict[str, set[str]] = defaultdict(set)
    for file in files:
        event_counts.update(file.day_counts)
        min_count = _MIN_DAY_FRACTION * max(file.day_counts.values(), default=0)
        logged_days[file.server] |= {
            day for day, count in file.day_counts.items() if count >= min_count
        }
    latest_day = find_latest_day(event_counts) or ""
    last_days: dict[str, str] = {}
    for server, server_days in logged_days.items():
        if day := max((day for day in server_days if day <= latest_day), default=None):
            last_days[server] = day
    return last_days


def find_stale_servers(last_days: dict[str, str]) -> dict[str, str]:
    """Return the entries of `last_days` that are 1 to RETIREMENT_DAYS before the latest day."""
    if not last_days:
        return {}
    latest_day = max(last_days.values())
    min_day = (date.fromisoformat(latest_day) - timedelta(RETIREMENT_DAYS)).isoformat()
    return {server: day for server, day in sorted(last_days.items()) if min_day <= day < latest_day}
