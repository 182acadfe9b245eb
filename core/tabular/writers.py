"""Writes rows as CSV, .xlsx or Parquet, by the file's extension. No cell can run as a formula."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage, uris
from ..errors import DataError, SettingsError
from .workbook_reader import MAX_ROWS, NumberText

Row = Sequence[Any]

MAX_CELL_LENGTH = 32_767  # Excel's limit
_BATCH_ROWS = 65_536
_FORMULA_PREFIXES = "=+-@＝＋－＠"
# A lone sign, or signed quantities such as -55, +3V3 and -40°C~+85°C: no function or reference.
_QUANTITY = r"(?:\+/-|[+-])?\d+(?:\.\d+)?(?:[eE][+-]\d+)? ?[^\W\d_]{0,4}\d{0,3}[%°℃]?[CF]?"
_INERT_TEXT = rf"[+-]+|{_QUANTITY}(?: ?~ ?{_QUANTITY})?"
_XML_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class TableLayout:
    schema: pa.Schema  # names may be empty or repeated; only Parquet uses the types
    title_rows: Sequence[Sequence[str]] = ()  # above the header; metadata in Parquet
    separator: str = ","  # of CSV


class TableOutput:
    """The destination of a table. Create it before any work, so that a bad `uri` fails early."""

    def __init__(self, uri: str, input_uri: str | None = None, default_extension: str = "") -> None:
        self.uri, name = uri, uris.strip_credentials(uri)
        extension = PurePosixPath(name).suffix.lower() or default_extension
        if extension not in _WRITERS:
            raise SettingsError(
                f"The name {name} selects no format; end it with one of {', '.join(_WRITERS)}."
            )
        if input_uri and _is_same_file(input_uri, uri):
            raise SettingsError(f"The output would overwrite the input {name}; name another file.")
        if uris.is_local(uri) and Path(uri).is_dir():
            raise SettingsError(f"{name} is a directory; name a file.")
        self._write = _WRITERS[extension]

    def write_rows(self, layout: TableLayout, rows: Iterable[Row]) -> None:
        """Write atomically: if iterating over `rows` raises, any earlier file is unchanged."""
        with storage.open_writer(self.uri) as file:
            self._write(file, layout, iter(rows))


def _is_same_file(first: str, second: str) -> bool:
    if not all(uris.is_local(uri) and Path(uri).exists() for uri in (first, second)):
        return first == second
    return Path(first).samefile(second)


def _list_sheet_rows(layout: TableLayout, rows: Iterator[Row]) -> Iterator[Row]:
    for row in itertools.chain(layout.title_rows, [layout.schema.names], rows):
        yield [", ".join(cell) if isinstance(cell, list) else cell for cell in row]


def _write_csv(file: IO[bytes], layout: TableLayout, rows: Iterator[Row]) -> None:
    """Text that a spreadsheet would evaluate, even if quoted, gets a leading apostrophe.

    A spreadsheet that expects another separator ignores the quotes too, so a cell can also start
    after such a separator or after a line break.
    """
    boundaries = ",;\t\r\n".replace(layout.separator, "")
    formula_start = re.compile(
        rf"(?<![^{boundaries}])(?=[ \"]*[{re.escape(_FORMULA_PREFIXES)}]|\s++[=+@-])"
        rf"(?! *(?:{_INERT_TEXT}) *(?:\Z|[{boundaries}]))"
    )
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # Excel needs the byte-order mark
    try:
        csv.writer(text, delimiter=layout.separator).writerows(
            [formula_start.sub("'", cell) if isinstance(cell, str) else cell for cell in row]
            for row in _list_sheet_rows(layout, rows)
        )
    finally:
        text.detach()


def _write_workbook(file: IO[bytes], layout: TableLayout, rows: Iterator[Row]) -> None:
    import openpyxl  # slow to import
    from openpyxl.cell import WriteOnlyCell

    def create_cell(value: Any) -> Any:
        if isinstance(value, NumberText):
            return float(value)
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        text = _XML_CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(text) > MAX_CELL_LENGTH:
            raise DataError(f".xlsx holds {MAX_CELL_LENGTH:,} characters a cell; write .csv.")
        cell = WriteOnlyCell(worksheet, text)
        cell.data_type = "s"  # openpyxl would make =1+1 a formula, and #N/A an error
        if text[0] in _FORMULA_PREFIXES:
            cell.quotePrefix = True  # so that it stays text when it is edited
        return cell

    workbook = openpyxl.Workbook(write_only=True)
    worksheet = workbook.create_sheet()
    worksheet.freeze_panes = f"A{len(layout.title_rows) + 2}"
    try:
        for row_index, row in enumerate(_list_sheet_rows(layout, rows)):
            if row_index == MAX_ROWS:
                raise DataError(f".xlsx holds {MAX_ROWS:,} rows; write .csv or .parquet.")
            worksheet.append(list(map(create_cell, row)))
    finally:
        worksheet.close()
    workbook.save(file)


def _write_parquet(file: IO[bytes], layout: TableLayout, rows: Iterator[Row]) -> None:
    fields: dict[str, pa.DataType] = {}
    for index, field in enumerate(layout.schema, 1):
        is_usable = field.name and field.name not in fields
        fields[field.name if is_usable else f"{field.name} (column {index})".lstrip()] = field.type
    metadata = {"title_rows": json.dumps(layout.title_rows)} if layout.title_rows else None
    schema = pa.schema(fields, metadata)
    with pq.ParquetWriter(file, schema) as writer:
        while batch := list(itertools.islice(rows, _BATCH_ROWS)):
            writer.write_table(pa.table(list(zip(*batch, strict=True)), schema=schema))


_WRITERS: dict[str, Callable[[IO[bytes], TableLayout, Iterator[Row]], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}
