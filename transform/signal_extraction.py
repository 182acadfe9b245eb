"""Builds the tables of core/signals.py, and the gate's search cases, from the ordered events."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..core import examples as layout
from ..core.arrays import mark_run_ends, mark_run_starts
from ..core.event_types import EventType
from ..core.signals import (
    COMPARISON_SCHEMA,
    NOT_CHOSEN,
    REQUIREMENT_SCHEMA,
    SEARCH_SCHEMA,
    Signals,
)
from ..core.tabular.dictionary_arrays import to_numpy
from .encoded_ids import NULL_CODE
from .sequences import VisitorSequences

_TRAIN, _EVAL = (np.int8(layout.SPLITS.index(split)) for split in (layout.TRAIN, layout.EVAL))


class SignalExtractor:
    """A row indexes all events of the batch. An event index counts only those that name an item."""

    def __init__(self, sequences: VisitorSequences) -> None:
        self._sequences, self._events, self._batch = sequences, sequences.events, sequences.batch
        # In visitor and time order: each event's index, its row and its type.
        self._order = self._events.order
        self._rows = self._events.item_rows[self._order]
        self._types = self._events.types[self._rows]

    def extract_histories(self) -> layout.Histories:
        """The histories with their signals."""
        signals = Signals(
            self._extract_comparisons(), self._extract_searches(), self._extract_requirements()
        )
        return replace(self._sequences.histories, signals=signals)

    def extract_search_cases(self) -> pa.Table:
        ranks = self._find_search_ranks()
        entries = self._get_target_entries(ranks)
        is_held_out = self._sequences.split_indices[entries] == _EVAL
        rows, entries = self._rows[ranks[is_held_out]], entries[is_held_out]
        columns = [
            self._batch.search_texts.take(rows).cast(pa.string()),
            self._events.visitors[rows],
            self._sequences.positions[entries],
            self._sequences.component_indices[entries],
        ]
        return pa.table(columns, schema=layout.SEARCH_CASE_SCHEMA)

    def _extract_comparisons(self) -> pa.Table:
        ranks = np.flatnonzero(self._types == EventType.COMPARE).repeat(2)
        entries = 2 * self._order[ranks] + np.arange(len(ranks)) % 2
        items = self._sequences.component_indices[entries]
        ranks, items = ranks[items != NULL_CODE], items[items != NULL_CODE]
        rows, events = self._rows[ranks], self._events
        starts_instant = mark_run_starts(events.visitors[rows], events.times[rows])
        starts_record = starts_instant | mark_run_starts(events.log_positions[rows])
        # A table may have one record for each compared part, all with the same time.
        is_single = starts_record & np.roll(starts_record, -1)
        continues = ~starts_instant & is_single & np.roll(is_single, 1)
        comparison_indices = np.cumsum(starts_record & ~continues, dtype=np.int32) - 1
        columns = [comparison_indices, items, self._find_choice_splits(ranks, items)]
        return self._create_table(rows, columns, COMPARISON_SCHEMA)

    def _extract_searches(self) -> pa.Table:
        ranks = self._find_search_ranks()
        rows = self._rows[ranks]
        entries = self._get_target_entries(ranks)
        items, positions = (
            self._sequences.component_indices[entries],
            self._sequences.positions[entries],
        )
        hashes = self._batch.query_hashes[rows]
        columns = [hashes, positions, items, self._find_choice_splits(ranks, items)]
        return self._create_table(rows, columns, SEARCH_SCHEMA)

    def _extract_requirements(self) -> pa.Table:
        texts, events = self._batch.applications, self._events
        is_stated = to_numpy(texts.is_valid()) & (events.visitors != NULL_CODE)
        latest_item_rows = self._select_latest(self._rows[is_stated[self._rows]])
        is_stated[events.item_rows] = False
        rows = np.concatenate([latest_item_rows, np.flatnonzero(is_stated)])
        ids = self._batch.get_event_column("id")[rows]
        keys = ids, events.log_positions[rows], events.times[rows], events.visitors[rows]
        rows = self._select_latest(rows[np.lexsort(keys)])
        return self._create_table(rows, [texts.take(rows).cast(pa.string())], REQUIREMENT_SCHEMA)

    def _select_latest(self, ordered_rows: np.ndarray) -> np.ndarray:
        """The last of `ordered_rows` for each visitor and split."""
        keys = 2 * self._events.visitors[ordered_rows] + self._get_splits(ordered_rows)
        return ordered_rows[mark_run_ends(keys)]

    def _find_search_ranks(self) -> np.ndarray:
        has_text = to_numpy(self._batch.search_texts.is_valid())
        return np.flatnonzero(has_text[self._rows] & (self._types != EventType.COMPARE))

    def _get_target_entries(self, ranks: np.ndarray) -> np.ndarray:
        """The entry of each event's related item, or else of its original item."""
        entries = 2 * self._order[ranks] + 1
        return entries - (self._sequences.component_indices[entries] == NULL_CODE)

    def _find_choice_splits(self, ranks: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The split of the visitor's first download or order of `items[i]` from `ranks[i]` on."""
        splits = np.full(len(ranks), NOT_CHOSEN, np.int8)
        choice_ranks = np.flatnonzero(np.isin(self._types, (EventType.DOWNLOAD, EventType.ORDER)))
        if not len(choice_ranks):
            return splits
        chosen_items = self._sequences.component_indices[self._get_target_entries(choice_ranks)]
        # A visitor's events have consecutive ranks, so the next key has the nearest choice.
        choice_keys = np.sort(chosen_items.astype(np.int64) << 32 | choice_ranks)
        keys = items.astype(np.int64) << 32 | ranks
        next_keys = choice_keys.take(choice_keys.searchsorted(keys), mode="clip")
        choice_rows, visitors = self._rows[next_keys & 0xFFFFFFFF], self._events.visitors
        is_chosen = (next_keys >= keys) & (next_keys >> 32 == items)
        is_chosen &= visitors[choice_rows] == visitors[self._rows[ranks]]
        splits[is_chosen] = self._get_splits(choice_rows[is_chosen])
        return splits

    def _get_splits(self, rows: np.ndarray) -> np.ndarray:
        holdout_times = self._sequences.holdout_times[self._events.visitors[rows]]
        return np.where(self._events.times[rows] >= holdout_times, _EVAL, _TRAIN)

    def _create_table(
        self, rows: np.ndarray, columns: list[np.ndarray | pa.Array], schema: pa.Schema
    ) -> pa.Table:
        common_columns = [self._events.visitors[rows], self._get_splits(rows)]
        return pa.table([*common_columns, *columns], schema=schema)
