"""The alternatives index of a catalogue version. layout.py describes its arrays."""

import math
from pathlib import Path

import numpy as np

from ..item_store import ItemStore
from ..parameters.index import ParameterIndex
from .comparator import Comparator, ParameterComparator
from .layout import AlternativesArrays
from .rule_comparator import RuleComparator, RuleTables
from .settings import AlternativesSettings

_DEFAULT_SETTINGS = AlternativesSettings()
INDEX_VERSION = 6


class AlternativesIndex(AlternativesArrays):
    """`directory` is the one that `write_alternatives_index` wrote. Rows are CatalogueRows."""

    def __init__(
        self,
        directory: Path,
        store: ItemStore,
        parameters: ParameterIndex,
        settings: AlternativesSettings = _DEFAULT_SETTINGS,
    ) -> None:
        super().__init__(directory, store, parameters)
        self._rule_tables = [
            RuleTables(layout, self.codes, range(*self.kind_offsets[kind : kind + 2].tolist()))
            for kind, layout in enumerate(self.rules)
        ]
        self.stock_column = settings.get_stock_column(store.columns)

    def get_rule_name(self, row: int) -> str | None:
        """The kind of the part in `row`, such as `ceramic_capacitor`; None if it has no rule."""
        kind = self._find_kind(self.row_profiles.item(row))
        return self.rules[kind].name if kind < len(self.rules) else None

    def create_comparator(self, row: int) -> Comparator:
        kind = self._find_kind(self.row_profiles.item(row))
        if kind < len(self.rules):
            return RuleComparator(self, row, self._rule_tables[kind])
        return ParameterComparator(self, row)

    def find_kind_profiles(self, profile: int) -> range:
        return _find_run(self.kind_offsets, profile)

    def list_related_kinds(self, profile: int) -> list[range]:
        """The profiles of each other kind with the same root, such as the other capacitors."""
        if (own_kind := self._find_kind(profile)) >= len(self.rules):
            return []
        return [
            range(*self.kind_offsets[kind : kind + 2].tolist())
            for kind, layout in enumerate(self.rules)
            if kind != own_kind and layout.root == self.rules[own_kind].root
        ]

    def find_bucket_profiles(self, profile: int) -> range:
        return _find_run(self.bucket_offsets, profile)

    def get_row_ranges(self, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end of each of `profiles` in `profile_rows`."""
        return self.profile_row_offsets.take(profiles), self.profile_row_offsets[1:].take(profiles)

    def mask_in_stock(self, rows: np.ndarray) -> np.ndarray:
        assert self.stock_column is not None
        codes = self.stock_column.find_code_range(math.ulp(0), math.inf)
        return self.stock_column.get_codes(rows) >= codes.start

    def _find_kind(self, profile: int) -> int:
        return _find_run_index(self.kind_offsets, profile)


def _find_run_index(offsets: np.ndarray, position: int) -> int:
    # With a key of another dtype, `searchsorted` would convert the whole array.
    return int(offsets.searchsorted(np.int32(position), "right")) - 1


def _find_run(offsets: np.ndarray, position: int) -> range:
    index = _find_run_index(offsets, position)
    return range(offsets.item(index), offsets.item(index + 1))
