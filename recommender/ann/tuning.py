"""Selects the cheapest search parameters that reach the target recall on sample queries."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import concatenate_ranges, counts_to_offsets, get_indices_in_runs
from ...core.item_indices import UniqueVectorIndices
from .ivf import TUNING_TOP_K, SearchParameters
from .kmeans import VectorSource, map_batches
from .quantization import QuantizedCodes

TUNING_QUERY_COUNT = 200
_NPROBE_GRID = sorted({round(2 ** (step / 2)) for step in range(4, 21)})
_RERANK_COUNT_GRID = (32, 40, 48, 64, 96, 128, 192, 256, 384, 512, 1024)
_RERANK_COST = 60  # of one exact score, in scanned codes
_BOUND_VECTOR_COUNT = 2048
_SCORE_TOLERANCE = 1e-6


class Neighbours(NamedTuple):
    """The top TUNING_TOP_K vectors of each query. Those that tie with the last may be omitted."""

    queries: np.ndarray
    min_scores: np.ndarray  # [queries]: the score of the last
    query_indices: np.ndarray  # [pairs]
    vector_indices: np.ndarray  # [pairs]


def find_neighbours(
    get_vectors: VectorSource, centroids: np.ndarray, cells: np.ndarray, queries: np.ndarray
) -> Neighbours:
    """Brute force. Only the scores above a lower bound are sorted, which saves most of the time."""
    k, sizes = min(TUNING_TOP_K, len(cells)), np.bincount(cells)
    order, offsets = np.argsort(cells, kind="stable"), counts_to_offsets(sizes)

    def compute_bound(query: np.ndarray) -> float:
        """The k-th score in the nearest cells."""
        nearest = np.argsort(-(centroids @ query))
        nearest = nearest[: sizes[nearest].cumsum().searchsorted(_BOUND_VECTOR_COUNT) + 1]
        indices = order[concatenate_ranges(offsets[nearest], offsets[nearest + 1])]
        return np.partition(get_vectors(UniqueVectorIndices(indices)) @ query, -k)[-k]

    def select_pairs(batch: UniqueVectorIndices) -> np.ndarray:
        scores = get_vectors(batch) @ queries.T
        positions, query_indices = np.divmod(np.flatnonzero(scores > bounds), len(queries))
        return np.array([query_indices, batch[positions], scores[positions, query_indices]])

    bounds = np.array(list(map(compute_bound, queries)), np.float32)
    pairs = np.hstack(list(map_batches(select_pairs, len(cells))))
    pairs = pairs[:, np.lexsort((-pairs[2], pairs[0]))]
    (query_indices, vector_indices), scores = pairs[:2].astype(int), pairs[2]
    ranks = get_indices_in_runs(query_indices)
    bounds[query_indices[ranks == k - 1]] = scores[ranks == k - 1]
    return Neighbours(queries, bounds, query_indices[ranks < k], vector_indices[ranks < k])


def tune_search_parameters(
    get_vectors: VectorSource,
    codes: QuantizedCodes,
    cell_offsets: np.ndarray,
    neighbours: Neighbours,
    target_recall: float,
) -> SearchParameters:
    """Grid search for the cheapest parameters with `target_recall`, or else the highest recall."""
    vector_count, queries = cell_offsets[-1], neighbours.queries
    k, thresholds = min(TUNING_TOP_K, vector_count), neighbours.min_scores - _SCORE_TOLERANCE
    # Weighted by size, because large cells are probed more often.
    mean_cell_size = np.square(np.diff(cell_offsets)).sum() / vector_count

    def estimate_cost(parameters: SearchParameters) -> float:
        return parameters.nprobe * mean_cell_size + parameters.rerank_count * _RERANK_COST

    best = SearchParameters(nprobe=0, rerank_count=0, recall=-1)
    for nprobe in _NPROBE_GRID:
        if best.recall >= target_recall and nprobe * mean_cell_size > estimate_cost(best):
            break
        # Results are sorted, so the prefixes of one search cover every `rerank_count`.
        results = codes.create_searcher(nprobe).search_batch(queries, _RERANK_COUNT_GRID[-1])
        hit_counts = np.cumsum(
            [
                (indices >= 0) & (get_vectors(indices.clip(0)) @ query >= threshold)
                for indices, query, threshold in zip(results, queries, thresholds, strict=True)
            ],
            axis=1,
        )
        trials = [
            SearchParameters(nprobe, count, float(hit_counts[:, count - 1].clip(0, k).mean() / k))
            for count in _RERANK_COUNT_GRID
        ]
        best = max(
            [best, *trials],
            key=lambda trial: (min(trial.recall, target_recall), -estimate_cost(trial)),
        )
    return best
