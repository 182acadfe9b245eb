"""Resolves one term of a filter on a parameter to the codes of the values that match it."""

import math
import re
import sys
from functools import reduce
from typing import Any

import numpy as np

from ..fields import MAX_QUOTED_LENGTH, parse_bounds, suggest_field
from ..request_values import RequestError
from .field import ParameterField
from .names import NameUnit, infer_name_unit
from .units import NO_UNIT
from .values import Quantity, format_json

_MAX_TEXT_LENGTH = 2000
_MIN_NAME_SIMILARITY = 85  # of 100
_COMPARISON = re.compile(r"\s*[<>≤≥]")


def find_parameter_codes(name: str, field: ParameterField, term: Any) -> np.ndarray:
    """`name` is the request's spelling, for errors. The codes are unordered and may repeat."""
    if isinstance(term, dict):
        return field.find_interval_codes(_parse_interval(name, field, term))
    code_lists = []
    for element in _parse_term(name, field, term):
        if isinstance(element, Quantity):
            _validate_unit(name, field, element)
            code_lists.append(field.find_equal_codes(element))
        else:
            code_lists.append(field.find_label_codes(element))
            # `25Q` has a mistyped unit, which an empty response would conceal.
            if not len(code_lists[-1]) and element[0].isdecimal() and field.is_numeric:
                raise _create_quantity_error(name, field, str(term))
    codes = reduce(np.intersect1d, code_lists) if code_lists else np.empty(0, np.int32)
    # The parser ignores the operator, which is right only for a listed value such as `<1uA`.
    if _COMPARISON.match(str(term)) and term not in map(field.get_value, codes.tolist()):
        raise RequestError(
            f"`filter.{name}` takes no comparison operator, as in {term[:MAX_QUOTED_LENGTH]!r}; "
            'use a range such as {"min": ..., "max": ...}.'
        )
    return codes


def _parse_interval(name: str, field: ParameterField, term: dict) -> Quantity:
    if field.unit is None:
        raise RequestError(
            f"`filter.{name}` has no numeric values, such as `min` and `max` need; "
            f"use a text such as {field.get_example()!r}."
        )
    low, high = (
        None if bound is None else _parse_bound(name, field, bound)
        for bound in parse_bounds(name, term)
    )
    bounds = [bound for bound in (low, high) if bound] or [Quantity(0, 0, field.unit)]
    if bounds[0].unit != bounds[-1].unit:
        raise RequestError(f"`filter.{name}` has a `min` and a `max` in different units.")
    if low and high and low.low > high.high:
        raise RequestError(f"`filter.{name}` has a `min` above its `max`.")
    return Quantity(
        low.low if low else -math.inf,
        high.high if high else math.inf,
        bounds[0].unit,
        bounds[0].condition or bounds[-1].condition,
    )


def _parse_bound(name: str, field: ParameterField, bound: Any) -> Quantity:
    elements = _parse_term(name, field, bound)
    if len(elements) != 1 or not isinstance(elements[0], Quantity):
        raise _create_quantity_error(name, field, str(bound))
    _validate_unit(name, field, elements[0])
    return elements[0]


def _parse_term(name: str, field: ParameterField, term: Any) -> list[Quantity | str]:
    is_number = isinstance(term, int | float) and abs(term) <= sys.float_info.max
    if not (is_number or isinstance(term, str)):
        raise RequestError(
            f"`filter.{name}` must be a value such as {field.get_example()!r}, "
            'a list of values, or a range such as {"min": ..., "max": ...}.'
        )
    if isinstance(term, str) and len(term) > _MAX_TEXT_LENGTH:
        raise RequestError(f"`filter.{name}` has a text of over {_MAX_TEXT_LENGTH} characters.")
    name_unit = infer_name_unit(field.name, field.unit) if field.unit else NameUnit(NO_UNIT)
    return name_unit.parse_value(format_json(term))


def _validate_unit(name: str, field: ParameterField, quantity: Quantity) -> None:
    if field.unit in (None, quantity.unit) or field.has_unit(quantity.unit):
        return
    message = f"{_describe_expected_value(name, field)}, not one in {quantity.unit}"
    if row_counts := field.index.count_name_rows(quantity.unit):
        nearest = suggest_field(name, row_counts, min_similarity=_MIN_NAME_SIMILARITY)
        raise RequestError(f"{message}; for that, did you mean `{nearest}`?")
    raise RequestError(f"{message}.")


def _create_quantity_error(name: str, field: ParameterField, text: str) -> RequestError:
    expected = _describe_expected_value(name, field)
    return RequestError(f"{expected}, not {text[:MAX_QUOTED_LENGTH]!r}.")


def _describe_expected_value(name: str, field: ParameterField) -> str:
    expected = f"a value in {field.unit}" if field.unit else "a number without a unit"
    return f"`filter.{name}` takes {expected}, such as {field.get_example()!r}"
