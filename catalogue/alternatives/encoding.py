"""Encodes values as coordinates, so that one array expression evaluates every comparison.

A value is no worse than another if their CLASS is equal, none of its bounds is lower, and its
label mask has all the other's bits. Only `covers` gives labels a bit.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..parameters.values import Quantity, normalize_label, parse_quantity
from .rules import Comparison

# The rows of a table of coordinates. Equal values have the same RANK, and near ones a near RANK.
RANK, CLASS, LOG_MAGNITUDE, FIRST_BOUND, SECOND_BOUND, CONDITION_BOUND = range(6)
COORDINATE_COUNT = 6
MISSING_RANK = 0

_LABEL_SPACING = 1e3  # in LOG_MAGNITUDE: farther apart than any two quantities
_LABEL_MASK_BITS = 64
_MIN_MAGNITUDE = 1e-18
_MAX_BOUND = float(np.finfo(np.float32).max)
# In other units, a minus sign only says that the part is for negative voltages.
_SIGNED_UNITS = frozenset({"°C", "dB", "dBm", "dBi"})
_PUNCTUATION = re.compile(r"[^\w+]|_")

Parser = Callable[[str], Sequence[Quantity | str]]


class _Point(NamedTuple):
    """Sorts quantities by magnitude, before the labels."""

    is_label: bool
    magnitude: float
    class_key: str
    bounds: tuple[float, float, float]
    label_mask: int = 0


class ValueEncoder:
    def __init__(self, synonyms: Mapping[str, list[str]]) -> None:
        self._synonyms = {
            _compute_label_key(synonym): label
            for label, label_synonyms in synonyms.items()
            for synonym in label_synonyms
        }

    def parse_text(self, text: str, parse_value: Parser) -> list[Quantity | str]:
        """The distinct elements of `text`, after replacing synonyms."""
        elements = parse_value(self._synonyms.get(_compute_label_key(text), text))
        return list(dict.fromkeys(map(self._normalize_element, elements)))

    def _normalize_element(self, element: Quantity | str) -> Quantity | str:
        if isinstance(element, Quantity):
            return element
        if synonym := self._synonyms.get(_compute_label_key(element)):
            element = synonym
        # Punctuation matters in unparsed numbers, such as 1.5x2 and 15x2.
        has_number = re.search(r"\d\W+\d", element)
        return normalize_label(element) if has_number else _compute_label_key(element)


def encode_values(
    values: Sequence[list[Quantity | str]],
    comparison: Comparison,
    condition_comparison: Comparison | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates, float32 [COORDINATE_COUNT, values], and the label masks, uint64 [values].

    A value is a list of elements, which is empty if it is missing.
    """
    label_counts = Counter(e for elements in values for e in elements if isinstance(e, str))
    common_labels = label_counts.most_common(_LABEL_MASK_BITS if comparison == "covers" else 0)
    label_bits = {label: 1 << bit for bit, (label, _) in enumerate(common_labels)}
    points = [
        _compute_point(elements, comparison, condition_comparison, label_bits)
        for elements in values
    ]
    class_ids: dict[str, int] = {}
    coordinates: dict[_Point | None, tuple[float, ...]] = {None: (MISSING_RANK, 0, 0, 0, 0, 0)}
    for rank, point in enumerate(sorted({point for point in points if point}), MISSING_RANK + 1):
        class_id = class_ids.setdefault(point.class_key, len(class_ids) + 1)
        if point.is_label:
            coordinates[point] = (rank, class_id, rank * _LABEL_SPACING, class_id, -class_id, 0)
        else:
            log_magnitude = math.log(max(point.magnitude, _MIN_MAGNITUDE))
            coordinates[point] = (rank, class_id, log_magnitude, *point.bounds)
    table = np.array([coordinates[point] for point in points]).clip(-_MAX_BOUND, _MAX_BOUND)
    label_masks = np.array([point.label_mask if point else 0 for point in points], np.uint64)
    return table.astype(np.float32).T, label_masks


def _compute_point(
    elements: list[Quantity | str],
    comparison: Comparison,
    condition_comparison: Comparison | None,
    label_bits: dict[str, int],
) -> _Point | None:
    """A list can only equal another, except for its labels that have a bit."""
    if not elements:
        return None
    quantities = [element for element in elements if isinstance(element, Quantity)]
    if len(quantities) == len(elements) == 1:
        return _compute_quantity_point(quantities[0], comparison, condition_comparison)
    class_key = repr(sorted(str(element) for element in elements if element not in label_bits))
    if len(quantities) == len(elements):  # its largest number determines the distance
        points = (_compute_quantity_point(quantity, comparison, None) for quantity in quantities)
        return max(points)._replace(class_key=class_key)
    label_mask = sum(label_bits.get(e, 0) for e in set(elements) if isinstance(e, str))
    return _Point(True, 0, class_key, (0, 0, 0), label_mask)


def _compute_quantity_point(
    quantity: Quantity, comparison: Comparison, condition_comparison: Comparison | None
) -> _Point:
    low, high, unit, condition = quantity
    magnitude = max(abs(low), abs(high))
    if comparison == "equal":
        return _Point(False, magnitude, repr(quantity), (low, -high, 0))
    condition_bound = 0.0
    if condition_comparison and (test := _parse_condition(condition)):
        condition = f"@{test.unit}"
        condition_bound = test.low if test.unit in _SIGNED_UNITS else abs(test.low)
        condition_bound *= 1 if condition_comparison == "at_least" else -1
    class_key = f"{unit} {condition}"
    if comparison == "covers":
        return _Point(False, magnitude, class_key, (-low, high, condition_bound))
    if unit not in _SIGNED_UNITS:
        if low <= 0 <= high:  # -20%~+80%, or ±20V
            low, high = -low, high
        else:
            low, high = sorted((abs(low), abs(high)))
            # Whether a higher start is better depends on the parameter, so it must be equal.
            class_key += f" from {low}" * (low < high)
    sign = 1 if comparison == "at_least" else -1
    return _Point(False, magnitude, class_key, (sign * low, sign * high, condition_bound))


def _parse_condition(condition: str) -> Quantity | None:
    """The number that a test condition consists of. In `5.7A,10V`, it is the voltage."""
    tests = sorted(filter(None, map(parse_quantity, condition.split(","))), key=lambda q: q.unit)
    if len(tests) != condition.count(",") + 1 or any(test.low < test.high for test in tests):
        return None
    return tests[-1] if len(tests) == 1 or [test.unit for test in tests] == ["A", "V"] else None


def _compute_label_key(text: str) -> str:
    return _PUNCTUATION.sub("", normalize_label(text))
