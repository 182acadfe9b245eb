"""Operations on dictionary-encoded columns, which process each distinct value once."""

from collections.abc import Callable
from itertools import repeat

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_digest

from ..hashing import mix_bits

ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())


def to_numpy(values: pa.Array) -> np.ndarray:
    """Convert `values`. Text becomes an object array, far faster than with `to_pylist`."""
    # pyarrow 11 tries to import pandas on every conversion, which often dominates its cost.
    if len(values) and not values.null_count:
        if pa.types.is_boolean(values.type):
            return to_numpy(values.cast(pa.uint8())).view(bool)
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            return _view_numbers(values)
    return values.to_numpy(zero_copy_only=False)


def _view_numbers(values: pa.Array) -> np.ndarray:
    """The data buffer of `values`, which is arbitrary where they are null."""
    dtype, end = values.type.to_pandas_dtype(), values.offset + len(values)
    return np.frombuffer(values.buffers()[1], dtype, end)[values.offset :]


def get_bytes(texts: pa.Array) -> tuple[bytes, np.ndarray]:
    """The concatenated bytes of `texts`, and the `len(texts) + 1` offsets into them."""
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[texts.offset :][: len(texts) + 1]
    return data_buffer[offsets[0] : offsets[-1]].to_pybytes(), offsets - offsets[0]


def get_dictionary_indices(column: pa.DictionaryArray) -> np.ndarray:
    """Return each row's dictionary index, and `len(column.dictionary)` for a null row."""
    indices = column.indices
    if not column.null_count:
        return to_numpy(indices)
    # Twice as fast as `fill_null`.
    is_valid = to_numpy(indices.is_valid())
    return np.where(is_valid, _view_numbers(indices), len(column.dictionary))


def expand_to_rows(
    column: pa.DictionaryArray, distinct_results: np.ndarray, null_value: object
) -> np.ndarray:
    """Map `distinct_results`, one per dictionary value, to rows. Null rows get `null_value`."""
    results = np.append(distinct_results, np.array([null_value], distinct_results.dtype))
    return results.take(get_dictionary_indices(column), axis=0)


def wrap_as_dictionary(texts: pa.StringArray) -> pa.DictionaryArray:
    """Like `dictionary_encode` without deduplication, for `texts` that are mostly distinct."""
    present = to_numpy(texts.is_valid())
    indices = pa.array(np.cumsum(present, dtype=np.int32) - 1, mask=~present)
    return pa.DictionaryArray.from_arrays(indices, texts.drop_null(), safe=False)


def map_distinct(
    column: pa.DictionaryArray, function: Callable[[pa.Array], pa.Array]
) -> pa.DictionaryArray:
    return function(column.dictionary).dictionary_encode().take(column.indices)


def compact_dictionary(column: pa.Array) -> pa.Array:
    """Drop dictionary values that no row references, which Parquet would otherwise store."""
    if not pa.types.is_dictionary(column.type):
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), column.type)
    used = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        used.indices, column.dictionary.take(used.dictionary), safe=False
    )


def filter_batch(batch: pa.RecordBatch, keep_mask: np.ndarray) -> pa.RecordBatch:
    """Select the rows of `keep_mask`, and remove other rows' values from the dictionaries."""
    if keep_mask.all():
        return batch
    selected = batch.filter(pa.array(keep_mask))
    return pa.record_batch(
        [compact_dictionary(column) for column in selected.columns], schema=batch.schema
    )


def hash_texts(texts: pa.Array, seed: int = 0) -> np.ndarray:
    """Return a uint64 for each text, and 0 for null. Stable across machines and releases."""
    if texts.null_count:
        return hash_texts(texts.fill_null(""), seed) * to_numpy(texts.is_valid())
    encoded = to_numpy(texts.view(pa.binary())).tolist()
    hashes = b"".join(map(xxh3_64_digest, encoded, repeat(seed)))
    return np.frombuffer(hashes, ">u8").astype(np.uint64)


def hash_numbers(numbers: pa.Array, seed: int = 0) -> np.ndarray:
    """Like `hash_texts`, for booleans and 64-bit values."""
    values_64 = numbers.cast(pa.int64()) if pa.types.is_boolean(numbers.type) else numbers
    bits = to_numpy(values_64.view(pa.uint64()).fill_null(0)) + np.uint64(seed | 1)
    return mix_bits(bits) * to_numpy(numbers.is_valid())
