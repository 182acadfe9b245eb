"""`partrec prepare`: cleans any table, and writes its splits as directories of Parquet files."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core import storage, uris
from ..core.concurrency import map_in_threads
from ..core.digest import compute_digest
from ..core.errors import DataError, SettingsError
from ..core.tabular import preprocessing
from ..core.tabular.dictionary_arrays import to_numpy
from ..core.tabular.preprocessing import SPLITS
from ..core.tabular.table import TypedTable
from .splitting import SplitRule, split_rows

MAX_PARTITIONS = 100_000
CHUNK_BYTES = 96 << 20  # in memory; each chunk gives one file in each directory
_MAX_NAME_LENGTH = 200
_MAX_DISTINCT_FRACTION = 0.5  # for dictionary encoding to reduce a column's size
_SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class CleaningOptions:
    """The defaults change nothing."""

    drop_patterns: Collection[str] = ()  # column names, with wildcards
    max_missing_percent: float = 100
    empty_to_null: bool = False


@dataclass(frozen=True)
class PrepareResult:
    row_counts: dict[str, int]  # by split
    dropped_columns: dict[str, str]  # column: reason


def require_no_existing_splits(output_uri: str, overwrite: bool) -> None:
    if (existing := set(SPLITS).intersection(storage.list_directory(output_uri))) and not overwrite:
        raise SettingsError(
            f"{uris.join(output_uri, min(existing))} exists; name another directory, "
            "or add --overwrite."
        )


def prepare_table(
    table: TypedTable,
    output_uri: str,
    rule: SplitRule,
    cleaning: CleaningOptions,
    partition_by: str | None = None,
) -> PrepareResult:
    """Existing splits in `output_uri` are replaced only after the new ones are complete."""
    dropped_columns = _find_columns_to_drop(table, cleaning)
    retained_names = [name for name in table.schema.names if name not in dropped_columns]
    if not retained_names:
        raise SettingsError(
            f"The options would drop every column ({len(dropped_columns):,}); retain at least one."
        )
    if partition_by:
        partition_by = table.resolve_key_column(partition_by)
        _check_partition_count(table, partition_by)
    batches = table.read_batches(
        [*retained_names, partition_by] if partition_by else retained_names
    )
    split_indices = split_rows(table, rule)

    with (
        storage.open_output_directory(output_uri) as directory,
        tempfile.TemporaryDirectory(prefix=".tmp-", dir=directory) as temp_directory,
    ):

        def write_chunk(chunk: tuple[int, pa.Table]) -> np.ndarray:
            start_row, rows = chunk
            chunk_splits = split_indices[start_row : start_row + len(rows)]
            for path, subset in _group_by_directory(rows, chunk_splits, partition_by):
                file = Path(temp_directory, path, f"part-{start_row:012d}.parquet")
                _write_parquet(subset.select(retained_names), file, cleaning.empty_to_null)
            return np.bincount(chunk_splits, minlength=len(SPLITS))

        row_counts = sum(
            map_in_threads(write_chunk, _iterate_chunks(batches)), np.zeros(len(SPLITS), int)
        )
        for name in SPLITS:
            storage.remove(uris.join(output_uri, name))
        for written_path in Path(temp_directory).iterdir():
            written_path.rename(directory / written_path.name)
    return PrepareResult(dict(zip(SPLITS, row_counts.tolist(), strict=True)), dropped_columns)


def _find_columns_to_drop(table: TypedTable, cleaning: CleaningOptions) -> dict[str, str]:
    dropped_columns = preprocessing.find_excluded_columns(
        table.schema.names, cleaning.drop_patterns
    )
    if cleaning.max_missing_percent == 100:
        return dropped_columns
    names = [name for name in table.schema.names if name not in dropped_columns]
    present_counts = sum(
        map_in_threads(preprocessing.count_present, table.read_batches(names)), Counter[str]()
    )
    limit = cleaning.max_missing_percent
    return dropped_columns | preprocessing.find_sparse_columns(
        names, present_counts, table.row_count, limit
    )


def _check_partition_count(table: TypedTable, name: str) -> None:
    distinct: list[pa.Array] = []
    for batch in table.read_batches([name]):
        distinct = [pa.concat_arrays([*distinct, _decode_keys(batch[name])]).unique()]
        if len(distinct[0]) > MAX_PARTITIONS:
            raise DataError(
                f"The column {name!r} has over {MAX_PARTITIONS:,} values, each of which would "
                "get a directory; partition by another column."
            )


def _iterate_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.Table]]:
    """Group `batches` into tables of about CHUNK_BYTES, each with the index of its first row."""
    start_row, size, pending_batches = 0, 0, []
    for batch in batches:
        pending_batches.append(batch)
        size += batch.nbytes
        if size >= CHUNK_BYTES:
            yield start_row, pa.Table.from_batches(pending_batches)
            start_row, size, pending_batches = start_row + sum(map(len, pending_batches)), 0, []
    if pending_batches:
        yield start_row, pa.Table.from_batches(pending_batches)


def _group_by_directory(
    rows: pa.Table, split_indices: np.ndarray, partition_by: str | None
) -> Iterator[tuple[Path, pa.Table]]:
    for split, name in enumerate(SPLITS):
        if not (mask := split_indices == split).any():
            continue
        subset = rows.filter(mask)
        if partition_by:
            for directory, partition in _iterate_partitions(subset, partition_by):
                yield Path(name, directory), partition
        else:
            yield Path(name), subset


def _iterate_partitions(rows: pa.Table, name: str) -> Iterator[tuple[str, pa.Table]]:
    """Yield the directory name and the rows for each value of the column `name`."""
    keys = pa.concat_arrays([_decode_keys(column) for column in rows[name].chunks])
    values = keys.unique()
    codes = to_numpy(pc.index_in(keys, value_set=values))
    rows, sizes = rows.take(np.argsort(codes, kind="stable")), np.bincount(codes)
    if pa.types.is_temporal(values.type) and not pa.types.is_duration(values.type):
        values = values.cast(pa.string())  # Python's types lack nanoseconds
    for value, start, size in zip(values, sizes.cumsum() - sizes, sizes, strict=True):
        yield _encode_directory_name(value.as_py()), rows.slice(start, size)


def _encode_directory_name(value: object) -> str:
    """Encode `value` as a valid directory name that is distinct for each value.

    Parquet readers skip names that start with . or _, and parse one with = as a column.
    """
    if value is None:
        return "(null)"
    if value in ("", b""):
        return "(empty)"
    name = quote(value if isinstance(value, bytes) else str(value).encode(), safe="")
    if name[0] in "._":
        name = f"%{ord(name[0]):02X}{name[1:]}"
    return (
        name
        if len(name) <= _MAX_NAME_LENGTH
        else f"{name[:_MAX_NAME_LENGTH]}({compute_digest(name)})"
    )


def _decode_keys(column: pa.Array) -> pa.Array:
    if pa.types.is_null(column.type):
        return column.cast(pa.string())
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _write_parquet(rows: pa.Table, file: Path, empty_to_null: bool) -> None:
    if empty_to_null:
        columns = [
            pa.chunked_array(map(preprocessing.nullify_empty_strings, c.chunks))
            for c in rows.columns
        ]
        fields = [field.with_nullable(True) for field in rows.schema]
        rows = pa.table(columns, schema=pa.schema(fields, rows.schema.metadata))
    file.parent.mkdir(parents=True, exist_ok=True)
    dictionary_columns = [
        name for name in rows.column_names if _has_low_cardinality(rows[name][:_SAMPLE_ROWS])
    ]
    # Version 2.6 is the first that preserves nanoseconds.
    pq.write_table(rows, file, version="2.6", use_dictionary=dictionary_columns)


def _has_low_cardinality(column: pa.ChunkedArray) -> bool:
    if column.type in (pa.string(), pa.large_string(), pa.int32(), pa.int64()):
        return len(column.unique()) < _MAX_DISTINCT_FRACTION * len(column)
    return pa.types.is_dictionary(column.type)
