"""Removal of corrupt files from a manifest, so that their logs are loaded again."""

from collections import defaultdict

from ..core.errors import DataError
from ..core.report import format_count, format_list
from .integrity import DISCARD_COMMAND, find_corrupt_paths, format_paths
from .manifest import LogFile, Shard, WarehouseManifest
from .store import Warehouse


def discard_corrupt_files(warehouse: Warehouse, manifest: WarehouseManifest) -> list[str]:
    """Remove every corrupt file from `manifest`, and return messages for the user.

    Rows are counted as `lost` until a run finds their logs and reads them again.
    """
    corrupt_paths = find_corrupt_paths(warehouse, manifest)
    if not corrupt_paths:
        return []
    messages = [f"Discarded as missing or corrupt: {format_paths(warehouse, corrupt_paths)}."]
    if lost_shards := _remove_files(manifest, corrupt_paths):
        for shard in lost_shards:
            for source, row_count in shard.row_counts.items():
                manifest.files[source].lost_count += row_count
        names = {
            manifest.files[source].name for shard in lost_shards for source in shard.row_counts
        }
        lost_count = sum(shard.row_count for shard in lost_shards)
        messages.append(
            f"The warehouse lacks {format_count(lost_count, 'event')} "
            f"until `partrec run` finds {format_list(sorted(names), 3)} among the logs."
        )
    return messages


def recover_corrupt_files(
    warehouse: Warehouse,
    manifest: WarehouseManifest,
    suspect_paths: list[str],
    incoming_files: dict[str, LogFile],
) -> list[str]:
    """Remove the `suspect_paths` that are still corrupt, if `incoming_files` have their events.

    Returns report notes. Raises DataError if any event would be lost.
    """
    paths = manifest.list_paths().intersection(suspect_paths)
    corrupt_paths = find_corrupt_paths(warehouse, manifest, paths, all_columns=True)
    if not corrupt_paths:
        return []
    missing_logs: dict[str, set[str]] = defaultdict(set)  # names by shard path
    # No file of the user's has these parts, so they are dropped only on request.
    if manifest.withdrawn_parts_path in corrupt_paths:
        raise DataError(
            "The warehouse's file of withdrawn parts is missing or corrupt: "
            f"{format_paths(warehouse, [manifest.withdrawn_parts_path])}. Restore it, or run "
            f"`{DISCARD_COMMAND}` to continue without alternatives for these parts."
        )
    for shard in _remove_files(manifest, corrupt_paths):
        for source, row_count in shard.row_counts.items():
            file = manifest.files[source]
            file.superseded_count += row_count
            if not any(_contains_log(new, file, shard.day) for new in incoming_files.values()):
                missing_logs[shard.path].add(file.name)
    if missing_logs:
        names = format_list(sorted(set().union(*missing_logs.values())), 3)
        raise DataError(
            f"Missing or corrupt in the warehouse: {format_paths(warehouse, missing_logs)}. The "
            f"logs no longer contain the events from {names}. Restore the file or the logs, or run "
            f"`{DISCARD_COMMAND}` to continue without these events."
        )
    return [f"recovered from missing or corrupt {format_paths(warehouse, corrupt_paths)}"]


def _remove_files(manifest: WarehouseManifest, paths: set[str]) -> list[Shard]:
    """Remove `paths` from `manifest`. Returns the removed shards that have no known duplicate."""
    if manifest.catalogue and manifest.catalogue.path in paths:
        manifest.catalogue = None
    if manifest.withdrawn_parts_path in paths:
        manifest.withdrawn_parts_path = ""
    manifest.statistics_paths = [path for path in manifest.statistics_paths if path not in paths]
    for file in manifest.files.values():
        if file.rejects_path in paths:
            file.rejects_path, file.needs_retry = "", True
    removed_shards = [shard for shard in manifest.shards if shard.path in paths]
    manifest.shards = [shard for shard in manifest.shards if shard.path not in paths]
    manifest.add_pending_days(shard.day for shard in removed_shards)
    duplicate_checksums = {shard.checksum for shard in manifest.shards if shard.is_duplicate}
    lost_shards = []
    for shard in removed_shards:
        has_copy = shard.is_duplicate or shard.checksum in duplicate_checksums
        if not has_copy:
            lost_shards.append(shard)
        for source, row_count in shard.row_counts.items():
            manifest.files[source].needs_retry = True
            manifest.files[source].superseded_count += row_count if has_copy else 0
    return lost_shards


def _contains_log(incoming: LogFile, stored: LogFile, day: str) -> bool:
    """Whether `incoming` equals or extends `stored`, whose event ids for `day` are unreadable."""
    if incoming.quarantine_reason:
        return False
    if (incoming.path_id, incoming.signature) == (stored.path_id, stored.signature):
        return True
    is_same_log = incoming.path_id == stored.path_id or incoming.signature == stored.signature
    if not (is_same_log and incoming.time_range and stored.time_range):
        return False
    (start, end), (stored_start, stored_end) = incoming.time_range, stored.time_range
    covers_time_range = start == stored_start and end >= stored_end and day in incoming.day_counts
    return covers_time_range and incoming.read_count >= stored.read_count
