"""Reads Transform's input events in batches, after the user's preprocessing_fn."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core import storage
from ..core.concurrency import map_in_threads
from ..core.event_types import EventType, encode_event_types
from ..core.events import APPLICATION_FIELDS, DERIVED_FIELDS, EVENT_FIELDS, VISITOR_FLAGS
from ..core.plugins import PluginError
from ..core.tabular.dictionary_arrays import ENCODED_TEXT, to_numpy
from ..core.tabular.preprocessing import nullify_empty_strings
from ..core.uris import is_local
from .component_lists import expand_component_lists
from .event_ids import FALLBACK_ID_COLUMNS, get_flag, needs_fallback_ids
from .preprocessor import ITEM_ID_COLUMNS, REQUIRED_COLUMNS, Preprocessor

# These too group and order the events, but preprocessing_fn need not return them.
METADATA_COLUMNS = (
    "ip",
    "user_email",
    "sourceId",
    "sourceLine",
    "hasSharedUserId",
    "hasSharedSessionId",
)
SIGNAL_COLUMNS = ("eventType", "recommendationId", "searchText", *APPLICATION_FIELDS)

# Small daily files are combined, to amortize the per-column overhead of a batch.
MIN_BATCH_ROWS = 1 << 16
# preprocessing_fn may drop or redefine SIGNAL_COLUMNS, so its output gets copies with these names.
_SIGNAL_COPIES = {name: f"partrec_{name}" for name in SIGNAL_COLUMNS}
# Neither preprocessing_fn nor the examples receive these.
_INTERNAL_COLUMNS = ("sourceId", "sourceLine", *VISITOR_FLAGS, *_SIGNAL_COPIES.values())
_HISTORY_COLUMNS = (*REQUIRED_COLUMNS, *METADATA_COLUMNS, *SIGNAL_COLUMNS)
_STORED_TYPES = EVENT_FIELDS | DERIVED_FIELDS
_STORED_TYPES |= {copy: _STORED_TYPES[name] for name, copy in _SIGNAL_COPIES.items()}


class _EventFile(NamedTuple):
    path: str  # local
    metadata: pq.FileMetaData
    schema: pa.Schema

    @classmethod
    def from_path(cls, path: str) -> "_EventFile":
        metadata = pq.read_metadata(path)
        return cls(path, metadata, metadata.schema.to_arrow_schema().remove_metadata())

    def read_columns(self, requested_names: set[str], text_names: set[str]) -> pa.Table:
        """Read those of `requested_names` that exist, with `text_names` dictionary-encoded."""
        names = [name for name in self.schema.names if name in requested_names]
        encoded = text_names.intersection(names)
        with pq.ParquetFile(self.path, metadata=self.metadata, read_dictionary=encoded) as file:
            return file.read(names, use_threads=False)


@dataclass(frozen=True)
class EventFiles:
    batches: list[list[_EventFile]]  # files that are read as one
    schema: pa.Schema  # every column that any of the files has, except _INTERNAL_COLUMNS
    is_preprocessed: bool = False
    robot_event_count: int = 0  # of those that name an item; they are skipped

    @classmethod
    def load(
        cls, uris: Sequence[str], preprocessor: Preprocessor, temp_directory: Path
    ) -> "EventFiles":
        """Download any remote `uris`, and apply preprocessing_fn if there is one."""

        def download_file(index: int) -> str:
            storage.copy_file(uris[index], path := str(temp_directory / f"{index}.parquet"))
            return path

        are_local = all(map(is_local, uris))
        files = cls._from_paths(
            uris if are_local else map_in_threads(download_file, range(len(uris)))
        )
        robot_event_count = sum(map(files._count_robot_events, range(len(files.batches))))
        if preprocessor.load_function() is None:
            return replace(files, robot_event_count=robot_event_count)
        files = replace(files, schema=preprocessor.complete_schema(files.schema))
        paths = [
            str(temp_directory / f"{n}-preprocessed.parquet") for n in range(len(files.batches))
        ]
        for index, output_path in enumerate(paths):
            events = pa.Table.from_batches([files.read_batch(index, files.schema.names)])
            result = preprocessor.apply(events.cast(files.schema))
            originals = files.read_with_sign_ins(index, _HISTORY_COLUMNS)
            pq.write_table(_restore_metadata(result, originals), output_path)
        return replace(
            cls._from_paths(paths), is_preprocessed=True, robot_event_count=robot_event_count
        )

    @classmethod
    def _from_paths(cls, paths: Iterable[str]) -> "EventFiles":
        files = [_EventFile.from_path(path) for path in paths]
        schemas = [file.schema for file in files] or [pa.schema(_STORED_TYPES)]
        try:
            schema = pa.unify_schemas(schemas)
        except pa.ArrowInvalid as error:
            raise PluginError(
                f"A column's type must be the same in each preprocessing_fn call: {error}."
            ) from None
        types = {field.name: field.type for field in schema if field.name not in _INTERNAL_COLUMNS}
        return cls(list(_group_files(files)), pa.schema(types))

    def get_encoded_schema(self, names: Iterable[str]) -> pa.Schema:
        """The schema of the batch that `read_batch` returns for `names`."""
        types = _STORED_TYPES | dict(zip(self.schema.names, self.schema.types, strict=True))
        return pa.schema(
            (name, ENCODED_TEXT if types[name] == pa.string() else types[name]) for name in names
        )

    def read_batch(self, batch_index: int, names: Sequence[str]) -> pa.RecordBatch:
        """Non-robot events that name an item. Text is dictionary-encoded, and null where empty."""
        events = self._read_all_rows(batch_index, names)
        return _select_events(
            events, names, _mark_item_events(events) & ~get_flag(events, "isRobot")
        )

    def read_with_sign_ins(self, batch_index: int, names: Sequence[str]) -> pa.RecordBatch:
        """The rows of `read_batch`, and other non-robot events with a user id."""
        events = self._read_all_rows(batch_index, [*names, "user_userId"])
        is_relevant = _mark_item_events(events) | to_numpy(events["user_userId"].is_valid())
        return _select_events(events, names, is_relevant & ~get_flag(events, "isRobot"))

    def read_history_columns(self, extra_names: Sequence[str]) -> pa.RecordBatch:
        """The rows of `read_with_sign_ins` from all batches, with the columns that a span needs.

        FALLBACK_ID_COLUMNS are included only if an event needs them.
        """
        files = replace(self, batches=[[file for batch in self.batches for file in batch]])
        names = [name for name in _HISTORY_COLUMNS if name not in FALLBACK_ID_COLUMNS]
        names += extra_names
        copies = _SIGNAL_COPIES if self.is_preprocessed else {}
        columns = files.read_with_sign_ins(0, [copies.get(name, name) for name in names]).columns
        if needs_fallback_ids(pa.record_batch(columns, names=names)):
            columns += files.read_with_sign_ins(0, FALLBACK_ID_COLUMNS).columns
            names += FALLBACK_ID_COLUMNS
        return pa.record_batch(columns, names=names)

    def _count_robot_events(self, batch_index: int) -> int:
        flags = (file.read_columns({"isRobot"}, set()) for file in self.batches[batch_index])
        if not any(pc.any(column).as_py() for table in flags for column in table.columns):
            return 0
        events = self._read_all_rows(batch_index, [])
        return int(np.count_nonzero(_mark_item_events(events) & get_flag(events, "isRobot")))

    def _read_all_rows(self, batch_index: int, names: Sequence[str]) -> pa.RecordBatch:
        """Read `names`, and the columns that select rows.

        Impressions are omitted, and each part in componentIds gets a row.
        """
        requested_names = {
            *names,
            *ITEM_ID_COLUMNS,
            "isRobot",
            *([] if self.is_preprocessed else ["eventType", "componentIds"]),
        }
        schema = self.get_encoded_schema(requested_names)
        text_names = {field.name for field in schema if field.type == ENCODED_TEXT}
        tables = [
            file.read_columns(requested_names, text_names) for file in self.batches[batch_index]
        ]
        table = pa.concat_tables(tables or [pa.table({})], promote=True)
        columns = [
            nullify_empty_strings(_to_single_array(table[field.name]))
            if field.name in table.column_names
            else pa.nulls(len(table), field.type)
            for field in schema
        ]
        events = pa.record_batch(columns, schema=schema)
        if self.is_preprocessed:
            return events
        mask = encode_event_types(events["eventType"]) != EventType.IMPRESSION
        return expand_component_lists(_select_events(events, schema.names, mask))


def _mark_item_events(events: pa.RecordBatch) -> np.ndarray:
    return to_numpy(pc.or_(*(events[name].is_valid() for name in ITEM_ID_COLUMNS)))


def _select_events(
    events: pa.RecordBatch, names: Sequence[str], mask: np.ndarray
) -> pa.RecordBatch:
    events = pa.record_batch([events[name] for name in names], names=list(names))
    return events if mask.all() else events.filter(pa.array(mask))


def _restore_metadata(result: pa.Table, events: pa.RecordBatch) -> pa.Table:
    """Add to preprocessing_fn's `result` the metadata, signals and sign-ins of `events`."""
    schema = pa.schema((name, _STORED_TYPES[name]) for name in events.schema.names)
    originals = pa.Table.from_batches([events]).cast(schema)
    originals = originals.rename_columns([_SIGNAL_COPIES.get(name, name) for name in schema.names])
    indices = pc.index_in(result["eventId"], value_set=events["eventId"])
    result = result.drop([name for name in result.column_names if name in METADATA_COLUMNS])
    for name in (*METADATA_COLUMNS, *_SIGNAL_COPIES.values()):
        result = result.append_column(name, originals[name].take(indices))
    sign_ins = originals.filter(pa.array(~_mark_item_events(events)))
    return pa.concat_tables([result, sign_ins], promote=True)


def _group_files(files: list[_EventFile]) -> Iterator[list[_EventFile]]:
    """Group consecutive non-empty `files`. All but the last group have MIN_BATCH_ROWS or more."""
    batch, row_count = [], 0
    for file in files:
        if file.metadata.num_rows:
            batch.append(file)
            row_count += file.metadata.num_rows
        if row_count >= MIN_BATCH_ROWS:
            yield batch
            batch, row_count = [], 0
    if batch:
        yield batch


def _to_single_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
