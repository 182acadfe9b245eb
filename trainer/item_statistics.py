"""The per-item counts that the ranker uses as features."""

import numpy as np

from ..core.sum_table import split_keys
from ..recommender.model.counting import LOG_LENGTH_SCALE, PAIRS
from ..recommender.model.counts import Counts
from ..recommender.model.coviews import TREND_HALF_LIFE

_HALF_LIVES = (TREND_HALF_LIFE, TREND_HALF_LIFE / 4, TREND_HALF_LIFE * 4)
_SMOOTHING = 5  # in views; shrinks the rates of rarely viewed items to zero
_PRIOR_LOG_LENGTH = 2  # of one pseudo-visitor of each item


def compute_item_statistics(counts: Counts, min_people: int) -> np.ndarray:
    """float32 [items, STATISTIC_NAMES]. Only pairs with `min_people` people are counted."""
    visitor_counts = counts.get_item_column("visitors")
    smoothed_counts = counts.get_item_column("views") + _SMOOTHING
    log_length_sums = counts.get_item_column("log_lengths") / LOG_LENGTH_SCALE
    neighbour_counts, pair_people = _sum_pairs_by_item(counts, min_people)
    columns = (
        np.log1p(visitor_counts),
        *(np.log(counts.compute_trends(half_life)) for half_life in _HALF_LIVES),
        np.log(smoothed_counts / (visitor_counts + _SMOOTHING)),
        np.log1p(counts.get_item_column("repeats") / smoothed_counts),
        counts.get_item_column("net_exits") / smoothed_counts,
        counts.get_item_column("entries") / smoothed_counts,
        (log_length_sums + _PRIOR_LOG_LENGTH) / (visitor_counts + 1),
        np.log1p(neighbour_counts),
        np.log1p(pair_people) - np.log1p(visitor_counts),
    )
    return np.array(columns, np.float32).T


def _sum_pairs_by_item(counts: Counts, min_people: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's number of pairs, and the sum of their people."""
    pairs = counts.tables[PAIRS]
    rows = np.flatnonzero(pairs["people"] >= min_people)
    items = np.concatenate(split_keys(pairs.keys.take(rows)))
    return (
        np.bincount(items, minlength=counts.item_count),
        np.bincount(items, np.tile(pairs["people"].take(rows), 2), counts.item_count),
    )
