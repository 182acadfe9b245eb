"""Mergeable event statistics, whose size is independent of the number of events."""

from collections import Counter
from collections.abc import Collection, Iterable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core import storage, uris
from ...core.event_types import EventType, encode_event_types
from ...core.events import DERIVED_FIELDS
from ...core.tabular.dictionary_arrays import (
    ENCODED_TEXT,
    get_dictionary_indices,
    hash_texts,
    to_numpy,
)
from ...warehouse.shards import count_rows_by_source

# Comparisons, impressions and clicks on recommendations need no field. Among a source's presence
# counts, this key has their number, and as a prefix of a field's name, those that have the field.
EXEMPT_EVENTS_KEY = "(exempt events)"
_FILE_NAME = "statistics.json"
# A k-minimum-values sketch counts distinct values: exactly below k, and within about 3% above.
_SKETCH_SIZE = 1024
# Value counts are exact for a field with at most this many distinct values, else lower bounds.
TOP_VALUES = 256


class NumericStatistics(msgspec.Struct, rename={"zero_count": "zeros"}):
    minimum: float
    maximum: float
    total: float
    total_of_squares: float
    zero_count: int


class FieldStatistics(
    msgspec.Struct,
    omit_defaults=True,
    rename={"present_count": "present", "numeric": "numbers", "top_counts": "top"},
):
    present_count: int = 0
    numeric: NumericStatistics | None = None
    sketch: bytes = b""
    top_counts: dict[str, int] = {}
    total_length: int = 0

    @property
    def distinct_count(self) -> int:
        hashes = np.frombuffer(self.sketch, np.uint64)
        if len(hashes) < _SKETCH_SIZE:
            return len(hashes)
        return round((_SKETCH_SIZE - 1) * 2**64 / int(hashes[-1]))


class Statistics(msgspec.Struct, rename={"row_count": "rows"}):
    row_count: int = 0
    fields: dict[str, FieldStatistics] = {}
    present_by_source: dict[str, dict[str, int]] = {}

    @classmethod
    def read(cls, artifact_uri: str) -> "Statistics":
        return storage.read_json(uris.join(artifact_uri, _FILE_NAME), cls)

    def write(self, artifact_uri: str) -> None:
        storage.write_bytes(uris.join(artifact_uri, _FILE_NAME), msgspec.json.encode(self))


def compute_statistics(batch: pa.RecordBatch, unlisted_columns: Collection[str]) -> Statistics:
    """Omits the top values of `unlisted_columns`, which would otherwise survive an erasure."""
    statistics = Statistics(len(batch))
    row_counts = count_rows_by_source(batch)
    statistics.present_by_source = {source: {} for source in row_counts}
    is_exempt = _mark_exempt_events(batch)
    has_exempt_events = is_exempt.any()

    def store_counts(key: str, mask: np.ndarray | None) -> None:
        counts = row_counts if mask is None else count_rows_by_source(batch, mask)
        for source, count in counts.items():
            statistics.present_by_source[source][key] = count

    if has_exempt_events:
        store_counts(EXEMPT_EVENTS_KEY, is_exempt)
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name in DERIVED_FIELDS:
            continue
        statistics.fields[name] = _compute_field_statistics(
            column, include_values=name not in unlisted_columns
        )
        is_present = to_numpy(column.is_valid()) if column.null_count else None
        store_counts(name, is_present)
        if has_exempt_events:
            store_counts(
                EXEMPT_EVENTS_KEY + name,
                is_exempt if is_present is None else is_exempt & is_present,
            )
    return statistics


def _mark_exempt_events(batch: pa.RecordBatch) -> np.ndarray:
    is_exempt = np.zeros(len(batch), bool)
    if "eventType" in batch.schema.names:
        is_exempt |= encode_event_types(batch["eventType"]) >= EventType.COMPARE
    if "recommendationId" in batch.schema.names:
        is_exempt |= to_numpy(batch["recommendationId"].is_valid())
    return is_exempt


def _compute_field_statistics(column: pa.Array, include_values: bool) -> FieldStatistics:
    field = FieldStatistics(len(column) - column.null_count)
    if not field.present_count or pa.types.is_temporal(column.type):
        return field
    if column.type != ENCODED_TEXT:
        values = to_numpy(column.drop_null()).astype(np.float64)
        field.numeric = NumericStatistics(
            minimum=float(values.min()),
            maximum=float(values.max()),
            total=float(values.sum()),
            total_of_squares=float(np.square(values).sum()),
            zero_count=int((values == 0).sum()),
        )
        return field
    distinct_values = column.dictionary
    counts = np.bincount(get_dictionary_indices(column), minlength=len(distinct_values))[
        : len(distinct_values)
    ]
    field.sketch = _build_sketch(hash_texts(distinct_values)[counts > 0])
    field.total_length = int(counts @ to_numpy(pc.binary_length(distinct_values)))
    if include_values:
        top_indices = np.argsort(-counts)[: min(TOP_VALUES, np.count_nonzero(counts))]
        field.top_counts = dict(
            zip(
                to_numpy(distinct_values.take(top_indices)),
                counts[top_indices].tolist(),
                strict=True,
            )
        )
    return field


def merge_statistics(partials: Iterable[Statistics]) -> Statistics:
    merged = Statistics()
    for partial in partials:
        merged.row_count += partial.row_count
        for name, field in partial.fields.items():
            merged.fields[name] = _merge_fields(merged.fields.get(name, FieldStatistics()), field)
        for source, presence_counts in partial.present_by_source.items():
            previous_counts = merged.present_by_source.get(source)
            merged.present_by_source[source] = (
                dict(Counter(previous_counts) + Counter(presence_counts))
                if previous_counts
                else presence_counts
            )
    return merged


def _merge_fields(first: FieldStatistics, second: FieldStatistics) -> FieldStatistics:
    numeric = first.numeric or second.numeric
    if (first_numeric := first.numeric) and (second_numeric := second.numeric):
        numeric = NumericStatistics(
            min(first_numeric.minimum, second_numeric.minimum),
            max(first_numeric.maximum, second_numeric.maximum),
            first_numeric.total + second_numeric.total,
            first_numeric.total_of_squares + second_numeric.total_of_squares,
            first_numeric.zero_count + second_numeric.zero_count,
        )
    return FieldStatistics(
        present_count=first.present_count + second.present_count,
        numeric=numeric,
        sketch=_build_sketch(np.frombuffer(first.sketch + second.sketch, np.uint64)),
        top_counts=dict(
            (Counter(first.top_counts) + Counter(second.top_counts)).most_common(TOP_VALUES)
        ),
        total_length=first.total_length + second.total_length,
    )


def _build_sketch(hashes: np.ndarray) -> bytes:
    if len(hashes) > 2 * _SKETCH_SIZE:  # from a single column, so already distinct
        hashes = np.partition(hashes, _SKETCH_SIZE)[:_SKETCH_SIZE]
    return np.unique(hashes)[:_SKETCH_SIZE].tobytes()
