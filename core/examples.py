"""The examples artifact, which Transform writes and later steps read.

- SPANS has each day's events, from which transform/history_reader.py builds any histories.
- COUNTS and USERS summarize all the histories; see recommender/model/{counts,user_table}.py.
- COMPONENTS has every viewed item, sorted by id. A `component_index` is a row of it.
- HISTORIES is a directory of NumPy arrays with the interactions of a sample of people, in order.
  The sample includes everyone with a held-out event.
- VISITORS has the sample's `visitor`, `known` and `person`, sorted by id. A `visitor_index` is a
  row of it. Visitors with the same `person` are one person, and NO_PERSON counts as none.
- SIGNALS is a directory with the sample's tables of core/signals.py.
- SEARCH_CASES has the held-out interactions that came from a search, for the gate. No step may
  copy its text, or that in SPANS, to its outputs.
- With transform.split_files, the sample is everyone, and each of SPLITS is a directory of Parquet
  files with one row per interaction, in no particular order, and with the event's other columns.
  An empty split has no directory. `position` is the index in the visitor's history.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from . import storage
from .arrays import counts_to_offsets
from .digest import compute_digest
from .event_types import INTERACTION_WEIGHTS
from .item_indices import ComponentIndices
from .signals import Signals

TRAIN, EVAL, UNQUALIFIED = SPLITS = ("train", "eval", "unqualified")
TFX_SPLIT_DIRECTORIES = ("Split-train", "Split-eval")  # TFRecords, with transform.tf_examples
# The steps after Transform need not download these.
ROW_DIRECTORIES = (*SPLITS, *TFX_SPLIT_DIRECTORIES)
SPANS = "spans"  # only the Trainer needs it
COUNTS = "counts.arrow"
USERS = "users.arrow"
HISTORIES = "histories"
SIGNALS = "signals"
SEARCH_CASES = "search_cases.parquet"
VISITORS = "visitors.parquet"
COMPONENTS = "components.parquet"
SUMMARY = "examples.json"
CATALOGUE = "catalogue.parquet"  # in Transform's `parts` artifact

INTERACTION_SCHEMA = pa.schema(
    {
        "visitor_index": pa.int32(),
        "component_index": pa.int32(),
        "position": pa.int32(),
        "timestamp": pa.timestamp("us", "UTC"),
    }
)
SEARCH_CASE_SCHEMA = pa.schema(
    {
        "text": pa.string(),
        "visitor_index": pa.int32(),
        "position": pa.int32(),
        "component_index": pa.int32(),
    }
)
# The files in HISTORIES and their types, in the order of the fields of Histories.
_HISTORY_FILES = {
    "offsets.npy": np.int64,
    "component_indices.npy": np.int32,
    "timestamps.npy": np.int64,
    "split_indices.npy": np.int8,
}
# Fields of Histories that are 0 by default, and their types.
_OPTIONAL_FIELDS = {
    "event_types": np.int8,
    "repeat_counts": np.uint8,
    "held_out_type_increments": np.int8,
    "held_out_repeat_counts": np.uint8,
    "is_recommended": np.bool_,
}


class ExamplesSummary(msgspec.Struct, rename={"latest_time": "newest", "row_counts": "rows"}):
    key_fingerprint: str
    latest_time: datetime
    row_counts: dict[str, int]  # by split
    dropped_columns: dict[str, str]  # name: reason
    min_people: int = 2  # privacy.min_people


@dataclass(frozen=True)
class Histories:
    """In CSR form: visitor v has the interactions `offsets[v]:offsets[v + 1]`, oldest first."""

    offsets: np.ndarray  # int64 [visitors + 1]
    item_indices: ComponentIndices  # int32 [interactions]
    times: np.ndarray  # int64 [interactions], microseconds since 1970
    split_indices: np.ndarray  # int8 [interactions], indices into SPLITS
    # int8 [interactions]: the highest EventType among consecutive events of the item. By default
    # every interaction is a view.
    event_types: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    # uint8 [interactions]: the further views of the item that were merged into it, up to 255.
    repeat_counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    # The parts of those two that are due to held-out events.
    held_out_type_increments: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    held_out_repeat_counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    # bool [interactions]: whether the visitor clicked the item in a response other than a search.
    is_recommended: np.ndarray = field(default_factory=lambda: np.empty(0, np.bool_))
    signals: Signals = field(default_factory=Signals.create_empty)

    def __post_init__(self) -> None:
        for name, dtype in _OPTIONAL_FIELDS.items():
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.zeros(len(self.item_indices), dtype))

    def get_weights(self) -> np.ndarray:
        """float32 [interactions]: 1 for a view, and more for a download or an order."""
        return INTERACTION_WEIGHTS[self.event_types]

    def compute_checksum(self) -> str:
        """Hash the interactions and the signals, independently of their times and splits."""
        arrays = self.offsets, self.item_indices, self.event_types, self.repeat_counts
        checksums = [xxh3_64_hexdigest(array.data) for array in arrays]
        return compute_digest(checksums, self.signals.compute_checksum())

    def mark_changed_visitors(self, retained: "Histories") -> np.ndarray:
        """A mask that includes each visitor who differs in `retained`, a subset of these."""
        mask = np.diff(self.offsets) != np.diff(retained.offsets)
        rows = np.flatnonzero(self.held_out_type_increments | self.held_out_repeat_counts)
        mask[self.offsets.searchsorted(rows, "right") - 1] = True
        mask[self.signals.list_visitors(SPLITS.index(EVAL))] = True
        return mask

    def mark_splits(self, *splits: str) -> np.ndarray:
        """A mask of the interactions in `splits`."""
        return np.any([self.split_indices == SPLITS.index(split) for split in splits], axis=0)

    def select_splits(self, *splits: str) -> "Histories":
        """The interactions in `splits`. Visitors keep their indices, so a history may be empty."""
        signals = self.signals.select_splits([SPLITS.index(split) for split in splits])
        selected = replace(self.select_interactions(self.mark_splits(*splits)), signals=signals)
        return selected if EVAL in splits else selected.without_held_out_repeats()

    def select_visitors(self, mask: np.ndarray) -> "Histories":
        """Like `select_splits`, for the visitors in `mask`."""
        selected = self.select_interactions(mask.repeat(np.diff(self.offsets)))
        return replace(selected, signals=self.signals.select_visitors(mask))

    def without_held_out_repeats(self) -> "Histories":
        """Undo the merging of held-out events into earlier interactions."""
        return replace(
            self,
            event_types=self.event_types - self.held_out_type_increments,
            repeat_counts=self.repeat_counts - self.held_out_repeat_counts,
            held_out_type_increments=np.zeros_like(self.event_types),
            held_out_repeat_counts=np.zeros_like(self.repeat_counts),
        )

    def select_interactions(self, mask: np.ndarray) -> "Histories":
        """Like `select_splits`, for the interactions in `mask`. The result has no signals."""
        if mask.all():
            return replace(self, signals=Signals.create_empty())
        return Histories(
            counts_to_offsets(mask)[self.offsets],
            ComponentIndices(self.item_indices[mask]),
            self.times[mask],
            self.split_indices[mask],
            **{name: getattr(self, name)[mask] for name in _OPTIONAL_FIELDS},
        )


class SampleRequest(NamedTuple):
    """The people whose complete histories to read. Those with held-out views are always read."""

    event_count: int  # a random sample with about this many events
    latest_view_count: int = 0  # those with any of this many latest views before the held-out ones
    start_time: int = np.iinfo(np.int64).max  # those with a view from then on


ALL_HISTORIES = SampleRequest(np.iinfo(np.int64).max)


class HistorySample(NamedTuple):
    histories: Histories
    visitors: pa.Table
    # Yields the histories of all other people, one partition at a time, in a random order.
    iterate_others: Callable[[np.random.Generator], Iterator[Histories]]


def read_summary(directory: Path) -> ExamplesSummary:
    return storage.read_json(str(directory / SUMMARY), ExamplesSummary)


def read_histories(directory: Path, *splits: str) -> Histories:
    """Read the sample's interactions in `splits` from the examples in `directory`."""
    arrays = (np.load(directory / HISTORIES / name) for name in _HISTORY_FILES)
    optional = {name: np.load(directory / HISTORIES / f"{name}.npy") for name in _OPTIONAL_FIELDS}
    histories = replace(Histories(*arrays), **optional, signals=Signals.load(directory / SIGNALS))
    return histories.select_splits(*splits)


def write_histories(directory: Path, histories: Histories) -> None:
    (directory / HISTORIES).mkdir(parents=True, exist_ok=True)
    arrays = histories.offsets, histories.item_indices, histories.times, histories.split_indices
    for (name, dtype), array in zip(_HISTORY_FILES.items(), arrays, strict=True):
        np.save(directory / HISTORIES / name, np.asarray(array, dtype))
    for name in _OPTIONAL_FIELDS:
        np.save(directory / HISTORIES / f"{name}.npy", getattr(histories, name))
    histories.signals.save(directory / SIGNALS)
