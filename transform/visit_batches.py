"""Reads chosen visits, with their events, from the spans.

A visit is a run of one day's events that have the same account, session and address. A span
depends on no other day: its ids are hashes, and its texts are in dictionaries of its own.

| Arrays of a span                              | Entries                                        |
|-----------------------------------------------|------------------------------------------------|
| The fields of VisitIds, `account_codes`       | Visits; those of a session are in time order   |
| `event_offsets`                               | Visits + 1, into `events`                      |
| `events`                                      | The bytes of EVENT_DTYPE records               |
| `item_ids`, `item_hashes`, `attribute_masks`  | Items, sorted by id                            |
| `attributes`                                  | The bytes of a Parquet file, one row per item  |
| `search_texts`, `query_hashes`                | Distinct searches                              |
| `applications`, `account_ids`                 | Distinct JSON objects; distinct accounts       |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..core.array_file import ArrayFile
from ..core.arrays import concatenate_ranges, counts_to_offsets
from ..core.concurrency import map_in_threads
from .encoded_ids import NULL_CODE
from .identities import Identities
from .span_store import Span, SpanStore, StoredFile

# One record for each event, so that a visit is read from one location in the file.
EVENT_DTYPE = np.dtype(
    [
        ("id", np.int64),
        ("time", np.int64),  # microseconds since 1970
        ("log_position", np.int64),  # the log's rank and the line number; NULL_CODE if unknown
        ("item_codes", np.int32, 2),  # the original item and the related item
        ("search_code", np.int32),
        ("application_code", np.int32),
        ("type", np.int8),
        ("is_recommended", np.bool_),
    ]
)
_TEXT_FIELDS = ("account_ids", "search_texts", "applications")


@dataclass(frozen=True)
class VisitBatch:
    """The first four fields have one entry per visit, and the others one per event."""

    visitors: np.ndarray
    people: np.ndarray
    account_ids: pa.Array  # null for a visit that was not signed in
    event_counts: np.ndarray
    event_bytes: np.ndarray
    item_hashes: np.ndarray  # two per event; 0 for none
    query_hashes: np.ndarray
    search_texts: pa.Array
    applications: pa.Array

    @classmethod
    def concatenate(cls, batches: Sequence["VisitBatch"]) -> "VisitBatch":
        def concatenate_field(name: str) -> np.ndarray | pa.Array:
            arrays = [getattr(batch, name) for batch in batches]
            if name in _TEXT_FIELDS:
                return pa.concat_arrays([pa.array([], pa.large_string()), *arrays])
            return np.concatenate(arrays or [np.empty(0, np.int64)])

        return cls(*(concatenate_field(field.name) for field in fields(cls)))

    @classmethod
    def load(cls, file: ArrayFile) -> "VisitBatch":
        names = [field.name for field in fields(cls)]
        return cls(*(file.get_arrow(n) if n in _TEXT_FIELDS else file[n] for n in names))

    def get_event_column(self, name: str) -> np.ndarray:
        return np.ascontiguousarray(self.event_bytes.view(np.uint8).view(EVENT_DTYPE)[name])


@dataclass(frozen=True)
class VisitSelection:
    """Some of the visits of `spans`, which are numbered consecutively across the spans."""

    spans: Sequence[Span]
    rows: np.ndarray  # ascending
    identities: Identities  # of `rows`

    @classmethod
    def from_mask(
        cls, spans: Sequence[Span], identities: Identities, mask: np.ndarray
    ) -> "VisitSelection":
        rows = np.flatnonzero(mask)
        return cls(spans, rows, identities.select_rows(rows))

    def estimate_event_count(self) -> int:
        visit_count = max(sum(span.visit_count for span in self.spans), 1)
        return len(self.rows) * sum(span.event_count for span in self.spans) // visit_count

    def select_rows(self, rows: np.ndarray | slice) -> "VisitSelection":
        return replace(self, rows=self.rows[rows], identities=self.identities.select_rows(rows))

    def iterate_spans(self) -> Iterator[tuple[StoredFile, np.ndarray, Identities]]:
        """Yield the file of each span that has selected visits, and their rows in it."""
        offsets = get_visit_offsets(self.spans)
        ranges = pairwise(self.rows.searchsorted(offsets).tolist())
        for span, offset, (start, end) in zip(self.spans, offsets, ranges, strict=False):
            if start < end:
                selected = self.select_rows(slice(start, end))
                yield span.file, selected.rows - offset, selected.identities

    def read_visits(self, store: SpanStore) -> VisitBatch:
        def read_span(selected: tuple[StoredFile, np.ndarray, Identities]) -> VisitBatch:
            return read_span_visits(store.open_file(selected[0]), *selected[1:])

        return VisitBatch.concatenate(list(map_in_threads(read_span, self.iterate_spans())))


def get_visit_offsets(spans: Sequence[Span]) -> np.ndarray:
    return counts_to_offsets(np.array([span.visit_count for span in spans], np.int64))


def read_span_visits(span: ArrayFile, rows: np.ndarray, identities: Identities) -> VisitBatch:
    def decode_texts(name: str, codes: np.ndarray) -> pa.Array:
        return span.get_arrow(name).take(pa.array(codes, mask=codes == NULL_CODE))

    def decode_hashes(name: str, codes: np.ndarray) -> np.ndarray:
        hashes = span[name]
        return hashes.take(codes) * (codes != NULL_CODE) if len(hashes) else np.int64(0) * codes

    offsets = span["event_offsets"]
    starts, ends = offsets[rows], offsets[rows + 1]
    records = span["events"].reshape(-1, EVENT_DTYPE.itemsize)
    event_bytes = records.take(concatenate_ranges(starts, ends), axis=0).ravel()
    events = event_bytes.view(EVENT_DTYPE)
    search_codes = events["search_code"].copy()
    return VisitBatch(
        *identities,
        decode_texts("account_ids", span["account_codes"][rows]),
        ends - starts,
        event_bytes,
        decode_hashes("item_hashes", events["item_codes"].ravel()).astype(np.int64, copy=False),
        decode_hashes("query_hashes", search_codes).astype(np.int64, copy=False),
        decode_texts("search_texts", search_codes),
        decode_texts("applications", events["application_code"].copy()),
    )
