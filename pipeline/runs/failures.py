"""Which failed run the dashboard reports."""

from collections.abc import Iterable

from ...analytics.dashboard.run_failure import RunFailure
from .records import CorruptRecord, RunRecord


def find_unresolved_failure(records: Iterable[RunRecord | CorruptRecord]) -> RunFailure | None:
    """Return the latest failure, unless a later run has resolved it. `records` are latest first.

    A run that stops before the failed step resolves nothing. A rejected model is not a failure:
    the dashboard shows its verdict.
    """
    later_steps: set[str | None] = set()
    for record in records:
        if isinstance(record, CorruptRecord):
            continue
        if record.status in ("failed", "interrupted"):
            step = next((step.name for step in record.steps if step.status == "failed"), None)
            if step not in later_steps:
                return RunFailure(record.id, record.started, record.status, step)
        later_steps.update(step.name for step in record.steps if step.succeeded)
        if record.status in ("succeeded", "refused"):
            later_steps.add(None)
    return None
