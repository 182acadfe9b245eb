"""Each day's numbers of robots' events and of impressions, and the experiments that it mentions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from ...core.people import IS_HUMAN_SQL, IS_IMPRESSION_SQL
from ...core.recommendation_ids import RECOMMENDATION_ID_PATTERN
from .event_source import format_day_condition, select_day
from .periods import Period
from .rollups import DailyAggregates, DayTables

_COUNTS = "counts"


class EventSummary(NamedTuple):
    robot_counts: dict[date, int]  # for the days that have any, without impressions
    impression_count: int
    experiment_days: dict[int, list[int]]  # by number: the days with its impressions, ascending


class EventCounts(DailyAggregates):
    kinds = (_COUNTS,)

    def compute_days(self, days: Sequence[int]) -> Iterator[DayTables]:
        with self.source.open_engine(days) as engine:
            counts = engine.run_query(
                f"""SELECT date, regexp_replace(arm, '[^0-9]', '', 'g')::BIGINT AS experiment,
                    count(*) FILTER (WHERE NOT is_impression) AS robot_count,
                    count(*) FILTER (WHERE is_impression) AS impression_count
                FROM (
                    SELECT date, {IS_IMPRESSION_SQL} AS is_impression, CASE
                        WHEN {IS_IMPRESSION_SQL}
                            AND regexp_matches(recommendationId, '{RECOMMENDATION_ID_PATTERN}')
                        THEN nullif(split_part(recommendationId, '.', 3), '') END AS arm
                    FROM events WHERE {format_day_condition(days)}
                        AND ({IS_IMPRESSION_SQL} OR NOT ({IS_HUMAN_SQL}))
                ) AS counted_events GROUP BY 1, 2"""
            )
        for day in days:
            yield day, {_COUNTS: select_day(counts, day)}

    def summarize_events(self, period: Period) -> EventSummary:
        self.update_days(period.days)
        tables = list(self.read_blocks(_COUNTS, period))
        rows = pa.concat_tables(tables).sort_by("date").to_pylist() if tables else []
        experiment_days = defaultdict(list)
        for row in rows:
            if row["experiment"] is not None:
                experiment_days[row["experiment"]].append(row["date"].toordinal())
        return EventSummary(
            {row["date"]: row["robot_count"] for row in rows if row["robot_count"]},
            sum(row["impression_count"] for row in rows),
            dict(experiment_days),
        )
