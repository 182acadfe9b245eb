"""Next-item prediction examples, sampled from Transform's histories."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core import examples
from ..core.item_indices import ComponentIndices
from ..core.latest_day import find_latest_time
from ..recommender.model.counts import Counts
from ..recommender.recommender import Recommender

_MAX_HISTORY_LENGTH = 50
_MAX_EXAMPLES_PER_VISITOR = 20  # limits a crawler's influence on the result
_MAX_SHORT_HISTORY_LENGTH = 2
_HEAD_FRACTION = 0.2
_MAX_FAMILY_SLICES = 12
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class EvalExample:
    visitor_index: int
    user_id: str | None  # a pseudonym, if the visitor was signed in
    history: list[str]  # item ids, oldest first
    target: str  # the id of the next item
    slices: dict[str, str]  # such as {"history": "short"}
    query: str | None = None  # the search that led to the target


class _Window(NamedTuple):
    visitor_index: int
    position: int  # of the target, among all interactions
    component_indices: ComponentIndices  # the history, then the target


class EvalDataset:
    """The eval split, and a sample of the train split. Sampling is deterministic.

    `recommended` selects the targets that a recommendation caused, or else the others. None
    selects both.
    """

    def __init__(self, directory: Path) -> None:
        summary = examples.read_summary(directory)
        self.key_fingerprint, self.min_people = summary.key_fingerprint, summary.min_people
        self.items = pq.read_table(directory / examples.COMPONENTS)
        self._visitors = pq.read_table(directory / examples.VISITORS)
        self._search_cases = pq.read_table(directory / examples.SEARCH_CASES)
        self.people = self._visitors["person"].to_numpy()
        histories = examples.read_histories(directory, examples.TRAIN, examples.EVAL)
        self._histories = histories
        self._held_out_mask = histories.mark_splits(examples.EVAL)
        self._latest_time = find_latest_time(histories.times) if len(histories.times) else 0
        self.latest_time = _EPOCH + timedelta(microseconds=self._latest_time)
        # The last offset indexes the extra entry.
        self._has_history = np.ones(len(histories.times) + 1, bool)
        self._has_history[histories.offsets] = False
        self._train_counts = Counts.load(directory).get_item_column("trained_views") - np.bincount(
            histories.item_indices[self._held_out_mask], minlength=len(self.items)
        )
        counts = self._train_counts[self._train_counts > 0]
        self._max_tail_count = np.quantile(counts, 1 - _HEAD_FRACTION) if len(counts) else 0

    def sample_held_out_examples(
        self, limit: int, after: datetime | None = None, *, recommended: bool = False
    ) -> list[EvalExample]:
        """Sample up to `limit` targets of the eval split; with `after`, in (after, latest_time].

        The upper bound excludes outliers, which a model may have been trained on although they
        are dated after its `trained_through`.
        """
        return self._sample_examples(self._mark_held_out(after), limit, recommended)

    def sample_searches(self, limit: int, after: datetime | None = None) -> list[EvalExample]:
        """Like `sample_held_out_examples`, for targets that were chosen from a search's results."""
        cases = self._search_cases
        positions = self._histories.offsets[cases["visitor_index"]] + cases["position"].to_numpy()
        target_mask = np.zeros(len(self._held_out_mask), bool)
        target_mask[positions] = ~self._histories.is_recommended[positions]
        windows = self._sample_windows(target_mask & self._mark_held_out(after), limit)
        texts = dict(zip(positions.tolist(), cases["text"].to_pylist(), strict=True))
        return [
            replace(example, query=texts[window.position])
            for example, window in zip(self._build_examples(windows), windows, strict=True)
        ]

    def sample_training_examples(
        self, limit: int, until: datetime | None = None, *, recommended: bool | None = None
    ) -> list[EvalExample]:
        """Sample up to `limit` targets of the train split; with `until`, at or before that time."""
        target_mask = ~self._held_out_mask
        if until is not None:
            target_mask &= self._histories.times <= _to_microseconds(until)
        return self._sample_examples(target_mask, limit, recommended)

    def sample_examples_between(
        self, limit: int, start: datetime, end: datetime, *, recommended: bool
    ) -> list[EvalExample]:
        """Sample up to `limit` targets of either split, with times in [`start`, `end`)."""
        times = self._histories.times
        target_mask = (times >= _to_microseconds(start)) & (times < _to_microseconds(end))
        return self._sample_examples(target_mask, limit, recommended)

    def select_histories_before(self, end: datetime) -> examples.Histories:
        return self._histories.select_interactions(self._histories.times < _to_microseconds(end))

    def _mark_held_out(self, after: datetime | None) -> np.ndarray:
        if after is None:
            return self._held_out_mask
        times = self._histories.times
        return (
            self._held_out_mask & (times > _to_microseconds(after)) & (times <= self._latest_time)
        )

    def _sample_examples(
        self, target_mask: np.ndarray, limit: int, recommended: bool | None
    ) -> list[EvalExample]:
        if recommended is not None:
            target_mask = target_mask & (self._histories.is_recommended == recommended)
        windows = self._sample_windows(target_mask & self._has_history[:-1], limit)
        return self._build_examples(windows)

    def _sample_windows(self, target_mask: np.ndarray, limit: int) -> list[_Window]:
        offsets, item_indices = self._histories.offsets, self._histories.item_indices
        positions = np.flatnonzero(target_mask)
        np.random.default_rng(0).shuffle(positions)
        windows: list[_Window] = []
        example_counts: Counter[int] = Counter()
        for position in positions:
            visitor_index = int(offsets.searchsorted(position, "right")) - 1
            if example_counts[visitor_index] == _MAX_EXAMPLES_PER_VISITOR:
                continue
            start = max(offsets[visitor_index], position - _MAX_HISTORY_LENGTH)
            indices = item_indices[start : position + 1]
            # A prediction excludes the history's items, so no model can predict a repeat.
            if indices[-1] not in indices[:-1]:
                windows.append(_Window(visitor_index, int(position), ComponentIndices(indices)))
                example_counts[visitor_index] += 1
                if len(windows) == limit:
                    break
        return windows

    def _build_examples(self, windows: list[_Window]) -> list[EvalExample]:
        if not windows:
            return []
        visitors = self._visitors.take([window.visitor_index for window in windows]).to_pylist()
        used_indices = np.unique(np.concatenate([window.component_indices for window in windows]))
        used_ids = self.items["componentId"].take(used_indices).to_pylist()
        id_by_index = dict(zip(used_indices.tolist(), used_ids, strict=True))
        targets = self.items.take([window.component_indices[-1] for window in windows])
        return [
            EvalExample(
                visitor_index=visitor_index,
                user_id=visitor["visitor"] if visitor["known"] else None,
                history=[id_by_index[index] for index in indices[:-1].tolist()],
                target=id_by_index[indices[-1]],
                slices={
                    "visitor": "known" if visitor["known"] else "anonymous",
                    "history": "short" if len(indices) - 1 <= _MAX_SHORT_HISTORY_LENGTH else "long",
                    "part": self._get_popularity_slice(indices[-1]),
                    "family": family,
                },
            )
            for (visitor_index, _, indices), visitor, family in zip(
                windows, visitors, _assign_family_slices(targets), strict=True
            )
        ]

    def _get_popularity_slice(self, component_index: int) -> str:
        if (count := self._train_counts[component_index]) <= 0:
            return "unviewed"
        return "head" if count > self._max_tail_count else "tail"


def filter_recommendable(examples: list[EvalExample], model: Recommender) -> list[EvalExample]:
    """Drop the examples whose target is withdrawn, since `model` must not recommend it."""
    return [example for example in examples if example.target in model]


def _to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def _assign_family_slices(items: pa.Table) -> list[str]:
    """Each item's top-level family, or "(other)" outside the _MAX_FAMILY_SLICES most frequent."""
    families = [
        (item["familyPath"] or "").strip("/").partition("/")[0].strip()
        or item["family"]
        or "(none)"
        for item in items.select(["familyPath", "family"]).to_pylist()
    ]
    frequent_families = dict(Counter(families).most_common(_MAX_FAMILY_SLICES))
    return [family if family in frequent_families else "(other)" for family in families]
