"""Sparse integer sums by key. Addition is exact, so subtracting a table undoes adding it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import mark_run_ends


@dataclass(frozen=True)
class SumTable:
    """No row is zero in every column."""

    keys: np.ndarray  # int64, ascending and distinct
    columns: dict[str, np.ndarray]  # integers

    @classmethod
    def aggregate(
        cls, keys: np.ndarray, columns: dict[str, np.ndarray], *, is_nearly_sorted: bool = False
    ) -> "SumTable":
        """Sum the rows that have equal `keys`. Each column keeps its dtype."""
        order = keys.argsort(kind="stable" if is_nearly_sorted else None)
        keys = keys.take(order)
        last_rows = np.flatnonzero(mark_run_ends(keys))

        def sum_runs(values: np.ndarray) -> np.ndarray:
            # An overflow of the running total cancels in the differences.
            totals = values.take(order).cumsum(dtype=values.dtype).take(last_rows)
            return np.diff(totals, prepend=values.dtype.type(0))

        sums = {name: sum_runs(values) for name, values in columns.items()}
        return cls(keys.take(last_rows), sums)._drop_zero_rows(slice(None))

    @classmethod
    def merge(cls, tables: Sequence["SumTable"]) -> "SumTable":
        """The sum of one or more `tables`."""
        if len(tables) == 1:
            return tables[0]
        keys = np.concatenate([table.keys for table in tables])
        columns = {name: np.concatenate([t[name] for t in tables]) for name in tables[0].columns}
        return cls.aggregate(keys, columns, is_nearly_sorted=True)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __neg__(self) -> "SumTable":
        return SumTable(self.keys, {name: -values for name, values in self.columns.items()})

    def __add__(self, other: "SumTable") -> "SumTable":
        """Needs no sort, so it is much faster than `merge` where `other` is the smaller table."""
        if not (len(self) and len(other)):
            return self if len(self) else other
        rows = self.keys.searchsorted(other.keys)
        is_new = self.keys.take(rows, mode="clip") != other.keys
        rows += is_new.cumsum() - is_new
        is_existing = np.ones(len(self) + np.count_nonzero(is_new), bool)
        is_existing[rows[is_new]] = False

        def add_values(values: np.ndarray, increments: np.ndarray) -> np.ndarray:
            sums = np.zeros(len(is_existing), values.dtype)
            sums[is_existing] = values
            sums[rows] += increments
            return sums

        columns = {name: add_values(values, other[name]) for name, values in self.columns.items()}
        return SumTable(add_values(self.keys, other.keys * is_new), columns)._drop_zero_rows(rows)

    def get_values(self, name: str, keys: np.ndarray) -> np.ndarray:
        """The column `name` at `keys`, with 0 for a key that has no row."""
        rows = self.keys.searchsorted(keys)
        return np.append(self[name], np.int8(0))[rows] * (np.append(self.keys, 0)[rows] == keys)

    def select_rows(self, mask: np.ndarray) -> "SumTable":
        rows = np.flatnonzero(mask)
        columns = {name: values.take(rows) for name, values in self.columns.items()}
        return SumTable(self.keys.take(rows), columns)

    def _drop_zero_rows(self, candidate_rows: np.ndarray | slice) -> "SumTable":
        is_nonzero = np.any([v[candidate_rows] != 0 for v in self.columns.values()], axis=0)
        if is_nonzero.all():
            return self
        keep_mask = np.ones(len(self), bool)
        keep_mask[candidate_rows] = is_nonzero
        return self.select_rows(keep_mask)


def join_keys(high: np.ndarray, low: np.ndarray | int = 0) -> np.ndarray:
    """One int64 key from two int32 values. `low` is not negative."""
    return high.astype(np.int64) << 32 | low


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `join_keys`."""
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)
