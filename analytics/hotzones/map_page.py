"""The interactive map: one HTML file that needs no network."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...core.tabular import value_parsing
from ...core.tabular.headers import normalize_header
from ..web.page import read_asset, render_page
from .column_parsing import is_scalar_type
from .layers import AssignedSites, Layers
from .settings import HotzoneSettings

# Limits that keep the page responsive. It shows a note when its data is truncated.
MAX_ZONES = 2_000
MAX_LOCATIONS = 50_000
MAX_SITES = 100_000
_MAX_SITE_COLUMNS = 4


def render_map(
    settings: HotzoneSettings, layers: Layers, sites: AssignedSites | None, totals: Any
) -> str:
    locations = layers.locations.select(["latitude", "longitude", "category", "month", "weight"])
    top_indices = pc.select_k_unstable(locations, MAX_LOCATIONS, [("weight", "descending")])
    data = {
        "title": settings.title,
        "credit": settings.credit,
        "method": settings.zones.method,
        "distance_km": settings.zones.distance_km,
        "totals": totals,
        "zones": [
            zone | {"label": layers.zone_labels.get(zone["zone"])}
            for zone in layers.zones[:MAX_ZONES].to_pylist()
        ],
        "outlines": layers.polygons[:MAX_ZONES],
        "places": locations.take(top_indices).to_pydict(),
        "sites": _serialize_sites(*sites, has_explicit_columns=bool(settings.sites.columns))
        if sites
        else None,
    }
    return render_page(
        title=settings.title,
        body=read_asset(__package__, "page.html"),
        data=data,
        scripts=[read_asset(__package__, name) for name in ("regions.js", "map.js", "page.js")],
        style=read_asset(__package__, "page.css"),
    )


def _serialize_sites(
    input_columns: pa.Table, assignments: pa.Table, *, has_explicit_columns: bool
) -> dict[str, Any]:
    names = [field.name for field in input_columns.schema if is_scalar_type(field.type)]
    if not has_explicit_columns:  # prefer name columns as labels
        names.sort(
            key=lambda name: (
                not normalize_header(name).startswith("name"),
                "name" not in normalize_header(name),
            )
        )
    rows = pc.sort_indices(assignments, [("distance_km", "ascending")])[:MAX_SITES]
    labels = {
        name: value_parsing.to_trimmed_text(
            input_columns[name].take(rows).combine_chunks()
        ).to_pylist()
        for name in names[:_MAX_SITE_COLUMNS]
    }
    selected_columns = ["row", "latitude", "longitude", "inside_zones"]
    return {
        "labels": list(labels.items()),
        **assignments.select(selected_columns).take(rows).to_pydict(),
    }
