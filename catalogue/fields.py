"""Finds the column or parameter that a request names."""

from collections.abc import Mapping
from typing import Any

from rapidfuzz import fuzz, process, utils

from .column_index import ColumnIndex
from .field_index import FieldIndex
from .parameters.field import ParameterField
from .parameters.index import ParameterIndex
from .request_values import RequestError

STYLE_COLUMN = "style"
MAX_QUOTED_LENGTH = 80
_SIMILARITY_MARGIN = 5  # of 100: among names this near to the best, the most used is suggested


def find_field(
    request_field: str,
    name: str,
    columns: Mapping[str, ColumnIndex],
    parameters: ParameterIndex | None,
) -> FieldIndex:
    """The column `name`, or else the parameter. A RequestError names the `request_field`."""
    if name == STYLE_COLUMN and parameters:
        return parameters.styles
    if name in columns:
        return columns[name]
    if parameters and (name_id := parameters.find_name(name)) is not None:
        return ParameterField(parameters, name_id)
    name = name[:MAX_QUOTED_LENGTH]
    row_counts = dict.fromkeys(columns, float("inf"))
    if parameters:
        row_counts = parameters.count_name_rows() | row_counts
    kind = "column or parameter" if len(row_counts) > len(columns) else "column"
    raise RequestError(
        f"There is no {kind} `{request_field}.{name}`; "
        f"did you mean `{suggest_field(name, row_counts)}`? "
        "To add a column, list it in catalogue.extra_columns in partrec.toml."
    )


def parse_bounds(name: str, term: dict) -> tuple[Any, Any]:
    """The `min` and `max` of a term of the filter on `name`. None where one is absent."""
    if unknown_keys := term.keys() - {"min", "max"}:
        raise RequestError(f"`filter.{name}` takes `min` and `max`, not `{min(unknown_keys)}`.")
    return term.get("min"), term.get("max")


def suggest_field(name: str, row_counts: Mapping[str, float], min_similarity: float = 0) -> str:
    """The key of `row_counts` that is nearest to `name`, or the most used if none is near."""
    matches = process.extract(
        name,
        list(row_counts),
        scorer=fuzz.WRatio,
        processor=utils.default_process,
        limit=None,
        score_cutoff=min_similarity,
    )
    nearest = [match for match, score, _ in matches if score >= matches[0][1] - _SIMILARITY_MARGIN]
    return max(nearest or row_counts, key=row_counts.__getitem__)
