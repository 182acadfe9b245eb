"""Parquet files of de-identified events."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core import storage, uris
from ..core.arrays import mark_run_starts
from ..core.checksums import hash_bytes
from ..core.digest import compute_digest
from ..core.events import DERIVED_FIELDS, get_stored_type
from ..core.tabular.dictionary_arrays import (
    ENCODED_TEXT,
    filter_batch,
    get_dictionary_indices,
    to_numpy,
)
from .manifest import Shard

_HIGH_CARDINALITY_COLUMNS = ("eventId", "timestamp", "time", "sourceLine")


def split_by_day(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    days = to_numpy(batch["date"].view(pa.int32()))
    for day in np.unique(days[mark_run_starts(days)]):
        yield filter_batch(batch, days == day)


def write_shard(
    batch: pa.RecordBatch, root: str, path: str, *, is_duplicate: bool = False
) -> Shard:
    """Write `batch`, one day's events with no unused dictionary values, to `root`/`path`."""
    pq.write_table(
        pa.Table.from_batches([batch]),
        stream := pa.BufferOutputStream(),
        compression="zstd",
        write_statistics=["date", "timestamp"],
        use_dictionary=[
            name for name in batch.schema.names if name not in _HIGH_CARDINALITY_COLUMNS
        ],
        dictionary_pagesize_limit=1 << 30,
        store_schema=False,  # so that other readers get strings, not dictionary arrays
    )
    content = stream.getvalue().to_pybytes()
    storage.write_bytes(uris.join(root, path), content)
    return Shard(
        path=path,
        day=batch["date"][0].as_py().isoformat(),
        row_counts=count_rows_by_source(batch),
        checksum=int(to_numpy(batch["eventId"]).sum()),
        is_duplicate=is_duplicate,
        schema_hash=compute_digest(batch.schema.names),
        content_hash=hash_bytes(content),
    )


def read_shard(uri: str, columns: Sequence[str] | None = None) -> pa.RecordBatch:
    """Read `columns`, omitting those that the file lacks. Strings are dictionary-encoded."""
    with storage.open_reader(uri) as file:
        metadata = pq.read_metadata(file)
        shard = pq.ParquetFile(file, metadata=metadata, read_dictionary=metadata.schema.names)
        return shard.read(columns, use_threads=False).combine_chunks().to_batches()[0]


def concatenate_rows(
    selections: Sequence[tuple[pa.RecordBatch, np.ndarray]], columns: Sequence[str]
) -> pa.RecordBatch:
    """Concatenate `columns` of the rows that each (batch, mask) selects; missing ones are null."""
    batches = [batch if mask.all() else batch.filter(pa.array(mask)) for batch, mask in selections]
    arrays = {}
    for name in columns:
        data_type = DERIVED_FIELDS.get(name) or get_stored_type(name)
        data_type = ENCODED_TEXT if data_type == pa.string() else data_type
        chunks = [
            batch[name] if name in batch.schema.names else pa.nulls(len(batch), data_type)
            for batch in batches
        ]
        arrays[name] = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    return pa.RecordBatch.from_pydict(arrays)


def count_rows_by_source(batch: pa.RecordBatch, mask: np.ndarray | None = None) -> dict[str, int]:
    """Count the rows of `batch` by source id; only those in `mask`, if provided."""
    sources = batch["sourceId"]
    source_indices = get_dictionary_indices(sources)
    # A log's rows are usually contiguous, so there are few runs to count.
    starts = np.flatnonzero(mark_run_starts(source_indices))
    if mask is None:
        run_counts = np.diff(starts, append=len(source_indices))
    else:
        run_counts = np.array([np.count_nonzero(run) for run in np.split(mask, starts)[1:]])
    counts = np.bincount(source_indices[starts], run_counts)
    source_ids = to_numpy(sources.dictionary)
    return {source_ids[index]: int(counts[index]) for index in np.flatnonzero(counts)}
