"""The documents of each frequent value of a column or parameter, to filter and count millions.

Reading a field's code for each match costs tens of nanoseconds, which is too slow for a word that
matches millions. A field has few frequent values, so only its rare ones are left to that path.
"""

from collections.abc import Iterable, Iterator, Mapping
from heapq import heappushpop
from pathlib import Path

import numpy as np
from pyroaring import BitMap

from ...core.arrays import counts_to_offsets
from ...core.mmap_arrays import load_array, save_arrays
from ..field_index import MISSING_CODE
from .bitmaps import BitmapArray, union_bitmaps
from .facets import MAX_FACET_VALUES, CodeCounts

_MAX_FREQUENT_VALUES = 1 << 15  # a value is frequent if one in this many parts has it
_MIN_FREQUENT_COUNT = 16
_OFFSETS, _CODES, _COUNTS, _BITMAPS = "field_offsets", "field_codes", "field_counts", "fields"


class FieldBitmaps:
    """A field's elements: each frequent value by descending count, its rare values, all values."""

    def __init__(self, directory: Path) -> None:
        self._offsets = load_array(directory, _OFFSETS)  # [fields + 1], into the elements
        self._codes = load_array(directory, _CODES)
        self._counts = load_array(directory, _COUNTS)
        self._bitmaps = BitmapArray(directory, _BITMAPS)

    @staticmethod
    def save(directory: Path, fields: Iterable[Mapping[int, BitMap]], document_count: int) -> None:
        """Each of `fields` has the documents of each code, except for MISSING_CODE."""
        min_count = max(document_count // _MAX_FREQUENT_VALUES, _MIN_FREQUENT_COUNT)
        sizes, codes, counts = list[int](), list[int](), list[int]()

        def list_bitmaps() -> Iterator[BitMap]:
            for field in fields:
                frequent = [
                    code for code, documents in field.items() if len(documents) >= min_count
                ]
                frequent.sort(key=lambda code: -len(field[code]))
                bitmaps = [field[code] for code in frequent]
                bitmaps.append(union_bitmaps(x for x in field.values() if len(x) < min_count))
                bitmaps.append(union_bitmaps(bitmaps))
                sizes.append(len(bitmaps))
                codes.extend([*frequent, MISSING_CODE, MISSING_CODE])
                counts.extend(map(len, bitmaps))
                yield from bitmaps

        BitmapArray.save(directory, _BITMAPS, list_bitmaps())
        arrays = {_CODES: np.array(codes, np.int32), _COUNTS: np.array(counts, np.int32)}
        save_arrays(directory, {_OFFSETS: counts_to_offsets(np.array(sizes)), **arrays})

    def get_frequent_codes(self, field_id: int) -> np.ndarray:
        return self._codes[self._offsets[field_id] : self._offsets[field_id + 1] - 2]

    def find_frequent_documents(self, field_id: int, code_mask: np.ndarray) -> BitMap:
        """The documents of `get_frequent_codes(field_id)[code_mask]`."""
        indices = self._offsets[field_id] + code_mask.nonzero()[0]
        return union_bitmaps(map(self._bitmaps.__getitem__, indices.tolist()))

    def find_rare_documents(self, field_id: int) -> BitMap:
        return self._bitmaps[self._offsets.item(field_id + 1) - 2]

    def find_documents_with_value(self, field_id: int) -> BitMap:
        return self._bitmaps[self._offsets.item(field_id + 1) - 1]

    def count_frequent_codes(self, field_id: int, documents: BitMap) -> tuple[CodeCounts, bool]:
        """Count the codes that can be among the top facet values of `documents`.

        The flag is True if no rare value can be among them.
        """
        start, codes = self._offsets.item(field_id), self.get_frequent_codes(field_id)
        # A union of three turns runs into bitsets, which are much quicker to intersect repeatedly.
        documents = BitMap.union(documents, documents, documents)
        counts: list[int] = []
        top_counts, uncounted = [0] * MAX_FACET_VALUES, len(documents)
        for index, max_count in enumerate(self._counts[start : start + len(codes)].tolist(), start):
            if min(max_count, uncounted) < max(top_counts[0], 1):
                break
            counts.append(documents.intersection_cardinality(self._bitmaps[index]))
            heappushpop(top_counts, counts[-1])
            uncounted -= counts[-1]
        return (codes[: len(counts)], np.array(counts, np.int64)), len(counts) < len(codes)
