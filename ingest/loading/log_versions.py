"""Deciding which stored rows a new version of a log supersedes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ...core import uris
from ...core.report import format_count
from ...core.tabular.dictionary_arrays import expand_to_rows, to_numpy
from ...warehouse.integrity import verify_files
from ...warehouse.manifest import LogFile, Shard, WarehouseManifest
from ...warehouse.shards import concatenate_rows, read_shard
from ...warehouse.store import Warehouse
from ..load_manifest import LoadManifest
from .corrections import MATCH_COLUMNS, MAX_UTC_OFFSET, find_corrected_ids

_SHARD_CACHE_SIZE = 16  # small logs share shards


@dataclass
class Removals:
    """The stored rows that a load removes."""

    sources: set[str] = field(default_factory=set)  # all rows, and the entry in `files`
    event_ids: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # by day and source
    notes: list[str] = field(default_factory=list)


class _SourceReader:
    def __init__(self, root: str, shards: Iterable[Shard]) -> None:
        self._root = root
        self._read_shard = lru_cache(_SHARD_CACHE_SIZE)(read_shard)
        self.shards: dict[str, list[Shard]] = defaultdict(list)  # by source id
        for shard in shards:
            for source in shard.row_counts:
                self.shards[source].append(shard)

    def read_rows(self, source: str, columns: tuple[str, ...]) -> pa.RecordBatch:
        """The rows of `source`, in the order of `self.shards[source]`."""
        selections = []
        for shard in self.shards[source]:
            batch = self._read_shard(uris.join(self._root, shard.path), (*columns, "sourceId"))
            sources = batch["sourceId"]
            mask = expand_to_rows(sources, to_numpy(sources.dictionary) == source, False)
            selections.append((batch, mask))
        return concatenate_rows(selections, columns)

    def read_ids(self, source: str) -> np.ndarray:
        return to_numpy(self.read_rows(source, ("eventId",))["eventId"])


def find_removals(
    warehouse: Warehouse, manifest: WarehouseManifest, events_uri: str, load_manifest: LoadManifest
) -> Removals:
    """Compare each incoming log with its stored versions, and update their counters.

    A stored row is removed only if the new version contains the same event or its correction, or if
    the new version is the same bytes read again.
    """
    removals = Removals(set(load_manifest.withdrawn_sources))
    stored_reader = _SourceReader(warehouse.uri, manifest.shards)
    incoming_reader = _SourceReader(events_uri, load_manifest.shards)
    sources_by_path, moved_by_signature = defaultdict(list), defaultdict(list)
    moved_sources = set(load_manifest.moved_sources)
    for source, file in manifest.files.items():
        sources_by_path[file.path_id].append(source)
        if source in moved_sources:
            moved_by_signature[file.signature].append(source)

    comparisons: dict[str, list[str]] = defaultdict(list)  # stored source ids by new source id
    for new_source, new in load_manifest.files.items():
        renamed_sources = [] if new.quarantine_reason else moved_by_signature[new.signature]
        for source in dict.fromkeys([*sources_by_path[new.path_id], *renamed_sources]):
            old = manifest.files[source]
            if old.quarantine_reason and old.path_id == new.path_id:
                removals.sources.add(source)
            elif new.quarantine_reason:
                continue
            elif _has_same_bytes(new, old):
                removals.sources.add(source)
            elif not stored_reader.shards[source]:
                if not old.lost_count or _may_share_events(new, old):
                    removals.sources.add(source)
            elif incoming_reader.shards[new_source] and _may_share_events(new, old):
                comparisons[new_source].append(source)

    compared_sources = set().union(*comparisons.values())
    paths = [shard.path for source in compared_sources for shard in stored_reader.shards[source]]
    verify_files(warehouse, manifest, paths)
    comparer = _VersionComparer(manifest, stored_reader, incoming_reader, removals)
    for new_source in sorted(
        comparisons, key=lambda source: load_manifest.files[source].time_range or (0, 0)
    ):
        comparer.compare_versions(
            new_source, load_manifest.files[new_source], comparisons[new_source]
        )
    comparer.record_removals()
    return removals


def _has_same_bytes(new: LogFile, old: LogFile) -> bool:
    """A local file's signature is its size and mtime, which two logs can share by chance."""
    has_same_records = (new.read_count, new.time_range) == (old.read_count, old.time_range)
    is_same_log = new.path_id == old.path_id or has_same_records
    return is_same_log and new.signature == old.signature


def _may_share_events(new: LogFile, old: LogFile) -> bool:
    if not (new.time_range and old.time_range):
        return False
    margin = 0 if new.config_hash == old.config_hash else MAX_UTC_OFFSET
    (new_start, new_end), (old_start, old_end) = new.time_range, old.time_range
    return max(new_start, old_start) <= min(new_end, old_end) + margin


@dataclass
class _StoredRows:
    ids: np.ndarray
    is_common: np.ndarray  # a new version has the same id
    is_corrected: np.ndarray


class _VersionComparer:
    def __init__(
        self,
        manifest: WarehouseManifest,
        stored_reader: _SourceReader,
        incoming_reader: _SourceReader,
        removals: Removals,
    ) -> None:
        self._manifest = manifest
        self._stored_reader = stored_reader
        self._incoming_reader = incoming_reader
        self._removals = removals
        self._rows: dict[str, _StoredRows] = {}  # of the sources that may keep some rows

    def compare_versions(self, new_source: str, new: LogFile, old_sources: list[str]) -> None:
        old_ids = {
            source: self._stored_reader.read_ids(source)
            for source in old_sources
            if source not in self._removals.sources
        }
        if not old_ids:
            return
        new_ids = self._incoming_reader.read_ids(new_source)
        known_ids = np.concatenate([*old_ids.values()])
        is_common = np.isin(known_ids, new_ids)
        can_correct = not is_common.all() and not np.isin(new_ids, known_ids).all()
        incoming_rows = (
            self._incoming_reader.read_rows(new_source, MATCH_COLUMNS) if can_correct else None
        )
        split_indices = np.cumsum([len(ids) for ids in old_ids.values()])[:-1]
        absent_count = corrected_count = 0
        common_masks = np.split(is_common, split_indices)
        for (source, ids), common_mask in zip(old_ids.items(), common_masks, strict=True):
            old, corrected_mask = self._manifest.files[source], np.zeros(len(ids), bool)
            if incoming_rows is not None and not common_mask.all():
                corrected_ids = find_corrected_ids(
                    self._stored_reader.read_rows(source, MATCH_COLUMNS),
                    incoming_rows,
                    known_ids=known_ids,
                    original_count=old.event_count,
                    settings_changed=new.config_hash != old.config_hash,
                )
                corrected_mask = np.isin(ids, corrected_ids)
            corrected_count += int(corrected_mask.sum())
            absent_count += int(np.count_nonzero(~common_mask & ~corrected_mask))
            self._mark_rows(source, _StoredRows(ids, common_mask, corrected_mask))
        if corrected_count:
            self._removals.notes.append(
                f"{new.name} corrects {format_count(corrected_count, 'stored event')}"
            )
        if absent_count:
            self._removals.notes.append(
                f"retained {format_count(absent_count, 'stored event')} missing from {new.name}"
            )

    def _mark_rows(self, source: str, rows: _StoredRows) -> None:
        if previous := self._rows.pop(source, None):  # a renamed log, and the new log at its path
            rows.is_common |= previous.is_common
            rows.is_corrected = (rows.is_corrected | previous.is_corrected) & ~rows.is_common
        if (rows.is_common | rows.is_corrected).all():
            self._removals.sources.add(source)
        else:
            self._rows[source] = rows

    def record_removals(self) -> None:
        for source, rows in self._rows.items():
            is_removed = rows.is_common | rows.is_corrected
            if not is_removed.any():
                continue
            file = self._manifest.files[source]
            file.superseded_count += int(rows.is_common.sum())
            file.replaced_count += int(rows.is_corrected.sum())
            file.needs_retry = True  # if this version is restored, it supersedes the newer one
            shards = self._stored_reader.shards[source]
            days, day_indices = np.unique([shard.day for shard in shards], return_inverse=True)
            row_days = np.repeat(day_indices, [shard.row_counts[source] for shard in shards])
            for index in np.unique(row_days[is_removed]):
                ids = rows.ids[is_removed & (row_days == index)]
                self._removals.event_ids.setdefault(str(days[index]), {})[source] = ids
