"""Removing the events of erased people from shards."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ...core import uris
from ...core.concurrency import map_in_threads
from ...core.pseudonyms import Key
from ...core.settings import Paths
from ...core.tabular.dictionary_arrays import filter_batch
from ...warehouse.integrity import verify_files
from ...warehouse.manifest import LogFile, Shard, WarehouseManifest
from ...warehouse.shards import count_rows_by_source, read_shard, write_shard
from ...warehouse.store import Warehouse
from ..loading.partitions import create_shard_path
from .id_matching import match_rows
from .id_search import ColumnReader, IdScanner
from .tombstones import TombstoneStore


def apply_tombstones(paths: Paths, warehouse: Warehouse, manifest: WarehouseManifest) -> int:
    """Remove erased people's events from `manifest`, which the caller is about to publish.

    Returns the number of rows removed. The shards of the published version are scanned only if
    tombstones were added since they were last applied.
    """
    if not manifest.shards:
        return 0
    store = TombstoneStore(paths, manifest.key_fingerprint)
    if not (tombstones := store.load(manifest)):
        return 0
    scanner = IdScanner.create(Key.load(paths.key))
    hashes = tombstones.get_active_ids()
    if manifest.tombstone_digest == tombstones.compute_digest():
        # A concurrent run may have de-identified the new shards under fewer tombstones.
        published_paths = warehouse.list_published_paths(manifest.version)
        new_shards = [shard for shard in manifest.shards if shard.path not in published_paths]
        rows = scanner.scan_shards(create_readers(warehouse.uri, new_shards), hashes)
        if not match_rows(rows, tombstones).is_match.any():
            return 0
    verify_files(warehouse, manifest, [shard.path for shard in manifest.shards])
    rows = scanner.scan_shards(create_readers(warehouse.uri, manifest.shards), hashes)
    matches = match_rows(rows, tombstones)
    store.add(matches.mark_shared_ids(tombstones))
    erase_stored_rows(warehouse, manifest, rows[matches.is_match])
    manifest.tombstone_digest = tombstones.compute_digest()
    return int(matches.is_match.sum())


def create_readers(root: str, shards: Iterable[Shard]) -> list[ColumnReader]:
    return [partial(read_shard, uris.join(root, shard.path)) for shard in shards]


def erase_stored_rows(warehouse: Warehouse, manifest: WarehouseManifest, rows: np.ndarray) -> None:
    """Remove `rows` (ID_ROW) from the shards of `manifest`, for its next version."""

    def create_path(shard: Shard) -> str:
        return create_shard_path(shard.day, manifest.version + 1, shard.is_duplicate)

    manifest.shards = erase_rows(warehouse.uri, manifest.shards, rows, manifest.files, create_path)


def erase_rows(
    root: str,
    shards: list[Shard],
    rows: np.ndarray,
    files: dict[str, LogFile],
    create_path: Callable[[Shard], str],
) -> list[Shard]:
    """Return `shards` without `rows` (ID_ROW), which are added to the `erased` counts of `files`.

    A changed shard is written to a new path. The caller deletes the old file.
    """

    def rewrite_shard(shard_index: int) -> tuple[Shard | None, dict[str, int]]:
        shard = shards[shard_index]
        row_indices = rows["row_index"][rows["shard_index"] == shard_index]
        if not len(row_indices):
            return shard, {}
        if len(row_indices) == shard.row_count:
            return None, shard.row_counts
        batch = read_shard(uris.join(root, shard.path))
        is_erased = np.zeros(len(batch), bool)
        is_erased[row_indices] = True
        new_shard = write_shard(
            filter_batch(batch, ~is_erased),
            root,
            create_path(shard),
            is_duplicate=shard.is_duplicate,
        )
        return new_shard, count_rows_by_source(batch, is_erased)

    remaining_shards = []
    for shard, erased_counts in map_in_threads(rewrite_shard, range(len(shards))):
        if shard:
            remaining_shards.append(shard)
        for source, count in erased_counts.items():
            files[source].erased_count += count
    return remaining_shards
