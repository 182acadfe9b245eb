"""Retrieval by search text: stronger matches first, or the order of `sort`."""

from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap

from ...catalogue.field_index import MISSING_CODE
from ...catalogue.filters import ItemFilter, Predicate
from ...catalogue.request_values import RequestError
from ...catalogue.response_types import Reason
from ...catalogue.search.bitmaps import to_array, to_bitmap, union_bitmaps
from ...catalogue.search.sorting import NumberOrder, SortOrder
from ...core.item_indices import ItemRow, ItemRows
from ..api import Prediction
from ..candidates import Candidates
from ..query import Query, RequestKind
from ..search_order import Head, SearchOrder
from .base import PrimaryRetriever

_ScoredDocuments = list[tuple[int, float]]


class SearchRetriever(PrimaryRetriever):
    source = "search"

    def __init__(self, query: Query) -> None:
        super().__init__(query)
        catalogue, instance = query.catalogue, query.instance
        if catalogue.search_index is None:
            raise RequestError("The catalogue has no search index; build it with `partrec run`.")
        self._index = index = catalogue.search_index
        self._text_matches = index.match_text(instance.query or "")
        self._tiers = self._text_matches.tiers
        self._order = order = SearchOrder(query, index)
        matches = index.filter_documents(self._text_matches.documents, query.predicates)
        if query.excluded_rows:
            matches = matches - order.find_documents(ItemRows(np.array([*query.excluded_rows])))
        self._matches = matches
        self._heads: dict[int, Head] = {}  # by tier index

    @staticmethod
    def supports_query(query: Query) -> bool:
        return query.kind is RequestKind.SEARCH

    def retrieve(self, count: int, item_filter: ItemFilter | None) -> Candidates:
        predicates = item_filter.predicates if item_filter else []
        documents = self._index.filter_documents(
            self._matches, [x for x in predicates if x not in self._query.predicates]
        )
        if isinstance(sort := self._query.sort, NumberOrder):
            results = self._list_by_number(sort, documents, count)
        elif sort:
            results = self._list_sorted(sort, documents, count)
        else:
            results = self._list_strongest(documents, count)
        rows = self._order.get_rows(np.array([document for document, _ in results], np.int32))
        return Candidates.from_arrays(self.source, rows, np.array([score for _, score in results]))

    def annotate_prediction(self, prediction: Prediction, rows: list[ItemRow]) -> None:
        prediction.total = len(self._matches)
        prediction.interpretation = self._text_matches.interpretation
        if facets := self._query.facets:
            prediction.facets = {
                name: facet.list_values(self._index.count_codes(facet, self._matches))
                for name, facet in facets.items()
            }
        if self._query.instance.explain:
            for component, row in zip(prediction.components, rows, strict=True):
                component.why = self._explain_result(ItemRows(np.array([row], np.int32)))

    def _list_strongest(self, documents: BitMap, count: int) -> _ScoredDocuments:
        results: _ScoredDocuments = []
        for index, (score, _) in enumerate(self._tiers):
            if len(results) == count:
                break
            if members := self._intersect_tier(index, documents):
                first = self._order.list_first(members, self._get_head(index), count - len(results))
                results += [(document, score) for document in first]
        return results

    def _intersect_tier(self, index: int, documents: BitMap) -> BitMap:
        tier = self._tiers[index].documents
        return tier if documents is self._text_matches.documents else tier & documents

    def _get_head(self, tier_index: int) -> Head:
        if tier_index not in self._heads:
            tier = self._intersect_tier(tier_index, self._matches)
            self._heads[tier_index] = self._order.select_head(tier)
        return self._heads[tier_index]

    def _list_by_number(self, sort: NumberOrder, documents: BitMap, count: int) -> _ScoredDocuments:
        return [
            (document, self._tiers[self._find_tier_index(document)].score)
            for document in self._index.list_by_number(
                documents, count, is_descending=sort.is_descending
            )
        ]

    def _find_tier_index(self, document: int) -> int:
        return next(index for index, tier in enumerate(self._tiers) if document in tier.documents)

    def _list_sorted(self, sort: SortOrder, documents: BitMap, count: int) -> _ScoredDocuments:
        results: _ScoredDocuments = []
        for chunk, has_one_value in self._split_in_sort_order(sort, documents):
            remaining_count = count - len(results)
            if has_one_value:
                results += self._list_strongest(chunk, remaining_count)
            elif chunk:
                results += self._sort_chunk(sort, chunk, remaining_count)
            if len(results) == count:
                break
        return results

    def _split_in_sort_order(
        self, sort: SortOrder, documents: BitMap
    ) -> Iterator[tuple[BitMap, bool]]:
        """Among many matches the first few values fill a page, so the rest need not be read."""
        chunks = []
        for codes in sort.list_code_chunks(len(documents)):
            chunks.append(self._index.filter_documents(documents, [Predicate(sort.field, [codes])]))
            yield chunks[-1], len(codes) == 1
        remainder = documents - union_bitmaps(chunks)
        has_value = Predicate(sort.field, [range(MISSING_CODE + 1, sort.field.code_count)])
        yield (last_chunk := self._index.filter_documents(remainder, [has_value])), False
        yield remainder - last_chunk, True

    def _sort_chunk(self, sort: SortOrder, chunk: BitMap, count: int) -> _ScoredDocuments:
        documents = to_array(chunk)
        keys = sort.compute_keys(self._index.get_rows(documents))
        count = min(count, len(keys))
        last_key = np.partition(keys, count - 1)[count - 1]
        leading = to_bitmap(documents[keys < last_key])
        results = self._list_strongest(leading, len(leading))
        results.sort(key=lambda result: keys.item(documents.searchsorted(np.int32(result[0]))))
        tied = to_bitmap(documents[keys == last_key])
        return results + self._list_strongest(tied, count - len(results))

    def _explain_result(self, rows: ItemRows) -> Reason:
        """How the one part of `rows` matches, and the first signal that orders it."""
        query, order = self._query, self._order
        document = order.find_documents(rows).min()
        clauses = [", ".join(self._text_matches.describe_match(document)) or "every part matches"]
        tier_index = self._find_tier_index(document)
        is_chosen = False
        if sort_text := query.instance.sort:
            clauses.append(f"sorted by {sort_text.removeprefix('-')}")
        elif order.coviews.get_scores(rows).item():
            clauses.append("often viewed with a part in the history")
        elif query.vector is not None and document in self._get_head(tier_index).documents:
            clauses.append("equal matches are ordered by the history")
        elif is_chosen := bool(order.choices.get_scores(rows).item()):
            clauses.append("chosen by others after this search")
        elif query.bundle and query.bundle.popularity.get_fractions(rows).item():
            clauses.append("equal matches are ordered by views")
        text = "; ".join(clauses)
        return Reason(
            "chosen_after_search" if is_chosen else "text_match", text[0].upper() + text[1:]
        )
