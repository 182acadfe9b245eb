"""Sanity checks of the embeddings, which need no baseline model and no held-out data.

Ranking metrics alone do not expose corrupt embeddings: served scores include co-view scores, and
even random attribute embeddings group a maker's items, so such a model can still beat popularity.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.item_indices import IdEmbeddingIndices
from ..recommender.model.embeddings import ModelWeights
from .examples import EvalExample
from .ranking import Ranking

_PERMUTATION_COUNT = 30
_MAX_NEGATIVES = 1000
# In standard deviations of the permutations. The false positive rate is about 1 in 4,000.
_MIN_Z_SCORE = 4.0
# With fewer examples or items that have an id embedding, a failed permutation test is inconclusive.
_MIN_EXAMPLES = 200
_MIN_ITEMS = 100
_EPSILON = 1e-5


@dataclass(frozen=True)
class SanityCheckResult:
    passed: bool | None  # None if inconclusive
    message: str  # completes "the model ..."


def run_sanity_checks(
    weights: ModelWeights, items: pa.Table, training_examples: list[EvalExample]
) -> SanityCheckResult:
    """Check that the item vectors are finite, not constant, and fit `training_examples`.

    The last is a permutation test: the mean log rank must beat that of shuffled id embeddings.
    """
    if not weights.is_finite():
        return SanityCheckResult(False, "has NaN or infinite weights")
    if len({example.target for example in training_examples}) < 2:
        return SanityCheckResult(None, "was trained on too few parts to check its vectors")
    # Negatives are uniform. The targets alone are all popular, which would penalize a valid
    # model's popularity bias.
    rng = np.random.default_rng(0)
    negative_indices = rng.choice(len(items), min(len(items), _MAX_NEGATIVES), replace=False)
    negative_ids = items["componentId"].take(negative_indices).to_pylist()
    task = _SampledRankingTask(weights, items, training_examples, negative_ids)
    if not (np.ptp(task.id_indices) or np.ptp(task.attribute_indices, axis=0).any()):
        return SanityCheckResult(
            None, "has too few parts with privacy.min_people people to be checked"
        )
    vectors = weights.compute_item_vectors(task.id_indices, task.attribute_indices)
    if np.ptp(vectors, axis=0).max() < _EPSILON:
        return SanityCheckResult(
            False, f"gives every part {'the same' if vectors.any() else 'a zero'} vector"
        )

    # The log rank separates a model from chance with fewer examples than NDCG or MRR do.
    log_rank = np.log(task.compute_ranks(vectors)).mean()
    null_log_ranks = [
        np.log(task.compute_permuted_ranks(weights, rng)).mean() for _ in range(_PERMUTATION_COUNT)
    ]
    null_mean, null_std = np.mean(null_log_ranks), np.std(null_log_ranks, ddof=1)
    detail = f"(geometric mean rank {np.exp(log_rank):.1f} against {np.exp(null_mean):.1f})"
    if log_rank < null_mean - _MIN_Z_SCORE * null_std - _EPSILON:
        return SanityCheckResult(True, f"ranks better than with its part vectors shuffled {detail}")
    trained_mask = task.id_indices > 0
    if trained_mask.sum() < _MIN_ITEMS or trained_mask[task.target_indices].sum() < _MIN_EXAMPLES:
        return SanityCheckResult(
            None, f"was trained on too few views to be distinguished from chance {detail}"
        )
    return SanityCheckResult(False, f"ranks no better than with its part vectors shuffled {detail}")


def rank_by_vectors(
    weights: ModelWeights, items: pa.Table, examples: list[EvalExample], k: int
) -> Ranking:
    """Rank each target among all the targets, without co-views, which memorize training data."""
    task = _SampledRankingTask(weights, items, examples, [example.target for example in examples])
    vectors = weights.compute_item_vectors(task.id_indices, task.attribute_indices)
    ranks = task.compute_ranks(vectors)
    return Ranking(np.where(ranks <= k, ranks, np.inf), recommended_ids=[], has_finite_scores=True)


class _SampledRankingTask:
    """Ranks each example's target against the same negatives.

    Items are indexed in this order: the negatives, the other targets, the other history items.
    The first two groups are the candidates.
    """

    def __init__(
        self,
        weights: ModelWeights,
        items: pa.Table,
        examples: list[EvalExample],
        negative_ids: list[str],
    ) -> None:
        target_ids = [example.target for example in examples]
        history_ids = [item_id for example in examples for item_id in example.history]
        candidate_ids = list(dict.fromkeys(negative_ids + target_ids))
        item_ids = list(dict.fromkeys(candidate_ids + history_ids))
        index_by_id = {item_id: index for index, item_id in enumerate(item_ids)}
        items = items.filter(pc.is_in(items["componentId"], value_set=pa.array(item_ids)))
        items = items.take(np.argsort([index_by_id[i] for i in items["componentId"].to_pylist()]))
        id_indices = weights.find_id_embedding_indices(pa.array(item_ids))
        attribute_indices = weights.find_attribute_indices(items)

        self.id_indices = IdEmbeddingIndices(id_indices[: len(candidate_ids)])
        self.attribute_indices = attribute_indices[: len(candidate_ids)]
        self.target_indices = np.array([index_by_id[item_id] for item_id in target_ids])
        self._queries = np.empty((len(examples), weights.dimensions), np.float32)
        self._negative_count = len(set(negative_ids))
        self._item_by_id_index = {
            id_index: index for index, id_index in enumerate(id_indices.tolist()) if id_index
        }
        # [items + 1, examples]; the last row represents any item outside the task.
        self._history_mask = np.zeros((len(item_ids) + 1, len(examples)), bool)
        for column, example in enumerate(examples):
            history = np.array([index_by_id[item_id] for item_id in example.history])
            self._queries[column] = weights.compute_query_vector(
                IdEmbeddingIndices(id_indices[history]), attribute_indices[history], example.user_id
            )
            self._history_mask[history, column] = True

    def compute_ranks(
        self, vectors: np.ndarray, excluded_mask: np.ndarray | bool = False
    ) -> np.ndarray:
        """The 1-based rank of each target. Ties rank above it, and its history is excluded.

        `vectors` is [candidates, dimensions] and `excluded_mask` is [negatives, examples].
        """
        count = self._negative_count
        target_scores = np.einsum("pd,pd->p", self._queries, vectors[self.target_indices])
        outranks = vectors[:count] @ self._queries.T >= target_scores - _EPSILON
        outranks &= ~(self._history_mask[:count] | excluded_mask)
        columns = np.flatnonzero(self.target_indices < count)  # targets that are also negatives
        outranks[self.target_indices[columns], columns] = False
        return 1 + outranks.sum(axis=0, dtype=np.int32)

    def compute_permuted_ranks(self, weights: ModelWeights, rng: np.random.Generator) -> np.ndarray:
        """The ranks after each candidate's id embedding is replaced by a random item's."""
        id_indices, trained_mask = self.id_indices.copy(), self.id_indices > 0
        embedding_count = len(weights.id_embeddings) - 1
        id_indices[trained_mask] = 1 + rng.choice(embedding_count, trained_mask.sum(), False)
        # A history's embeddings match its query even when untrained, so they are excluded.
        source_items = [self._item_by_id_index.get(index, -1) for index in id_indices.tolist()]
        excluded_mask = self._history_mask[source_items]
        vectors = weights.compute_item_vectors(id_indices, self.attribute_indices)
        ranks = self.compute_ranks(vectors, excluded_mask[: self._negative_count])
        comparable_mask = ~excluded_mask[self.target_indices, np.arange(len(ranks))]
        return ranks[comparable_mask] if comparable_mask.any() else ranks
