"""A memory-mapped string-to-row index: binary search over sorted hashes, with no start-up cost."""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from ..core.mmap_arrays import StringArray, load_array, save_arrays

KEYS_SUFFIX = "-keys"
ROW_MASK = 2**32 - 1  # the bits of a key that contain its row
_BATCH_SIZE = 1 << 16
_INTERPOLATION_STEPS, _WINDOW_SIZE = 4, 16


def hash_strings(strings: pa.Array) -> np.ndarray:
    """uint64 [strings], stable across machines and runs. A null hashes as the empty string."""
    hashes = np.empty(len(strings), np.uint64)
    for start in range(0, len(strings), _BATCH_SIZE):
        batch = strings[start : start + _BATCH_SIZE].fill_null("").cast(pa.binary())
        batch_hashes = map(xxh3_64_intdigest, np.asarray(batch))
        hashes[start : start + _BATCH_SIZE] = np.fromiter(batch_hashes, np.uint64, len(batch))
    return hashes


class StringIndex:
    """Each uint64 key is the high 32 bits of a string's hash, followed by the string's row."""

    def __init__(self, directory: Path, name: str, *, ignore_case: bool = False) -> None:
        self.strings = StringArray(directory, name)
        self._keys = load_array(directory, name + KEYS_SUFFIX).data
        self._ignore_case = ignore_case

    @staticmethod
    def save(directory: Path, name: str, strings: pa.Array, *, ignore_case: bool = False) -> None:
        StringArray.save(directory, name, strings)
        save_arrays(directory, {name + KEYS_SUFFIX: _create_keys(strings, 0, ignore_case)})

    @staticmethod
    def append(directory: Path, name: str, strings: pa.Array, *, ignore_case: bool = False) -> None:
        stored = StringIndex(directory, name)
        keys = np.append(stored._keys, _create_keys(strings, len(stored.strings), ignore_case))
        keys.sort(kind="stable")  # merges the two sorted runs
        StringArray.save(directory, name, pa.concat_arrays([stored.strings.to_arrow(), strings]))
        save_arrays(directory, {name + KEYS_SUFFIX: keys})

    def match_rows(self, other: "StringIndex", row_count: int) -> np.ndarray:
        """int32 [row_count]: the row in this index of each of `other.strings[:row_count]`, or -1.

        Neither index may contain duplicates.
        """
        strings, other_strings = self.strings.to_arrow(), other.strings.to_arrow()
        matches = np.full(row_count, -1, np.int32)
        if other_strings[:row_count][: len(strings)].equals(strings):  # as after a stock update
            matches[: len(strings)] = np.arange(len(strings), dtype=np.int32)
            return matches
        self._match_keys(other_strings, np.asarray(other._keys), matches)
        return matches

    def match_strings(self, strings: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """int32 [strings]: the first row that equals each, or -1. The cost is per string."""
        strings = pa.table([strings], ["id"])[0].cast(pa.large_string()).combine_chunks()
        matches = np.full(len(strings), -1, np.int32)
        self._match_keys(strings, _create_keys(strings, 0, self._ignore_case), matches)
        return matches

    def _match_keys(
        self, other_strings: pa.Array, sorted_keys: np.ndarray, matches: np.ndarray
    ) -> None:
        """Set `matches[i]` to the row of `other_strings[i]`, whose keys are `sorted_keys`."""
        strings = self.strings.to_arrow()
        keys, row_mask = np.asarray(self._keys), np.uint64(ROW_MASK)
        for start in range(0, len(sorted_keys), _BATCH_SIZE):  # batches bound the server's memory
            other_keys = sorted_keys[start : start + _BATCH_SIZE]
            other_keys = other_keys[(other_keys & row_mask) < len(matches)]
            key_indices = keys.searchsorted(other_keys & ~row_mask)
            while len(other_keys):  # one more iteration for each hash collision
                candidates = keys.take(key_indices, mode="clip")
                same_hash = (key_indices < len(keys)) & ((candidates ^ other_keys) <= row_mask)
                other_keys, key_indices = other_keys[same_hash], key_indices[same_hash]
                rows = candidates[same_hash].astype(np.uint32)
                other_rows = other_keys.astype(np.uint32)
                equal = np.asarray(
                    pc.equal(strings.take(rows), other_strings.take(other_rows)), bool
                )
                matches[other_rows[equal]] = rows[equal]
                other_keys, key_indices = other_keys[~equal], key_indices[~equal] + 1

    def find_rows(self, text: str, max_count: int = 1) -> list:
        """The first `max_count` rows that equal `text`, ascending."""
        normalized, keys = self._normalize_string(text), self._keys
        rows: list[int] = []
        min_key = xxh3_64_intdigest(normalized) & ~ROW_MASK
        for index in range(bisect_left(keys, min_key), len(keys)):
            if (row := keys[index] - min_key) > ROW_MASK or len(rows) >= max_count:
                break
            stored = self.strings[row]
            if stored == text or self._normalize_string(stored) == normalized:
                rows.append(row)
        return rows

    def probe_rows(self, texts: Sequence[str]) -> np.ndarray:
        """int32 [texts]: a row that equals each text, or -1. After -1, `find_rows` decides."""
        keys, row_mask = np.asarray(self._keys), np.uint64(ROW_MASK)
        if not len(keys):
            return np.full(len(texts), -1, np.int32)
        hashes = map(xxh3_64_intdigest, map(self._normalize_string, texts))
        positions = _interpolate_keys(keys, np.fromiter(hashes, np.uint64, len(texts)) & ~row_mask)
        rows = (keys.take(positions, mode="clip") & row_mask).astype(np.int32)
        return np.where(list(map(str.__eq__, self.strings.take(rows), texts)), rows, -1)

    def _normalize_string(self, text: str) -> bytes:
        encoded = text.encode(errors="replace")
        return encoded.upper() if self._ignore_case else encoded


def _interpolate_keys(keys: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`keys.searchsorted(targets)`, nearly always. Keys are uniform, so few reads find them."""
    positions_per_key = len(keys) / 2**64
    positions: np.ndarray = (targets * positions_per_key).astype(np.int64)
    for _ in range(_INTERPOLATION_STEPS):  # each takes the square root of the error
        distances: np.ndarray = targets - keys.take(positions, mode="clip").astype(np.float64)
        positions += (distances * positions_per_key).astype(np.int64)
    starts = (positions - _WINDOW_SIZE // 2).clip(0)
    window = keys.take(starts[:, None] + np.arange(_WINDOW_SIZE), mode="clip")
    return starts + (window < targets[:, None]).sum(axis=1)


def _create_keys(strings: pa.Array, first_row: int, ignore_case: bool) -> np.ndarray:
    """The sorted keys of the non-null `strings`."""
    keys = hash_strings(pc.ascii_upper(strings) if ignore_case else strings)
    keys &= ~np.uint64(ROW_MASK)
    keys |= np.arange(first_row, first_row + len(keys), dtype=np.uint64)
    keys = keys[strings.is_valid().to_numpy(zero_copy_only=False)]
    keys.sort()
    return keys
