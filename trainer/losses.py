"""The sampled softmax loss.

TFRS's Retrieval task floors sampling probabilities at 1e-6, which gives the entire tail of a large
catalogue one correction, and it makes a dozen passes over the logits. This does neither.
"""

from collections.abc import Callable

import tensorflow as tf

_MASKED_LOGIT = -1e4  # a logit whose softmax probability is exactly zero
_MIN_PROBABILITY = 1e-37  # keeps the reported loss finite; the gradient does not use it


def compute_sampled_softmax_loss(
    queries: tf.Tensor,
    candidates: tf.Tensor,
    targets: tf.Tensor,
    excluded: tf.Tensor,
    log_inclusion: tf.Tensor,
) -> tf.Tensor:
    """The sum over examples of -log softmax(query @ candidates - log_inclusion)[target].

    `queries` is [examples, dimensions] and `candidates` is [candidates, dimensions]. The
    [example, candidate] pairs in `excluded` get zero probability.
    """

    @tf.custom_gradient
    def compute_loss(queries: tf.Tensor, candidates: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        logits = tf.nn.bias_add(tf.matmul(queries, candidates, transpose_b=True), -log_inclusion)
        logits = tf.tensor_scatter_nd_update(
            logits, excluded, tf.fill(tf.shape(excluded)[:1], _MASKED_LOGIT)
        )
        probabilities = tf.nn.softmax(logits)
        target_coordinates = tf.stack([tf.range(tf.size(targets)), targets], axis=1)
        target_probabilities = tf.gather_nd(probabilities, target_coordinates)

        def compute_gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            logit_gradients = tf.tensor_scatter_nd_update(
                probabilities, target_coordinates, target_probabilities - 1
            )
            return (
                upstream * tf.matmul(logit_gradients, candidates),
                tf.matmul(logit_gradients, upstream * queries, transpose_a=True),
            )

        return (
            -tf.reduce_sum(tf.math.log(target_probabilities + _MIN_PROBABILITY)),
            compute_gradient,
        )

    return compute_loss(queries, candidates)
