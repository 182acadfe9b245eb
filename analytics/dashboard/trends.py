"""The aggregates that the page embeds. It contains no other data derived from events."""

from datetime import date

import msgspec
import numpy as np

from ..experiments.report import ExperimentReport
from ..hotzones.zones import Zone
from .cells import Cells
from .click_rates import ClickCounts
from .dimensions import MAX_POSITION, TOTAL_TABLES
from .page_tables import PageTables
from .periods import Period, list_comparisons, list_page_periods, list_presets
from .top_lists import TopLists, TopListTable
from .unmet_demand import UnmetDemand

MAX_BYTES = 5_000_000  # without the click rates, experiments and unmet demand, which are small
_MAX_ROWS = 350_000  # so many usually fit in MAX_BYTES
_SHRINK_FACTOR = 0.97  # undershoots MAX_BYTES, so that a third attempt is rare
_PRESET_PRIORITY = 20  # of a preset range or its comparison period, relative to other periods
_TOTAL_PRIORITY = 20  # of a total, relative to the head of a list
_TOPIC_TABLES = ("terms", "parts", "families", "makers")  # the page searches and compares these


class Trends(msgspec.Struct, rename="camel"):
    latest_day: date | None = msgspec.field(default=None, name="newest")
    day_count: int = msgspec.field(default=0, name="days")
    periods: list[tuple[int, int]] = []  # minimum and maximum age
    filters: dict[str, list[str]] = {}
    tables: dict[str, TopListTable] = {}
    zones: list[Zone] = []  # each name in the table `zones` starts with an index into this
    robot_events: dict[date, int] = {}  # by day; excluded from all other aggregates
    click_rates: dict[str, list[ClickCounts]] = {}  # by dimension; empty without impressions
    experiments: list[ExperimentReport] = []  # without the arms that have too few visitors
    unmet_demand: UnmetDemand | None = None  # None without a catalogue
    max_position: int = msgspec.field(default=MAX_POSITION, name="lastPosition")
    is_truncated: bool = False  # whether lists lack their least frequent rows
    # Empty unless the tables were truncated to MAX_BYTES. Otherwise, a segment has lists in a
    # period only if its visit count over all days exceeds that period's threshold.
    audience_thresholds: list[float] = msgspec.field(default_factory=list, name="leastAudience")


def compute_trends(cells: Cells, window: Period) -> Trends:
    """`cells` are the publishable cells of `window`."""
    periods = list_page_periods(window)
    tables = PageTables(cells, periods)
    trends = Trends(
        latest_day=date.fromordinal(window.last_day),
        day_count=len(window.days),
        periods=[(window.last_day - last, window.last_day - first) for first, last in periods],
        filters=tables.filters,
        zones=tables.zones,
        is_truncated=bool(cells.floors.any()),
    )
    presets = {*list_presets(window), *list_comparisons(window)}
    _fill_tables(trends, tables, np.array([period in presets for period in periods]))
    return trends


def _fill_tables(trends: Trends, tables: PageTables, is_preset: np.ndarray) -> None:
    """Set `trends.tables`, dropping the lowest-priority rows until the JSON fits in MAX_BYTES."""

    def compute_row_priorities(name: str, table: TopLists) -> np.ndarray | int:
        if name in _TOPIC_TABLES:
            return table.compute_trend_priorities(is_preset)
        return _TOTAL_PRIORITY if name in TOTAL_TABLES else table.compute_rank_priorities()

    lists = tables.rank_tables()
    visits = lists["visits"].aggregates
    overall = visits.select_rows(visits.period == len(trends.periods) - 1)
    audience_sizes = np.bincount(overall.segment, overall.amount, tables.segment_count)
    period_priorities = np.where(is_preset, _PRESET_PRIORITY, 1)
    slice_priorities = np.outer(period_priorities, audience_sizes).ravel()
    priorities = {
        name: slice_priorities[table.slice_indices] * compute_row_priorities(name, table)
        for name, table in lists.items()
    }

    all_priorities = np.concatenate(list(priorities.values()))
    max_rows = _MAX_ROWS
    while True:
        cutoff = (
            np.partition(all_priorities, -max_rows - 1)[-max_rows - 1]
            if max_rows < len(all_priorities)
            else 0
        )
        trends.audience_thresholds = (cutoff / period_priorities).tolist() if cutoff else []
        trends.is_truncated |= bool(cutoff)
        trends.tables = {name: x.to_table(priorities[name] > cutoff) for name, x in lists.items()}
        tables.add_part_ids(trends.tables["parts"])
        byte_count = len(msgspec.json.encode(trends))
        if byte_count <= MAX_BYTES or not max_rows:
            return
        max_rows = int(min(max_rows, len(all_priorities)) * _SHRINK_FACTOR * MAX_BYTES / byte_count)
