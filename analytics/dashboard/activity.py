"""Reads the non-robot events other than impressions from the warehouse, one day at a time."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ...core.people import ACCOUNT_SQL, IS_ACTIVITY_SQL, SESSION_SQL
from .event_source import EventSource, format_day_condition, select_day
from .identities import Identities

MAX_BATCH_EVENTS = 300_000  # in memory at once, as strings
LABEL_EXPRESSIONS = {
    "term": "searchText",
    "search_position": "searchPosition",
    "origin": "origin",
    "part": "coalesce(relatedComponent_componentNumber, relatedComponent_componentId)",
    "part_id": "relatedComponent_componentId",
    "previous_part": "coalesce(originalComponent_componentNumber, originalComponent_componentId)",
    "family": "coalesce(relatedComponent_family, relatedComponent_familyPath)",
    "maker": "relatedComponent_maker",
    "quality": "application_quality",
    "satellite": "application_typeOfSatellite",
    "min_radiation": "application_radiationMinimum",
    "max_radiation": "application_radiationMaximum",
    "country": "coalesce(geoIp_countryName, geoIp_countryCode)",
    "city": "geoIp_city",
    "latitude": "geoIp_latitude",
    "longitude": "geoIp_longitude",
    "device": "device_type",
    "browser": "coalesce(device_browser_group, device_browser_name)",
}


def read_activity(source: EventSource, days: Sequence[int]) -> Iterator[tuple[int, pa.Table]]:
    """Yield each of `days` with its events.

    The columns are those of Identities and LABEL_EXPRESSIONS, and `search`: a hash of the visitor
    and the search id, or 0 outside a search.
    """
    labels = ", ".join(f"{sql} AS {name}" for name, sql in LABEL_EXPRESSIONS.items())
    ids = Identities._fields
    hashes = ", ".join(f"if({name} IS NULL, 0::UBIGINT, hash({name})) AS {name}" for name in ids)
    with source.open_engine(days) as engine:
        engine.create_view(
            "activity",
            f"""SELECT date, {ACCOUNT_SQL} AS account, {SESSION_SQL} AS session,
                coalesce(ip, CASE WHEN {SESSION_SQL} IS NULL THEN user_email END) AS address,
                searchId, {labels}
            FROM events WHERE {IS_ACTIVITY_SQL} AND {format_day_condition(days)}""",
        )
        for batch in source.batch_days(days, MAX_BATCH_EVENTS):
            # Engines have different hash functions, so the local DuckDB computes all hashes.
            events = engine.local_connection.execute(
                f"""SELECT date, {", ".join(LABEL_EXPRESSIONS)},
                    if(searchId IS NULL, 0::UBIGINT, hash(coalesce({", ".join(ids)}), searchId))
                        AS search,
                    {hashes}
                FROM activity WHERE {format_day_condition(batch)}"""
            ).arrow()
            for day in batch:
                yield day, select_day(events, day)
