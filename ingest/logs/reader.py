"""Reads log files into Arrow batches of raw events, and counts every record and reject."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.events import DERIVED_FIELDS
from ...core.tabular.datetime_parsing import (
    DAY,
    MIN_TIMESTAMP,
    MINUTE,
    SECOND,
    UNKNOWN,
    convert_to_utc,
)
from ...core.tabular.dictionary_arrays import (
    ENCODED_TEXT,
    compact_dictionary,
    expand_to_rows,
    filter_batch,
    hash_numbers,
    hash_texts,
    to_numpy,
)
from ..load_manifest import FileCounters
from ..privacy.display_names import (
    find_ids,
    list_file_id_candidates,
    list_id_candidates,
    redact_field_name,
)
from .compression import UnreadableLogError
from .discovery import LogSource
from .field_mapping import FieldMapping
from .flatten import FlatBatch, Flattener, compute_hash_seed
from .formats.detection import LogDecoder
from .occurrences import OccurrenceCounter, add_occurrence
from .record_decoder import RawColumns
from .settings import LogSettings
from .timestamps import Resolution, infer_date_order, infer_resolution, parse_event_timestamps

NO_DATE = "no date that can be read"
FUTURE_DATE = "dated in the future"

BATCH_ROWS = 131_072
_BATCH_BYTES = 160 << 20
_MAX_CLOCK_SKEW = 2 * DAY
_MAX_TIMESTAMP = 8_000 * 365 * DAY  # within the range of datetime
# Reading stops once a file has more rejects than this and over 10 per decoded record.
_MIN_REJECTS_TO_ABORT = 1_000
_NOT_A_LOG = "it is not a JSON, CSV or Parquet log in UTF-8; convert it, or move it out of the logs"


@dataclass
class RawBatch:
    events: pa.RecordBatch | None
    counters: dict[str, FileCounters]  # by source id


@dataclass
class _PendingBatch:
    """Decoded records that are buffered for the next batch, which may span files."""

    raw_columns: list[RawColumns] = field(default_factory=list)
    lines: list[np.ndarray] = field(default_factory=list)
    source_lines: list[np.ndarray] = field(default_factory=list)
    record_counts: Counter[str] = field(default_factory=Counter)
    counters: dict[str, FileCounters] = field(default_factory=lambda: defaultdict(FileCounters))
    byte_count: int = 0


@dataclass(frozen=True)
class _FileRows:
    """The rows of one file in a batch."""

    source: str
    counters: FileCounters
    rows: slice


class LogReader:
    def __init__(
        self, sources: dict[str, LogSource], fields: FieldMapping, logs: LogSettings
    ) -> None:
        """`sources` maps source ids to the files to read."""
        self._sources = sources
        self._fields = fields
        self._logs = logs
        self._zone = logs.load_time_zone()
        self._flattener = Flattener(fields)
        self._date_orders: dict[str, str] = {}
        self._resolutions: dict[str, Resolution] = {}
        self._occurrence_counters: dict[str, OccurrenceCounter] = {}
        self._pending = _PendingBatch()

    def read_batches(self) -> Iterator[RawBatch]:
        for source in self._sources:
            try:
                yield from self._read_source(source)
            except (UnreadableLogError, OSError) as error:
                _record_failure(self._pending.counters[source], error)
        yield self._flush_batch()

    def _read_source(self, source: str) -> Iterator[RawBatch]:
        decoded_count = rejected_count = last_line = 0
        decoder = self._create_decoder(source)
        for records in decoder.decode_records(self._flattener.get_decoder()):
            pending = self._pending
            pending.raw_columns.append(records.raw_columns)
            pending.byte_count += sum(map(len, records.raw_columns.columns))
            pending.lines.append(records.lines)
            pending.source_lines.append(_make_increasing(records.lines, last_line))
            last_line = pending.source_lines[-1].max(initial=last_line)
            pending.record_counts[source] += len(records.lines)
            counters = pending.counters[source]
            counters.read_count += len(records.lines) + len(records.rejects)
            counters.rejects += records.rejects
            counters.suggested_records_key = decoder.suggested_records_key
            decoded_count += len(records.lines)
            rejected_count += len(records.rejects)
            if rejected_count > max(_MIN_REJECTS_TO_ABORT, 10 * decoded_count):
                counters.quarantine_reason = _NOT_A_LOG
                return
            if pending.record_counts.total() >= BATCH_ROWS or pending.byte_count >= _BATCH_BYTES:
                yield self._flush_batch()
        self._pending.counters[source].is_truncated = decoder.is_truncated

    def _create_decoder(self, source: str) -> LogDecoder:
        return LogDecoder(self._sources[source].uri, self._fields, self._logs.records_key)

    def _rescan_source(self, source: str, counters: FileCounters) -> Iterator[FlatBatch]:
        """Read `source` from its start, for inferences that must not depend on batch limits."""
        flattener = Flattener(self._fields)
        try:
            for records in self._create_decoder(source).decode_records(flattener.get_decoder()):
                if len(records.lines):
                    yield flattener.flatten_records([records.raw_columns])
        except (UnreadableLogError, OSError) as error:
            _record_failure(counters, error)

    def _flush_batch(self) -> RawBatch:
        pending, self._pending = self._pending, _PendingBatch()
        if not pending.record_counts.total():
            return RawBatch(None, dict(pending.counters))
        flat = self._flattener.flatten_records(pending.raw_columns)
        pending.raw_columns.clear()
        sources, counts = list(pending.record_counts), list(pending.record_counts.values())
        source_indices = np.repeat(np.arange(len(sources), dtype=np.int32), counts)[
            flat.record_indices
        ]
        source_counters = [pending.counters[source] for source in sources]
        boundaries = np.searchsorted(source_indices, np.arange(len(sources) + 1)).tolist()
        files = list(
            map(_FileRows, sources, source_counters, map(slice, boundaries, boundaries[1:]))
        )
        for file, record_count in zip(files, counts, strict=True):
            # Each element of an expanded array counts as a record.
            file.counters.read_count += file.rows.stop - file.rows.start - record_count
            file.counters.matched_keys = flat.matched_keys

        timestamps, has_time = self._resolve_timestamps(flat, files)
        keep_mask = _count_rejects(
            flat, np.concatenate(pending.lines), source_indices, source_counters
        )
        has_content = _find_rows_with_content(flat)
        for file in files:
            if len(times := timestamps[file.rows][keep_mask[file.rows]]):
                file.counters.time_range = int(times.min()), int(times.max())
            file.counters.has_content = bool(has_content[file.rows].any())
        self._record_names(flat, files)
        columns = self._build_columns(flat, timestamps * keep_mask, has_time)
        digests = to_numpy(columns["eventId"]).view(np.uint64)
        occurrences = self._count_occurrences(digests, timestamps, has_time, keep_mask, files)
        columns["eventId"] = pa.array(add_occurrence(digests, occurrences).view(np.int64))
        columns["sourceId"] = pa.DictionaryArray.from_arrays(source_indices, sources)
        source_lines = np.concatenate(pending.source_lines)[flat.record_indices]
        columns["sourceLine"] = pa.array(source_lines, pa.int64())
        events = filter_batch(pa.RecordBatch.from_pydict(columns), keep_mask)
        return RawBatch(events if len(events) else None, dict(pending.counters))

    def _resolve_timestamps(
        self, flat: FlatBatch, files: list[_FileRows]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return Unix microseconds in UTC, and a mask of the rows that have a time of day.

        Adds invalid and future dates to `flat.reject_masks`.
        """
        parsed = parse_event_timestamps(flat, self._zone)
        days = np.where(parsed.day_first != UNKNOWN, parsed.day_first, parsed.month_first)
        is_ambiguous = parsed.is_ambiguous
        for file in files:
            if not len(rows := file.rows.start + np.flatnonzero(is_ambiguous[file.rows])):
                continue
            order = self._get_date_order(file)
            if order == "month_first":
                days[rows] = parsed.month_first[rows]
            elif not order:
                file.counters.quarantine_reason = file.counters.quarantine_reason or (
                    f"its date {days[rows[0]].astype('datetime64[us]').item():%d/%m/%Y} is "
                    'ambiguous; set logs.date_order to "day_first" or "month_first"'
                )
        has_time = parsed.time_of_day != UNKNOWN
        timestamps = days + np.where(has_time, parsed.time_of_day, 0)
        has_date = days >= MIN_TIMESTAMP
        if self._zone:
            is_local = parsed.is_local & has_date & (timestamps < _MAX_TIMESTAMP)
            for file in files:
                # Databases and pandas export a date as its midnight, which must stay on its day.
                is_midnight = parsed.time_of_day[file.rows] == 0
                if is_midnight.any() and self._get_resolution(file) == "day":
                    is_local[file.rows] &= ~is_midnight
            timestamps[is_local] = convert_to_utc(timestamps[is_local], self._zone)
        is_future = has_date & (timestamps > time.time() * SECOND + _MAX_CLOCK_SKEW)
        for file in files:
            if len(future_timestamps := timestamps[file.rows][is_future[file.rows]]):
                file.counters.reread_at = (
                    int(future_timestamps.min() - _MAX_CLOCK_SKEW) // SECOND + 1
                )
        is_time_mistyped = flat.mistyped_masks.get("time", False)
        flat.mistyped_masks["time"] = parsed.has_invalid_time | is_time_mistyped
        flat.reject_masks |= {NO_DATE: ~has_date, FUTURE_DATE: is_future}
        return timestamps, has_time

    def _get_date_order(self, file: _FileRows) -> str:
        if self._logs.date_order != "auto":
            return self._logs.date_order
        if file.source not in self._date_orders:
            batches = self._rescan_source(file.source, file.counters)
            self._date_orders[file.source] = infer_date_order(batches, self._zone)
        return self._date_orders[file.source]

    def _count_occurrences(
        self,
        digests: np.ndarray,
        timestamps: np.ndarray,
        has_time: np.ndarray,
        keep_mask: np.ndarray,
        files: list[_FileRows],
    ) -> np.ndarray:
        """For each row without seconds, the number of identical rows before it in its file."""
        occurrences = np.zeros(len(digests), np.int64)
        is_candidate = keep_mask & (timestamps % MINUTE == 0)
        for file in files:
            rows = file.rows.start + np.flatnonzero(is_candidate[file.rows])
            counter = self._occurrence_counters.get(file.source) or OccurrenceCounter()
            self._occurrence_counters = {file.source: counter}  # previous files are finished
            occurrences[rows] = counter.count_previous(digests[rows])
            timed_rows = rows[has_time[rows]]
            if occurrences[timed_rows].any() and self._get_resolution(file) == "second":
                occurrences[timed_rows] = 0
        return occurrences

    def _get_resolution(self, file: _FileRows) -> Resolution:
        if file.source not in self._resolutions:
            batches = self._rescan_source(file.source, file.counters)
            self._resolutions[file.source] = infer_resolution(batches, self._zone)
        return self._resolutions[file.source]

    def _record_names(self, flat: FlatBatch, files: list[_FileRows]) -> None:
        """Record the unknown fields, and the words of each file's path that are ids in it."""
        id_columns = [
            flat.columns[name] for name in self._fields.personal_columns if name in flat.columns
        ]
        path_candidates = [
            list_file_id_candidates(self._sources[file.source].path) for file in files
        ]
        field_candidates = {name: list_id_candidates(name) for name in flat.unknown_masks}
        candidates = set().union(*path_candidates, *field_candidates.values())
        ids = find_ids(list(candidates), (column.dictionary for column in id_columns))
        for name, mask in flat.unknown_masks.items():
            redacted = redact_field_name(name, ids.intersection(field_candidates[name]))
            for file in files:
                if mask[file.rows].any():
                    file.counters.unknown_fields.add(redacted)
        for file, file_candidates in zip(files, path_candidates, strict=True):
            if not ids.isdisjoint(file_candidates):
                file_ids = find_ids(
                    file_candidates,
                    (compact_dictionary(column[file.rows]).dictionary for column in id_columns),
                )
                file.counters.path_id_indices = {file_candidates.index(id_) for id_ in file_ids}

    def _build_columns(
        self, flat: FlatBatch, timestamps: np.ndarray, has_time: np.ndarray
    ) -> dict[str, Any]:
        """Return every stored column, and an eventId digest that is independent of the format."""
        columns = {
            name: flat.columns.get(name) or _create_null_column(flat.row_count, data_type)
            for name, data_type in self._fields.types.items()
            if not pa.types.is_temporal(data_type)
        }
        columns["timestamp"] = pa.array(timestamps, DERIVED_FIELDS["timestamp"])
        digests = flat.unstored_digests
        for name, column in columns.items():
            if column.null_count == len(column):
                continue
            if column.type == ENCODED_TEXT:
                digests += expand_to_rows(
                    column, hash_texts(column.dictionary, compute_hash_seed(name)), 0
                )
            else:
                digests += hash_numbers(column, compute_hash_seed(name))
        return {
            "date": pa.array((timestamps // DAY).astype(np.int32), pa.date32()),
            "time": pa.array(timestamps % DAY, pa.time64("us"), mask=~has_time),
            **columns,
            **{
                name: column
                for name, column in flat.added_columns.items()
                if name not in flat.columns
            },
            "eventId": pa.array(digests.view(np.int64)),
        }


def _record_failure(counters: FileCounters, error: UnreadableLogError | OSError) -> None:
    if isinstance(error, OSError):
        cause = error.strerror or type(error).__name__
        counters.quarantine_reason = f"it cannot be read ({cause}); the next run will try again"
        counters.needs_retry = True
    else:
        counters.quarantine_reason = str(error)


def _make_increasing(lines: np.ndarray, last_line: int) -> np.ndarray:
    """Give records that share a line consecutive numbers, so that their order is retained."""
    indices = np.arange(len(lines))
    return indices + np.maximum.accumulate(np.maximum(lines - indices, last_line + 1))


def _count_rejects(
    flat: FlatBatch,
    lines: np.ndarray,
    source_indices: np.ndarray,
    source_counters: list[FileCounters],
) -> np.ndarray:
    """Add rejects and mistyped values to `source_counters`. Return the mask of valid rows."""
    keep_mask = np.ones(flat.row_count, bool)
    for reason, mask in flat.reject_masks.items():
        for row in np.flatnonzero(mask & keep_mask):
            source_counters[source_indices[row]].rejects.append(
                (int(lines[flat.record_indices[row]]), reason)
            )
        keep_mask &= ~mask
    for name, mask in flat.mistyped_masks.items():
        indices, counts = np.unique(source_indices[mask & keep_mask], return_counts=True)
        for index, count in zip(indices, counts, strict=True):
            source_counters[index].mistyped_counts[name] += int(count)
    return keep_mask


def _find_rows_with_content(flat: FlatBatch) -> np.ndarray:
    """A mask of the rows that have a field besides the date, the time and eventType."""
    has_content = np.zeros(flat.row_count, bool)
    for name, column in [*flat.columns.items(), *flat.added_columns.items()]:
        if name not in ("date", "time", "eventType") and not has_content.all():
            has_content |= to_numpy(column.is_valid())
    return has_content


def _create_null_column(row_count: int, data_type: pa.DataType) -> pa.Array:
    return pa.nulls(row_count, ENCODED_TEXT if pa.types.is_string(data_type) else data_type)
