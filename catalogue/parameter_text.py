"""Converts each form in which a catalogue gives parameters to one JSON object for each part."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.tabular import value_parsing
from ..core.tabular.dictionary_arrays import to_numpy

_MAX_PYTHON_LITERAL_LENGTH = 100_000  # a longer one could exhaust the parser's memory
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def to_json_text(column: pa.Array) -> pa.Array:
    """Serialize a struct, a map, or a list of (name, value) structs. Other values become text."""
    data_type = column.type
    if pa.types.is_struct(data_type):
        members = dict(zip((field.name for field in data_type), column.flatten(), strict=True))
        return add_members(pa.nulls(len(column), pa.string()), members)
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        has_pairs = data_type.value_type.num_fields == 2
        return _serialize_pairs(column) if has_pairs else _serialize_values(column)
    if pa.types.is_map(data_type):
        return _serialize_pairs(column)
    return _serialize_values(column) if pa.types.is_nested(data_type) else column.cast(pa.string())


def clean_objects(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return `text` with null where it is no object or an empty one, and its invalid values.

    Only the ends of a value are inspected: the parameter index parses each distinct value once.
    """
    is_empty = pc.equal(text, "{}")
    is_regular = pc.and_(pc.starts_with(text, '{"'), pc.ends_with(text, "}"))
    is_irregular = pc.invert(pc.or_(is_empty, is_regular)).fill_null(False)
    objects = _mask_values(text, is_regular)
    if not pc.any(is_irregular).as_py():
        return objects, text[:0]
    irregular = value_parsing.to_trimmed_text(text.filter(is_irregular))
    encoded = value_parsing.nullify_missing(irregular, "typed").dictionary_encode()
    parsed = [_parse_object(value) for value in encoded.dictionary.to_pylist()]
    repaired = pa.array([_encode(value) if value else None for value in parsed], pa.string())
    is_invalid = pa.array([value is None for value in parsed], pa.bool_()).take(encoded.indices)
    objects = pc.replace_with_mask(objects, is_irregular, repaired.take(encoded.indices))
    return objects, irregular.filter(is_invalid)


def add_members(objects: pa.Array, columns: Mapping[str, pa.Array]) -> pa.Array:
    """Append each of `columns` to `objects` as a member, in the rows where it has a value."""
    inner_text = pc.binary_replace_slice(
        pc.binary_replace_slice(objects, -1, 2**30, ""), 0, 1, ","
    )
    members = [
        pc.binary_join_element_wise(f",{_encode(name)}:", _encode_values(column), "")
        for name, column in columns.items()
    ]
    return _wrap_members(
        pc.binary_join_element_wise(inner_text, *members, "", null_handling="replace")
    )


def flatten_objects(objects: pa.Array) -> pa.Array:
    """Replace nested objects in `objects`, which has no nulls, by their members."""
    is_nested = pc.match_substring_regex(objects, r'":\s*\{')
    if not pc.any(is_nested).as_py():
        return objects
    flattened = [_flatten_text(text) for text in objects.filter(is_nested).to_pylist()]
    return pc.replace_with_mask(objects, is_nested, pa.array(flattened, objects.type))


def _flatten_text(text: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):  # the parameter index reports it
        members: dict[str, Any] = {}
        for path, value in _list_leaves(msgspec.json.decode(text), ()):
            members[" ".join(path) if path[-1] in members else path[-1]] = value
        return _encode(members)
    return text


def _list_leaves(
    members: dict[str, Any], path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """An object with a `value`, or with a `min` or a `max`, is one quantity; others are groups."""
    for name, value in members.items():
        if not isinstance(value, dict):
            yield (*path, name), value
            continue
        fields = {key.lower(): field for key, field in value.items() if field is not None}
        unit = fields.get("unit", fields.get("units", ""))
        keys = ["value"] if "value" in fields else [key for key in ("min", "max") if key in fields]
        if keys:
            yield (*path, name), "~".join(f"{fields[key]}{unit}" for key in keys)
        else:
            yield from _list_leaves(value, (*path, name))


def _serialize_pairs(column: pa.Array) -> pa.Array:
    names, values = column.values.flatten()
    members = pc.binary_join_element_wise(
        ",", _encode_values(names), ":", _encode_values(values), ""
    )
    lists = pa.LargeListArray.from_arrays(column.offsets.cast(pa.int64()), members.fill_null(""))
    return _wrap_members(pc.binary_join(lists, ""))


def _wrap_members(members: pa.Array) -> pa.Array:
    """Convert ',"a":1,"b":2' to an object, and the empty string to null."""
    objects = pc.binary_join_element_wise(pc.binary_replace_slice(members, 0, 1, "{"), "}", "")
    return _mask_values(objects, pc.not_equal(members, ""))


def _encode_values(column: pa.Array) -> pa.Array:
    """The JSON text of each value. A scalar becomes a JSON string, as it would be in a CSV file."""
    if pa.types.is_nested(column.type):
        return to_json_text(column)
    text = value_parsing.nullify_missing(value_parsing.to_normalized_text(column))
    encoded = text.dictionary_encode()
    return _serialize_values(encoded.dictionary).take(encoded.indices)


def _serialize_values(column: pa.Array) -> pa.Array:
    values = column.to_pylist()
    return pa.array([None if value is None else _encode(value) for value in values], pa.string())


def _encode(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=str).decode()


def _parse_object(text: str) -> dict | None:
    """Accepts JSON, and the Python literal that pandas writes to a CSV file for a dict."""
    for parse, source in (
        (msgspec.json.decode, text),
        (ast.literal_eval, text[:_MAX_PYTHON_LITERAL_LENGTH]),
    ):
        with suppress(msgspec.DecodeError, *_PARSE_ERRORS):
            value = parse(source)  # type: ignore[operator]
            if isinstance(value, dict | list):
                return msgspec.json.decode(_encode(dict(value)))
    return None


def _mask_values(text: pa.Array, keep_mask: pa.Array) -> pa.Array:
    """Null where `keep_mask` is not true. Unlike `if_else`, this does not copy the text."""
    bits = np.append(np.zeros(text.offset, bool), to_numpy(keep_mask.fill_null(False)))
    validity = pa.py_buffer(np.packbits(bits, bitorder="little"))
    buffers = [validity, *text.buffers()[1:]]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)
