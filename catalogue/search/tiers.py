"""Combines terms into tiers: disjoint sets of documents, strongest match first."""

from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from pyroaring import BitMap

from ..response_types import Interpretation, QueryTerm
from .bitmaps import union_bitmaps
from .terms import Term


class Tier(NamedTuple):
    score: float  # 1 for the strongest, then 1/2, 1/3 and so on
    documents: BitMap


@dataclass(slots=True)
class Reading:
    """A conjunction of `terms`, and the `documents` that satisfy it."""

    terms: list[Term]
    documents: BitMap
    unmatched: list[str]  # the texts of the terms that are not in the conjunction

    @classmethod
    def from_terms(cls, terms: list[Term]) -> "Reading":
        """Apply `terms` by priority, and skip each that would leave no document."""
        documents: BitMap | None = None
        retained_ids = set()
        for term in sorted(terms, key=attrgetter("priority")):
            matches = union_bitmaps(
                level.documents if documents is None else level.documents & documents
                for level in term.levels
            )
            if matches:
                documents = matches
                retained_ids.add(id(term))
        retained = [term for term in terms if id(term) in retained_ids]
        unmatched = [term.text for term in terms if id(term) not in retained_ids]
        return cls(retained, documents or BitMap(), list(dict.fromkeys(unmatched)))

    def create_interpretation(self) -> Interpretation:
        """Each term is reported as its strongest match among `documents`."""
        terms = []
        for term in self.terms:
            level = next(x for x in term.levels if x.documents.intersect(self.documents))
            terms.append(QueryTerm(term.text, level.kind, level.value))
        return Interpretation(terms, self.unmatched)


class TextMatches:
    """The union of `readings`, strongest first. `main_reading` is the one to report."""

    def __init__(self, readings: list[Reading], main_reading: Reading) -> None:
        self._readings = [reading for reading in readings if reading.documents]
        self.interpretation = main_reading.create_interpretation()
        self.documents, sets = BitMap(), []
        for reading in self._readings:
            added = reading.documents - self.documents if self.documents else reading.documents
            sets += _split_by_strength(reading.terms, added)
            self.documents = union_bitmaps([self.documents, added])
        self.tiers = [Tier(1 / rank, documents) for rank, documents in enumerate(sets, 1)]

    def describe_match(self, document: int) -> list[str]:
        """How `document`, which is in a tier, matches each term."""
        reading = next(reading for reading in self._readings if document in reading.documents)
        descriptions = (
            next(level.description for level in term.levels if document in level.documents)
            for term in reading.terms
        )
        return list(dict.fromkeys(descriptions))


def _split_by_strength(terms: list[Term], documents: BitMap) -> list[BitMap]:
    """Group `documents` by their penalty: the sum of the indices of their terms' first levels."""
    groups = {0: documents} if documents else {}
    for term in terms:
        groups = _add_penalties(groups, [level.documents for level in term.levels[:-1]])
        if term.preferred:
            groups = _add_penalties(groups, [term.preferred])
    return [groups[penalty] for penalty in sorted(groups)]


def _add_penalties(groups: dict[int, BitMap], levels: list[BitMap]) -> dict[int, BitMap]:
    """Add the index of the first of `levels` that has each document, or else `len(levels)`."""
    subgroups = defaultdict(list)
    for penalty, remaining in groups.items():
        for index, level in enumerate(levels):
            matches = remaining & level
            if len(matches) == len(remaining):
                subgroups[penalty + index].append(matches)
                break
            if matches:
                subgroups[penalty + index].append(matches)
                remaining = remaining - level
        else:
            subgroups[penalty + len(levels)].append(remaining)
    return {penalty: union_bitmaps(sets) for penalty, sets in subgroups.items()}
