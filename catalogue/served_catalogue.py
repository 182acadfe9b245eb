"""The catalogue that requests are answered from, and the translation of its rows to a bundle's.

The catalogue determines which items are active and what their columns contain. If it is newer
than the one that the bundle indexed, items that it has withdrawn are masked. Items that it has
added get the rows after the bundle's: search and alternatives find them at once, and the model
once it is reindexed.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ..core.item_indices import CatalogueRow, CatalogueRows, ItemRow, ItemRows
from .alternatives.index import INDEX_VERSION as ALTERNATIVES_VERSION
from .alternatives.index import AlternativesIndex
from .columns import NUMBER_COLUMN
from .field_index import FieldIndex
from .fields import find_field
from .filters import (
    ItemFilter,
    Predicate,
    find_matching_positions,
    list_matching_rows,
    sort_by_selectivity,
)
from .item_store import ALTERNATIVES_DIRECTORY, PARAMETERS_DIRECTORY, SEARCH_DIRECTORY, ItemStore
from .manifest import CatalogueManifest
from .parameters.index import INDEX_VERSION as PARAMETERS_VERSION
from .parameters.index import ParameterIndex
from .requirements import RequirementMapping
from .response_types import Component
from .search.facets import Facet
from .search.index import INDEX_VERSION as SEARCH_VERSION
from .search.index import SearchIndex
from .search.sorting import NumberOrder, SortOrder

NO_ROW = -1
_FACET_CACHE_SIZE = 64


class ServedCatalogue:
    """The catalogue that the bundle indexed, or one without a bundle: both kinds of row agree."""

    withdraws_items = False  # whether the ANN index has items that may not be returned

    def __init__(self, directory: Path, version: str, store: ItemStore) -> None:
        self.store, self.version, self.columns = store, version, store.columns
        self.active_item_count = store.active_item_count
        self._described_item_count = store.described_item_count
        # A store of an earlier release lacks an index, or has another version of it.
        self.parameters: ParameterIndex | None = None
        self.search_index: SearchIndex | None = None
        self.alternatives: AlternativesIndex | None = None
        if store.index_versions.get(PARAMETERS_DIRECTORY) == PARAMETERS_VERSION:
            self.parameters = ParameterIndex(directory / PARAMETERS_DIRECTORY, store)
            if store.index_versions.get(ALTERNATIVES_DIRECTORY) == ALTERNATIVES_VERSION:
                self.alternatives = AlternativesIndex(
                    directory / ALTERNATIVES_DIRECTORY,
                    store,
                    self.parameters,
                    store.alternatives_settings,
                )
            if store.index_versions.get(SEARCH_DIRECTORY) == SEARCH_VERSION:
                self.search_index = SearchIndex(
                    directory / SEARCH_DIRECTORY, store, self.parameters
                )
        self.requirements = RequirementMapping(directory, self.columns, self.parameters)
        # Caching a bound method would form a reference cycle and delay unmapping the files.
        create_facet = partial(Facet, self.columns, self.parameters)
        self.find_facet = lru_cache(_FACET_CACHE_SIZE)(create_facet)

    @staticmethod
    def load(directory: Path, indexed_store: ItemStore | None = None) -> "ServedCatalogue":
        """Verify a catalogue version, to serve alone or with the bundle of `indexed_store`."""
        manifest = CatalogueManifest.read(str(directory))
        manifest.verify(directory)
        if indexed_store is None:
            return ServedCatalogue(directory, manifest.version, ItemStore(directory))
        return NewerCatalogue(directory, manifest.version, indexed_store)

    def to_item_rows(self, rows: CatalogueRows) -> ItemRows:
        return ItemRows(rows)

    def to_catalogue_rows(self, rows: ItemRows) -> CatalogueRows:
        """NO_ROW for an item that only the logs mention."""
        return CatalogueRows(np.where(rows < self._described_item_count, rows, NO_ROW))

    def to_catalogue_row(self, row: ItemRow) -> CatalogueRow:
        return CatalogueRow(row if row < self._described_item_count else NO_ROW)

    def is_active(self, rows: ItemRows) -> np.ndarray:
        """A mask of the `rows` that may be returned."""
        return rows < self.active_item_count

    def is_active_row(self, row: ItemRow) -> bool:
        return NO_ROW < self.to_catalogue_row(row) < self.active_item_count

    def find_rows(self, name: str) -> list[ItemRow]:
        """The items whose id or part number is `name`, including withdrawn ones."""
        return self.store.find_rows(name)

    def find_field(self, request_field: str, name: str) -> FieldIndex:
        """The column or parameter `name`. A RequestError names `request_field`, such as `sort`."""
        return find_field(request_field, name, self.columns, self.parameters)

    def parse_sort(self, text: str) -> SortOrder | NumberOrder:
        """`text` is a request's `sort`: a name, after `-` to descend. Raises RequestError."""
        name = text.removeprefix("-")
        if name == NUMBER_COLUMN:
            return NumberOrder(self.store.numbers.strings, is_descending=name != text)
        return SortOrder.create(self.find_field("sort", name), is_descending=name != text)

    def get_code(self, field: FieldIndex, row: ItemRow) -> int:
        return field.get_code(self.to_catalogue_row(row))

    def create_components(self, rows: list[ItemRow], scores: list[float]) -> list[Component]:
        return self.store.create_components(rows, scores)

    def add_details(self, components: list[Component], rows: list[ItemRow]) -> None:
        """Set the `style`, `description` and `parameters` of the components of `rows`."""
        catalogue_rows = list(map(self.to_catalogue_row, rows))
        for name in self.columns.keys() & {"style", "description"}:
            values = self.columns[name].get_values(catalogue_rows)
            for component, value in zip(components, values, strict=True):
                setattr(component, name, value)
        if self.parameters:
            for component, row in zip(components, catalogue_rows, strict=True):
                component.parameters = self.parameters.get_parameters(row) or None

    def create_filter(self, predicates: Sequence[Predicate]) -> ItemFilter | None:
        """None if every item in the ANN index is eligible."""
        return ItemFilter(predicates) if predicates else None


class NewerCatalogue(ServedCatalogue):
    """The catalogue version in `directory`, served with a bundle that indexed `indexed_store`."""

    def __init__(self, directory: Path, version: str, indexed_store: ItemStore) -> None:
        super().__init__(directory, version, ItemStore(directory))
        self._find_indexed_rows = indexed_store.find_rows
        self.indexed_item_count = indexed_store.active_item_count
        bundle_item_count = len(indexed_store.ids.strings)
        matches = self.store.ids.match_rows(indexed_store.ids, bundle_item_count)
        # The additional last element receives the assignments to NO_ROW.
        item_rows = np.full(self._described_item_count + 1, NO_ROW, np.int32)
        item_rows[matches] = np.arange(bundle_item_count, dtype=np.int32)
        added_rows = np.flatnonzero(item_rows[:-1] == NO_ROW).astype(np.int32)
        item_rows[added_rows] = bundle_item_count + np.arange(len(added_rows))
        self._item_rows, self._catalogue_rows = item_rows[:-1], np.append(matches, added_rows)
        self.withdraws_items = not self._mask_active(matches[: self.indexed_item_count]).all()

    def to_item_rows(self, rows: CatalogueRows) -> ItemRows:
        return ItemRows(self._item_rows.take(rows))

    def to_catalogue_rows(self, rows: ItemRows) -> CatalogueRows:
        return CatalogueRows(self._catalogue_rows.take(rows))

    def to_catalogue_row(self, row: ItemRow) -> CatalogueRow:
        return self._catalogue_rows.item(row)

    def is_active(self, rows: ItemRows) -> np.ndarray:
        return self._mask_active(self._catalogue_rows.take(rows))

    def find_rows(self, name: str) -> list[ItemRow]:
        rows = [ItemRow(self._item_rows.item(row)) for row in self.store.find_rows(name)]
        return rows or self._find_indexed_rows(name)

    def create_components(self, rows: list[ItemRow], scores: list[float]) -> list[Component]:
        return self.store.create_components(list(map(self._catalogue_rows.item, rows)), scores)

    def create_filter(self, predicates: Sequence[Predicate]) -> ItemFilter | None:
        return _TranslatedFilter(self, predicates) if predicates or self.withdraws_items else None

    def _mask_active(self, catalogue_rows: np.ndarray) -> np.ndarray:
        return catalogue_rows.view(np.uint32) < self.active_item_count  # NO_ROW is the maximum


class _TranslatedFilter(ItemFilter):
    """Matches the items that are active in `catalogue` and satisfy zero or more `predicates`."""

    uses_indexed_columns = False

    def __init__(self, catalogue: NewerCatalogue, predicates: Sequence[Predicate]) -> None:
        self._catalogue = catalogue
        self.predicates = sort_by_selectivity(predicates)
        self.max_match_count = (
            self.predicates[0].match_count if predicates else catalogue.active_item_count
        )

    def find_matches(self, rows: ItemRows) -> np.ndarray:
        positions = self._catalogue.is_active(rows).nonzero()[0]
        if not self.predicates:
            return positions
        active_rows = self._catalogue.to_catalogue_rows(ItemRows(rows[positions]))
        return positions[find_matching_positions(self.predicates, active_rows)]

    def list_rows(self) -> ItemRows:
        """Only the matches that are in the ANN index."""
        catalogue = self._catalogue
        rows = catalogue.to_item_rows(
            list_matching_rows(self.predicates)
            if self.predicates
            else CatalogueRows(np.arange(catalogue.active_item_count, dtype=np.int32))
        )
        return ItemRows(rows[rows < catalogue.indexed_item_count])
