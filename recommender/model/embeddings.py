"""The trained weights, and the NumPy forward pass from them to item and query vectors.

    item    = l2_normalize(id embedding + attribute embeddings)
    context = (id embedding + attribute embeddings + context embedding) @ projection
    query   = l2_normalize(sum of recency weight * context, + the user embedding if there is one)

The context embedding and the projection make the model asymmetric: an item can predict items that
are not similar to it. Items with too few people for an id embedding share the out-of-vocabulary
(OOV) row 0, which learns their lower prior.
"""

import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from ...core import storage
from ...core.item_indices import IdEmbeddingIndices
from ...core.mmap_arrays import load_array, save_arrays
from .features import FeatureVocabulary, find_one_based_indices
from .ranker import RankerWeights
from .support import NO_MINIMUM

SQUARED_NORM_FLOOR = 1e-6  # prevents division by zero in normalization

# Stored names.
PROVENANCE_FILE = "provenance.json"
PEOPLE_COUNTS_ARRAY = "people_counts"
COMPONENT_IDS_TABLE, USER_IDS_TABLE, VOCABULARY_TABLE = "component_ids", "user_ids", "vocabulary"
_ACCUMULATORS_ARRAY = "gradient_squares"
SHARED_WEIGHT_NAMES = ("own", "offsets", "attributes", "recency", "projection")  # not per user
_ARRAY_FIELDS = {  # stored name -> field of ModelWeights
    "own": "id_embeddings",
    "offsets": "context_embeddings",
    "attributes": "attribute_embeddings",
    "recency": "recency_weights",
    "projection": "projection",
    "user_vectors": "user_embeddings",
    _ACCUMULATORS_ARRAY: "accumulators",
}

_FINITE_CHECK_BATCH_SIZE = 1 << 12  # rows; bounds the memory of `is_finite`
_FLOAT16_EXPONENT_MASK = 0x7C00  # all of these bits are set in NaN and infinity
_SUM_BLOCK_SIZE = 128  # rows; a block fits in the CPU cache


class Provenance(
    msgspec.Struct,
    frozen=True,
    rename={
        "config_hash": "recipe",
        "latest_interaction_time": "newest_view",
        "interaction_count": "views",
        "warm_start_count": "warm_starts",
    },
):
    """The training metadata that a warm start needs."""

    config_hash: str = ""  # of the settings that affect the weights
    latest_interaction_time: int = 0  # microseconds since the Unix epoch
    interaction_count: int = 0
    epochs: float = 0  # of the last training from scratch
    warm_start_count: int = 0  # since the last training from scratch
    min_people: int = NO_MINIMUM  # the minimum support of every id and attribute embedding
    has_ranker: bool = False
    logged_item_count: int = 0  # the items of the examples, which are all that the ranker saw


@dataclass(frozen=True)
class ModelWeights:
    component_ids: pa.Array  # sorted; id i has row i + 1 of the id and context embeddings
    vocabulary: FeatureVocabulary
    id_embeddings: np.ndarray  # float16 [ids + 1, dimensions]
    context_embeddings: np.ndarray  # float16 [ids + 1, dimensions]
    attribute_embeddings: np.ndarray  # float32 [vocabulary + 1, dimensions]; row 0 is zero
    # float32 [history length], latest first; empty in non-sequential matrix factorization
    recency_weights: np.ndarray
    user_ids: pa.Array  # sorted pseudonyms; empty unless the settings enable user embeddings
    user_embeddings: np.ndarray  # float32 [users, dimensions]
    accumulators: np.ndarray  # Adagrad's state for each row of SHARED_WEIGHT_NAMES, in order
    provenance: Provenance
    # float32 [dimensions, dimensions]; empty in an undirected model
    projection: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    # int32 [ids + vocabulary]: a lower bound on each embedding's support; empty in format 1
    people_counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    ranker: RankerWeights | None = None  # set if and only if `provenance.has_ranker`

    @classmethod
    def load(cls, directory: Path) -> "ModelWeights":
        weights = cls.assemble(
            partial(load_array, directory),
            lambda name: feather.read_table(str(directory / f"{name}.arrow"), memory_map=True),
            storage.read_json(str(directory / PROVENANCE_FILE), Provenance),
        )
        if not (directory / f"{PEOPLE_COUNTS_ARRAY}.npy").exists():
            return weights
        return replace(weights, people_counts=load_array(directory, PEOPLE_COUNTS_ARRAY))

    @classmethod
    def assemble(
        cls,
        read_array: Callable[[str], np.ndarray],
        read_table: Callable[[str], pa.Table],
        provenance: Provenance,
    ) -> "ModelWeights":
        """`read_array` and `read_table` take stored names. `people_counts` is left empty."""
        return cls(
            component_ids=read_table(COMPONENT_IDS_TABLE)["id"],
            vocabulary=FeatureVocabulary(read_table(VOCABULARY_TABLE)),
            user_ids=read_table(USER_IDS_TABLE)["id"],
            provenance=provenance,
            ranker=RankerWeights.assemble(read_array) if provenance.has_ranker else None,
            **{field_name: read_array(name) for name, field_name in _ARRAY_FIELDS.items()},
        )

    def save(self, directory: Path) -> None:
        save_arrays(directory, self.get_arrays() | {PEOPLE_COUNTS_ARRAY: self.people_counts})
        for name, table in self.get_tables().items():
            (path := directory / f"{name}.arrow").unlink(missing_ok=True)  # it may be hard-linked
            feather.write_feather(table, str(path), "uncompressed")
        storage.write_json(str(directory / PROVENANCE_FILE), self.provenance)

    def get_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, field_name) for name, field_name in _ARRAY_FIELDS.items()}
        return arrays | self.ranker.get_arrays() if self.ranker else arrays

    def with_ranker(self, ranker: RankerWeights | None) -> "ModelWeights":
        provenance = msgspec.structs.replace(self.provenance, has_ranker=ranker is not None)
        return replace(self, ranker=ranker, provenance=provenance)

    def get_tables(self) -> dict[str, pa.Table]:
        return {
            COMPONENT_IDS_TABLE: pa.table({"id": self.component_ids}),
            USER_IDS_TABLE: pa.table({"id": self.user_ids}),
            VOCABULARY_TABLE: self.vocabulary.table,
        }

    @property
    def dimensions(self) -> int:
        return self.id_embeddings.shape[1]

    @property
    def history_length(self) -> int:
        """The number of latest views that a query vector depends on."""
        return max(len(self.recency_weights), 1)

    def is_finite(self) -> bool:
        return all(
            _is_finite(array[start : start + _FINITE_CHECK_BATCH_SIZE])
            for name, array in self.get_arrays().items()
            if name != _ACCUMULATORS_ARRAY
            for start in range(0, len(array), _FINITE_CHECK_BATCH_SIZE)
        )

    def find_id_embedding_indices(self, ids: pa.Array) -> IdEmbeddingIndices:
        """int32 [ids], 0 for an OOV id. Each call hashes `component_ids`, so pass large batches."""
        return IdEmbeddingIndices(find_one_based_indices(ids, self.component_ids))

    def find_attribute_indices(self, items: pa.Table) -> np.ndarray:
        """int32 [items, features], 0 for a missing or OOV value."""
        return self.vocabulary.find_indices(items)

    def compute_item_vectors(
        self, id_indices: IdEmbeddingIndices, attribute_indices: np.ndarray
    ) -> np.ndarray:
        """float32 [items, dimensions], L2-normalized for inner-product search."""
        return normalize_rows(self._sum_embeddings(id_indices, attribute_indices))

    def compute_item_contexts(
        self, id_indices: IdEmbeddingIndices, attribute_indices: np.ndarray
    ) -> np.ndarray:
        """float32 [items, dimensions], before the recency weights and the projection."""
        vectors = self._sum_embeddings(id_indices, attribute_indices)
        vectors += self.context_embeddings.take(id_indices, axis=0)
        return vectors

    def compute_context_vectors(
        self, id_indices: IdEmbeddingIndices, attribute_indices: np.ndarray
    ) -> np.ndarray:
        """The query vector's terms: one for each of the last `history_length` views, oldest first.

        A term's inner product with an item vector is that view's contribution to the item's score.
        """
        recent = slice(-self.history_length, None)
        id_indices = IdEmbeddingIndices(id_indices[recent])
        vectors = self.compute_item_contexts(id_indices, attribute_indices[recent])
        if len(self.recency_weights):
            vectors *= self.recency_weights[: len(id_indices)][::-1, None]
        return vectors @ self.projection if len(self.projection) else vectors

    def compute_query_vector(
        self,
        id_indices: IdEmbeddingIndices,
        attribute_indices: np.ndarray,
        pseudonym: str | None = None,
    ) -> np.ndarray:
        """float32 [dimensions] for one history, oldest first.

        Non-sequential factorization uses only the user embedding, or else only the last view.
        """
        query = np.add.reduce(self.compute_context_vectors(id_indices, attribute_indices))
        if (user_embedding := self._find_user_embedding(pseudonym)) is not None:
            query = query + user_embedding if len(self.recency_weights) else user_embedding
        return query / np.sqrt(np.float32(max(float(query @ query), SQUARED_NORM_FLOOR)))

    def remove_users(self, pseudonyms: Iterable[str]) -> "ModelWeights":
        is_removed = pc.is_in(self.user_ids, value_set=pa.array(pseudonyms, pa.string()))
        retained = np.flatnonzero(~np.asarray(is_removed, bool))
        return replace(
            self,
            user_ids=self.user_ids.take(retained),
            user_embeddings=self.user_embeddings[retained],
        )

    def select_embeddings(self, id_mask: np.ndarray, value_mask: np.ndarray) -> "ModelWeights":
        """Retain the `component_ids` in `id_mask` and the vocabulary entries in `value_mask`.

        The result has no `people_counts`.
        """
        id_row_mask, attribute_row_mask = np.append(True, id_mask), np.append(True, value_mask)
        row_mask = np.concatenate([id_row_mask, id_row_mask, attribute_row_mask])
        is_removed = np.isin(np.arange(len(self.accumulators)), np.flatnonzero(~row_mask))
        ranker = self.ranker
        if ranker:
            ranker = ranker._replace(item_statistics=ranker.item_statistics[id_row_mask])
        return replace(
            self,
            component_ids=self.component_ids.filter(pa.array(id_mask)),
            vocabulary=FeatureVocabulary(self.vocabulary.table.filter(value_mask)),
            id_embeddings=self.id_embeddings[id_row_mask],
            context_embeddings=self.context_embeddings[id_row_mask],
            attribute_embeddings=self.attribute_embeddings[attribute_row_mask],
            accumulators=self.accumulators[~is_removed],
            people_counts=self.people_counts[:0],
            ranker=ranker,
        )

    def _sum_embeddings(
        self, id_indices: IdEmbeddingIndices, attribute_indices: np.ndarray
    ) -> np.ndarray:
        vectors = self.id_embeddings.take(id_indices, axis=0).astype(np.float32)
        for start in range(0, len(vectors), _SUM_BLOCK_SIZE):
            block = slice(start, start + _SUM_BLOCK_SIZE)
            embeddings = self.attribute_embeddings.take(attribute_indices[block].T, axis=0)
            sums = vectors[block]
            sums += np.add.reduce(embeddings)  # avoids the overhead of `sum` and of assignment
        return vectors

    def _find_user_embedding(self, pseudonym: str | None) -> np.ndarray | None:
        if pseudonym is None:
            return None
        index = bisect.bisect_left(self.user_ids, pseudonym, key=lambda scalar: scalar.as_py())
        is_known = index < len(self.user_ids) and self.user_ids[index].as_py() == pseudonym
        return self.user_embeddings[index] if is_known else None


def _is_finite(values: np.ndarray) -> bool:
    if values.dtype == np.float16:  # NumPy's float16 loops are not vectorized
        return bool(
            (values.view(np.uint16) & _FLOAT16_EXPONENT_MASK != _FLOAT16_EXPONENT_MASK).all()
        )
    return bool(np.isfinite(values).all())


def compute_row_norms(vectors: np.ndarray) -> np.ndarray:
    """The L2 norm of each row of `vectors`, with SQUARED_NORM_FLOOR applied."""
    return np.sqrt(np.maximum(np.einsum("id,id->i", vectors, vectors), SQUARED_NORM_FLOOR))


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of `vectors` to unit length in place, and return `vectors`."""
    vectors /= compute_row_norms(vectors)[:, None]
    return vectors


def number_selected_rows(mask: np.ndarray) -> np.ndarray:
    """int32 [mask]: consecutive embedding rows from 1 where `mask` is true, and 0 elsewhere."""
    return np.cumsum(mask, dtype=np.int32) * mask
