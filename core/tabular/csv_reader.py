"""Reads CSV as spreadsheets and databases write it.

Arrow accepts any quoting, so a stray quote would merge rows silently. The text is therefore
split into blocks of rows whose quoting is valid, and Arrow parses one block at a time.
"""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .csv_dialect import HEAD_BYTES, detect_csv_dialect
from .table_files import ParseError, TextEncoding, read_utf8_blocks

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 4 << 20
_EXCERPT_LENGTH = 80


@dataclass(frozen=True)
class CsvReader:
    path: Path
    encoding: TextEncoding
    headers: list[str]
    separator: str
    body_offset: int  # in UTF-8 bytes
    has_leading_spaces: bool  # as in `a, "b"`, where Arrow would parse the quotes as text

    @classmethod
    def open(cls, path: Path, encoding: TextEncoding, expected: Collection[str]) -> "CsvReader":
        head = next(read_utf8_blocks(path, encoding, HEAD_BYTES))
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
        dialect = detect_csv_dialect(text, expected)
        separator, line = dialect.separator, dialect.header_line
        if "\0" in line:
            raise UnicodeError("NUL in the header")
        is_spaced = 0 < line.count(f"{separator} ") == line.count(separator)
        is_spaced |= f'{separator} "' in text
        return cls(path, encoding, dialect.headers, separator, dialect.body_offset, is_spaced)

    def read_batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        parse_block = self._parse_spaced_block if self.has_leading_spaces else self._parse_block
        for block in self._read_row_blocks():
            if not (parsed := parse_block(block, columns)):
                continue
            if b'"' in block and len(parsed[columns[0]]) < _count_lines(block):
                for index, values in parse_block(block, range(len(self.headers))).items():
                    self._reject_merged_rows(index, values)
            yield [parsed[index] for index in columns]

    def read_title_rows(self) -> list[list[str]]:
        head = next(read_utf8_blocks(self.path, self.encoding, HEAD_BYTES))
        return self._split_rows(head[: self.body_offset])[:-1]

    def read_text_rows(self) -> Iterator[list[str]]:
        for block in self._read_row_blocks():
            for row in self._split_rows(block):
                for index, cell in enumerate(row):
                    self._reject_merged_cell(index, cell)
                yield row

    def _split_rows(self, block: bytes) -> list[list[str]]:
        lines = io.StringIO(block.decode(), newline="")
        skips_spaces = self.has_leading_spaces
        return list(csv.reader(lines, delimiter=self.separator, skipinitialspace=skips_spaces))

    def _read_row_blocks(self) -> Iterator[bytes]:
        """Yield the text after the header, split at row boundaries."""
        pending, skip_bytes = b"", self.body_offset
        blocks = itertools.chain(read_utf8_blocks(self.path, self.encoding, BLOCK_BYTES), [None])
        for block, following in itertools.pairwise(blocks):
            assert block is not None
            text = b"".join([pending, block[skip_bytes:], b"\n" if following is None else b""])
            skip_bytes = max(0, skip_bytes - len(block))
            if end := self._find_end_of_valid_rows(text):
                yield text[:end]
            pending = text[end:]
            if len(pending) > MAX_ROW_BYTES or (pending and following is None):
                raise _create_invalid_row_error(pending)

    def _find_end_of_valid_rows(self, text: bytes) -> int:
        """A cell is either quoted, with inner quotes doubled, or does not start with a quote."""
        end = text.rfind(b"\n") + 1
        end = max(end, text.rfind(b"\r", end) + 1)
        if b'"' not in text or self._has_only_paired_quotes(np.frombuffer(text, np.uint8, end)):
            return end
        separator, space = re.escape(self.separator), " " if self.has_leading_spaces else ""
        unquoted = rf'[^"{space}{separator}\r\n][^{separator}\r\n]*'
        cell = rf'{" *" if space else ""}(?:"(?:[^"]|"")*" *|{unquoted})?'
        rows = rf"\A(?:{cell}(?:{separator}{cell})*[\r\n])*"
        # Arrow's RE2 scans several times as fast as the re module.
        remainder = pc.replace_substring_regex(pa.array([text], pa.binary()), rows, "")
        return len(text) - pc.binary_length(remainder)[0].as_py()

    def _has_only_paired_quotes(self, data: np.ndarray) -> bool:
        """Whether each quote is doubled or delimits a cell. `data` ends with a line break.

        This common case implies valid quoting, and is faster to test than the regular expression.
        """
        quotes = np.flatnonzero(data == ord('"'))
        neighbours = data.take(quotes[::2] - 1).tobytes() + data.take(quotes[1::2] + 1).tobytes()
        allowed = f'"\r\n{self.separator}'.encode()
        return len(quotes) % 2 == 0 and not neighbours.translate(None, allowed)

    def _parse_block(self, block: bytes, columns: Sequence[int]) -> dict[int, pa.Array]:
        names = [str(index) for index in range(len(self.headers))]
        selected = [names[index] for index in sorted(set(columns))]
        errors = []

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.separator, "").strip():
                return "skip"
            errors.append(self._create_cell_count_error(row.text, row.actual_columns))
            return "error"

        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=len(block) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, invalid_row_handler=skip_if_blank
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=selected
                ),
            )
        except pa.ArrowInvalid:
            block.decode()  # raises UnicodeDecodeError if that is the cause
            if errors:
                raise errors[0] from None
            raise
        return {int(name): table[name].chunk(0) for name in selected} if len(table) else {}

    def _parse_spaced_block(self, block: bytes, columns: Sequence[int]) -> dict[int, pa.Array]:
        rows = [row for row in self._split_rows(block) if "".join(row).strip()]
        for row in rows:
            if len(row) != len(self.headers):
                raise self._create_cell_count_error(self.separator.join(row), len(row))
        return {index: pa.array([row[index] for row in rows]) for index in columns if rows}

    def _create_cell_count_error(self, row: str, cell_count: int) -> ParseError:
        start = f"the header has {len(self.headers)} cells but"
        return ParseError(
            f"{start} a row has {cell_count}",
            f"{start} the row {row[:_EXCERPT_LENGTH]!r} has {cell_count}",
        )

    def _reject_merged_rows(self, index: int, values: pa.Array) -> None:
        data = values.buffers()[2]
        content = b"" if data is None else data.to_pybytes()
        if b"\n" not in content and b"\r" not in content:
            return
        for value in values.filter(pc.match_substring_regex(values, r"[\r\n]")).to_pylist():
            self._reject_merged_cell(index, value)

    def _reject_merged_cell(self, index: int, value: str) -> None:
        """Reject a cell that runs from an unclosed quote to an inch mark in a later row."""
        counts = [line.count(self.separator) for line in re.split(r"[\r\n]+", value)]
        row_count = len(counts) - 1
        if row_count and counts[-1] == index and sum(counts) == row_count * (len(self.headers) - 1):
            raise ParseError(
                "a quote is not closed on its row",
                f"the quote before {value[:_EXCERPT_LENGTH]!r} is not closed on its row",
            )


def _count_lines(block: bytes) -> int:
    line_end = b"\n" if b"\n" in block else b"\r"
    return np.count_nonzero(np.frombuffer(block, np.uint8) == ord(line_end))


def _create_invalid_row_error(text: bytes) -> ParseError:
    """Describe the row that `text` starts with, which is too long or wrongly quoted."""
    line = text.splitlines()[0]
    if len(line) > MAX_ROW_BYTES:
        return ParseError(f"a row is over {MAX_ROW_BYTES >> 20} MB")
    problem = 'has a quote that is not closed, or a " in a quoted cell that is not written as ""'
    excerpt = line.decode(errors="replace")[:_EXCERPT_LENGTH]
    return ParseError(f"a row {problem}", f"the row {excerpt!r} {problem}")
