"""Finds documents by their part number keys: whole, by prefix, or by substring.

The keys are one sorted array of fixed width, so that a thousand typo corrections take a single
vectorized binary search. Substrings are found through a bitmap for each (trigram, position).
"""

from collections.abc import Iterator
from os.path import commonprefix
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from ...core.arrays import mark_run_starts
from ...core.mmap_arrays import load_array, save_arrays
from .bitmaps import BitmapArray, split_into_bitmaps, union_bitmaps
from .part_numbers import KEY_ALPHABET, MAX_KEY_LENGTH, create_key

Symbols = TypeVar("Symbols", int, np.ndarray)

TRIGRAM_LENGTH = 3
_BATCH_SIZE = 1 << 16
_MAX_BYTE = b"\xff"  # never occurs in UTF-8
# Symbol 0 is any byte of a non-ASCII character. 36 ** 3 trigrams fit in 16 bits.
_SYMBOL_COUNT = len(KEY_ALPHABET) + 1
_SYMBOLS = bytes(KEY_ALPHABET.find(code) + 1 for code in range(256))
_KEYS, _TRIGRAM_POSITIONS, _TRIGRAM_INDICES = "keys", "trigram_positions", "trigram_indices"
_TRIGRAM_BITMAPS = "trigrams"


class NumberIndex:
    def __init__(self, directory: Path) -> None:
        self._keys = load_array(directory, _KEYS)  # [documents], ascending
        self._width = self._keys.itemsize
        # Ascending `trigram * MAX_KEY_LENGTH + position`, and the index of each one's bitmap.
        self._trigram_positions = load_array(directory, _TRIGRAM_POSITIONS)
        self._trigram_indices = load_array(directory, _TRIGRAM_INDICES)
        self._trigram_bitmaps = BitmapArray(directory, _TRIGRAM_BITMAPS)

    @staticmethod
    def save(directory: Path, numbers: pa.Array) -> np.ndarray:
        """Index the part `numbers` of the catalogue's rows. Return each document's row."""
        keys = _create_keys(numbers)
        buffers = [None, pa.py_buffer(keys.view(np.uint8))]
        rows = pc.sort_indices(pa.Array.from_buffers(pa.binary(keys.itemsize), len(keys), buffers))
        rows = rows.to_numpy().astype(np.int32)
        keys = keys.take(rows)
        chunks = [np.empty(0, np.int64)]
        BitmapArray.save(directory, _TRIGRAM_BITMAPS, _index_trigrams(keys, chunks))
        trigram_positions = np.concatenate(chunks)
        order = trigram_positions.argsort()
        arrays = {_TRIGRAM_POSITIONS: trigram_positions[order], _TRIGRAM_INDICES: order}
        save_arrays(directory, {_KEYS: keys, **arrays})
        return rows

    def find_prefix_range(self, prefix: bytes) -> range:
        """The documents whose key starts with `prefix`."""
        bounds = np.array([prefix, prefix.ljust(self._width, _MAX_BYTE)], self._keys.dtype)
        start = self._keys.searchsorted(bounds[:1]).item()
        if min(len(prefix), MAX_KEY_LENGTH) > self._width:
            return range(start, start)
        return range(start, self._keys.searchsorted(bounds[1:], "right").item())

    def find_keys(self, keys: list[bytes]) -> tuple[BitMap, BitMap]:
        """The documents whose key is one of `keys`, and those whose key starts with one."""
        equal, prefixed = BitMap(), BitMap()
        needles = np.array(keys, self._keys.dtype)
        starts = self._keys.searchsorted(needles)
        needle_bytes = _to_matrix(needles)
        next_bytes = _to_matrix(self._keys.take(starts, mode="clip"))
        is_prefix = ((next_bytes == needle_bytes) | (needle_bytes == 0)).all(axis=1)
        indices = is_prefix.nonzero()[0]
        starts, needles, needle_bytes = starts[indices], needles[indices], needle_bytes[indices]
        equal_ends = self._keys.searchsorted(needles, "right")
        needle_bytes[needle_bytes == 0] = ord(_MAX_BYTE)
        prefix_ends = self._keys.searchsorted(needle_bytes.view(needles.dtype).ravel(), "right")
        for index, start, equal_end, prefix_end in zip(
            *(array.tolist() for array in (indices, starts, equal_ends, prefix_ends)), strict=True
        ):
            if min(len(keys[index]), MAX_KEY_LENGTH) <= self._width:  # else NumPy truncated it
                equal.add_range(start, equal_end)
                prefixed.add_range(start, prefix_end)
        return equal, prefixed

    def measure_common_prefix(self, key: bytes) -> int:
        """The length of the longest prefix of `key` that starts any document's key."""
        index = self.find_prefix_range(key).start
        neighbours = self._keys[max(index - 1, 0) : index + 1].tolist()
        return max((len(commonprefix([key, other])) for other in neighbours), default=0)

    def find_substring(self, key: bytes) -> BitMap:
        """The documents whose key has `key` after its first character.

        `key` must be ASCII, and at least a trigram long.
        """
        last_offset = len(key) - TRIGRAM_LENGTH
        # By start position of `key`: the bitmaps of trigrams that cover it.
        candidates: dict[int, list[int]] = {start: [] for start in range(1, self._width)}
        for offset in (last_offset, *range(0, last_offset, TRIGRAM_LENGTH)):
            indices = self._find_trigram_indices(key[offset : offset + TRIGRAM_LENGTH])
            candidates = {
                start: [*previous, indices[start + offset]]
                for start, previous in candidates.items()
                if start + offset in indices
            }
        return union_bitmaps(map(self._trigram_bitmaps.intersect, candidates.values()))

    def _find_trigram_indices(self, trigram: bytes) -> dict[int, int]:
        """The index of `trigram`'s bitmap at each position where it occurs."""
        first, second, third = trigram.translate(_SYMBOLS)
        base = _encode_trigram(first, second, third) * MAX_KEY_LENGTH
        span = slice(*self._trigram_positions.searchsorted([base, base + MAX_KEY_LENGTH]).tolist())
        positions = (self._trigram_positions[span] - base).tolist()
        return dict(zip(positions, self._trigram_indices[span].tolist(), strict=True))


def _create_keys(numbers: pa.Array) -> np.ndarray:
    """Byte strings, as wide as the longest key."""
    batches = [np.empty(0, "S1")]
    for start in range(0, len(numbers), _BATCH_SIZE):
        keys = np.array([*map(create_key, np.asarray(numbers[start : start + _BATCH_SIZE]))])
        batches.append(keys.astype(f"S{min(keys.itemsize, MAX_KEY_LENGTH)}"))
    return np.concatenate(batches)


def _index_trigrams(keys: np.ndarray, trigram_positions: list[np.ndarray]) -> Iterator[BitMap]:
    """Yield the bitmaps, and append their (trigram, position) codes to `trigram_positions`."""
    symbols, matrix = np.frombuffer(_SYMBOLS, np.uint8).astype(np.uint16), _to_matrix(keys)
    documents = np.arange(len(keys), dtype=np.int32)
    window: list[np.ndarray] = []
    for end in range(1, keys.itemsize):  # a substring at position 0 is a prefix
        characters = matrix[:, end][documents]
        selected = characters.nonzero()[0]
        documents = documents[selected]
        window = [column[selected] for column in window[-2:]] + [symbols[characters[selected]]]
        if len(window) == TRIGRAM_LENGTH:
            trigrams = _encode_trigram(*window)
            order = trigrams.argsort(kind="stable")
            trigrams = trigrams[order]
            starts = mark_run_starts(trigrams).nonzero()[0]
            position = end + 1 - TRIGRAM_LENGTH
            trigram_positions.append(trigrams[starts].astype(np.int64) * MAX_KEY_LENGTH + position)
            yield from split_into_bitmaps(documents[order], np.append(starts, len(order)))


def _encode_trigram(first: Symbols, second: Symbols, third: Symbols) -> Symbols:
    return (first * _SYMBOL_COUNT + second) * _SYMBOL_COUNT + third


def _to_matrix(keys: np.ndarray) -> np.ndarray:
    """uint8 [keys, width], padded with 0."""
    return keys.view(np.uint8).reshape(len(keys), keys.itemsize)
