"""Demand by location: aggregate counts of the visitors who viewed a part."""

from datetime import date

import numpy as np

from ...core.errors import SettingsError, suggest_name
from ...core.events import DERIVED_FIELDS, EVENT_FIELDS, PERSONAL_FIELDS
from ...core.people import PEOPLE_EVENTS_SQL
from ...core.tabular.sql import quote_identifier
from .settings import ZoneSettings
from .zones import ZoneClustering, compute_default_min_weight, find_zones


def find_demand_zones(
    latitude: np.ndarray, longitude: np.ndarray, visitors: np.ndarray
) -> ZoneClustering:
    """Cluster with the defaults of `partrec hotzones`. The caller must suppress small groups."""
    distance_km, min_weight = ZoneSettings().distance_km, compute_default_min_weight(visitors)
    return find_zones(latitude, longitude, visitors, distance_km=distance_km, min_weight=min_weight)


def build_demand_sql(
    since: date,
    min_visitors: int,
    *,
    category: str,
    monthly: bool,
    where: str,
    until: date = date.max,
) -> str:
    """Return SQL that counts people by location, and optionally by `category` and month.

    Coordinates are rounded to 0.1°. Robots and groups below `min_visitors` are excluded.
    """
    groups = {"latitude": "round(geoIp_latitude, 1)", "longitude": "round(geoIp_longitude, 1)"}
    if category:
        allowed = (EVENT_FIELDS | DERIVED_FIELDS).keys() - PERSONAL_FIELDS
        if category not in allowed:
            raise SettingsError(
                f"Demand cannot be split by {category}; "
                f"did you mean {suggest_name(category, sorted(allowed))}?"
            )
        groups["category"] = quote_identifier(category)
    if monthly:
        groups["month"] = "month(date)"
    positions = ", ".join(str(position + 1) for position in range(len(groups)))
    visitors = "count(DISTINCT person)"
    return f"""
        SELECT {", ".join(f"{sql} AS {name}" for name, sql in groups.items())},
            {visitors} AS visitors, max(date) AS latest,
            CASE WHEN min(geoIp_city) = max(geoIp_city) THEN min(geoIp_city) END AS city
        FROM ({PEOPLE_EVENTS_SQL}) AS components
        WHERE date BETWEEN DATE '{since}' AND DATE '{until}'
            AND coalesce(originalComponent_componentId, relatedComponent_componentId) IS NOT NULL
            AND geoIp_latitude IS NOT NULL AND geoIp_longitude IS NOT NULL
            AND ({where or "true"})
        GROUP BY {positions}
        HAVING {visitors} >= {min_visitors}
        ORDER BY {positions}
    """
