"""The term dictionary: sorted keys, each with the bitmap of its active documents."""

from bisect import bisect_left
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from ..string_index import StringIndex
from .bitmaps import BitmapArray, union_bitmaps

_KEYS, _BITMAPS = "term_keys", "terms"
_MAX_CHARACTER = "\U0010ffff"


class TermIndex:
    def __init__(self, directory: Path) -> None:
        self._keys = StringIndex(directory, _KEYS)
        self._bitmaps = BitmapArray(directory, _BITMAPS)

    @staticmethod
    def save(directory: Path, postings: Mapping[str, list[BitMap]]) -> None:
        """Each key's documents are the union of its `postings`."""
        keys = sorted(postings)
        StringIndex.save(directory, _KEYS, pa.array(keys, pa.large_string()))
        BitmapArray.save(directory, _BITMAPS, (union_bitmaps(postings[key]) for key in keys))

    def __contains__(self, key: str) -> bool:
        return bool(self._keys.find_rows(key))

    def find_documents(self, keys: list[str]) -> BitMap:
        """The documents that have all of `keys`."""
        indices = [index for key in keys for index in self._keys.find_rows(key)]
        return self._bitmaps.intersect(indices) if 0 < len(keys) == len(indices) else BitMap()

    def list_keys(self, prefix: str) -> list[str]:
        keys = self._keys.strings
        start = bisect_left(keys, prefix)
        return keys.take(range(start, bisect_left(keys, prefix + _MAX_CHARACTER, start)))
