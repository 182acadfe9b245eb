"""Writes Arrow batches as gzipped TFRecords of tf.train.Example, for stock TFX components.

The protobuf messages are encoded column by column, and each distinct value is encoded once.
"""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal import igzip

from ..core import examples as layout
from ..core.errors import DataError
from ..core.tabular.dictionary_arrays import to_numpy

_BATCH_ROWS = 1 << 15
# A gzipped file cannot be split, so the number of files limits Beam's parallelism.
BATCHES_PER_FILE = 32
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3  # the fields of tf.train.Feature
_CHECKSUM_MASK = np.uint32(0xA282EAD8)


def write_tf_examples(directory: Path) -> None:
    """Convert the train and eval Parquet splits in `directory` to `Split-<name>/`."""
    for source, target in zip(
        (layout.TRAIN, layout.EVAL), layout.TFX_SPLIT_DIRECTORIES, strict=True
    ):
        files = [pq.ParquetFile(path) for path in sorted((directory / source).glob("*.parquet"))]
        batches = (batch for file in files for batch in file.iter_batches(_BATCH_ROWS))
        write_records(batches, directory / target)


def write_records(batches: Iterable[pa.RecordBatch], directory: Path) -> None:
    """Without batches there is no directory, since TFX fails on a split that has no files."""
    for shard, indexed_batches in groupby(
        enumerate(batches), lambda pair: pair[0] // BATCHES_PER_FILE
    ):
        directory.mkdir(parents=True, exist_ok=True)
        with igzip.open(directory / f"data_tfrecord-{shard:05d}.gz", "wb", compresslevel=1) as file:
            for _, batch in indexed_batches:
                file.write(_frame_records(_encode_examples(batch)))


def _encode_examples(batch: pa.RecordBatch) -> pa.BinaryArray:
    encoded_columns = map(_encode_column, batch.schema.names, batch.columns)
    return _encode_field(1, _concatenate(*encoded_columns))


def _encode_column(name: str, column: pa.Array) -> pa.BinaryArray:
    """Each row's entry in the map of features. A null has none."""
    key = _encode_field(1, pa.array([name], pa.binary()))[0]

    def encode_entries(features: pa.BinaryArray) -> pa.BinaryArray:
        return _encode_field(1, _concatenate(key, _encode_field(2, features)))

    try:
        if pa.types.is_list(column.type):
            return pc.if_else(column.is_valid(), encode_entries(_encode_lists(column)), b"")
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        field_number, values = _encode_values(encoded.dictionary)
    except pa.ArrowNotImplementedError:
        raise DataError(
            f"A tf.Example cannot hold the column {name} of type {column.type}; flatten it, or "
            "name it in transform.drop_columns."
        ) from None
    return (
        encode_entries(_encode_field(field_number, _encode_field(1, values)))
        .take(encoded.indices)
        .fill_null(b"")
    )


def _encode_lists(lists: pa.ListArray) -> pa.BinaryArray:
    """Encode each list as a tf.train.Feature. Null elements are omitted."""
    elements = lists.flatten()
    rows = to_numpy(pc.list_parent_indices(lists).filter(elements.is_valid()))
    offsets = np.searchsorted(rows, np.arange(len(lists) + 1)).astype(np.int32)
    field_number, values = _encode_values(elements.drop_null())

    def join_by_row(chunks: pa.BinaryArray) -> pa.BinaryArray:
        return pc.binary_join(pa.ListArray.from_arrays(offsets, chunks), b"")

    # Each string is a separate field, while numbers are packed into one.
    is_text = field_number == _BYTES_LIST
    return _encode_field(
        field_number,
        join_by_row(_encode_field(1, values)) if is_text else _encode_field(1, join_by_row(values)),
    )


def _encode_values(values: pa.Array) -> tuple[int, pa.BinaryArray]:
    """Returns the field number in tf.train.Feature, and the encoding of each value."""
    data_type = values.type
    if pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        return _FLOAT_LIST, _encode_fixed_width(to_numpy(values.cast(pa.float32())))
    if (
        pa.types.is_integer(data_type)
        or pa.types.is_boolean(data_type)
        or pa.types.is_timestamp(data_type)
    ):
        return _INT64_LIST, _encode_varints(values)
    text = values if pa.types.is_binary(data_type) else values.cast(pa.string())
    return _BYTES_LIST, text.cast(pa.binary())


def _encode_field(field_number: int, contents: pa.BinaryArray) -> pa.BinaryArray:
    """A length-delimited protobuf field: a message, a string or a packed list."""
    return _concatenate(
        bytes([field_number << 3 | 2]), _encode_varints(pc.binary_length(contents)), contents
    )


def _encode_varints(integers: pa.Array) -> pa.BinaryArray:
    """Base-128 varints: 7 bits per byte, least significant first, with a continuation bit."""
    bits = to_numpy(integers.cast(pa.int64(), safe=False)).view(np.uint64)
    width = max(int(bits.max(initial=0)).bit_length(), 1)
    shifted = bits[:, None] >> np.arange(0, width, 7, dtype=np.uint64)
    byte_mask = shifted > 0
    byte_mask[:, 0] = True
    data = shifted.astype(np.uint8) | (shifted > 0x7F).astype(np.uint8) << 7
    return _to_binary_array(data[byte_mask], byte_mask.sum(axis=1))


def _frame_records(records: pa.BinaryArray) -> pa.Buffer:
    """TFRecord's framing: length, its checksum, the record, its checksum."""
    lengths = _encode_fixed_width(to_numpy(pc.binary_length(records)).astype("<u8"))
    framed = _concatenate(
        lengths, _compute_checksums(lengths), records, _compute_checksums(records)
    )
    return framed.buffers()[2][: pc.sum(pc.binary_length(framed)).as_py()]


def _compute_checksums(values: pa.BinaryArray) -> pa.BinaryArray:
    checksums = np.fromiter(map(google_crc32c.value, to_numpy(values)), np.uint32, len(values))
    return _encode_fixed_width((checksums >> 15 | checksums << 17) + _CHECKSUM_MASK)


def _encode_fixed_width(numbers: np.ndarray) -> pa.BinaryArray:
    return _to_binary_array(numbers, np.full(len(numbers), numbers.itemsize))


def _to_binary_array(data: np.ndarray, lengths: np.ndarray) -> pa.BinaryArray:
    offsets = np.insert(lengths, 0, 0).cumsum(dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def _concatenate(*chunks: pa.BinaryArray | pa.BinaryScalar | bytes) -> pa.BinaryArray:
    return pc.binary_join_element_wise(*chunks, b"")
