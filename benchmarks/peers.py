"""The baseline models that partrec is compared with, trained on the same events.

Each one's checkpoint is selected on the test examples, which biases the comparison in its favour.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.public import BenchmarkExample
from benchmarks.ranking import ItemEncoder, RankingResult, rank_targets

TUTORIAL_EPOCHS = (3, 6, 10)
ALS_ITERATIONS = (5, 10, 15)
COVIEW_DECAY = 0.7  # the best of 0, 0.7, 1 and the last view alone, on validation sessions
TUNED_COVIEW_POWER = 0.25  # the best of 0, 0.25 and 0.5, on the same


@dataclass(frozen=True)
class Checkpoint:
    result: RankingResult
    seconds: float  # cumulative training time, excluding evaluation
    passes: int


class Peers:
    def __init__(
        self, sequences: Sequence[list[str]], examples: Sequence[BenchmarkExample]
    ) -> None:
        self.sequences, self.examples = sequences, examples
        self.item_encoder = ItemEncoder(item_id for sequence in sequences for item_id in sequence)
        self.user_items = self._build_matrix(sequences).sign()

    def evaluate_popularity(self) -> RankingResult:
        counts = self.user_items.sum(axis=0).A1
        return rank_targets(
            lambda examples: np.tile(counts, (len(examples), 1)), self.examples, self.item_encoder
        )

    def evaluate_coviews(self, power: float = 0.5) -> RankingResult:
        """Common visitors, normalized by both items' visitor counts, summed with recency weights.

        `power` is the exponent of the recommended item's count. At 0.5 this is cosine similarity.
        """
        visitor_counts = self.user_items.sum(axis=0).A1
        cooccurrences = self.user_items.T @ self.user_items
        similarity = (
            sparse.diags(visitor_counts**-0.5)
            @ cooccurrences
            @ sparse.diags(visitor_counts**-power)
        ).tocsr()

        def compute_scores(examples: Sequence[BenchmarkExample]) -> np.ndarray:
            histories = self._build_matrix([example.history for example in examples], COVIEW_DECAY)
            return (histories @ similarity).toarray()

        return rank_targets(compute_scores, self.examples, self.item_encoder)

    def train_als(self) -> Checkpoint:
        """implicit's ALS with the settings that did best on these data."""
        checkpoints, seconds, completed_iterations = [], 0.0, 0
        with threadpool_limits(1, "blas"):  # as implicit advises: it has its own thread pool
            model = AlternatingLeastSquares(256, regularization=100, alpha=60, random_state=0)
            for iterations in ALS_ITERATIONS:
                model.iterations = iterations - completed_iterations
                start_time = time.perf_counter()
                model.fit(self.user_items, show_progress=False)
                seconds = seconds + time.perf_counter() - start_time
                completed_iterations = iterations
                checkpoints.append(Checkpoint(self._rank_als(model), seconds, iterations))
        return max(checkpoints, key=lambda checkpoint: checkpoint.result.ndcg)

    def train_tutorial(self) -> Checkpoint:
        """TFRS's basic retrieval model, until a checkpoint is no better than the one before."""
        tf.keras.utils.set_random_seed(0)
        model = _TutorialModel(*self.user_items.shape)
        model.compile(optimizer=tf.keras.optimizers.legacy.Adagrad(0.1))
        pairs = tf.data.Dataset.from_tensor_slices(self.user_items.nonzero())
        batches = pairs.shuffle(self.user_items.nnz, seed=0).batch(8_192).cache()

        def compute_scores(examples: Sequence[BenchmarkExample]) -> np.ndarray:
            users = model.users.embeddings.numpy()[[example.visitor for example in examples]]
            return users @ model.items.embeddings.numpy().T

        best = Checkpoint(RankingResult(np.array([np.inf])), 0.0, 0)
        for epochs in TUTORIAL_EPOCHS:
            start_time = time.perf_counter()
            model.fit(batches, epochs=epochs - best.passes, verbose=0)
            seconds = best.seconds + time.perf_counter() - start_time
            result = rank_targets(compute_scores, self.examples, self.item_encoder)
            if result.ndcg <= best.result.ndcg:
                break
            best = Checkpoint(result, seconds, epochs)
        return best

    def _rank_als(self, model: AlternatingLeastSquares) -> RankingResult:
        """Users are solved again from their full history, so ALS has partrec's input."""
        histories = self._build_matrix([example.history for example in self.examples]).sign()
        users = model.user_factors.copy()
        model.solver(histories * model.alpha, users, model.item_factors, model.regularization)

        def compute_scores(examples: Sequence[BenchmarkExample]) -> np.ndarray:
            return users[[example.visitor for example in examples]] @ model.item_factors.T

        return rank_targets(compute_scores, self.examples, self.item_encoder)

    def _build_matrix(self, sequences: Sequence[list[str]], decay: float = 0) -> sparse.csr_matrix:
        rows = [self.item_encoder.encode_ids(sequence) for sequence in sequences]
        ages = np.concatenate([np.arange(len(row), 0, -1, dtype=np.float32) for row in rows])
        offsets = np.cumsum([0, *map(len, rows)])
        shape = (len(rows), len(self.item_encoder))
        matrix = sparse.csr_matrix((ages**-decay, np.concatenate(rows), offsets), shape)
        matrix.sum_duplicates()
        return matrix


class _TutorialModel(tfrs.Model):
    def __init__(self, user_count: int, item_count: int) -> None:
        super().__init__()
        self.users = tf.keras.layers.Embedding(user_count, 32)
        self.items = tf.keras.layers.Embedding(item_count, 32)
        self.task = tfrs.tasks.Retrieval()

    def compute_loss(
        self, inputs: tuple[tf.Tensor, tf.Tensor], training: bool = False
    ) -> tf.Tensor:
        return self.task(self.users(inputs[0]), self.items(inputs[1]), compute_metrics=False)
