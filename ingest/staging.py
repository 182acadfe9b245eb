"""The files in which ExampleGen passes batches of raw events to Deidentify."""

from collections.abc import Iterator

import pyarrow as pa

from ..core import storage
from ..core.tabular.dictionary_arrays import ENCODED_TEXT


def write_staged_batch(batch: pa.RecordBatch, uri: str) -> None:
    """A text column that the logs lack is written with the null type, which takes no space."""
    columns = [
        pa.nulls(len(batch))
        if column.type == ENCODED_TEXT and column.null_count == len(batch)
        else column
        for column in batch.columns
    ]
    batch = pa.record_batch(columns, names=batch.schema.names)
    with (
        storage.open_writer(uri, durable=False) as file,
        pa.ipc.new_stream(file, batch.schema) as stream,
    ):
        stream.write_batch(batch)


def read_staged_batches(uri: str) -> Iterator[pa.RecordBatch]:
    for batch in pa.ipc.open_stream(storage.read_bytes(uri)):
        null_text = pa.nulls(len(batch), ENCODED_TEXT)
        columns = [null_text if column.type == pa.null() else column for column in batch.columns]
        yield pa.record_batch(columns, names=batch.schema.names)
