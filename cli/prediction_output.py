"""Prints a response as a table, with notes on how the request was answered."""

from collections.abc import Callable
from typing import Any

from ..catalogue.parameters.values import normalize_label
from ..catalogue.response_types import Component
from ..core.report import format_list
from ..recommender.api import Instance, Prediction
from ..serving.formatting import format_differences, format_value
from .common import print_message, print_table

_MAX_FACET_VALUES = 10
_MAX_DESCRIBED_PARAMETERS = 6
_BOUND_WORDS = {"min": "at least", "max": "at most"}

Columns = dict[str, Callable[[Component], Any]]


def print_prediction(instance: Instance, prediction: Prediction) -> None:
    if parts := prediction.components:
        columns = _select_columns(instance, prediction)
        print_table(list(columns), ([get(part) for get in columns.values()] for part in parts))
    else:
        print_message(_describe_empty_result(instance, prediction))
    for note in _list_notes(instance, prediction):
        print_message(note)


def _select_columns(instance: Instance, prediction: Prediction) -> Columns:
    columns: Columns = {
        "id": lambda part: part.componentId,
        "part number": lambda part: part.componentNumber,
        "maker": lambda part: part.maker,
    }
    is_graded = any(part.match for part in prediction.components)
    if is_graded or prediction.source == "search":
        columns["package"] = lambda part: part.style
    else:
        columns["family"] = lambda part: part.family
        columns["qualified"] = lambda part: _format_optional(part.qualified)
        columns["score"] = lambda part: f"{part.score:.3f}"
    if instance.sort:
        name = instance.sort.removeprefix("-")
        if any(_get_field(part, name) is not None for part in prediction.components):
            columns[name] = lambda part: _format_optional(_get_field(part, name))
    if is_graded:
        columns["grade"] = lambda part: part.match and part.match.grade
        columns["differences"] = lambda part: part.match and format_differences(part.match)
    elif prediction.source == "search":
        columns["description"] = _describe_part
    if instance.explain:
        columns["why"] = lambda part: part.why and part.why.text
    return columns


def _format_optional(value: Any) -> str | None:
    return None if value is None else format_value(value)


def _get_field(part: Component, name: str) -> Any:
    """Return the value of the extra column or parameter `name`, or None."""
    fields = {**(part.parameters or {}), **(part.extra or {})}
    return {normalize_label(key): value for key, value in fields.items()}.get(normalize_label(name))


def _describe_part(part: Component) -> str:
    values = list((part.parameters or {}).values())[:_MAX_DESCRIBED_PARAMETERS]
    return part.description or ", ".join(filter(None, (part.family, *values)))


def _describe_empty_result(instance: Instance, prediction: Prediction) -> str:
    if prediction.total:
        return f"--offset {instance.offset} is past the {prediction.total:,} matches."
    if prediction.source == "search":
        return "No part matches."
    if prediction.unknown:
        return "No part is recommended."
    if instance.min_grade:
        return f"No eligible alternative is graded {instance.min_grade} or better."
    return "No part is eligible."


def _list_notes(instance: Instance, prediction: Prediction) -> list[str]:
    notes, count = [], len(prediction.components)
    if count and prediction.total is not None:
        last = instance.offset + count
        next_page = f" Next page: --offset {last}" if last < prediction.total else ""
        notes.append(f"Matches {instance.offset + 1} to {last} of {prediction.total:,}.{next_page}")
    if interpretation := prediction.interpretation:
        if terms := [f"{term.kind} {term.value}" for term in interpretation.terms]:
            notes.append(f"Read as: {', '.join(terms)}")
        if interpretation.unmatched:
            notes.append(f"Matched nothing, and ignored: {', '.join(interpretation.unmatched)}")
    for name, values in (prediction.facets or {}).items():
        counts = [f"{format_value(value.value)} ({value.count:,})" for value in values]
        notes.append(f"{name}: {format_list(counts, _MAX_FACET_VALUES) or 'no values'}")
    if requirements := prediction.requirements:
        conditions = (f"{name}: {_format_condition(value)}" for name, value in requirements.items())
        notes.append(f"Applied the user's mission requirements ({'; '.join(conditions)}).")
    if prediction.unknown:
        notes.append(f"Not recognised: {', '.join(prediction.unknown)}")
    if count and prediction.source == "popular" and not instance.sort:
        if prediction.model_version is None:
            notes.append("There is no model yet, so the order is not by visitors' views.")
        elif instance.candidates is None:
            notes.append(
                "These are the most viewed parts, since no known user or part was specified."
            )
        else:
            notes.append("The order is by views, since no known user or history was specified.")
    return notes


def _format_condition(condition: Any) -> str:
    if isinstance(condition, list):
        return " or ".join(map(_format_condition, condition))
    if isinstance(condition, dict):
        return " and ".join(
            f"{_BOUND_WORDS[end]} {format_value(condition[end])}" for end in condition
        )
    return format_value(condition)
