"""Assigns each row of a large table to a split.

Only the two key columns are sorted, on disk if necessary. The result takes one byte per row.
"""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core.concurrency import map_in_threads
from ..core.errors import DataError
from ..core.tabular import preprocessing, value_parsing
from ..core.tabular.dictionary_arrays import to_numpy
from ..core.tabular.sql import UNCOMPRESSED_PARQUET_OPTIONS, build_parquet_scan, open_duckdb
from ..core.tabular.table import TypedTable

MAX_ROWS = 2**32
_SORT_MEMORY_LIMIT = "600MB"
SORT_BATCH_ROWS = 1 << 18
_TEXT_TYPES = (pa.string(), pa.large_string())
_QUOTED_NUMBER = r"^(-?\d{1,15}|-?\d{1,10}\.\d{1,6})?$"
_DATE_NAME = "mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NUMBER_OR_DATE = (
    r"(?i)^\s*(\p{Sc}?[-+]?[\d.,]+ ?\p{Sc}?|\[?\d\d?[/. -]\w+[/. -]\d.*|\d:\d\d.*"
    rf"|({_DATE_NAME})[a-z]*\.?,? (\w+ +)?\d.*\d\d.*)\s*$"
)


@dataclass(frozen=True)
class SplitRule:
    group_by: str
    order_by: str | None = None  # by default the row order, which also breaks ties
    min_rows: int = 2
    test_rows: int = 1
    test_percent: float | None = None  # overrides test_rows
    last: bool = False  # whether the test rows are the last of each group, instead of the first


def split_rows(table: TypedTable, rule: SplitRule) -> np.ndarray:
    """Returns int8 [rows], indices into preprocessing.SPLITS.

    Rows with a null group value form one group. Rows with a null order value are selected for the
    test split last.
    """
    if table.row_count >= MAX_ROWS:
        raise DataError(
            f"The table has {table.row_count:,} rows and the limit is {MAX_ROWS - 1:,}; "
            "divide it into smaller tables."
        )
    split_indices, preceding_row_count = np.empty(table.row_count, np.int8), 0
    for rows, sizes in _iterate_complete_groups(_sort_keys(table, rule)):
        test_rows: np.ndarray | int = rule.test_rows
        if rule.test_percent is not None:
            test_rows = preprocessing.allocate_test_rows(
                sizes, rule.test_percent, preceding_row_count
            )
        split_indices[rows] = preprocessing.split_groups(sizes, test_rows, rule.min_rows)
        preceding_row_count += len(rows)
    return split_indices


def _sort_keys(table: TypedTable, rule: SplitRule) -> Iterator[pa.RecordBatch]:
    """Yield row indices and group keys, sorted by group, with each group's test rows last."""
    keys = {"group_key": table.resolve_key_column(rule.group_by)}
    direction, order_terms = "ASC" if rule.last else "DESC", []
    if rule.order_by:
        keys["order_key"] = table.resolve_key_column(rule.order_by)
        if _is_numeric_text(table, keys["order_key"]):
            expression = "TRY_CAST(order_key AS DOUBLE)"
        else:
            expression = "order_key"
            _raise_if_text_missorts(table, keys["order_key"])
        order_terms = [f"{expression} {direction} NULLS FIRST"]
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        open_duckdb(memory_limit=_SORT_MEMORY_LIMIT) as connection,
    ):
        # Through a file, because DuckDB reads an Arrow stream ahead without limit.
        path = f"{temp_directory}/keys.parquet"
        is_text = _write_keys(table, keys, path).field("group_key").type in _TEXT_TYPES
        # Text sorts five times as slowly as its 128-bit hash.
        group = "hash(group_key), hash('.' || group_key)" if is_text else "group_key"
        order = ", ".join([group, *order_terms, f"row_index {direction}"])
        scan = build_parquet_scan([path])
        connection.execute(f"SELECT row_index, {group} FROM {scan} ORDER BY {order}")
        yield from connection.fetch_record_batch(SORT_BATCH_ROWS)


def _write_keys(table: TypedTable, keys: dict[str, str], path: str) -> pa.Schema:
    """Write `row_index`, and the columns in `keys`, which maps new names to those in `table`."""
    schema = pa.schema({"row_index": pa.uint32()})
    for key, name in keys.items():
        empty_column = pa.nulls(0, table.schema.field(name).type)
        schema = schema.append(pa.field(key, _to_sortable(empty_column).type))

    def iterate_key_batches() -> Iterator[pa.RecordBatch]:
        start_row = 0
        for batch in table.read_batches(list(keys.values())):
            row_indices = np.arange(start_row, start_row + len(batch), dtype=np.uint32)
            columns = [_to_sortable(batch[name]) for name in keys.values()]
            yield pa.record_batch([row_indices, *columns], schema)
            start_row += len(batch)

    with pq.ParquetWriter(path, schema, version="2.6", **UNCOMPRESSED_PARQUET_OPTIONS) as writer:
        # One batch is written while the next is read.
        list(map_in_threads(writer.write_batch, iterate_key_batches(), thread_count=1))
    return schema


def _to_sortable(column: pa.Array) -> pa.Array:
    """Convert to a type that DuckDB reads without loss; it would round nanoseconds."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return _to_sortable(column.dictionary_decode())
    if pa.types.is_temporal(data_type):
        return column.view(pa.int64() if data_type.bit_width == 64 else pa.int32())
    if pa.types.is_floating(data_type):
        return pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.int8()) if pa.types.is_null(data_type) else column


def _is_numeric_text(table: TypedTable, name: str) -> bool:
    """Whether every value is a quoted number, as in JSON, that float64 represents exactly."""
    return table.schema.field(name).type in _TEXT_TYPES and all(
        pc.all(pc.match_substring_regex(batch[name], _QUOTED_NUMBER), min_count=0).as_py()
        for batch in table.read_batches([name])
    )


def _raise_if_text_missorts(table: TypedTable, name: str) -> None:
    """Reject numbers and dates as text, where 10 sorts before 9 and 1/2/24 before 2/1/23."""
    batch = next(table.read_batches([name]), None)
    if batch is None or batch[name].type not in _TEXT_TYPES:
        return
    values = value_parsing.nullify_missing(
        value_parsing.to_trimmed_text(batch[name]), "typed"
    ).drop_null()
    is_number = value_parsing.parse_numbers(values).is_valid()
    is_number_or_date = pc.or_(is_number, pc.match_substring_regex(values, _NUMBER_OR_DATE))
    matches = values.filter(is_number_or_date).to_pylist()
    is_zero_padded = (
        len({re.sub(r"\d", "0", value) for value in matches}) == 1 and matches[0].isdigit()
    )
    if 2 * len(matches) > len(values) and not is_zero_padded:
        raise DataError(
            f"The column {name!r} is text, in which values such as {matches[0]!r} would sort "
            "incorrectly; make every value a number in one unit, or a date "
            "with a four-digit year."
        )


def _iterate_complete_groups(
    batches: Iterator[pa.RecordBatch],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield row indices and group sizes, in chunks that end at group boundaries."""
    pending_rows: list[np.ndarray] = []  # of the group that may continue
    last_row = None
    for batch in batches:
        rows = to_numpy(batch[0])
        previous = batch[:1] if last_row is None else last_row
        changes = list(map(_mark_changes, batch.columns[1:], previous.columns[1:]))
        last_row = batch[-1:]
        if len(starts := np.flatnonzero(np.any(changes, axis=0))):
            sizes = np.diff(starts, prepend=-sum(map(len, pending_rows)))
            yield np.concatenate([*pending_rows, rows[: starts[-1]]]), sizes
            pending_rows, rows = [], rows[starts[-1] :]
        pending_rows.append(rows)
    if pending_rows:
        yield np.concatenate(pending_rows), np.array([sum(map(len, pending_rows))])


def _mark_changes(values: pa.Array, preceding_value: pa.Array) -> np.ndarray:
    """Whether each value differs from the previous one, where null equals null."""
    previous = pa.concat_arrays([preceding_value, values[:-1]])
    differs = pc.not_equal(values, previous).fill_null(False)
    return to_numpy(pc.or_(differs, pc.xor(values.is_null(), previous.is_null())))
