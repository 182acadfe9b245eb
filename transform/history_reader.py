"""Builds the histories of some or all people from the spans in an examples artifact."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import msgspec
import numpy as np

from ..core import examples as layout
from ..core import storage, uris
from ..core.array_file import ArrayFile, write_array_file
from ..core.latest_day import DAY_MICROSECONDS
from ..core.sum_table import SumTable
from . import totals
from .holdout import Holdout
from .identities import Identities, mark_members
from .partitions import assign_partitions, mark_sample
from .sequences import VisitorSequences, build_sequences
from .settings import TransformSettings
from .span_store import Span, SpanStore, StoredFile
from .visit_batches import VisitSelection
from .vocabulary import HashIndex

_INDEX_FILE, _ITEMS_FILE = "index.json", "items.arrow"


class SpanIndex(msgspec.Struct, frozen=True):
    spans: list[Span]
    identities: StoredFile
    settings: TransformSettings
    views_by_day: dict[int, int]  # by ascending day since 1970

    @classmethod
    def create(
        cls, spans: list[Span], identities: StoredFile, settings: TransformSettings, days: SumTable
    ) -> "SpanIndex":
        counts = zip((days.keys >> 32).tolist(), days["views"].tolist(), strict=True)
        return cls(spans, identities, settings, dict(counts))


@dataclass(frozen=True)
class HistoryReader:
    store: SpanStore
    index: SpanIndex
    item_hashes: np.ndarray  # by ComponentIndices

    @classmethod
    def open(cls, examples_directory: Path) -> "HistoryReader":
        uri = str(examples_directory / layout.SPANS)
        index = storage.read_json(uris.join(uri, _INDEX_FILE), SpanIndex)
        return cls(SpanStore(uri), index, ArrayFile(uris.join(uri, _ITEMS_FILE))["hashes"])

    def save(self, directory: Path, examples_uri: str) -> None:
        """Links or copies the spans, so that the artifact outlives changes to the store.

        They bypass `directory`, the artifact's local copy, so that a bucket copies them itself.
        """
        files = [self.index.identities, *(span.file for span in self.index.spans)]
        self.store.copy_files(files, uris.join(examples_uri, layout.SPANS))
        write_array_file(str(directory / layout.SPANS / _ITEMS_FILE), {"hashes": self.item_hashes})
        storage.write_json(str(directory / layout.SPANS / _INDEX_FILE), self.index)

    def read_sample(self, request: layout.SampleRequest) -> layout.HistorySample:
        mask = self.select_visits(request)
        sequences = self.read_sequences(mask)
        others = partial(self._iterate_partitions, ~mask)
        return layout.HistorySample(sequences.histories, sequences.visitors, others)

    def select_visits(self, request: layout.SampleRequest) -> np.ndarray:
        """A mask of all the visits of the requested people, and of those with held-out views."""
        spans, people = self.index.spans, self._identities.people
        event_count = sum(span.event_count for span in spans)
        if request.event_count >= event_count or not self._holdout.is_by_time:
            return np.ones(len(people), bool)
        days, view_counts = np.transpose(list(self.index.views_by_day.items()))[:, ::-1]
        is_enough = view_counts.cumsum() > self._holdout.count + request.latest_view_count
        first_day = days[is_enough.argmax() if is_enough.any() else -1]
        start_time = min(first_day * DAY_MICROSECONDS, request.start_time)
        is_recent = np.repeat(
            [span.max_time >= start_time for span in spans], [span.visit_count for span in spans]
        )
        is_sampled = mark_sample(people, request.event_count / event_count, rotation=int(days[0]))
        return is_sampled | mark_members(people, people[is_recent])

    def read_sequences(self, visit_mask: np.ndarray) -> VisitorSequences:
        """`visit_mask` is from `select_visits`."""
        selection = VisitSelection.from_mask(self.index.spans, self._identities, visit_mask)
        return build_sequences(selection.read_visits(self.store), self._items, self._holdout)

    def _iterate_partitions(
        self, visit_mask: np.ndarray, rng: np.random.Generator
    ) -> Iterator[layout.Histories]:
        """The histories of the people in `visit_mask`, none of whose views is held out."""
        selection = VisitSelection.from_mask(self.index.spans, self._identities, visit_mask)
        partition_count = math.ceil(selection.estimate_event_count() / totals.PARTITION_EVENTS)
        partitions = assign_partitions(selection.identities.people, max(partition_count, 1))
        for partition in rng.permutation(partition_count):
            batch = selection.select_rows(partitions == partition).read_visits(self.store)
            yield build_sequences(batch, self._items, replace(self._holdout, count=0)).histories

    @cached_property
    def _holdout(self) -> Holdout:
        return Holdout.create(self.index.settings, sum(self.index.views_by_day.values()))

    @cached_property
    def _items(self) -> HashIndex:
        return HashIndex(self.item_hashes)

    @property
    def _identities(self) -> Identities:
        return Identities.read(self.store.open_file(self.index.identities))
