"""Top-k selection over score arrays."""

from typing import TypeVar

import numpy as np

Rows = TypeVar("Rows", bound=np.ndarray)

_BLOCK_COUNT = 16


def select_top_k_with_ties(scores: np.ndarray, count: int) -> np.ndarray:
    """The ascending positions of the `count` highest `scores`, and of all ties with the lowest."""
    if len(scores) <= count:
        return np.arange(len(scores))
    if (block_size := len(scores) // _BLOCK_COUNT) < 4 * count:
        return _select_by_partition(scores, count)
    # With one block per row, the top scores lie in the `count` columns with the highest maxima.
    blocks = scores[: _BLOCK_COUNT * block_size].reshape(_BLOCK_COUNT, block_size)
    columns = _select_by_partition(blocks.max(axis=0), count)
    column_positions = np.arange(0, blocks.size, block_size)[:, None] + columns
    positions = np.concatenate([column_positions.ravel(), np.arange(blocks.size, len(scores))])
    return positions[_select_by_partition(scores[positions], count)]


def select_top_k(rows: Rows, scores: np.ndarray, count: int) -> tuple[Rows, np.ndarray]:
    """The top `count` of `rows` and their scores, by descending score and then ascending row."""
    if len(scores) > 8 * count:
        positions = select_top_k_with_ties(scores, count)
        rows, scores = rows[positions], scores[positions]
    order = np.lexsort((rows, -scores))[:count]  # type: ignore[arg-type]
    return rows[order], scores[order]


def _select_by_partition(scores: np.ndarray, count: int) -> np.ndarray:
    partitioned = scores.copy()
    partitioned.partition(-count)  # methods avoid NumPy's dispatch overhead, which dominates here
    return (~(scores < partitioned[-count])).nonzero()[0]  # selects NaN, to expose a broken model
