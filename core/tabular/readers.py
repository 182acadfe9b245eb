"""Opens a CSV file, an .xlsx workbook or a Parquet file for reading in batches."""

import csv
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage, uris
from ..errors import DataError
from .csv_reader import CsvReader
from .table_files import UTF8, ZIP_SIGNATURE, ParseError, TextEncoding, read_blocks
from .workbook_reader import WorkbookReader, is_workbook

PARQUET_SIGNATURE = b"PAR1"
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls, or a workbook with a password
_BATCH_ROWS = 131_072
_CORRUPT = "it is corrupt or truncated"


class RowError(DataError):
    """A table cannot be parsed. The message may quote a row; `reason` never does."""

    def __init__(self, message: str, reason: str = _CORRUPT) -> None:
        super().__init__(message)
        self.reason = reason


class TableReader(Protocol):
    @property
    def headers(self) -> list[str]:
        ...

    @property
    def separator(self) -> str | None:
        ...

    def read_batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield batches of the columns at these indices. CSV values are unparsed text."""

    def read_title_rows(self) -> list[list[str]]:
        """Return the rows above the header."""

    def read_text_rows(self) -> Iterator[list[str]]:
        """Yield every row below the header as text, also if it is empty, short or long."""


@contextmanager
def open_table_reader(
    uri: str, expected: Collection[str], encoding: TextEncoding = UTF8
) -> Iterator[TableReader]:
    """Open a table. Its header is the row that contains the most `expected` names."""
    with tempfile.TemporaryDirectory() as temp_directory:
        name = uris.strip_credentials(uri)
        path = Path(uri) if uris.is_local(uri) else Path(temp_directory, Path(name).name)
        with translate_read_errors(name, encoding):
            try:
                if not uris.is_local(uri):
                    storage.copy_file(uri, str(path))
                signature = next(read_blocks(path, len(PARQUET_SIGNATURE)), b"")
            except FileNotFoundError:
                raise DataError(f"There is no file at {name}; check the path.") from None
            except OSError as error:
                raise DataError(f"{name} cannot be opened ({error}); check the file.") from None
            if signature == PARQUET_SIGNATURE:
                yield _ParquetReader(path)
            elif signature == ZIP_SIGNATURE and is_workbook(path):
                with path.open("rb") as file:
                    yield WorkbookReader(file, expected)
            elif signature in (ZIP_SIGNATURE, _OLE_SIGNATURE):
                raise DataError(
                    f"{name} is an archive, or a truncated, encrypted, .xls or .ods workbook; "
                    "save the table as .xlsx without a password, or as CSV UTF-8."
                )
            else:
                yield CsvReader.open(path, encoding, expected)


@contextmanager
def translate_read_errors(name: str, encoding: TextEncoding) -> Iterator[None]:
    """Turn the errors of parsing the file `name` into a DataError that names it."""
    try:
        yield
    except UnicodeError:
        raise DataError(encoding.describe_mismatch(name)) from None
    except (ParseError, pa.ArrowInvalid, csv.Error, zipfile.BadZipFile) as error:
        reason = error.reason if isinstance(error, ParseError) else _CORRUPT
        cause = str(error).splitlines()[0].rstrip(". ")
        message = f"{name} cannot be read: {cause}; correct or export it again."
        raise RowError(message, reason) from None


class _ParquetReader:
    separator = None

    def __init__(self, path: Path) -> None:
        self._file = pq.ParquetFile(path)
        self.headers = self._file.schema_arrow.names

    def read_batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.headers[column] for column in columns]
        try:
            for batch in self._file.iter_batches(_BATCH_ROWS, columns=list(set(names))):
                yield [batch.column(name) for name in names]
        except OSError as error:
            raise ParseError(_CORRUPT, str(error)) from None

    def read_title_rows(self) -> list[list[str]]:
        return []

    def read_text_rows(self) -> Iterator[list[str]]:
        for batch in self.read_batches(range(len(self.headers))):
            for row in zip(*(column.to_pylist() for column in batch), strict=True):
                yield ["" if value is None else str(value) for value in row]
