"""Scores the counted pairs by the formula in coviews.py, and selects each item's neighbours."""

import numpy as np
from scipy import sparse

from ...core.arrays import counts_to_offsets
from ...core.item_indices import ViewedIndices
from ...core.sum_table import SumTable, split_keys
from .counting import PAIRS
from .counts import Counts
from .coviews import (
    BACKWARD_WEIGHT,
    COUNT_SCALE,
    MAX_NEIGHBOURS,
    SMOOTHING,
    SOURCE_EXPONENT,
    TARGET_EXPONENT,
    CoViews,
)

_MAX_INT32 = 2**31 - 1


def build_coviews(
    counts: Counts,
    min_people: int,
    viewed_indices: ViewedIndices | None = None,
    viewed_count: int | None = None,
) -> CoViews:
    """Item i of `counts` becomes `viewed_indices[i]` of `viewed_count`, or else remains i."""
    pairs = counts.tables[PAIRS].select_rows(counts.tables[PAIRS]["people"] >= min_people)
    sources, targets, similarities = score_pairs(pairs, compute_target_scales(counts))
    source_scales = (counts.get_item_column("visitors") + SMOOTHING) ** -SOURCE_EXPONENT
    similarities *= source_scales.astype(np.float32).take(sources)
    if viewed_indices is not None:
        sources, targets = viewed_indices.take(sources), viewed_indices.take(targets)
    item_count = counts.item_count if viewed_count is None else viewed_count
    offsets, entries = _select_top_entries(sources, similarities, item_count)
    # Entry i + len(pairs) is pair i in reverse.
    directed_counts = np.concatenate([pairs["forward"], pairs["backward"]])
    directed_counts = directed_counts.take(np.c_[entries, entries + len(pairs)], mode="wrap")
    return CoViews(
        offsets,
        ViewedIndices(targets.take(entries)),
        similarities.take(entries),
        pairs["people"].take(entries, mode="wrap"),
        directed_counts.astype(np.float32) / np.float32(COUNT_SCALE),
    )


def compute_target_scales(counts: Counts) -> np.ndarray:
    """float32 [items]: the factor of a similarity that depends on its target."""
    scales = (counts.get_item_column("visitors") + SMOOTHING) ** -TARGET_EXPONENT
    return (scales * counts.compute_trends() / COUNT_SCALE).astype(np.float32)


def score_pairs(
    pairs: SumTable, target_scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The source, target and score of each pair, and then of each pair in reverse.

    A score lacks the factor that is the same for all of a source's pairs.
    """
    low, high = split_keys(pairs.keys)
    forward, backward = (pairs[name].astype(np.float32) for name in ("forward", "backward"))
    weight, targets = np.float32(BACKWARD_WEIGHT), np.concatenate([high, low])
    scores = np.concatenate([forward + weight * backward, backward + weight * forward])
    scores *= target_scales.take(targets)
    return np.concatenate([low, high]), targets, scores


def _select_top_entries(
    sources: np.ndarray, scores: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """CSR offsets, and each source's top MAX_NEIGHBOURS entries by descending positive score."""
    # SciPy groups entries by row in linear time, and then sorts each row by column index.
    # Positive floats have the order of their bit patterns.
    entries, shape = np.arange(len(sources), dtype=np.int32), (item_count, _MAX_INT32)
    grouped = sparse.csr_matrix((scores.view(np.int32), (sources, entries)), shape)
    ranked = sparse.csr_matrix((grouped.indices, _MAX_INT32 - grouped.data, grouped.indptr), shape)
    ranked.sort_indices()
    entry_counts = np.diff(ranked.indptr)
    selected_counts = np.minimum(entry_counts, MAX_NEIGHBOURS)
    run_lengths = np.c_[selected_counts, entry_counts - selected_counts].ravel()
    is_selected = np.tile([True, False], item_count).repeat(run_lengths)
    return counts_to_offsets(selected_counts), ranked.data[is_selected]
