"""Clusters each layer (one category in one month), and assigns sites to the nearest zones."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ...core.arrays import counts_to_offsets, mark_run_starts
from ...core.concurrency import map_in_threads
from ...core.tabular.dictionary_arrays import to_numpy
from .dbscan import find_nearest
from .settings import ZoneSettings
from .sphere import MultiPolygon, find_unique_locations, to_chord, to_km, to_vectors
from .zones import Zone, ZoneClustering, compute_default_min_weight, find_zones

_MONTH_CODE_COUNT = 13  # 1 to 12, and 0 for the entire year
_ZONE_STATISTICS_SCHEMA = pa.schema(
    {
        "latitude": pa.float64(),
        "longitude": pa.float64(),
        "weight": pa.float64(),
        "places": pa.int64(),
        "radius_km": pa.float64(),
    }
)


@dataclass(frozen=True)
class WeightedPoints:
    latitude: np.ndarray
    longitude: np.ndarray
    weight: np.ndarray
    month: np.ndarray  # 0 unless the method is monthly
    category: np.ndarray  # a 1-based index into `categories`, or 0 if there are none
    categories: list[str]
    labels: pa.Array | None  # the name of each point's location


@dataclass(frozen=True)
class Layers:
    """The zones of all layers. Zone ids start at 1, in descending order of weight."""

    zones: pa.Table
    polygons: list[MultiPolygon]
    locations: pa.Table  # each layer's locations, with their weights and zone ids
    layer_keys: np.ndarray  # for each row of `locations`, in ascending order
    zone_labels: dict[int, str]  # by zone id: the label with the most weight in the zone


class AssignedSites(NamedTuple):
    input_columns: pa.Table  # from the sites table
    assignments: pa.Table  # each site's location and zones


def cluster_layers(points: WeightedPoints, settings: ZoneSettings) -> Layers:
    latitude, longitude, location_indices = find_unique_locations(points.latitude, points.longitude)
    keys = (points.category * _MONTH_CODE_COUNT + points.month) * len(latitude) + location_indices
    keys, key_indices = np.unique(keys, return_inverse=True)
    layer_keys, key_locations = np.divmod(keys, len(latitude))
    latitude, longitude = latitude[key_locations], longitude[key_locations]
    weight = np.bincount(key_indices, points.weight)

    def cluster_layer(layer: slice) -> ZoneClustering:
        return find_zones(
            latitude[layer],
            longitude[layer],
            weight[layer],
            distance_km=settings.distance_km,
            min_weight=settings.min_weight or compute_default_min_weight(weight[layer]),
            method="nearest" if settings.method == "nearest" else "dbscan",
        )

    zones, zone_layers, layer_slices = list[Zone](), [], _slice_runs(layer_keys)
    labels, core_mask = np.full(len(keys), -1), np.zeros(len(keys), bool)
    clusterings = map_in_threads(cluster_layer, layer_slices)
    for layer, clustering in zip(layer_slices, clusterings, strict=True):
        labels[layer] = np.where(clustering.labels < 0, -1, clustering.labels + len(zones))
        core_mask[layer] = clustering.core_mask
        zones += clustering.zones
        zone_layers += [layer_keys[layer.start]] * len(clustering.zones)

    def decode_layer_keys(layers: np.ndarray) -> dict[str, pa.Array]:
        category, month = np.divmod(layers, _MONTH_CODE_COUNT)
        names = pa.array([None, *points.categories], pa.string())
        return {"category": names.take(category), "month": pa.array(month, mask=month == 0)}

    order = np.argsort([-zone.weight for zone in zones], kind="stable")
    zones, zone_ids = [zones[index] for index in order], np.append(np.argsort(order) + 1, 0)
    statistics = pa.Table.from_pylist(
        msgspec.to_builtins([msgspec.structs.replace(zone, polygon=[]) for zone in zones]),
        _ZONE_STATISTICS_SCHEMA,
    )
    zone_columns = {
        "zone": np.arange(len(zones)) + 1,
        **decode_layer_keys(np.array(zone_layers, int)[order]),
    }
    zone_columns |= zip(statistics.column_names, statistics.columns, strict=True)
    locations = {
        "latitude": latitude,
        "longitude": longitude,
        **decode_layer_keys(layer_keys),
        "weight": weight,
    }
    locations |= {"zone": pa.array(zone_ids[labels], mask=labels < 0), "core": core_mask}
    return Layers(
        pa.table(zone_columns),
        [zone.polygon for zone in zones],
        pa.table(locations),
        layer_keys,
        _select_zone_labels(points, zone_ids[labels][key_indices]),
    )


def _select_zone_labels(points: WeightedPoints, zone_ids: np.ndarray) -> dict[int, str]:
    """`zone_ids` has each point's zone, or 0."""
    if points.labels is None:
        return {}
    table = pa.table({"zone": zone_ids, "label": points.labels, "weight": points.weight})
    totals = (
        table.filter(zone_ids > 0)
        .drop_null()
        .group_by(["zone", "label"])
        .aggregate([("weight", "sum")])
        .sort_by([("weight_sum", "ascending"), ("label", "descending")])
    )
    return dict(zip(totals["zone"].to_pylist(), totals["label"].to_pylist(), strict=True))


def assign_sites(
    latitude: np.ndarray, longitude: np.ndarray, layers: Layers, distance_km: float
) -> pa.Table:
    """Return each site's nearest zone, and the zones that contain it (at most one per layer).

    Distance is to a zone's nearest core point. If zones share that point, the highest weight wins.
    """
    is_core = to_numpy(layers.locations["core"].combine_chunks())
    core_points = layers.locations.filter(is_core)
    core_latitude, core_longitude, zone_ids = (
        to_numpy(core_points[name].combine_chunks()) for name in ("latitude", "longitude", "zone")
    )
    latitude, longitude, location_indices = find_unique_locations(latitude, longitude)
    sites, eps = to_vectors(latitude, longitude), to_chord(distance_km)

    chords, zone = np.full(len(sites), np.nan), np.zeros(len(sites), np.int64)
    pairs = [np.empty((2, 0), np.int64)]
    if len(core_points):
        chords, zone = _find_nearest_zone(core_latitude, core_longitude, zone_ids, sites)
        vectors = to_vectors(core_latitude, core_longitude)
        inside = np.flatnonzero(chords <= eps)
        for layer in _slice_runs(layers.layer_keys[is_core]):
            rows, nearest_indices = _find_nearest_within(vectors[layer], sites[inside], eps)
            pairs.append(np.stack([inside[rows], zone_ids[layer][nearest_indices]]))

    site_indices, containing_zones = np.concatenate(pairs, axis=1)
    offsets = counts_to_offsets(np.bincount(site_indices, minlength=len(sites)))
    nearest_zones = layers.zones.select(["zone", "category", "month"]).take(
        pa.array(zone - 1, mask=zone == 0)
    )
    columns = dict(zip(nearest_zones.column_names, nearest_zones.columns, strict=True)) | {
        "distance_km": pa.array(to_km(chords).round(3), mask=zone == 0),
        "inside": chords <= eps,
        "inside_zones": pa.ListArray.from_arrays(
            offsets, containing_zones[np.lexsort([containing_zones, site_indices])]
        ),
    }
    return pa.table(columns).take(location_indices)


def _find_nearest_zone(
    latitude: np.ndarray, longitude: np.ndarray, zone_ids: np.ndarray, sites: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's chord to the nearest location, and the lowest zone id at that location."""
    latitude, longitude, location_indices = find_unique_locations(latitude, longitude)
    min_zone_ids = np.full(len(latitude), zone_ids.max())
    np.minimum.at(min_zone_ids, location_indices, zone_ids)
    chords, nearest_indices = find_nearest(to_vectors(latitude, longitude), sites)
    return chords, min_zone_ids[nearest_indices]


def _find_nearest_within(
    targets: np.ndarray, vectors: np.ndarray, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of vectors that have a target within `eps`, and of the nearest ones."""
    in_bounds = (vectors >= targets.min(axis=0) - eps) & (vectors <= targets.max(axis=0) + eps)
    if not len(rows := np.flatnonzero(in_bounds.all(axis=1))):
        return rows, rows
    chords, nearest_indices = find_nearest(targets, vectors[rows])
    return rows[chords <= eps], nearest_indices[chords <= eps]


def _slice_runs(values: np.ndarray) -> list[slice]:
    """Return a slice for each run of equal values."""
    starts = np.flatnonzero(mark_run_starts(values)).tolist()
    return list(map(slice, starts, [*starts[1:], len(values)]))
