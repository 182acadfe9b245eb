"""Counts the values of columns and parameters among any rows, for a request's `facets`."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import cast

import numpy as np

from ..column_index import ColumnIndex
from ..field_index import MISSING_CODE, FieldIndex
from ..fields import find_field
from ..filters import find_term_codes
from ..parameters.index import ParameterIndex
from ..request_values import RequestError
from ..response_types import FacetValue, Value

MAX_FACET_VALUES = 50
_VALUE_CACHE_SIZE = 4096
_MAX_CODES_PER_ROW = 16  # with more codes than this, sorting the rows beats a counter per code

CodeCounts = tuple[np.ndarray, np.ndarray]  # distinct codes, and the number of rows of each


def count_row_codes(field: FieldIndex, rows: np.ndarray) -> CodeCounts:
    codes = field.get_codes(rows)
    if field.code_count > _MAX_CODES_PER_ROW * len(rows):
        present_codes, counts = np.unique(codes, return_counts=True)
        return present_codes, counts
    counts = np.bincount(codes)
    present_codes = counts.nonzero()[0]
    return present_codes, counts[present_codes]


class Facet:
    """A value's count is the number of rows that pass a `filter` on that value.

    That can include other values: lists that contain it, ranges that cover it, paths below it, and
    the same text in another letter case.
    """

    def __init__(
        self, columns: Mapping[str, ColumnIndex], parameters: ParameterIndex | None, name: str
    ) -> None:
        self.field = field = find_field("facets", name, columns, parameters)
        # Caching a bound method would form a reference cycle and delay unmapping the files.
        self._find_codes = lru_cache(_VALUE_CACHE_SIZE)(partial(_find_filter_codes, name, field))

    def list_values(self, code_counts: CodeCounts) -> list[FacetValue]:
        """The MAX_FACET_VALUES most frequent values by descending count, then by value."""
        all_codes, all_counts = code_counts
        codes, counts = _select_most_frequent(code_counts)
        for index, filter_codes in enumerate(map(self._find_codes, codes.tolist())):
            if filter_codes is not None:
                counts[index] = all_counts[np.isin(all_codes, filter_codes)].sum()
        order = np.lexsort((codes, -counts))
        values = map(self.field.get_value, codes[order].tolist())
        return list(map(FacetValue, cast(Iterator[Value], values), counts[order].tolist()))

    def list_uncounted_codes(self, code_counts: CodeCounts) -> np.ndarray:
        """The codes that `list_values` needs, if `code_counts` has only the most frequent ones."""
        codes, _ = _select_most_frequent(code_counts)
        arrays = [x for x in map(self._find_codes, codes.tolist()) if x is not None]
        return np.setdiff1d(np.concatenate(arrays), code_counts[0]) if arrays else codes[:0]


def _select_most_frequent(code_counts: CodeCounts) -> CodeCounts:
    codes, counts = code_counts
    min_count = 1
    if len(counts) > MAX_FACET_VALUES + 1:  # one may be MISSING_CODE
        min_count = max(
            min_count, np.partition(counts, -MAX_FACET_VALUES - 1)[-MAX_FACET_VALUES - 1]
        )
    selected = ((counts >= min_count) & (codes != MISSING_CODE)).nonzero()[0]
    order = selected[np.lexsort((codes[selected], -counts[selected]))[:MAX_FACET_VALUES]]
    return codes[order], counts[order]


def _find_filter_codes(name: str, field: FieldIndex, code: int) -> np.ndarray | None:
    """The codes that a filter on the value of `code` matches, or None if there is no other."""
    try:
        code_ranges = find_term_codes(name, field, field.get_value(code))
    except RequestError:  # a value that is too long for a filter
        return None
    codes = np.fromiter(chain.from_iterable(code_ranges), np.int32)
    return codes if (codes != code).any() else None
