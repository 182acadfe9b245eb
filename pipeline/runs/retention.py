"""Deletion of old run records, artifacts and staged data, except those of active runs.

`lock_name` is the workspace lock if the caller holds it: no other run with it is then active.
"""

import logging
from datetime import UTC, datetime, timedelta

from ...core import storage, uris
from ...core.retention_settings import RetentionSettings
from ...core.settings import Paths
from ...warehouse.store import Warehouse
from ..workspace import require_known_formats
from .aggregates import remove_stale_aggregates
from .records import CorruptRecord, RunRecord, RunStore, StepRecord

log = logging.getLogger(__name__)

# A run on another host is inactive once its record is unchanged for STEP_TIMEOUT. One that failed
# under an orchestrator may be retried within RETRY_TIMEOUT.
STEP_TIMEOUT, RETRY_TIMEOUT = timedelta(days=1), timedelta(hours=1)

# A file with the latest WarehouseManifest.purged_version for which artifacts were removed.
_PURGE_MARKER = ".purged_version"


def clear_staging(paths: Paths, lock_name: str = "") -> None:
    """Delete staged raw data unless a run is active. No run reads another run's staged data."""
    staged_names = storage.list_directory(paths.staging)  # first, to exclude runs that start later
    if staged_names and not _has_active_run(paths, lock_name):
        for name in staged_names:
            storage.remove(uris.join(paths.staging, name))


def prune_runs(paths: Paths, retention: RetentionSettings, lock_name: str = "") -> None:
    """Apply `retention` and delete staged and purged data. Called at the start of every run."""
    require_known_formats(paths)
    clear_staging(paths, lock_name)
    remove_purged_artifacts(paths, lock_name)
    _remove_superseded_spans(paths, lock_name)
    store = RunStore(paths.runs)
    store.remove_expired_markers(timedelta(retention.run_days))
    # The latest run may be about to create its record.
    unrecorded_ids, records = set(store.list_ids(skip_pruned=True)[:-1]), []
    for record in store.read_records(skip_pruned=True):
        if isinstance(record, CorruptRecord):
            log.warning("%s", record.message)
            unrecorded_ids.add(record.id)
        else:
            unrecorded_ids.discard(record.id)
            records.append(record)
    active_records = [record for record in records if _is_active(record, lock_name)]
    oldest_first = (step for record in reversed(records) for step in record.steps)
    latest = {step.name: step for step in oldest_first if step.succeeded}
    retained_steps = [
        *latest.values(),
        *(step for record in active_records for step in record.steps),
    ]
    for record in records:
        if record not in active_records:
            _prune_run(store, record, retention, retained_steps, is_latest=record is records[0])
    for run in unrecorded_ids:  # their age is unknown
        store.remove_artifacts(run, retained_steps=retained_steps)


def remove_purged_artifacts(paths: Paths, lock_name: str, current: RunRecord | None = None) -> None:
    """If the warehouse has purged data for privacy or retention, delete the derived copies.

    Artifacts that active runs use are deleted by a later call.
    """
    purged_version = str(Warehouse(paths.warehouse).read_header().purged_version).encode()
    marker = uris.join(paths.runs, _PURGE_MARKER)
    if purged_version == (storage.read_bytes(marker) if storage.exists(marker) else b"0"):
        return
    store = RunStore(paths.runs)
    run_ids = store.list_ids(skip_pruned=True)  # first, to exclude runs that start later
    records = store.read_valid_records(skip_pruned=True)
    active = {run.id: run for run in records if _is_active(run, lock_name)}
    if current:
        active[current.id] = current
    retained_steps = [step for run in active.values() for step in run.steps]
    for run_id in set(run_ids) - active.keys():
        store.remove_artifacts(run_id, retained_steps=retained_steps)
    if all(run is current for run in active.values()):
        remove_stale_aggregates(paths)
        storage.write_bytes(marker, purged_version)


def is_interrupted(record: RunRecord, lock_name: str = "") -> bool:
    """Whether the run was killed before it could record its outcome."""
    return record.status == "running" and not _is_active(record, lock_name)


def _remove_superseded_spans(paths: Paths, lock_name: str) -> None:
    """Also deletes the files of Transform's failed attempts."""
    from ...transform.span_store import SpanStore  # `partrec runs` need not import NumPy

    store = SpanStore.from_paths(paths)
    names = store.list_names()  # first, to exclude runs that start later
    if names and not _has_active_run(paths, lock_name):
        store.remove_unlisted(names, store.read_state())


def _has_active_run(paths: Paths, lock_name: str) -> bool:
    records = RunStore(paths.runs).read_valid_records(skip_pruned=True)
    return any(_is_active(record, lock_name) for record in records)


def _prune_run(
    store: RunStore,
    record: RunRecord,
    retention: RetentionSettings,
    retained_steps: list[StepRecord],
    *,
    is_latest: bool,
) -> None:
    if record.status == "running":
        record.stop("interrupted")
        store.save(record)
    age = datetime.now(UTC) - record.started
    if not record.is_pruned and age > timedelta(min(retention.artifact_days, retention.run_days)):
        counts = store.remove_artifacts(record.id, retained_steps=retained_steps)
        if not counts.retained_count:
            store.mark_pruned(record)
    # The next run's number follows from the latest record, so that one is retained.
    if record.is_pruned and age > timedelta(retention.run_days) and not is_latest:
        store.remove_pruned_marker(record)
        storage.remove(store.resolve_uri(record.id))


def _is_active(record: RunRecord, lock_name: str) -> bool:
    if lock_name and record.lock_name == lock_name:
        return False
    # abs: after the clock is set back, a record from the future must expire too.
    idle_time = abs(datetime.now(UTC) - (record.updated or record.started))
    if record.status == "failed":
        awaits_retry = not record.lock_name and any(
            step.status == "failed" for step in record.steps
        )
        return awaits_retry and idle_time < RETRY_TIMEOUT
    return record.status == "running" and idle_time < STEP_TIMEOUT
