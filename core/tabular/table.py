"""Any CSV, .xlsx, JSON or Parquet table as typed Arrow batches that can be read repeatedly.

Parquet is read in place. Other formats are converted once, to a temporary Arrow file.
"""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .. import storage, uris
from ..concurrency import map_in_threads
from ..errors import DataError, SettingsError, suggest_name
from .headers import normalize_header, score_header
from .json_reader import JsonTable
from .readers import PARQUET_SIGNATURE, open_table_reader, translate_read_errors
from .settings import DateOrder
from .table_files import (
    UTF8,
    ZIP_SIGNATURE,
    ParseError,
    TextEncoding,
    check_expansion,
    read_blocks,
    read_utf8_blocks,
)
from .type_inference import KEY_PARSERS, ColumnConverter, create_cell_parsers, create_date_parsers
from .value_parsing import nullify_missing
from .workbook_reader import is_workbook

_BATCH_BYTES = 8 << 20
_SAMPLE_ROWS = 1024
QUERY_BATCH_ROWS = 16_384
_HEAD_BYTES = 4096
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class ReadOptions:
    """How a file is read. The names of the settings are for error messages."""

    encoding: TextEncoding = UTF8
    records_key: str = ""  # the dotted path of the array of records in a JSON document
    records_key_setting: str = ""


_DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class TypedTable:
    schema: pa.Schema
    row_count: int
    _scan: Callable[[list[str]], Batches]
    _column_errors: dict[str, str] = field(default_factory=dict)  # why a column cannot be read
    separator: str | None = None  # of a CSV source

    def resolve_column(self, name: str) -> str:
        """Return the column name that matches `name`, ignoring case and punctuation."""
        names = self.schema.names
        if name in names:
            return name
        matches = [other for other in names if normalize_header(other) == normalize_header(name)]
        if len(matches) != 1:
            raise SettingsError(
                f"The table has no column {name!r}; did you mean {suggest_name(name, names)!r}?"
            )
        return matches[0]

    def resolve_key_column(self, name: str) -> str:
        """Like `resolve_column`, for a scalar column to group or sort by."""
        name = self.resolve_column(name)
        if pa.types.is_nested(data_type := self.schema.field(name).type):
            raise DataError(
                f"The column {name!r} has the nested type {data_type}; name one with single values."
            )
        return name

    def read_batches(self, columns: Sequence[str]) -> Batches:
        names = list(dict.fromkeys(columns))
        for name in names:
            if name in self._column_errors:
                raise DataError(self._column_errors[name])
        return (_select_columns(batch, names) for batch in self._scan(names))

    def read_columns(self, columns: Sequence[str]) -> pa.Table:
        schema = pa.schema(map(self.schema.field, dict.fromkeys(columns)))
        return pa.Table.from_batches(self.read_batches(columns), schema)


@contextmanager
def open_table(
    source: str,
    expected: Collection[str] = (),
    date_order: DateOrder = "auto",
    keys: Collection[str] = (),
    options: ReadOptions = _DEFAULT_OPTIONS,
) -> Iterator[TypedTable]:
    """Open a file or URL, which may be compressed, or a directory of Parquet files.

    `expected` column names locate a CSV file's header. Its `keys` columns stay text unless they
    contain only integers, so that 1.0 and 1.00 remain distinct.
    """
    name = uris.strip_credentials(source)
    with ExitStack() as stack:
        temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        spool_path, names = temp_directory / "spool", [*expected, *keys]
        try:
            with translate_read_errors(name, options.encoding):
                path = _download_source(source, temp_directory / "download" / Path(name).name)
                files = _list_files(path, temp_directory / "unzipped")
                signature = next(read_blocks(files[0], len(PARQUET_SIGNATURE)), b"")
                if signature == PARQUET_SIGNATURE:
                    table = _open_parquet(path if path.is_dir() else files[0].parent, files)
                elif signature != ZIP_SIGNATURE and _is_json(files[0], options.encoding):
                    table = _open_json(files[0], spool_path, names, date_order, options)
                else:
                    table = _open_csv(
                        files[0], spool_path, names, keys, date_order, options.encoding
                    )
        except FileNotFoundError:
            raise DataError(f"There is no table at {name}; check the path.") from None
        if not table.schema.names:
            raise DataError(f"{name} is empty; export it again.")
        yield table


@contextmanager
def spool_query_result(batches: pa.RecordBatchReader) -> Iterator[TypedTable]:
    """Write `batches` to a temporary file, and yield it as a table."""
    with tempfile.TemporaryDirectory() as temp_directory:
        names = _make_names_unique(batches.schema.names)
        schema = pa.schema(map(pa.Field.with_name, batches.schema, names))
        renamed = (pa.record_batch(batch.columns, schema=schema) for batch in batches)
        yield _spool_batches(renamed, schema, Path(temp_directory, "spool"))


def _download_source(source: str, download_path: Path) -> Path:
    if not uris.is_local(source):
        download_path.parent.mkdir()
        if source.endswith("/"):
            storage.copy_directory(source, str(download_path))
        else:
            storage.copy_file(source, str(download_path))
    return Path(source) if uris.is_local(source) else download_path


def _list_files(path: Path, extraction_directory: Path) -> list[Path]:
    if path.is_dir():
        if files := sorted(path.rglob("*.parquet")):
            return files
        raise DataError(f"The directory {path.name} holds no .parquet file; name a file in it.")
    with path.open("rb") as file:
        if file.read(len(ZIP_SIGNATURE)) != ZIP_SIGNATURE or is_workbook(path):
            return [path]
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        if len(members) != 1:
            raise DataError(
                f"{path.name} is an archive of {len(members)} files or an .ods workbook; "
                "save the table as .xlsx or CSV UTF-8."
            )
        check_expansion(path.stat().st_size, members[0].file_size)
        try:
            return [Path(archive.extract(members[0], extraction_directory))]
        except (zlib.error, RuntimeError):  # RuntimeError: a password, or an unknown method
            raise ParseError("the archive is corrupt or encrypted") from None


def _is_json(path: Path, encoding: TextEncoding) -> bool:
    head = next(read_utf8_blocks(path, encoding, _HEAD_BYTES))
    return b"".join(head.split()).startswith((b"{", b"[{"))


def _read_partition_columns(paths: list[Path], root: Path, stored_schema: pa.Schema) -> pa.Table:
    """Return one row for each path, with the columns that directories such as year=2023 encode."""
    rows = []
    for path in paths:
        directories = (part.partition("=") for part in path.relative_to(root).parts[:-1])
        rows.append({unquote(key): unquote(value) for key, equals, value in directories if equals})
    columns = {}
    for name in dict.fromkeys(key for row in rows for key in row if key not in stored_schema.names):
        values = [None if row.get(name) == _HIVE_NULL else row.get(name) for row in rows]
        converter = ColumnConverter(KEY_PARSERS, exact=True)
        columns[name] = converter.convert(pa.array(values, pa.string()))
    return pa.table(columns)


def _open_parquet(root: Path, paths: list[Path]) -> TypedTable:
    schema = pq.read_schema(paths[0])
    for path in paths[1:]:
        if not pq.read_schema(path).equals(schema):
            raise DataError(
                f"{path} and {paths[0]} have different schemas; name files of one schema."
            )
    if duplicates := [name for name in schema.names if schema.names.count(name) > 1]:
        raise DataError(f"{paths[0]} has several columns named {duplicates[0]!r}; rename them.")
    partitions = _read_partition_columns(paths, root, schema)
    full_schema = pa.schema([*schema, *partitions.schema], schema.metadata)

    def scan_columns(names: list[str]) -> Batches:
        stored_names = [name for name in names if name in schema.names] or schema.names[:1]
        for index, path in enumerate(paths):
            for batch in _read_parquet_batches(path, stored_names):
                constants = [pa.repeat(column[index], len(batch)) for column in partitions.columns]
                fields = pa.schema([*batch.schema, *partitions.schema])
                yield pa.record_batch([*batch.columns, *constants], schema=fields)

    return TypedTable(
        full_schema, sum(pq.read_metadata(path).num_rows for path in paths), scan_columns
    )


def _read_parquet_batches(path: Path, names: list[str]) -> Batches:
    # Without a buffer, Arrow reads an entire row group, which may be the entire file.
    with pq.ParquetFile(path, buffer_size=1 << 20) as file:
        read_batches = partial(file.iter_batches, columns=names, use_threads=False)
        if (sample := next(read_batches(_SAMPLE_ROWS), None)) is not None:
            yield from read_batches(max(1, _BATCH_BYTES * len(sample) // max(1, sample.nbytes)))


def _open_csv(
    path: Path,
    spool_path: Path,
    expected: list[str],
    keys: Collection[str],
    date_order: DateOrder,
    encoding: TextEncoding,
) -> TypedTable:
    with open_table_reader(str(path), expected, encoding) as reader:
        parsers = create_cell_parsers(reader.separator, date_order)
        normalized_keys = set(map(normalize_header, keys))
        names = _make_names_unique(reader.headers)
        converters = {
            name: ColumnConverter(KEY_PARSERS, exact=True)
            if normalize_header(name) in normalized_keys
            else ColumnConverter(parsers)
            for name in names
        }
        schema = pa.schema(dict.fromkeys(names, pa.string()))

        def read_text_batches() -> Batches:
            for values in reader.read_batches(range(len(names))) if names else ():
                yield pa.record_batch(values, schema=schema)

        table = _infer_and_spool(read_text_batches, schema, converters, spool_path, _drop_missing)
    unnamed_columns = [n for n, header in zip(names, reader.headers, strict=True) if not header]
    retained_fields = [
        f for f in table.schema if f.name not in unnamed_columns or converters[f.name].has_text
    ]
    return replace(table, schema=pa.schema(retained_fields), separator=reader.separator)


def _drop_missing(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace empty cells and null markers with null, and drop rows that are entirely null."""
    columns = list(map(nullify_missing, batch.columns))
    batch = pa.record_batch(columns, schema=batch.schema)
    if not all(values.null_count for values in columns):
        return batch
    return batch.filter(reduce(pc.or_, (values.is_valid() for values in columns)))


def _open_json(
    path: Path, spool_path: Path, expected: list[str], date_order: DateOrder, options: ReadOptions
) -> TypedTable:
    try:
        source = JsonTable(path, options.encoding, options.records_key)
        if options.records_key_setting and (key := _find_records_key(source.schema, expected)):
            raise DataError(
                f"The records of {path.name} are in the array under {key!r}; "
                f"set {options.records_key_setting} to {key}."
            )
        text_columns = [field.name for field in source.schema if field.type == pa.string()]
        converters = {
            name: ColumnConverter(create_date_parsers(date_order), exact=True)
            for name in text_columns
        }
        return _infer_and_spool(source.read_batches, source.schema, converters, spool_path)
    except RecursionError:
        raise ParseError("its values are nested too deeply") from None
    except UnicodeEncodeError:
        raise ParseError("a string has an unpaired \\u escape") from None


def _find_records_key(fields: Iterable[pa.Field], expected: list[str]) -> str | None:
    """Return the path of an array of objects that has `expected` keys, if `fields` has none."""
    if score_header([member.name for member in fields], expected)[0]:
        return None
    for member in fields:
        if pa.types.is_struct(member.type) and (key := _find_records_key(member.type, expected)):
            return f"{member.name}.{key}"
        is_table = pa.types.is_list(member.type) and pa.types.is_struct(member.type.value_type)
        if is_table and score_header([child.name for child in member.type.value_type], expected)[0]:
            return member.name
    return None


def _infer_and_spool(
    read_batches: Callable[[], Iterable[pa.RecordBatch]],
    schema: pa.Schema,
    converters: dict[str, ColumnConverter],
    spool_path: Path,
    preprocess: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
) -> TypedTable:
    """Convert and spool the batches. Restarts if a value contradicts a column's inferred type."""

    def convert_batch(batch: pa.RecordBatch) -> list[pa.Array]:
        pairs = zip(schema.names, preprocess(batch).columns, strict=True)
        return [
            converters[name].convert(values) if name in converters else values
            for name, values in pairs
        ]

    def get_inferred_schema() -> pa.Schema:
        return pa.schema(
            f.with_type(converters[f.name].type) if f.name in converters else f for f in schema
        )

    def get_inference_states() -> list[tuple[int, bool]]:
        return [converter.inference_state for converter in converters.values()]

    for batch in islice(read_batches(), 1):  # infer the initial types
        convert_batch(batch)
    while True:
        initial_states, inferred_schema = get_inference_states(), get_inferred_schema()
        converted = map_in_threads(convert_batch, read_batches(), thread_count=1)
        batches = (
            pa.record_batch(c, schema=inferred_schema)
            for c in converted
            if get_inference_states() == initial_states
        )
        table = _spool_batches(batches, inferred_schema, spool_path)
        if get_inference_states() == initial_states:
            column_errors = {
                name: converter.describe_ambiguity(name)
                for name, converter in converters.items()
                if converter.ambiguous_value
            }
            return replace(table, _column_errors=column_errors)


def _spool_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> TypedTable:
    row_count = 0
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            row_count += len(batch)

    def scan_columns(names: list[str]) -> Batches:
        options = pa.ipc.IpcReadOptions(included_fields=sorted(map(schema.names.index, names)))
        with pa.OSFile(str(path)) as file:
            reader = pa.ipc.open_file(file, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))

    return TypedTable(schema, row_count, scan_columns)


def _select_columns(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    return pa.record_batch([batch[n] for n in names], schema=pa.schema(map(batch.field, names)))


def _make_names_unique(headers: Sequence[str]) -> list[str]:
    names: list[str] = []
    for number, header in enumerate(headers, 1):
        name = header or f"column_{number}"
        while name in names:
            name += f"_{number}"
        names.append(name)
    return names
