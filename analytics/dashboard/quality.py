"""Data quality: the state of each server's logs, and their record counts, by day."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from enum import StrEnum
from fnmatch import fnmatchcase

import msgspec

from ...ingest.logs.server_names import DATE_IN_NAME
from ...ingest.validation.freshness import RETIREMENT_DAYS
from ...warehouse.manifest import LogFile, WarehouseManifest
from .coverage import count_events_on_logged_days, find_modal_day, find_partial_days

_MAX_SERVERS = 20  # smaller servers are summed as "(other)"
_MAX_FILES = 100
_YEAR_FIRST_DATE = re.compile(r"(\d{4})\D?(\d\d)\D?(\d\d)")


class LogProblem(StrEnum):
    """Why a server's events of one day are incomplete, most specific first."""

    REJECTED = "rejected"  # every record of a file
    QUARANTINED = "quarantined"
    PARTIAL = "partial"
    MISSING = "missing"


class ServerDay(msgspec.Struct, omit_defaults=True):
    """Record counts of one server on one day."""

    day: date
    server: str
    problem: LogProblem | None = None
    retained: int = 0
    duplicate: int = 0
    rejected: int = 0
    quarantined: int = 0
    mistyped: int = 0  # values, not records


class QuarantinedFile(msgspec.Struct):
    name: str
    reason: str


class DataQuality(msgspec.Struct, rename="camel"):
    server_days: list[ServerDay]
    quarantined_files: list[QuarantinedFile]  # the latest _MAX_FILES
    quarantined_count: int
    logged_days: list[date]  # the reported days that have logs
    stale_servers: list[str]  # the servers whose logs end before the last reported day


def summarize_data_quality(
    manifest: WarehouseManifest, days: Collection[date], retired_servers: Sequence[str]
) -> DataQuality:
    """Describe the logs from the first of the reported `days` on.

    `retired_servers` has glob patterns of the servers from which no further log is expected.
    """
    first_day, last_day = min(days, default=date.min), max(days, default=date.min)
    files_by_server: dict[str, list[LogFile]] = defaultdict(list)
    server_totals: Counter[str] = Counter()
    for file in manifest.files.values():
        files_by_server[file.server].append(file)
        server_totals[file.server] += file.read_count
    top_servers = dict(server_totals.most_common(_MAX_SERVERS))
    counts: dict[tuple[date, str], Counter[str]] = defaultdict(Counter)
    problems: dict[tuple[date, str], set[LogProblem]] = defaultdict(set)

    def get_key(day: date, server: str) -> tuple[date, str]:
        return day, server if server in top_servers else "(other)"

    for shard in manifest.shards:
        outcome = "duplicate" if shard.is_duplicate else "retained"
        for source, row_count in shard.row_counts.items():
            key = get_key(date.fromisoformat(shard.day), manifest.files[source].server)
            counts[key][outcome] += row_count

    stale_servers = []
    for server, files in files_by_server.items():
        file_days = list(_assign_days(files, last_day))
        for file, day in file_days:
            mistyped_count = sum(file.mistyped_counts.values())
            counts[get_key(day, server)].update(
                rejected=file.rejected_count, mistyped=mistyped_count
            )
            if file.quarantine_reason:
                for iso_day, row_count in file.day_counts.items():
                    counts[get_key(date.fromisoformat(iso_day), server)]["quarantined"] += row_count
        is_retired = any(fnmatchcase(server, pattern) for pattern in retired_servers)
        server_problems = _find_problems(file_days, first_day, last_day, is_retired)
        for day, problem in server_problems.items():
            problems[get_key(day, server)].add(problem)
        if server_problems.get(last_day) == LogProblem.MISSING:
            stale_servers.append(server)

    quarantined_files = [
        QuarantinedFile(file.name, file.quarantine_reason)
        for file in reversed(manifest.files.values())
        if file.quarantine_reason
    ]
    loaded_files = [file for file in manifest.files.values() if not file.quarantine_reason]
    return DataQuality(
        server_days=[
            ServerDay(
                *key, next((p for p in LogProblem if p in problems[key]), None), **counts[key]
            )
            for key in sorted({*counts, *problems})
            if key[0] >= first_day
        ],
        quarantined_files=quarantined_files[:_MAX_FILES],
        quarantined_count=len(quarantined_files),
        logged_days=sorted(count_events_on_logged_days(loaded_files).keys() & days or days),
        stale_servers=sorted(stale_servers),
    )


def _assign_days(files: Sequence[LogFile], last_day: date) -> Iterator[tuple[LogFile, date]]:
    """Yield each of one server's `files` with the day on which its undated records count."""
    day = last_day
    for file in files:
        next_day = min(day + timedelta(1), last_day)
        day = find_modal_day(file) or _parse_day_in_name(file.name) or next_day
        yield file, day


def _parse_day_in_name(name: str) -> date | None:
    text = DATE_IN_NAME.search(name)
    if text and (match := _YEAR_FIRST_DATE.match(text[0])):
        with suppress(ValueError):
            return date(*map(int, match.groups()))
    return None


def _find_problems(
    file_days: Sequence[tuple[LogFile, date]], first_day: date, last_day: date, is_retired: bool
) -> dict[date, LogProblem]:
    """Return the problem of each day that has one, for one server's files."""
    loaded_files = [file for file, _ in file_days if not file.quarantine_reason]
    event_counts = count_events_on_logged_days(loaded_files)
    modal_days = {day for _, day in file_days}
    problems = {}
    if event_counts:
        final_day = max(event_counts)
        # A name that occurs on one day only is more likely an export than a server.
        is_export = len(event_counts) == 1 and (last_day - final_day).days > RETIREMENT_DAYS
        start = max(min(event_counts), first_day)
        end = min(final_day, last_day) if is_retired or is_export else last_day
        expected_days = {start + timedelta(offset) for offset in range((end - start).days + 1)}
        for day in expected_days - event_counts.keys():
            problems[day] = LogProblem.PARTIAL if day in modal_days else LogProblem.MISSING
    for day in find_partial_days(loaded_files, event_counts):
        if day <= last_day or day in modal_days:  # otherwise a log has run past midnight
            problems[day] = LogProblem.PARTIAL
    latest_versions = {file.path_id: file for file, _ in file_days}
    for file, day in file_days:
        if file.quarantine_reason:
            is_rejected = 0 < file.read_count == file.rejected_count
            problem = LogProblem.REJECTED if is_rejected else LogProblem.QUARANTINED
            problems |= dict.fromkeys([day, *count_events_on_logged_days([file])], problem)
        elif file.is_truncated and file is latest_versions[file.path_id]:
            problems[max(count_events_on_logged_days([file]), default=day)] = LogProblem.PARTIAL
    return problems
