"""Sets of documents as Roaring bitmaps, and their storage in one memory-mapped array.

A document is a part's position in the order of the normalized part numbers. A part number prefix
is then a range of documents, and the parts of a series, which share most terms, compress to runs.
"""

from array import array
from collections.abc import Iterable
from functools import lru_cache, partial, reduce
from itertools import pairwise
from operator import or_
from pathlib import Path

import numpy as np
from pyroaring import BitMap

from ...core.arrays import counts_to_offsets
from ...core.mmap_arrays import BYTES_SUFFIX, OFFSETS_SUFFIX, load_array, save_arrays

_MIN_CACHED_SIZE = 1 << 16  # bytes
_CACHE_SIZE = 64  # bitmaps, each of at most one bit per document
_MAX_PAIRWISE_COUNT = 8  # a union of many at once expands every container to 8 kB first


class BitmapArray:
    """Reading an element copies it out of the shared pages. The large ones are cached.

    Callers must not modify an element.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self._data = load_array(directory, name + BYTES_SUFFIX).data
        self._offsets = load_array(directory, name + OFFSETS_SUFFIX).data
        # Caching a bound method would form a reference cycle and delay unmapping the files.
        self._read_cached = lru_cache(_CACHE_SIZE)(partial(_read_bitmap, self._data))

    @staticmethod
    def save(directory: Path, name: str, bitmaps: Iterable[BitMap]) -> None:
        data, sizes = bytearray(), []
        for bitmap in bitmaps:
            bitmap.run_optimize()
            data += (serialized := bitmap.serialize())
            sizes.append(len(serialized))
        arrays = {
            name + BYTES_SUFFIX: np.frombuffer(data, np.uint8),
            name + OFFSETS_SUFFIX: counts_to_offsets(np.array(sizes, np.int64)),
        }
        save_arrays(directory, arrays)

    def __getitem__(self, index: int) -> BitMap:
        start, end = self._offsets[index], self._offsets[index + 1]
        if end - start >= _MIN_CACHED_SIZE:
            return self._read_cached(start, end)
        return _read_bitmap(self._data, start, end)

    def intersect(self, indices: list[int]) -> BitMap:
        """The intersection of one or more elements. The larger ones are read only if needed."""
        offsets = self._offsets
        smallest, *others = sorted(indices, key=lambda index: offsets[index + 1] - offsets[index])
        documents = self[smallest]
        for index in others:
            if not documents:
                break
            documents = documents & self[index]
        return documents


def _read_bitmap(data: memoryview, start: int, end: int) -> BitMap:
    return BitMap.deserialize(data[start:end].tobytes())


def to_bitmap(documents: np.ndarray) -> BitMap:
    """Much faster if `documents` ascend."""
    return BitMap(array("I", documents.astype(np.uint32, copy=False).tobytes()), optimize=False)


def to_array(bitmap: BitMap) -> np.ndarray:
    """int32, ascending."""
    return np.frombuffer(bitmap.to_array(), np.int32)


def split_into_bitmaps(documents: np.ndarray, offsets: np.ndarray) -> list[BitMap]:
    """A bitmap of each `documents[offsets[i]:offsets[i + 1]]`."""
    values, bounds = array("I", documents.astype(np.uint32, copy=False).tobytes()), offsets.tolist()
    return [BitMap(values[start:end]) for start, end in pairwise(bounds)]


def union_bitmaps(bitmaps: Iterable[BitMap]) -> BitMap:
    """The result may be one of `bitmaps`, not a copy."""
    operands = [bitmap for bitmap in bitmaps if bitmap]
    if len(operands) > _MAX_PAIRWISE_COUNT:
        return BitMap.union(*operands)
    return reduce(or_, operands) if operands else BitMap()
