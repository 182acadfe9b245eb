"""Groups a batch of visits by visitor, orders each one's interactions, and assigns splits."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import counts_to_offsets, factorize_keys, mark_run_starts
from ..core.event_types import EventType
from ..core.examples import Histories
from ..core.item_indices import ComponentIndices
from ..core.people import NO_PERSON
from ..core.tabular import preprocessing
from ..core.tabular.dictionary_arrays import to_numpy
from .encoded_ids import NULL_CODE
from .event_order import argsort_events
from .holdout import Holdout
from .repeats import Repeats, mark_recommended, merge_repeats
from .visit_batches import VisitBatch
from .vocabulary import HashIndex

_ANONYMOUS_PREFIX = "~"  # and a hash; distinguishes an anonymous visitor from a user


class EventColumns(NamedTuple):
    """The first four have one row for each event of the batch, even one without an item."""

    visitors: np.ndarray  # int32; NULL_CODE if none of the visitor's events names an item
    times: np.ndarray
    log_positions: np.ndarray
    types: np.ndarray
    item_rows: np.ndarray  # the rows of the events that name an item
    order: np.ndarray  # indices into `item_rows`, by visitor and time


@dataclass(frozen=True)
class VisitorSequences:
    """The ordered `histories`, and the encoded columns of the events in the order of `batch`.

    Only events that name an item are numbered. Entry 2e is the original item of event e, and
    entry 2e + 1 is its related item.
    """

    batch: VisitBatch
    visitors: pa.Table  # as in the examples artifact
    histories: Histories
    holdout_times: np.ndarray  # int64 [visitors]: the time from which their events are held out
    component_indices: ComponentIndices  # int32 [entries]
    positions: np.ndarray  # int32 [entries], the index in the visitor's history
    split_indices: np.ndarray  # int8 [entries]; -1 for a null, compared or repeated item
    events: EventColumns


def build_sequences(batch: VisitBatch, items: HashIndex, holdout: Holdout) -> VisitorSequences:
    """`batch` has all the visits of each of its visitors. `items` numbers the items."""
    item_pairs = items.find_indices(batch.item_hashes).reshape(-1, 2)
    has_item = (item_pairs[:, 0] != NULL_CODE) | (item_pairs[:, 1] != NULL_CODE)
    visitor_table, visitors = _encode_visitors(batch, has_item)
    all_columns = visitors, *map(batch.get_event_column, ("time", "log_position", "type"))
    item_rows = np.flatnonzero(has_item)
    visitors, times, log_positions, types = (column[item_rows] for column in all_columns)
    item_pairs = item_pairs.take(item_rows, axis=0)
    item_codes = item_pairs.ravel()

    span_codes = batch.get_event_column("item_codes").take(item_rows, axis=0)
    event_order = argsort_events(visitors, times, log_positions, span_codes)
    events = EventColumns._make([*all_columns, item_rows, event_order])
    entries = np.column_stack([2 * event_order, 2 * event_order + 1]).ravel()
    entry_items = item_pairs.take(event_order, axis=0).ravel()
    entry_types = _get_entry_types(types[event_order], entry_items)
    is_valid = (entry_items != NULL_CODE) & (entry_types != EventType.COMPARE)
    entries, entry_items = entries[is_valid], entry_items[is_valid]
    entry_visitors = visitors[event_order].repeat(2)[is_valid]
    keep_mask = mark_run_starts(entry_items, entry_visitors)  # collapses immediate repeats
    repeat_indices, entry_types = np.flatnonzero(~keep_mask), entry_types[is_valid]
    repeats = Repeats(
        entries[repeat_indices],
        entry_types[repeat_indices],
        repeat_indices - np.arange(len(repeat_indices)) - 1,
    )
    entries, entry_items, entry_types = (a[keep_mask] for a in (entries, entry_items, entry_types))
    lengths = np.bincount(entry_visitors[keep_mask], minlength=len(visitor_table))

    offsets, entry_times = counts_to_offsets(lengths), times[entries >> 1]
    entry_positions = np.arange(len(entries), dtype=np.int32)
    entry_positions -= offsets[:-1].astype(np.int32).repeat(lengths)
    eval_counts = holdout.count_eval_rows(offsets, entry_times, entry_positions)
    entry_splits = preprocessing.split_groups(lengths, eval_counts, holdout.settings.min_rows)
    positions = np.zeros(len(item_codes), np.int32)
    split_indices = np.full(len(item_codes), NULL_CODE, np.int8)
    positions[entries], split_indices[entries] = entry_positions, entry_splits
    positions[repeats.entries] = entry_positions[repeats.interactions]
    histories = Histories(
        offsets, ComponentIndices(entry_items), entry_times, entry_splits, entry_types
    )
    repeat_events, holdout_times = repeats.entries >> 1, holdout.find_start_times(histories)
    is_held_out = times[repeat_events] >= holdout_times[visitors[repeat_events]]
    is_recommended = batch.get_event_column("is_recommended")[item_rows]
    histories = replace(
        merge_repeats(histories, repeats, is_held_out),
        is_recommended=mark_recommended(is_recommended, item_pairs, entries, repeats),
    )
    return VisitorSequences(
        batch,
        visitor_table,
        histories,
        holdout_times,
        ComponentIndices(item_codes),
        positions,
        split_indices,
        events,
    )


def _encode_visitors(batch: VisitBatch, has_item: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """The table of the visitors who have an event with an item, and each event's row in it."""
    codes, visits = factorize_keys(batch.visitors)
    signed_in_visits = np.flatnonzero(to_numpy(batch.account_ids.is_valid()))
    visits[codes[signed_in_visits]] = signed_in_visits
    event_codes = codes.repeat(batch.event_counts)
    used_codes = np.flatnonzero(np.bincount(event_codes[has_item], minlength=len(visits)))
    visits = visits[used_codes]
    account_ids, people = batch.account_ids.take(visits).cast(pa.string()), batch.people[visits]
    hashes = pa.array(batch.visitors[visits]).cast(pa.string())
    ids = pc.coalesce(account_ids, pc.binary_join_element_wise(_ANONYMOUS_PREFIX, hashes, ""))
    table = pa.table(
        {"visitor": ids, "known": account_ids.is_valid(), "person": people.clip(NO_PERSON)}
    )
    order = to_numpy(pc.sort_indices(ids)).astype(np.int64)
    rows_by_code = np.full(codes.max(initial=0) + 1, NULL_CODE, np.int32)
    rows_by_code[used_codes[order]] = np.arange(len(order))
    return table.take(order), rows_by_code[event_codes]


def _get_entry_types(event_types: np.ndarray, items: np.ndarray) -> np.ndarray:
    """A download or an order is of the related item, if there is one; the original was viewed."""
    types = event_types.repeat(2)
    types[::2][(items[1::2] != NULL_CODE) & (event_types != EventType.COMPARE)] = EventType.VIEW
    return types
