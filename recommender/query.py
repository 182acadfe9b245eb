"""The first stage: resolves an Instance to rows, predicates and a vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from ..catalogue.field_index import FieldIndex
from ..catalogue.filters import Predicate, parse_filter
from ..catalogue.request_values import RequestError
from ..catalogue.search.facets import Facet
from ..catalogue.search.sorting import NumberOrder, SortOrder
from ..catalogue.served_catalogue import ServedCatalogue
from ..core.item_indices import CatalogueRows, ItemRow, ViewedIndices
from ..core.recommendation_ids import RequestKind
from .ann.index import PrecomputedScores
from .api import Instance
from .bundle.bundle import Bundle
from .model.coviews import RECENCY_WEIGHTS

_NO_VIEWED_INDICES = ViewedIndices(np.empty(0, np.int32))


@dataclass(slots=True)
class Query:
    instance: Instance
    kind: RequestKind
    catalogue: ServedCatalogue
    bundle: Bundle | None  # None before the first model
    is_popularity_only: bool = False  # an experiment's arm: view counts are the only signal
    predicates: list[Predicate] = field(default_factory=list)
    requirements: dict[str, Any] = field(default_factory=dict)  # the user's, among `predicates`
    diversity_limits: list[tuple[FieldIndex, int]] = field(default_factory=list)  # `max_per`
    sort: SortOrder | NumberOrder | None = None
    facets: dict[str, Facet] = field(default_factory=dict)
    excluded_rows: set[ItemRow] = field(default_factory=set)
    unknown_names: list[str] = field(default_factory=list)
    user_pseudonym: str | None = None  # set only if the bundle stores the user's history
    anchor_row: ItemRow | None = None  # of `similar_to` or `viewed_with`, if that part is known
    candidate_rows: list[ItemRow] = field(default_factory=list)  # distinct and active
    viewed_rows: list[ItemRow] = field(default_factory=list)  # the whole history, with repeats
    # The inputs of `vector`: the latest views that the bundle has, oldest first, or the anchor.
    history_rows: list[ItemRow] = field(default_factory=list)
    # Those of `history_rows` that are in the co-view matrix.
    viewed_indices: ViewedIndices = field(default_factory=lambda: _NO_VIEWED_INDICES)
    vector: np.ndarray | None = None  # None if the model has no signal for `history_rows`
    precomputed_scores: PrecomputedScores | None = None

    @property
    def accepts_model_candidates(self) -> bool:
        """False if only the catalogue or the caller may supply the results."""
        if self.kind is RequestKind.ALTERNATIVES:
            return self.instance.min_grade in (None, "similar")
        return self.kind in (RequestKind.RECOMMENDATION, RequestKind.VIEWED_WITH)

    @property
    def scans_embeddings(self) -> bool:
        """Whether the ANN index is the main source, rather than a fallback or unused."""
        if self.kind is RequestKind.ALTERNATIVES and self.catalogue.alternatives:
            return False
        return self.accepts_model_candidates

    def require_bundle(self) -> Bundle:
        """For the stages that run only if there is a `vector`."""
        assert self.bundle is not None
        return self.bundle


def build_query(
    catalogue: ServedCatalogue,
    bundle: Bundle | None,
    instance: Instance,
    pseudonym: str | None,
    application: str | None = None,
    is_popularity_only: bool = False,
) -> Query:
    """Raises RequestError for an invalid instance.

    `pseudonym` is that of `instance.user_id`, and `application` states the user's requirements.
    """
    query = Query(instance, _get_kind(instance), catalogue, bundle, is_popularity_only)
    query.diversity_limits = [
        (catalogue.find_field("max_per", name), limit) for name, limit in instance.max_per.items()
    ]
    query.predicates = parse_filter(instance.filter, catalogue.columns, catalogue.parameters)
    if instance.sort:
        query.sort = catalogue.parse_sort(instance.sort)
    if instance.facets:
        query.facets = {name: catalogue.find_facet(name) for name in instance.facets}
    history = _resolve_user(query, pseudonym)
    if application:
        _apply_requirements(query, application)
    excluded_rows = query.excluded_rows
    viewed_matches: set[ItemRow] = set()
    if instance.history:
        history = _resolve_names(query, instance.history, viewed_matches)
    if not (instance.include_viewed or query.kind in (RequestKind.SEARCH, RequestKind.SORTING)):
        excluded_rows.update(history, viewed_matches)
    query.viewed_rows = history
    if anchor_name := instance.similar_to or instance.viewed_with:
        history, query.user_pseudonym = _resolve_names(query, [anchor_name], excluded_rows), None
        query.anchor_row = history[0] if history else None
    if instance.candidates:
        query.candidate_rows = _resolve_candidates(query, instance.candidates)
    _resolve_names(query, instance.exclude, excluded_rows)
    if bundle and history and not is_popularity_only:
        _encode_history(bundle, query, history)
    return query


def _get_kind(instance: Instance) -> RequestKind:
    is_selected = (
        (RequestKind.ALTERNATIVES, instance.similar_to),
        (RequestKind.VIEWED_WITH, instance.viewed_with),
        (RequestKind.SORTING, instance.candidates is not None),
        (RequestKind.SEARCH, instance.query),
    )
    kinds = [kind for kind, value in is_selected if value]
    if len(kinds) > 1:
        raise RequestError(f"Set `{kinds[0]}` or `{kinds[1]}`, not both.")
    if instance.min_grade and not instance.similar_to:
        raise RequestError("`min_grade` needs `similar_to`.")
    lists_matches = instance.sort or instance.facets
    if lists_matches and (instance.similar_to or instance.viewed_with):
        raise RequestError(f"`sort` and `facets` need `query` or `candidates`, not `{kinds[0]}`.")
    if kinds:
        return kinds[0]
    is_browsing = lists_matches or instance.query is not None
    return RequestKind.SEARCH if is_browsing else RequestKind.RECOMMENDATION


def _resolve_user(query: Query, pseudonym: str | None) -> list[ItemRow]:
    """Return the user's stored history, and record in `query` whether the user is known."""
    if pseudonym is None:
        return []
    bundle = query.bundle
    history = bundle.users.get_history(pseudonym) if bundle and bundle.serves_users else None
    if history is None:
        query.unknown_names.append(str(query.instance.user_id))
        return []
    query.user_pseudonym = pseudonym
    return history


def _apply_requirements(query: Query, application: str) -> None:
    """Filter by the user's stated requirements, except where every candidate must be returned."""
    if query.kind is not RequestKind.SORTING:
        query.requirements, predicates = query.catalogue.requirements.build_filter(
            application, query.instance.filter
        )
        query.predicates += predicates


def _resolve_names(query: Query, names: Iterable[str], all_matches: set[ItemRow]) -> list[ItemRow]:
    """Return one row for each known name, and add every match of the names to `all_matches`."""
    resolved_rows = []
    for name in names:
        if rows := query.catalogue.find_rows(name):
            all_matches.update(rows)
            resolved_rows.append(rows[0] if len(rows) == 1 else _select_row(query, rows))
        else:
            query.unknown_names.append(name)
    return resolved_rows


def _resolve_candidates(query: Query, names: Sequence[str]) -> list[ItemRow]:
    """A withdrawn part is reported as unknown, because no response may contain it."""
    catalogue = query.catalogue
    id_rows = catalogue.store.ids.probe_rows(names)  # vectorized, for the usual case
    is_active_id = (id_rows >= 0) & (id_rows < catalogue.active_item_count)
    item_rows = catalogue.to_item_rows(CatalogueRows(id_rows * is_active_id))
    if is_active_id.all():
        return list(dict.fromkeys(item_rows.tolist()))
    resolved_rows = []
    for name, is_resolved, row in zip(
        names, is_active_id.tolist(), item_rows.tolist(), strict=True
    ):
        if is_resolved:
            resolved_rows.append(row)
        elif rows := list(filter(catalogue.is_active_row, catalogue.find_rows(name))):
            resolved_rows.append(rows[0] if len(rows) == 1 else _select_row(query, rows))
        else:
            query.unknown_names.append(name)
    return list(dict.fromkeys(resolved_rows))


def _select_row(query: Query, rows: list[ItemRow]) -> ItemRow:
    """Among several makers' items with one part number, prefer one with an id embedding."""
    if (bundle := query.bundle) and (indexed_rows := _select_indexed(bundle, rows)):
        id_embedding_indices, _ = bundle.get_embedding_indices(indexed_rows)
        return indexed_rows[np.argmax(id_embedding_indices > 0)]
    return rows[0]


def _select_indexed(bundle: Bundle, rows: list[ItemRow]) -> list[ItemRow]:
    """`rows` without the items that only a newer catalogue has."""
    item_count = len(bundle.items.ids.strings)
    return [row for row in rows if row < item_count]


def _encode_history(bundle: Bundle, query: Query, history: list[ItemRow]) -> None:
    """Set `history_rows`, `viewed_indices` and `vector`."""
    weights = bundle.weights
    max_length = max(weights.history_length, len(RECENCY_WEIGHTS))
    rows = [row for row, _ in groupby(_select_indexed(bundle, history))][-max_length:]
    if not rows:
        return
    query.history_rows, query.viewed_indices = rows, bundle.find_viewed_indices(rows)
    id_indices, attribute_indices = bundle.get_embedding_indices(rows)
    if not (len(query.viewed_indices) or attribute_indices.any()):
        return  # the items have neither interactions nor known attributes
    query.vector = (
        weights.compute_item_vectors(id_indices, attribute_indices)[0]
        if query.kind is RequestKind.ALTERNATIVES
        else weights.compute_query_vector(id_indices, attribute_indices, query.user_pseudonym)
    )
