"""Retrieval for cold-start queries. An item's score is the fraction of visitors who viewed it."""

import numpy as np

from ...catalogue.filters import ItemFilter
from ...core.item_indices import ItemRows
from ...core.recommendation_ids import RequestKind
from ..candidates import Candidates
from ..query import Query
from .base import Retriever


class PopularityRetriever(Retriever):
    source = "popularity"

    @staticmethod
    def supports_query(query: Query) -> bool:
        if query.is_popularity_only and query.anchor_row is not None:
            return query.accepts_model_candidates
        return query.kind is RequestKind.RECOMMENDATION and query.vector is None

    def retrieve(self, count: int, item_filter: ItemFilter | None) -> Candidates:
        if bundle := self._query.bundle:
            rows, scores = bundle.popularity.search_top_k(count, item_filter)
        else:
            rows = _find_first_rows(count, item_filter, self._query.catalogue.active_item_count)
            scores = np.zeros(len(rows))
        return Candidates.from_arrays(self.source, rows, scores)


def _find_first_rows(count: int, item_filter: ItemFilter | None, row_count: int) -> ItemRows:
    if item_filter is None:
        return ItemRows(np.arange(min(count, row_count)))
    # Rows are in hash order, so a prefix of this size should have twice `count` matches.
    prefix_size = 2 * count * row_count // max(item_filter.max_match_count, 1)
    if prefix_size < item_filter.max_match_count:
        rows = item_filter.find_matches(ItemRows(np.arange(prefix_size)))
        if len(rows) >= count:
            return ItemRows(rows[:count])
    return ItemRows(np.sort(item_filter.list_rows())[:count])
