"""The stored cells of days and blocks, and from them the cells that the page may show."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import sqrt

import numpy as np
import pyarrow as pa

from .activity import MAX_BATCH_EVENTS, read_activity
from .aggregation import count_cells
from .cells import Cells, concatenate_cells, mask_publishable, merge_cells, select_candidates
from .event_source import EventSource
from .identities import Identities, resolve_people
from .periods import Period, list_comparisons, list_presets, split_into_blocks
from .rollups import THREAD_COUNT, DailyAggregates, DayTables

# These limits bound the work of a daily build, whatever the number of events.
MAX_CELLS = 40_000  # of a summary
MAX_DAY_CANDIDATES = 1_000  # for the page; a longer block has sqrt(days) times as many
_RECENT_DAYS = 14  # all cells of these days are candidates

_CELLS = "cells"
_CANDIDATES = "candidates"  # for the page, of a block and of each shorter block within it
_SESSIONS, _SIGN_INS = "sessions", "addresses"  # the inputs of resolve_people


class ActivityAggregates(DailyAggregates):
    kinds = (_CELLS, _CANDIDATES, _SESSIONS, _SIGN_INS)

    def __init__(self, source: EventSource, min_visitors: int) -> None:
        super().__init__(source, min_visitors, MAX_CELLS, MAX_DAY_CANDIDATES)
        self._min_visitors = min_visitors
        # A BigQuery engine is slow to open, whereas a local query opens all of its engine's files.
        if not source.bigquery.dataset:
            self.max_batch_events = MAX_BATCH_EVENTS

    def compute_days(self, days: Sequence[int]) -> Iterator[DayTables]:
        for day, events in read_activity(self.source, days):
            cells = count_cells(events, day, MAX_CELLS, self._min_visitors)
            _, identities = Identities.from_table(events).factorize_rows()
            yield day, {
                _CELLS: cells.to_table(),
                _CANDIDATES: self._select_candidates(cells, Period(day, day)).to_table(),
                _SESSIONS: identities.select_sessions().to_table(),
                _SIGN_INS: identities.select_sign_ins().to_table(),
            }

    def merge_tables(self, kind: str, block: Period, tables: list[pa.Table]) -> pa.Table:
        if kind == _SESSIONS:
            return pa.concat_tables(tables)
        if kind == _SIGN_INS:
            return Identities.from_table(pa.concat_tables(tables)).select_sign_ins().to_table()
        children = list(map(Cells.from_table, tables))
        if kind == _CELLS:
            return merge_cells(children, block, MAX_CELLS, self._min_visitors).to_table()
        own = self._select_candidates(Cells.from_table(self.read_block(_CELLS, block)), block)
        return concatenate_cells([*children, own]).to_table()

    def read_publishable_cells(self, window: Period) -> Cells:
        """Return the cells of `list_page_periods(window)` that have `min_visitors` people."""
        self.update_days(window.days)
        with ThreadPoolExecutor(THREAD_COUNT) as executor:
            # In a full build, this also merges the blocks' cells in parallel.
            blocks = filter(self.source.store.has_events, split_into_blocks(window))
            tables = list(executor.map(partial(self.read_block, _CANDIDATES), blocks))
            recent_days = [
                block
                for block in split_into_blocks(window.select_last(_RECENT_DAYS), max_days=1)
                if self.source.store.has_events(block)
            ]
            summaries = self._merge_presets(window, executor)
            summaries |= {x: Cells.from_table(self.read_block(_CELLS, x)) for x in recent_days}
            select = partial(
                select_candidates, max_count=MAX_CELLS, min_visitors=self._min_visitors
            )
            presets = executor.map(select, summaries.values())
            # These summaries have more candidates than the stored blocks that they coincide with.
            stored = (_exclude_periods(Cells.from_table(table), summaries) for table in tables)
            cells = concatenate_cells([*stored, *presets])
        sessions, sign_ins = (
            map(Identities.from_table, self.read_blocks(kind, window))
            for kind in (_SESSIONS, _SIGN_INS)
        )
        people = resolve_people(cells.identities, sessions, sign_ins)
        return cells.select_rows(
            np.flatnonzero(mask_publishable(cells, people, self._min_visitors))
        )

    def _merge_presets(self, window: Period, executor: ThreadPoolExecutor) -> dict[Period, Cells]:
        """Each preset reuses the next shorter one, and the period that it is compared with."""
        comparisons = {
            x: executor.submit(self._merge_period, x, x, [])
            for x in list_comparisons(window)
            if len(x.days) > 1
        }
        summaries: dict[Period, Cells | None] = {}
        reused: list[Period] = []
        for preset in list_presets(window):
            remainder = Period(preset.first_day, reused[-1].first_day - 1) if reused else preset
            inputs = [summaries[period] for period in reused]
            summaries[preset] = self._merge_period(preset, remainder, inputs)
            reused = [preset]
            if (previous := preset.shift(-len(preset.days))) in comparisons:
                summaries[previous] = comparisons[previous].result()
                reused.append(previous)
        summaries |= {period: future.result() for period, future in comparisons.items()}
        return {period: cells for period, cells in summaries.items() if cells}

    def _merge_period(
        self, period: Period, remainder: Period, summaries: list[Cells | None]
    ) -> Cells | None:
        """Merge `summaries` and the stored blocks of `remainder`. None if they have no events."""
        blocks = map(Cells.from_table, self.read_blocks(_CELLS, remainder))
        inputs = [*blocks, *filter(None, summaries)]
        return merge_cells(inputs, period, MAX_CELLS, self._min_visitors) if inputs else None

    def _select_candidates(self, cells: Cells, block: Period) -> Cells:
        max_count = int(MAX_DAY_CANDIDATES * sqrt(len(block.days)))
        return select_candidates(cells, max_count, self._min_visitors)


def _exclude_periods(cells: Cells, periods: Collection[Period]) -> Cells:
    is_excluded = np.isin(cells.period, [period.code for period in periods])
    return cells.select_rows(np.flatnonzero(~is_excluded)) if is_excluded.any() else cells
