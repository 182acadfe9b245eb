"""The tasks that update the counts. Each reads and writes only the store, so it can run anywhere.

    visits ─ shuffle_visits ─ count_partition ─ add_changes ─ shards
            (by person)       (by key)
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ..core.array_file import ArrayFile
from ..core.sum_table import SumTable
from ..recommender.model.counting import Tables, count_histories, subtract_tables
from ..recommender.model.counts import flatten_tables, read_tables
from ..recommender.model.user_table import USER_SCHEMA, build_user_table
from .holdout import Holdout
from .identities import Identities
from .sequences import build_sequences
from .signal_extraction import SignalExtractor
from .span_store import Span, SpanStore, StoredFile
from .visit_batches import VisitBatch, VisitSelection, read_span_visits
from .vocabulary import HashIndex

_SAMPLE_BITS = 20  # of a person's hash select samples; the higher ones select a partition


class ShuffleTask(NamedTuple):
    selection: StoredFile
    is_previous: bool  # whether the visits are those before the change
    partition_count: int


class Chunk(NamedTuple):
    """The visits of one partition, from one ShuffleTask."""

    partition: int
    is_previous: bool
    file: StoredFile


class CountTask(NamedTuple):
    chunks: list[Chunk]
    item_hashes: StoredFile
    min_rows: int
    shard_count: int


class CountResult(NamedTuple):
    changes: list[StoredFile]  # by shard
    users: StoredFile


class SumTask(NamedTuple):
    previous: StoredFile | None
    changes: list[StoredFile]


def assign_partitions(people: np.ndarray, partition_count: int) -> np.ndarray:
    return (people >> _SAMPLE_BITS) % partition_count


def mark_sample(people: np.ndarray, fraction: float, rotation: int) -> np.ndarray:
    """Consecutive values of `rotation` give disjoint samples, until they have covered everyone."""
    size = int(np.ceil(min(fraction, 1) * (1 << _SAMPLE_BITS)))
    buckets = people.astype(np.int32) - np.int32(rotation * size % (1 << _SAMPLE_BITS))
    return buckets & ((1 << _SAMPLE_BITS) - 1) < size


def write_selection(store: SpanStore, selection: VisitSelection) -> StoredFile:
    spans = np.frombuffer(msgspec.json.encode(selection.spans), np.uint8)
    arrays = {"spans": spans, "rows": selection.rows, **selection.identities._asdict()}
    return store.write_temp_file(arrays)


def shuffle_visits(store: SpanStore, task: ShuffleTask) -> list[Chunk]:
    file = store.open_file(task.selection)
    spans = msgspec.json.decode(file["spans"].data, type=list[Span])
    selection = VisitSelection(spans, file["rows"], Identities.read(file))
    batches = defaultdict(list)
    for span_file, rows, identities in selection.iterate_spans():
        span = store.open_file(span_file)
        partitions = assign_partitions(identities.people, task.partition_count)
        for partition in np.unique(partitions).tolist():
            mask = partitions == partition
            batch = read_span_visits(span, rows[mask], identities.select_rows(mask))
            batches[partition].append(batch)
    return [
        Chunk(index, task.is_previous, store.write_temp_file(vars(VisitBatch.concatenate(b))))
        for index, b in batches.items()
    ]


def count_partition(store: SpanStore, task: CountTask) -> CountResult:
    def read_visits(*, is_previous: bool) -> VisitBatch:
        files = (chunk.file for chunk in task.chunks if chunk.is_previous == is_previous)
        return VisitBatch.concatenate([VisitBatch.load(store.open_file(file)) for file in files])

    items = HashIndex(store.open_file(task.item_hashes)["hashes"])
    previous_tables, _ = count_visits(read_visits(is_previous=True), items, task.min_rows)
    tables, users = count_visits(read_visits(is_previous=False), items, task.min_rows)
    changes = split_into_shards(subtract_tables(tables, previous_tables), task.shard_count)
    return CountResult(
        [store.write_temp_file(flatten_tables(change)) for change in changes],
        store.write_temp_file(flatten_users(users)),
    )


def count_visits(batch: VisitBatch, items: HashIndex, min_rows: int) -> tuple[Tables, pa.Table]:
    """The counts and the user table of the people in `batch`."""
    sequences = build_sequences(batch, items, Holdout.create_empty(min_rows))
    histories, visitors = SignalExtractor(sequences).extract_histories(), sequences.visitors
    tables = count_histories(histories, visitors["person"].to_numpy())
    return tables, build_user_table(histories, visitors)


def split_into_shards(tables: Tables, shard_count: int) -> list[Tables]:
    """By the high half of the key, so that an item's periods are in one shard."""
    shards = {name: ((t.keys >> 32) % shard_count).astype(np.int16) for name, t in tables.items()}
    return [
        {name: table.select_rows(shards[name] == shard) for name, table in tables.items()}
        for shard in range(shard_count)
    ]


def sum_shard(store: SpanStore, task: SumTask) -> StoredFile:
    changes = [read_tables(store.open_file(file)) for file in task.changes]
    return add_changes(store, task.previous, changes)


def add_changes(
    store: SpanStore, previous: StoredFile | None, changes: Sequence[Tables]
) -> StoredFile:
    tables = {name: SumTable.merge([change[name] for change in changes]) for name in changes[0]}
    if previous:
        previous_tables = read_tables(store.open_file(previous))
        tables = {name: previous_tables[name] + table for name, table in tables.items()}
    return store.write_file("counts", flatten_tables(tables))


def flatten_users(users: pa.Table) -> dict[str, pa.Array]:
    return {name: users[name].combine_chunks() for name in USER_SCHEMA.names}


def read_users(file: ArrayFile) -> pa.Table:
    return pa.table([file.get_arrow(name) for name in USER_SCHEMA.names], schema=USER_SCHEMA)
