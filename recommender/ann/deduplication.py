"""Finds the items that share a vector, from their embedding indices."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...core.arrays import factorize_keys, invert_permutation
from ...core.item_indices import IdEmbeddingIndices, ItemRows, UniqueVectorIndices
from .unique_vectors import UniqueVectors, VectorTable


@dataclass(frozen=True)
class UnsortedVectors(VectorTable):
    """The distinct vectors before they are ordered by cell. Those of withdrawn items are last."""

    representatives: ItemRows  # [active vectors]: one member of each
    active_item_count: int

    @property
    def active_count(self) -> int:
        return len(self.representatives)

    def sort_members(self, order: np.ndarray) -> UniqueVectors:
        """Vector `order[i]` gets index i. Withdrawn vectors must remain last."""
        vector_indices = invert_permutation(order)[self.item_vector_indices]
        item_count = self.active_item_count
        # The conversion is a counting sort, which is faster than any of NumPy's.
        rows = np.arange(item_count + 1, dtype=np.int32)
        members = sparse.csr_matrix(
            (np.ones(item_count, bool), vector_indices[:item_count], rows),
            shape=(item_count, self.active_count),
        ).tocsc()
        return UniqueVectors(
            UniqueVectorIndices(vector_indices),
            *self.get_embedding_indices(UniqueVectorIndices(order)),
            ItemRows(members.indices),
            members.indptr,
        )


def deduplicate_vectors(
    id_indices: IdEmbeddingIndices,
    feature_groups: np.ndarray,
    group_attribute_indices: np.ndarray,
    active_item_count: int,
) -> UnsortedVectors:
    """`id_indices` and `feature_groups` are [items]; the attributes are [groups, features]."""
    group_count, feature_count = group_attribute_indices.shape
    # Merge the groups that differ only in OOV values, since their vectors are equal.
    multipliers = np.random.default_rng(0).integers(2**63, size=feature_count) | 1
    group_keys, _ = factorize_keys(np.einsum("gf,f->g", group_attribute_indices, multipliers))
    keys = group_keys[feature_groups]
    unshared_rows = np.flatnonzero(id_indices > 0)
    keys[unshared_rows] = group_count + np.arange(len(unshared_rows))
    key_count = group_count + len(unshared_rows)
    keys[active_item_count:] += key_count
    rows_by_key = np.full(2 * key_count, -1, np.int32)
    rows_by_key[keys] = np.arange(len(keys), dtype=np.int32)
    is_used = rows_by_key >= 0
    representatives = rows_by_key[is_used]
    return UnsortedVectors(
        UniqueVectorIndices((np.cumsum(is_used, dtype=np.int32) - 1)[keys]),
        IdEmbeddingIndices(id_indices[representatives]),
        group_attribute_indices.take(feature_groups[representatives], axis=0),
        ItemRows(representatives[: np.count_nonzero(is_used[:key_count])]),
        active_item_count,
    )
