"""The second stage's weights and NumPy forward pass. trainer/ranker_model.py is its TF equivalent.

    x     = (features - feature_means) * feature_scales
    score = first-stage score + relu(x @ hidden_kernel + hidden_bias) @ output_kernel
                              + x @ linear_kernel

softmax(score / TEMPERATURE) over a query's candidates is the probability of the next view.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

TEMPERATURE = 0.2
_STORED_PREFIX = "ranker_"


class RankerWeights(NamedTuple):
    """Every array is float32."""

    item_statistics: np.ndarray  # [id embeddings + 1, statistics]; the OOV row 0 is zero
    feature_means: np.ndarray  # [features]
    feature_scales: np.ndarray  # [features]
    hidden_kernel: np.ndarray  # [features, hidden units]
    hidden_bias: np.ndarray  # [hidden units]
    output_kernel: np.ndarray  # [hidden units]
    linear_kernel: np.ndarray  # [features]

    @classmethod
    def assemble(cls, read_array: Callable[[str], np.ndarray]) -> "RankerWeights":
        """`read_array` takes a stored name."""
        return cls(*(read_array(_STORED_PREFIX + name) for name in cls._fields))

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {_STORED_PREFIX + name: array for name, array in self._asdict().items()}

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """float32 [candidates], for `features` [candidates, features] from `compute_features`."""
        inputs = features - self.feature_means
        inputs *= self.feature_scales
        hidden = inputs @ self.hidden_kernel
        hidden += self.hidden_bias
        np.maximum(hidden, 0, out=hidden)
        return features[:, 0] + hidden @ self.output_kernel + inputs @ self.linear_kernel
