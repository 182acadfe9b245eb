"""Encoding of table rows as JSON records, so that every log format shares one code path."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....core.tabular.dictionary_arrays import to_numpy
from ..record_decoder import RecordDecoder
from ..records import MAX_RECORD_BYTES, TOO_LARGE, RecordBlock

# pandas writes its row index under these names. It is not part of an event.
_INDEX_COLUMNS = ("", "__index_level_0__")


def build_records(
    columns: Iterable[tuple[str, pa.Array]], lines: np.ndarray, decoder: RecordDecoder
) -> RecordBlock:
    """`columns` are pairs of a name and the JSON text of each row's value."""
    objects = _join_members((pair for pair in columns if pair[0] not in _INDEX_COLUMNS), len(lines))
    is_too_large = to_numpy(pc.binary_length(objects)) > MAX_RECORD_BYTES
    rows = decoder.decode_rows(to_numpy(objects.cast(pa.binary()))[~is_too_large].tolist())
    rejects = list(zip(lines[is_too_large].tolist(), repeat(TOO_LARGE)))
    return RecordBlock(decoder.pack_rows(rows), lines[~is_too_large], rejects)


def encode_distinct(column: pa.Array, encode: Callable[[Any], bytes]) -> pa.Array:
    """The JSON text of each value, with one call of `encode` for each distinct value."""
    encoded = column.dictionary_encode()
    texts = pa.array(map(encode, to_numpy(encoded.dictionary).tolist()), pa.string())
    return texts.take(encoded.indices).fill_null("null")


def encode_column(column: pa.Array) -> pa.Array:
    """The JSON text of each value of a typed, possibly nested, column."""
    data_type = column.type
    if pa.types.is_null(data_type):
        return pa.repeat("null", len(column))
    if pa.types.is_dictionary(data_type):
        return encode_column(column.dictionary_decode())
    if isinstance(data_type, pa.BaseExtensionType):
        return encode_column(column.storage)
    if pa.types.is_struct(data_type):
        children = map(encode_column, column.flatten())
        names = (field.name for field in data_type)
        return _join_members(zip(names, children, strict=True), len(column))
    if pa.types.is_map(data_type):
        keys, items = column.values.flatten()
        pairs = _concatenate_strings(
            encode_column(keys.cast(pa.string())), ":", encode_column(items)
        )
        return _concatenate_strings("{", _join_elements(column.offsets, pairs), "}")
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return _concatenate_strings(
            "[", _join_elements(column.offsets, encode_column(column.values)), "]"
        )
    if pa.types.is_fixed_size_list(data_type):
        return encode_column(pa.array(column.to_pylist(), pa.list_(data_type.value_type)))
    return encode_distinct(_convert_scalars(column), _encode_scalar)


def _convert_scalars(column: pa.Array) -> pa.Array:
    """Convert the types that JSON lacks."""
    data_type = column.type
    if pa.types.is_timestamp(data_type):
        text = column.cast(pa.timestamp(data_type.unit)).cast(pa.string())
        return _concatenate_strings(text, "Z") if data_type.tz else text
    if pa.types.is_duration(data_type):  # how MySQL's TIME is exported
        microseconds = column.cast(pa.duration("us"), safe=False).view(pa.int64())
        return microseconds.view(pa.time64("us")).cast(pa.string())
    if pa.types.is_temporal(data_type) or pa.types.is_decimal(data_type):
        return column.cast(pa.string())
    if pa.types.is_float32(data_type):  # 48.14, not 48.13999938964844
        return column.cast(pa.string()).cast(pa.float64())
    return column


def _encode_scalar(value: object) -> bytes:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return msgspec.json.encode(value)


def _join_members(columns: Iterable[tuple[str, pa.Array]], row_count: int) -> pa.Array:
    names: set[str] = set()
    chunks: list[pa.Array | str] = []
    for name, values in columns:
        while name in names:  # another key for the same field, so that neither is overwritten
            name += "_"
        chunks += f"{',' if names else ''}{msgspec.json.encode(name).decode()}:", values
        names.add(name)
    return _concatenate_strings(pa.repeat("{", row_count), *chunks, "}")


def _join_elements(offsets: pa.Array, elements: pa.Array) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(offsets.cast(pa.int32()), elements), ",")


def _concatenate_strings(*chunks: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*chunks, "")
