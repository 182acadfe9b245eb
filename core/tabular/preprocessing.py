"""Column selection and train/test splitting, for Transform and `partrec prepare`."""

from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPLITS = ("train", "test", "unqualified")
TRAIN, TEST, UNQUALIFIED = range(len(SPLITS))
EXCLUDED_REASON = "unwanted"  # stored in examples.json


def nullify_empty_strings(values: pa.Array) -> pa.Array:
    is_dictionary = pa.types.is_dictionary(values.type)
    text = values.dictionary if is_dictionary else values
    if text.type not in (pa.string(), pa.large_string()):
        return values
    is_empty = pc.equal(pc.binary_length(text), 0)
    if not pc.any(is_empty).as_py():
        return values
    if not is_dictionary:
        return pc.if_else(is_empty, None, values)
    indices = pc.if_else(is_empty.take(values.indices), None, values.indices)
    return pa.DictionaryArray.from_arrays(indices, text, ordered=values.type.ordered)


def find_excluded_columns(names: Iterable[str], patterns: Collection[str]) -> dict[str, str]:
    """Return the drop reason of each name that matches a glob in `patterns`, ignoring case."""
    return {
        name: EXCLUDED_REASON
        for name in names
        if any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
    }


def count_present(batch: pa.RecordBatch) -> Counter[str]:
    """Count each column's values that are neither null nor empty text."""
    columns = zip(batch.schema.names, batch.columns, strict=True)
    return Counter(
        {name: len(values) - nullify_empty_strings(values).null_count for name, values in columns}
    )


def find_sparse_columns(
    names: Iterable[str], present_counts: Counter[str], row_count: int, max_missing_percent: float
) -> dict[str, str]:
    """Return the drop reason of each column with over `max_missing_percent` missing values."""
    return {
        name: f"{1 - present_counts[name] / row_count:.0%} missing"
        for name in names
        if 100 * (row_count - present_counts[name]) > max_missing_percent * row_count
    }


def allocate_test_rows(
    sizes: np.ndarray, percent: float, preceding_row_count: int = 0
) -> np.ndarray:
    """Return each group's test row count, which is `percent` of its size on average.

    The rounding remainder carries over to the next group, so small groups also contribute.
    """
    ends = preceding_row_count + np.concatenate([[0], np.cumsum(sizes)])
    return np.diff(np.floor(ends * percent / 100).astype(np.int64))


def split_groups(sizes: np.ndarray, test_rows: np.ndarray | int, min_rows: int) -> np.ndarray:
    """Return each row's split, int8 [sum(sizes)], for consecutive groups of `sizes` rows.

    The last `test_rows` of a group are TEST. A group with fewer than `min_rows` is UNQUALIFIED.
    """
    test_counts = np.minimum(test_rows, sizes)
    labels = np.tile(np.array([TRAIN, TEST], np.int8), (len(sizes), 1))
    labels[sizes < min_rows] = UNQUALIFIED
    return np.repeat(labels.ravel(), np.column_stack([sizes - test_counts, test_counts]).ravel())
