"""Parses the distinct (name, text) pairs of a catalogue, and sorts them into entries."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from .names import NameUnit, infer_name_unit
from .units import NO_UNIT
from .values import Quantity, normalize_label, parse_value

Element = Quantity | str
_MIN_MAIN_UNIT_FRACTION = 0.05


class Pair(NamedTuple):
    name: str
    text: str


class Entry(NamedTuple):
    elements: tuple[Element, ...]  # sorted, so that equal values have equal elements
    text: str
    pair_ids: list[int]  # more than one if the name has several spellings


@dataclass
class Parameter:
    key: str  # the normalized name
    name: str
    unit: str | None  # the most frequent; None if all values are labels
    entries: list[Entry] = field(default_factory=list)  # in value order


def parse_parameters(pairs: Sequence[Pair], frequencies: Sequence[int]) -> list[Parameter]:
    """Group `pairs` by normalized name. Pairs without a name or a value are dropped."""
    normalize_name, parse = cache(normalize_label), cache(parse_value)
    pair_ids: dict[str, list[int]] = defaultdict(list)
    for pair_id, (name, text) in enumerate(pairs):
        if frequencies[pair_id] and normalize_name(name) and parse(text):
            pair_ids[normalize_name(name)].append(pair_id)

    parameters = []
    for key in sorted(pair_ids):
        spellings, text_counts, text_pair_ids = Counter[str](), Counter[str](), defaultdict(list)
        for pair_id in pair_ids[key]:
            name, text = pairs[pair_id]
            spellings[name.strip()] += frequencies[pair_id]
            text_counts[text] += frequencies[pair_id]
            text_pair_ids[text].append(pair_id)
        name = _find_most_frequent(spellings) or key
        value_unit = _find_main_unit((parse(text), count) for text, count in text_counts.items())
        name_unit = infer_name_unit(name, value_unit)
        entries = [
            Entry(_resolve_elements(text, parse(text), name_unit), text.strip(), ids)
            for text, ids in sorted(text_pair_ids.items(), key=lambda item: -text_counts[item[0]])
        ]
        # The sort is stable, so the most frequent spelling of a value comes first.
        entries.sort(key=lambda entry: [*map(_get_sort_key, entry.elements)])
        has_quantities = isinstance(entries[0].elements[0], Quantity)
        parameters.append(Parameter(key, name, name_unit.unit if has_quantities else None, entries))
    return parameters


def _resolve_elements(
    text: str, elements: list[Element], name_unit: NameUnit
) -> tuple[Element, ...]:
    """Parse `text` again if the parameter's unit may change its reading."""
    if any(isinstance(element, str) or element.unit != name_unit.unit for element in elements):
        elements = name_unit.parse_value(text)
    return tuple(sorted(set(elements), key=_get_sort_key))


def _get_sort_key(element: Element) -> tuple[bool, str, float, float, str]:
    if isinstance(element, str):
        return True, element, math.inf, math.inf, ""
    return False, element.unit, element.low, element.high, element.condition


def _find_main_unit(values: Iterable[tuple[list[Element], int]]) -> str | None:
    """The most frequent stated unit, unless it is an outlier among values that state none."""
    unit_counts = Counter[str]()
    for [first, *_], count in values:
        if isinstance(first, Quantity):
            unit_counts[first.unit] += count
    min_count = _MIN_MAIN_UNIT_FRACTION * unit_counts.pop(NO_UNIT, 0)
    unit = _find_most_frequent(unit_counts)
    return unit if unit and unit_counts[unit] >= min_count else None


def _find_most_frequent(counts: Counter[str]) -> str | None:
    return min(counts, key=lambda key: (-counts[key], key)) if counts else None
