"""Copies a bundle without the erased people's histories or the entries that depend on them.

Each erased history is subtracted from the support count of every co-view pair, popularity entry,
comparison, search choice, id embedding and attribute embedding that it may have contributed to.
Entries that fall below the bundle's minimum are removed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from ...catalogue.item_store import IDS_INDEX
from ...core.arrays import concatenate_ranges
from ...core.item_indices import IdEmbeddingIndices, ItemRows
from ..ann.builder import write_quantized_codes
from ..ann.index import (
    INVERTED_LISTS_DIRECTORY,
    QUANTIZED_CODES_DIRECTORY,
    UNIQUE_VECTORS_DIRECTORY,
    VECTORS_ARRAY,
    VECTORS_DIRECTORY,
)
from ..ann.ivf import CELL_OFFSETS_ARRAY
from ..ann.kmeans import map_batches
from ..ann.quantization import CENTROIDS_ARRAY
from ..ann.unique_vectors import UniqueVectorArray, UniqueVectors
from ..model.coviews import CoViewArray
from ..model.embeddings import (
    PEOPLE_COUNTS_ARRAY,
    PROVENANCE_FILE,
    USER_IDS_TABLE,
    ModelWeights,
    Provenance,
    number_selected_rows,
)
from ..model.features import find_one_based_indices
from ..model.popularity import PopularityArray, build_popularity_arrays
from .bundle import (
    COVIEWS_DIRECTORY,
    INDEX_DIRECTORY,
    ITEMS_DIRECTORY,
    POPULARITY_DIRECTORY,
    WEIGHTS_DIRECTORY,
)
from .editor import BundleEditor
from .signal_erasure import subtract_from_choice_tables
from .stored_support import StoredSupport, read_support
from .stored_users import remove_users


def copy_bundle_without_users(
    pseudonyms: list[str],
    source_uri: str,
    target_uri: str,
    anonymous_visits: Sequence[Sequence[str]] = (),
) -> int | None:
    """Return the number of stored histories removed, or None if nothing had to be written.

    `anonymous_visits` has the component ids of each erased session without a user id. Raises
    BundleError if a file that the erasure must read is corrupt.
    """
    editor = BundleEditor(source_uri, target_uri)
    users = remove_users(editor, pseudonyms)
    visits = _find_item_rows(editor, anonymous_visits)
    weights = None
    if histories := [user.viewed_rows for user in users] + visits:
        support = read_support(editor)
        compared_rows = [user.compared_rows for user in users] + visits
        subtract_from_choice_tables(editor, histories, compared_rows, support.min_people)
        _subtract_from_interaction_tables(editor, support, histories)
        weights = _subtract_from_embeddings(editor, support, histories)
    if _is_in(editor.read_table(WEIGHTS_DIRECTORY, USER_IDS_TABLE)["id"], pseudonyms).any():
        weights = weights or _read_weights(editor)
    if weights is not None:
        weights = weights.remove_users(pseudonyms)
        editor.write_arrays(WEIGHTS_DIRECTORY, weights.get_arrays())
        editor.write_tables(WEIGHTS_DIRECTORY, weights.get_tables())
    if not editor.is_modified:
        return None
    editor.commit()
    return len(users)


def _is_in(ids: pa.Array, selected_ids: Sequence[str]) -> np.ndarray:
    return find_one_based_indices(ids, pa.array(selected_ids, ids.type)) > 0


def _find_item_rows(editor: BundleEditor, visits: Sequence[Sequence[str]]) -> list[ItemRows]:
    """The rows of each visit's items. Visits with no item in the bundle are omitted."""
    if not visits:
        return []
    ids = editor.read_strings(ITEMS_DIRECTORY, IDS_INDEX)
    rows = np.flatnonzero(_is_in(ids, [item for visit in visits for item in visit]))
    visited_ids = ids.take(rows)
    histories = (ItemRows(rows[_is_in(visited_ids, visit)]) for visit in visits)
    return [history for history in histories if len(history)]


def _subtract_histories(
    counts: np.ndarray, histories: Iterable[np.ndarray], min_people: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the new `counts` and a keep mask. Each history contains indices into `counts`.

    Entries outside the histories are always retained, because format 1 underestimates counts.
    """
    new_counts = counts.copy()
    for indices in histories:
        new_counts[indices] -= 1  # once per distinct index
    return new_counts.clip(0), (new_counts == counts) | (new_counts >= min_people)


def _subtract_from_interaction_tables(
    editor: BundleEditor, support: StoredSupport, histories: list[ItemRows]
) -> None:
    viewed_rows, coviews = support.viewed_rows, support.coviews
    viewed_indices = [np.flatnonzero(np.isin(viewed_rows, history)) for history in histories]

    def find_pairs(indices: np.ndarray) -> np.ndarray:
        pairs = concatenate_ranges(coviews.offsets[indices], coviews.offsets[indices + 1])
        return pairs[np.isin(coviews.neighbour_indices[pairs], indices)]

    viewed_people, item_mask = _subtract_histories(
        support.viewed_people, viewed_indices, support.min_people
    )
    pair_people, pair_mask = _subtract_histories(
        coviews.pair_people, map(find_pairs, viewed_indices), support.min_people
    )
    coviews = replace(coviews, pair_people=pair_people).select_items(item_mask, pair_mask)
    editor.write_arrays(
        COVIEWS_DIRECTORY,
        {
            **coviews.get_arrays(),
            CoViewArray.VIEWED_ROWS: viewed_rows[item_mask],
            CoViewArray.VIEWED_PEOPLE: viewed_people[item_mask],
        },
    )
    if not item_mask.all():
        read_array = partial(editor.read_array, POPULARITY_DIRECTORY)
        rows = read_array(PopularityArray.ROWS)
        keep_mask = np.isin(rows, viewed_rows[item_mask])
        arrays = build_popularity_arrays(
            ItemRows(rows[keep_mask]),
            read_array(PopularityArray.FRACTIONS)[:-1][keep_mask],
            len(read_array(PopularityArray.RANKS)),
        )
        editor.write_arrays(POPULARITY_DIRECTORY, arrays)


def _subtract_from_embeddings(
    editor: BundleEditor, support: StoredSupport, histories: list[ItemRows]
) -> ModelWeights | None:
    """Update the counts and the index. Return the new weights if embeddings were removed."""
    unique_vectors = support.unique_vectors
    id_histories, attribute_histories = zip(
        *map(
            unique_vectors.get_embedding_indices, map(unique_vectors.get_vector_indices, histories)
        ),
        strict=True,
    )
    id_people, id_mask = _subtract_histories(support.id_people, id_histories, support.min_people)
    value_people, value_mask = _subtract_histories(
        support.value_people, attribute_histories, support.min_people
    )
    id_mask, value_mask = id_mask[1:], value_mask[1:]
    people_counts = np.append(id_people[1:], value_people[1:])[np.append(id_mask, value_mask)]
    editor.write_arrays(WEIGHTS_DIRECTORY, {PEOPLE_COUNTS_ARRAY: people_counts})
    if id_mask.all() and value_mask.all():
        return None

    def renumber_indices(indices: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.insert(number_selected_rows(mask), 0, 0).astype(indices.dtype)[indices]

    weights = _read_weights(editor).select_embeddings(id_mask, value_mask)
    id_indices = renumber_indices(unique_vectors.id_embedding_indices, id_mask)
    unique_vectors = replace(
        unique_vectors,
        id_embedding_indices=IdEmbeddingIndices(id_indices),
        attribute_indices=renumber_indices(unique_vectors.attribute_indices, value_mask),
    )
    _rewrite_index(editor, unique_vectors, weights)
    return weights


def _rewrite_index(
    editor: BundleEditor, unique_vectors: UniqueVectors, weights: ModelWeights
) -> None:
    """Stored vectors and quantized codes are copies of the embeddings, so both are recomputed."""
    editor.write_arrays(
        f"{INDEX_DIRECTORY}/{UNIQUE_VECTORS_DIRECTORY}",
        {
            UniqueVectorArray.ID_EMBEDDING_INDICES: unique_vectors.id_embedding_indices,
            UniqueVectorArray.ATTRIBUTE_INDICES: unique_vectors.attribute_indices,
        },
    )
    vectors_directory, lists_directory, codes_directory = (
        f"{INDEX_DIRECTORY}/{name}"
        for name in (VECTORS_DIRECTORY, INVERTED_LISTS_DIRECTORY, QUANTIZED_CODES_DIRECTORY)
    )
    compute_vectors = partial(unique_vectors.compute_vectors, weights)
    if editor.has_array(vectors_directory, VECTORS_ARRAY):
        vectors = np.concatenate(list(map_batches(compute_vectors, unique_vectors.count)))
        editor.write_arrays(vectors_directory, {VECTORS_ARRAY: vectors})
    if editor.has_array(lists_directory, CELL_OFFSETS_ARRAY):
        centroids = editor.read_array(codes_directory, CENTROIDS_ARRAY)
        cell_offsets = editor.read_array(lists_directory, CELL_OFFSETS_ARRAY)
        with editor.open_output_directory(codes_directory) as directory:
            write_quantized_codes(directory, compute_vectors, centroids, cell_offsets)


def _read_weights(editor: BundleEditor) -> ModelWeights:
    provenance_json = editor.read_bytes(f"{WEIGHTS_DIRECTORY}/{PROVENANCE_FILE}")
    return ModelWeights.assemble(
        partial(editor.read_array, WEIGHTS_DIRECTORY),
        partial(editor.read_table, WEIGHTS_DIRECTORY),
        msgspec.json.decode(provenance_json, type=Provenance),
    )
