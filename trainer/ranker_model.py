"""The ranker in TensorFlow. recommender/model/ranker.py is its NumPy equivalent."""

import math

import numpy as np
import tensorflow as tf

from ..recommender.model.ranker import TEMPERATURE, RankerWeights
from .ranker_examples import RankerExamples

HIDDEN_UNIT_COUNT = 32
_BATCH_SIZE = 64
_MIN_DEVIATION = 0.05  # added to each feature's, so that a constant feature is not amplified
_STANDARDIZATION_EXAMPLE_COUNT = 500
_WEIGHT_DECAY = 0.1
_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.99), 1e-8
_TRAINED_FIELDS = ("hidden_kernel", "hidden_bias", "output_kernel", "linear_kernel")


def initialize_ranker(
    examples: RankerExamples, item_statistics: np.ndarray, rng: np.random.Generator
) -> RankerWeights:
    """Weights that standardize the features of `examples`, and return the first-stage score."""
    rows = rng.choice(len(examples.targets), _STANDARDIZATION_EXAMPLE_COUNT)
    sample = examples.features[rows].astype(np.float32)
    feature_count = sample.shape[1]
    kernel = rng.standard_normal((feature_count, HIDDEN_UNIT_COUNT), np.float32)
    return RankerWeights(
        item_statistics,
        feature_means=sample.mean(axis=(0, 2)),
        feature_scales=1 / (sample.std(axis=(0, 2)) + np.float32(_MIN_DEVIATION)),
        hidden_kernel=kernel / np.float32(feature_count**0.5),
        hidden_bias=np.zeros(HIDDEN_UNIT_COUNT, np.float32),
        output_kernel=np.zeros(HIDDEN_UNIT_COUNT, np.float32),
        linear_kernel=np.zeros(feature_count, np.float32),
    )


class RankerModel(tf.Module):
    """An MLP that adds a residual to the first-stage score, trained with a listwise softmax."""

    def __init__(self, weights: RankerWeights) -> None:
        super().__init__()
        self._initial_weights = weights
        arrays = [getattr(weights, name) for name in _TRAINED_FIELDS]
        self._variables = [tf.Variable(array) for array in arrays]
        self._moments = [[tf.Variable(np.zeros_like(array)) for _ in range(2)] for array in arrays]
        self._step_count = 0
        signature = [
            tf.TensorSpec([None, len(weights.feature_means), None], tf.float16),
            tf.TensorSpec([None], tf.int32),
            tf.TensorSpec([None], tf.float32),
            *[tf.TensorSpec([], tf.float32)] * 2,
        ]
        self._run_train_step = tf.function(self._train_step, signature, autograph=False)

    def compute_scores(self, features: np.ndarray | tf.Tensor) -> tf.Tensor:
        """[examples, candidates], for `features` [examples, features, candidates]."""
        hidden_kernel, hidden_bias, output_kernel, linear_kernel = self._variables
        weights = self._initial_weights
        features = tf.transpose(tf.cast(features, tf.float32), [0, 2, 1])
        inputs = tf.reshape(features, [-1, len(weights.feature_means)])
        inputs = tf.nn.bias_add(inputs, -weights.feature_means)
        # Scaling the kernels rather than `inputs` saves a pass over the batch.
        scales = weights.feature_scales[:, None]
        hidden = tf.nn.relu(tf.nn.bias_add(inputs @ (hidden_kernel * scales), hidden_bias))
        residuals = hidden @ output_kernel[:, None] + inputs @ (linear_kernel[:, None] * scales)
        return features[:, :, 0] + tf.reshape(residuals, tf.shape(features)[:2])

    def fit(
        self, examples: RankerExamples, epochs: int, learning_rate: float, rng: np.random.Generator
    ) -> None:
        """AdamW, with a learning rate that decays linearly to zero."""
        count = len(examples.targets)
        order = np.concatenate([rng.permutation(count) for _ in range(epochs)])
        batches = np.array_split(order, math.ceil(len(order) / _BATCH_SIZE))
        for index, rows in enumerate(batches):
            self._step_count += 1
            features, targets, weights, _ = examples.select_rows(rows)
            rate = np.float32(learning_rate * (1 - index / len(batches)))
            self._run_train_step(features, targets, weights, rate, np.float32(self._step_count))

    def read_weights(self) -> RankerWeights:
        arrays = (variable.numpy() for variable in self._variables)
        return self._initial_weights._replace(**dict(zip(_TRAINED_FIELDS, arrays, strict=True)))

    def _train_step(
        self,
        features: tf.Tensor,
        targets: tf.Tensor,
        weights: tf.Tensor,
        learning_rate: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        with tf.GradientTape() as tape:
            logits = self.compute_scores(features) / TEMPERATURE
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
            loss = tf.reduce_mean(losses * weights)
        beta1, beta2 = _ADAM_BETAS
        powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
        gradients = tape.gradient(loss, self._variables)
        # The fused kernel, because tracing a Keras optimizer takes longer than a daily update.
        for variable, gradient, moments in zip(
            self._variables, gradients, self._moments, strict=True
        ):
            # The output kernels' effect on the logits is 1 / TEMPERATURE times larger.
            rate = learning_rate * (TEMPERATURE if len(variable.shape) == 1 else 1)
            variable.assign_sub(rate * _WEIGHT_DECAY * variable)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=moments[0].handle,
                v=moments[1].handle,
                lr=rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=_ADAM_EPSILON,
                grad=gradient,
                **powers,
            )
