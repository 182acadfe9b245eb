"""The report that a step returns, and formatting helpers for its messages."""

from collections.abc import Sequence

import msgspec


class Report(msgspec.Struct, omit_defaults=True):
    """The outcome of a step, shown to the user and stored in the run record.

    `notes` are informational. `problems` require action: the run continues with the valid data,
    then ends as failed. `fingerprints` are content digests of the outputs, so that downstream steps
    stay cached when a re-executed step produces the same output.
    """

    summary: str
    notes: list[str] = []
    problems: list[str] = []
    metrics: dict[str, float] = {}
    fingerprints: dict[str, str] = {}
    reusable: bool = True  # cacheable: False if the same inputs could give a different outcome


def format_count(count: int, noun: str) -> str:
    """'1 file' or '1,200 files'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], max_count: int = 5) -> str:
    """'a, b' or 'a, b and 7 more'."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
