"""Infers the type of a text column while converting it.

A parser converts an entire batch, or returns None if any value is invalid for it. A column is
converted by the first candidate parser that accepts all its values, and otherwise stays text.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import value_parsing
from .datetime_parsing import DAY, UNKNOWN, parse_timestamp_fields
from .settings import DateOrder

Parser = Callable[[pa.Array], pa.Array | None]

# Parsers try this many values first, because rejecting an entire batch is slow.
_SAMPLE_SIZE = 16
_NOT_A_MICROSECOND_DATE = r"^\d+(\.\d+)?$|:\d\d[.,]\d{6}\d*[1-9]"  # a number, or nanoseconds
_POSTGRES_BOOLEANS = pa.array(["t", "f"])
_MAX_EXACT_FLOAT = 1e15  # a float may round a longer number


def _try_cast(data_type: pa.DataType, text: pa.Array) -> pa.Array | None:
    try:
        return text.cast(data_type)
    except pa.ArrowInvalid:
        return None


def _has_true(mask: pa.Array) -> bool:
    return bool(pc.any(mask).as_py())


def _parse_integers(text: pa.Array) -> pa.Array | None:
    """Accept only text that round-trips through an integer: 0805 is a code."""
    is_zero_padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    if _has_true(pc.or_(is_zero_padded, pc.starts_with(text, "-0"))):
        return None
    return _try_cast(pa.int64(), text)


def _parse_floats(text: pa.Array) -> pa.Array | None:
    if (values := _try_cast(pa.float64(), text)) is None:
        return None
    is_zero_padded = pc.and_not(pc.starts_with(text, "0"), pc.starts_with(text, "0."))
    may_be_code = pc.or_(is_zero_padded, pc.greater_equal(pc.abs(values), _MAX_EXACT_FLOAT))
    if (data := text.buffers()[2]) is not None and b"E" in data.to_pybytes():
        may_be_code = pc.or_(may_be_code, pc.match_substring(text, "E"))
    if _has_true(pc.is_nan(values)) or _has_true(value_parsing.is_code(text.filter(may_be_code))):
        return None
    return values


def _parse_formatted_numbers(
    decimal_mark: str, data_type: pa.DataType, text: pa.Array
) -> pa.Array | None:
    values = value_parsing.parse_numbers(text, decimal_mark)
    if values.null_count > text.null_count or _has_true(value_parsing.is_code(text)):
        return None
    has_decimals = data_type == pa.int64() and _has_true(pc.match_substring(text, decimal_mark))
    return None if has_decimals else _try_cast(data_type, values)


def _parse_iso_dates(text: pa.Array) -> pa.Array | None:
    has_time = _has_true(pc.greater(pc.binary_length(text), len("2023-05-01")))
    values = None if has_time else _try_cast(pa.timestamp("s"), text)
    return None if values is None else values.cast(pa.date32())


def _parse_formatted_timestamps(
    order: DateOrder, data_type: pa.DataType, text: pa.Array
) -> pa.Array | None:
    encoded = text.dictionary_encode()
    day_first, month_first, time_of_day, offset = parse_timestamp_fields(encoded)
    day = day_first if order == "day_first" else month_first
    is_present = text.is_valid().to_numpy(zero_copy_only=False)
    is_date, has_zone = data_type == pa.date32(), getattr(data_type, "tz", None) is not None
    is_invalid = (
        (day == UNKNOWN) | ((offset != UNKNOWN) != has_zone) | (is_date & (time_of_day != UNKNOWN))
    )
    if is_invalid[is_present].any() or _has_true(
        pc.match_substring_regex(encoded.dictionary, _NOT_A_MICROSECOND_DATE)
    ):
        return None
    if is_date:
        return pa.array((day // DAY).astype(np.int32), data_type, mask=~is_present)
    time_of_day[time_of_day == UNKNOWN], offset[offset == UNKNOWN] = 0, 0
    return pa.array(day + time_of_day - offset, data_type, mask=~is_present)


def _parse_booleans(text: pa.Array) -> pa.Array | None:
    """Y, NO or x may be codes, so only what programs write for a boolean is inferred as one."""
    is_boolean = pc.or_(value_parsing.is_boolean_literal(text), pc.is_in(text, _POSTGRES_BOOLEANS))
    if _has_true(pc.and_not(text.is_valid(), is_boolean)):
        return None
    return value_parsing.parse_booleans(text)


def _strip_missing(text: pa.Array) -> pa.Array:
    return value_parsing.nullify_missing(pc.utf8_trim_whitespace(text), "typed")


def _parse_exactly(parser: Parser, text: pa.Array) -> pa.Array | None:
    return None if parser(text[:_SAMPLE_SIZE]) is None else parser(text)


def _parse_leniently(parser: Parser, text: pa.Array) -> pa.Array | None:
    """Apply `parser`, ignoring surrounding whitespace and missing-value markers such as n/a."""
    if parser(_strip_missing(text[:_SAMPLE_SIZE])) is None:
        return None
    values = parser(text)
    return parser(_strip_missing(text)) if values is None else values


_TIMESTAMP_TYPES = (pa.timestamp("us"), pa.timestamp("us", "UTC"))
_NANOSECOND_TIMESTAMP_TYPES = (pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
_TEMPORAL_TYPES = (pa.date32(), *_TIMESTAMP_TYPES)
_NUMBER_TYPES = (pa.int64(), pa.float64())
# Each parser, with an alternative that may parse the same text to different values.
CandidateParsers = list[tuple[Parser, Parser | None]]
KEY_PARSERS: CandidateParsers = [(_parse_integers, None)]


def create_date_parsers(date_order: DateOrder) -> CandidateParsers:
    iso: list[Parser] = [
        _parse_iso_dates,
        *(
            partial(_try_cast, data_type)
            for data_type in _TIMESTAMP_TYPES + _NANOSECOND_TIMESTAMP_TYPES
        ),
    ]
    day_first = [
        partial(_parse_formatted_timestamps, "day_first", data_type)
        for data_type in _TEMPORAL_TYPES
    ]
    month_first = [
        partial(_parse_formatted_timestamps, "month_first", data_type)
        for data_type in _TEMPORAL_TYPES
    ]
    if date_order == "auto":
        pairs = zip(day_first, month_first, strict=True)
        return [*_pair_with_no_alternative(iso), *pairs, *_pair_with_no_alternative(month_first)]
    return _pair_with_no_alternative(
        [*iso, *(day_first if date_order == "day_first" else month_first)]
    )


def create_cell_parsers(separator: str | None, date_order: DateOrder) -> CandidateParsers:
    point = [partial(_parse_formatted_numbers, ".", data_type) for data_type in _NUMBER_TYPES]
    comma = [partial(_parse_formatted_numbers, ",", data_type) for data_type in _NUMBER_TYPES]
    alternative = None if value_parsing.has_default_decimal_mark(separator) else comma[-1]
    return [
        *KEY_PARSERS,
        (_parse_floats, alternative),
        (_parse_booleans, None),
        *((parser, alternative) for parser in point),
        *_pair_with_no_alternative(comma),
        *create_date_parsers(date_order),
    ]


def _pair_with_no_alternative(parsers: Sequence[Parser]) -> CandidateParsers:
    return [(parser, None) for parser in parsers]


def describe_ambiguous_date(value: str | None, column: str) -> str:
    return (
        f"{value!r} in column {column!r} could have the day or the month first; "
        "set the date order to day_first or month_first."
    )


class ColumnConverter:
    """Converts one column batch by batch, discarding each parser that rejects a batch."""

    def __init__(self, parsers: CandidateParsers, *, exact: bool = False) -> None:
        self._parsers = list(parsers)
        self._apply_parser = _parse_exactly if exact else _parse_leniently
        self._parser_index = 0
        self._has_values = False
        self._units: set[str] = set()
        self._boolean_texts: set[str] = set()
        self.type = pa.string()
        self.has_text = False
        self.ambiguous_value: str | None = None  # one that the alternative parses differently

    @property
    def inference_state(self) -> tuple[int, bool]:
        """Batches that were converted in a different state must be converted again."""
        return self._parser_index, self._has_values

    def describe_ambiguity(self, name: str) -> str:
        """Return the error message for the column `name`, which has an `ambiguous_value`."""
        if pa.types.is_temporal(self.type):
            return describe_ambiguous_date(self.ambiguous_value, name)
        return value_parsing.describe_ambiguous_number(self.ambiguous_value, name)

    def convert(self, text: pa.Array) -> pa.Array:
        self.has_text |= text.null_count < len(text)
        while self._parser_index < len(self._parsers):
            parser, alternative = self._parsers[self._parser_index]
            values = self._apply_parser(parser, text)
            if values is not None and not self._has_mixed_units(parser, text):
                self._has_values |= self._confirms_type(text, values)
                if not self._has_values:  # NA alone is Namibia
                    return text
                if alternative:
                    self._record_ambiguity(text, values, self._apply_parser(alternative, text))
                self.type = values.type
                return values
            self._parser_index, self.ambiguous_value = self._parser_index + 1, None
        self.type = pa.string()
        return text

    def _has_mixed_units(self, parser: Parser, text: pa.Array) -> bool:
        """As numbers, $5 and €5 would become the same value."""
        if getattr(parser, "func", None) is not _parse_formatted_numbers:
            return False
        self._units.update(
            value_parsing.extract_units(text.unique()).drop_null().unique().to_pylist()
        )
        return len(self._units) > 1

    def _confirms_type(self, text: pa.Array, values: pa.Array) -> bool:
        if not pa.types.is_boolean(values.type):
            return values.null_count < len(values)
        # A column of only t or only f may be a unit or a gender.
        self._boolean_texts.update(_strip_missing(text.unique()).drop_null().to_pylist())
        return self._boolean_texts not in (set(), {"t"}, {"f"})

    def _record_ambiguity(
        self, text: pa.Array, values: pa.Array, alternative_values: pa.Array | None
    ) -> None:
        if alternative_values is None:
            self._parsers[self._parser_index] = self._parsers[self._parser_index][0], None
            self.ambiguous_value = None
        elif len(differing := text.filter(pc.not_equal(values, alternative_values))):
            self.ambiguous_value = self.ambiguous_value or differing[0].as_py()
