"""Conversion of raw JSON values to typed ones. A number and its quoted digits are equal."""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.tabular import value_parsing
from ...core.tabular.dictionary_arrays import get_bytes, to_numpy

_NULL_TEXT = pa.scalar(None, pa.string())
_NULL_NUMBER = pa.scalar(None, pa.float64())
_MAX_INTEGER = pa.scalar(1e15)  # float64 represents every integer below this
_decode_text = msgspec.json.Decoder(str).decode


def get_first_bytes(raw: pa.BinaryArray) -> np.ndarray:
    """Return the first byte of each value, which identifies its JSON type."""
    _, offsets, data = raw.buffers()
    starts = np.frombuffer(offsets, np.int32)[raw.offset : raw.offset + len(raw)]
    return np.frombuffer(data, np.uint8).take(starts)


def to_text(raw: pa.BinaryArray) -> tuple[pa.StringArray, np.ndarray]:
    """Return each value as trimmed text (null if empty), and a mask of invalid UTF-8."""
    first_bytes = get_first_bytes(raw)
    is_invalid_utf8 = np.zeros(len(raw), bool)
    try:
        text = raw.cast(pa.string())
    except pa.ArrowInvalid:
        values = to_numpy(raw)
        is_invalid_utf8 = np.array(
            [value.decode(errors="replace").encode() != value for value in values]
        )
        text = pa.array(values, pa.binary(), mask=is_invalid_utf8).cast(pa.string()).fill_null("")
    unquoted = pc.ascii_trim(text, '"')
    if b"\\" in get_bytes(text)[0]:
        has_escapes = (first_bytes == ord('"')) & to_numpy(pc.match_substring(text, "\\"))
        # The values were validated when their record was decoded, so this cannot fail.
        decoded = map(_decode_text, to_numpy(text.filter(pa.array(has_escapes))))
        unquoted = pc.replace_with_mask(
            unquoted, pa.array(has_escapes), pa.array(decoded, pa.string())
        )
    unquoted = pc.utf8_trim_whitespace(unquoted)
    is_empty = (first_bytes == ord("n")) | (to_numpy(pc.binary_length(unquoted)) == 0)
    return (
        pc.if_else(pa.array(is_empty), _NULL_TEXT, unquoted) if is_empty.any() else unquoted
    ), is_invalid_utf8


def strip_zero_fractions(raw: pa.BinaryArray, text: pa.StringArray) -> pa.StringArray:
    """Convert an unquoted 12.0 to 12: an id or a code that was exported as a float."""
    is_unquoted = get_first_bytes(raw) != ord('"')
    if not (is_unquoted & to_numpy(pc.ends_with(raw, ".0"))).any():
        return text
    return pc.if_else(
        pa.array(is_unquoted), pc.replace_substring_regex(text, r"^(\d+)\.0$", r"\1"), text
    )


def nullify_missing_ids(text: pa.StringArray) -> pa.StringArray:
    """Nullify missing-value markers such as "-", which would merge visitors into one person."""
    return value_parsing.nullify_missing(text, "identifier")


def to_type(text: pa.StringArray, data_type: pa.DataType) -> tuple[pa.Array, np.ndarray]:
    """Parse `text` as `data_type`, numeric or boolean. Also return a mask of mistyped values.

    A missing-value marker becomes null, and is not mistyped.
    """
    typed = (
        value_parsing.parse_booleans(text)
        if pa.types.is_boolean(data_type)
        else value_parsing.parse_numbers(text)
    )
    if pa.types.is_integer(data_type):
        is_integer = pc.and_(pc.equal(pc.floor(typed), typed), pc.less(pc.abs(typed), _MAX_INTEGER))
        typed = pc.if_else(is_integer, typed, _NULL_NUMBER).cast(data_type)
    if typed.null_count == text.null_count:
        return typed, np.zeros(len(text), bool)
    is_present = value_parsing.nullify_missing(text, "typed").is_valid()
    return typed, to_numpy(pc.and_(typed.is_null(), is_present))
