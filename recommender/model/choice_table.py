"""The items that people chose in a context: beside a compared item, or after a search."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np

from ...catalogue.query_hashing import QueryHasher
from ...core.arrays import get_indices_in_runs
from ...core.item_indices import ItemRows
from ...core.mmap_arrays import load_array, save_arrays
from ...core.pseudonyms import Key

COMPARISONS_DIRECTORY, SEARCH_CHOICES_DIRECTORY = "comparisons", "search_choices"  # in a bundle
MAX_ITEMS_PER_KEY = 100
CHOICE_BONUS = 2  # a person who downloaded or ordered the item counts 1 + CHOICE_BONUS times


@dataclass(frozen=True)
class ChoiceTable:
    """Entries sorted by key and then by row. The fields are the stored names."""

    keys: np.ndarray  # int64: the row of a compared item, or the hash of a search
    rows: ItemRows  # int32
    people_counts: np.ndarray  # int32, at least the bundle's `min_people`
    # int32: those of the people who then downloaded or ordered the item; 0 below `min_people`.
    chooser_counts: np.ndarray

    @classmethod
    def build(
        cls,
        keys: np.ndarray,
        rows: ItemRows,
        people_counts: np.ndarray,
        chooser_counts: np.ndarray,
        min_people: int,
    ) -> "ChoiceTable":
        """The top MAX_ITEMS_PER_KEY rows of each key. The pairs of a key and a row are distinct."""
        table = cls(keys, rows, people_counts, chooser_counts)._apply_minimum(min_people)
        table = table.replace_indices(table.keys, table.rows)
        is_excess = get_indices_in_runs(table.keys) >= MAX_ITEMS_PER_KEY
        entries = np.flatnonzero(np.isin(table.keys, np.unique(table.keys[is_excess])))
        ranked = entries[np.lexsort((-table._compute_scores(entries), table.keys[entries]))]
        return table._select(np.delete(np.arange(len(is_excess)), ranked[is_excess[entries]]))

    @classmethod
    def load(cls, directory: Path) -> "ChoiceTable":
        """Empty if `directory` does not exist, as in a bundle of format 1."""
        if directory.exists():
            return cls.assemble(partial(load_array, directory))
        empty = np.empty(0, np.int32)
        return cls(empty.astype(np.int64), ItemRows(empty), empty, empty)

    @classmethod
    def assemble(cls, read_array: Callable[[str], np.ndarray]) -> "ChoiceTable":
        keys, rows, *counts = (read_array(field.name) for field in fields(cls))
        return cls(keys, ItemRows(rows), *counts)

    def save(self, directory: Path) -> None:
        save_arrays(directory, vars(self))

    def get_choices(self, key: int) -> tuple[ItemRows, np.ndarray]:
        """The rows of `key`, ascending, and their float32 scores. They may be withdrawn."""
        entries = slice(self.keys.searchsorted(key), self.keys.searchsorted(key, "right"))
        return ItemRows(self.rows[entries]), self._compute_scores(entries)

    def subtract_people(self, counts: np.ndarray, min_people: int) -> "ChoiceTable":
        """Remove `counts[i]` people from entry i, and from its choosers."""
        return ChoiceTable(
            self.keys, self.rows, self.people_counts - counts, self.chooser_counts - counts
        )._apply_minimum(min_people)

    def replace_indices(self, keys: np.ndarray, rows: ItemRows) -> "ChoiceTable":
        """The same entries with other `keys` and `rows`, sorted again."""
        table = ChoiceTable(keys.astype(np.int64), rows, self.people_counts, self.chooser_counts)
        return table._select(np.lexsort((rows, keys)))

    def _compute_scores(self, entries: slice | np.ndarray) -> np.ndarray:
        scores = self.people_counts[entries] + CHOICE_BONUS * self.chooser_counts[entries]
        return scores.astype(np.float32)

    def _apply_minimum(self, min_people: int) -> "ChoiceTable":
        chooser_counts = self.chooser_counts * (self.chooser_counts >= min_people)
        table = ChoiceTable(self.keys, self.rows, self.people_counts, chooser_counts)
        return table._select(np.flatnonzero(self.people_counts >= min_people))

    def _select(self, entries: np.ndarray) -> "ChoiceTable":
        return self.assemble(lambda name: getattr(self, name)[entries])


class SearchChoices:
    """Without the key, searches cannot be hashed, so none has choices."""

    def __init__(self, directory: Path, key: Key | None) -> None:
        self._table = ChoiceTable.load(directory)
        self._hasher = QueryHasher(key) if key and len(self._table.keys) else None

    def find_choices(self, text: str) -> tuple[ItemRows, np.ndarray]:
        """Like `ChoiceTable.get_choices`, for the search `text`."""
        if self._hasher is None:
            return ItemRows(self._table.rows[:0]), np.empty(0, np.float32)
        return self._table.get_choices(self._hasher.hash_query(text))
