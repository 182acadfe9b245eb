"""Orders the equal matches of a search: by history, by earlier choices, then by popularity.

A search can have millions of equal matches, so only a head of each tier is personalized. The head
does not depend on `k` or `offset`, which makes the order total and keeps pages consistent.
"""

from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pyroaring import BitMap

from ..catalogue.search.bitmaps import to_array, to_bitmap
from ..catalogue.search.index import SearchIndex
from ..core.item_indices import CatalogueRows, ItemRows
from .model.popularity import Popularity
from .query import Query

_HEAD_SIZE = 512  # a tier's most popular matches, which are scored against the history
_NEAREST_COUNT = 100  # the history's nearest parts join the head of their tier
_MAX_RANKED_COUNT = 1 << 11  # a larger set is first intersected with the most popular parts
_PREFIX_GROWTH_FACTOR = 8
_COSINE_DECIMALS = 5  # so that rounding error does not order the parts that share a vector

# The documents of the most popular parts, by how many they are.
_popular_documents: WeakKeyDictionary[
    Popularity, WeakKeyDictionary[SearchIndex, dict[int, BitMap]]
] = WeakKeyDictionary()


class Head(NamedTuple):
    """The documents of a tier that precede the others, and their `order` for the visitor."""

    documents: BitMap
    order: list[int]


class _Scores(NamedTuple):
    """Scores for a few ascending `rows`. Any other row scores 0."""

    rows: np.ndarray = np.empty(0, np.int32)
    scores: np.ndarray = np.empty(0, np.float32)

    def get_scores(self, rows: np.ndarray) -> np.ndarray:
        if not len(self.rows):
            return np.zeros(len(rows), np.float32)
        indices = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        return self.scores[indices] * (self.rows[indices] == rows)


class SearchOrder:
    def __init__(self, query: Query, index: SearchIndex) -> None:
        self._query, self._index, self._bundle = query, index, query.bundle
        self.choices = self.coviews = _Scores()
        personal_rows = []
        if (bundle := query.bundle) and not query.is_popularity_only:
            self.choices = _Scores(*bundle.search_choices.find_choices(query.instance.query or ""))
            personal_rows.append(self.choices.rows)
            if query.vector is not None:
                personal_rows.append(bundle.index.search_top_k(query.vector, _NEAREST_COUNT)[0])
                personal_rows.append(np.array(query.history_rows, np.int32))
            if query.vector is not None and len(query.viewed_indices):
                neighbours, scores = bundle.coviews.score_history(query.viewed_indices)
                order = neighbours.argsort()
                self.coviews = _Scores(bundle.get_viewed_rows(neighbours)[order], scores[order])
                personal_rows.append(self.coviews.rows)
        self._personal = BitMap()
        if sum(map(len, personal_rows)):
            self._personal = self.find_documents(ItemRows(np.concatenate(personal_rows)))

    def find_documents(self, rows: ItemRows) -> BitMap:
        """The documents of the active `rows`."""
        catalogue = self._query.catalogue
        active_rows = catalogue.to_catalogue_rows(ItemRows(rows[catalogue.is_active(rows)]))
        return to_bitmap(self._index.get_documents(CatalogueRows(active_rows)))

    def get_rows(self, documents: np.ndarray) -> ItemRows:
        return self._query.catalogue.to_item_rows(self._index.get_rows(documents))

    def select_head(self, tier: BitMap) -> Head:
        documents = tier & self._personal
        if self._query.vector is not None:
            is_small = len(tier) <= _HEAD_SIZE
            documents |= tier if is_small else BitMap(self._list_popular(tier, _HEAD_SIZE))
        return Head(documents, self._sort_head(documents) if documents else [])

    def list_first(self, documents: BitMap, head: Head, count: int) -> list[int]:
        """The first `count` of `documents`, which are a subset of the tier of `head`."""
        first = list(islice(filter(documents.__contains__, head.order), count))
        if len(first) == min(count, len(documents)):
            return first
        remainder = documents - head.documents if first else documents
        return first + self._list_popular(remainder, count - len(first))

    def _sort_head(self, head: BitMap) -> list[int]:
        bundle, vector = self._query.require_bundle(), self._query.vector
        documents = np.array(self._index.list_in_default_order(head, len(head)))
        rows = self.get_rows(documents)
        keys = [bundle.popularity.get_ranks(rows), -self.choices.get_scores(rows)]
        if vector is not None:
            cosines = bundle.score_items(vector, rows).round(_COSINE_DECIMALS)
            keys.append(-(cosines + self.coviews.get_scores(rows)))
        return documents[np.lexsort(keys)].tolist()

    def _list_popular(self, documents: BitMap, count: int) -> list[int]:
        """The first `count` of `documents` by popularity, and then in the default order."""
        viewed = (
            self._list_viewed(self._bundle.popularity, documents, count) if self._bundle else []
        )
        if len(viewed) == count:
            return viewed
        unviewed = documents - BitMap(viewed) if viewed else documents
        return viewed + self._index.list_in_default_order(unviewed, count - len(viewed))

    def _list_viewed(self, popularity: Popularity, documents: BitMap, count: int) -> list[int]:
        """The `count` most viewed of `documents`, or all that were viewed."""
        candidates, size = documents, _MAX_RANKED_COUNT
        while len(documents) > _MAX_RANKED_COUNT:
            candidates = documents & self._get_popular_documents(popularity, size)
            if len(candidates) >= count or size >= len(popularity.rows):
                break
            size *= _PREFIX_GROWTH_FACTOR
        array = to_array(candidates)
        ranks = popularity.get_ranks(self.get_rows(array))
        order = ranks.argsort()[:count]
        return array[order[ranks[order] < len(popularity.rows)]].tolist()

    def _get_popular_documents(self, popularity: Popularity, size: int) -> BitMap:
        by_index = _popular_documents.setdefault(popularity, WeakKeyDictionary())
        by_size = by_index.setdefault(self._index, {})
        if size not in by_size:
            by_size[size] = self.find_documents(ItemRows(popularity.rows[:size]))
        return by_size[size]
