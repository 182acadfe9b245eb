"""The counts of all histories, as the examples artifact holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from ...core.array_file import ArrayFile, write_array_file
from ...core.digest import compute_digest
from ...core.examples import COUNTS, Histories
from ...core.latest_day import find_latest_time
from ...core.sum_table import SumTable, join_keys, split_keys
from .counting import DAYS, ITEMS, PERIODS, Tables, count_histories, subtract_tables
from .coviews import TREND_HALF_LIFE, TREND_SMOOTHING

_KEYS = "keys"


@dataclass(frozen=True)
class Counts:
    """The tables of counting.py, by ComponentIndices.

    They may lack rows that cannot be served: those with too few people, or too low a score.
    """

    tables: Tables
    item_count: int
    latest_time: int  # microseconds since 1970
    period_days: int = 1  # the resolution of PERIODS

    @classmethod
    def from_histories(cls, histories: Histories, people: np.ndarray, item_count: int) -> "Counts":
        return cls(count_histories(histories, people), item_count, _find_latest_time(histories))

    @classmethod
    def load(cls, examples_directory: Path) -> "Counts":
        file = ArrayFile(str(examples_directory / COUNTS))
        return cls(read_tables(file), *file["scalars"].tolist())

    def save(self, examples_directory: Path) -> None:
        scalars = np.array([self.item_count, self.latest_time, self.period_days], np.int64)
        arrays = flatten_tables(self.tables) | {"scalars": scalars}
        write_array_file(str(examples_directory / COUNTS), arrays)

    def compute_checksum(self) -> str:
        arrays = flatten_tables(self.tables)
        return compute_digest([xxh3_64_hexdigest(array.data) for array in arrays.values()])

    def restrict(self, histories: Histories, retained: Histories, visitors: pa.Table) -> "Counts":
        """The counts if the people of `histories`, who include the latest, had only `retained`."""
        people = visitors["person"].to_numpy()
        mask = histories.mark_changed_visitors(retained)
        mask |= np.isin(people, people[mask]) & (people >= 0)
        change = subtract_tables(
            *(count_histories(h.select_visitors(mask), people) for h in (retained, histories))
        )
        change[PERIODS] = widen_periods(change[PERIODS], self.period_days)
        tables = {name: self.tables[name] + change[name] for name in change}
        return replace(self, tables=tables, latest_time=_find_latest_time(retained))

    def get_item_column(self, name: str) -> np.ndarray:
        """[items]: a column of ITEMS."""
        table = self.tables[ITEMS]
        values = np.zeros(self.item_count, table[name].dtype)
        values[table.keys >> 32] = table[name]
        return values

    def get_views_by_day(self) -> tuple[np.ndarray, np.ndarray]:
        """Ascending days since 1970, and the number of interactions on each."""
        return self.tables[DAYS].keys >> 32, self.tables[DAYS]["views"]

    def compute_visitor_fractions(self) -> np.ndarray:
        """Each item's weighted fraction of all visitors, in [0, 1].

        A visitor has the weight of their highest event type: with the item in the numerator, and
        with any item in the denominator. So a crawler cannot make an item popular.
        """
        total_weight = self.tables[DAYS]["visitor_weights"].sum()
        return self.get_item_column("visitor_weights") / max(total_weight, 1)

    def compute_trends(self, half_life: float = TREND_HALF_LIFE) -> np.ndarray:
        """Per item, sqrt(time-decayed visitors / visitors): above 1 if they are unusually recent.

        An item's visitors in one period all count at their mean time.
        """
        periods = self.tables[PERIODS]
        if not len(periods):
            return np.ones(self.item_count)
        visitor_counts = periods["visitors"]
        ages = (self.latest_time // 10**6 - periods["seconds"] / visitor_counts).clip(0)
        weights = visitor_counts * np.exp2(ages / (-half_life * max(ages.max(), 1)))
        weights *= visitor_counts.sum() / weights.sum()
        decayed_counts = np.bincount(periods.keys >> 32, weights, self.item_count)
        return np.sqrt(
            (decayed_counts + TREND_SMOOTHING)
            / (self.get_item_column("visitors") + TREND_SMOOTHING)
        )


def _find_latest_time(histories: Histories) -> int:
    return find_latest_time(histories.times) if len(histories.times) else 0


def widen_periods(periods: SumTable, period_days: int) -> SumTable:
    """Merge the rows of a PERIODS table into periods of `period_days`."""
    if period_days == 1:
        return periods
    items, days = split_keys(periods.keys)
    keys = join_keys(items, days // period_days)
    return SumTable.aggregate(keys, periods.columns, is_nearly_sorted=True)


def flatten_tables(tables: Mapping[str, SumTable]) -> dict[str, np.ndarray]:
    """The arrays that `read_tables` expects."""
    return {
        f"{table_name}.{name}": values
        for table_name, table in tables.items()
        for name, values in {_KEYS: table.keys, **table.columns}.items()
    }


def read_tables(file: ArrayFile) -> Tables:
    arrays: dict[str, dict[str, np.ndarray]] = {}
    for name in file.names:
        table_name, _, column_name = name.partition(".")
        if column_name:
            arrays.setdefault(table_name, {})[column_name] = file[name]
    return {name: SumTable(columns.pop(_KEYS), columns) for name, columns in arrays.items()}
