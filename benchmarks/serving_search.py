"""Recall of the first stage's responses against exact search."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from benchmarks.serving_workload import SELECTIVITIES, Workload
from partrec.core.top_k import select_top_k_with_ties
from partrec.recommender.bundle.bundle import Bundle
from partrec.recommender.query import Query, build_query
from partrec.recommender.retrievers.coviews import CoViewRetriever
from partrec.serving import Instance, Recommender

K = 10
_QUERY_COUNT = 300
_BATCH_SIZE = 1 << 16
_SCORE_TOLERANCE = 1e-5
_QUERY_BATCH_SIZE = 32


class ExactSearch:
    """Brute-force scores for sampled histories. Each unique vector is scored once."""

    def __init__(self, workload: Workload, query_count: int = _QUERY_COUNT) -> None:
        bundle = workload.model.bundle
        self.queries = [
            build_query(bundle.catalogue, bundle, Instance(history=history), None)
            for history in workload.sample_histories(query_count)
        ]
        self.query_vectors = np.array([query.vector for query in self.queries])
        self.vectors = _compute_unique_vectors(bundle)
        item_count = bundle.items.active_item_count
        self.vector_indices = bundle.index.unique_vectors.item_vector_indices[:item_count]

    def compute_unfiltered_thresholds(self) -> np.ndarray:
        """For each query, the lowest inner product among those of the top K items."""
        member_counts, thresholds = np.bincount(self.vector_indices), []
        for start in range(0, len(self.queries), _QUERY_BATCH_SIZE):
            for scores in self.query_vectors[start : start + _QUERY_BATCH_SIZE] @ self.vectors.T:
                top = select_top_k_with_ties(scores, K)
                thresholds.append(np.sort(scores[top].repeat(member_counts[top].clip(0, K)))[-K])
        return np.array(thresholds) - _SCORE_TOLERANCE

    def compute_thresholds(self, rows: np.ndarray, query_indices: range) -> list[float]:
        """For each of `query_indices`, the lowest score among the top K of `rows`.

        As in a response, the history's items are excluded and co-view scores are added.
        """
        is_eligible = np.zeros(len(self.vector_indices), bool)
        is_eligible[rows] = True
        member_counts = np.bincount(self.vector_indices[rows])
        indices, thresholds = np.flatnonzero(member_counts), []
        vectors = self.vectors[indices]
        for query_index in query_indices:
            query, counts = self.queries[query_index], member_counts.copy()
            coview_scores = self._score_coviews(query)
            overridden_rows = [
                row for row in {*coview_scores, *query.excluded_rows} if is_eligible[row]
            ]
            np.subtract.at(counts, self.vector_indices[overridden_rows], 1)
            scores = np.where(counts[indices] > 0, vectors @ query.vector, -np.inf)
            top = np.argpartition(scores, -min(K, len(scores)))[-K:]
            top_scores = [*scores[top].repeat(counts[indices[top]].clip(0, K))]
            top_scores += [
                coview_scores[row] for row in overridden_rows if row not in query.excluded_rows
            ]
            thresholds.append(sorted(top_scores)[-K:][0] - _SCORE_TOLERANCE)
        return thresholds

    def _score_coviews(self, query: Query) -> dict[int, float]:
        if not CoViewRetriever.supports_query(query):
            return {}
        candidates = CoViewRetriever(query).retrieve(len(self.vector_indices), None)
        return candidates.scores.get(CoViewRetriever.source, {})


def report_recall(workspace: Path) -> None:
    workload = Workload(workspace)
    print(f"\nRecall@{K} of the first stage against exact search, on {_QUERY_COUNT} histories:\n")
    print_table(["Filter", "Parts passing", "Recall", "Target"], _measure_recall(workload))


def _measure_recall(workload: Workload) -> Iterator[tuple[str, ...]]:
    exact, bundle = ExactSearch(workload), workload.model.require_bundle()
    # The ranker's scores are not comparable with the thresholds.
    bundle = replace(bundle, weights=bundle.weights.with_ranker(None))
    first_stage = Recommender(bundle.catalogue, bundle, None)
    for selectivity in (1, *SELECTIVITIES):
        filters = workload.sample_filters(selectivity) if selectivity < 1 else [{}]
        hits, match_counts = [], []
        for first, conditions in enumerate(filters):
            all_rows = np.arange(len(exact.vector_indices))
            rows = workload.create_filter(conditions).list_rows() if conditions else all_rows
            query_indices = range(first, _QUERY_COUNT, len(filters))
            match_counts.append(len(rows))
            for n, threshold in zip(
                query_indices,
                exact.compute_thresholds(rows, query_indices),
                strict=True,
            ):
                query = exact.queries[n]
                instance = Instance(history=query.instance.history, filter=conditions)
                results = first_stage.predict(instance).components
                expected_count = min(
                    K, len(rows) - np.isin(list(query.excluded_rows), rows[:10_000]).sum()
                )
                hits.append(sum(part.score >= threshold for part in results) / expected_count)
        yield f"{selectivity:.2%}", f"{np.mean(match_counts):,.0f}", f"{np.mean(hits):.3f}", "0.95"


def _compute_unique_vectors(bundle: Bundle) -> np.ndarray:
    unique_vectors = bundle.index.unique_vectors
    batches = np.array_split(
        np.arange(unique_vectors.active_count), unique_vectors.active_count // _BATCH_SIZE + 1
    )
    return np.concatenate(
        [unique_vectors.compute_vectors(bundle.weights, batch) for batch in batches]
    )
