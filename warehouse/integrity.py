"""Detection of warehouse files that are missing or differ from their manifest."""

from collections.abc import Collection, Iterable

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ..core import storage, uris
from ..core.checksums import hash_file
from ..core.concurrency import map_in_threads
from ..core.errors import DataError
from ..core.report import format_count
from ..core.storage.local import invalidate_signature
from .manifest import Shard, WarehouseManifest
from .store import Warehouse

DISCARD_COMMAND = "partrec doctor --discard-corrupt"
# Bit rot changes no local signature, so each load also reads this many files, in rotation.
SCRUB_FILE_COUNT = 32


class CorruptFileError(DataError):
    """Warehouse files are missing, truncated or altered."""

    def __init__(self, warehouse: Warehouse, paths: Collection[str]) -> None:
        super().__init__(
            f"Missing or corrupt in the warehouse: {format_paths(warehouse, paths)}. Run "
            "`partrec run` to rebuild from the logs, or restore from a backup. If the logs were "
            f"deleted, `{DISCARD_COMMAND}` continues without the affected rows."
        )


def format_paths(warehouse: Warehouse, paths: Collection[str]) -> str:
    first_uri = uris.strip_credentials(warehouse.get_uri(min(paths)))
    if len(paths) == 1:
        return first_uri
    return f"{first_uri} and {format_count(len(paths) - 1, 'other file')}"


def verify_files(warehouse: Warehouse, manifest: WarehouseManifest, paths: Iterable[str]) -> None:
    """Raise CorruptFileError unless every file in `paths` matches `manifest`."""
    if corrupt_paths := find_corrupt_paths(warehouse, manifest, paths):
        raise CorruptFileError(warehouse, corrupt_paths)


def find_corrupt_paths(
    warehouse: Warehouse,
    manifest: WarehouseManifest,
    paths: Iterable[str] | None = None,
    *,
    all_columns: bool = False,
) -> set[str]:
    """Return the missing or modified files among `paths` (default: all files of `manifest`).

    A format-1 file has no content hash, so it is decoded instead: every column with `all_columns`
    or without `paths`, else only the footer and the event ids, which keeps queries fast.
    """
    selected_paths = manifest.list_paths() if paths is None else set(paths)
    if storage.has_content_signatures(warehouse.uri):
        signatures = warehouse.list_signatures(selected_paths)
        selected_paths = _select_changed_paths(manifest, selected_paths, signatures)
    return _check_contents(warehouse, manifest, selected_paths, all_columns or paths is None)


def screen_files(warehouse: Warehouse, manifest: WarehouseManifest) -> set[str]:
    """Return corrupt files of `manifest`, from one listing and the files whose signatures changed.

    Local bit rot is found within a rotation, or as soon as `find_corrupt_paths` has reported it.
    """
    if not (paths := sorted(manifest.list_paths())):
        return set()
    signatures = storage.list_file_signatures(warehouse.uri)
    selected_paths = _select_changed_paths(manifest, paths, signatures)
    if not storage.has_content_signatures(warehouse.uri):
        start = manifest.version * SCRUB_FILE_COUNT
        selected_paths |= {paths[(start + index) % len(paths)] for index in range(SCRUB_FILE_COUNT)}
    return _check_contents(warehouse, manifest, selected_paths, all_columns=True)


def _select_changed_paths(
    manifest: WarehouseManifest, paths: Iterable[str], signatures: dict[str, str]
) -> set[str]:
    recorded = manifest.file_signatures
    return {p for p in paths if not signatures.get(p) or signatures[p] != recorded.get(p)}


def _check_contents(
    warehouse: Warehouse, manifest: WarehouseManifest, paths: set[str], all_columns: bool
) -> set[str]:
    """Read `paths`, and return the corrupt ones."""
    if not paths:
        return set()
    content_hashes = manifest.get_content_hashes()
    shards = {shard.path: shard for shard in manifest.shards}

    def is_valid(path: str) -> bool:
        uri = warehouse.get_uri(path)
        try:
            if path in content_hashes:
                return hash_file(uri) == content_hashes[path]
            content = storage.read_bytes(uri)
        except FileNotFoundError:
            return False
        return _is_decodable(path, content, shards.get(path), all_columns=all_columns)

    results = zip(paths, map_in_threads(is_valid, paths), strict=True)
    corrupt_paths = {path for path, valid in results if not valid}
    if corrupt_paths:
        warehouse.read_header(manifest.version)  # raises if a later version has deleted this one
    for path in corrupt_paths if uris.is_local(warehouse.uri) else ():
        invalidate_signature(warehouse.get_uri(path))  # so that the next load rebuilds the file
    return corrupt_paths


def _is_decodable(path: str, content: bytes, shard: Shard | None, *, all_columns: bool) -> bool:
    import pyarrow.parquet as pq  # slow to import, and needed only for files without a checksum

    try:
        if path.endswith(".json"):
            msgspec.json.decode(content)
            return True
        columns = None if all_columns else ["eventId"]
        table = pq.ParquetFile(pa.BufferReader(content)).read(columns, use_threads=False)
        table.validate(full=True)
        return shard is None or (
            len(table) == shard.row_count and pc.sum(table["eventId"]).as_py() == shard.checksum
        )
    except (pa.ArrowException, OSError, KeyError, ValueError, msgspec.DecodeError):
        return False
