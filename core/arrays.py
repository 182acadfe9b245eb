"""NumPy helpers that several packages use. A run is a sequence of equal consecutive values."""

import numpy as np
import pyarrow as pa


def mark_run_starts(column: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that differ from the previous row in any column."""
    starts = np.ones(len(column), bool)
    np.not_equal(column[1:], column[:-1], out=starts[1:])
    for other in others:
        starts[1:] |= other[1:] != other[:-1]
    return starts


def mark_run_ends(column: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that differ from the next row."""
    return np.roll(mark_run_starts(column), -1)


def get_indices_in_runs(column: np.ndarray) -> np.ndarray:
    """Return each row's zero-based index within its run."""
    rows = np.arange(len(column))
    return rows - np.maximum.accumulate(rows * mark_run_starts(column))


# Combines integers into one 64-bit hash: `key = key * HASH_MULTIPLIER + value` for each.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def downcast_integers(values: np.ndarray) -> np.ndarray:
    """Cast non-negative `values` to the smallest unsigned dtype that fits them."""
    return values.astype(np.min_scalar_type(values.max(initial=0)), copy=False)


def counts_to_offsets(counts: np.ndarray) -> np.ndarray:
    """Return CSR offsets, int64 [len(counts) + 1]: 0, then the cumulative sum of `counts`."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Concatenate `arange(starts[i], ends[i])` over all i."""
    lengths = ends - starts
    shifts = (ends - lengths.cumsum()).repeat(lengths)
    return shifts + np.arange(len(shifts))


def invert_permutation(order: np.ndarray) -> np.ndarray:
    """Return int32 `inverse` such that `inverse[order[i]] == i`."""
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse


def factorize_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a dense code for each key, and for each code the index of one occurrence."""
    encoded = pa.array(keys).dictionary_encode()
    codes, indices = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.int32)
    indices[codes] = np.arange(len(keys), dtype=np.int32)
    return codes, indices
