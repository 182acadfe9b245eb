"""Click rates of the responses that the site showed, by placement, position and model version."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from ...core.tabular.sql import open_duckdb
from .attribution import CLICK_CELLS, SESSION_OWNERS, AttributionAggregates
from .periods import Period

_MAX_LABELS = 30  # per dimension and period: those with the most impressions

# Replaces the sessions to which one account signs in, on any of the days, with that account.
_RESOLVED_CELLS = """
    WITH sketches AS (SELECT rowid AS cell, unnest(visitors) AS visitor FROM stored_cells),
    owners AS (
        SELECT session, min(account) AS account FROM session_owners
        WHERE session IN (SELECT visitor FROM sketches)
        GROUP BY session HAVING min(account) = max(account)
    )
    SELECT * FROM stored_cells JOIN (
        SELECT cell, list(coalesce(account, visitor)) AS people
        FROM sketches LEFT JOIN owners ON visitor = session GROUP BY cell
    ) ON stored_cells.rowid = cell"""


class ClickCounts(NamedTuple):
    period: int
    label: str | None  # None if the ids have no such field, or are malformed
    impression_count: int
    clicked_count: int


def compute_click_rates(
    aggregates: AttributionAggregates, periods: Sequence[Period], recent: Period
) -> dict[str, list[ClickCounts]]:
    """Return each dimension's counts in the `periods` in which `min_visitors` saw a label.

    Only the periods within `recent` have counts. Searches count only by placement, because their
    much higher rate would hide that of the recommendations. The minimum applies to IP addresses
    too, since one person can have many anonymous sessions.
    """
    owner_days = range(recent.first_day - aggregates.context_days, recent.last_day + 1)
    aggregates.update_days(owner_days)
    spans = [
        {"period": index, "first_day": first, "last_day": last}
        for index, period in enumerate(periods)
        if period.first_day >= recent.first_day
        for first, last in [map(date.fromordinal, period)]
    ]
    tables = {
        "periods": pa.Table.from_pylist(spans),
        "stored_cells": pa.concat_tables(aggregates.read_days(CLICK_CELLS, recent.days)),
        "session_owners": pa.concat_tables(aggregates.read_days(SESSION_OWNERS, owner_days)),
    }
    with open_duckdb() as connection:
        for name, table in tables.items():
            connection.from_arrow(table).create(name)
        connection.execute(f"CREATE TABLE daily_cells AS {_RESOLVED_CELLS}")
        rows = connection.execute(
            f"""WITH recommendation_cells AS (
                SELECT * FROM daily_cells WHERE NOT is_search
            ), position_cells AS (
                SELECT *, unnest(range(1, position_count + 1))::TEXT AS label
                FROM recommendation_cells
            ), labelled_cells AS (
                SELECT 'placement' AS dimension, placement AS label,
                    date, impression_count, clicked_count, people, addresses FROM daily_cells
                UNION ALL SELECT 'version', modelVersion, date, impression_count, clicked_count,
                    people, addresses FROM recommendation_cells
                UNION ALL SELECT 'position', label, date, impression_count,
                    coalesce(len(list_filter(clicked_positions, text -> text = label)), 0),
                    people, addresses FROM position_cells
            )
            SELECT dimension, period, label, sum(impression_count), sum(clicked_count)
            FROM labelled_cells JOIN periods ON date BETWEEN first_day AND last_day
            GROUP BY dimension, period, label
            HAVING list_unique(flatten(list(people))) >= {aggregates.min_visitors}
                AND list_unique(flatten(list(addresses))) >= {aggregates.min_visitors}
            QUALIFY row_number() OVER (
                PARTITION BY dimension, period ORDER BY sum(impression_count) DESC, label
            ) <= {_MAX_LABELS}
            ORDER BY dimension, period, label"""
        ).fetchall()
    counts: dict[str, list[ClickCounts]] = {"placement": [], "position": [], "version": []}
    for dimension, *fields in rows:
        counts[dimension].append(ClickCounts(*fields))
    return counts
