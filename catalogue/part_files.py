"""The Parquet files of a catalogue's active and withdrawn parts."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core.arrays import counts_to_offsets
from ..core.concurrency import map_in_threads
from ..core.tabular.value_parsing import parse_numbers
from .columns import (
    ID_COLUMN,
    NUMBER_COLUMN,
    OPTIONAL_COLUMNS,
    PARAMETERS_COLUMN,
    list_extra_columns,
)
from .parameter_text import clean_objects, flatten_objects
from .string_index import ROW_MASK, hash_strings

BATCH_SIZE = 1 << 17


def write_parts(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    mostly_distinct = (ID_COLUMN, NUMBER_COLUMN, PARAMETERS_COLUMN)
    dictionary_columns = [name for name in schema.names if name not in mostly_distinct]
    with pq.ParquetWriter(
        file, schema, compression="zstd", use_dictionary=dictionary_columns, write_statistics=False
    ) as writer:
        # In another thread, so that the next table is produced meanwhile.
        write_table = partial(writer.write_table, row_group_size=BATCH_SIZE)
        list(map_in_threads(write_table, tables, thread_count=1))


def merge_schemas(current: pa.Schema, previous: pa.Schema) -> pa.Schema:
    """`current`, and the optional columns that only withdrawn parts with `previous` still have."""
    names = [n for n in OPTIONAL_COLUMNS if n in previous.names and n not in current.names]
    return pa.schema([*current, *(pa.field(name, pa.string()) for name in names)])


def conform_column(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    """The column `field`: null if `batch` lacks it, or has text where a number belongs."""
    if field.name not in batch.schema.names:
        return pa.nulls(len(batch), field.type)
    column = batch[field.name]
    if column.type == pa.string() and field.type == pa.float64():
        return parse_numbers(column)
    return column.cast(field.type)


def _argsort_hashes(hashes: np.ndarray) -> np.ndarray:
    """Sorting packed (high bits, row) keys, then the few ties, is faster than `np.argsort`."""
    keys = hashes & ~np.uint64(ROW_MASK) | np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    order = keys.astype(np.uint32)
    return order[np.argsort(hashes[order], kind="stable")]


class PartFiles:
    """The rows of `active_file`, followed by those of `withdrawn_file`, by column."""

    def __init__(self, active_file: Path, withdrawn_file: Path | None = None) -> None:
        self.active_file, self.withdrawn_file = active_file, withdrawn_file
        self._files = [file for file in (active_file, withdrawn_file) if file]
        self.active_count = pq.read_metadata(active_file).num_rows
        self.count = sum(pq.read_metadata(file).num_rows for file in self._files)
        self.schema = merge_schemas(pq.read_schema(active_file), pq.read_schema(self._files[-1]))
        self.extra_columns = list_extra_columns(self.schema)

    @cached_property
    def order(self) -> np.ndarray:
        """int32 [count]: store row i is row `order[i]`. Each of the two files is sorted by hash."""
        hashes = hash_strings(self.read_column(ID_COLUMN))
        active, withdrawn = map(_argsort_hashes, np.split(hashes, [self.active_count]))
        return np.append(active, withdrawn + self.active_count).astype(np.int32)

    def read_column(self, name: str) -> pa.ChunkedArray:
        field = self.schema.field(name)
        return pa.chunked_array(list(self._read_chunks(field)), field.type)

    def read_parameters(self) -> pa.DictionaryArray:
        """Each part's parameters as a flat JSON object, or null, in store row order."""
        # Deduplicating each chunk first keeps the repeated text of all rows out of memory.
        chunks = [
            clean_objects(chunk)[0].dictionary_encode()
            for chunk in self._read_chunks(pa.field(PARAMETERS_COLUMN, pa.string()))
        ]
        offsets = counts_to_offsets(np.array([len(chunk.dictionary) for chunk in chunks]))
        positions = pa.concat_arrays(
            [
                pc.add(chunk.indices, offset)
                for chunk, offset in zip(chunks, offsets.tolist(), strict=False)
            ]
        )
        values = pa.chunked_array([chunk.dictionary.cast(pa.large_string()) for chunk in chunks])
        encoded = values.dictionary_encode()
        del chunks, values
        if not len(encoded):
            return pa.DictionaryArray.from_arrays(
                pa.nulls(self.count, pa.int32()), pa.array([], pa.large_string())
            )
        codes = pa.concat_arrays([chunk.indices for chunk in encoded.chunks])
        return pa.DictionaryArray.from_arrays(
            codes.take(positions.take(self.order)), flatten_objects(encoded.chunk(0).dictionary)
        )

    def _read_chunks(self, field: pa.Field) -> Iterator[pa.Array]:
        for file in map(pq.ParquetFile, self._files):
            if field.name not in file.schema_arrow.names:
                yield pa.nulls(file.metadata.num_rows, field.type)
                continue
            for batch in file.iter_batches(BATCH_SIZE, columns=[field.name]):
                yield conform_column(batch, field)
