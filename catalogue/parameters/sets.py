"""Builds the distinct parameter sets, as sparse boolean matrices of [sets, entries]."""

import numpy as np
from scipy.sparse import csr_matrix

from ...core.arrays import counts_to_offsets, downcast_integers, factorize_keys, mark_run_starts
from .json_cells import PairLists

_BATCH_SIZE = 1 << 16  # rows; bounds the size of 64-bit temporary arrays


def create_entry_matrix(
    lists: PairLists, pair_entries: np.ndarray, entry_names: np.ndarray
) -> csr_matrix:
    """[lists, entries]. `pair_entries` is -1 for a pair without a value."""
    entries = pair_entries.take(lists.pair_ids)
    shape = len(lists.offsets) - 1, len(entry_names)
    matrix = csr_matrix((entries >= 0, entries.clip(0), lists.offsets), shape)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    # A list may spell one name in two ways. Its lowest value is retained.
    matrix.data = mark_run_starts(entry_names.take(matrix.indices))
    matrix.data[matrix.indptr[:-1][np.diff(matrix.indptr) > 0]] = True
    matrix.eliminate_zeros()
    return matrix


def merge_described(
    listed: csr_matrix, described: csr_matrix, entry_names: np.ndarray, entry_keys: np.ndarray
) -> csr_matrix:
    """Add to each row of `listed` the `described` entries whose name and key it does not list.

    `entry_keys` is from `compute_override_keys`.
    """
    batches = []
    for start in range(0, listed.shape[0], _BATCH_SIZE):
        base, added = listed[start : start + _BATCH_SIZE], described[start : start + _BATCH_SIZE]
        has_name = _find_shared_keys(added, base, entry_names)
        has_key = _find_shared_keys(added, base, entry_keys)
        added.data = ~(has_name | has_key)
        batches.append(base + added)
    counts = np.concatenate([np.diff(batch.indptr) for batch in batches])
    entries = np.concatenate([batch.indices for batch in batches])
    return csr_matrix(
        (np.ones(len(entries), bool), entries, counts_to_offsets(counts)), listed.shape
    )


def _find_shared_keys(matrix: csr_matrix, other: csr_matrix, column_keys: np.ndarray) -> np.ndarray:
    """For each stored element of `matrix`, whether its row of `other` has one with the same key."""
    keys, other_keys = (
        np.arange(m.shape[0]).repeat(np.diff(m.indptr)) << 32 | column_keys.take(m.indices)
        for m in (matrix, other)
    )
    return np.isin(keys, other_keys)


def deduplicate_rows(matrix: csr_matrix, column_keys: np.ndarray) -> tuple[np.ndarray, csr_matrix]:
    """Return a dense id for each row, by the `column_keys` that it has, and one row for each id."""
    key_hashes = np.random.default_rng(0).integers(2**64, size=len(column_keys), dtype=np.uint64)
    column_hashes = key_hashes.take(column_keys)
    hashes = np.empty(matrix.shape[0], np.uint64)
    for start in range(0, len(hashes), _BATCH_SIZE):
        offsets = matrix.indptr[start : start + _BATCH_SIZE + 1]
        sums = np.zeros(offsets[-1] - offsets[0] + 1, np.uint64)
        column_hashes.take(matrix.indices[offsets[0] : offsets[-1]]).cumsum(out=sums[1:])
        hashes[start : start + _BATCH_SIZE] = np.diff(sums[offsets - offsets[0]])
    ids, representatives = factorize_keys(hashes)
    return ids, matrix[representatives]


def compute_set_arrays(
    sets: csr_matrix, row_sets: np.ndarray, active_item_count: int
) -> dict[str, np.ndarray]:
    """The arrays between rows, sets and entries, in both directions."""
    inverted = sets.tocsc()
    active_sets = row_sets[:active_item_count]
    set_row_counts = np.bincount(active_sets, minlength=sets.shape[0]).astype(np.int32)
    # A counting sort, which is several times as fast as `argsort`.
    row_matrix = csr_matrix(
        (np.ones(active_item_count, bool), active_sets, np.arange(active_item_count + 1)),
        (active_item_count, sets.shape[0]),
    ).tocsc()
    return {
        "row_sets": row_sets,
        "set_offsets": sets.indptr,
        "set_entries": sets.indices,
        "entry_set_offsets": inverted.indptr,
        "entry_sets": inverted.indices,
        "set_row_offsets": row_matrix.indptr,
        "set_rows": row_matrix.indices,
        "entry_row_offsets": counts_to_offsets(set_row_counts @ sets),
    }


def compute_schema_arrays(
    sets: csr_matrix, entry_names: np.ndarray, name_count: int
) -> dict[str, np.ndarray]:
    set_schemas, schemas = deduplicate_rows(sets, entry_names)
    positions = np.arange(schemas.nnz) - schemas.indptr[:-1].repeat(np.diff(schemas.indptr)) + 1
    by_name = csr_matrix(
        (positions, entry_names.take(schemas.indices), schemas.indptr),
        (schemas.shape[0], name_count),
    ).tocsc()
    return {
        "set_schemas": downcast_integers(set_schemas),
        "name_schema_offsets": by_name.indptr,
        "name_schemas": by_name.indices,
        "name_positions": downcast_integers(by_name.data),
    }
