"""A request's `filter` and `max_per`, parsed from COLUMN=VALUE command-line options."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..catalogue.columns import ColumnType
from ..catalogue.item_store import read_column_types
from ..catalogue.request_values import RequestError
from ..core import uris
from ..core.tabular import value_parsing
from ..recommender.bundle.bundle import ITEMS_DIRECTORY
from ..recommender.bundle.manifest import BundleManifest
from ..recommender.bundle.resolution import list_models


def parse_filter_options(texts: Sequence[str], registry: str) -> dict[str, list]:
    """Parse each value by the type that its column has in the live model of `registry`."""
    if not texts:
        return {}
    model = list_models(registry)[0]
    if model.bundle_uri:
        BundleManifest.read(model.bundle_uri)  # rejects an unsupported format
    column_types = read_column_types(
        model.newer_catalogue_uri or uris.join(model.bundle_uri or "", ITEMS_DIRECTORY)
    )
    conditions: dict[str, list] = {}
    for text in texts:
        name, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise RequestError(f"--filter takes COLUMN=VALUE, and {text!r} has no '='.")
        if name.endswith(("<", ">")):
            raise RequestError(f"--filter takes a range as NAME=MIN..MAX, not {text!r}.")
        conditions.setdefault(name, []).append(parse_condition(name, value, column_types))
    return conditions


def parse_condition(name: str, text: str, column_types: Mapping[str, ColumnType]) -> Any:
    """Parse the value of `--filter name=text`: `Vishay`, `true`, `$100`, `100..300` or `25V..`."""
    column_type = column_types.get(name)
    low, dots, high = map(str.strip, text.partition(".."))
    if column_type is None:  # a parameter, whose units `parse_filter` reads
        return {"min": low or None, "max": high or None} if dots else text
    if column_type == "flag":
        value = value_parsing.parse_booleans(pa.array([text]))[0].as_py()
        return text if value is None else value  # `parse_filter` rejects the text
    if column_type != "number" or not text:
        return text
    bounds = {"min": low, "max": high if dots else low}
    return {end: _parse_bound(name, bound) for end, bound in bounds.items() if bound}


def _parse_bound(name: str, text: str) -> float:
    if (value := value_parsing.parse_numbers(pa.array([text]))[0].as_py()) is None:
        raise RequestError(
            f"`filter.{name}` must be a number or a range such as 1.5..2000, "
            f"without thousands separators, not {text!r}."
        )
    return value


def parse_max_per_options(texts: Sequence[str]) -> dict[str, int]:
    limits = {}
    for text in texts:
        name, _, max_count = map(str.strip, text.partition("="))
        if not max_count.isdecimal() or int(max_count) < 1:
            raise RequestError(f"--max-per takes a count from 1, as in family=2, not {text!r}.")
        limits[name] = int(max_count)
    return limits
