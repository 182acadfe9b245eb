"""The model's tables in NumPy: initialization, warm start by id, and packing for serving."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..core.concurrency import map_in_threads
from ..recommender.model.embeddings import SHARED_WEIGHT_NAMES, ModelWeights, Provenance
from ..recommender.model.features import FeatureVocabulary, find_one_based_indices
from .settings import TrainingSettings

_INITIAL_NORM = 0.16  # the expected L2 norm of a random embedding
_INITIAL_ACCUMULATOR = 0.1
_INITIAL_RECENCY_EXPONENT = 0.7  # recency weights start at 1 / age ** this


class Table(NamedTuple):
    vectors: np.ndarray  # float32 [rows, width]
    squares: np.ndarray  # float32 [rows]: the row-wise Adagrad accumulator


Weights = dict[str, Table]


@dataclass(frozen=True)
class EmbeddingVocabularies:
    """The ids of the embedding tables' rows, from row 1 on. Row 0 is out of vocabulary."""

    component_ids: pa.Array
    attribute_vocabulary: FeatureVocabulary
    user_ids: pa.Array
    signed_in_mask: np.ndarray  # for each of user_ids; only these are exported
    # For each of component_ids, then each vocabulary entry.
    people_counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))


def initialize_weights(
    vocabularies: EmbeddingVocabularies, settings: TrainingSettings, rng: np.random.Generator
) -> Weights:
    dimensions = settings.dimensions

    ages = np.arange(1, settings.history_length + 1, dtype=np.float32)
    directed = settings.directed and settings.history_length > 0
    vectors = {
        "own": _sample_embeddings(len(vocabularies.component_ids) + 1, dimensions, rng),
        "offsets": np.zeros((len(vocabularies.component_ids) + 1, dimensions), np.float32),
        "attributes": np.zeros(
            (len(vocabularies.attribute_vocabulary) + 1, dimensions), np.float32
        ),
        "recency": ages[:, None] ** -_INITIAL_RECENCY_EXPONENT,
        "projection": np.eye(dimensions if directed else 0, dimensions, dtype=np.float32),
        "users": _sample_embeddings(len(vocabularies.user_ids) + 1, dimensions, rng),
    }
    return {name: _create_table(table) for name, table in vectors.items()}


def _sample_embeddings(row_count: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    vectors = rng.standard_normal((row_count, dimensions), np.float32)
    vectors *= _INITIAL_NORM / dimensions**0.5
    return vectors


def _create_table(vectors: np.ndarray) -> Table:
    return Table(vectors, np.full(len(vectors), _INITIAL_ACCUMULATOR, np.float32))


def warm_start_weights(
    previous: ModelWeights,
    vocabularies: EmbeddingVocabularies,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> Weights:
    """Initialize each item, attribute value and user from its embedding in `previous`.

    An item or value that was out of vocabulary starts from row 0, with a reset accumulator.
    """
    id_indices = np.append(0, previous.find_id_embedding_indices(vocabularies.component_ids))
    attribute_indices = np.append(
        0, find_one_based_indices(vocabularies.attribute_vocabulary.keys, previous.vocabulary.keys)
    )
    source_indices = {"own": id_indices, "offsets": id_indices, "attributes": attribute_indices}
    arrays = previous.get_arrays()
    offsets = np.cumsum([len(arrays[name]) for name in SHARED_WEIGHT_NAMES])
    accumulators = dict(
        zip(SHARED_WEIGHT_NAMES, np.split(previous.accumulators, offsets), strict=False)
    )

    def copy_table(name: str) -> Table:
        indices = source_indices.get(name, np.arange(len(arrays[name])))
        vectors = arrays[name].take(indices, axis=0).astype(np.float32, copy=False)
        squares = accumulators[name][indices]
        if name in source_indices:
            squares[1:][indices[1:] == 0] = _INITIAL_ACCUMULATOR
        return Table(vectors[:, None] if name == "recency" else vectors, squares)

    tables = map_in_threads(copy_table, SHARED_WEIGHT_NAMES)
    users = _sample_embeddings(len(vocabularies.user_ids) + 1, settings.dimensions, rng)
    user_indices = find_one_based_indices(vocabularies.user_ids, previous.user_ids)
    users[1:][user_indices > 0] = previous.user_embeddings[user_indices[user_indices > 0] - 1]
    return dict(zip(SHARED_WEIGHT_NAMES, tables, strict=True), users=_create_table(users))


def pack_model_weights(
    weights: Weights, vocabularies: EmbeddingVocabularies, provenance: Provenance
) -> ModelWeights:
    user_indices = np.flatnonzero(vocabularies.signed_in_mask)
    id_embeddings, context_embeddings = map_in_threads(
        lambda name: weights[name].vectors.astype(np.float16), ("own", "offsets")
    )
    return ModelWeights(
        component_ids=vocabularies.component_ids,
        vocabulary=vocabularies.attribute_vocabulary,
        id_embeddings=id_embeddings,
        context_embeddings=context_embeddings,
        attribute_embeddings=weights["attributes"].vectors,
        recency_weights=weights["recency"].vectors[:, 0],
        projection=weights["projection"].vectors,
        user_ids=vocabularies.user_ids.take(user_indices),
        user_embeddings=weights["users"].vectors[user_indices + 1],
        accumulators=np.concatenate([weights[name].squares for name in SHARED_WEIGHT_NAMES]),
        provenance=provenance,
        people_counts=vocabularies.people_counts,
    )
