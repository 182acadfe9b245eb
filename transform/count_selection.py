"""Selects from the totals the counts that a model can use, and numbers their items by sorted id."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.concurrency import map_in_threads
from ..core.sum_table import SumTable, join_keys, split_keys
from ..recommender.model import counting
from ..recommender.model.counting import COMPARISONS, ITEMS, PAIRS, PERIODS, SEARCHES
from ..recommender.model.counts import Counts, read_tables, widen_periods
from ..recommender.model.coview_selection import compute_target_scales, score_pairs
from ..recommender.model.coviews import MAX_NEIGHBOURS
from .span_store import SpanStore, StoredFile

# More than are served, since leaving out the latest views reorders an item's neighbours.
MIN_RETAINED_NEIGHBOURS = MAX_NEIGHBOURS + 10
_MAX_PERIOD_COUNT = 32
# Scores are compared in bins of the float's exponent and first three bits, from 2 ** -16 on.
_BIN_SHIFT, _FIRST_BIN, _BIN_COUNT = 20, (127 - 16) << 3, 32 << 3


def read_day_counts(store: SpanStore, shards: Iterable[StoredFile]) -> SumTable:
    return SumTable.merge([read_tables(store.open_file(file))[counting.DAYS] for file in shards])


def select_counts(
    store: SpanStore,
    shards: Sequence[StoredFile],
    days: SumTable,
    sorted_indices: np.ndarray,
    latest_time: int,
    min_people: int,
    *,
    prunes_pairs: bool,
) -> Counts:
    """Stable item number i becomes `sorted_indices[i]`, which is negative for an unused number.

    `days` is from `read_day_counts`. Pairs are pruned by scores that include the held-out views,
    so those must be few.
    """
    period_days = math.ceil((np.ptp(days.keys >> 32) + 1) / _MAX_PERIOD_COUNT)

    def read_shard(name: str, file: StoredFile) -> SumTable:
        """A copy, so that the file is unmapped. Pairs are renumbered after their selection."""
        table = read_tables(store.open_file(file))[name]
        if name == PERIODS:
            table = widen_periods(table, period_days)
        elif name != ITEMS:
            table = table.select_rows(table["people"] >= min_people)
        return table if name == PAIRS else _renumber(name, table, sorted_indices)

    def read_shards(name: str) -> list[SumTable]:
        return list(map_in_threads(partial(read_shard, name), shards))

    names = ITEMS, PERIODS, COMPARISONS, SEARCHES
    tables = {name: SumTable.merge(read_shards(name)) for name in names}
    item_count = np.count_nonzero(sorted_indices >= 0)
    counts = Counts(tables | {counting.DAYS: days}, item_count, latest_time, period_days)
    pair_shards = read_shards(PAIRS)
    if prunes_pairs:
        pair_shards = _select_top_pairs(pair_shards, compute_target_scales(counts)[sorted_indices])
    pairs = SumTable.merge(
        list(map_in_threads(lambda table: _renumber(PAIRS, table, sorted_indices), pair_shards))
    )
    return replace(counts, tables=counts.tables | {PAIRS: pairs})


def _select_top_pairs(shards: list[SumTable], target_scales: np.ndarray) -> list[SumTable]:
    """The pairs that are among the top MIN_RETAINED_NEIGHBOURS of either item, without a sort.

    All the pairs in the bin of the last of those are retained.
    """
    item_count = len(target_scales)
    neighbour_counts = np.zeros(item_count, np.int64)
    for pairs in shards:
        for items in split_keys(pairs.keys):
            neighbour_counts += np.bincount(items, minlength=item_count)
    # Only items with too many neighbours get a histogram. The others share row 0, which is unused.
    is_dense = neighbour_counts > MIN_RETAINED_NEIGHBOURS
    if not is_dense.any():
        return shards
    histogram_rows = (np.cumsum(is_dense) * is_dense).astype(np.int32)
    cell_count = (histogram_rows.max() + 1) * _BIN_COUNT

    def find_cells(pairs: SumTable) -> np.ndarray:
        sources, _, scores = score_pairs(pairs, target_scales)
        bins = ((scores.view(np.int32) >> _BIN_SHIFT) - _FIRST_BIN).clip(0, _BIN_COUNT - 1)
        return histogram_rows.take(sources) * _BIN_COUNT + bins

    shard_cells = list(map_in_threads(find_cells, shards))
    histograms = np.bincount(np.concatenate(shard_cells), minlength=cell_count)
    histograms = histograms.reshape(-1, _BIN_COUNT)
    higher_counts = histograms.sum(axis=1, keepdims=True) - histograms.cumsum(axis=1)
    is_retained = higher_counts < MIN_RETAINED_NEIGHBOURS
    is_retained[0] = True
    return [
        pairs.select_rows(is_retained.ravel().take(cells).reshape(2, -1).any(axis=0))
        for pairs, cells in zip(shards, shard_cells, strict=True)
    ]


def _renumber(name: str, table: SumTable, new_indices: np.ndarray) -> SumTable:
    columns = dict(table.columns)
    if name == SEARCHES:
        items = counting.get_searched_items(table)
        columns["item_sums"] = new_indices[items].astype(np.int64) * table["people"]
        return SumTable.aggregate(
            table.keys - items + new_indices[items], columns, is_nearly_sorted=True
        )
    high, low = split_keys(table.keys)
    high = new_indices[high]
    if name in (PAIRS, COMPARISONS):
        low = new_indices[low]
    if name == PAIRS:
        is_reversed = high > low
        high, low = np.minimum(high, low), np.maximum(high, low)
        columns["forward"] = np.where(is_reversed, table["backward"], table["forward"])
        columns["backward"] = np.where(is_reversed, table["forward"], table["backward"])
    return SumTable.aggregate(join_keys(high, low), columns)
