"""Train with a pairwise hinge loss instead of the sampled softmax."""

import tensorflow as tf

from partrec.trainer.batches import Batch
from partrec.trainer.model import Factorization
from partrec.trainer.settings import TrainingSettings
from partrec.trainer.weights import Weights

MARGIN = 0.5


class MarginModel(Factorization):
    def compute_loss(self, inputs: Batch, training: bool = False) -> tf.Tensor:
        queries, candidates = self.call(inputs, training)
        scores = tf.matmul(queries, candidates, transpose_b=True)
        target_scores = tf.gather(scores, inputs.targets[:, None], batch_dims=1)
        return tf.reduce_sum(tf.reduce_mean(tf.nn.relu(MARGIN - target_scores + scores), axis=1))


def model_fn(weights: Weights, settings: TrainingSettings) -> Factorization:
    return MarginModel(weights, settings)
