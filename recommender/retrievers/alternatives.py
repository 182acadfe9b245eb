"""Retrieval of the alternatives to the `similar_to` part, by its parameters."""

import math

import numpy as np

from ...catalogue.alternatives.comparator import GRADES, SIMILAR
from ...catalogue.alternatives.differences import list_all_differences
from ...catalogue.alternatives.search import AlternativesSearch
from ...catalogue.filters import ItemFilter
from ...catalogue.response_types import Difference, Match, Reason
from ...catalogue.served_catalogue import NO_ROW
from ...core.item_indices import CatalogueRows, ItemRow, ItemRows
from ..api import Prediction
from ..bundle.bundle import Bundle
from ..candidates import Candidates
from ..query import Query, RequestKind
from .base import PrimaryRetriever

_GRADE_SCORES = (1.0, 0.75, 0.5)  # that of `similar` decreases with the distance


class AlternativesRetriever(PrimaryRetriever):
    source = "alternatives"

    def __init__(self, query: Query) -> None:
        super().__init__(query)
        assert query.anchor_row is not None and query.catalogue.alternatives
        self._index = query.catalogue.alternatives
        self._row = query.catalogue.to_catalogue_row(query.anchor_row)
        self._evidence = _VisitorEvidence(query, query.bundle) if query.bundle else None
        self._search = AlternativesSearch(self._index, self._row, self._evidence)
        self._grades: dict[ItemRow, int] = {}  # of every row that `retrieve` has returned

    @staticmethod
    def supports_query(query: Query) -> bool:
        """A part without parameters is left to the embeddings, if they know anything about it."""
        catalogue, anchor_row = query.catalogue, query.anchor_row
        if query.kind is not RequestKind.ALTERNATIVES or anchor_row is None:
            return False
        row = catalogue.to_catalogue_row(anchor_row)
        if not catalogue.alternatives or row == NO_ROW:
            return False
        if len(catalogue.alternatives.parameters.get_entries(row)):
            return True
        return query.vector is None and bool(catalogue.columns["family"].get_code(row))

    def retrieve(self, count: int, item_filter: ItemFilter | None) -> Candidates:
        predicates = item_filter.predicates if item_filter else ()
        min_grade = GRADES.index(self._query.instance.min_grade or "similar")
        scores: dict[ItemRow, float] = {}
        score = math.inf
        for grade, rows, distances in self._search.iterate_batches(predicates, min_grade):
            end = count - len(scores)
            item_rows = self._query.catalogue.to_item_rows(CatalogueRows(rows[:end]))
            for row, distance in zip(item_rows.tolist(), distances[:end].tolist(), strict=True):
                divisor = 1 + math.log1p(distance) if grade == SIMILAR else 1
                # A wider ring of the search may contain a nearer part.
                scores[row] = score = min(score, _GRADE_SCORES[grade] / divisor)
                self._grades[row] = grade
            if len(scores) == count:
                break
        return Candidates(list(scores), {self.source: scores})

    def annotate_prediction(self, prediction: Prediction, rows: list[ItemRow]) -> None:
        index, comparator = self._index, self._search.comparator
        catalogue_rows: list[int] = list(map(self._query.catalogue.to_catalogue_row, rows))
        grades = [self._grades.get(row, SIMILAR) for row in rows]  # the model's are similar
        kind_profiles = index.find_kind_profiles(comparator.profile)
        same_kind_grades = {
            row: grade
            for row, grade in zip(catalogue_rows, grades, strict=True)
            if index.row_profiles.item(row) in kind_profiles
        }
        differences: dict[int, list[Difference]] = {}
        if same_kind_grades:
            lists = comparator.list_differences([*same_kind_grades], [*same_kind_grades.values()])
            differences.update(zip(same_kind_grades, lists, strict=True))
        if other_rows := [row for row in catalogue_rows if row not in same_kind_grades]:
            lists = list_all_differences(index, self._row, other_rows)
            for row, row_differences in zip(other_rows, lists, strict=True):
                differences[row] = self._list_kind_differences(row) + row_differences
        for position, component in enumerate(prediction.components):
            component.match = Match(GRADES[grades[position]], differences[catalogue_rows[position]])
            if self._query.instance.explain and rows[position] in self._grades:
                component.why = self._explain_match(rows[position], component.match)

    def _list_kind_differences(self, row: int) -> list[Difference]:
        """A tantalum and a ceramic capacitor may agree in every parameter."""
        kinds = [self._index.get_rule_name(part_row) for part_row in (self._row, row)]
        labels = [kind.replace("_", " ") for kind in kinds if kind]
        return [Difference("Kind", *labels)] if len(set(labels)) == 2 else []

    def _explain_match(self, row: ItemRow, match: Match) -> Reason:
        store = self._index.store
        name, component_id = store.get_display_name(self._row), store.ids.strings[self._row]
        differing_names = ", ".join(difference.name for difference in match.differences)
        if match.grade == "similar":
            suffix = f"; check {differing_names}" if differing_names else ""
            return Reason("parameters", f"Near {name} in its parameters{suffix}", component_id)
        relation = "Equal to" if match.grade == "equivalent" else "No worse than"
        text = f"{relation} {name} in every parameter compared"
        text += f"; differs in {differing_names}" if differing_names else ""
        if self._evidence and row in self._evidence.compared_rows:
            return Reason("compared", f"{text}; visitors compare the two", component_id)
        if self._evidence and row in self._evidence.coviewed_rows:
            return Reason("viewed_together", f"{text}; often viewed with it", component_id)
        return Reason("parameters", text, component_id)


class _VisitorEvidence:
    """Scores compared parts above co-viewed ones, and those above the merely popular."""

    def __init__(self, query: Query, bundle: Bundle) -> None:
        assert query.anchor_row is not None
        self._catalogue, self._popularity = query.catalogue, bundle.popularity
        compared_rows, choice_scores = bundle.comparisons.get_choices(query.anchor_row)
        uses_choices = not query.is_popularity_only
        self.compared_rows = _to_dict(compared_rows, 2 + choice_scores) if uses_choices else {}
        self.coviewed_rows: dict[ItemRow, float] = {}
        if len(query.viewed_indices):
            neighbours, similarities = bundle.coviews.get_neighbours(query.viewed_indices[0])
            coview_scores = 1 + similarities / (1 + similarities)  # between 1 and 2
            self.coviewed_rows = _to_dict(bundle.get_viewed_rows(neighbours), coview_scores)
        scores = self.coviewed_rows | self.compared_rows
        self._item_rows = item_rows = ItemRows(np.array(sorted(scores), np.int32))
        self._scores = np.array([scores[row] for row in item_rows.tolist()])
        active_rows = ItemRows(item_rows[self._catalogue.is_active(item_rows)])
        self.rows: np.ndarray = self._catalogue.to_catalogue_rows(active_rows)

    def score_rows(self, rows: np.ndarray) -> np.ndarray:
        item_rows = self._catalogue.to_item_rows(CatalogueRows(rows))
        scores = self._popularity.get_fractions(item_rows)  # at most 1
        if not len(self._item_rows):
            return scores
        indices = self._item_rows.searchsorted(item_rows)
        has_evidence = self._item_rows.take(indices, mode="clip") == item_rows
        return np.where(has_evidence, self._scores.take(indices, mode="clip"), scores)


def _to_dict(rows: ItemRows, scores: np.ndarray) -> dict[ItemRow, float]:
    return dict(zip(rows.tolist(), scores.tolist(), strict=True))
