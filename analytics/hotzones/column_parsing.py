"""Parses columns as degrees, FIPS codes, weights, months and categories.

An invalid value becomes NaN or 0. Every parser also accepts text, because one invalid value makes a
CSV column's inferred type text.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.tabular import value_parsing
from ...core.tabular.datetime_parsing import UNKNOWN, parse_date_time_columns
from ...core.tabular.dictionary_arrays import ENCODED_TEXT, to_numpy
from ...core.tabular.settings import DateOrder
from ...core.tabular.type_inference import describe_ambiguous_date


def is_scalar_type(data_type: pa.DataType) -> bool:
    """Return whether values of `data_type` convert to text, unlike lists or GeoParquet shapes."""
    binary_checks = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return not (
        pa.types.is_nested(data_type) or any(is_type(data_type) for is_type in binary_checks)
    )


def mask_non_empty(column: pa.Array, role: value_parsing.ColumnRole = "label") -> np.ndarray:
    if _is_numeric(column):
        return ~np.isnan(_cast_to_floats(column))
    if pa.types.is_temporal(column.type):
        return to_numpy(column.is_valid())
    return to_numpy(
        value_parsing.nullify_missing(value_parsing.to_trimmed_text(column), role).is_valid()
    )


def parse_degrees(column: pa.Array) -> np.ndarray:
    """A comma is always the decimal mark, because no coordinate has a thousands separator."""

    def parse_text(text: pa.Array) -> pa.Array:
        return value_parsing.parse_numbers(
            pc.utf8_rtrim(pc.replace_substring(text, ",", "."), "° "), "."
        )

    return _parse_unique_values(column, parse_text)


def parse_numbers(column: pa.Array, name: str = "", separator: str | None = None) -> np.ndarray:
    """`name` and the file's `separator` are used to reject an ambiguous decimal mark."""
    if _is_numeric(column):
        return _cast_to_floats(column)
    text, profile = value_parsing.to_trimmed_text(column), value_parsing.NumberProfile()
    profile.add(text)
    return _cast_to_floats(profile.parse_column(text, profile.get_decimal_mark(name, separator)))


def parse_fips_codes(columns: list[pa.Array]) -> np.ndarray:
    """Parse [code] or [state, county] `columns` as numbers, so leading zeros are optional."""
    *state, county = (
        np.where(values >= 0, values, np.nan) for values in map(parse_numbers, columns)
    )
    return np.where(county < 1000, 1000 * state[0] + county, np.nan) if state else county


def parse_months(column: pa.Array, name: str, order: DateOrder) -> np.ndarray:
    """Return months from 1 to 12, or 0 if invalid. Times with an offset are converted to UTC."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return to_numpy(pc.month(_drop_time_zone(column)).fill_null(0))
    text = value_parsing.to_trimmed_text(column)
    parsed = parse_date_time_columns(text.dictionary_encode(), pa.nulls(len(text), ENCODED_TEXT))
    if order == "auto":
        ambiguous = np.flatnonzero(parsed.is_ambiguous)
        if len(ambiguous) and len(parsed.infer_date_orders()) != 1:
            raise DataError(describe_ambiguous_date(text[ambiguous[0]].as_py(), name))
        is_day_first, is_month_first = parsed.day_first != UNKNOWN, parsed.month_first != UNKNOWN
        order = "day_first" if is_day_first.sum() > is_month_first.sum() else "month_first"
    day = parsed.day_first if order == "day_first" else parsed.month_first
    timestamp = day + np.where(parsed.time_of_day == UNKNOWN, 0, parsed.time_of_day)
    month = timestamp.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    return np.where(day == UNKNOWN, 0, month)


def parse_categories(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the sorted category names, and each row's 1-based index into them (0 if empty).

    Values that differ only in case are one category, named by its most frequent variant.
    """
    text = value_parsing.nullify_missing(
        value_parsing.to_normalized_text(column)
    ).dictionary_encode()
    variants = text.dictionary.to_pylist()
    variant_indices = to_numpy(text.indices.fill_null(len(variants)))
    counts = np.bincount(variant_indices, minlength=len(variants))
    names = {name.casefold(): name for _, name in sorted(zip(counts, variants, strict=False))}
    index_by_key = {key: index for index, key in enumerate(sorted(names), 1)}
    category_indices = np.array([*(index_by_key[name.casefold()] for name in variants), 0])
    return [names[key] for key in index_by_key], category_indices[variant_indices]


def _drop_time_zone(column: pa.Array) -> pa.Array:
    is_timestamp = pa.types.is_timestamp(column.type)
    return column.cast(pa.timestamp(column.type.unit)) if is_timestamp else column


def _is_numeric(column: pa.Array) -> bool:
    numeric_checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(is_type(column.type) for is_type in numeric_checks)


def _cast_to_floats(column: pa.Array) -> np.ndarray:
    return to_numpy(column.cast(pa.float64(), safe=False).fill_null(np.nan))


def _parse_unique_values(
    column: pa.Array, parse_text: Callable[[pa.Array], pa.Array]
) -> np.ndarray:
    if _is_numeric(column):
        return _cast_to_floats(column)
    text = value_parsing.to_trimmed_text(column).dictionary_encode()
    return _cast_to_floats(parse_text(text.dictionary).take(text.indices))
