"""Visitors' interactions as flat arrays. A training example is a position in these arrays."""

from dataclasses import dataclass, fields

import numpy as np

from ..core.arrays import mark_run_starts
from ..core.examples import EVAL, TRAIN, Histories
from ..core.item_indices import ComponentIndices
from ..recommender.model.counting import compute_max_weights
from ..recommender.model.coviews import compute_recent_mask, list_visitors

NEIGHBOUR_WINDOW = 12  # a visitor's items within this many positions are not used as negatives
NO_ITEM = -1


@dataclass(frozen=True)
class Interactions:
    """One entry per interaction. A visitor's interactions are contiguous, oldest first."""

    visitor_indices: np.ndarray
    item_indices: ComponentIndices
    times: np.ndarray
    held_out_mask: np.ndarray  # the eval split, on which only the final model is trained
    weights: np.ndarray  # float32, whole numbers: 1 for a view, more for a download or an order
    repeat_counts: np.ndarray  # further views of the item that followed immediately
    # The same two without held-out events, which may follow a view of the train split.
    train_weights: np.ndarray
    train_repeat_counts: np.ndarray
    history_rows: np.ndarray  # the index in the Histories that these were selected from

    @classmethod
    def from_histories(cls, histories: Histories) -> "Interactions":
        """The train and eval splits. Long histories, as of crawlers, are truncated."""
        training = histories.without_held_out_repeats()
        interactions = cls(
            list_visitors(histories.offsets),
            histories.item_indices,
            histories.times,
            histories.mark_splits(EVAL),
            histories.get_weights(),
            histories.repeat_counts,
            training.get_weights(),
            training.repeat_counts,
            np.arange(len(histories.times)),
        )
        mask = compute_recent_mask(histories.offsets) & histories.mark_splits(TRAIN, EVAL)
        return interactions.select_rows(mask)

    def __len__(self) -> int:
        return len(self.item_indices)

    def select_rows(self, mask: np.ndarray) -> "Interactions":
        return Interactions(*(getattr(self, field.name)[mask] for field in fields(self)))

    def repeat_by_weight(self, positions: np.ndarray) -> np.ndarray:
        """Oversample downloads and orders, which weights them under any loss function."""
        weights, _ = compute_max_weights(self.visitor_indices, self.item_indices, self.weights)
        return positions.repeat(weights[positions])

    def find_target_positions(self, require_history: bool = True) -> np.ndarray:
        """The positions to predict, in ascending order.

        A repeat within NEIGHBOUR_WINDOW is no target, since predictions exclude history items.
        """
        is_target = np.ones(len(self), bool)
        if require_history:
            is_target = ~mark_run_starts(self.visitor_indices)
        keys = self.visitor_indices.astype(np.int64) << 32 | self.item_indices
        for distance in range(1, NEIGHBOUR_WINDOW + 1):
            is_target[distance:] &= keys[distance:] != keys[:-distance]
        return np.flatnonzero(is_target)

    def gather_neighbours(self, positions: np.ndarray, offsets: np.ndarray) -> ComponentIndices:
        """[positions, offsets]: the item at position + offset, or NO_ITEM outside the history."""
        requested = positions[:, None] + offsets
        clipped = requested.clip(0, len(self) - 1)
        is_same_visitor = self.visitor_indices[clipped] == self.visitor_indices[positions, None]
        is_valid = (clipped == requested) & is_same_visitor
        return ComponentIndices(np.where(is_valid, self.item_indices[clipped], NO_ITEM))
