"""A command's input table: a file, or a query that may read the workspace's warehouse."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast, get_args

import duckdb
import pyarrow as pa

from ..core.errors import SettingsError, suggest_name
from ..core.settings import SETTINGS_FILE
from ..core.tabular.settings import DateOrder
from ..core.tabular.sql import open_duckdb, quote_identifier
from ..core.tabular.table import (
    QUERY_BATCH_ROWS,
    ReadOptions,
    TypedTable,
    open_table,
    spool_query_result,
)
from ..warehouse.engines import open_engine
from ..warehouse.store import Warehouse
from .config.settings import load_settings

_QUERY = re.compile(r"[\s(]*(select|with|from)\s", re.IGNORECASE)


@contextmanager
def open_source(
    source: str,
    config: Path | None,
    expected: Collection[str],
    keys: Collection[str],
    date_order: str,
    options: ReadOptions,
) -> Iterator[TypedTable]:
    date_orders = get_args(DateOrder)
    if date_order not in date_orders:
        raise SettingsError(
            f"There is no date order {date_order!r}; "
            f"did you mean {suggest_name(date_order, date_orders)}?"
        )
    if _QUERY.match(source) and not os.path.exists(source):
        with _open_query_result(source, config) as table:
            yield table
    else:
        with open_table(source, expected, cast(DateOrder, date_order), keys, options) as table:
            yield table


def _fetch_batches(result: duckdb.DuckDBPyRelation) -> pa.RecordBatchReader:
    """DuckDB would round a HUGEINT, the type of a sum of integers, to a double."""
    expressions = []
    for position, (name, data_type) in enumerate(zip(result.columns, result.types, strict=True), 1):
        if "INTERVAL" in str(data_type).split():
            raise SettingsError(
                f"Column {name!r} is an INTERVAL, which cannot be stored; select its epoch()."
            )
        cast_suffix = "::DECIMAL(38, 0)" if str(data_type) == "HUGEINT" else ""
        expressions.append(f"#{position}{cast_suffix} AS {quote_identifier(name)}")
    return result.project(", ".join(expressions)).record_batch(QUERY_BATCH_ROWS)


@contextmanager
def _open_query_result(sql: str, config: Path | None) -> Iterator[TypedTable]:
    with ExitStack() as stack:
        try:
            if config or os.path.exists(SETTINGS_FILE):
                settings = load_settings(config or Path(SETTINGS_FILE))
                manifest = Warehouse(settings.paths.warehouse).read_manifest()
                engine_context = open_engine(
                    settings.paths, settings.gcp, settings.bigquery, manifest
                )
                engine = stack.enter_context(engine_context)
                engine.create_view("result", sql)
                result = engine.local_connection.sql("FROM result")
            else:
                result = stack.enter_context(open_duckdb()).sql(sql)
            if result is None:
                raise SettingsError("The query must end with a SELECT statement.")
            table = stack.enter_context(spool_query_result(_fetch_batches(result)))
        except duckdb.Error as error:
            raise SettingsError(str(error)) from None
        yield table
