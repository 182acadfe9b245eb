"""Merges a visitor's consecutive events of one item into one interaction.

Entry 2e is the original item of event e, and entry 2e + 1 is its related item.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.event_types import EventType
from ..core.examples import Histories
from .encoded_ids import NULL_CODE


class Repeats(NamedTuple):
    """The entries that have the same item as their visitor's previous one."""

    entries: np.ndarray
    types: np.ndarray
    interactions: np.ndarray  # the index of the interaction that each is merged into


def merge_repeats(histories: Histories, repeats: Repeats, is_held_out: np.ndarray) -> Histories:
    """`histories` has the type of each interaction's first entry. `is_held_out` masks `repeats`."""
    types, counts = _aggregate_repeats(histories.event_types, repeats)
    training_repeats = Repeats(*(column[~is_held_out] for column in repeats))
    training_types, training_counts = _aggregate_repeats(histories.event_types, training_repeats)
    return replace(
        histories,
        event_types=types,
        repeat_counts=counts,
        held_out_type_increments=types - training_types,
        held_out_repeat_counts=counts - training_counts,
    )


def mark_recommended(
    event_mask: np.ndarray, item_pairs: np.ndarray, first_entries: np.ndarray, repeats: Repeats
) -> np.ndarray:
    """A mask of the interactions that include the target of an event in `event_mask`.

    The target is the related item, or else the original one.
    """
    has_related = item_pairs[:, 1] != NULL_CODE
    entry_mask = np.column_stack([event_mask & ~has_related, event_mask]).ravel()
    mask = entry_mask[first_entries]
    mask[repeats.interactions[entry_mask[repeats.entries]]] = True
    return mask


def _aggregate_repeats(first_types: np.ndarray, repeats: Repeats) -> tuple[np.ndarray, np.ndarray]:
    """The `event_types` and `repeat_counts` of Histories."""
    types, is_view = first_types.copy(), repeats.types == EventType.VIEW
    np.maximum.at(types, repeats.interactions[~is_view], repeats.types[~is_view])
    # An original item only restates the page that the visitor was on.
    is_related = (repeats.entries & 1).astype(bool)
    counts = np.bincount(repeats.interactions[is_view & is_related], minlength=len(types))
    return types, counts.clip(max=np.iinfo(np.uint8).max).astype(np.uint8)
