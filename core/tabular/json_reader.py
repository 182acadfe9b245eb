"""Reads a JSON table into Arrow without changing a value or losing a key.

A string is never taken for a number. A key whose values have no common Arrow type becomes text.
"""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..byte_order_mark import BOM
from .table_files import ParseError, TextEncoding, read_utf8_blocks

MAX_VALUE_CHARACTERS = 64 << 20  # of a record, or of a document that has records under a key
MAX_COLUMNS = 10_000
_MAX_STRUCT_FIELDS = 1000  # an object with more distinct keys is a map, and is stored as JSON text
_BLOCK_BYTES = 1 << 20
_BATCH_ROWS = 8192
_WHITESPACE = re.compile(rf"[\s{BOM}]*")  # concatenated files have a byte-order mark each
_DECODER = json.JSONDecoder()


class JsonTable:
    """JSON Lines, arrays of objects, or documents with such an array at the path `records_key`."""

    def __init__(self, path: Path, encoding: TextEncoding, records_key: str = "") -> None:
        self._path, self._encoding, self._records_key = path, encoding, records_key
        profile = _TypeProfile()
        for records in self._read_record_batches():
            profile.add_objects(records, MAX_COLUMNS)
            if len(profile.fields) > MAX_COLUMNS:
                raise ParseError(f"its records have over {MAX_COLUMNS:,} different keys")
        self.schema = pa.schema({key: value.get_type() for key, value in profile.fields.items()})

    def read_batches(self) -> Iterator[pa.RecordBatch]:
        for records in self._read_record_batches():
            yield pa.record_batch(_convert_fields(records, self.schema), schema=self.schema)

    def _read_record_batches(self) -> Iterator[list[dict[str, Any]]]:
        blocks = read_utf8_blocks(self._path, self._encoding, _BLOCK_BYTES)
        values = _JsonStream(codecs.iterdecode(blocks, "utf-8")).read_values()
        if self._records_key:
            values = chain.from_iterable(_get_records(value, self._records_key) for value in values)
        while records := list(islice(values, _BATCH_ROWS)):
            if set(map(type, records)) != {dict}:
                raise ParseError("one of its records is not a JSON object")
            yield records


def _get_records(document: Any, records_key: str) -> list[Any]:
    is_literal = isinstance(document, dict) and records_key in document
    for key in [records_key] if is_literal else records_key.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    if not isinstance(document, list):
        raise ParseError(f"it has no array under the records key {records_key!r}")
    return document


class _JsonStream:
    """Decodes consecutive JSON values, and the elements of top-level arrays, one at a time."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text, self._position, self._first_line = "", 0, 1

    def read_values(self) -> Iterator[Any]:
        while character := self._peek_character():
            if character != "[":
                yield self._decode_value()
                continue
            self._position += 1
            while (character := self._peek_character()) != "]":
                if character == ",":
                    self._position += 1
                else:
                    yield self._decode_value()
            self._position += 1

    def _peek_character(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            match = _WHITESPACE.match(self._text, self._position)
            self._position = match.end() if match else self._position
            if self._position < len(self._text) or not self._extend_buffer():
                return self._text[self._position : self._position + 1]

    def _decode_value(self) -> Any:
        while True:
            try:
                value, self._position = _DECODER.raw_decode(self._text, self._position)
                return value
            except json.JSONDecodeError as error:
                # No token spans lines, so an error before a line break is not due to the buffer.
                is_final = "\n" in self._text[error.pos :]
                reason = f"line {self._first_line + error.lineno - 1} is not valid JSON"
                if not is_final and len(self._text) - self._position >= MAX_VALUE_CHARACTERS:
                    raise ParseError(
                        f"a JSON value is over {MAX_VALUE_CHARACTERS >> 20} MiB, "
                        "so its records must be JSON Lines or a top-level array"
                    ) from None
                if is_final or not self._extend_buffer():
                    raise ParseError(f"{reason}, or is truncated") from None
            except ValueError:
                raise ParseError("a number has too many digits") from None

    def _extend_buffer(self) -> bool:
        """Double the unread text, so that a long value is decoded in linear time."""
        unread = self._text[self._position :]
        added = "".join(islice(self._blocks, 1 + len(unread) // _BLOCK_BYTES))
        self._first_line += self._text.count("\n", 0, self._position)
        self._text, self._position = unread + added, 0
        return bool(added)


@dataclass
class _TypeProfile:
    """The types of all values at one path."""

    types: set[type] = field(default_factory=set)
    min_integer: int = 0
    max_integer: int = 0
    fields: dict[str, "_TypeProfile"] = field(default_factory=dict)
    element: "_TypeProfile | None" = None

    def add_values(self, values: list[Any]) -> None:
        types = set(map(type, values)) - {type(None)}
        self.types |= types
        if int in types:
            integers = [value for value in values if type(value) is int]
            self.min_integer = min(self.min_integer, min(integers))
            self.max_integer = max(self.max_integer, max(integers))
        if self.types == {dict}:
            self.add_objects([value for value in values if value], _MAX_STRUCT_FIELDS)
        elif self.types == {list}:
            self.element = self.element or _TypeProfile()
            self.element.add_values(list(chain.from_iterable(filter(None, values))))

    def add_objects(self, objects: list[dict[str, Any]], max_fields: int) -> None:
        for key in dict.fromkeys(chain.from_iterable(objects)):
            if len(self.fields) > max_fields:
                return
            profile = self.fields.setdefault(key, _TypeProfile())
            profile.add_values([record.get(key) for record in objects])

    def get_type(self) -> pa.DataType:
        if self.types == {bool}:
            return pa.bool_()
        if self.types == {int} and self.min_integer >= -(2**63) and self.max_integer < 2**63:
            return pa.int64()
        if self.types == {int} and self.min_integer >= 0 and self.max_integer < 2**64:
            return pa.uint64()
        is_exact_as_float = max(-self.min_integer, self.max_integer) <= 2**53
        if self.types in ({float}, {int, float}) and is_exact_as_float:
            return pa.float64()
        if self.types == {dict} and 0 < len(self.fields) <= _MAX_STRUCT_FIELDS:
            return pa.struct({key: value.get_type() for key, value in self.fields.items()})
        if self.types == {list} and self.element:
            return pa.list_(self.element.get_type())
        return pa.string()


def _convert_fields(objects: list[dict[str, Any]], fields: Any) -> list[pa.Array]:
    names_and_types = [(member.name, member.type) for member in fields]
    return [
        _convert_values([record.get(name) for record in objects], data_type)
        for name, data_type in names_and_types
    ]


def _convert_values(values: list[Any], data_type: pa.DataType) -> pa.Array:
    if pa.types.is_nested(data_type):
        mask = pa.array([value is None for value in values], pa.bool_())
        if pa.types.is_struct(data_type):
            children = _convert_fields([value or {} for value in values], data_type)
            return pa.StructArray.from_arrays(children, fields=list(data_type), mask=mask)
        offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        elements: list[Any] = list(chain.from_iterable(filter(None, values)))
        child = _convert_values(elements, data_type.value_type)
        return pa.ListArray.from_arrays(offsets, child, data_type, mask=mask)
    if data_type == pa.string() and not set(map(type, values)) <= {str, type(None)}:
        values = [
            value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
    return pa.array(values, data_type)
