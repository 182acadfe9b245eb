"""Items ranked by the fraction of visitors who viewed them: the cold-start fallback."""

from enum import StrEnum
from pathlib import Path

import numpy as np

from ...catalogue.filters import ItemFilter
from ...core.item_indices import ItemRows
from ...core.mmap_arrays import load_array, save_arrays
from ...core.top_k import select_top_k

# A filter is tested on prefixes of the ranking of these sizes before its matches are enumerated.
_PREFIX_SIZES = (1 << 10, 1 << 16)


class PopularityArray(StrEnum):
    """Stored names."""

    ROWS = "rows"  # [viewed items], in rank order
    FRACTIONS = "shares"  # [viewed items + 1], in rank order, with a final 0 for unviewed items
    RANKS = "places"  # [active items], by row


class Popularity:
    """Ranks every active item: viewed items by visitor fraction, then the others by row."""

    def __init__(self, directory: Path) -> None:
        self.rows = load_array(directory, PopularityArray.ROWS)
        self._fractions = load_array(directory, PopularityArray.FRACTIONS)
        self.ranks = load_array(directory, PopularityArray.RANKS)

    @staticmethod
    def save(
        directory: Path, rows: ItemRows, fractions: np.ndarray, active_item_count: int
    ) -> None:
        """`fractions[i]` of all visitors viewed `rows[i]`. Withdrawn items are dropped."""
        is_active = rows < active_item_count
        arrays = build_popularity_arrays(
            ItemRows(rows[is_active]), fractions[is_active], active_item_count
        )
        save_arrays(directory, arrays)

    def search_top_k(
        self, count: int, item_filter: ItemFilter | None
    ) -> tuple[ItemRows, np.ndarray]:
        """The top `count` items that match `item_filter`, and their visitor fractions."""
        rows = ItemRows(self._find_candidates(count, item_filter))
        rows, negated_ranks = select_top_k(rows, -self.ranks[rows], count)
        return rows, self._fractions.take(-negated_ranks, mode="clip")

    def get_fractions(self, rows: ItemRows) -> np.ndarray:
        """The visitor fractions of any served `rows`, with 0 for those that were not indexed."""
        fractions = self._fractions.take(self.ranks.take(rows, mode="clip"), mode="clip")
        return fractions * (rows < len(self.ranks))

    def get_ranks(self, rows: ItemRows) -> np.ndarray:
        """The ranks of any served `rows`. All the unviewed ones share the rank after the last."""
        viewed_count = len(self.rows)
        ranks = np.minimum(self.ranks.take(rows, mode="clip"), viewed_count)
        return np.where(rows < len(self.ranks), ranks, viewed_count)

    def _find_candidates(self, count: int, item_filter: ItemFilter | None) -> np.ndarray:
        if item_filter is None:
            return self.rows[:count] if count <= len(self.rows) else np.arange(len(self.ranks))
        for size in _PREFIX_SIZES:
            if len(positions := item_filter.find_matches(ItemRows(self.rows[:size]))) >= count:
                return self.rows[positions[:count]]
        return item_filter.list_rows()


def build_popularity_arrays(
    rows: ItemRows, fractions: np.ndarray, active_item_count: int
) -> dict[str, np.ndarray]:
    """The arrays that `Popularity` loads, by stored name. All `rows` must be active."""
    rows, fractions = select_top_k(rows, fractions.astype(np.float32), len(rows))
    ranks = np.arange(len(rows), len(rows) + active_item_count, dtype=np.int32)
    ranks[rows] = np.arange(len(rows))
    return {
        PopularityArray.ROWS: rows,
        PopularityArray.FRACTIONS: np.append(fractions, np.float32(0)),
        PopularityArray.RANKS: ranks,
    }
