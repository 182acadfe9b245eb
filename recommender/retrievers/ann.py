"""Retrieval by the inner product of the query vector and the item vectors."""

from ...catalogue.filters import ItemFilter
from ..candidates import Candidates
from ..query import Query
from .base import Retriever


class AnnRetriever(Retriever):
    source = "ann"

    @staticmethod
    def supports_query(query: Query) -> bool:
        return query.vector is not None and query.accepts_model_candidates

    def retrieve(self, count: int, item_filter: ItemFilter | None) -> Candidates:
        query = self._query
        assert query.vector is not None
        rows, scores = query.require_bundle().index.search_top_k(
            query.vector, count, item_filter, query.precomputed_scores
        )
        return Candidates.from_arrays(self.source, rows, scores)
