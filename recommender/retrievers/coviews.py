"""Retrieval of the co-view neighbours of a history, or of the `viewed_with` item.

    history:      score = inner product with the query vector + recency-weighted similarities
    viewed_with:  score = 1 + similarity, which ranks every neighbour above every ANN result

Both exceed the item's ANN score, so the overall top k lie in the union of the two sources' top k.
"""

from ...catalogue.filters import ItemFilter
from ...core.item_indices import ItemRows
from ...core.top_k import select_top_k
from ..candidates import Candidates
from ..query import Query
from ..reranking import score_coviewed_items
from .base import Retriever

_MAX_COSINE = 1


class CoViewRetriever(Retriever):
    source = "coviews"

    def __init__(self, query: Query) -> None:
        super().__init__(query)
        bundle = query.require_bundle()
        if query.instance.viewed_with:
            neighbours, similarities = bundle.coviews.get_neighbours(query.viewed_indices[0])
            rows, scores = bundle.get_viewed_rows(neighbours), similarities + _MAX_COSINE
        else:
            rows, scores = score_coviewed_items(query)
        positions = bundle.catalogue.is_active(rows).nonzero()[0]
        if len(positions) < len(rows):
            rows, scores = ItemRows(rows[positions]), scores[positions]
        self._rows, self._scores = rows, scores

    @staticmethod
    def supports_query(query: Query) -> bool:
        return (
            len(query.viewed_indices) > 0
            and query.accepts_model_candidates
            and not query.instance.similar_to
        )

    def retrieve(self, count: int, item_filter: ItemFilter | None) -> Candidates:
        rows, scores = self._rows, self._scores
        if item_filter is not None:
            positions = item_filter.find_matches(rows)
            rows, scores = ItemRows(rows[positions]), scores[positions]
        if not len(rows):
            return Candidates([], {})
        return Candidates.from_arrays(self.source, *select_top_k(rows, scores, count))
