"""The order that a request's `sort` gives to any rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core.mmap_arrays import StringArray
from ..field_index import MISSING_CODE, FieldIndex
from ..parameters.field import ParameterField
from .part_numbers import create_key

_FIRST_CHUNK_SIZE = 1 << 12  # rows
_CHUNK_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class NumberOrder:
    """By the part number's search key in either direction, then the parts without a number."""

    numbers: StringArray  # by row
    is_descending: bool

    def compute_keys(self, rows: np.ndarray) -> np.ndarray:
        """int64 [rows]. The rows are in order when their keys ascend."""
        texts = np.array([*map(create_key, self.numbers.take(rows))], bytes)
        _, ranks = np.unique(texts, return_inverse=True)
        return np.where(texts == b"", len(rows), -ranks if self.is_descending else ranks)


@dataclass(frozen=True)
class SortOrder:
    """The `comparable_codes` in either direction, then the field's other values, then missing ones.

    A parameter's comparable values are those in its main unit, so that a stray label never leads.
    """

    field: FieldIndex
    is_descending: bool
    comparable_codes: range

    @classmethod
    def create(cls, field: FieldIndex, *, is_descending: bool) -> "SortOrder":
        codes = range(MISSING_CODE + 1, field.code_count)
        if isinstance(field, ParameterField) and field.unit is not None:
            parameters = field.index
            entries = slice(*parameters.name_offsets[field.name_id : field.name_id + 2].tolist())
            has_unit = parameters.units[entries] == parameters.unit_ids[field.unit]
            unit_codes = parameters.entry_codes[entries][has_unit]
            codes = range(unit_codes.item(0), unit_codes.item(-1) + 1) if len(unit_codes) else codes
        return cls(field, is_descending, codes)

    def compute_keys(self, rows: np.ndarray) -> np.ndarray:
        """int64 [rows]. The rows are in order when their keys ascend."""
        codes, comparable = self.field.get_codes(rows).astype(np.int64), self.comparable_codes
        code_count = self.field.code_count
        keys = np.where(codes == MISSING_CODE, 2 * code_count, code_count + codes)
        is_comparable = (codes >= comparable.start) & (codes < comparable.stop)
        return np.where(is_comparable, -codes if self.is_descending else codes, keys)

    def list_code_chunks(self, max_row_count: int) -> Iterator[range]:
        """Consecutive ranges of the leading codes, in order, that hold ever more active rows.

        A range exceeds `max_row_count` rows only if it is a single code.
        """
        offsets, (start, stop) = self.field.offsets, (
            self.comparable_codes.start,
            self.comparable_codes.stop,
        )
        row_count = _FIRST_CHUNK_SIZE
        while start < stop and row_count <= max_row_count:
            if self.is_descending:
                bound = int(offsets.searchsorted(offsets.item(stop) - row_count))
                chunk = range(min(max(bound, start), stop - 1), stop)
                stop = chunk.start
            else:
                bound = int(offsets.searchsorted(offsets.item(start) + row_count, "right")) - 1
                chunk = range(start, max(min(bound, stop), start + 1))
                start = chunk.stop
            yield chunk
            row_count *= _CHUNK_GROWTH_FACTOR
