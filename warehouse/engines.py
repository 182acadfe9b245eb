"""A common query interface for the DuckDB and BigQuery engines."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from ..core.errors import DataError, SettingsError
from ..core.gcp.clients import GcpSettings
from ..core.settings import Paths
from ..core.tabular.sql import build_parquet_scan, quote_identifier
from .bigquery.dataset import open_dataset
from .bigquery.partition_sync import list_storable_columns
from .bigquery.reading import BigQueryReader, get_exports_uri
from .bigquery.settings import BigQuerySettings
from .manifest import WarehouseManifest
from .store import Warehouse
from .views import EVENT_VIEWS, WarehouseConnection, connect_warehouse


class Engine:
    """Runs DuckDB SQL on `events` and EVENT_VIEWS."""

    def __init__(self, connection: WarehouseConnection) -> None:
        self._connection = connection
        self.local_connection = connection.duckdb  # always has catalogue and files

    def run_query(self, sql: str) -> pa.Table:
        self._connection.define_tables(sql)
        try:
            return self.local_connection.execute(sql).arrow()
        except duckdb.CatalogException:
            # So that the error suggests the nearest name among all tables.
            self._connection.define_tables(" ".join(["rejects", *EVENT_VIEWS]))
            return self.local_connection.execute(sql).arrow()

    def create_view(self, name: str, sql: str) -> None:
        """Expose the result of `sql`, of any size, as view `name` in `local_connection`."""
        self._connection.define_tables(sql)
        self.local_connection.execute(f"CREATE VIEW {name} AS {sql}")


class BigQueryEngine(Engine):
    """Runs queries on BigQuery, except those that read no events.

    `schema_connection` has empty tables. It determines each result's column names and types.
    """

    def __init__(
        self,
        connection: WarehouseConnection,
        schema_connection: WarehouseConnection,
        reader: BigQueryReader,
    ) -> None:
        super().__init__(connection)
        self._schema_connection = schema_connection
        self._reader = reader

    def run_query(self, sql: str) -> pa.Table:
        if self._is_local(sql):
            return super().run_query(sql)
        translated_sql = self._reader.translate_query(sql)
        self._schema_connection.define_tables(sql)
        schema = self._schema_connection.duckdb.execute(sql).arrow().schema
        rows = self._reader.run_query(translated_sql)
        try:
            return rows.rename_columns(schema.names).cast(schema)
        except pa.ArrowException:
            raise SettingsError(
                "The column types of BigQuery's result cannot be converted to DuckDB's; add casts "
                "to the query, or use `partrec query --local`."
            ) from None

    def create_view(self, name: str, sql: str) -> None:
        super().create_view(name, sql if self._is_local(sql) else self._download_result(sql))

    def _is_local(self, sql: str) -> bool:
        """Whether `sql` references no event table, or has a syntax error for DuckDB to report."""
        [(parsed,)] = self.local_connection.execute(
            "SELECT json_serialize_sql(?::TEXT)", [sql]
        ).fetchall()
        if '"error_type":"not implemented"' in parsed:  # a statement other than SELECT
            return False
        return not re.search(f'(?i)"table_name":"(events|{"|".join(EVENT_VIEWS)})"', parsed)

    def _download_result(self, sql: str) -> str:
        """Download the result of `sql`, and return a DuckDB query that reads it."""
        translated_sql = self._reader.translate_query(sql)
        self._schema_connection.define_tables(sql)
        relation = self._schema_connection.duckdb.sql(sql)
        files = self._reader.download_result(translated_sql)
        columns = ", ".join(
            f"{f'#{index + 1}' if files else 'NULL'}::{relation.types[index]} "
            f"AS {quote_identifier(name)}"
            for index, name in enumerate(relation.columns)
        )
        source = f"FROM {build_parquet_scan(files)}" if files else "WHERE false"
        return f"SELECT {columns} {source}"


@contextmanager
def open_engine(
    paths: Paths, gcp: GcpSettings, bigquery: BigQuerySettings, manifest: WarehouseManifest
) -> Iterator[Engine]:
    warehouse = Warehouse(paths.warehouse)
    # Until the next load has processed `pending_days`, BigQuery may lack columns or rows.
    if not (bigquery.dataset and manifest.shards) or manifest.pending_days:
        with connect_warehouse(warehouse, manifest) as connection:
            yield Engine(connection)
        return
    empty_manifest = WarehouseManifest(extra_columns=list_storable_columns(manifest))
    with (
        open_dataset(paths, gcp, bigquery) as dataset,
        tempfile.TemporaryDirectory() as download_directory,
        connect_warehouse(warehouse, manifest, include_events=False) as connection,
        connect_warehouse(warehouse, empty_manifest) as schema_connection,
    ):
        dataset.fetch_metadata()
        reader = BigQueryReader(dataset, manifest, get_exports_uri(paths), Path(download_directory))
        yield BigQueryEngine(connection, schema_connection, reader)


def run_query(paths: Paths, gcp: GcpSettings, bigquery: BigQuerySettings, sql: str) -> pa.Table:
    """Run `sql` on the latest warehouse version."""
    manifest = Warehouse(paths.warehouse).read_manifest()
    if not manifest.version:
        raise DataError("The warehouse is empty; fill it with `partrec run`.")
    try:
        with open_engine(paths, gcp, bigquery, manifest) as engine:
            return engine.run_query(sql)
    except duckdb.Error as error:
        raise SettingsError(str(error)) from None
