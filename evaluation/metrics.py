"""Each model's ranking metrics, overall and by slice."""

from collections import defaultdict

import numpy as np

from .confidence_intervals import estimate_coverage, estimate_proportion
from .examples import EvalExample
from .ranking import Ranking
from .results import EvaluationMetrics, ModelScores, SliceMetrics


def compute_metrics(
    examples: list[EvalExample], rankings: dict[str, Ranking], k: int, item_count: int
) -> EvaluationMetrics:
    """`rankings` are of `examples`, and keyed by SliceMetrics' field names for the models."""
    visitor_indices = np.array([example.visitor_index for example in examples])

    def compute_scores(ranking: Ranking, indices: list[int]) -> ModelScores:
        clusters = visitor_indices[indices]
        recommended_ids = [ranking.recommended_ids[index] for index in indices]
        return ModelScores(
            recall=estimate_proportion(ranking.recall[indices], clusters),
            ndcg=estimate_proportion(ranking.ndcg[indices], clusters),
            mrr=estimate_proportion(ranking.mrr[indices], clusters),
            coverage=estimate_coverage(recommended_ids, clusters, item_count),
        )

    def compute_slice(indices: list[int]) -> SliceMetrics:
        scores = {model: compute_scores(ranking, indices) for model, ranking in rankings.items()}
        return SliceMetrics(len(indices), len(np.unique(visitor_indices[indices])), **scores)

    slice_indices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, example in enumerate(examples):
        for dimension, value in example.slices.items():
            slice_indices[dimension][value].append(index)
    slices = {
        dimension: {value: compute_slice(indices) for value, indices in sorted(by_value.items())}
        for dimension, by_value in slice_indices.items()
    }
    return EvaluationMetrics(k, compute_slice(list(range(len(examples)))), slices)
