"""Exact lookups of active and withdrawn parts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...catalogue.response_types import Component
from ...catalogue.served_catalogue import ServedCatalogue
from ...core.item_indices import CatalogueRows
from .names import create_number_key


class ListedPart(NamedTuple):
    part: Component
    is_withdrawn: bool


class PartLookup:
    def __init__(self, catalogue: ServedCatalogue) -> None:
        self._catalogue, self._store = catalogue, catalogue.store

    def find_by_id(self, component_id: str) -> ListedPart | None:
        return next(iter(self._create_parts(self._store.ids.find_rows(component_id))), None)

    def find_by_number(self, number: str) -> list[ListedPart]:
        """The parts whose number is `number`, apart from case and insignificant separators."""
        assert self._catalogue.search_index
        matches = self._catalogue.search_index.find_part_numbers(number)
        rows = [row for match_rows in matches.values() for row in match_rows.tolist()]
        expected, numbers = create_number_key(number), self._store.numbers.strings
        return self._create_parts(
            row for row in rows if create_number_key(numbers[row]) == expected
        )

    def _create_parts(self, store_rows: Iterable[int]) -> list[ListedPart]:
        """Ids that only the logs mention are left out: no catalogue has listed them."""
        catalogue, store = self._catalogue, self._store
        rows = sorted({row for row in store_rows if row < store.described_item_count})
        item_rows = catalogue.to_item_rows(CatalogueRows(np.array(rows, np.int32))).tolist()
        parts = catalogue.create_components(item_rows, [0.0] * len(rows))
        catalogue.add_details(parts, item_rows)
        return [
            ListedPart(part, row >= store.active_item_count)
            for part, row in zip(parts, rows, strict=True)
        ]
