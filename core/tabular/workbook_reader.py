"""Reads one worksheet of an .xlsx workbook as text, so that it is typed like a CSV file."""

import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from .headers import MAX_HEADER_ROW, score_header
from .table_files import ParseError, check_expansion

MAX_WORKBOOK_BYTES = 1 << 30
MAX_RESIDENT_BYTES = 128 << 20  # of the XML that openpyxl does not stream, such as shared strings
MAX_ROWS = 1 << 20  # Excel's limit
MAX_CELLS = 50_000_000
_BATCH_CELLS = 200_000
# Quoted text, escaped characters, padding and [colour] or [$-locale] in a number format.
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


class NumberText(str):
    """The text of a numeric cell, which is numeric again if it is written to a workbook."""


def is_workbook(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


class WorkbookReader:
    """Reads the visible worksheet whose header contains the most `expected` names."""

    separator = None

    def __init__(self, file: BinaryIO, expected: Collection[str]) -> None:
        import openpyxl  # slow to import, and rarely needed

        with _translate_errors():
            _check_size(file)
            workbook = openpyxl.load_workbook(
                file, read_only=True, data_only=True, keep_links=False
            )
        candidates = []
        for worksheet in workbook.worksheets:
            worksheet.reset_dimensions()  # some writers state too small a range
            rows = list(itertools.islice(_read_rows(worksheet), MAX_HEADER_ROW))
            if worksheet.sheet_state == "visible" and any(rows):
                scores = [score_header(row, expected) for row in rows]
                candidates.append((max(scores), worksheet, rows, scores.index(max(scores))))
        if not candidates:
            raise ParseError("the workbook has no visible worksheet with values")
        score, self._worksheet, rows, self._header_index = max(candidates, key=lambda c: c[0][0])
        tied_titles = [c[1].title for c in candidates if c[0][0] == score[0]]
        if score[0] and len(tied_titles) > 1:
            reason = "several worksheets have the expected columns"
            raise ParseError(reason, f"{reason} ({', '.join(tied_titles)}), so merge or hide some")
        self._title_rows = rows[: self._header_index]
        column_count = max(map(len, rows[self._header_index :]))
        header = [name.strip() for name in rows[self._header_index]]
        self.headers = header + [""] * (column_count - len(header))

    def read_title_rows(self) -> list[list[str]]:
        return self._title_rows

    def read_text_rows(self) -> Iterator[list[str]]:
        return itertools.islice(_read_rows(self._worksheet), self._header_index + 1, None)

    def read_batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        column_count = len(self.headers)
        rows = filter(None, self.read_text_rows())
        while batch := list(itertools.islice(rows, _BATCH_CELLS // column_count)):
            if (width := max(map(len, batch))) > column_count:
                raise ParseError(f"the header has {column_count} cells but a row has {width}")
            yield [
                pa.array([row[index] if index < len(row) else "" for row in batch], pa.string())
                for index in columns
            ]


def _check_size(file: BinaryIO) -> None:
    """`zipfile` never returns more bytes than a member declares."""
    members = zipfile.ZipFile(file).infolist()
    total_bytes = sum(member.file_size for member in members)
    check_expansion(sum(member.compress_size for member in members), total_bytes)
    unloaded = ("xl/worksheets/", "xl/media/", "xl/pivotCache/")
    resident_bytes = sum(m.file_size for m in members if not m.filename.startswith(unloaded))
    if total_bytes > MAX_WORKBOOK_BYTES or resident_bytes > MAX_RESIDENT_BYTES:
        raise ParseError(
            f"the workbook expands to over {MAX_WORKBOOK_BYTES >> 20} MiB, or its strings and "
            f"styles to over {MAX_RESIDENT_BYTES >> 20} MiB, so it must be CSV or Parquet"
        )


@contextmanager
def _translate_errors() -> Iterator[None]:
    # openpyxl has no dedicated exception type; XML parse errors are SyntaxErrors.
    errors = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, ValueError, TypeError)
    try:
        # Its warnings concern formatting that it would drop on saving.
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
        yield
    except errors as error:
        raise ParseError(f"the workbook is corrupt ({type(error).__name__})") from None


def _read_rows(worksheet: Any) -> Iterator[list[str]]:
    """Yield each row as text, without its trailing empty cells."""
    cell_count = 0
    with _translate_errors():
        for row_index, cells in enumerate(worksheet.iter_rows()):
            cell_count += len(cells)
            if row_index >= MAX_ROWS or cell_count > MAX_CELLS:
                raise ParseError(f"a worksheet has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")
            row = list(map(_format_cell, cells))
            while row and not row[-1]:
                row.pop()
            yield row


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    number_format = _FORMAT_LITERAL.sub("", cell.number_format)
    if "%" in number_format:
        return f"{Decimal(f'{value:.15g}').scaleb(2):f}%"
    if value % 1 or abs(value) >= 1e15:
        return NumberText(value)
    # The number 805 in the format 0000 is displayed, and meant, as 0805.
    digits = str(int(value))
    padded_digits = digits.zfill(len(number_format) if not number_format.strip("0") else 0)
    return NumberText(digits) if padded_digits == digits else padded_digits
