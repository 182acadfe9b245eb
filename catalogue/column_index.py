"""A dictionary-encoded catalogue column, with an inverted index from each code to its rows.

Codes follow the sort order of the values. Every filter condition is therefore a set of code
ranges, and its match count is known without reading a row.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import counts_to_offsets, downcast_integers, invert_permutation
from ..core.item_indices import CatalogueRows
from ..core.mmap_arrays import MIN_VECTORIZED_ROWS, StringArray, load_array, save_arrays
from .columns import ColumnType, get_column_type
from .field_index import MISSING_CODE, FieldIndex
from .response_types import Value

_VALUE_CACHE_SIZE = 4096
_CODES_ARRAY, _ROWS_ARRAY, _OFFSETS_ARRAY, _VALUES_ARRAY = "codes", "rows", "starts", "values"


class ColumnIndex(FieldIndex):
    def __init__(self, directory: Path, column_type: ColumnType) -> None:
        self.name, self.column_type = directory.name, column_type
        self.codes = load_array(directory, _CODES_ARRAY)  # [active and withdrawn items]
        self._code_view = self.codes.data  # faster than NumPy for single elements
        self.rows = load_array(directory, _ROWS_ARRAY)  # [active items], grouped by code
        self.offsets = load_array(directory, _OFFSETS_ARRAY)  # [code count + 1], into `rows`
        is_text = column_type == "text"
        self._values: Any = (StringArray if is_text else load_array)(directory, _VALUES_ARRAY)
        # Caching a bound method would form a reference cycle and delay unmapping the files.
        read_value = self._values.__getitem__ if is_text else self._values.item
        self._decode = lru_cache(_VALUE_CACHE_SIZE)(
            lambda code: read_value(code - 1) if code else None
        )

    @staticmethod
    def save(
        directory: Path, column: pa.ChunkedArray, order: np.ndarray, active_count: int | None = None
    ) -> None:
        """Write `column[order]`. Non-finite numbers are stored as missing."""
        if get_column_type(column.type) == "number":
            column = column.cast(pa.float64(), safe=False)
            column = pc.if_else(pc.is_finite(column), column, None)
        encoded = column.dictionary_encode().combine_chunks()
        indices = encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()[order]
        save_encoded_column(directory, encoded.dictionary, indices, active_count)

    def get_codes(self, rows: np.ndarray) -> np.ndarray:
        return self.codes.take(rows)

    def get_code(self, row: int) -> int:
        return self._code_view[row]

    def get_value(self, code: int) -> Value | None:
        return self._decode(code)

    def list_rows(self, code_ranges: Iterable[range]) -> CatalogueRows:
        rows, offsets = self.rows, self.offsets
        chunks = (rows[offsets[codes.start] : offsets[codes.stop]] for codes in code_ranges)
        return CatalogueRows(np.concatenate([rows[:0], *chunks]))

    def get_values(self, rows: Sequence[int] | np.ndarray) -> list:
        """The value in each of `rows`, or None where it is missing."""
        if len(rows) >= MIN_VECTORIZED_ROWS:
            return list(map(self._decode, self.codes.take(rows).tolist()))
        return list(map(self._decode, map(self._code_view.__getitem__, rows)))

    def get_dictionary_array(self, rows: np.ndarray) -> pa.Array:
        """Vectorized `get_values` for a text column."""
        codes = self.codes[rows].astype(np.int32)
        indices = pa.array(codes - 1, mask=codes == MISSING_CODE)
        return pa.DictionaryArray.from_arrays(indices, self.get_dictionary())

    def get_dictionary(self) -> pa.Array:
        """The values of a text column. Value i has code i + 1."""
        return self._values.to_arrow()

    def find_code_range(self, low: Value, high: Value) -> range:
        """The codes of the values in [`low`, `high`]. Text comparison is case-insensitive."""
        if self.column_type == "text":
            start = bisect_left(self._values, str(low).casefold(), key=str.casefold)
            end = bisect_right(self._values, str(high).casefold(), start, key=str.casefold)
        else:
            start = int(self._values.searchsorted(low))
            end = int(self._values.searchsorted(high, "right"))
        return range(start + 1, max(start, end) + 1)


def save_encoded_column(
    directory: Path, values: pa.Array, indices: np.ndarray, active_count: int | None
) -> np.ndarray:
    """Write `values[indices]`, where `len(values)` is missing. Return the code of each index.

    The inverted index lists only the first `active_count` rows, or all if that is None.
    """
    if get_column_type(values.type) == "text":
        casefolded = [text.casefold() for text in values.to_pylist()]
        value_order = pc.sort_indices(pa.array(casefolded, pa.large_string())).to_numpy()
        StringArray.save(directory, _VALUES_ARRAY, values.take(value_order))
    else:
        numbers = values.to_numpy(zero_copy_only=False)
        value_order = np.argsort(numbers)
        save_arrays(directory, {_VALUES_ARRAY: numbers[value_order]})
    value_codes = downcast_integers(np.append(invert_permutation(value_order) + 1, MISSING_CODE))
    codes = value_codes[indices]
    active_codes = codes[:active_count]
    arrays = {
        _CODES_ARRAY: codes,
        _ROWS_ARRAY: np.argsort(active_codes, kind="stable").astype(np.int32),
        _OFFSETS_ARRAY: counts_to_offsets(np.bincount(active_codes, minlength=len(value_codes))),
    }
    save_arrays(directory, arrays)
    return value_codes
