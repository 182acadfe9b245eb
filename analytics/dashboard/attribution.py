"""Each day's impressions and their clicks, summed for the click rates and for the experiments."""

from collections.abc import Iterator, Sequence

from ...core.people import ACCOUNT_SQL, IS_HUMAN_SQL, IS_IMPRESSION_SQL, SESSION_SQL
from ...core.recommendation_ids import RequestKind
from ...warehouse.impressions import ATTRIBUTION_WINDOW_DAYS, IMPRESSION_VIEWS
from ..experiments.report import UNIT_TOTALS_SQL
from .event_source import EventSource, format_day_condition
from .periods import Period
from .rollups import DailyAggregates, DayTables

MAX_POSITION = 20  # later positions have no click rate
CLICK_CELLS, SESSION_OWNERS, UNIT_TOTALS = "clicks", "owners", "units"
_SKETCH_FACTOR = 2  # times min_visitors, since other days can reveal sessions to be one account
# What the view `impressions` reads.
_EVENT_COLUMNS = """recommendationId, date, timestamp, eventId, sourceLine, eventType, componentIds,
    searchPosition, relatedComponent_componentId, originalComponent_componentId, user_userId,
    user_email, sessionId, jsessionId, ip, isRobot, hasSharedUserId, hasSharedSessionId"""
_OWNERS_QUERY = f"""SELECT DISTINCT hash(session) AS session, hash(account) AS account
    FROM (SELECT date, {SESSION_SQL} AS session, {ACCOUNT_SQL} AS account FROM context)
    WHERE session IS NOT NULL AND account IS NOT NULL"""


class AttributionAggregates(DailyAggregates):
    """A click counts on its impression's day, and an impression only on its id's first day."""

    kinds = (CLICK_CELLS, SESSION_OWNERS, UNIT_TOTALS)
    context_days = ATTRIBUTION_WINDOW_DAYS

    def __init__(self, source: EventSource, min_visitors: int) -> None:
        super().__init__(source, min_visitors)
        self.min_visitors = min_visitors

    def compute_days(self, days: Sequence[int]) -> Iterator[DayTables]:
        contexts = {day: Period(day, day).expand(self.context_days).days for day in days}
        context_days = sorted(set().union(*contexts.values()))
        with self.source.open_engine(context_days) as engine:
            engine.create_view(
                "context_events",
                f"""SELECT {_EVENT_COLUMNS} FROM events WHERE {IS_HUMAN_SQL} AND (
                    recommendationId IS NOT NULL AND {format_day_condition(context_days)}
                    OR user_userId IS NOT NULL AND {format_day_condition(days)})""",
            )
            connection = engine.local_connection
            connection.execute("CREATE TEMP TABLE context AS FROM context_events")
            for day in days:
                # Only a day's own context is visible, so the batch does not affect its result.
                is_day = format_day_condition([day])
                connection.execute(
                    f"""CREATE OR REPLACE TEMP TABLE day_events AS
                    FROM context WHERE {format_day_condition(contexts[day])}
                        AND recommendationId IN (SELECT recommendationId FROM context
                            WHERE {is_day} AND {IS_IMPRESSION_SQL});
                    CREATE OR REPLACE TEMP TABLE responses AS
                    WITH events AS (FROM day_events)
                    SELECT recommendationId, date, timestamp, placement, modelVersion, kind,
                        experiment, arm, visitor, ip, assignmentUnit, shownCount, clicked,
                        clickedPositions
                    FROM ({IMPRESSION_VIEWS["impressions"]}) WHERE {is_day}"""
                )
                queries = {
                    CLICK_CELLS: self._build_cells_query(),
                    SESSION_OWNERS: f"{_OWNERS_QUERY} AND {is_day}",
                    UNIT_TOTALS: UNIT_TOTALS_SQL,
                }
                yield day, {kind: connection.execute(sql).arrow() for kind, sql in queries.items()}

    def _build_cells_query(self) -> str:
        """Instead of a distinct count, a cell has a sketch: the smallest hashes of its visitors."""

        def build_sketch(ids: str) -> str:
            size = _SKETCH_FACTOR * self.min_visitors
            return f"list_sort(list_distinct(list(hash({ids}))))[1:{size}]"

        return f"""SELECT date, placement, modelVersion,
                coalesce(kind = '{RequestKind.SEARCH}', false) AS is_search,
                least(shownCount, {MAX_POSITION}) AS position_count,
                count(*) AS impression_count, count(*) FILTER (WHERE clicked) AS clicked_count,
                flatten(list(string_split(trim(clickedPositions, '[]'), ','))
                    FILTER (WHERE clicked)) AS clicked_positions,
                {build_sketch("visitor")} AS visitors,
                {build_sketch("coalesce(ip, visitor)")} AS addresses
            FROM responses GROUP BY ALL"""
