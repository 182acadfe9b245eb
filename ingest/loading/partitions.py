"""Deduplication and rewriting of one day's partition, so that queries see each event once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa

from ...core import storage, uris
from ...core.checksums import hash_file
from ...core.errors import DataError
from ...core.events import VISITOR_FLAGS
from ...core.tabular.dictionary_arrays import expand_to_rows, filter_batch, to_numpy
from ...warehouse.manifest import Shard
from ...warehouse.shards import concatenate_rows, read_shard, write_shard
from ...warehouse.store import create_unique_path
from ..visitor_flags import FLAG_INPUT_COLUMNS, compute_visitor_flags


@dataclass(frozen=True)
class PartitionChange:
    warehouse_uri: str
    version: int
    stored_shards: list[Shard]
    replaced_sources: frozenset[str]  # all their stored rows are removed
    removed_ids: dict[str, np.ndarray]  # by source: ids of stored events to remove
    outdated_sources: frozenset[str]  # loaded with a different config hash
    events_uri: str
    incoming_shards: list[Shard]
    quarantined_sources: frozenset[str]  # their incoming rows are excluded


@dataclass(frozen=True)
class ShardPlan:
    """The rows of one shard that are first copies or duplicates. All other rows are dropped."""

    change: PartitionChange
    shard: Shard
    is_stored: bool
    first_copy_mask: np.ndarray
    duplicate_mask: np.ndarray
    flags: dict[str, np.ndarray] | None = None  # new visitor flags of the first copies, if any


def plan_shards(change: PartitionChange) -> Iterator[ShardPlan]:
    """Deduplicate by event id. A stored first copy remains one, unless its source is outdated."""

    def get_sort_key(entry: tuple[Shard, bool]) -> tuple[bool, bool]:
        # Stored duplicates come last, so a log that is read again keeps its first copies.
        shard, _ = entry
        return change.outdated_sources.issuperset(shard.row_counts), shard.is_duplicate

    entries = [(shard, True) for shard in change.stored_shards]
    entries += [(shard, False) for shard in change.incoming_shards]
    entries.sort(key=get_sort_key)
    # Deidentify has computed the flags of a day that consists of one incoming shard.
    is_single_incoming = len(entries) == 1 and not change.stored_shards
    columns = ["eventId", "sourceId", *VISITOR_FLAGS]
    batches = [read_shard(_get_shard_uri(change, *entry), columns) for entry in entries]
    keep_masks = [
        _compute_keep_mask(change, batch, is_stored)
        for batch, (_, is_stored) in zip(batches, entries, strict=True)
    ]
    ids = [
        to_numpy(batch["eventId"])[mask] for batch, mask in zip(batches, keep_masks, strict=True)
    ]
    first_masks = _split_by_lengths(_mask_first_copies(np.concatenate(ids)), map(len, ids))
    plans = []
    for (shard, is_stored), keep_mask, is_first in zip(
        entries, keep_masks, first_masks, strict=True
    ):
        first_copy_mask = np.zeros(len(keep_mask), bool)
        first_copy_mask[keep_mask] = is_first
        plans.append(
            ShardPlan(change, shard, is_stored, first_copy_mask, keep_mask & ~first_copy_mask)
        )
    if (
        is_single_incoming
        and plans[0].first_copy_mask.all()
        and batches[0].num_columns == len(columns)
    ):
        yield from plans
    else:
        yield from _add_flags(plans, batches)


def apply_shard_plan(plan: ShardPlan) -> list[Shard]:
    """Return the shards that result from `plan`. An unchanged file is linked or reused."""
    change, shard = plan.change, plan.shard
    shard_uri = _get_shard_uri(change, shard, plan.is_stored)
    events: pa.RecordBatch | None = None
    shards = []
    for is_duplicate, mask, flags in (
        (False, plan.first_copy_mask, plan.flags),
        (True, plan.duplicate_mask, None),
    ):
        path = create_shard_path(shard.day, change.version, is_duplicate)
        is_unchanged = mask.all() and not flags
        if is_unchanged and plan.is_stored and is_duplicate == shard.is_duplicate:
            shards.append(shard)
        elif is_unchanged:
            storage.copy_file(shard_uri, uris.join(change.warehouse_uri, path))
            shards.append(msgspec.structs.replace(shard, path=path, is_duplicate=is_duplicate))
        elif mask.any():
            events = events or _read_verified_shard(shard_uri, shard)
            selected = filter_batch(events, mask)
            columns = dict(zip(selected.schema.names, selected.columns, strict=True))
            batch = pa.RecordBatch.from_pydict(columns | (flags or {}))
            shards.append(write_shard(batch, change.warehouse_uri, path, is_duplicate=is_duplicate))
    return shards


def _read_verified_shard(uri: str, shard: Shard) -> pa.RecordBatch:
    """Rewriting a corrupt file would give its rows a valid checksum."""
    if shard.content_hash and hash_file(uri) != shard.content_hash:
        raise DataError(f"{uris.strip_credentials(uri)} is corrupt; start a new run.")
    return read_shard(uri)


def _compute_keep_mask(
    change: PartitionChange, batch: pa.RecordBatch, is_stored: bool
) -> np.ndarray:
    sources = batch["sourceId"]
    source_ids = to_numpy(sources.dictionary)
    excluded_sources = change.replaced_sources if is_stored else change.quarantined_sources
    keep_mask = expand_to_rows(
        sources, np.array([name not in excluded_sources for name in source_ids]), False
    )
    for name in change.removed_ids.keys() & source_ids.tolist() if is_stored else ():
        is_removed = np.isin(to_numpy(batch["eventId"]), change.removed_ids[name])
        keep_mask &= ~(is_removed & expand_to_rows(sources, source_ids == name, False))
    return keep_mask


def _add_flags(plans: list[ShardPlan], batches: list[pa.RecordBatch]) -> Iterator[ShardPlan]:
    """Compute the visitor flags over the complete day. `batches` have the stored flags."""
    selections = []
    for plan in plans:
        if plan.first_copy_mask.any():
            uri = _get_shard_uri(plan.change, plan.shard, plan.is_stored)
            selections.append((read_shard(uri, FLAG_INPUT_COLUMNS), plan.first_copy_mask))
    if not selections:
        return
    day_flags = compute_visitor_flags(concatenate_rows(selections, FLAG_INPUT_COLUMNS))
    row_counts = [int(plan.first_copy_mask.sum()) for plan in plans]
    shard_flags = {
        name: _split_by_lengths(values, row_counts) for name, values in day_flags.items()
    }
    for index, (plan, batch) in enumerate(zip(plans, batches, strict=True)):
        flags = {name: values[index] for name, values in shard_flags.items()}
        is_current = all(
            name in batch.schema.names
            and np.array_equal(to_numpy(batch[name])[plan.first_copy_mask], values)
            for name, values in flags.items()
        )
        yield plan if is_current else replace(plan, flags=flags)


def _split_by_lengths(values: np.ndarray, lengths: Iterable[int]) -> list[np.ndarray]:
    return np.split(values, np.cumsum(list(lengths))[:-1])


def create_shard_path(day: str, version: int, is_duplicate: bool) -> str:
    return create_unique_path(f"{'spares' if is_duplicate else 'events'}/date={day}", version)


def _get_shard_uri(change: PartitionChange, shard: Shard, is_stored: bool) -> str:
    return uris.join(change.warehouse_uri if is_stored else change.events_uri, shard.path)


def _mask_first_copies(ids: np.ndarray) -> np.ndarray:
    sorted_ids = np.sort(ids)
    repeated_ids = np.unique(sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]])
    first_copy_mask = np.ones(len(ids), bool)
    if len(repeated_ids):
        insertion_indices = np.searchsorted(repeated_ids, ids).clip(max=len(repeated_ids) - 1)
        indices = np.flatnonzero(repeated_ids[insertion_indices] == ids)
        first_copy_mask[indices] = False
        first_copy_mask[indices[np.unique(ids[indices], return_index=True)[1]]] = True
    return first_copy_mask
