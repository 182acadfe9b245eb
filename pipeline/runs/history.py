"""Run records for display, with each run's current status."""

from itertools import islice
from typing import Any

import msgspec

from ...core.settings import Paths
from ..config.settings import Settings
from ..workspace import get_lock_name, probe_lock
from .records import CorruptRecord, RunRecord, RunStore
from .retention import is_interrupted


def list_runs(paths: Paths, limit: int) -> list[RunRecord | CorruptRecord]:
    """The latest `limit` runs, latest first."""
    with probe_lock(paths) as is_lock_free:
        records = list(islice(RunStore(paths.runs).read_records(), limit))
    return [_update_status(record, paths, is_lock_free) for record in records]


def load_run(paths: Paths, run_id: str) -> RunRecord | CorruptRecord:
    with probe_lock(paths) as is_lock_free:
        return _update_status(RunStore(paths.runs).load(run_id), paths, is_lock_free)


def find_changed_settings(record: RunRecord) -> dict[str, Any]:
    """The run's settings that differ from the defaults, by full name."""
    defaults = flatten_settings(msgspec.json.decode(msgspec.json.encode(Settings())))
    recorded = flatten_settings(record.settings)
    return {name: value for name, value in recorded.items() if value != defaults.get(name)}


def flatten_settings(sections: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        f"{section}.{key}": value
        for section, values in sections.items()
        for key, value in values.items()
    }


def _update_status(
    record: RunRecord | CorruptRecord, paths: Paths, is_lock_free: bool
) -> RunRecord | CorruptRecord:
    """A killed run cannot update its own record."""
    if isinstance(record, CorruptRecord):
        return record
    lock_name = get_lock_name(paths)
    # The lock is better evidence than a timeout, also for a step that exceeds the timeout.
    if (is_lock_free or record.lock_name != lock_name) and is_interrupted(record, lock_name):
        record.stop("interrupted")
    return record
