"""retention.event_days: deleting the events dated before a cutoff day."""

from datetime import UTC, date, datetime

from ...core import storage, uris
from ...core.report import format_count
from ...warehouse.manifest import LogFile, Shard, WarehouseManifest
from ...warehouse.store import Warehouse
from ..load_manifest import LoadManifest
from .rejects import remove_rejects


def compute_cutoff_day(event_days: int) -> str:
    """Return the earliest ISO day to retain, by the UTC wall clock. Empty if `event_days` is 0."""
    if not event_days:
        return ""
    today = datetime.now(UTC).date()
    return date.fromordinal(max(1, today.toordinal() - event_days)).isoformat()


def expire_events(
    manifest: WarehouseManifest, load_manifest: LoadManifest, events_uri: str, cutoff_day: str
) -> list[str]:
    """Remove the days before `cutoff_day` from both manifests. Returns report notes."""
    notes = []
    manifest.shards, expired_stored = _split_expired(manifest.shards, manifest.files, cutoff_day)
    if expired_stored:
        manifest.mark_purged()
        count_text = format_count(
            sum(shard.row_count for shard in expired_stored if not shard.is_duplicate),
            "stored event",
        )
        notes.append(f"retention.event_days: deleted {count_text} dated before {cutoff_day}")
    load_manifest.shards, expired_incoming = _split_expired(
        load_manifest.shards, load_manifest.files, cutoff_day
    )
    if expired_incoming:
        for shard in expired_incoming:
            storage.remove(uris.join(events_uri, shard.path))
        count_text = format_count(sum(shard.row_count for shard in expired_incoming), "event")
        notes.append(f"retention.event_days: excluded {count_text} dated before {cutoff_day}")
    return notes


def expire_derived_files(
    warehouse: Warehouse, manifest: WarehouseManifest, cutoff_day: str
) -> None:
    """Remove the statistics of expired events, and the rejects of logs that have fully expired."""
    first_days = manifest.statistics_first_days
    retained_paths = [
        path for path in manifest.statistics_paths if first_days.get(path, "") >= cutoff_day
    ]
    expired_sources = [
        source
        for source, file in manifest.files.items()
        if file.rejects_path and file.day_counts and max(file.day_counts) < cutoff_day
    ]
    if expired_sources or retained_paths != manifest.statistics_paths:
        manifest.statistics_paths = retained_paths
        remove_rejects(warehouse, manifest, expired_sources)
        manifest.mark_purged()


def _split_expired(
    shards: list[Shard], files: dict[str, LogFile], cutoff_day: str
) -> tuple[list[Shard], list[Shard]]:
    """Return (retained, expired) shards, and add the expired rows to the counters in `files`."""
    expired_shards = [shard for shard in shards if shard.day < cutoff_day]
    for shard in expired_shards:
        for source, row_count in shard.row_counts.items():
            if not files[source].quarantine_reason:
                files[source].expired_count += row_count
    return [shard for shard in shards if shard.day >= cutoff_day], expired_shards
