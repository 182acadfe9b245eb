"""The warehouse's tables, as DuckDB views."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import duckdb
import pyarrow as pa

from ..core import uris
from ..core.events import (
    ADDED_FIELDS,
    COMPONENT_FIELDS,
    DERIVED_FIELDS,
    EVENT_FIELDS,
    VISITOR_FLAGS,
)
from ..core.tabular.sql import build_parquet_scan, open_duckdb, quote_identifier
from .impressions import IMPRESSION_VIEW_FIELDS, IMPRESSION_VIEWS
from .integrity import CorruptFileError, find_corrupt_paths
from .manifest import WarehouseManifest
from .store import Warehouse

REJECT_FIELDS = {"sourceId": pa.string(), "line": pa.int64(), "reason": pa.string()}
_FILTERED_VIEWS = {
    "searches": "SELECT * EXCLUDE (sourceId) FROM events WHERE searchId IS NOT NULL",
    "components": """SELECT * EXCLUDE (sourceId) FROM events
        WHERE coalesce(originalComponent_componentId, relatedComponent_componentId) IS NOT NULL""",
}
EVENT_VIEWS = _FILTERED_VIEWS | IMPRESSION_VIEWS
_REJECTS_SQL = "SELECT DISTINCT file, line, reason FROM reject_lines JOIN files USING (sourceId)"
# SQL with one of these words may list the tables.
_CATALOG_WORD = re.compile(r"show|tables|information_schema|pragma|duckdb_\w+")


def get_event_fields(manifest: WarehouseManifest) -> dict[str, pa.DataType]:
    # Column names are case-insensitive in both engines.
    extra_columns = {name.lower(): name for name in manifest.extra_columns}
    extra_columns |= {name.lower(): name for name in ADDED_FIELDS}
    return EVENT_FIELDS | dict.fromkeys(extra_columns.values(), pa.string()) | DERIVED_FIELDS


def get_table_fields(event_fields: Mapping[str, pa.DataType]) -> dict[str, dict[str, pa.DataType]]:
    """Return the columns of `events` and of each of EVENT_VIEWS, by table name."""
    view_fields = {name: dtype for name, dtype in event_fields.items() if name != "sourceId"}
    views = {name: IMPRESSION_VIEW_FIELDS.get(name, view_fields) for name in EVENT_VIEWS}
    return {"events": dict(event_fields), **views}


class WarehouseConnection:
    """DuckDB on one version. It always has `catalogue` and `files`.

    The other tables are defined on first use, because that reads every one of their files. A table
    with a corrupt file stays undefined, so only the queries that use it fail.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        warehouse: Warehouse,
        manifest: WarehouseManifest,
        *,
        include_events: bool,
    ) -> None:
        self.duckdb = connection
        self.corrupt_paths: set[str] = set()
        self._warehouse, self._manifest = warehouse, manifest
        self._include_events = include_events
        self._is_defined: dict[str, bool] = {}  # by table name
        connection.register("files", _build_files_table(manifest))
        catalogue_paths = [manifest.catalogue.path] if manifest.catalogue else []
        self._define_table("catalogue", COMPONENT_FIELDS, catalogue_paths)

    def define_tables(self, sql: str) -> None:
        """Define the tables and views that `sql` may use."""
        manifest, names = self._manifest, set(re.findall(r"\w+", sql.lower()))
        if any(map(_CATALOG_WORD.fullmatch, names)):
            names |= {"rejects", *EVENT_VIEWS}
        if "impression_positions" in names:
            names.add("impressions")
        views = {}
        if names & {"rejects", "reject_lines"}:
            paths = sorted(manifest.list_rejects_paths())
            if self._define_table("reject_lines", REJECT_FIELDS, paths):
                views["rejects"] = _REJECTS_SQL
        if self._include_events and names & {"events", *EVENT_VIEWS}:
            paths = [shard.path for shard in manifest.shards if not shard.is_duplicate]
            if self._define_table("events", get_event_fields(manifest), paths):
                views |= EVENT_VIEWS
        for name, query in views.items():
            if name in names and name not in self._is_defined:
                self.duckdb.execute(f"CREATE VIEW {name} AS {query}")
                self._is_defined[name] = True

    def _define_table(self, name: str, fields: dict[str, pa.DataType], paths: list[str]) -> bool:
        """Returns False if one of `paths` is corrupt."""
        if name not in self._is_defined:
            corrupt_paths = find_corrupt_paths(self._warehouse, self._manifest, paths)
            self.corrupt_paths |= corrupt_paths
            if not paths:
                self.duckdb.register(name, pa.schema(fields).empty_table())
            elif not corrupt_paths:
                self.duckdb.execute(f"CREATE VIEW {name} AS {self._build_query(name, paths)}")
            self._is_defined[name] = not corrupt_paths
        return self._is_defined[name]

    def _build_query(self, name: str, paths: list[str]) -> str:
        file_uris = map(self._warehouse.get_uri, paths)
        if name != "events":
            return f"SELECT * FROM {build_parquet_scan(file_uris)}"
        source = build_parquet_scan(file_uris, mixed_columns=self._manifest.has_mixed_columns())
        return _build_events_query(
            source, self.duckdb.sql(f"FROM {source}").columns, self._manifest
        )


@contextmanager
def connect_warehouse(
    warehouse: Warehouse, manifest: WarehouseManifest, *, include_events: bool = True
) -> Iterator[WarehouseConnection]:
    with open_duckdb() as database, ExitStack() as stack:
        if not uris.is_local(warehouse.uri):
            from .duckdb_filesystem import register_remote_filesystem  # fsspec is slow to import

            stack.enter_context(register_remote_filesystem(database, warehouse.uri))
        connection = WarehouseConnection(
            database, warehouse, manifest, include_events=include_events
        )
        try:
            yield connection
        except duckdb.CatalogException:
            if connection.corrupt_paths:
                raise CorruptFileError(warehouse, connection.corrupt_paths) from None
            raise


def _build_events_query(source: str, stored_columns: list[str], manifest: WarehouseManifest) -> str:
    """Select from `source`, with defaults for the columns that shards may lack."""
    expressions = {name: quote_identifier(name) for name in stored_columns}
    lowercase_columns = {name.lower() for name in stored_columns}
    for name in (*ADDED_FIELDS, *manifest.extra_columns):
        if name.lower() not in lowercase_columns:  # not yet read, or no longer in privacy.keep
            lowercase_columns.add(name.lower())
            expressions[name] = "NULL::TEXT"
    expressions.setdefault("sourceLine", "NULL::BIGINT")
    for name in VISITOR_FLAGS:
        expressions[name] = f"coalesce({name}, false)" if name in stored_columns else "false"
    select_list = ", ".join(
        f"{sql} AS {quote_identifier(name)}" for name, sql in expressions.items()
    )
    return f"SELECT {select_list} FROM {source}"


def _build_files_table(manifest: WarehouseManifest) -> pa.Table:
    first_copy_counts = manifest.count_rows_by_source(is_duplicate=False)
    duplicate_counts = manifest.count_rows_by_source(is_duplicate=True)
    duplicate_counts.update(
        {source: file.superseded_count for source, file in manifest.files.items()}
    )
    text, count = pa.string(), pa.int64()
    files = manifest.files.values()
    return pa.table(
        {
            "file": pa.array([file.name for file in files], text),
            "server": pa.array([file.server for file in files], text),
            "read": pa.array([file.read_count for file in files], count),
            "kept": pa.array([first_copy_counts[source] for source in manifest.files], count),
            "duplicate": pa.array([duplicate_counts[source] for source in manifest.files], count),
            "rejected": pa.array([file.rejected_count for file in files], count),
            "erased": pa.array([file.erased_count for file in files], count),
            "replaced": pa.array([file.replaced_count for file in files], count),
            "expired": pa.array([file.expired_count for file in files], count),
            "lost": pa.array([file.lost_count for file in files], count),
            "held": pa.array([file.quarantine_reason or None for file in files], text),
            "unknown_fields": pa.array([file.unknown_fields for file in files], pa.list_(text)),
            "sourceId": pa.array(list(manifest.files), text),
        }
    )
