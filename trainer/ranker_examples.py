"""Replays views as requests to a first stage that has not seen them, to get the ranker's input."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import concatenate_ranges
from ..core.item_indices import IdEmbeddingIndices, ViewedIndices
from ..core.top_k import select_top_k_with_ties
from ..recommender.model.coview_selection import build_coviews
from ..recommender.model.embeddings import ModelWeights
from ..recommender.model.ranker_features import (
    CANDIDATE_COUNT,
    FEATURE_NAMES,
    MAX_VIEW_COUNT,
    NOT_COVIEWED,
    Items,
    compute_features,
    select_candidates,
    select_history,
)
from .dataset import Dataset
from .interactions import Interactions

MAX_SCANNED_ITEMS = 100_000  # the most viewed; the others are retrieved only through co-views
_MAX_REPEATS = 5  # examples from one interaction; more are a page that reloads itself
_QUERY_BATCH_SIZE = 128


class RankerExamples(NamedTuple):
    """Only views whose item was retrieved: the ranker cannot change the others' ranks."""

    features: np.ndarray  # float16 [examples, FEATURE_NAMES, candidates]
    targets: np.ndarray  # int32 [examples]: candidate indices
    weights: np.ndarray  # float32 [examples]
    visitor_indices: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "RankerExamples":
        return RankerExamples(*(array[rows] for array in self))

    def concatenate(self, other: "RankerExamples") -> "RankerExamples":
        return RankerExamples(*map(np.concatenate, zip(self, other, strict=True)))


class FirstStage:
    """The server's retrieval over the dataset's items, with the co-views of `seen`."""

    def __init__(
        self, dataset: Dataset, weights: ModelWeights, statistics: np.ndarray, seen: Interactions
    ) -> None:
        """`statistics` has a row for each id embedding of `weights`."""
        self._weights, self._statistics, self._dataset = weights, statistics, dataset
        item_count = len(dataset.items)
        self._coviews = build_coviews(dataset.count_seen(seen), dataset.min_people)
        self._id_indices = weights.find_id_embedding_indices(dataset.items["componentId"])
        self._attribute_indices = weights.find_attribute_indices(dataset.items)
        people_counts = dataset.count_item_people(seen)
        self._viewed_indices = np.arange(item_count, dtype=np.int32)
        self._viewed_indices[people_counts < dataset.min_people] = NOT_COVIEWED
        self._scanned_rows = np.sort(np.argsort(-people_counts, kind="stable")[:MAX_SCANNED_ITEMS])
        self._vectors = np.zeros((item_count, weights.dimensions), np.float32)  # filled on demand
        self._has_vector = np.zeros(item_count, bool)
        self._compute_vectors(self._scanned_rows)

    def build_examples(self, interactions: Interactions, positions: np.ndarray) -> RankerExamples:
        """An example for each view at `positions`, including its immediate repeats."""
        requests = list(_iterate_requests(interactions, positions))
        candidate_count = min(CANDIDATE_COUNT, len(self._scanned_rows))
        features = np.empty((len(requests), len(FEATURE_NAMES), candidate_count), np.float16)
        targets: list[int] = []
        hit_positions = []
        results = self._retrieve_candidates(
            [views for _, views in requests],
            interactions.visitor_indices[[position for position, _ in requests]],
        )
        for (position, views), (vector, rows) in zip(requests, results, strict=True):
            if len(matches := (rows == interactions.item_indices[position]).nonzero()[0]):
                features[len(targets)] = self._compute_features(vector, views, rows).T
                targets.append(matches[0])
                hit_positions.append(position)
        return RankerExamples(
            features[: len(targets)],
            np.array(targets, np.int32),
            interactions.weights[hit_positions],
            interactions.visitor_indices[hit_positions],
        )

    def _retrieve_candidates(
        self, view_lists: Sequence[np.ndarray], visitor_indices: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each request's query vector and candidate rows."""
        weights, coviews = self._weights, self._coviews
        scanned_vectors = self._vectors[self._scanned_rows]
        pseudonyms = self._dataset.visitors["visitor"].take(visitor_indices).to_pylist()
        for start in range(0, len(view_lists), _QUERY_BATCH_SIZE):
            batch = slice(start, start + _QUERY_BATCH_SIZE)
            histories = [select_history(weights, views)[::-1] for views in view_lists[batch]]
            history_rows = np.unique(np.concatenate(histories))
            pairs = concatenate_ranges(
                coviews.offsets[history_rows], coviews.offsets[history_rows + 1]
            )
            self._compute_vectors(np.append(history_rows, coviews.neighbour_indices[pairs]))
            queries = [
                weights.compute_query_vector(
                    *self._get_embedding_indices(history),
                    pseudonym if len(weights.user_ids) else None,
                )
                for history, pseudonym in zip(histories, pseudonyms[batch], strict=True)
            ]
            batch_cosines = np.array(queries) @ scanned_vectors.T
            for history, vector, cosines in zip(histories, queries, batch_cosines, strict=True):
                viewed = history[self._viewed_indices.take(history) != NOT_COVIEWED]
                neighbours, scores = coviews.score_history(ViewedIndices(viewed))
                scores = scores + self._vectors.take(neighbours, axis=0) @ vector
                nearest = select_top_k_with_ties(cosines, CANDIDATE_COUNT)
                sources = (neighbours, scores), (self._scanned_rows[nearest], cosines[nearest])
                yield vector, select_candidates(history, *sources)[: len(self._scanned_rows)]

    def _compute_features(
        self, vector: np.ndarray, views: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        candidates = Items(
            rows,
            *self._get_embedding_indices(rows),
            self._viewed_indices.take(rows),
            self._vectors.take(rows, axis=0),
        )
        return compute_features(
            self._weights, self._statistics, self._coviews, vector, views, candidates
        )

    def _compute_vectors(self, rows: np.ndarray) -> None:
        rows = np.unique(rows[~self._has_vector[rows]])
        self._vectors[rows] = self._weights.compute_item_vectors(*self._get_embedding_indices(rows))
        self._has_vector[rows] = True

    def _get_embedding_indices(self, rows: np.ndarray) -> tuple[IdEmbeddingIndices, np.ndarray]:
        id_indices = IdEmbeddingIndices(self._id_indices.take(rows))
        return id_indices, self._attribute_indices.take(rows, axis=0)


def _iterate_requests(
    interactions: Interactions, positions: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a target's position and the preceding views, latest first, with immediate repeats."""
    visitors = interactions.visitor_indices
    starts = np.maximum(visitors.searchsorted(visitors[positions]), positions - MAX_VIEW_COUNT)
    for start, position in zip(starts.tolist(), positions.tolist(), strict=True):
        window = slice(start, position + 1)
        view_counts = np.minimum(interactions.repeat_counts[window], _MAX_REPEATS) + 1
        views = interactions.item_indices[window].repeat(view_counts)[::-1]
        for end in range(1, min(view_counts.item(-1) + 1, len(views))):
            yield position, views[end : end + MAX_VIEW_COUNT]
