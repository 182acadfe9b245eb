"""The factorization as a TFRS model. recommender/model/embeddings.py is its NumPy equivalent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs

from ..core.item_indices import IdEmbeddingIndices
from ..recommender.model.embeddings import SQUARED_NORM_FLOOR
from ..recommender.model.features import FEATURE_SPECS
from .batches import Batch
from .interactions import NO_ITEM
from .losses import compute_sampled_softmax_loss
from .settings import TrainingSettings
from .weights import Table, Weights

# By table name. Every example updates the two small tables, `recency` and `projection`.
_LEARNING_RATE_MULTIPLIERS = {"offsets": 0.25, "recency": 0.1, "projection": 0.1}


@dataclass(frozen=True)
class AdagradTable:
    """An embedding table with row-wise Adagrad: one accumulator per row.

    A step updates only the rows that it used, and the state is 1 / dimensions of full Adagrad's.
    """

    vectors: tf.Variable
    accumulator: tf.Variable
    learning_rate: float

    def apply(self, gradient: tf.Tensor | tf.IndexedSlices) -> None:
        if isinstance(gradient, tf.IndexedSlices):
            rows, segment_ids = tf.unique(gradient.indices)
            gradient = tf.math.unsorted_segment_sum(gradient.values, segment_ids, tf.size(rows))
        else:
            rows = tf.range(self.vectors.shape[0])
        accumulator = tf.gather(self.accumulator, rows) + tf.reduce_mean(
            tf.square(gradient), axis=1
        )
        self.accumulator.scatter_nd_update(rows[:, None], accumulator)
        update = gradient * (self.learning_rate * tf.math.rsqrt(accumulator))[:, None]
        self.vectors.scatter_nd_sub(rows[:, None], update)


class Factorization(tfrs.Model):
    def __init__(self, weights: Weights, settings: TrainingSettings) -> None:
        super().__init__()
        self.settings = settings
        self.steps = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.tables = {
            name: AdagradTable(
                tf.Variable(table.vectors, name=name),
                tf.Variable(table.squares, trainable=False),
                settings.learning_rate * _LEARNING_RATE_MULTIPLIERS.get(name, 1),
            )
            for name, table in weights.items()
        }
        self.vectors = {name: table.vectors for name, table in self.tables.items()}
        self.run_train_step = tf.function(
            self.train_step, [self._create_batch_spec()], autograph=False
        )

    def call(self, batch: Batch, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns L2-normalized queries [examples, dimensions] and candidate vectors."""
        item_vectors = tf.gather(self.vectors["own"], batch.own_rows)
        if self.settings.attributes:
            item_vectors += _sum_embedding_bags(self.vectors["attributes"], batch.attribute_rows)
        candidate_count = tf.size(batch.log_inclusion)
        candidates, context_vectors = tf.split(item_vectors, [candidate_count, -1])
        queries = self._compute_queries(
            batch, context_vectors, batch.own_rows[candidate_count:], training
        )
        return _l2_normalize(queries), _l2_normalize(candidates)

    def compute_loss(self, inputs: Batch, training: bool = False) -> tf.Tensor:
        queries, candidates = self.call(inputs, training)
        return compute_sampled_softmax_loss(
            queries / self.settings.temperature,
            candidates,
            inputs.targets,
            inputs.excluded,
            inputs.log_inclusion,
        )

    def train_step(self, inputs: Batch) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = self.compute_loss(inputs, training=True)
        for name, gradient in tape.gradient(loss, dict(self.vectors)).items():
            if gradient is not None:  # a table that the settings disable
                self.tables[name].apply(gradient)
        self.steps.assign_add(1)
        return {"loss": loss / tf.cast(tf.size(inputs.targets), tf.float32)}

    def read_weights(self) -> Weights:
        return {
            name: Table(np.asarray(table.vectors.read_value()), table.accumulator.numpy())
            for name, table in self.tables.items()
        }

    def take_snapshot(self) -> dict[str, tf.Tensor]:
        return {name: vectors.read_value() for name, vectors in self.vectors.items()}

    def average_with_snapshot(self, snapshot: dict[str, tf.Tensor]) -> None:
        """In place, since copying a large table takes as long as a hundred steps."""
        for name, vectors in self.vectors.items():
            vectors.assign_add(snapshot[name])
            vectors.scatter_mul(tf.IndexedSlices(tf.constant(0.5), tf.range(vectors.shape[0])))

    def assign_vectors(self, vectors: Mapping[str, np.ndarray | tf.Tensor]) -> None:
        for name, values in vectors.items():
            self.vectors[name].assign(values)

    def copy_oov_embedding(self, id_indices: IdEmbeddingIndices) -> None:
        """Initialize the rows `id_indices` from the OOV row 0, which their items used until now."""
        for table in (self.vectors["own"], self.vectors["offsets"]):
            oov_embeddings = tf.gather(table, np.zeros_like(id_indices))
            table.scatter_nd_update(id_indices[:, None], oov_embeddings)

    def _compute_queries(
        self, batch: Batch, context_vectors: tf.Tensor, id_indices: tf.Tensor, training: bool
    ) -> tf.Tensor:
        settings, vectors = self.settings, self.vectors
        if not settings.history_length:
            return self._apply_dropout(tf.gather(vectors["users"], batch.user_rows), training)
        if settings.directed:
            context_vectors += tf.gather(vectors["offsets"], id_indices)
        coordinates = tf.where(batch.history != NO_ITEM)
        recency_weights = tf.gather(vectors["recency"], coordinates[:, 1])
        weighted = (
            tf.gather(context_vectors, tf.gather_nd(batch.history, coordinates)) * recency_weights
        )
        queries = tf.math.unsorted_segment_sum(weighted, coordinates[:, 0], tf.size(batch.targets))
        queries = self._apply_dropout(queries, training)
        if settings.directed:
            queries = tf.matmul(queries, vectors["projection"])
        if settings.user_vectors:
            queries += _sum_embedding_bags(vectors["users"], batch.user_rows[:, None])
        return queries

    def _apply_dropout(self, queries: tf.Tensor, training: bool) -> tf.Tensor:
        if not (training and self.settings.dropout):
            return queries
        seed = tf.stack([tf.constant(self.settings.seed, tf.int64), self.steps])
        return tf.nn.experimental.stateless_dropout(queries, self.settings.dropout, seed, "philox")

    def _create_batch_spec(self) -> Batch:
        return Batch(
            own_rows=tf.TensorSpec([None], tf.int32),
            attribute_rows=tf.TensorSpec([None, len(FEATURE_SPECS)], tf.int32),
            user_rows=tf.TensorSpec([None], tf.int32),
            history=tf.TensorSpec([None, self.settings.history_length], tf.int32),
            targets=tf.TensorSpec([None], tf.int32),
            excluded=tf.TensorSpec([None, 2], tf.int32),
            log_inclusion=tf.TensorSpec([None], tf.float32),
        )


def _sum_embedding_bags(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """For `rows` [bags, size], the sum of each bag's rows of `table`, excluding row 0."""
    coordinates = tf.where(rows > 0)
    # Looking up the distinct rows first keeps the gradient from being as large as the table.
    unique_rows, indices = tf.unique(tf.gather_nd(rows, coordinates))
    segment_ids = tf.cast(coordinates[:, 0], tf.int32)
    return tf.sparse.segment_sum(
        tf.gather(table, unique_rows), indices, segment_ids, num_segments=tf.shape(rows)[0]
    )


@tf.custom_gradient
def _l2_normalize(vectors: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Normalize each row. The gradient takes half as many passes as tf.math.l2_normalize's."""
    squared_norms = tf.reduce_sum(tf.square(vectors), axis=1, keepdims=True)
    scales = tf.math.rsqrt(tf.maximum(squared_norms, SQUARED_NORM_FLOOR))
    normalized = vectors * scales

    def compute_gradient(upstream: tf.Tensor) -> tf.Tensor:
        projections = tf.reduce_sum(upstream * normalized, axis=1, keepdims=True)
        return (upstream - projections * normalized) * scales

    return normalized, compute_gradient
