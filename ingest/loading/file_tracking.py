"""Tracks which log files are new and which must be read again."""

from ...core import storage
from ...core.byte_order_mark import strip_bom
from ...core.digest import compute_digest
from ...core.errors import DataError
from ...warehouse.manifest import LogFile, WarehouseManifest
from ...warehouse.store import count_erased_ids
from ..load_manifest import LoadManifest


def compute_schema_digest(schema_uri: str) -> str:
    return compute_digest(read_schema_bytes(schema_uri)) if storage.exists(schema_uri) else ""


def read_schema_bytes(schema_uri: str) -> bytes:
    return strip_bom(storage.read_bytes(schema_uri))


def is_processed(file: LogFile | None, current_schema_digest: str) -> bool:
    """Whether this version of a log can be skipped, because reading it again changes nothing."""
    if file is None or file.needs_retry:
        return False
    return not file.schema_digest or file.schema_digest == current_schema_digest


def find_sources_to_rebuild(manifest: WarehouseManifest, corrupt_paths: set[str]) -> set[str]:
    """Return the source ids that have rows or rejects in one of `corrupt_paths`."""
    corrupt_shards = (shard for shard in manifest.shards if shard.path in corrupt_paths)
    sources = {
        source for source, file in manifest.files.items() if file.rejects_path in corrupt_paths
    }
    return sources.union(*(shard.row_counts for shard in corrupt_shards))


def list_other_versions(files: dict[str, LogFile], manifest: WarehouseManifest) -> list[str]:
    """Return the source ids of other stored versions of the logs in `files`."""
    path_ids = {file.path_id for file in files.values()}
    return [
        source
        for source, file in manifest.files.items()
        if file.path_id in path_ids and source not in files
    ]


def require_current_load(load_manifest: LoadManifest, manifest: WarehouseManifest) -> None:
    """Raise DataError if `load_manifest` could undo a concurrent erasure or load."""
    if load_manifest.files and load_manifest.erased_id_count != count_erased_ids(manifest):
        raise DataError("`partrec forget` ran after this run read its logs; start a new run.")
    other_versions = set(list_other_versions(load_manifest.files, manifest))
    if conflicting_sources := other_versions.difference(load_manifest.predecessors):
        name = manifest.files[min(conflicting_sources)].name
        raise DataError(f"A concurrent run loaded another version of {name}; start a new run.")
