"""Finds the one part that a line of a bill states. An ambiguous line gets only suggestions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ...catalogue.parameters.values import format_quantity, parse_quantity
from ...catalogue.request_values import RequestError
from ...catalogue.response_types import Component
from ...catalogue.search.part_numbers import remove_packaging_suffix
from ...recommender.api import Prediction
from ...recommender.recommender import Recommender
from .lookup import ListedPart, PartLookup
from .names import create_number_key, is_other_package, is_same_maker
from .passives import PassiveSpecification, parse_passive
from .reader import StatedPart

SUGGESTION_COUNT = 3
# A value such as LED, 10k or SW_Push is no part number, even if some part has it as its number.
_PART_NUMBER = re.compile(r"(?=.*\d.*\d)\S{5,}")


class Status(StrEnum):
    MATCHED = "matched"
    AMBIGUOUS = "ambiguous"
    UNMATCHED = "unmatched"


@dataclass(frozen=True)
class LineMatch:
    status: Status
    match: ListedPart | None = None
    method: str = ""
    note: str = ""
    suggestions: Sequence[Component] = ()


class LineMatcher:
    def __init__(self, recommender: Recommender) -> None:
        self._recommender, self._lookup = recommender, PartLookup(recommender.catalogue)

    def match_line(self, stated: StatedPart) -> LineMatch:
        """An id decides first, then a part number. The value decides only if neither is stated."""
        passive = parse_passive(stated)
        result = self._match_identifiers(stated)
        if result and result.match:
            contradictions = _list_contradictions(stated, passive, result.match.part)
            return replace(result, note=" ".join(filter(None, (result.note, *contradictions))))
        if result:
            return result
        identifiers = [number for number, _ in (*stated.numbers, *stated.unspecified_numbers)]
        if identifiers or stated.ids:
            return self._suggest_parts(stated, identifiers, passive)
        return self._match_passive(passive) if passive else self._match_values(stated)

    def _match_identifiers(self, stated: StatedPart) -> LineMatch | None:
        """None if the catalogue has none of the line's ids and part numbers."""
        possible_ids = [text for text, _ in stated.unspecified_numbers if not text.isdecimal()]
        for text in (*stated.ids, *possible_ids):
            if listed := self._lookup.find_by_id(text):
                return self._confirm_id(listed, [number for number, _ in stated.numbers])
        results = [
            _select_part(parts, maker, "part number")
            for number, maker in stated.numbers or stated.unspecified_numbers
            if (parts := self._lookup.find_by_number(number))
        ]
        results.sort(key=lambda result: list(Status).index(result.status))
        return results[0] if results else None

    def _confirm_id(self, listed: ListedPart, numbers: Sequence[str]) -> LineMatch:
        """A stated number may lack or add a packaging suffix, but not name a different part."""
        actual = create_number_key(listed.part.componentNumber or "")
        if not numbers or any(
            actual.startswith(number) or number.startswith(actual)
            for number in map(create_number_key, numbers)
        ):
            return LineMatch(Status.MATCHED, listed, "id")
        others = self._lookup.find_by_number(numbers[0])[: SUGGESTION_COUNT - 1]
        part = listed.part
        return LineMatch(
            Status.AMBIGUOUS,
            note=f"The id {part.componentId} is {part.componentNumber}, not {numbers[0]}.",
            suggestions=[other.part for other in (listed, *others)],
        )

    def _match_values(self, stated: StatedPart) -> LineMatch:
        if not stated.values:
            return LineMatch(Status.UNMATCHED, note="The line has no id, part number or value.")
        for value in stated.values:
            is_number = _PART_NUMBER.fullmatch(value) and not parse_quantity(value)
            if is_number and (parts := self._lookup.find_by_number(value)):
                result = _select_part(parts, stated.maker, "value as part number")
                return self._confirm_value(result, value, stated)
        value = stated.values[0]
        note = f"No part has the number {value}."
        if parse_quantity(value.split()[0]):
            note = f"{value} needs a part number, or an R, C or L reference if it is such a part."
        return LineMatch(Status.UNMATCHED, note=note, suggestions=self._search_name(value, stated))

    def _confirm_value(self, result: LineMatch, value: str, stated: StatedPart) -> LineMatch:
        """A symbol's name, such as TL074, may be one part's whole number and a family's stem."""
        if not result.match:
            return result
        part, response = result.match.part, self._search_parts(value)
        if is_other_package(stated.package, part.style):
            note = f"{part.componentNumber} is listed in {part.style}, not {stated.package}."
        elif response and not _has_only_packagings(response, part, stated.maker):
            note = f"{value} is a part number, but also resembles others; add the part number."
        else:
            return result
        suggestions = self._search_name(value, stated) or _list_suggestions([result.match])
        return LineMatch(Status.AMBIGUOUS, note=note, suggestions=suggestions)

    def _match_passive(self, passive: PassiveSpecification) -> LineMatch:
        query = passive.format_query()
        response = self._search_parts(query)
        results = response.components if response else []
        parts = list(filter(passive.is_met_by, results))
        if response and parts and response.total == 1:
            return LineMatch(Status.MATCHED, ListedPart(parts[0], False), "value and footprint")
        if parts:
            note = f"Several parts may be {query}; add ratings or a part number."
            return LineMatch(Status.AMBIGUOUS, note=note, suggestions=parts)
        note = f"No part is known to be {query}."
        if not passive.package:
            note = "The line has no footprint."
        similar_parts = [p for p in results if passive.value in passive.list_principal_values(p)]
        return LineMatch(Status.UNMATCHED, note=note, suggestions=similar_parts)

    def _suggest_parts(
        self, stated: StatedPart, numbers: Sequence[str], passive: PassiveSpecification | None
    ) -> LineMatch:
        """For a line whose ids and numbers are all unknown: a typo, or a part not carried."""
        suggestions = self._search_name(numbers[0], stated) if numbers else ()
        if not suggestions and stated.values:
            result = self._match_passive(passive) if passive else self._match_values(stated)
            suggestions = _list_suggestions([result.match]) if result.match else result.suggestions
        missing = f"number {numbers[0]}" if numbers else f"id {stated.ids[0]}"
        return LineMatch(
            Status.UNMATCHED, note=f"No part has the {missing}.", suggestions=suggestions
        )

    def _search_name(self, name: str, stated: StatedPart) -> Sequence[Component]:
        """Search within the line's package if possible. Results that ignore `name` are noise."""
        response = self._search_parts(f"{name} {stated.package}") if stated.package else None
        if not _is_complete(response):
            response = self._search_parts(name)
        return response.components if response and _is_complete(response) else ()

    def _search_parts(self, query: str) -> Prediction | None:
        """None if `query` exceeds the limits of a search, which must not cost the other lines."""
        try:
            return self._recommender.predict({"query": query, "k": SUGGESTION_COUNT})
        except RequestError:
            return None


def _select_part(parts: list[ListedPart], maker: str, method: str) -> LineMatch:
    """Select among `parts`, which have the same part number."""
    number = parts[0].part.componentNumber
    if maker and any(listed.part.maker for listed in parts):
        maker_parts = [listed for listed in parts if is_same_maker(maker, listed.part.maker or "")]
        if not maker_parts:
            note = f"{number} is listed, but not from {maker}."
            return LineMatch(Status.UNMATCHED, note=note, suggestions=_list_suggestions(parts))
        parts, method = maker_parts, f"{method} and maker"
    # A maker's active listing supersedes its withdrawn one.
    active_makers = {listed.part.maker for listed in parts if not listed.is_withdrawn}
    parts = [p for p in parts if not (p.is_withdrawn and p.part.maker in active_makers)]
    if len(parts) == 1:
        note = "The catalogue states no maker." if maker and not parts[0].part.maker else ""
        return LineMatch(Status.MATCHED, parts[0], method, note)
    hint = "an id" if len({listed.part.maker for listed in parts}) == 1 else "the maker or an id"
    note = f"Several parts have the number {number}; add {hint}."
    return LineMatch(Status.AMBIGUOUS, note=note, suggestions=_list_suggestions(parts))


def _is_complete(response: Prediction | None) -> bool:
    """Whether the results of a search match all of its words."""
    return bool(response and response.interpretation and not response.interpretation.unmatched)


def _has_only_packagings(response: Prediction, part: Component, maker: str) -> bool:
    """Whether a search found only `part` and its maker's reels of it, among `maker`'s parts."""
    number = remove_packaging_suffix(part.componentNumber or "")
    return response.total == len(response.components) and all(
        (other.maker, remove_packaging_suffix(other.componentNumber or "")) == (part.maker, number)
        for other in response.components
        if not maker or other.maker == part.maker
    )


def _list_suggestions(parts: Sequence[ListedPart]) -> list[Component]:
    return [listed.part for listed in parts if not listed.is_withdrawn][:SUGGESTION_COUNT]


def _list_contradictions(
    stated: StatedPart, passive: PassiveSpecification | None, part: Component
) -> list[str]:
    """Notes on a value or footprint that was edited in the design while the part number stayed."""
    notes = []
    if passive and (values := passive.list_principal_values(part)) and passive.value not in values:
        stated_value, actual_value = format_quantity(passive.value), format_quantity(values[0])
        notes.append(f"The line's value is {stated_value}, but the part is {actual_value}.")
    if is_other_package(stated.package, part.style):
        notes.append(f"The line's package is {stated.package}, but the part's is {part.style}.")
    return notes
