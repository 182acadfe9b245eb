"""Expands the events that list parts in componentIds to one row for each part."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import get_indices_in_runs
from ..core.component_lists import parse_component_ids
from ..core.event_types import EventType, encode_event_types
from ..core.events import COMPONENT_ROLES
from ..core.tabular.dictionary_arrays import to_numpy

_TARGET_COLUMN = "relatedComponent_componentId"


def expand_component_lists(events: pa.RecordBatch) -> pa.RecordBatch:
    """Follow each row by one copy per listed part, with that part as its only component.

    `events` has eventType, componentIds and _TARGET_COLUMN, dictionary-encoded.
    """
    lists = events["componentIds"]
    if lists.null_count == len(lists):
        return events
    is_view = encode_event_types(events["eventType"]) == EventType.VIEW
    lists = lists.take(pa.array(np.arange(len(lists)), mask=is_view))
    used_indices = lists.indices.dictionary_encode()
    texts = to_numpy(lists.dictionary.take(used_indices.dictionary))
    id_lists = pa.array(map(parse_component_ids, texts), pa.list_(pa.string()))
    id_lists = id_lists.take(used_indices.indices)
    rows = np.arange(len(events)).repeat(1 + to_numpy(id_lists.value_lengths().fill_null(0)))
    is_copy = get_indices_in_runs(rows) > 0
    original_rows = pa.array(rows, mask=is_copy)
    columns = {
        name: events[name].take(original_rows if name.startswith(COMPONENT_ROLES) else rows)
        for name in events.schema.names
    }
    columns[_TARGET_COLUMN] = pc.replace_with_mask(
        columns[_TARGET_COLUMN].dictionary_decode(), pa.array(is_copy), id_lists.flatten()
    ).dictionary_encode()
    return pa.RecordBatch.from_pydict(columns)
