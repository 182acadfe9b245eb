"""Decides from a file's counters whether to quarantine it, and names the cause and the fix."""

from datetime import UTC, datetime

from ...core.report import format_count, format_list
from ...warehouse.manifest import LogFile
from ..load_manifest import FileCounters
from ..logs.reader import FUTURE_DATE, NO_DATE
from ..logs.records import NOT_UTF8, TOO_LARGE
from ..logs.settings import LogSettings

# Up to this many rejects never quarantine a file that also has a valid record.
_MAX_TOLERATED_REJECTS = 5


def find_quarantine_reason(
    file: LogFile,
    counters_list: list[FileCounters],
    reject_lines: dict[str, list[int]],
    logs: LogSettings,
) -> str:
    """Return "" if `file` can be loaded. `reject_lines` maps reject reasons to line numbers."""
    records_key = max((counters.suggested_records_key for counters in counters_list), default="")
    key_hint = (
        records_key and f'set logs.records_key = "{records_key}" if that key contains the records'
    )
    if _has_too_many_rejects(file, logs):
        if any(counters.is_truncated for counters in counters_list) and file.rejected_count == 1:
            return "it is truncated before the end of its first record; upload it again"
        reason = max(sorted(reject_lines), key=lambda reason: len(reject_lines[reason]))
        hint = key_hint if key_hint and reason in (NO_DATE, TOO_LARGE) else ""
        return (
            f"{file.rejected_count:,} of {format_count(file.read_count, 'record')} were rejected, "
            f'most as "{reason}" (first on line {min(reject_lines[reason]):,}); '
            f"{_build_hint(file, reason, hint)}"
        )
    if file.unknown_fields and not any(counters.has_content for counters in counters_list):
        hints = [key_hint, f"map its keys ({format_list(file.unknown_fields)}) in logs.fields"]
        return f"its events have only a date and a time; {', or '.join(filter(None, hints))}"
    return ""


def _has_too_many_rejects(file: LogFile, logs: LogSettings) -> bool:
    is_tolerated = (
        file.rejected_count <= _MAX_TOLERATED_REJECTS and file.rejected_count < file.read_count
    )
    return (
        not is_tolerated and 100 * file.rejected_count > logs.max_rejected_percent * file.read_count
    )


def _build_hint(file: LogFile, reason: str, key_hint: str) -> str:
    if reason == FUTURE_DATE:
        return (
            f"check this machine's clock, which shows {datetime.now(UTC):%Y-%m-%d}; the file is "
            f"read again from {datetime.fromtimestamp(file.reread_at, UTC):%Y-%m-%d %H:%M} UTC"
        )
    if reason == NO_DATE:
        hint = "name the key that contains a date such as 2023-05-25 in logs.fields"
        hint += " (a zone such as CST or IST also needs logs.time_zone)"
    elif reason == NOT_UTF8:
        hint = "save it as UTF-8"
    elif file.rejected_count == file.read_count:
        hint = "remove it"
    else:
        hint = "raise logs.max_rejected_percent"
    return f"{key_hint or 'upload a corrected file'}, or {hint}"
