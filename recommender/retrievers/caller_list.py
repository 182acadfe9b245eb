"""Orders the caller's `candidates` as a recommendation with `include_viewed` would."""

import numpy as np

from ...catalogue.filters import ItemFilter
from ...catalogue.search.facets import count_row_codes
from ...core.item_indices import ItemRow, ItemRows
from ..api import Prediction
from ..candidates import Candidates
from ..model.ranker_features import find_matches
from ..query import Query, RequestKind
from ..reranking import rerank_items
from .base import PrimaryRetriever

# A matrix product rounds each row differently, which would break the ties of equal vectors.
_SCORE_DECIMALS = 5


class CallerListRetriever(PrimaryRetriever):
    source = "candidates"

    def __init__(self, query: Query) -> None:
        super().__init__(query)
        rows = ItemRows(np.array(query.candidate_rows, np.int32))
        scores = _score_rows(query, rows)
        keys = [-scores]
        if query.sort:
            keys.append(query.sort.compute_keys(query.catalogue.to_catalogue_rows(rows)))
        order = np.lexsort(keys)  # stable, so ties keep the caller's order
        self._rows, self._scores = ItemRows(rows[order]), scores[order]

    @staticmethod
    def supports_query(query: Query) -> bool:
        return query.kind is RequestKind.SORTING

    def retrieve(self, count: int, item_filter: ItemFilter | None) -> Candidates:
        rows, scores = self._rows, self._scores
        if item_filter is not None:
            positions = item_filter.find_matches(rows)
            rows, scores = ItemRows(rows[positions]), scores[positions]
        return Candidates.from_arrays(self.source, ItemRows(rows[:count]), scores[:count])

    def annotate_prediction(self, prediction: Prediction, rows: list[ItemRow]) -> None:
        """Set `total` and `facets`, which count the candidates that are eligible."""
        query, matches = self._query, self._rows
        if query.predicates and (item_filter := query.catalogue.create_filter(query.predicates)):
            matches = ItemRows(matches[item_filter.find_matches(matches)])
        if query.excluded_rows:
            matches = ItemRows(matches[~np.isin(matches, list(query.excluded_rows))])
        prediction.total = len(matches)
        if query.facets:
            catalogue_rows = query.catalogue.to_catalogue_rows(matches)
            prediction.facets = {
                name: facet.list_values(count_row_codes(facet.field, catalogue_rows))
                for name, facet in query.facets.items()
            }


def _score_rows(query: Query, rows: ItemRows) -> np.ndarray:
    if (bundle := query.bundle) is None:
        return np.zeros(len(rows))
    if query.vector is None:
        return bundle.popularity.get_fractions(rows)
    scores = bundle.score_items(query.vector, rows).astype(np.float64)
    neighbours, coview_scores = bundle.coviews.score_history(query.viewed_indices)
    matched, positions = find_matches(bundle.get_viewed_rows(neighbours), rows)
    scores[matched] += coview_scores[positions]
    if reranked := rerank_items(query, only_rows=rows):
        scores = reranked.compute_tail_scores(scores)
        order = reranked.rows.argsort()
        matched, positions = find_matches(reranked.rows[order], rows)
        scores[matched] = reranked.scores[order[positions]]
    return scores.round(_SCORE_DECIMALS)
