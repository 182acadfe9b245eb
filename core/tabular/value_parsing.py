"""The one parser of missing values, booleans and numbers, for logs, tables and options.

Every function takes and returns an Arrow array.
"""

import unicodedata
from collections import Counter
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError

ColumnRole = Literal["text", "label", "identifier", "typed"]

# Formula errors of Excel and Google Sheets, in English and in common European locales.
_SPREADSHEET_ERRORS = """
    #N/A #REF! #DIV/0! #VALUE! #NUM! #NAME? #NULL! #SPILL! #CALC! #ERROR!
    #NV #BEZUG! #WERT! #ZAHL! #VALEUR! #NOMBRE! #NOM? #NUL!
    #N/D #¡REF! #¡DIV/0! #¡VALOR! #¡NUM! #¿NOMBRE? #¡NULO! #VALOR! #NÚM! #NOME? #NULO!
    #RIF! #VALORE! #N/B #VERW! #DEEL/0! #WAARDE! #GETAL! #NAAM? #LEEG!
    #SAKNAS! #VÄRDEFEL! #DIVISION/0! #REFERENS! #NAMN? #ADR! #ARG! #DZIEL/0! #NAZWA? #LICZBA!
    #Н/Д #ССЫЛКА! #ДЕЛ/0! #ЗНАЧ! #ЧИСЛО! #ИМЯ?
""".split()
_NULL_MARKERS = r"\N NULL (null) (NULL) [NULL] <null> <NULL> <NA>".split()
_TEXT_MARKERS = [*_NULL_MARKERS, *_SPREADSHEET_ERRORS]
_TEXT_MARKER_FIRST_BYTES = {marker.encode()[0] for marker in _TEXT_MARKERS}
_LABEL_MARKERS = [*_TEXT_MARKERS, *"N/A n/a NaN nan null -".split()]
_IDENTIFIER_MARKERS = [*_LABEL_MARKERS, *"none undefined anonymous unknown".split()]
_TYPED_MARKERS = [*_IDENTIFIER_MARKERS, *"na n.a. nat nil -- – — ? .".split()]
_MISSING_MARKERS = {
    "text": pa.array(["", *_TEXT_MARKERS]),
    "label": pa.array(["", *_LABEL_MARKERS]),
    "identifier": pc.ascii_lower(pa.array(["", *_IDENTIFIER_MARKERS])),
    "typed": pc.ascii_lower(pa.array(["", *_TYPED_MARKERS])),
}

# What spreadsheets write for a boolean cell, by locale.
_TRUE_LITERALS = """true wahr vrai verdadero verdadeiro vero waar sant sand sann tosi prawda
    pravda igaz истина""".split()
_FALSE_LITERALS = """false falsch faux falso onwaar falskt falsk usann epätosi fałsz
    nepravda hamis ложь""".split()
_BOOLEAN_LITERALS = pa.array(_TRUE_LITERALS + _FALSE_LITERALS)
# Access and Visual Basic write true as -1.
_TRUE = [*_TRUE_LITERALS, *"t yes y on x ✓ ✔ ja oui si sí sì sim 1 -1".split()]
_FALSE = [*_FALSE_LITERALS, *"f no n off nein non nee nej não 0".split()]
_BOOLEANS = pa.array(_TRUE + _FALSE)

_FLOAT_LITERAL = r"^[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"
# Leading zeros, more digits than a float stores, a telephone number, and a part code such as 1E5.
_CODE = r"^0\d|^\D{0,4}(\d[,' ]?){16,}$|^\+(\d ?){9,}$|^\d+E\d+$"
_UNIT_SIGN = r"[A-Z]{1,2}\$|CN¥|JP¥|\p{Sc}|%|zł|Kc\x{30C}|元|円"  # in decomposed form
_CURRENCY_CODE = (
    r"USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|TWD|KRW|INR|SEK|NOK|DKK|PLN|CZK|HUF|RON|"
    r"RUB|UAH|TRY|ILS|AED|SAR|ZAR|BRL|MXN|ARS|CLP|COP|THB|MYR|IDR|VND|kr\.?|Fr\."
)
_UNIT = f"{_CURRENCY_CODE}|{_UNIT_SIGN}"
# With a smaller fraction of numbers among its values, a column is text.
_MIN_NUMBER_FRACTION = 0.8
_SAMPLE_SIZE = 16


def to_trimmed_text(values: pa.Array) -> pa.Array:
    """Cast `values` to text and trim whitespace. Empty text becomes null."""
    if pa.types.is_floating(values.type):
        # Arrow would write a large integer with an exponent.
        is_integer = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        digits = _nullify_unless(is_integer, values).cast(pa.int64()).cast(pa.string())
        values = pc.coalesce(
            digits, _nullify_unless(pc.invert(pc.is_nan(values)), values).cast(pa.string())
        )
    elif pa.types.is_dictionary(values.type):
        return to_trimmed_text(values.dictionary).take(values.indices)
    text = values.cast(pa.string())
    trim = pc.ascii_trim_whitespace if _is_ascii(text) else pc.utf8_trim_whitespace
    trimmed = trim(text)
    return _nullify_unless(pc.binary_length(trimmed).cast(pa.bool_()), trimmed)


def to_normalized_text(values: pa.Array) -> pa.Array:
    """Like `to_trimmed_text`, with NFC normalization and no-break spaces replaced by spaces."""
    trimmed = to_trimmed_text(values)
    if _is_ascii(trimmed):
        return trimmed
    is_non_ascii = pc.invert(pc.string_is_ascii(trimmed)).fill_null(False)
    if not pc.any(is_non_ascii).as_py():
        return trimmed
    # pyarrow 11's utf8_normalize decomposes but never composes.
    encoded = trimmed.filter(is_non_ascii).dictionary_encode()
    normalized = [
        unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")
        for text in encoded.dictionary.to_pylist()
    ]
    return pc.replace_with_mask(trimmed, is_non_ascii, pa.array(normalized).take(encoded.indices))


def nullify_missing(text: pa.Array, role: ColumnRole = "text") -> pa.Array:
    """Replace empty strings and missing-value markers in trimmed `text` with null.

    Each `role` adds markers to the one before it:
    - "text": only what programs write for null (\\N, NULL, #N/A). NA is a country.
    - "label", a category name: n/a and "-". None may be a maker.
    - "identifier", of a visitor: none and undefined, and any letter case.
    - "typed", among numbers, booleans or dates: NA and "?".
    """
    if role == "text" and not _may_contain_text_markers(text):
        return text
    keys = text if role in ("text", "label") else pc.ascii_lower(text)
    return _nullify_unless(pc.invert(pc.is_in(keys, value_set=_MISSING_MARKERS[role])), text)


def parse_booleans(text: pa.Array) -> pa.Array:
    """Parse trimmed `text` that is expected to contain booleans; null for any other value."""
    indices = pc.index_in(pc.utf8_lower(text), value_set=_BOOLEANS)
    if indices.null_count > text.null_count:
        integers = pc.replace_substring_regex(text, r"^(-?[01])[.,]0+$", r"\1")
        indices = pc.coalesce(indices, pc.index_in(integers, value_set=_BOOLEANS))
    return pc.less(indices, len(_TRUE))


def is_boolean_literal(text: pa.Array) -> pa.Array:
    """True for TRUE, FALSE and their translations, which unlike NO or x can be nothing else."""
    return pc.is_in(pc.utf8_lower(text), value_set=_BOOLEAN_LITERALS)


def parse_numbers(text: pa.Array, decimal_mark: str | None = None) -> pa.Array:
    """Parse trimmed `text` as float64; null for a value that is no finite number.

    Accepts thousands separators, accounting negatives and a currency or percent sign, which is
    dropped: 5% is 5. Without a `decimal_mark` each value is parsed independently, so 1,5 is 1.5
    and the ambiguous 1,234 is null.
    """
    if decimal_mark == ",":
        values = _parse_formatted_numbers(text, ",")
    else:
        values = _parse_float_literals(text)
        if values.null_count > text.null_count:
            remaining = _nullify_unless(values.is_null(), text)
            formatted = _parse_formatted_numbers(remaining, ".")
            if decimal_mark is None:
                with_comma = _parse_formatted_numbers(remaining, ",")
                is_unambiguous = pc.equal(formatted, with_comma).fill_null(True)
                formatted = _nullify_unless(is_unambiguous, pc.coalesce(formatted, with_comma))
            values = pc.coalesce(values, formatted)
    return _nullify_unless(pc.is_finite(values), values)


def extract_units(text: pa.Array) -> pa.Array:
    """Return the currency or percent sign of each formatted number; null where it has none."""
    return pc.extract_regex(_normalize_number_text(text), f"(?P<unit>{_UNIT})").flatten()[0]


def is_code(text: pa.Array) -> pa.Array:
    """True for digits that conversion to a number would alter, such as 0805."""
    return pc.match_substring_regex(text, _CODE)


def has_default_decimal_mark(separator: str | None) -> bool:
    """Whether 1.234 has a decimal point when no other value of its column decides.

    Spreadsheets write semicolons where the comma is the decimal mark, but so do other tools.
    """
    return separator != ";"


def describe_ambiguous_number(value: str | None, column: str) -> str:
    return (
        f"{value!r} in column {column!r} could have thousands or decimals; "
        "save the column without thousands separators and not with three decimals."
    )


class NumberProfile:
    """Accumulates a column's values to decide whether they are numbers, and in which format."""

    def __init__(self) -> None:
        self._value_count = 0
        self._has_codes = False
        self._has_text = False
        self._number_counts: Counter[str] = Counter()  # by decimal mark
        self._unit_counts: Counter[str] = Counter()
        self._ambiguous_value: str | None = None

    def add(self, text: pa.Array) -> None:
        values, counts = pc.value_counts(nullify_missing(text).drop_null()).flatten()
        self._has_text |= len(values) > 0
        self._has_codes |= bool(pc.any(is_code(values)).as_py())
        # Digits alone fit either decimal mark, and are the common case.
        is_integer = pc.ascii_is_decimal(values)
        integer_count = _sum_where(counts, is_integer)
        self._number_counts.update(dict.fromkeys(".,", integer_count))
        values, counts = (array.filter(pc.invert(is_integer)) for array in (values, counts))
        is_present = nullify_missing(values, "typed").is_valid()
        self._value_count += integer_count + _sum_where(counts, is_present)
        with_point, with_comma = (parse_numbers(values, mark) for mark in ".,")
        self._number_counts["."] += _sum_where(counts, with_point.is_valid())
        self._number_counts[","] += _sum_where(counts, with_comma.is_valid())
        if len(ambiguous := values.filter(pc.not_equal(with_point, with_comma))):
            self._ambiguous_value = ambiguous[0].as_py()
        is_number = pc.or_(with_point.is_valid(), with_comma.is_valid())
        units, counts = extract_units(values.filter(is_number)), counts.filter(is_number)
        for unit in units.drop_null().unique():
            self._unit_counts[unit.as_py()] += _sum_where(counts, pc.equal(units, unit))

    def is_numeric(self) -> bool:
        number_count = max(self._number_counts.values(), default=0)
        if not number_count:
            return not self._has_text  # a column of NA alone is Namibia
        other_unit_count = self._unit_counts.total() - max(self._unit_counts.values(), default=0)
        min_count = _MIN_NUMBER_FRACTION * self._value_count
        return not self._has_codes and number_count - other_unit_count >= min_count

    def get_decimal_mark(self, column: str, separator: str | None) -> str:
        """Return the mark that fits more values. Raises DataError if `column` is ambiguous."""
        point_count, comma_count = self._number_counts["."], self._number_counts[","]
        is_ambiguous = point_count == comma_count and self._ambiguous_value
        if is_ambiguous and not has_default_decimal_mark(separator):
            raise DataError(describe_ambiguous_number(self._ambiguous_value, column))
        return "," if comma_count > point_count else "."

    def parse_column(self, text: pa.Array, decimal_mark: str) -> pa.Array:
        """Like `parse_numbers`, with null for amounts in another unit than the most frequent."""
        encoded = text.dictionary_encode()
        values = parse_numbers(encoded.dictionary, decimal_mark)
        if len(self._unit_counts) > 1:
            unit = max(sorted(self._unit_counts), key=self._unit_counts.__getitem__)
            values = _nullify_unless(
                pc.equal(extract_units(encoded.dictionary), unit).fill_null(True), values
            )
        return values.take(encoded.indices)


@cache
def _build_number_pattern(decimal_mark: str) -> str:
    separators = (r"\." if decimal_mark == "," else ",", " ", "'")
    groupings = [rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+" for separator in separators]
    if decimal_mark == ".":
        groupings.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # India: 12,34,567
    mark = f"[{decimal_mark}]"
    digits = rf"(?:(?:\d+|{'|'.join(groupings)})(?:{mark}(?:\d*|-))?|{mark}\d+)"
    # A currency code needs its space, because CAD100 may be a part number.
    prefix = rf"(?:(?:{_UNIT_SIGN}) *|(?:{_CURRENCY_CODE}) +)"
    suffix = rf"(?: *(?:{_UNIT_SIGN})| +(?:{_CURRENCY_CODE}))"
    amount = rf"(?:{prefix}?{digits}|{digits}{suffix})"
    negative = rf"(?:-{digits}|{digits}-|\({digits}\))"
    alternatives = [
        rf"[-+]?{digits}[eE][-+]?\d+",
        rf"[-+]?{amount}|{amount}-|\({amount}\)",
        rf"{prefix}{negative}|{negative}{suffix}",
        rf"{prefix}-|-{suffix}",  # zero in a spreadsheet's accounting format
    ]
    return f"^(?:{'|'.join(alternatives)})$"


def _normalize_number_text(text: pa.Array) -> pa.Array:
    if _is_ascii(text):
        return text
    # NFKC would turn 10² into 102.
    text = _nullify_unless(pc.invert(pc.match_substring_regex(text, r"\p{No}")), text)
    text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–]", "-")
    return pc.replace_substring(text, "’", "'")


def _parse_float_literals(text: pa.Array) -> pa.Array:
    try:
        text[:_SAMPLE_SIZE].cast(pa.float64())  # Arrow is slow to report many failures
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        literals = _nullify_unless(pc.match_substring_regex(text, _FLOAT_LITERAL), text)
        return pc.ascii_ltrim(literals, "+").cast(pa.float64())


def _parse_formatted_numbers(text: pa.Array, decimal_mark: str) -> pa.Array:
    encoded = text.dictionary_encode()
    values = _normalize_number_text(encoded.dictionary)
    values = _nullify_unless(
        pc.match_substring_regex(values, _build_number_pattern(decimal_mark)), values
    )
    is_negative = pc.match_substring_regex(values, r"^\D*[-(]|\d[^\d.,]*-\D*$")
    digits = pc.replace_substring_regex(values, rf"{_UNIT}|[^-+\deE{decimal_mark}]", "")
    digits = pc.replace_substring(pc.ascii_trim(digits, "+-"), ",", ".")
    magnitudes = pc.ascii_lpad(digits, 1, "0").cast(pa.float64())
    return pc.if_else(is_negative, pc.subtract(0.0, magnitudes), magnitudes).take(encoded.indices)


def _may_contain_text_markers(text: pa.Array) -> bool:
    """Test only each value's length and first byte, which is faster than hashing it."""
    if text.type != pa.string() or not len(text):
        return True
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(text) + 1, 4 * text.offset)
    if np.count_nonzero(offsets[1:] == offsets[:-1]):
        return True
    first_bytes = np.frombuffer(data, np.uint8).take(offsets[:-1]).tobytes()
    return any(byte in first_bytes for byte in _TEXT_MARKER_FIRST_BYTES)


def _is_ascii(text: pa.Array) -> bool:
    """Check the entire buffer at once. A slice of a non-ASCII array therefore gives False."""
    data = text.buffers()[2]
    return data is None or np.frombuffer(data, np.uint8).max(initial=0) < 0x80


def _sum_where(counts: pa.Array, mask: pa.Array) -> int:
    return pc.sum(counts.filter(mask), min_count=0).as_py()


def _nullify_unless(keep_mask: pa.Array, values: pa.Array) -> pa.Array:
    keeps_all = pc.all(keep_mask, skip_nulls=False).as_py()  # true_count can crash pyarrow 11
    # A Python None would cost an attempt to import pandas on every call.
    return values if keeps_all else pc.if_else(keep_mask, values, pa.nulls(1, values.type)[0])
