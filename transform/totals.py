"""Brings the totals up to date with a new list of spans.

Only the people who have a visit in an added or a removed span, or whose identity those spans
change, are counted: once as they were, to subtract, and once as they are.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from ..core import storage
from ..core.array_file import ArrayFile
from ..core.concurrency import map_in_threads
from ..recommender.model.counting import subtract_tables
from ..recommender.model.user_table import USER_SCHEMA, replace_users
from . import partitions
from .identities import Identities, VisitIds, mark_members, resolve_affected_visits
from .span_store import Span, SpanStore, State, StoredFile, Totals
from .visit_batches import VisitSelection, get_visit_offsets
from .vocabulary import HashIndex, Vocabulary

# The events of one task, whose count then takes under 1 GB.
PARTITION_EVENTS = 1_500_000


class TaskRunner(Protocol):
    @property
    def prefers_workers(self) -> bool:
        """Whether a full count uses `run_tasks` even if it is a single partition."""

    def run_tasks(
        self, function: Callable[[Any], Any], tasks: Sequence[Any], event_count: int
    ) -> list[Any]:
        """Apply `function` to each of `tasks`. The results are in the same order."""


class ThreadRunner:
    prefers_workers = False

    def run_tasks(
        self, function: Callable[[Any], Any], tasks: Sequence[Any], event_count: int
    ) -> list[Any]:
        return list(map_in_threads(function, tasks))


@dataclass(frozen=True)
class _Change:
    people: np.ndarray  # who are counted again
    previous: VisitSelection  # their visits before
    current: VisitSelection
    identities: StoredFile  # of all current visits

    def estimate_event_count(self) -> int:
        return self.previous.estimate_event_count() + self.current.estimate_event_count()


def update_totals(
    store: SpanStore, state: State, spans: list[Span], min_rows: int, runner: TaskRunner
) -> Totals:
    event_count = sum(span.event_count for span in spans)
    # The shards double as history grows, each time with a full count.
    shard_count = 2 ** math.ceil(math.log2(_count_partitions(event_count)))
    totals = state.totals
    if not totals or totals.min_rows != min_rows or len(totals.shards) < shard_count:
        state = State()
    elif state.spans == spans:
        return totals
    change = _find_change(store, state, spans)
    if state.totals and change.estimate_event_count() > max(event_count, PARTITION_EVENTS):
        state, change = State(), _find_change(store, State(), spans)  # which is less work
    is_large = change.estimate_event_count() > PARTITION_EVENTS

    totals = state.totals
    vocabulary = _extend_vocabulary(store, state, spans)
    shards: Sequence[StoredFile | None] = [None] * shard_count
    if totals:
        shards = totals.shards
    if is_large or (runner.prefers_workers and not totals):
        new_shards, user_tables = _count_in_jobs(
            store, change, vocabulary, shards, min_rows, runner
        )
    else:
        new_shards, user_tables = _count_in_threads(store, change, vocabulary, shards, min_rows)
    users = partitions.read_users(store.open_file(totals.users)) if totals else None
    users = replace_users(users or USER_SCHEMA.empty_table(), change.people, user_tables)
    storage.remove(store.temp_uri)
    return Totals(
        min_rows,
        change.identities,
        store.write_file("vocabulary", vocabulary.drop_unused()._asdict()),
        store.write_file("users", partitions.flatten_users(users)),
        new_shards,
    )


def _count_partitions(event_count: int) -> int:
    return max(math.ceil(event_count / PARTITION_EVENTS), 1)


def _find_change(store: SpanStore, state: State, spans: list[Span]) -> _Change:
    def mark_visits(spans: list[Span], others: set[Span]) -> np.ndarray:
        is_absent = np.array([span not in others for span in spans], bool)
        return is_absent.repeat([span.visit_count for span in spans])

    previous = Identities(*np.empty((2, 0), np.int64))
    if state.totals:
        previous = Identities.read(store.open_file(state.totals.identities))
    is_added = mark_visits(spans, set(state.spans))
    is_removed = mark_visits(state.spans, retained_spans := set(spans))
    removed_spans = [span for span in state.spans if span not in retained_spans]
    rows, resolved = resolve_affected_visits(
        _read_visit_ids(store, spans), is_added, _read_visit_ids(store, removed_spans)
    )
    current = Identities(*np.zeros((2, len(is_added)), np.int64))
    is_changed = np.zeros(len(rows), bool)
    for column, previous_column, values in zip(current, previous, resolved, strict=True):
        column[~is_added] = previous_column[~is_removed]
        is_changed |= column[rows] != values
    people = np.concatenate(
        [previous.people[is_removed], current.people[rows[is_changed]], resolved.people[is_changed]]
    )
    current.visitors[rows], current.people[rows] = resolved
    return _Change(
        people,
        VisitSelection.from_mask(state.spans, previous, mark_members(previous.people, people)),
        VisitSelection.from_mask(
            spans, current, mark_members(current.people, people) if state.totals else is_added
        ),
        store.write_file("identities", current._asdict()),
    )


def _read_visit_ids(store: SpanStore, spans: list[Span]) -> VisitIds:
    """Copies each span's columns in turn, so that only one is mapped at a time."""
    offsets = get_visit_offsets(spans)
    columns = np.empty((len(VisitIds._fields), offsets[-1]), np.int64)
    for span, start, end in zip(spans, offsets, offsets[1:], strict=False):
        columns[:, start:end] = VisitIds.read(store.open_file(span.file))
    return VisitIds(*columns)


def _extend_vocabulary(store: SpanStore, state: State, spans: list[Span]) -> Vocabulary:
    """The result has the items of both the previous and the current spans."""

    def open_spans(spans: list[Span], excluded: set[Span]) -> Iterable[ArrayFile]:
        return (store.open_file(span.file) for span in spans if span not in excluded)

    vocabulary = Vocabulary.create_empty()
    if state.totals:
        vocabulary = Vocabulary.read(store.open_file(state.totals.vocabulary))
    vocabulary = vocabulary.add_spans(open_spans(spans, set(state.spans)))
    return vocabulary.add_spans(open_spans(state.spans, set(spans)), increment=-1)


def _count_in_threads(
    store: SpanStore,
    change: _Change,
    vocabulary: Vocabulary,
    shards: Sequence[StoredFile | None],
    min_rows: int,
) -> tuple[list[StoredFile], list[pa.Table]]:
    items = HashIndex(vocabulary.hashes)
    (tables, users), (previous_tables, _) = map_in_threads(
        lambda selection: partitions.count_visits(selection.read_visits(store), items, min_rows),
        (change.current, change.previous),
    )
    changes = partitions.split_into_shards(subtract_tables(tables, previous_tables), len(shards))
    new_shards = map_in_threads(
        lambda index: partitions.add_changes(store, shards[index], [changes[index]]),
        range(len(shards)),
    )
    return list(new_shards), [users]


def _count_in_jobs(
    store: SpanStore,
    change: _Change,
    vocabulary: Vocabulary,
    shards: Sequence[StoredFile | None],
    min_rows: int,
    runner: TaskRunner,
) -> tuple[list[StoredFile], list[pa.Table]]:
    event_count = change.estimate_event_count()
    # At least two, since an even number keeps two workers busy until the end.
    partition_count = 2 * math.ceil(_count_partitions(event_count) / 2)

    def run_tasks(function: Callable[[SpanStore, Any], Any], tasks: Sequence[Any]) -> list[Any]:
        return runner.run_tasks(partial(function, store.without_cache()), tasks, event_count)

    shuffle_tasks = [
        partitions.ShuffleTask(
            partitions.write_selection(store, selection.select_rows(rows)),
            selection is change.previous,
            partition_count,
        )
        for selection in (change.previous, change.current)
        for rows in np.array_split(np.arange(len(selection.rows)), partition_count)
        if len(rows)
    ]
    chunks = defaultdict(list)
    for task_chunks in run_tasks(partitions.shuffle_visits, shuffle_tasks):
        for chunk in task_chunks:
            chunks[chunk.partition].append(chunk)
    item_hashes = store.write_temp_file({"hashes": vocabulary.hashes})
    count_tasks = [
        partitions.CountTask(chunks[partition], item_hashes, min_rows, len(shards))
        for partition in range(partition_count)
    ]
    results = run_tasks(partitions.count_partition, count_tasks)
    sum_tasks = [
        partitions.SumTask(previous, [result.changes[index] for result in results])
        for index, previous in enumerate(shards)
    ]
    new_shards = run_tasks(partitions.sum_shard, sum_tasks)
    return new_shards, [partitions.read_users(store.open_file(result.users)) for result in results]
