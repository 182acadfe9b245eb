"""The CSV log format. Unlike in a catalogue, a malformed row is rejected individually."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ....core.byte_order_mark import BOM
from ....core.tabular.csv_dialect import CsvDialect
from ....core.tabular.value_parsing import nullify_missing
from ..record_decoder import RecordDecoder
from ..records import MAX_RECORD_BYTES, NOT_UTF8, TOO_LARGE, RecordBlock
from .table_records import build_records, encode_distinct

MALFORMED_ROW = "not valid CSV, or cut short"
WRONG_CELL_COUNT = "not as many cells as the header"

_BATCH_ROWS = 2048
# Encoded without quotes, so that 12.0 is read as the integer 12, as it is in a JSON log.
_JSON_LITERAL = re.compile(r"(0|[1-9][0-9]*)\.0|true|false", re.IGNORECASE | re.ASCII)
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class _Row(NamedTuple):
    line: int
    cells: list[str]
    reject_reason: str = ""


def read_csv_records(
    blocks: Iterable[bytes], dialect: CsvDialect, decoder: RecordDecoder
) -> Iterator[RecordBlock]:
    rows = _parse_rows(_split_lines(blocks, dialect.body_offset), dialect)
    while batch := list(islice(rows, _BATCH_ROWS)):
        valid_rows = [row for row in batch if not row.reject_reason]
        columns = zip(*(row.cells for row in valid_rows), strict=False)
        encoded = (
            (
                _UNDECODED_BYTE.sub("?", name),
                encode_distinct(nullify_missing(pa.array(cells, pa.string())), _encode_cell),
            )
            for name, cells in zip(dialect.headers, columns, strict=False)
        )
        records = build_records(encoded, np.array([row.line for row in valid_rows], int), decoder)
        records.rejects.extend((row.line, row.reject_reason) for row in batch if row.reject_reason)
        yield records


def _encode_cell(text: str) -> bytes:
    if _JSON_LITERAL.fullmatch(text):
        return text.lower().encode()
    if text.startswith(('{"', "[{", '["')):  # how databases export nested columns
        with suppress(msgspec.DecodeError, RecursionError):
            return bytes(msgspec.json.decode(text, type=msgspec.Raw))
    return msgspec.json.encode(text)


def _split_lines(blocks: Iterable[bytes], start: int) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) from byte offset `start`.

    An oversized line is shortened to bound memory, but remains longer than MAX_RECORD_BYTES.
    """
    line_number, offset, remainder = 0, 0, b""
    for block in blocks:
        *lines, remainder = (remainder + block).splitlines(keepends=True) or [b""]
        for line in lines:
            line_number, offset = line_number + 1, offset + len(line)
            if offset > start:
                yield line_number, line.decode(errors="surrogateescape")
        if len(remainder) > MAX_RECORD_BYTES:
            remainder = b"x" * MAX_RECORD_BYTES + remainder[-2:]
    if offset + len(remainder) > start:
        yield line_number + 1, remainder.decode(errors="surrogateescape")


def _parse_rows(lines: Iterator[tuple[int, str]], dialect: CsvDialect) -> Iterator[_Row]:
    """After a malformed row, parsing resumes at its second line: its quote may never close."""
    replayed: deque[tuple[int, str]] = deque()
    consumed: list[tuple[int, str]] = []
    column_count = max(index for index, header in enumerate(dialect.headers, 1) if header)

    def consume_lines() -> Iterator[str]:
        size = 0
        while size <= MAX_RECORD_BYTES:
            line = next(iter([replayed.popleft()]) if replayed else lines, None)
            if line is None:
                return
            consumed.append(line)
            size += len(line[1])
            yield line[1]

    while True:
        consumed.clear()
        reader = csv.reader(
            consume_lines(), delimiter=dialect.separator, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            reason = TOO_LARGE if len(consumed[0][1]) > MAX_RECORD_BYTES else MALFORMED_ROW
        else:
            if not "".join(cells).strip() or _is_header(cells, dialect.headers[:column_count]):
                continue
            reason = _validate_row(cells, [text for _, text in consumed], dialect, column_count)
        if reason in (MALFORMED_ROW, WRONG_CELL_COUNT, TOO_LARGE):
            replayed.extendleft(reversed(consumed[1:]))
        yield _Row(consumed[0][0], [] if reason else cells[:column_count], reason)


def _is_header(cells: list[str], headers: list[str]) -> bool:
    """Concatenated exports repeat the header."""
    if len(cells) < len(headers) or cells[len(headers) - 1].strip() != headers[-1]:
        return False
    return [cell.strip(BOM + '" ') for cell in cells[: len(headers)]] == headers


def _validate_row(
    cells: list[str], lines: list[str], dialect: CsvDialect, column_count: int
) -> str:
    """Return the reject reason, or "". `column_count` excludes trailing empty header cells."""
    text = "".join(lines)
    # Two stray quotes in one column make a single well-formed row of all the rows between them.
    has_merged_rows = len(lines) > 1 and all(
        line.count(dialect.separator) >= column_count - 1 for line in lines if line.strip()
    )
    if has_merged_rows or "\0" in text:
        return MALFORMED_ROW
    if len(cells) < column_count or "".join(cells[len(dialect.headers) :]).strip():
        return WRONG_CELL_COUNT
    return NOT_UTF8 if not text.isascii() and _UNDECODED_BYTE.search(text) else ""
