"""A job's output files and its summary."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core import storage, uris
from ...core.errors import SettingsError
from .layers import AssignedSites, Layers
from .map_page import render_map
from .settings import HotzoneSettings

MAP_FILE = "map.html"
_SUMMARY_FILE = "summary.json"
_COMMON_FILES = ("zones.parquet", "zones.geojson", "places.parquet", "unplaced.parquet", MAP_FILE)
_SITES_FILE = "sites.parquet"
_TOP_ZONE_COUNT = 10


@dataclass(frozen=True)
class HotzoneResults:
    point_count: int
    layers: Layers
    sites: AssignedSites | None
    rejected_rows: pa.Table


class RejectionCount(msgspec.Struct, rename={"row_count": "rows"}):
    table: str
    reason: str
    row_count: int
    first_row: int


class HotzoneSummary(
    msgspec.Struct,
    rename={
        "point_count": "points",
        "zone_count": "zones",
        "site_count": "sites",
        "rejections": "unplaced",
    },
):
    """Written last. `files` names the output files, which a later job may replace."""

    point_count: int
    zone_count: int
    heaviest_zones: list[dict]
    site_count: int
    sites_inside: int
    rejections: list[RejectionCount]
    files: list[str]


def count_rejections(rejected_rows: pa.Table) -> list[RejectionCount]:
    """Count rejected rows by table and reason, most frequent first within each table."""
    groups = rejected_rows.group_by(["table", "reason"]).aggregate(
        [("row", "count"), ("row", "min")]
    )
    fields = groups.select(["table", "reason", "row_count", "row_min"]).to_pylist()
    reasons = [RejectionCount(*group.values()) for group in fields]
    return sorted(reasons, key=lambda reason: (reason.table, -reason.row_count, reason.first_row))


def raise_if_overwriting(settings: HotzoneSettings) -> None:
    """Only a previous job's results may be replaced, and only if they are not this job's input."""
    existing_files = set(storage.list_directory(settings.out))
    previous_files = _list_previous_files(settings.out)
    inputs = set(map(_resolve_uri, settings.input_uris))
    for name in existing_files.intersection([*_list_output_files(settings), *previous_files]):
        uri = uris.join(settings.out, name)
        if name not in previous_files or _resolve_uri(uri) in inputs:
            raise SettingsError(f"The results would replace {uri}; move it, or set another --out.")


def write_results(results: HotzoneResults, settings: HotzoneSettings) -> HotzoneSummary:
    layers, zones = results.layers, results.layers.zones.to_pylist()
    tables = {"zones": layers.zones, "places": layers.locations, "unplaced": results.rejected_rows}
    inside = []
    if results.sites:
        tables["sites"] = _join_site_columns(*results.sites)
        inside = results.sites.assignments["inside"].to_numpy()
    summary = HotzoneSummary(
        point_count=results.point_count,
        zone_count=len(zones),
        heaviest_zones=zones[:_TOP_ZONE_COUNT],
        site_count=len(inside),
        sites_inside=np.count_nonzero(inside),
        rejections=count_rejections(results.rejected_rows),
        files=_list_output_files(settings),
    )
    page = render_map(settings, layers, results.sites, summary)

    for name, table in tables.items():
        with storage.open_writer(uris.join(settings.out, f"{name}.parquet")) as file:
            pq.write_table(table, file, compression="zstd")
    storage.write_bytes(uris.join(settings.out, "zones.geojson"), _encode_geojson(zones, layers))
    storage.write_bytes(uris.join(settings.out, MAP_FILE), page.encode())
    if not results.sites and _SITES_FILE in _list_previous_files(settings.out):
        storage.remove(uris.join(settings.out, _SITES_FILE))
    storage.write_json(uris.join(settings.out, _SUMMARY_FILE), summary)
    return summary


def _list_output_files(settings: HotzoneSettings) -> list[str]:
    return [*_COMMON_FILES, *([_SITES_FILE] if settings.sites.has_input else []), _SUMMARY_FILE]


def _list_previous_files(output_uri: str) -> list[str]:
    try:
        return storage.read_json(uris.join(output_uri, _SUMMARY_FILE), HotzoneSummary).files
    except (FileNotFoundError, msgspec.DecodeError):
        return []


def _resolve_uri(uri: str) -> str:
    return str(Path(uri).resolve()) if uris.is_local(uri) else uri


def _join_site_columns(input_columns: pa.Table, assignments: pa.Table) -> pa.Table:
    """Prefix input columns whose names collide. SQL engines ignore case, so this does too."""
    used_names, names = set(assignments.column_names), []
    for name in input_columns.column_names:
        while name.lower() in used_names:
            name = f"site_{name}"
        used_names.add(name.lower())
        names.append(name)
    return pa.table(
        [*input_columns.columns, *assignments.columns], [*names, *assignments.column_names]
    )


def _encode_geojson(zones: list[dict], layers: Layers) -> bytes:
    features = [
        {
            "type": "Feature",
            "id": zone["zone"],
            "properties": zone,
            "geometry": {"type": "MultiPolygon", "coordinates": polygon},
        }
        for zone, polygon in zip(zones, layers.polygons, strict=True)
    ]
    return msgspec.json.encode({"type": "FeatureCollection", "features": features}) + b"\n"
