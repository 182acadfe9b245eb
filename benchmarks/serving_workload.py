"""Requests for the serving benchmarks: real visitors' histories, and filters by selectivity."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import get_latest_run_steps
from partrec.catalogue.filters import ItemFilter, parse_filter
from partrec.core import examples
from partrec.serving import Recommender

SELECTIVITIES = (0.1, 0.01, 0.0001)
_FILTERS_PER_SELECTIVITY = 20
_MAX_HISTORY_LENGTH = 20


class Workload:
    def __init__(self, workspace: Path) -> None:
        self.model = Recommender.load(workspace)
        self.items = self.model.bundle.items
        self._rng = np.random.default_rng(1)  # the Indexer tunes on another sample
        directory = (
            workspace
            / "data/runs"
            / get_latest_run_steps(workspace)["transform"]["outputs"]["examples"]
        )
        self._histories = examples.read_histories(directory, examples.TRAIN, examples.EVAL)
        self._ids = pq.read_table(directory / examples.COMPONENTS)["componentId"].to_numpy()

    def sample_histories(self, count: int) -> list[list[str]]:
        """The visitor's history up to each of `count` random interactions."""
        offsets = self._histories.offsets
        ends = self._rng.integers(offsets[-1], size=count) + 1
        starts = np.maximum(offsets[offsets.searchsorted(ends) - 1], ends - _MAX_HISTORY_LENGTH)
        ranges = zip(starts, ends, strict=True)
        return [
            self._ids[self._histories.item_indices[start:end]].tolist() for start, end in ranges
        ]

    def sample_ids(self, count: int) -> list[str]:
        return self.items.ids.strings.take(
            self._rng.permutation(self.items.active_item_count)[:count].tolist()
        )

    def create_filter(self, conditions: dict[str, Any]) -> ItemFilter:
        return ItemFilter(parse_filter(conditions, self.items.columns))

    def sample_filters(self, selectivity: float) -> list[dict[str, Any]]:
        """Filters that match `selectivity` of the catalogue, within a factor of 1.5.

        They are unrelated to the histories, so eligible parts tend to be far from the query.
        """
        sample_rows = self._rng.integers(self.items.active_item_count, size=int(100 / selectivity))
        filters = []
        for _ in range(20_000):
            conditions = self._sample_conditions(
                int(self._rng.integers(self.items.active_item_count))
            )
            item_filter = self.create_filter(conditions)
            if item_filter.max_match_count < selectivity * self.items.active_item_count / 1.5:
                continue
            if 100 / 1.5 <= len(item_filter.find_matches(sample_rows)) <= 100 * 1.5:
                filters.append(conditions)
            if len(filters) == _FILTERS_PER_SELECTIVITY:
                return filters
        raise RuntimeError(
            f"Fewer than {_FILTERS_PER_SELECTIVITY} filters match {selectivity:.2%} of the items."
        )

    def _sample_conditions(self, row: int) -> dict[str, Any]:
        """One to four conditions that the item at `row` satisfies."""
        values = {name: column.get_values([row])[0] for name, column in self.items.columns.items()}
        levels = values["familyPath"].split("/")
        values["familyPath"] = "/".join(levels[: self._rng.integers(1, len(levels) + 1)])
        values["radiationTolerance"] = {"min": values["radiationTolerance"] or 0}
        names = self._rng.choice(list(values), self._rng.integers(1, 5), replace=False).tolist()
        return {name: [] if values[name] is None else values[name] for name in names}
