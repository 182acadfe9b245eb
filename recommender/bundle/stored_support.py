"""The support counts of a stored bundle: lower bounds on the distinct people of each entry.

Format 1 did not record them, so for it they are estimated from the stored user histories and the
popularity table.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.examples import Histories
from ...core.item_indices import ComponentIndices, ItemRows
from ...core.sum_table import join_keys
from ..ann.index import UNIQUE_VECTORS_DIRECTORY
from ..ann.unique_vectors import UniqueVectors
from ..model.counting import PAIRS, count_histories
from ..model.coviews import CoViewArray, CoViews
from ..model.embeddings import COMPONENT_IDS_TABLE, PEOPLE_COUNTS_ARRAY, VOCABULARY_TABLE
from ..model.popularity import PopularityArray
from ..model.support import count_attribute_people, count_people
from ..model.user_histories import UserArray
from .bundle import (
    COVIEWS_DIRECTORY,
    INDEX_DIRECTORY,
    POPULARITY_DIRECTORY,
    USERS_DIRECTORY,
    WEIGHTS_DIRECTORY,
)
from .editor import BundleEditor

_DEFAULT_MIN_PEOPLE = 2  # for a bundle that was built without a minimum
_ROUNDING_MARGIN = 1e-3  # popularity fractions are float32


@dataclass(frozen=True)
class StoredSupport:
    min_people: int
    viewed_rows: ItemRows
    viewed_people: np.ndarray  # for each of `viewed_rows`
    coviews: CoViews  # with `pair_people`
    unique_vectors: UniqueVectors
    id_people: np.ndarray  # by id embedding index; entry 0 is unused
    value_people: np.ndarray  # by attribute index; entry 0 is unused


def read_support(editor: BundleEditor) -> StoredSupport:
    read_coview_array = partial(editor.read_array, COVIEWS_DIRECTORY)
    viewed_rows = ItemRows(read_coview_array(CoViewArray.VIEWED_ROWS))
    coviews = CoViews.assemble(read_coview_array)
    if editor.has_array(COVIEWS_DIRECTORY, CoViewArray.DIRECTED_COUNTS):
        coviews = replace(coviews, directed_counts=read_coview_array(CoViewArray.DIRECTED_COUNTS))
    unique_vectors = UniqueVectors.assemble(
        partial(editor.read_array, f"{INDEX_DIRECTORY}/{UNIQUE_VECTORS_DIRECTORY}")
    )
    min_people = _DEFAULT_MIN_PEOPLE
    if editor.has_array(COVIEWS_DIRECTORY, CoViewArray.MIN_PEOPLE):
        min_people = read_coview_array(CoViewArray.MIN_PEOPLE).item()
    if editor.has_array(COVIEWS_DIRECTORY, CoViewArray.PAIR_PEOPLE):
        viewed_people = read_coview_array(CoViewArray.VIEWED_PEOPLE)
        pair_people = read_coview_array(CoViewArray.PAIR_PEOPLE)
    else:
        item_count = len(unique_vectors.item_vector_indices)
        viewed_people = _estimate_item_people(editor, item_count)[viewed_rows]
        pair_people = _estimate_pair_people(editor, coviews, viewed_rows)
    return StoredSupport(
        min_people,
        viewed_rows,
        viewed_people,
        replace(coviews, pair_people=pair_people),
        unique_vectors,
        *_read_embedding_people(editor, unique_vectors, viewed_rows, viewed_people),
    )


def _read_embedding_people(
    editor: BundleEditor,
    unique_vectors: UniqueVectors,
    viewed_rows: ItemRows,
    viewed_people: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`id_people` and `value_people` of StoredSupport."""
    id_count = len(editor.read_table(WEIGHTS_DIRECTORY, COMPONENT_IDS_TABLE))
    value_count = len(editor.read_table(WEIGHTS_DIRECTORY, VOCABULARY_TABLE))
    has_counts = editor.has_array(WEIGHTS_DIRECTORY, PEOPLE_COUNTS_ARRAY)
    if has_counts and len(counts := editor.read_array(WEIGHTS_DIRECTORY, PEOPLE_COUNTS_ARRAY)):
        return np.insert(counts[:id_count], 0, 0), np.insert(counts[id_count:], 0, 0)
    id_indices, attribute_indices = unique_vectors.get_embedding_indices(
        unique_vectors.get_vector_indices(viewed_rows)
    )
    id_people = np.zeros(id_count + 1, np.int32)
    id_people[id_indices] = viewed_people
    users, rows = _read_user_views(editor)
    value_people = count_attribute_people(
        users,
        unique_vectors.get_vector_indices(rows),
        unique_vectors.attribute_indices,
        value_count + 1,
    )
    np.maximum.at(value_people, attribute_indices, viewed_people[:, None])
    return id_people, value_people


def _read_user_views(editor: BundleEditor) -> tuple[np.ndarray, ItemRows]:
    """The user index and the item row of each stored view."""
    lengths = np.diff(editor.read_array(USERS_DIRECTORY, UserArray.OFFSETS))
    rows = ItemRows(editor.read_array(USERS_DIRECTORY, UserArray.ITEM_ROWS))
    return np.arange(len(lengths)).repeat(lengths), rows


def _estimate_item_people(editor: BundleEditor, item_count: int) -> np.ndarray:
    """By item row. The smallest popularity fraction corresponds to at least one visitor."""
    counts = count_people(*_read_user_views(editor), item_count)
    rows = editor.read_array(POPULARITY_DIRECTORY, PopularityArray.ROWS)
    fractions = editor.read_array(POPULARITY_DIRECTORY, PopularityArray.FRACTIONS)[:-1]
    visitor_counts = fractions / fractions.min(initial=1) + _ROUNDING_MARGIN
    counts[rows] = np.maximum(counts[rows], visitor_counts.astype(np.int32))
    return counts


def _estimate_pair_people(
    editor: BundleEditor, coviews: CoViews, viewed_rows: ItemRows
) -> np.ndarray:
    """A pair's similarity does not determine its visitor count, so only stored users count."""
    offsets = editor.read_array(USERS_DIRECTORY, UserArray.OFFSETS)
    rows = ComponentIndices(editor.read_array(USERS_DIRECTORY, UserArray.ITEM_ROWS))
    zeros = np.zeros(len(rows), np.int64)
    histories = Histories(offsets, rows, times=zeros, split_indices=zeros)
    pairs = count_histories(histories, np.arange(len(offsets) - 1))[PAIRS]
    sources, targets = viewed_rows[coviews.get_sources()], viewed_rows[coviews.neighbour_indices]
    keys = join_keys(np.minimum(sources, targets), np.maximum(sources, targets))
    return pairs.get_values("people", keys)
