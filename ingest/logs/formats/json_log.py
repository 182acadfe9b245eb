"""The JSON log format: splits a stream into records, so that an invalid one is rejected alone.

JSON Lines, a single array and indented objects all consist of records separated only by whitespace,
commas and brackets. The fast path predicts where records start, and the decoder verifies each
prediction. If it fails, the standard library's parser finds the end of the record.
"""

import io
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise, repeat, takewhile
from typing import Any

import msgspec
import numpy as np

from ....core.byte_order_mark import BOM, OPTIONAL_BOM_PATTERN
from ..field_mapping import normalize_key
from ..record_decoder import RecordDecoder, decode_object
from ..records import MAX_RECORD_BYTES, NOT_UTF8, PREFIX_TIME_KEY, TOO_DEEP, TOO_LARGE, RecordBlock
from .json_envelopes import find_value
from .json_repair import repair_json

MALFORMED = "not valid JSON, or cut short"
NOT_AN_OBJECT = "not a JSON object"

_DECODING_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
_DECODING_REASONS = {UnicodeDecodeError: NOT_UTF8, RecursionError: TOO_DEEP}
_MAX_RUN_LENGTH = 512
_RECORD_SEPARATOR = re.compile(rb"[ \t\r\n,\[\]]*+(?:%s[ \t\r\n\[]*+)?" % BOM.encode())
_TYPICAL_RECORD_BYTES = 16 << 10
_LOOKAROUND_BYTES = 128
# Does not match a line prefix such as [INFO] {
_ARRAY_START = re.compile(OPTIONAL_BOM_PATTERN + rb"\s*+\[(?![^\n{]*\][^\n{]*\{)")
# The text that Fluentd, syslog, CRI or a logger writes before a record. Does not match a truncated
# record.
_LINE_PREFIX = re.compile(rb'(?:(?!":)[^{}\n]){1,1024}+(?=\{)')
_MAX_PREFIX_BYTES = 1024
_PREFIX_TIME = re.compile(rb"\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z| ?[-+]\d\d:?\d\d)?")
_NEWLINE, _BRACE, _COLON, _SPACE = b"\n{: "
_PARSER = json.JSONDecoder(parse_int=str, parse_float=str)  # used only for the end offset


def _compile_resync_pattern(nesting: bytes) -> re.Pattern[bytes]:
    """Match where to resume after an invalid record: an unindented line or an unnested object."""
    unnested = rb"(?<![%s]\{)(?<![%s] \{)" % (nesting, nesting)
    return re.compile(rb'\n(?=[^\s}\]\0])|\{%s(?=\s{0,48}"\w[^"\n]{0,64}" ?:)' % unnested)


_RESYNC_IN_ARRAY, _RESYNC_IN_LINES = _compile_resync_pattern(rb":\["), _compile_resync_pattern(
    rb":\[,"
)


def read_json_records(
    blocks: Iterable[bytes], decoder: RecordDecoder, key_path: Sequence[str] = ()
) -> Iterator[RecordBlock]:
    """With `key_path` (normalized keys), each top-level object has its records under that key."""
    scanner = _EnvelopeScanner(decoder, list(key_path)) if key_path else _Scanner(decoder)
    for block, next_block in pairwise(chain(blocks, [None])):
        assert block is not None
        yield scanner.feed_block(block, is_final=next_block is None)


class _Scanner:
    def __init__(self, decoder: RecordDecoder) -> None:
        self._decoder = decoder
        self._text = b""
        self._first_line = 1
        self._resync_pattern: re.Pattern[bytes] | None = None
        self._resync_offset: int | None = None  # set while skipping an invalid record
        self._rows: list[Any] = []
        self._offsets: list[int] = []
        self._rejects: dict[int, str] = {}

    def feed_block(self, block: bytes, is_final: bool) -> RecordBlock:
        self._rows, self._offsets, self._rejects = [], [], {}
        text = self._text = self._decode_lines(block)
        leading_lines = self._first_line + np.arange(len(self._rows))
        self._first_line += len(self._rows)
        if self._resync_pattern is None:
            is_array = _ARRAY_START.match(text[:_LOOKAROUND_BYTES])
            self._resync_pattern = _RESYNC_IN_ARRAY if is_array else _RESYNC_IN_LINES
        octets = np.frombuffer(text, np.uint8)
        newlines = np.flatnonzero(octets == _NEWLINE)
        consumed_bytes = self._scan_text(
            self._predict_starts(octets, newlines), self._resync_pattern, is_final
        )

        def get_line_numbers(offsets: list[int]) -> np.ndarray:
            return self._first_line + np.searchsorted(newlines, offsets)

        rejects = zip(
            get_line_numbers([*self._rejects]).tolist(), self._rejects.values(), strict=True
        )
        lines = np.concatenate([leading_lines, get_line_numbers(self._offsets)])
        records = RecordBlock(self._decoder.pack_rows(self._rows), lines, list(rejects))
        self._first_line, self._text = (
            int(get_line_numbers([consumed_bytes])[0]),
            text[consumed_bytes:],
        )
        return records

    def _decode_lines(self, block: bytes) -> bytes:
        """Fastest path: decode leading lines that are one record each. Return the other text."""
        is_in_lines = self._resync_pattern is _RESYNC_IN_LINES and self._resync_offset is None
        if not is_in_lines or b"\n" in self._text or b"\n" not in block:
            return self._text + block
        lines = io.BytesIO(block).readlines()
        lines[0] = self._text + lines[0]
        if max(map(len, lines)) <= MAX_RECORD_BYTES:
            with suppress(*_DECODING_ERRORS):  # the last line may continue in the next block
                self._rows.extend(map(self._decoder.decode_known_keys, lines[:-1]))
        return b"".join(lines[len(self._rows) :])

    def _scan_text(
        self, starts: list[int], resync_pattern: re.Pattern[bytes], is_final: bool
    ) -> int:
        """Decode the complete records in the buffer, and return the number of bytes consumed."""
        text, position = self._text, 0
        while True:
            if self._resync_offset is not None:
                match = resync_pattern.search(text, self._resync_offset)
                if not match:
                    # Retain the bytes that the lookbehind and lookahead of the pattern need.
                    searched_bytes = max(self._resync_offset, len(text) - _LOOKAROUND_BYTES)
                    self._resync_offset = min(searched_bytes, 2)
                    return searched_bytes - self._resync_offset
                position, self._resync_offset = match.start(), None
            position = _RECORD_SEPARATOR.match(text, position).end()  # type: ignore[union-attr]
            position = self._decode_run(position, starts)
            if position == len(text):
                return position
            try:
                end = self._decode_next_record(position, is_final)
            except _InvalidRecordError as error:
                self._rejects[error.offset], self._resync_offset = error.reason, error.offset + 1
                continue
            if end is None:
                return position
            position = end

    def _predict_starts(self, octets: np.ndarray, newlines: np.ndarray) -> list[int]:
        """Return the offsets of braces that start a line or, if none does, that follow no key."""
        line_starts = newlines[newlines < len(octets) - 1] + 1
        return line_starts[octets[line_starts] == _BRACE].tolist() or _find_keyless_braces(octets)

    def _decode_next_record(self, position: int, is_final: bool) -> int | None:
        """Slow path: decode the record at `position`. Return its end; None if text is missing."""
        text, start = self._text, position
        if text[position] != _BRACE:
            lookahead = text[position : position + _MAX_PREFIX_BYTES + 1]
            if not is_final and len(lookahead) <= _MAX_PREFIX_BYTES and b"\n" not in lookahead:
                return None
            if prefix := _LINE_PREFIX.match(text, position):
                start = prefix.end()
        if (end := _find_record_end(text, start, is_final)) is None:
            return None
        try:
            record = self._unwrap_record(repair_json(text[start:end]))
            if start > position and (time := _PREFIX_TIME.search(text, position, start)):
                members: dict[str, Any] = decode_object(record)
                record = msgspec.json.encode(members | {PREFIX_TIME_KEY: time[0].decode()})
            self._rows.append(self._decoder.decode_any_keys(record))
            self._offsets.append(start)
        except _DECODING_ERRORS as error:
            self._rejects[start] = _DECODING_REASONS.get(type(error), MALFORMED)
        return end

    def _unwrap_record(self, record: bytes) -> bytes:
        return record

    def _decode_run(self, position: int, starts: list[int]) -> int:
        """Fast path: decode from `position` until one of `starts` is wrong. Return the offset."""
        first_index = bisect_right(starts, position)
        boundaries = [position, *starts[first_index : first_index + _MAX_RUN_LENGTH]]
        spans: Iterator[slice] = map(slice, boundaries, boundaries[1:])
        if boundaries[-1] - position > MAX_RECORD_BYTES:
            spans = takewhile(lambda span: span.stop - span.start <= MAX_RECORD_BYTES, spans)
        chunks: Iterator[Any] = map(memoryview(self._text).__getitem__, spans)
        if self._resync_pattern is _RESYNC_IN_ARRAY:
            chunks = map(bytes.rstrip, map(bytes, chunks), repeat(b" \t\r\n,"))
        previous_count = len(self._rows)
        with suppress(*_DECODING_ERRORS):  # extend retains the rows before an error
            self._rows.extend(map(self._decoder.decode_known_keys, chunks))
        decoded_count = len(self._rows) - previous_count
        self._offsets += boundaries[:decoded_count]
        return boundaries[decoded_count]


class _EnvelopeScanner(_Scanner):
    """Reads the value under a key: an array of any size, an object, or an object in a string."""

    def __init__(self, decoder: RecordDecoder, key_path: list[str]) -> None:
        super().__init__(decoder)
        self._key_path = key_path
        self._resync_pattern = _RESYNC_IN_ARRAY
        self._characters = ""
        self._is_in_array = False
        self._follows_reject = False  # the end of the array may have been skipped with it

    def feed_block(self, block: bytes, is_final: bool) -> RecordBlock:
        self._characters = (self._text + block).decode("latin-1")
        records = super().feed_block(block, is_final)
        if is_final and self._is_in_array and not self._follows_reject:
            records.rejects.append((self._first_line, MALFORMED))
        return records

    def _predict_starts(self, octets: np.ndarray, newlines: np.ndarray) -> list[int]:
        return _find_keyless_braces(octets)

    def _decode_run(self, position: int, starts: list[int]) -> int:
        if self._follows_reject or not self._is_in_array:
            return position
        return super()._decode_run(position, starts)

    def _decode_next_record(self, position: int, is_final: bool) -> int | None:
        character = self._characters[position]
        try:
            if character == "{" and (self._follows_reject or not self._is_in_array):
                offset = find_value(self._characters, position, self._key_path)
                if offset is not None and self._characters[offset] == "[":
                    self._is_in_array, self._follows_reject = True, False
                    return offset + 1
            if character in '"}' and self._is_in_array:
                end = self._skip_envelope_end(position, is_final)
            else:
                end = super()._decode_next_record(position, is_final)
        except _InvalidRecordError:
            self._follows_reject = True
            raise
        self._follows_reject &= end is None
        return end

    def _skip_envelope_end(self, position: int, is_final: bool) -> int | None:
        """Skip the members after the array, by parsing them after a synthetic object prefix."""
        separator = b"," if self._characters[position] == '"' else b""
        opening = b'{"":' * len(self._key_path) + b"0" + separator
        try:
            end = _find_record_end(opening + self._text[position:], 0, is_final)
        except _InvalidRecordError as error:
            raise _InvalidRecordError(error.reason, position) from None
        self._is_in_array = end is None
        return None if end is None else position + end - len(opening)

    def _unwrap_record(self, record: bytes) -> bytes:
        if self._is_in_array:
            return record
        value = record
        for name in self._key_path:
            members = {normalize_key(key): raw for key, raw in decode_object(value).items()}
            if name not in members:
                return record
            value = bytes(members[name])
        return repair_json(msgspec.json.decode(value).encode()) if value[:1] == b'"' else value


def _find_keyless_braces(octets: np.ndarray) -> list[int]:
    braces = np.flatnonzero(octets[2:] == _BRACE) + 2
    preceding_bytes = octets[braces - 1]
    preceding_bytes = np.where(preceding_bytes == _SPACE, octets[braces - 2], preceding_bytes)
    return braces[(preceding_bytes != _COLON) & (preceding_bytes != _BRACE)].tolist()


class _InvalidRecordError(Exception):
    """Has the reject reason and the offset, never the record, which may be personal data."""

    def __init__(self, reason: str, offset: int) -> None:
        self.reason, self.offset = reason, offset


def _find_record_end(text: bytes, start: int, is_final: bool) -> int | None:
    """Return the end offset of the record at `start`, or None if more text is needed."""
    if not is_final and len(text) - start < _LOOKAROUND_BYTES:
        return None
    if text[start] != _BRACE:
        raise _InvalidRecordError(NOT_AN_OBJECT, start)
    for size in (_TYPICAL_RECORD_BYTES, MAX_RECORD_BYTES):
        window = text[start : start + size].decode("latin-1")  # one character per byte
        window = window.replace("\\x", "\\n")  # a valid escape of the same length
        try:
            return start + _PARSER.raw_decode(window)[1]
        except RecursionError:
            raise _InvalidRecordError(TOO_DEEP, start) from None
        except json.JSONDecodeError as error:
            needs_more_text = (
                error.msg.startswith("Unterminated") or error.pos > len(window) - _LOOKAROUND_BYTES
            )
            if needs_more_text and len(window) < size and not is_final:
                return None
            if not needs_more_text or len(window) < size:
                raise _InvalidRecordError(MALFORMED, start) from None
    raise _InvalidRecordError(TOO_LARGE, start)
