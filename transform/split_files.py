"""Writes every view as a Parquet row with its event's other columns, for other programs."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core import examples as layout
from ..core.arrays import concatenate_ranges
from ..core.concurrency import map_in_threads
from ..core.events import ADDED_FIELDS, COMPONENT_FIELDS, COMPONENT_ROLES
from ..core.tabular import preprocessing
from ..core.tabular.dictionary_arrays import to_numpy
from .event_reader import EventFiles
from .sequences import VisitorSequences
from .settings import TransformSettings

_SHARD_COUNT = 2  # per split; each has a writer thread
_MAX_DICTIONARY_BYTES = 1 << 30  # effectively unlimited
# The columns of INTERACTION_SCHEMA replace these, which identify the visitor, item and time.
_ENCODED_COLUMNS = {
    *("eventId", "date", "time", "ip", "user_userId", "user_email", "jsessionId"),
    *(f"{role}_{name}" for role in COMPONENT_ROLES for name in COMPONENT_FIELDS),
    *layout.INTERACTION_SCHEMA.names,
    *ADDED_FIELDS,
}


def select_columns(
    events: EventFiles, row_count: int, settings: TransformSettings
) -> tuple[list[str], dict[str, str]]:
    """Returns the context columns of the examples, and the dropped ones with their reasons."""
    names = [name for name in events.schema.names if name not in _ENCODED_COLUMNS]
    dropped_columns = preprocessing.find_excluded_columns(names, settings.drop_columns)
    present_counts: Counter[str] = Counter()
    sparse_columns = {name: "" for name in names if name not in dropped_columns}
    for batch_index in range(len(events.batches)):
        if sparse_columns:  # a column is read only until it has enough non-null values
            batch = events.read_batch(batch_index, list(sparse_columns))
            present_counts += preprocessing.count_present(batch)
            sparse_columns = preprocessing.find_sparse_columns(
                sparse_columns, present_counts, row_count, settings.max_missing_percent
            )
    dropped_columns |= sparse_columns
    return [name for name in names if name not in dropped_columns], dropped_columns


def write_split_files(
    events: EventFiles, sequences: VisitorSequences, context_columns: list[str], directory: Path
) -> None:
    """`sequences` has all the histories. A view finds its row of `events` by eventId."""
    entries = np.flatnonzero(sequences.split_indices >= 0)
    event_rows = sequences.events.item_rows[entries // 2]
    event_ids = sequences.batch.get_event_column("id")[event_rows]
    order = event_ids.argsort(kind="stable")
    entries, event_rows, event_ids = entries[order], event_rows[order], event_ids[order]
    # A dictionary is written in full, which would inflate the two small splits.
    decoded_fields = [events.schema.field(name) for name in context_columns]
    context_fields = [events.get_encoded_schema(context_columns), decoded_fields, decoded_fields]
    schemas = [pa.schema([*layout.INTERACTION_SCHEMA, *fields]) for fields in context_fields]

    def write_shard(shard: int) -> None:
        with ExitStack() as stack:
            writers: dict[str, pq.ParquetWriter] = {}
            for batch_index in range(shard, len(events.batches), _SHARD_COUNT):
                batch = events.read_batch(batch_index, ["eventId", *context_columns])
                ids, rows = np.unique(to_numpy(batch["eventId"]), return_index=True)
                starts, ends = event_ids.searchsorted(ids), event_ids.searchsorted(ids, "right")
                views, rows = concatenate_ranges(starts, ends), rows.repeat(ends - starts)
                for index, (split, schema) in enumerate(zip(layout.SPLITS, schemas, strict=True)):
                    if not (mask := sequences.split_indices[entries[views]] == index).any():
                        continue
                    if split not in writers:
                        path = directory / split / f"part-{shard:05d}.parquet"
                        writers[split] = stack.enter_context(_open_writer(path, schema))
                    columns = [
                        sequences.events.visitors[event_rows[views[mask]]],
                        sequences.component_indices[entries[views[mask]]],
                        sequences.positions[entries[views[mask]]],
                        sequences.events.times[event_rows[views[mask]]],
                        *batch.take(rows[mask]).columns[1:],
                    ]
                    writers[split].write_table(pa.table(columns, schema.names).cast(schema))

    list(map_in_threads(write_shard, range(_SHARD_COUNT), _SHARD_COUNT))


def _open_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    path.parent.mkdir(exist_ok=True)
    return pq.ParquetWriter(
        path,
        schema,
        use_dictionary=[field.name for field in schema if field not in layout.INTERACTION_SCHEMA],
        write_statistics=False,
        dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
        store_schema=False,  # so that text is read back as strings, not as dictionaries
    )
