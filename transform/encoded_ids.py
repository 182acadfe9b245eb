"""Text values as int32 codes: encoded for each batch, and then merged into one dictionary."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.tabular.dictionary_arrays import expand_to_rows, get_dictionary_indices, to_numpy

NULL_CODE = -1


class EncodedIds(NamedTuple):
    codes: np.ndarray  # int32 indices into `values`, or NULL_CODE
    values: pa.Array


def encode_used_values(column: pa.DictionaryArray, rows: np.ndarray | None = None) -> EncodedIds:
    """Encode `column`, or its `rows`, with a dictionary of only the values that occur there."""
    indices = get_dictionary_indices(column)
    is_used = np.zeros(len(column.dictionary) + 1, bool)  # nulls index the extra entry
    is_used[indices if rows is None else indices[rows]] = True
    is_used = is_used[:-1]
    codes = expand_to_rows(column, np.cumsum(is_used, dtype=np.int32) - 1, NULL_CODE)
    return EncodedIds(
        codes if rows is None else codes[rows], column.dictionary.filter(pa.array(is_used))
    )


def merge_dictionaries(batches: Iterable[EncodedIds]) -> EncodedIds:
    """Concatenate `batches`, re-encoded with one sorted dictionary."""
    batch_codes, dictionaries = zip(*batches, strict=True)
    values = pa.concat_arrays([dictionary.cast(pa.large_string()) for dictionary in dictionaries])
    encoded = values.dictionary_encode()
    del values
    order = to_numpy(pc.sort_indices(encoded.dictionary))
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    mappings = np.split(ranks[to_numpy(encoded.indices)], np.cumsum(list(map(len, dictionaries))))
    merged_codes = [
        np.append(mapping, np.int32(NULL_CODE))[codes]
        for mapping, codes in zip(mappings, batch_codes, strict=False)
    ]
    return EncodedIds(np.concatenate(merged_codes), encoded.dictionary.take(order))
