"""Item-item co-occurrence scores, stored as a CSR matrix of the top MAX_NEIGHBOURS per item.

They memorize exact pairs, which a low-rank model cannot. With n(x) the visitor count of item x:

    count(a, b)      = sum of gap ** -0.5 over visitors who first viewed b `gap` items after a
    similarity(a, b) = (count(a, b) + BACKWARD_WEIGHT * count(b, a)) * trend(b)
                       / (n(a) + SMOOTHING) ** SOURCE_EXPONENT
                       / (n(b) + SMOOTHING) ** TARGET_EXPONENT

A pair with a download or an order is multiplied by the larger weight of its two interactions.
A pair is stored only if at least `min_people` people viewed it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from pathlib import Path

import numpy as np

from ...core.arrays import counts_to_offsets, mark_run_starts
from ...core.item_indices import ViewedIndex, ViewedIndices
from ...core.mmap_arrays import load_array, save_arrays

WINDOW_SIZE = 5  # the largest gap within a pair
COUNT_SCALE = 128  # counts are integer multiples of its inverse, so that their sums are exact
BACKWARD_WEIGHT = 0.4
SMOOTHING = 1.0  # shrinks the similarity of items with few visitors
SOURCE_EXPONENT, TARGET_EXPONENT = 0.5, 0.35  # 0.5 for both is the cosine, which overrates rarity
TREND_HALF_LIFE = 0.2  # as a fraction of the time span of all views
TREND_SMOOTHING = 3.0  # in visitors
MAX_NEIGHBOURS = 50
MAX_VIEWS_PER_VISITOR = 500  # only the latest count; a longer history is a crawler's
# The weights of the latest views' similarities, latest first, on the scale of cosine scores.
RECENCY_WEIGHTS = np.arange(1, 9, dtype=np.float32) ** -0.7


class CoViewArray(StrEnum):
    """Stored names. The last three are written by the bundle, not by CoViews."""

    OFFSETS = "offsets"
    NEIGHBOUR_INDICES = "parts"
    SIMILARITIES = "strengths"
    PAIR_PEOPLE = "pair_people"
    DIRECTED_COUNTS = "directed_counts"
    VIEWED_ROWS = "viewed"
    VIEWED_PEOPLE = "viewed_people"
    MIN_PEOPLE = "min_people"


@dataclass(frozen=True)
class CoViews:
    """Item i's neighbours are `offsets[i]:offsets[i + 1]`, by descending similarity."""

    offsets: np.ndarray  # int64 [items + 1]
    neighbour_indices: ViewedIndices  # int32 [pairs]
    similarities: np.ndarray  # float32 [pairs], positive
    # int32 [pairs]: a lower bound on each pair's people. Only erasure reads it from storage.
    pair_people: np.ndarray
    # float32 [pairs, 2]: count(a, b) and count(b, a), for the ranker. Empty in format 1.
    directed_counts: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.float32))

    @classmethod
    def load(cls, directory: Path) -> "CoViews":
        coviews = cls.assemble(partial(load_array, directory))
        if not (directory / f"{CoViewArray.DIRECTED_COUNTS}.npy").exists():
            return coviews
        return replace(coviews, directed_counts=load_array(directory, CoViewArray.DIRECTED_COUNTS))

    @classmethod
    def assemble(cls, read_array: Callable[[str], np.ndarray]) -> "CoViews":
        """`read_array` takes a stored name. `pair_people` and `directed_counts` are left empty."""
        return cls(
            read_array(CoViewArray.OFFSETS),
            ViewedIndices(read_array(CoViewArray.NEIGHBOUR_INDICES)),
            read_array(CoViewArray.SIMILARITIES),
            np.empty(0, np.int32),
        )

    def save(self, directory: Path) -> None:
        save_arrays(directory, self.get_arrays())

    def get_arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {
            CoViewArray.OFFSETS: self.offsets,
            CoViewArray.NEIGHBOUR_INDICES: self.neighbour_indices,
            CoViewArray.SIMILARITIES: self.similarities,
            CoViewArray.PAIR_PEOPLE: self.pair_people,
        }
        if self._has_directed_counts:
            arrays[CoViewArray.DIRECTED_COUNTS] = self.directed_counts
        return arrays

    @property
    def _has_directed_counts(self) -> bool:
        return len(self.directed_counts) == len(self.similarities)

    def get_sources(self) -> ViewedIndices:
        """[pairs]: the matrix row of each pair."""
        item_indices = np.arange(len(self.offsets) - 1, dtype=np.int32)
        return ViewedIndices(item_indices.repeat(np.diff(self.offsets)))

    def select_items(self, item_mask: np.ndarray, pair_mask: np.ndarray | bool = True) -> "CoViews":
        """The items in `item_mask`, renumbered, with those of their pairs in `pair_mask`."""
        sources = self.get_sources()
        pair_mask = pair_mask & item_mask[sources] & item_mask[self.neighbour_indices]
        pair_counts = np.bincount(sources[pair_mask], minlength=len(item_mask))
        new_indices = np.cumsum(item_mask, dtype=np.int32) - 1
        return CoViews(
            counts_to_offsets(pair_counts[item_mask]),
            ViewedIndices(new_indices[self.neighbour_indices[pair_mask]]),
            self.similarities[pair_mask],
            self.pair_people[pair_mask],
            self.directed_counts[pair_mask if self._has_directed_counts else slice(0)],
        )

    def get_neighbours(self, index: ViewedIndex) -> tuple[ViewedIndices, np.ndarray]:
        """The item's neighbours and their similarities, descending."""
        pairs = slice(self.offsets.item(index), self.offsets.item(index + 1))
        return ViewedIndices(self.neighbour_indices[pairs]), self.similarities[pairs]

    def score_each_view(self, history: ViewedIndices) -> list[tuple[ViewedIndices, np.ndarray]]:
        """For each recent view, latest first: its neighbours and their weighted similarities."""
        recent = map(self.get_neighbours, history[: -len(RECENCY_WEIGHTS) - 1 : -1].tolist())
        return [
            (neighbours, similarities * weight)
            for (neighbours, similarities), weight in zip(recent, RECENCY_WEIGHTS, strict=False)
        ]

    def score_history(self, history: ViewedIndices) -> tuple[ViewedIndices, np.ndarray]:
        """The distinct neighbours of `history` (oldest first), ascending, and their score sums."""
        if not len(history):
            return ViewedIndices(self.neighbour_indices[:0]), self.similarities[:0]
        # `score_each_view`, with one multiplication for all views.
        offsets, recent = self.offsets.data, history[: -len(RECENCY_WEIGHTS) - 1 : -1].tolist()
        ranges = [slice(offsets[index], offsets[index + 1]) for index in recent]
        neighbours = np.concatenate([self.neighbour_indices[pairs] for pairs in ranges])
        scores = np.concatenate([self.similarities[pairs] for pairs in ranges])
        scores *= RECENCY_WEIGHTS[: len(recent)].repeat([r.stop - r.start for r in ranges])
        order = neighbours.argsort(kind="stable")
        neighbours = neighbours.take(order)
        starts = mark_run_starts(neighbours).nonzero()[0]
        return ViewedIndices(neighbours.take(starts)), np.add.reduceat(scores.take(order), starts)


def compute_recent_mask(offsets: np.ndarray) -> np.ndarray:
    """For each view, whether it is among its visitor's latest MAX_VIEWS_PER_VISITOR."""
    distances_to_end = np.repeat(offsets[1:], np.diff(offsets)) - np.arange(offsets[-1])
    return distances_to_end <= MAX_VIEWS_PER_VISITOR


def list_visitors(offsets: np.ndarray) -> np.ndarray:
    """int32 [views]: the visitor of each view."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
