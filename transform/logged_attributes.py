"""The latest attributes that the logs give for each item, for items that the catalogue lacks."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core.array_file import ArrayFile
from ..core.events import COMPONENT_FIELDS, COMPONENT_ROLES
from ..core.tabular.dictionary_arrays import to_numpy
from .encoded_ids import NULL_CODE
from .vocabulary import HashIndex

ATTRIBUTES = [name for name in COMPONENT_FIELDS if name != "componentId"]
ATTRIBUTE_COLUMNS = [f"{role}_{name}" for role in COMPONENT_ROLES for name in ATTRIBUTES]


def encode_attributes(
    events: pa.RecordBatch, times: np.ndarray, item_pairs: np.ndarray, item_count: int
) -> dict[str, np.ndarray]:
    """A span's `attributes`, and its `attribute_masks`: bit i is set if attribute i is not null."""
    # Entry e is the original item of event e, and entry len(events) + e is its related item.
    time_order = times.argsort(kind="stable")
    entries = np.column_stack([time_order, time_order + len(events)]).ravel()
    items = item_pairs[time_order].ravel()
    entries, items = entries[items != NULL_CODE], items[items != NULL_CODE]
    masks, columns = np.zeros(item_count, np.uint16), {}
    for bit, name in enumerate(ATTRIBUTES):
        roles = [events[f"{role}_{name}"] for role in COMPONENT_ROLES]
        is_present = np.concatenate([to_numpy(values.is_valid()) for values in roles])[entries]
        latest = np.full(item_count, -1)
        latest[items[is_present]] = entries[is_present]  # the last assignment remains
        masks[latest >= 0] |= 1 << bit
        candidates = [
            values.take(pa.array(rows, mask=(rows < 0) | (rows >= len(events))))
            for values, rows in zip(roles, (latest, latest - len(events)), strict=True)
        ]
        columns[name] = pc.coalesce(*(c.cast(COMPONENT_FIELDS[name]) for c in candidates))
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, write_statistics=False, store_schema=False)
    return {"attributes": np.frombuffer(sink.getvalue(), np.uint8), "attribute_masks": masks}


def find_latest_attributes(
    item_hashes: np.ndarray, latest_spans_first: Iterable[ArrayFile]
) -> dict[str, pa.Array]:
    """By attribute: the latest non-null value for each of `item_hashes`."""
    index, found_masks = HashIndex(item_hashes), np.zeros(len(item_hashes), np.uint16)
    chunks: dict[str, list[pa.Array]] = {name: [] for name in ATTRIBUTES}
    item_chunks: dict[str, list[np.ndarray]] = {name: [np.empty(0, int)] for name in ATTRIBUTES}
    for span in latest_spans_first if len(item_hashes) else ():
        items = index.find_indices(span["item_hashes"])
        new_masks = span["attribute_masks"] & ~found_masks[items] * (items != NULL_CODE)
        if not len(rows := np.flatnonzero(new_masks)):
            continue
        found_masks[items[rows]] |= new_masks[rows]
        table = pq.ParquetFile(pa.BufferReader(span["attributes"])).read(use_threads=False)
        for bit, name in enumerate(ATTRIBUTES):
            new_rows = rows[new_masks[rows] & 1 << bit > 0]
            chunks[name] += table[name].take(new_rows).chunks
            item_chunks[name].append(items[new_rows])

    def gather_values(name: str) -> pa.Array:
        rows, items = np.full(len(item_hashes), -1), np.concatenate(item_chunks[name])
        rows[items] = np.arange(len(items))
        values = pa.concat_arrays([pa.array([], COMPONENT_FIELDS[name]), *chunks[name]])
        return values.take(pa.array(rows, mask=rows < 0))

    return {name: gather_values(name) for name in ATTRIBUTES}
