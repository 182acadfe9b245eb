"""Exports the model as a SavedModel, for TensorFlow Serving or `tf.saved_model.load`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from ..recommender.model.embeddings import SQUARED_NORM_FLOOR, ModelWeights


class _Towers(tf.Module):
    """Ids and embeddings are in variables and mutable tables, so the graph has no large constant.

    Index 0 of the item and user tables is for padding and unknown ids.
    """

    def __init__(self, weights: ModelWeights, items: pa.Table) -> None:
        item_ids = items["componentId"]
        with ThreadPoolExecutor(1) as executor:
            id_indices = executor.submit(weights.find_id_embedding_indices, item_ids)
            attribute_indices = executor.submit(weights.find_attribute_indices, items)
            self.item_lookup = _create_lookup_table(item_ids)
        self.id_indices = _create_padded_variable(id_indices.result())
        self.attribute_indices = _create_padded_variable(attribute_indices.result())
        self.user_lookup = _create_lookup_table(weights.user_ids)
        self.user_embeddings = _create_padded_variable(weights.user_embeddings)
        self.id_embeddings = _create_variable(weights.id_embeddings)
        self.context_embeddings = _create_variable(weights.context_embeddings)
        self.attribute_embeddings = _create_variable(weights.attribute_embeddings)
        self.uses_history = bool(len(weights.recency_weights))
        recency_weights = weights.recency_weights if self.uses_history else np.ones(1, np.float32)
        # By age. The first zero is for padding and unknown ids, and the last for older views.
        self.recency_weights = _create_variable(np.pad(recency_weights, 1))
        identity = np.eye(weights.dimensions, dtype=np.float32)
        self.projection = _create_variable(
            weights.projection if len(weights.projection) else identity
        )

    def embed_query(self, history: tf.Tensor, user: tf.Tensor) -> dict[str, tf.Tensor]:
        items = self.item_lookup.lookup(history)
        is_known = tf.cast(items > 0, tf.int32)
        max_age = self.recency_weights.shape[0] - 1
        ages = tf.minimum(tf.cumsum(is_known, axis=1, reverse=True), max_age)
        contexts = tf.gather(self.context_embeddings, tf.gather(self.id_indices, items))
        vectors = self._sum_embeddings(items) + tf.cast(contexts, tf.float32)
        vectors *= tf.gather(self.recency_weights, ages * is_known)[..., None]
        queries = tf.matmul(tf.reduce_sum(vectors, axis=1), self.projection)
        users = self.user_lookup.lookup(user)
        if not self.uses_history:  # except as a fallback for unknown users
            queries *= tf.cast(users == 0, tf.float32)[:, None]
        return _normalize_output(queries + tf.gather(self.user_embeddings, users))

    def embed_item(self, component_id: tf.Tensor) -> dict[str, tf.Tensor]:
        return _normalize_output(self._sum_embeddings(self.item_lookup.lookup(component_id)))

    def _sum_embeddings(self, items: tf.Tensor) -> tf.Tensor:
        id_embeddings = tf.gather(self.id_embeddings, tf.gather(self.id_indices, items))
        attributes = tf.gather(self.attribute_embeddings, tf.gather(self.attribute_indices, items))
        return tf.cast(id_embeddings, tf.float32) + tf.reduce_sum(attributes, axis=-2)


def export_saved_model(weights: ModelWeights, items: pa.Table, output_directory: Path) -> None:
    """Write the signatures `serving_default(history, user)` and `part(component_id)`.

    Their vocabulary is `items`. A history is oldest first; "" pads it, or omits the user.
    """
    towers = _Towers(weights, items)
    id_spec, history_spec = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, None], tf.string)
    signatures = {
        "serving_default": tf.function(
            towers.embed_query, [history_spec, id_spec], autograph=False
        ),
        "part": tf.function(towers.embed_item, [id_spec], autograph=False),
    }
    tf.saved_model.save(towers, str(output_directory), signatures)


def _create_variable(values: np.ndarray) -> tf.Variable:
    return tf.Variable(values, trainable=False)


def _create_padded_variable(values: np.ndarray) -> tf.Variable:
    """`values` after a row of zeros."""
    return _create_variable(np.insert(values, 0, 0, axis=0))


def _create_lookup_table(ids: pa.Array) -> tf.lookup.experimental.MutableHashTable:
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, default_value=0)
    table.insert(tf.constant(np.asarray(ids), tf.string), tf.range(1, len(ids) + 1))
    return table


def _normalize_output(vectors: tf.Tensor) -> dict[str, tf.Tensor]:
    return {"vector": tf.math.l2_normalize(vectors, axis=1, epsilon=SQUARED_NORM_FLOOR)}
