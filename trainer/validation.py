"""The validation set for early stopping. It is sampled from the train split, never from eval."""

import numpy as np
import tensorflow as tf

from ..core.arrays import mark_run_ends
from ..core.item_indices import ComponentIndices
from .batches import EmbeddingIndices, make_batch
from .interactions import Interactions
from .model import Factorization

MAX_VALIDATION_EXAMPLES = 2_000
MAX_VALIDATION_FRACTION = 0.05  # of the examples
MAX_NEGATIVES = 20_000  # bounds the cost of one validation
_QUERY_BATCH_SIZE = 256


def sample_validation_positions(interactions: Interactions, rng: np.random.Generator) -> np.ndarray:
    """The positions of the last interactions of randomly selected visitors, in ascending order."""
    targets = interactions.find_target_positions()
    last_targets = targets[mark_run_ends(interactions.visitor_indices)[targets]]
    count = min(
        MAX_VALIDATION_EXAMPLES, int(MAX_VALIDATION_FRACTION * len(targets)), len(last_targets)
    )
    return np.sort(rng.choice(last_targets, count, replace=False))


class ValidationSet:
    def __init__(
        self,
        interactions: Interactions,
        embedding_indices: EmbeddingIndices,
        positions: np.ndarray,
        history_length: int,
        rng: np.random.Generator,
    ) -> None:
        viewed_items = np.flatnonzero(np.bincount(interactions.item_indices))
        negatives = ComponentIndices(rng.permutation(viewed_items)[:MAX_NEGATIVES])
        self._batch, _ = make_batch(
            interactions, embedding_indices, positions, negatives, history_length
        )

    def compute_ndcg(self, model: Factorization) -> float:
        """NDCG without a cut-off, which has less variance than NDCG@10. Ties outrank the target."""
        batch = self._batch
        if not len(batch.targets):
            return 0.0
        queries, candidates = model.call(batch)
        excluded_rows, excluded_columns = batch.excluded.T
        ranks = []
        for start in range(0, len(queries), _QUERY_BATCH_SIZE):
            end = start + _QUERY_BATCH_SIZE
            scores = tf.matmul(queries[start:end], candidates, transpose_b=True).numpy()
            is_in_range = (excluded_rows >= start) & (excluded_rows < end)
            scores[excluded_rows[is_in_range] - start, excluded_columns[is_in_range]] = -np.inf
            target_scores = scores[np.arange(len(scores)), batch.targets[start:end]]
            lower_counts = np.count_nonzero(scores < target_scores[:, None], axis=1)
            ranks.append(len(candidates) - lower_counts)
        return float(np.mean(1 / np.log2(1 + np.concatenate(ranks))))
