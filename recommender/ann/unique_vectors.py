"""The distinct item vectors of a catalogue, and the items that share each.

The vector of an item without an id embedding depends only on its attributes, so many items share
one. A vector is stored as its embedding indices, a few dozen bytes from which it is computed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

import numpy as np

from ...core.item_indices import IdEmbeddingIndices, ItemRow, ItemRows, UniqueVectorIndices
from ...core.mmap_arrays import load_array, save_arrays
from ..model.embeddings import ModelWeights


class UniqueVectorArray(StrEnum):
    """Stored names."""

    ITEM_VECTOR_INDICES = "of_part"
    ID_EMBEDDING_INDICES = "own"
    ATTRIBUTE_INDICES = "attributes"
    MEMBER_ROWS = "members"
    MEMBER_OFFSETS = "starts"


@dataclass(frozen=True)
class VectorTable:
    """Each item's vector, and each vector's embedding indices."""

    item_vector_indices: UniqueVectorIndices  # int32 [items]
    id_embedding_indices: IdEmbeddingIndices  # [vectors]
    attribute_indices: np.ndarray  # [vectors, features]

    @property
    def count(self) -> int:
        return len(self.id_embedding_indices)

    def get_vector_indices(self, rows: ItemRows | list[ItemRow]) -> UniqueVectorIndices:
        return UniqueVectorIndices(self.item_vector_indices.take(rows))

    def get_embedding_indices(
        self, indices: UniqueVectorIndices
    ) -> tuple[IdEmbeddingIndices, np.ndarray]:
        """The vectors' id embedding indices [indices] and attribute indices [indices, features]."""
        return (
            IdEmbeddingIndices(self.id_embedding_indices.take(indices)),
            self.attribute_indices.take(indices, axis=0),
        )

    def compute_vectors(self, weights: ModelWeights, indices: UniqueVectorIndices) -> np.ndarray:
        return weights.compute_item_vectors(*self.get_embedding_indices(indices))


@dataclass(frozen=True)
class UniqueVectors(VectorTable):
    """Vectors from index `active_count` on belong to withdrawn items, and have no members."""

    member_rows: ItemRows  # int32 [active items], sorted by vector and then by row
    member_offsets: np.ndarray  # int32 [active_count + 1], into `member_rows`

    @classmethod
    def load(cls, directory: Path) -> "UniqueVectors":
        return cls.assemble(partial(load_array, directory))

    @classmethod
    def assemble(cls, read_array: Callable[[str], np.ndarray]) -> "UniqueVectors":
        """`read_array` takes a stored name."""
        return cls(
            UniqueVectorIndices(read_array(UniqueVectorArray.ITEM_VECTOR_INDICES)),
            IdEmbeddingIndices(read_array(UniqueVectorArray.ID_EMBEDDING_INDICES)),
            read_array(UniqueVectorArray.ATTRIBUTE_INDICES),
            ItemRows(read_array(UniqueVectorArray.MEMBER_ROWS)),
            read_array(UniqueVectorArray.MEMBER_OFFSETS),
        )

    def save(self, directory: Path) -> None:
        save_arrays(
            directory,
            {
                UniqueVectorArray.ITEM_VECTOR_INDICES: self.item_vector_indices,
                UniqueVectorArray.ID_EMBEDDING_INDICES: self.id_embedding_indices,
                UniqueVectorArray.ATTRIBUTE_INDICES: self.attribute_indices,
                UniqueVectorArray.MEMBER_ROWS: self.member_rows,
                UniqueVectorArray.MEMBER_OFFSETS: self.member_offsets,
            },
        )

    @property
    def active_count(self) -> int:
        return len(self.member_offsets) - 1
