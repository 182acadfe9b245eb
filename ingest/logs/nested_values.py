"""The contents of nested JSON values: objects, arrays, and JSON serialized in a string."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw

from .formats.json_repair import repair_json
from .record_decoder import decode_object
from .records import MAX_DEPTH

decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_text = msgspec.json.Decoder(str).decode

JsonObject = dict[str, Raw]


def extract_objects(raw: bytes) -> list[JsonObject]:
    """The objects that `raw` is or directly contains. A list of key-value pairs is one object."""
    try:
        if raw.startswith(b'"'):
            raw = repair_json(_decode_text(raw).strip().encode())
        if raw.startswith(b"{"):
            return [decode_object(raw)]
        objects = [decode_object(element) for element in decode_array(raw)]
        if objects and all(members.keys() == {"key", "value"} for members in objects):
            return [{_decode_text(pair["key"]): _unwrap_union(pair["value"]) for pair in objects}]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return []
    return objects


def merge_objects(objects: list[JsonObject]) -> JsonObject:
    """The first non-null value of each key."""
    pairs = (pair for members in reversed(objects) for pair in members.items())
    return {key: value for key, value in pairs if bytes(value) != b"null"}


def iterate_leaves(name: str, raw: bytes, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the flattened name and the text of each non-empty scalar in the JSON value `raw`."""
    if raw.startswith((b"{", b"[")):
        if depth >= MAX_DEPTH:
            raise RecursionError
        if raw.startswith(b"{"):
            members = [(f"{name}_{key}", value) for key, value in decode_object(raw).items()]
        else:
            members = [(name, value) for value in decode_array(raw)]
        for member, value in members:
            yield from iterate_leaves(member, bytes(value), depth + 1)
    elif raw != b"null":
        text = _decode_text(raw).strip() if raw.startswith(b'"') else raw.decode()
        if text:
            yield name, text


def _unwrap_union(value: Raw) -> Raw:
    """GA4 and OpenTelemetry write a value as {"string_value": "a", "int_value": null}."""
    if bytes(value).startswith(b"{"):
        members = merge_objects([decode_object(value)])
        if len(members) == 1 and next(iter(members)).lower().endswith("value"):
            return next(iter(members.values()))
    return value
