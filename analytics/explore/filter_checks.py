"""Checks each filter on its own, and suggests real values for a text that no part has."""

from typing import Any, Literal

import msgspec
import numpy as np
from rapidfuzz import fuzz, process, utils

from ...catalogue.field_index import MISSING_CODE, FieldIndex
from ...catalogue.fields import find_field
from ...catalogue.filters import PATH_COLUMN, parse_filter
from ...catalogue.request_values import RequestError
from ...catalogue.served_catalogue import ServedCatalogue
from .summaries import split_path

MAX_SUGGESTIONS = 3
MAX_COMPARED_VALUES = 20_000  # the most frequent ones; a larger field is free text or ids
MAX_UNMATCHED_VALUES = 3  # per filter; each costs a scan of the compared values
_MAX_COMPARED_LENGTH = 100
_MIN_SIMILARITY = 70  # of 100
_SIMILARITY_MARGIN = 10  # a value further below the best one is noise


class Suggestion(msgspec.Struct):
    """No part has `text`. `values` are the nearest ones that parts do have."""

    text: str
    values: list[str]


class FilterCheck(msgspec.Struct):
    """`error` is set if /predict would reject the filter, for its name or for its condition."""

    error: Literal["unknown", "invalid"] | None = None
    suggestions: list[Suggestion] = []


def check_filter(catalogue: ServedCatalogue, name: str, terms: list[Any]) -> FilterCheck:
    fields = catalogue.columns, catalogue.parameters
    try:
        field = find_field("filter", name, *fields)
    except RequestError:
        return FilterCheck("unknown")
    try:
        predicates = [parse_filter({name: [term]}, *fields)[0] for term in terms]
    except RequestError:
        return FilterCheck("invalid")
    unmatched_texts = [
        term
        for term, predicate in zip(terms, predicates, strict=True)
        if isinstance(term, str) and not predicate.match_count
    ][:MAX_UNMATCHED_VALUES]
    values = _list_frequent_values(name, field) if unmatched_texts else []
    return FilterCheck(
        None, [Suggestion(text, _find_similar(text, values)) for text in unmatched_texts]
    )


def _list_frequent_values(name: str, field: FieldIndex) -> list[str]:
    """The values that active parts have, most frequent first."""
    counts = np.diff(field.offsets.astype(np.int64))
    counts[MISSING_CODE] = 0
    codes = np.argsort(-counts, kind="stable")[:MAX_COMPARED_VALUES]
    values = [str(field.get_value(code)) for code in codes[counts[codes] > 0].tolist()]
    if name == PATH_COLUMN:
        return list(dict.fromkeys(level.path for path in values for level in split_path(path)))
    return values


def _find_similar(text: str, values: list[str]) -> list[str]:
    """Ties keep the order of `values`."""
    matches = process.extract(
        text[:_MAX_COMPARED_LENGTH],
        values,
        scorer=_score_similarity,
        processor=utils.default_process,
        limit=MAX_SUGGESTIONS,
        score_cutoff=_MIN_SIMILARITY,
    )
    return [value for value, score, _ in matches if score >= matches[0][1] - _SIMILARITY_MARGIN]


def _score_similarity(text: str, value: str, **_: Any) -> float:
    """`text` may be a misspelling of `value`, a piece of it, or `value` with more words."""
    if f"{text} ".startswith(f"{value} "):
        return 100
    return fuzz.partial_ratio(text, value) if len(value) > len(text) else fuzz.ratio(text, value)
