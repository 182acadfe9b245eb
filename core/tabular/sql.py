"""SQL quoting, DuckDB sessions and Parquet options."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import duckdb

# For temporary Parquet files of mostly distinct values.
UNCOMPRESSED_PARQUET_OPTIONS = {
    "compression": "none",
    "use_dictionary": False,
    "write_statistics": False,
}


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def escape_glob(uri: str) -> str:
    """Escape glob characters, because DuckDB treats every path as a pattern."""
    return uri.translate({ord(char): f"[{char}]" for char in "[*?"})


def build_parquet_scan(
    uris: Iterable[str], *, mixed_columns: bool = False, row_numbers: bool = False
) -> str:
    """Return a SQL table expression that reads exactly `uris`, optionally with file_row_number."""
    literals = ", ".join(quote_literal(escape_glob(uri)) for uri in uris)
    options = f"union_by_name={int(mixed_columns)}, file_row_number={int(row_numbers)}"
    return f"read_parquet([{literals}], hive_partitioning=0, {options})"


@contextmanager
def open_duckdb(**config: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an in-memory database that spills to a temporary directory."""
    with (
        tempfile.TemporaryDirectory() as spill_directory,
        duckdb.connect(config={"temp_directory": spill_directory, **config}) as connection,
    ):
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            yield connection
        finally:
            # Closing would hold the GIL while it waits for the workers, and one of them may need
            # the GIL to release a Python file or buffer. This statement joins them without the GIL.
            with suppress(duckdb.Error):
                connection.execute("SET threads = 1")
