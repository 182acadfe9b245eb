"""Maximum inner product search over the active items. The returned scores are always exact."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...catalogue.filters import ItemFilter
from ...core.arrays import concatenate_ranges
from ...core.item_indices import ItemRows, UniqueVectorIndices
from ...core.mmap_arrays import load_array
from ...core.top_k import select_top_k, select_top_k_with_ties
from ..model.embeddings import ModelWeights
from .unique_vectors import UniqueVectors

# Stored names.
UNIQUE_VECTORS_DIRECTORY = "points"
INVERTED_LISTS_DIRECTORY = "cells"
QUANTIZED_CODES_DIRECTORY = "sketches"
VECTORS_DIRECTORY, VECTORS_ARRAY = "vectors", "all"

_MAX_SCORES_PER_BATCH = 1 << 22
_POST_FILTER_VECTOR_COUNT = 256  # of an unfiltered search; beyond them its recall declines
_POST_FILTER_BATCH_SIZE = 1 << 12  # items
_INITIAL_MEMBER_COUNT, _MEMBER_GROWTH_FACTOR = 512, 8  # members of one vector to test
_MIN_SAMPLED_MATCH_COUNT = 1 << 18  # fewer matches are quick to enumerate
_RERANK_BATCH_SIZE = 16  # queries; their candidates' vectors fit in the CPU cache
_MAX_SORTED_COUNT = 256  # candidates; a partition is faster for more

ScoredItems = tuple[ItemRows, np.ndarray]
# Every vector's score if the search is exact, and otherwise the query's shortlist.
PrecomputedScores = np.ndarray | ScoredItems


class AnnIndex:
    """IVF search with exact re-ranking, or brute force if the index has no inverted lists."""

    def __init__(self, directory: Path, weights: ModelWeights) -> None:
        self.unique_vectors = UniqueVectors.load(directory / UNIQUE_VECTORS_DIRECTORY)
        self._weights = weights
        # Memory views are faster than NumPy for single elements.
        self._member_offsets = self.unique_vectors.member_offsets.data
        self._member_rows = self.unique_vectors.member_rows.data
        vectors_directory = directory / VECTORS_DIRECTORY
        self._stored_vectors = (
            load_array(vectors_directory, VECTORS_ARRAY) if vectors_directory.exists() else None
        )
        self._inverted_lists = None
        if (directory / INVERTED_LISTS_DIRECTORY).exists():
            from .ivf import InvertedLists  # importing Faiss takes 0.2 s

            self._inverted_lists = InvertedLists(
                directory / INVERTED_LISTS_DIRECTORY,
                directory / QUANTIZED_CODES_DIRECTORY,
                self.unique_vectors,
            )
        else:
            active_count = self.unique_vectors.active_count
            self._active_vectors = load_array(vectors_directory, VECTORS_ARRAY)[:active_count]

    def score_items(self, query: np.ndarray, rows: ItemRows) -> np.ndarray:
        return self.get_vectors(self.unique_vectors.get_vector_indices(rows)) @ query

    @property
    def is_exact(self) -> bool:
        return self._inverted_lists is None

    def precompute_scores(
        self, queries: list[np.ndarray], shortlist_size: int
    ) -> Iterator[PrecomputedScores]:
        """Yield each query's `precomputed_scores`. Both kinds of search are faster in batches."""
        if not self.is_exact:
            yield from self.search_batch(np.array(queries), shortlist_size)
            return
        batch_size = _MAX_SCORES_PER_BATCH // len(self._active_vectors) + 1
        for start in range(0, len(queries), batch_size):
            yield from np.array(queries[start : start + batch_size]) @ self._active_vectors.T

    def search_top_k(
        self,
        query: np.ndarray,
        count: int,
        item_filter: ItemFilter | None = None,
        precomputed_scores: PrecomputedScores | None = None,
    ) -> ScoredItems:
        """The top `count` items that match `item_filter` (all, if fewer) and their scores."""
        if self._inverted_lists:
            if item_filter and (results := self._post_filter(query, count, item_filter)):
                return results
            indices = self._inverted_lists.find_candidates(query, count, item_filter)
            scores = self.get_vectors(indices).dot(query)
            return self._select_members(indices, scores, count, item_filter)
        if isinstance(precomputed_scores, np.ndarray):
            scores = precomputed_scores
        else:
            scores = self._active_vectors @ query
        if item_filter is None:
            indices = UniqueVectorIndices(select_top_k_with_ties(scores, count))
            return self._select_members(indices, scores[indices], count, None)
        rows = item_filter.list_rows()
        return select_top_k(rows, scores.take(self.unique_vectors.get_vector_indices(rows)), count)

    def search_shortlist(
        self, query: np.ndarray, count: int, precomputed_scores: PrecomputedScores | None
    ) -> ScoredItems:
        """Up to `count` top items, at the cost and recall of a search for ten."""
        if self.is_exact:
            return self.search_top_k(query, count, None, precomputed_scores)
        if isinstance(precomputed_scores, tuple):
            return precomputed_scores
        return self.search_batch(query[None], count)[0]

    def search_batch(self, queries: np.ndarray, count: int) -> list[ScoredItems]:
        """Each query's top `count` items in the probed cells, best first. Needs inverted lists."""
        assert self._inverted_lists
        indices = self._inverted_lists.probe_cells(queries, count)
        is_padding = indices < 0
        indices[is_padding] = 0
        scores = np.empty(indices.shape, np.float32)
        for start in range(0, len(queries), _RERANK_BATCH_SIZE):
            batch = slice(start, start + _RERANK_BATCH_SIZE)
            vectors = self.get_vectors(UniqueVectorIndices(indices[batch].ravel()))
            vectors = vectors.reshape(-1, indices.shape[1], queries.shape[1])
            np.matmul(vectors, queries[batch, :, None], out=scores[batch, :, None])
        scores[is_padding] = -np.inf
        positions = (-scores).argsort()[:, :count]
        positions += np.arange(0, scores.size, scores.shape[1])[:, None]
        top, offsets = indices.take(positions), self.unique_vectors.member_offsets
        starts = offsets.take(top)
        sizes = (offsets[1:].take(top) - starts) * ~is_padding.take(positions)
        sizes = np.minimum(sizes, np.maximum(count - sizes.cumsum(axis=1) + sizes, 0))
        members = concatenate_ranges(starts.ravel(), (starts + sizes).ravel())
        rows = self.unique_vectors.member_rows.take(members)
        row_scores = scores.take(positions).repeat(sizes.ravel())
        bounds = itertools.pairwise([0, *sizes.sum(axis=1).cumsum().tolist()])
        return [(ItemRows(rows[start:end]), row_scores[start:end]) for start, end in bounds]

    def _rank_vectors(
        self, query: np.ndarray, indices: UniqueVectorIndices, count: int
    ) -> tuple[UniqueVectorIndices, np.ndarray, np.ndarray]:
        """The top `count` of `indices`, best first, their scores and cumulative member counts."""
        scores = self.get_vectors(indices) @ query
        order = np.argsort(-scores)[:count]
        top, offsets = UniqueVectorIndices(indices[order]), self.unique_vectors.member_offsets
        return top, scores[order], np.cumsum(offsets[1:].take(top) - offsets.take(top))

    def _post_filter(
        self, query: np.ndarray, count: int, item_filter: ItemFilter
    ) -> ScoredItems | None:
        """Score first and test members afterwards. None if a scan is cheaper or this fails."""
        lists = self._inverted_lists
        is_selective = item_filter.max_match_count < _POST_FILTER_BATCH_SIZE
        if not lists or is_selective or lists.has_group_codes(item_filter):
            return None
        indices = lists.find_candidates(query, _POST_FILTER_VECTOR_COUNT, None)
        results = self._filter_top_vectors(
            query, count, item_filter, indices, _POST_FILTER_VECTOR_COUNT
        )
        if results or item_filter.max_match_count < _MIN_SAMPLED_MATCH_COUNT:
            return results
        indices = lists.sample_candidates(query, count, item_filter)
        return self._filter_top_vectors(query, count, item_filter, indices, len(indices))

    def _filter_top_vectors(
        self,
        query: np.ndarray,
        count: int,
        item_filter: ItemFilter,
        indices: UniqueVectorIndices,
        max_vector_count: int,
    ) -> ScoredItems | None:
        """The top `count` matching members of the best of `indices`; None if there are fewer."""
        indices, scores, item_counts = self._rank_vectors(query, indices, max_vector_count)
        # Each pass repeats the previous one, which at most doubles the cost.
        end, batch_size = 0, _POST_FILTER_BATCH_SIZE
        while end < len(indices):
            end = min(int(item_counts.searchsorted(batch_size)) + 1, len(indices))
            rows, row_scores = self._list_members(indices[:end], scores[:end], item_filter, None)
            if len(rows) >= count:
                return select_top_k(rows, row_scores, count)
            batch_size = 2 * item_counts[end - 1]
        return None

    def _select_members(
        self,
        indices: UniqueVectorIndices,
        scores: np.ndarray,
        count: int,
        item_filter: ItemFilter | None,
    ) -> ScoredItems:
        """The top `count` members of the vectors `indices`, each of which has a matching member."""
        if item_filter is None and (results := self._select_untied(indices, scores, count)):
            return results
        positions = select_top_k_with_ties(scores, count)
        top, scores = indices[positions], scores[positions]
        if item_filter is None:
            return select_top_k(*self._list_members(top, scores, None, count), count)
        # A vector may have 100,000 members. They are ascending, and ties go to the lower row.
        offsets, member_count = self.unique_vectors.member_offsets, _INITIAL_MEMBER_COUNT
        starts, ends = offsets.take(top), offsets[1:].take(top)
        while True:
            members = self._list_members(top, scores, item_filter, member_count)
            rows, row_scores = select_top_k(*members, count)
            is_truncated = ends - starts > member_count
            if not is_truncated.any():
                return rows, row_scores
            if len(rows) == count:
                next_rows = self.unique_vectors.member_rows[starts[is_truncated] + member_count]
                next_scores, min_score = scores[is_truncated], row_scores[-1]
                wins_tie = (next_scores == min_score) & (next_rows < rows[-1])
                if not (wins_tie | (next_scores > min_score)).any():
                    return rows, row_scores
            member_count *= _MEMBER_GROWTH_FACTOR

    def _select_untied(
        self, indices: UniqueVectorIndices, scores: np.ndarray, count: int
    ) -> ScoredItems | None:
        """The usual case of `_select_members`, with few NumPy calls. None if scores are tied."""
        if not count < len(indices) <= _MAX_SORTED_COUNT:
            return None
        order = scores.argsort()[: -count - 2 : -1]
        scores = scores.take(order)
        if len(set(scores.tolist())) <= count:
            return None
        rows: list[int] = []
        positions: list[int] = []
        offsets, member_rows = self._member_offsets, self._member_rows
        for position, index in enumerate(indices.take(order).tolist()):
            start, end = offsets[index], offsets[index + 1]
            if end - start == 1:
                rows.append(member_rows[start])
                positions.append(position)
            else:
                rows += member_rows[start : min(end, start + count - len(rows))]
                positions += [position] * (len(rows) - len(positions))
            if len(rows) == count:
                break
        return ItemRows(np.array(rows, np.int32)), scores.take(positions)

    def _list_members(
        self,
        indices: np.ndarray,
        scores: np.ndarray,
        item_filter: ItemFilter | None,
        max_member_count: int | None,
    ) -> ScoredItems:
        """The members of the vectors `indices` that match `item_filter`, and their scores."""
        offsets = self.unique_vectors.member_offsets
        starts, ends = offsets.take(indices), offsets[1:].take(indices)
        if max_member_count is not None:
            ends = np.minimum(ends, starts + max_member_count)
        rows = ItemRows(self.unique_vectors.member_rows[concatenate_ranges(starts, ends)])
        scores = scores.repeat(ends - starts)
        if item_filter is None:
            return rows, scores
        positions = item_filter.find_matches(rows)
        return ItemRows(rows[positions]), scores[positions]

    def get_vectors(self, indices: UniqueVectorIndices) -> np.ndarray:
        if self._stored_vectors is None:
            return self.unique_vectors.compute_vectors(self._weights, indices)
        return self._stored_vectors.take(indices, axis=0)
