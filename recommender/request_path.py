"""Runs a query through the stages: retrieve, filter, rank, diversify and explain."""

from itertools import islice
from operator import itemgetter

import numpy as np

from ..catalogue.filters import ItemFilter, Predicate
from ..catalogue.response_types import Match
from ..core.item_indices import ItemRow, ItemRows
from .api import Prediction, Source
from .candidates import Candidates
from .diversification import diversify_results
from .explanations import explain_results
from .filtering import remove_excluded, remove_withdrawn
from .query import Query, RequestKind
from .ranking import Ranking, rank_candidates
from .reranking import RerankedItems, rerank_items
from .retrievers import create_model_retrievers, create_primary_retriever
from .retrievers.base import Retriever

# The first attempt retrieves at most this many extra candidates to replace filtered ones. Few
# items of a long history rank near the top, so a second attempt is rare.
_INITIAL_MARGIN = 20


def execute_query(query: Query) -> Prediction:
    instance, catalogue = query.instance, query.catalogue
    search = _CandidateSearch(query)
    if query.diversity_limits:
        ranking = diversify_results(search.search_top_k, query)
    else:
        ranking = search.search_top_k(instance.page_end, query.predicates, query.excluded_rows)
    rows = list(ranking)[instance.offset :]
    components = catalogue.create_components(rows, list(ranking.values())[instance.offset :])
    prediction = Prediction(
        components,
        _get_source(query),
        list(dict.fromkeys(query.unknown_names)),
        query.bundle.info.version if query.bundle else None,
        requirements=query.requirements or None,
    )
    if query.kind in (RequestKind.ALTERNATIVES, RequestKind.SEARCH):
        catalogue.add_details(components, rows)
    if search.primary_retriever:
        search.primary_retriever.annotate_prediction(prediction, rows)
    elif query.kind is RequestKind.ALTERNATIVES:
        for component in components:
            component.match = Match("similar", [])
    if instance.explain:
        unexplained = {row: c for row, c in zip(rows, components, strict=True) if c.why is None}
        for row, reason in zip(unexplained, explain_results(query, [*unexplained]), strict=True):
            unexplained[row].why = reason
    return prediction


def _get_source(query: Query) -> Source:
    if query.kind is RequestKind.SEARCH:
        return "search"
    if query.is_popularity_only:
        return "popular"
    is_for_visitor = query.kind in (RequestKind.RECOMMENDATION, RequestKind.SORTING)
    return "popular" if is_for_visitor and query.vector is None else "model"


class _CandidateSearch:
    """Retrieves, filters and ranks for one query, over-fetching until enough items remain."""

    def __init__(self, query: Query) -> None:
        self._query, self._catalogue = query, query.catalogue
        self.primary_retriever = create_primary_retriever(query)
        self._reranked = rerank_items(query) if query.kind is RequestKind.RECOMMENDATION else None
        self._retrievers: list[Retriever] | None = None

    @property  # Python 3.11's cached_property has one lock for all instances
    def _model_retrievers(self) -> list[Retriever]:
        """Created on first use, since the re-scored items fill most pages."""
        if self._retrievers is None:
            self._retrievers = create_model_retrievers(self._query)
        return self._retrievers

    def search_top_k(
        self, count: int, predicates: list[Predicate], excluded_rows: set[ItemRow]
    ) -> Ranking:
        """The top `count` eligible items, or all of them if there are fewer."""
        count = min(count, self._catalogue.active_item_count)
        if count and self._reranked:
            return self._search_reranked(self._reranked, count, predicates, excluded_rows)
        ranking: Ranking = {}
        if count and self.primary_retriever:
            item_filter = self._catalogue.create_filter(predicates) if predicates else None
            ranking = _search_sources([self.primary_retriever], count, item_filter, excluded_rows)
        if len(ranking) == count or not self._model_retrievers:
            return ranking
        if not ranking:
            return self._search_model(count, predicates, excluded_rows)
        remainder = self._search_model(count - len(ranking), predicates, {*excluded_rows, *ranking})
        max_score = min(ranking.values())
        return ranking | {row: min(score, max_score) for row, score in remainder.items()}

    def _search_reranked(
        self,
        reranked: RerankedItems,
        count: int,
        predicates: list[Predicate],
        excluded_rows: set[ItemRow],
    ) -> Ranking:
        """The eligible re-scored items, then the first stage's order if they are too few."""
        positions = self._catalogue.is_active(reranked.rows).nonzero()[0]
        if predicates and (item_filter := self._catalogue.create_filter(predicates)):
            positions = positions[item_filter.find_matches(ItemRows(reranked.rows[positions]))]
        pairs = zip(
            reranked.rows[positions].tolist(), reranked.scores[positions].tolist(), strict=True
        )
        head = list(islice((pair for pair in pairs if pair[0] not in excluded_rows), count))
        if not (tail_count := count - sum(score > reranked.max_tail_score for _, score in head)):
            return dict(head)
        tail = self._search_model(tail_count, predicates, {*excluded_rows, *reranked.rows.tolist()})
        tail_scores = reranked.compute_tail_scores(np.array(list(tail.values()))).tolist()
        merged = [*head, *zip(tail, tail_scores, strict=True)]
        return dict(sorted(merged, key=itemgetter(1), reverse=True)[:count])

    def _search_model(
        self, count: int, predicates: list[Predicate], excluded_rows: set[ItemRow]
    ) -> Ranking:
        item_filter = self._catalogue.create_filter(predicates)
        if item_filter is not None and not predicates:
            # The filter only masks withdrawn items, which are usually few. Unfiltered retrieval
            # is much faster, so try that first.
            candidates = _retrieve_candidates(self._model_retrievers, count + _INITIAL_MARGIN, None)
            eligible = remove_excluded(remove_withdrawn(candidates, self._catalogue), excluded_rows)
            ranking = _rank_within_margin(eligible, candidates, count, _INITIAL_MARGIN)
            if len(ranking) == count:
                return ranking
        return _search_sources(self._model_retrievers, count, item_filter, excluded_rows)


def _search_sources(
    retrievers: list[Retriever],
    count: int,
    item_filter: ItemFilter | None,
    excluded_rows: set[ItemRow],
) -> Ranking:
    for margin in (min(len(excluded_rows), _INITIAL_MARGIN), len(excluded_rows)):
        candidates = _retrieve_candidates(retrievers, count + margin, item_filter)
        eligible = remove_excluded(candidates, excluded_rows)
        ranking = _rank_within_margin(eligible, candidates, count, margin)
        if len(ranking) == count or len(candidates.rows) < count + margin:
            break
    return ranking


def _retrieve_candidates(
    retrievers: list[Retriever], count: int, item_filter: ItemFilter | None
) -> Candidates:
    return Candidates.merge([retriever.retrieve(count, item_filter) for retriever in retrievers])


def _rank_within_margin(
    eligible: Candidates, retrieved: Candidates, count: int, margin: int
) -> Ranking:
    """The top `count` of `eligible`, restricted to the top `count + margin` of `retrieved`.

    Each retriever stopped at that many items, so an item that was not retrieved may outrank any
    candidate below them.
    """
    ranking = rank_candidates(eligible, count)
    if len(retrieved.rows) - len(eligible.rows) <= margin:
        return ranking
    top_retrieved = rank_candidates(retrieved, count + margin)
    return {row: score for row, score in ranking.items() if row in top_retrieved}
