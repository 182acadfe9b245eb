"""Detects a log's format from its content, and dispatches to the `<format>_log` module."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

from ....core.byte_order_mark import OPTIONAL_BOM_PATTERN
from ....core.tabular.csv_dialect import HEAD_BYTES, CsvDialect, detect_csv_dialect
from ...privacy.display_names import redact_field_name
from ..compression import TRUNCATION_MARKER, UnreadableLogError, read_members
from ..field_mapping import FieldMapping, normalize_key
from ..record_decoder import RecordDecoder
from ..records import MAX_RECORD_BYTES, RecordBlock
from .csv_log import read_csv_records
from .json_envelopes import find_value, suggest_records_key
from .json_log import read_json_records
from .parquet_log import PARQUET_MAGIC, find_partition_values, read_parquet_records

_SUGGESTION_BYTES = 8 << 10
_JSON_START = re.compile(OPTIONAL_BOM_PATTERN + rb"\s*+(?:\[\s*+)?[{\]]")
_JSON_SYNTAX = re.compile(r'[{}]|":')
_CSV_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257


class LogDecoder:
    def __init__(self, uri: str, fields: FieldMapping, records_key: str) -> None:
        self._uri = uri
        self._fields = fields
        self._key_path = [normalize_key(key) for key in records_key.split(".") if key]
        self.is_truncated = False
        self.suggested_records_key = ""

    def decode_records(self, decoder: RecordDecoder) -> Iterator[RecordBlock]:
        """Raises UnreadableLogError if the file must be quarantined."""
        for member in read_members(self._uri):
            blocks = self._detect_truncation(member)
            head_blocks: list[bytes] = []
            while sum(map(len, head_blocks)) < MAX_RECORD_BYTES and (block := next(blocks, None)):
                head_blocks.append(block)
            yield from self._decode_member(
                b"".join(head_blocks), chain(head_blocks, blocks), decoder
            )

    def _detect_truncation(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in filter(None, blocks):
            self.is_truncated |= block == TRUNCATION_MARKER
            yield block

    def _decode_member(
        self, head: bytes, blocks: Iterator[bytes], decoder: RecordDecoder
    ) -> Iterator[RecordBlock]:
        """Select the reader by `head`, the first bytes of `blocks`. Add a new format here."""
        if head.startswith(PARQUET_MAGIC):
            partition_values = find_partition_values(self._uri, self._fields)
            return read_parquet_records(blocks, partition_values, decoder)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UnreadableLogError("it is in UTF-16; save it as UTF-8")
        if head.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET) and b"\0" in head[:_TAR_MAGIC_OFFSET]:
            raise UnreadableLogError("it is a tar archive; upload the files in it, or a zip")
        if not _JSON_START.match(head) and (dialect := self._find_csv_dialect(head)):
            return read_csv_records(blocks, dialect, decoder)
        return read_json_records(blocks, decoder, self._find_key_path(head))

    def _find_csv_dialect(self, head: bytes) -> CsvDialect | None:
        """A header must name a known field; otherwise it may be data, which is never reported."""
        expected = self._fields.get_header_names()
        dialect = detect_csv_dialect(head[:HEAD_BYTES].decode(errors="surrogateescape"), expected)
        is_json = any(map(_JSON_SYNTAX.search, dialect.headers))
        if not is_json and not expected.isdisjoint(map(normalize_key, dialect.headers)):
            return dialect
        if not is_json and any(dialect.headers) and _CSV_NAME.search(self._uri):
            raise UnreadableLogError(
                "it has no header row that names a known field; add one, or map its columns in "
                'logs.fields, as in { date = "created_at" }'
            )
        return None

    def _find_key_path(self, head: bytes) -> list[str]:
        """logs.records_key applies to a file only if its first object has that key."""
        start = head.find(b"{")
        if self._key_path and find_value(head.decode("latin-1"), start, self._key_path):
            return self._key_path
        if key := suggest_records_key(head[:_SUGGESTION_BYTES].decode("latin-1"), start):
            self.suggested_records_key = key if redact_field_name(key) == key else ""
        return []
