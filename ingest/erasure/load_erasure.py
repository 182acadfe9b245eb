"""Removal of erased people's events from an incoming load.

An event with an erased identity is dropped from its batch before anything is written. Its session
may have begun in another batch or file, and only all events of a session show whether many
visitors share it. So events without a user id are removed in a second pass over all batches.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.settings import Paths
from ...warehouse.integrity import find_corrupt_paths
from ...warehouse.manifest import Shard
from ...warehouse.store import Warehouse
from ..load_manifest import LoadManifest
from .id_matching import match_rows
from .id_search import IdScanner
from .shard_erasure import create_readers, erase_rows
from .tombstones import Tombstones, TombstoneStore


@dataclass(frozen=True)
class LoadEraser:
    tombstones: Tombstones
    scanner: IdScanner

    def match_batch(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return two ID_ROW arrays: rows with an erased identity, and other tombstoned rows.

        `batch` contains one day's events, with their visitor flags.
        """
        rows = self.scanner.scan_shards([lambda columns: batch], self.tombstones.get_active_ids())
        is_identified = match_rows(rows, self.tombstones).is_identified
        return rows[is_identified], rows[~is_identified]

    def erase_linked_events(
        self,
        load_manifest: LoadManifest,
        root: str,
        erased_rows: np.ndarray,
        paths: Paths,
        create_path: Callable[[Shard], str],
    ) -> None:
        """Store the ids linked to `erased_rows`, and remove their events from `load_manifest`.

        The loader then removes their events from the warehouse, by `apply_tombstones`.
        """
        linked_ids = match_rows(erased_rows, self.tombstones).collect_linked_ids()
        tombstones = self.tombstones | Tombstones(linked_ids=linked_ids)
        hashes = tombstones.get_active_ids()
        rows = self.scanner.scan_shards(create_readers(root, load_manifest.shards), hashes)
        matches = match_rows(np.concatenate([rows, erased_rows]), tombstones)
        if matches.is_match[: len(rows)].any():
            # The load may be too small to show that one of the ids is shared.
            warehouse = Warehouse(paths.warehouse)
            manifest = warehouse.read_manifest()
            corrupt_paths = find_corrupt_paths(warehouse, manifest)
            shards = [shard for shard in manifest.shards if shard.path not in corrupt_paths]
            stored_rows = self.scanner.scan_shards(create_readers(warehouse.uri, shards), hashes)
            matches = match_rows(np.concatenate([rows, erased_rows, stored_rows]), tombstones)
        TombstoneStore(paths, load_manifest.key_fingerprint).add(
            matches.mark_shared_ids(tombstones)
        )
        rows = rows[matches.is_match[: len(rows)]]
        load_manifest.shards = erase_rows(
            root, load_manifest.shards, rows, load_manifest.files, create_path
        )
