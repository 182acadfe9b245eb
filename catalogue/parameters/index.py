"""The parameters and packages of a catalogue's rows. layout.py describes the arrays."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ...core.arrays import concatenate_ranges
from ...core.item_indices import CatalogueRows
from ..column_index import ColumnIndex
from ..item_store import ItemStore
from .layout import LABEL_UNIT, ParameterArrays
from .package_columns import PACKAGES_DIRECTORY, STYLES_DIRECTORY, StyleIndex
from .values import Quantity, normalize_label

NO_ENTRY = -1
_POSITION_CACHE_SIZE = 128  # names
INDEX_VERSION = 5


class ParameterIndex(ParameterArrays):
    """`directory` is the one that `write_parameter_index` wrote. Rows are CatalogueRows."""

    def __init__(self, directory: Path, store: ItemStore) -> None:
        super().__init__(directory)
        self.active_item_count = store.active_item_count
        # Canonical package names. `packages.codes[row]` is MISSING_CODE if the row has none.
        self.packages = ColumnIndex(directory / PACKAGES_DIRECTORY, "text")
        self.styles = StyleIndex(directory / STYLES_DIRECTORY)
        self._name_ids = {key: name_id for name_id, key in enumerate(self.metadata.name_keys)}
        # Caching a bound method would form a reference cycle and delay unmapping the files.
        arrays = self.name_schema_offsets, self.name_schemas, self.name_positions
        self._get_positions = lru_cache(_POSITION_CACHE_SIZE)(partial(_scatter_positions, *arrays))

    def find_name(self, name: str) -> int | None:
        """The id of the parameter `name`, whatever its case or spacing."""
        return self._name_ids.get(normalize_label(name))

    def count_name_rows(self, unit: str | None = None) -> dict[str, float]:
        """The number of active rows of each name, or of each name whose main unit is `unit`."""
        row_counts = np.diff(self.entry_row_offsets.take(self.name_offsets)).tolist()
        names = zip(self.names, self.name_units, row_counts, strict=True)
        return {name: count for name, name_unit, count in names if unit in (None, name_unit)}

    def get_package(self, row: int) -> str | None:
        return self.packages.get_value(self.packages.get_code(row))  # type: ignore[return-value]

    def get_entries(self, row: int) -> np.ndarray:
        """The entries of `row`, ascending."""
        set_id = self.row_sets.item(row)
        return self.set_entries[self.set_offsets.item(set_id) : self.set_offsets.item(set_id + 1)]

    def get_parameters(self, row: int) -> dict[str, str]:
        """The names and original texts of the parameters of `row`."""
        entries = self.get_entries(row)
        names = map(self.names.__getitem__, self.entry_names.take(entries).tolist())
        return dict(zip(names, self.texts.take(entries.tolist()), strict=True))

    def get_quantity(self, entry: int) -> Quantity | None:
        """None for a label."""
        if (unit_id := self.units.item(entry)) == LABEL_UNIT:
            return None
        low, high = self.lows.item(entry), self.highs.item(entry)
        return Quantity(low, high, self.unit_symbols[unit_id] or "", self.conditions[entry])

    def find_set_entries(self, name_id: int, sets: np.ndarray) -> np.ndarray:
        """The entry that each of `sets` has for the parameter `name_id`, or NO_ENTRY."""
        positions = self._get_positions(name_id).take(self.set_schemas.take(sets), mode="clip")
        entries = self.set_entries.take(self.set_offsets.take(sets) + positions - 1, mode="clip")
        return np.where(positions > 0, entries, NO_ENTRY)

    def list_entry_sets(self, entries: range) -> np.ndarray:
        """The sets that have one of `entries`. They are distinct if the entries share a name."""
        offsets = self.entry_set_offsets
        return self.entry_sets[offsets[entries.start] : offsets[entries.stop]]

    def list_set_rows(self, sets: np.ndarray) -> CatalogueRows:
        """The active rows of `sets`, grouped by set."""
        starts, ends = self.set_row_offsets.take(sets), self.set_row_offsets[1:].take(sets)
        return CatalogueRows(self.set_rows.take(concatenate_ranges(starts, ends)))


def _scatter_positions(
    offsets: np.ndarray, schemas: np.ndarray, positions: np.ndarray, name_id: int
) -> np.ndarray:
    """By schema, the position of `name_id`, or 0. The last element is 0, for all later schemas."""
    span = slice(offsets[name_id], offsets[name_id + 1])
    schema_positions = np.zeros(int(schemas[span].max(initial=0)) + 2, positions.dtype)
    schema_positions[schemas[span]] = positions[span]
    return schema_positions
