"""One parameter as a FieldIndex, and the codes of the values that satisfy a condition."""

from collections.abc import Iterable

import numpy as np

from ...core.item_indices import CatalogueRows
from ..field_index import MISSING_CODE, FieldIndex
from .index import NO_ENTRY, ParameterIndex
from .layout import LABEL_UNIT, compute_element_key, hash_text
from .values import TOLERANCE_UNITS, Quantity


class ParameterField(FieldIndex):
    """A view of `index` that takes constant time to create. Quantities sort before labels."""

    def __init__(self, index: ParameterIndex, name_id: int) -> None:
        self.index, self.name_id = index, name_id
        self.name, self.unit = index.names[name_id], index.name_units[name_id]
        span = slice(*index.name_code_offsets[name_id : name_id + 2].tolist())
        self.offsets = index.code_row_offsets[span]
        self._entry_offsets = index.code_entry_offsets[span]

    def get_codes(self, rows: np.ndarray) -> np.ndarray:
        entries = self.index.find_set_entries(self.name_id, self.index.row_sets.take(rows))
        return self.index.entry_codes.take(entries) * (entries != NO_ENTRY)

    def get_code(self, row: int) -> int:
        return self.get_codes(np.array([row])).item()

    def get_value(self, code: int) -> str | None:
        """The most frequent spelling of the value."""
        return None if code == MISSING_CODE else self.index.texts[self._entry_offsets.item(code)]

    def list_rows(self, code_ranges: Iterable[range]) -> CatalogueRows:
        return self.index.list_set_rows(self._list_sets(code_ranges))

    def _list_sets(self, code_ranges: Iterable[range]) -> np.ndarray:
        index, offsets = self.index, self._entry_offsets
        chunks = [index.entry_sets[:0]]
        for codes in code_ranges:
            if MISSING_CODE in codes:  # there is no inverted list of the sets without a name
                sets = np.arange(len(index.set_schemas), dtype=np.int32)
                chunks.append(sets[index.find_set_entries(self.name_id, sets) == NO_ENTRY])
            chunks.append(index.list_entry_sets(range(offsets[codes.start], offsets[codes.stop])))
        return np.concatenate(chunks)

    def compute_set_mask(self, code_ranges: Iterable[range]) -> np.ndarray:
        """By set, whether its code is in `code_ranges`."""
        mask = np.zeros(len(self.index.set_schemas), bool)
        mask[self._list_sets(code_ranges)] = True
        return mask

    def get_example(self) -> str | None:
        """The most frequent value."""
        return self.get_value(int(np.diff(self.offsets[1:]).argmax()) + 1)

    @property
    def is_numeric(self) -> bool:
        """Whether the median value is a quantity rather than a label."""
        code = self.offsets.searchsorted((self.offsets[1] + self.offsets[-1]) / 2, "right") - 1
        return self.index.units[self._entry_offsets[min(code, self.code_count - 1)]] != LABEL_UNIT

    def has_unit(self, unit: str) -> bool:
        """Whether any value is a quantity in the canonical `unit`."""
        spans = (self._find_unit_elements(unit, is_range=is_range) for is_range in (False, True))
        return any(span.start < span.stop for span in spans)

    def find_label_codes(self, label: str) -> np.ndarray:
        """The codes of the values that are the normalized `label`, or a list with it."""
        span = self._find_elements(compute_element_key(self.name_id, LABEL_UNIT))
        return self.index.element_codes[self._narrow_span(span, *[hash_text(label)] * 2)]

    def find_equal_codes(self, quantity: Quantity) -> np.ndarray:
        """The codes of the numbers that equal `quantity` and of the ranges that cover it."""
        codes = self._find_covering_codes(quantity)
        if quantity.low < quantity.high:
            return codes
        return np.append(codes, self._find_number_codes(quantity))

    def find_interval_codes(self, bounds: Quantity) -> np.ndarray:
        """The codes of the numbers within `bounds`, and of the ranges with each finite bound."""
        index, (low, high, unit, _) = self.index, bounds
        if unit in TOLERANCE_UNITS:  # -20%~+80% is a tolerance of 80%, not a choice of tolerances
            span = self._find_unit_elements(unit, is_range=True)
            magnitudes = np.maximum(-index.element_lows[span], index.element_highs[span])
            codes = self._select_codes(span, (low <= magnitudes) & (magnitudes <= high), bounds)
        else:
            finite = [bound for bound in (low, high) if np.isfinite(bound)] or [np.inf, -np.inf]
            codes = self._find_covering_codes(bounds._replace(low=finite[0], high=finite[-1]))
        return np.append(codes, self._find_number_codes(bounds))

    def _find_number_codes(self, bounds: Quantity) -> np.ndarray:
        span = self._find_unit_elements(bounds.unit, is_range=False)
        span = self._narrow_span(span, bounds.low, bounds.high)
        return self._select_codes(span, np.ones(span.stop - span.start, bool), bounds)

    def _find_covering_codes(self, quantity: Quantity) -> np.ndarray:
        span = self._find_unit_elements(quantity.unit, is_range=True)
        is_exact = quantity.unit in TOLERANCE_UNITS
        span = self._narrow_span(span, quantity.low if is_exact else -np.inf, quantity.low)
        highs = self.index.element_highs[span]
        mask = highs == quantity.high if is_exact else highs >= quantity.high
        return self._select_codes(span, mask, quantity)

    def _select_codes(self, span: slice, mask: np.ndarray, quantity: Quantity) -> np.ndarray:
        """A `quantity` without a condition matches elements with any condition."""
        if quantity.condition:
            mask &= self.index.element_conditions[span] == hash_text(quantity.condition)
        return self.index.element_codes[span][mask]

    def _find_unit_elements(self, unit: str, *, is_range: bool) -> slice:
        if (unit_id := self.index.unit_ids.get(unit)) is None:
            return slice(0, 0)
        return self._find_elements(compute_element_key(self.name_id, unit_id, is_range=is_range))

    def _find_elements(self, key: int) -> slice:
        return slice(*self.index.element_keys.searchsorted([key, key + 1]).tolist())

    def _narrow_span(self, span: slice, low: float, high: float) -> slice:
        """The elements of `span` whose lower bound is in [`low`, `high`]."""
        lows = self.index.element_lows[span]
        start, end = int(lows.searchsorted(low)), int(lows.searchsorted(high, "right"))
        return slice(span.start + start, span.start + max(start, end))
