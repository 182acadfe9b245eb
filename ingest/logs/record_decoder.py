"""Splits JSON objects into one column per key, without parsing the values."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw
from msgspec.structs import astuple

from .field_mapping import normalize_key

# Keys beyond this many, as in an object keyed by ids, share one column.
_MAX_COLUMNS = 96
# Rows are packed and freed in chunks that fit the CPU cache.
_CHUNK_ROWS = 512
_CHUNK_BYTES = 1 << 18
_SIMPLE_KEY = re.compile(r'[^"\\\x00-\x1f]+')
_NULL = Raw(b"null")
decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class RawColumns(NamedTuple):
    """Raw JSON values by column. Each value is terminated by NUL, which JSON never contains."""

    columns: list[bytes]
    row_count: int


class RecordDecoder:
    """Collects the keys of the objects at one key path, and compiles a decoder for them.

    A row is a struct with the raw JSON of each key. Its field 0 is one object with all the keys
    that have no column.
    """

    decode_known_keys: Callable[[bytes], Any]
    """The fast path. Raises DecodeError at a key that is not in `keys`."""

    def __init__(self, is_mapped: Callable[[str], bool]) -> None:
        """`is_mapped` selects the normalized keys that get a column even beyond _MAX_COLUMNS."""
        self._is_mapped = is_mapped
        self._column_indices: dict[str, int] = {}
        self._column_indices_by_name: dict[str, int] = {}
        self.keys = [""]
        self._compile_decoder()

    def decode_any_keys(self, text: bytes) -> Any:
        values: dict[int, Raw] = {}
        overflow: dict[str, Raw] = {}
        key_count = len(self.keys)
        for key, value in decode_object(text).items():
            if index := self._column_indices.get(key) or self._assign_column(key):
                values[index] = value
            else:
                overflow[key] = value
        if overflow:
            values[0] = Raw(msgspec.json.encode(overflow))
        if len(self.keys) > key_count:
            self._compile_decoder()
        return self._row_type(*(values.get(index, _NULL) for index in range(len(self.keys))))

    def decode_columns(self, texts: list[bytes]) -> list[RawColumns]:
        starts = range(0, len(texts), _CHUNK_ROWS)
        return [
            self.pack_rows(self.decode_rows(texts[start : start + _CHUNK_ROWS])) for start in starts
        ]

    def decode_rows(self, texts: list[bytes]) -> list[Any]:
        rows: list[Any] = []
        remaining = iter(texts)
        while len(rows) < len(texts):
            try:
                rows.extend(map(self.decode_known_keys, remaining))
            except msgspec.DecodeError:
                rows.append(self.decode_any_keys(texts[len(rows)]))
        return rows

    def pack_rows(self, rows: list[Any]) -> RawColumns:
        if rows and type(rows[0]) is not self._row_type:  # keys were added since the first row
            rows = [self._row_type(*astuple(row)) for row in rows]
        columns = zip(*map(astuple, rows), [b""] * len(self.keys), strict=True)
        return RawColumns([b"\0".join(column) for column in columns], len(rows))

    def encode_columns(
        self, blocks: list[RawColumns], keys: list[str]
    ) -> Iterator[pa.DictionaryArray]:
        """The raw JSON under each of `keys`, dictionary-encoded."""
        for index in map(self.keys.index, keys):
            joined = b"".join(
                block.columns[index] if index < len(block.columns) else b"null\0" * block.row_count
                for block in blocks
            )
            offsets = _compute_offsets(joined)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(joined)]
            terminated = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
            values = terminated.dictionary_encode()
            distinct = pc.binary_slice(values.dictionary, 0, -1)
            yield pa.DictionaryArray.from_arrays(values.indices, distinct, safe=False)

    def _assign_column(self, key: str) -> int:
        name = normalize_key(key)
        if not name or not _SIMPLE_KEY.fullmatch(key):
            return 0
        if len(self.keys) >= _MAX_COLUMNS and (
            name in self._column_indices_by_name or not self._is_mapped(name)
        ):
            return self._column_indices_by_name.get(name, 0)
        self._column_indices[key] = self._column_indices_by_name[name] = len(self.keys)
        self.keys.append(key)
        return self._column_indices[key]

    def _compile_decoder(self) -> None:
        names = [f"column{index}" for index in range(len(self.keys))]
        self._row_type = msgspec.defstruct(
            "Row",
            [(name, Raw, _NULL) for name in names],
            rename=dict(zip(names, self.keys, strict=True)),
            forbid_unknown_fields=True,
            gc=False,
        )
        self.decode_known_keys = msgspec.json.Decoder(self._row_type).decode


def _compute_offsets(text: bytes) -> np.ndarray:
    """Return the int32 Arrow offsets of the NUL-terminated values in `text`."""
    octets = np.frombuffer(text, np.uint8)
    ends = (
        np.flatnonzero(octets[start : start + _CHUNK_BYTES] == 0) + (start + 1)
        for start in range(0, len(text), _CHUNK_BYTES)
    )
    return np.concatenate([[0], *ends], dtype=np.int32)
