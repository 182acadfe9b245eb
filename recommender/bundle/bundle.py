"""A serving bundle: a directory with all the data that predictions need, and no executable code."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...catalogue.item_store import ItemStore
from ...catalogue.served_catalogue import ServedCatalogue
from ...core.item_indices import IdEmbeddingIndices, ItemRow, ItemRows, ViewedIndices
from ...core.mmap_arrays import load_array
from ...core.pseudonyms import Key
from ..ann.index import AnnIndex
from ..model.choice_table import (
    COMPARISONS_DIRECTORY,
    SEARCH_CHOICES_DIRECTORY,
    ChoiceTable,
    SearchChoices,
)
from ..model.coviews import CoViewArray, CoViews
from ..model.embeddings import ModelWeights
from ..model.popularity import Popularity
from ..model.user_histories import UserHistories
from .manifest import BundleInfo, BundleManifest

ITEMS_DIRECTORY, WEIGHTS_DIRECTORY, INDEX_DIRECTORY = "parts", "factors", "index"
COVIEWS_DIRECTORY, POPULARITY_DIRECTORY, USERS_DIRECTORY = "coviews", "popularity", "users"


@dataclass(frozen=True)
class Bundle:
    """Items are addressed by ItemRows, except in `coviews`, which uses ViewedIndices."""

    info: BundleInfo
    items: ItemStore
    weights: ModelWeights
    index: AnnIndex
    viewed_rows: ItemRows  # ascending; maps ViewedIndices to ItemRows
    coviews: CoViews
    popularity: Popularity
    users: UserHistories
    comparisons: ChoiceTable
    search_choices: SearchChoices
    catalogue: ServedCatalogue
    serves_users: bool = True  # false once `users` may contain an erased user

    @classmethod
    def load(
        cls, directory: Path, key: Key | None, newer_catalogue: Path | None = None
    ) -> "Bundle":
        """Verify `key` and the checksums, then memory-map every file."""
        manifest = BundleManifest.read(str(directory))
        manifest.require_key(key)
        manifest.verify(directory)
        items = ItemStore(directory / ITEMS_DIRECTORY)
        weights = ModelWeights.load(directory / WEIGHTS_DIRECTORY)
        return cls(
            manifest.info,
            items,
            weights,
            AnnIndex(directory / INDEX_DIRECTORY, weights),
            ItemRows(load_array(directory / COVIEWS_DIRECTORY, CoViewArray.VIEWED_ROWS)),
            CoViews.load(directory / COVIEWS_DIRECTORY),
            Popularity(directory / POPULARITY_DIRECTORY),
            UserHistories(directory / USERS_DIRECTORY),
            ChoiceTable.load(directory / COMPARISONS_DIRECTORY),
            SearchChoices(directory / SEARCH_CHOICES_DIRECTORY, key),
            ServedCatalogue.load(newer_catalogue, items)
            if newer_catalogue
            else ServedCatalogue(directory / ITEMS_DIRECTORY, manifest.catalogue_version, items),
        )

    def get_embedding_indices(self, rows: list[ItemRow]) -> tuple[IdEmbeddingIndices, np.ndarray]:
        """The items' id embedding indices [rows] and attribute indices [rows, features]."""
        unique_vectors = self.index.unique_vectors
        return unique_vectors.get_embedding_indices(unique_vectors.get_vector_indices(rows))

    def score_items(self, query_vector: np.ndarray, rows: ItemRows) -> np.ndarray:
        """The cosines of any served `rows`. An item that the bundle lacks scores 0."""
        is_indexed = rows < len(self.items.ids.strings)
        return self.index.score_items(query_vector, ItemRows(rows * is_indexed)) * is_indexed

    def get_viewed_rows(self, indices: ViewedIndices) -> ItemRows:
        return ItemRows(self.viewed_rows.take(indices))

    def find_viewed_indices(self, rows: list[ItemRow]) -> ViewedIndices:
        """The indices of `rows` in the co-view matrix, in order. Absent items are omitted."""
        keys = np.array(rows if len(self.viewed_rows) else [], self.viewed_rows.dtype)
        indices = self.viewed_rows.searchsorted(keys)
        return ViewedIndices(indices[self.viewed_rows.take(indices, mode="clip") == keys])
