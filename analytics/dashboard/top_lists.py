"""Ranks a table's aggregates into a list for each slice (period and segment)."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import factorize_keys, mark_run_starts
from .aggregation import argsort_stable
from .categorical import decode_json

HEAD_LENGTH = 12  # the first rows of a list, which are retained or dropped together
_UNFILTERED_HEAD_LENGTH = 60  # the same for the unfiltered lists of preset periods


class Aggregates(NamedTuple):
    period: np.ndarray
    segment: np.ndarray
    label: np.ndarray
    amount: np.ndarray
    error: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "Aggregates":
        return Aggregates(*(column[rows] for column in self))


class TopListTable(msgspec.Struct):
    """The lists of all slices, concatenated. Each is in descending order of amount."""

    names: list[list[Any]]
    slices: list[int] = msgspec.field(name="views")  # period * segment_count + segment
    lengths: list[int]  # of each slice's list
    labels: list[int]  # indices into `names`
    amounts: list[int]
    errors: list[int]  # by how much each amount may be too low; empty if all are exact


class TopLists:
    """A table's aggregates by slice and descending amount. `label_texts` are JSON categories."""

    def __init__(self, label_texts: pa.Array, aggregates: Aggregates, segment_count: int) -> None:
        period, segment, _, amount, _ = aggregates
        slice_indices = period.astype(np.int32) * segment_count + segment
        order = argsort_stable(slice_indices, amount.max(initial=0) - amount)
        self._label_texts, self.aggregates = label_texts, aggregates.select_rows(order)
        self.slice_indices = slice_indices.take(order)
        # Equal amounts have equal ranks, so the size limit retains or drops them together.
        tie_starts = np.flatnonzero(mark_run_starts(self.slice_indices, self.aggregates.amount))
        slice_starts = tie_starts * mark_run_starts(self.slice_indices[tie_starts])
        tie_ranks = tie_starts - np.maximum.accumulate(slice_starts) + 1
        self._ranks = tie_ranks.astype(np.int32).repeat(np.diff(tie_starts, append=len(order)))

    def compute_rank_priorities(self) -> np.ndarray:
        return np.minimum(1, HEAD_LENGTH / self._ranks) ** 2

    def compute_trend_priorities(self, is_preset_period: np.ndarray) -> np.ndarray:
        """Like `compute_rank_priorities`, but a label has its best rank in all preset periods.

        A label that is listed in one of them therefore keeps the rows to compare it with.
        """
        rows = np.flatnonzero(is_preset_period[self.aggregates.period])
        segment, label = self.aggregates.segment[rows], self.aggregates.label[rows]
        groups, first_rows = factorize_keys(segment.astype(np.int64) << 32 | label)
        best_ranks = np.full(len(first_rows), len(self._ranks), self._ranks.dtype)
        np.minimum.at(best_ranks, groups, self._ranks[rows])
        priorities, ranks = (HEAD_LENGTH / self._ranks) ** 2, best_ranks[groups]
        # Unfiltered lists decay more slowly, because users search their tails.
        priorities[rows] = np.where(
            segment == 0, _UNFILTERED_HEAD_LENGTH / ranks, (HEAD_LENGTH / ranks) ** 2
        )
        return np.minimum(1, priorities)

    def to_table(self, keep_mask: np.ndarray) -> TopListTable:
        rows = np.flatnonzero(keep_mask)
        _, _, codes, amounts, errors = self.aggregates.select_rows(rows)
        slice_indices = self.slice_indices[rows]
        # Alphabetical order is independent of the order of stored events.
        used_codes = np.flatnonzero(np.bincount(codes))
        used_codes = used_codes[pc.sort_indices(self._label_texts.take(used_codes)).to_numpy()]
        name_ranks = np.empty(len(self._label_texts), np.int64)
        name_ranks[used_codes] = np.arange(len(used_codes))
        labels = name_ranks[codes]
        ties = np.cumsum(mark_run_starts(slice_indices, amounts))
        order = np.argsort(ties << 32 | labels, kind="stable")
        starts = np.flatnonzero(mark_run_starts(slice_indices))
        return TopListTable(
            names=decode_json(self._label_texts.take(used_codes)),
            slices=slice_indices[starts].tolist(),
            lengths=np.diff(starts, append=len(codes)).tolist(),
            labels=labels[order].tolist(),
            amounts=amounts.tolist(),
            errors=errors[order].tolist() if errors.any() else [],
        )
