"""Parses a request's `filter` into predicates, which can test rows or enumerate their matches."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import mark_run_ends, mark_run_starts
from ..core.item_indices import CatalogueRows, ItemRows
from .column_index import ColumnIndex
from .field_index import FieldIndex
from .fields import find_field, parse_bounds
from .parameters.conditions import find_parameter_codes
from .parameters.field import ParameterField
from .parameters.index import ParameterIndex
from .parameters.package_columns import StyleIndex
from .request_values import RequestError, normalize_text

PATH_COLUMN = "familyPath"
PATH_SEPARATORS = ("/", " /", ">", " >", "|", " |", "\\")
_MAX_CHARACTER = chr(sys.maxunicode)
_MAX_MASK_SIZE = 1 << 16  # codes; a larger mask costs more to create than a few binary searches
# A mask by set costs as much as testing this many rows, plus one row for this many matches.
_MIN_SET_MASK_ROW_COUNT, _SET_MASK_MATCHES_PER_ROW = 8192, 64
_EXPECTED_CONDITIONS = {
    "text": "text or a list of texts",
    "number": 'a number, a list of numbers, or a range such as {"min": 1, "max": 2}',
    "flag": "true or false",
}


class Predicate:
    """Matches the rows whose code in `field` is in `code_ranges`, or is not if `negated`."""

    def __init__(
        self, field: FieldIndex, code_ranges: Iterable[range], *, negated: bool = False
    ) -> None:
        self.field = field
        boundaries = _merge_ranges(code_ranges)
        if negated:
            boundaries = [0, *boundaries, field.code_count]
        # Disjoint and ascending. A code matches if an odd number of boundaries are at most it.
        self._boundaries = np.array(boundaries, np.int64)
        self.code_ranges = list(map(range, boundaries[::2], boundaries[1::2]))
        offsets = field.offsets.take(self._boundaries).tolist()
        self.match_count = sum(offsets[1::2]) - sum(offsets[::2])

    @cached_property
    def allowed_codes(self) -> np.ndarray:
        """A mask, by code."""
        mask = np.zeros(self.field.code_count, bool)
        for codes in self.code_ranges:
            mask[codes.start : codes.stop] = True
        return mask

    def compute_code_mask(self, codes: np.ndarray) -> np.ndarray:
        if self.field.code_count <= max(_MAX_MASK_SIZE, len(codes)):
            return self.allowed_codes.take(codes)
        return self._boundaries.searchsorted(codes, "right") % 2 == 1

    def compute_mask(self, rows: CatalogueRows) -> np.ndarray:
        return self.compute_code_mask(self.field.get_codes(rows))

    def list_rows(self) -> CatalogueRows:
        return self.field.list_rows(self.code_ranges)


class _ParameterPredicate(Predicate):
    """Tests many rows through a mask by parameter set, which takes fewer random reads."""

    field: ParameterField
    _set_mask: np.ndarray | None = None
    _tested_row_count = 0

    def compute_mask(self, rows: CatalogueRows) -> np.ndarray:
        if self._set_mask is None:
            self._tested_row_count += len(rows)
            mask_cost = _MIN_SET_MASK_ROW_COUNT + self.match_count // _SET_MASK_MATCHES_PER_ROW
            if self._tested_row_count < mask_cost:
                return super().compute_mask(rows)
            self._set_mask = self.field.compute_set_mask(self.code_ranges)
        return self._set_mask.take(self.field.index.row_sets.take(rows))


class ItemFilter:
    """The conjunction of one or more predicates, over the active items of a bundle.

    This class is for the catalogue that the bundle indexed, whose rows are the bundle's.
    """

    # False if the ANN index stores the codes of other columns than those of `predicates`.
    uses_indexed_columns = True

    def __init__(self, predicates: Iterable[Predicate]) -> None:
        self.predicates = sort_by_selectivity(predicates)
        self.max_match_count = self.predicates[0].match_count  # also the cost of `list_rows`

    def find_matches(self, rows: ItemRows) -> np.ndarray:
        """The positions in `rows` of the items that match."""
        return find_matching_positions(self.predicates, CatalogueRows(rows))

    def list_rows(self) -> ItemRows:
        return ItemRows(list_matching_rows(self.predicates))


def sort_by_selectivity(predicates: Iterable[Predicate]) -> list[Predicate]:
    return sorted(predicates, key=lambda predicate: predicate.match_count)


def find_matching_positions(predicates: Sequence[Predicate], rows: CatalogueRows) -> np.ndarray:
    """The positions in `rows` that match all `predicates`, of which there is at least one."""
    positions = predicates[0].compute_mask(rows).nonzero()[0]
    for predicate in predicates[1:]:
        positions = positions[predicate.compute_mask(CatalogueRows(rows[positions]))]
    return positions


def list_matching_rows(predicates: Sequence[Predicate]) -> CatalogueRows:
    """The rows that match all `predicates`. The cost is the first one's `match_count`."""
    rows = predicates[0].list_rows()
    for predicate in predicates[1:]:
        rows = CatalogueRows(rows[predicate.compute_mask(rows)])
    return rows


def parse_filter(
    conditions: Mapping[str, Any],
    columns: Mapping[str, ColumnIndex],
    parameters: ParameterIndex | None = None,
) -> list[Predicate]:
    """One predicate for each condition that is not None. A list is a disjunction."""
    predicates = []
    for name, condition in conditions.items():
        field = find_field("filter", name, columns, parameters)
        if condition is None:
            continue
        terms = condition if isinstance(condition, list | tuple) else [condition]
        predicates.append(_create_predicate(name, field, terms, columns))
    return predicates


def _create_predicate(
    name: str, field: FieldIndex, terms: Sequence[Any], columns: Mapping[str, ColumnIndex]
) -> Predicate:
    ranges = [codes for term in terms for codes in find_term_codes(name, field, term)]
    if isinstance(field, ParameterField):
        return _ParameterPredicate(field, ranges)
    predicate = Predicate(field, ranges)
    if isinstance(field, StyleIndex) and not field.has_described_packages:
        # The same rows, by the codes that the ANN index stores.
        codes = np.flatnonzero(predicate.compute_code_mask(field.column_codes))
        return Predicate(columns[name], group_codes(codes))
    return predicate


def find_term_codes(name: str, field: FieldIndex, term: Any) -> list[range]:
    """The codes that one `term` of the filter on `name` matches. Raises RequestError."""
    if isinstance(field, ParameterField):
        return group_codes(find_parameter_codes(name, field, term))
    assert isinstance(field, ColumnIndex)
    return _find_code_ranges(name, field, term)


def group_codes(codes: np.ndarray) -> list[range]:
    """The runs of consecutive integers that `codes` contains."""
    codes = np.unique(codes)
    runs = codes - np.arange(len(codes))
    starts, ends = codes[mark_run_starts(runs)], codes[mark_run_ends(runs)] + 1
    return list(map(range, starts.tolist(), ends.tolist()))


def _merge_ranges(ranges: Iterable[range]) -> list[int]:
    """The alternating starts and stops of the union of `ranges`."""
    boundaries: list[int] = []
    for start, stop in sorted((codes.start, codes.stop) for codes in ranges if codes):
        if boundaries and start <= boundaries[-1]:
            boundaries[-1] = max(boundaries[-1], stop)
        else:
            boundaries += start, stop
    return boundaries


def _find_code_ranges(name: str, column: ColumnIndex, term: Any) -> list[range]:
    if column.column_type == "text" and isinstance(text := normalize_text(term), str):
        if isinstance(column, StyleIndex):
            return [column.find_style_codes(text)]
        if name == PATH_COLUMN:
            return _find_path_code_ranges(column, text)
        return [column.find_code_range(text, text)]
    if column.column_type == "flag" and isinstance(term, bool):
        return [column.find_code_range(term, term)]
    if column.column_type == "number":
        low, high = parse_bounds(name, term) if isinstance(term, dict) else (term, term)
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if term is not None and _is_number(low) and _is_number(high):
            if low > high:
                raise RequestError(f"`filter.{name}` has a `min` above its `max`.")
            return [column.find_code_range(low, high)]
    raise RequestError(f"`filter.{name}` must be {_EXPECTED_CONDITIONS[column.column_type]}.")


def _find_path_code_ranges(column: ColumnIndex, path: str) -> list[range]:
    """`path` and its descendants. Only complete levels match: `Diodes` excludes `Diodes, RF`."""
    path = path.rstrip("".join(PATH_SEPARATORS))
    prefixes = [path + separator for separator in PATH_SEPARATORS]
    return [
        column.find_code_range(path, path),
        *(column.find_code_range(prefix, prefix + _MAX_CHARACTER) for prefix in prefixes),
    ]


def _is_number(value: Any) -> bool:
    """False for booleans and NaN."""
    return isinstance(value, int | float) and not isinstance(value, bool) and value == value
