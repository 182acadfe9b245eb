"""Runs examples through the request path, and computes the rank of each target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from ..recommender.api import Instance, Prediction
from ..recommender.recommender import Recommender
from .examples import EvalExample

_MAX_REQUEST_K = 1000
_REQUEST_K_MULTIPLIER = 5  # for each retry of an example with too few eligible items
_BATCH_SIZE = 256


@dataclass(frozen=True)
class Ranking:
    """`ranks`, `recommended_ids` and the metrics have one entry per example."""

    ranks: np.ndarray  # 1-based; infinite if the target is not in the top k
    recommended_ids: list[list[str]]
    has_finite_scores: bool

    def take_first(self, count: int) -> "Ranking":
        return Ranking(self.ranks[:count], self.recommended_ids[:count], self.has_finite_scores)

    @property
    def recall(self) -> np.ndarray:
        return np.isfinite(self.ranks).astype(float)

    @property
    def ndcg(self) -> np.ndarray:
        """1 / log2(1 + rank), since each example has one relevant item."""
        return 1 / np.log2(1 + self.ranks)

    @property
    def mrr(self) -> np.ndarray:
        return 1 / self.ranks


def rank_examples(
    recommender: Recommender,
    examples: list[EvalExample],
    k: int,
    restrict_to: Recommender | None = None,
) -> Ranking:
    """Rank the full catalogue for each example, or only the items also in `restrict_to`."""
    top_scores: list[dict[str, float]] = [{} for _ in examples]
    is_eligible = cache(lambda item_id: restrict_to is None or item_id in restrict_to)
    # Item k + 1 reveals a tie at rank k.
    pending_indices, request_k = list(range(len(examples))), k + 1
    while pending_indices:
        retry_indices = []
        for start in range(0, len(pending_indices), _BATCH_SIZE):
            indices = pending_indices[start : start + _BATCH_SIZE]
            instances = (
                Instance(user_id=examples[i].user_id, history=examples[i].history, k=request_k)
                for i in indices
            )
            predictions = recommender.predict_many(instances, pseudonymized=True)
            for index, prediction in zip(indices, predictions, strict=True):
                top_scores[index] = _select_top_scores(prediction, is_eligible, k + 1)
                may_have_more = len(prediction.components) == request_k < _MAX_REQUEST_K
                if len(top_scores[index]) <= k and may_have_more:
                    retry_indices.append(index)
        pending_indices = retry_indices
        request_k = min(request_k * _REQUEST_K_MULTIPLIER, _MAX_REQUEST_K)
    return _build_ranking(examples, top_scores, k)


def rank_by_popularity(recommender: Recommender, examples: list[EvalExample], k: int) -> Ranking:
    """Rank by the prediction for an empty request, excluding each example's history."""
    max_history_length = max(len(example.history) for example in examples)
    prediction = recommender.predict(Instance(k=k + 1 + max_history_length))

    def select_unseen(example: EvalExample) -> dict[str, float]:
        return _select_top_scores(prediction, lambda item_id: item_id not in example.history, k + 1)

    return _build_ranking(examples, [select_unseen(example) for example in examples], k)


def compute_rank(target: str, scores: dict[str, float]) -> float:
    """The 1-based rank of `target`. Tied and NaN scores rank above it."""
    if not math.isfinite(target_score := scores.get(target, math.nan)):
        return math.inf
    return sum(not score < target_score for score in scores.values())


def _select_top_scores(
    prediction: Prediction, is_eligible: Callable[[str], bool], count: int
) -> dict[str, float]:
    scores = ((c.componentId, c.score) for c in prediction.components if is_eligible(c.componentId))
    return dict(islice(scores, count))


def _build_ranking(
    examples: list[EvalExample], top_scores: list[dict[str, float]], k: int
) -> Ranking:
    pairs = zip(examples, top_scores, strict=True)
    ranks = np.array([compute_rank(example.target, scores) for example, scores in pairs])
    return Ranking(
        ranks=np.where(ranks <= k, ranks, np.inf),
        recommended_ids=[list(scores)[:k] for scores in top_scores],
        has_finite_scores=all(
            math.isfinite(score) for scores in top_scores for score in scores.values()
        ),
    )
