"""Clusters weighted points into zones."""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from .sphere import MultiPolygon, find_unique_locations, to_chord, to_degrees, to_km, to_vectors

_DEFAULT_WEIGHT_FRACTION, _MIN_DEFAULT_WEIGHT = 0.01, 5.0


class Zone(msgspec.Struct):
    """The area within the clustering distance of one cluster's core points."""

    latitude: float  # of the weighted centroid, which may lie outside a non-convex zone
    longitude: float
    weight: float
    location_count: int = msgspec.field(name="places")
    radius_km: float  # from the centroid to the farthest location
    polygon: MultiPolygon = msgspec.field(name="outline")  # GeoJSON coordinates


@dataclass(frozen=True)
class ZoneClustering:
    zones: list[Zone]  # in descending order of weight
    labels: np.ndarray  # each point's index in `zones`, or -1
    core_mask: np.ndarray  # whether each point is a core point


def compute_default_min_weight(weight: np.ndarray) -> float:
    """Scale with the total weight, so that more data does not merge all zones into one."""
    return max(_MIN_DEFAULT_WEIGHT, _DEFAULT_WEIGHT_FRACTION * weight.sum())


def find_zones(
    latitude: np.ndarray,
    longitude: np.ndarray,
    weight: np.ndarray,
    *,
    distance_km: float,
    min_weight: float,
    method: Literal["dbscan", "nearest"] = "dbscan",
) -> ZoneClustering:
    """Cluster points, in degrees, with positive weights. The result is independent of their order.

    With "dbscan", a core point has at least `min_weight` within `distance_km`. With "nearest"
    (single linkage), points within `distance_km` are connected, and a zone is a connected component
    whose total weight is at least `min_weight`.
    """
    empty_clustering = ZoneClustering([], np.full(len(weight), -1), np.zeros(len(weight), bool))
    if not len(weight) or weight.sum() < min_weight:
        return empty_clustering
    # Deferred, because scikit-learn is slow to import.
    from .dbscan import NOISE, cluster_single_linkage, run_dbscan
    from .polygons import build_polygons

    latitude, longitude, location_indices = find_unique_locations(latitude, longitude)
    vectors, weight = to_vectors(latitude, longitude), np.bincount(location_indices, weight)
    if method == "nearest":
        labels = cluster_single_linkage(vectors, to_chord(distance_km))
        core_mask = np.bincount(labels, weight)[labels] >= min_weight
        labels[~core_mask] = NOISE
    else:
        labels, core_mask = run_dbscan(vectors, weight, to_chord(distance_km), min_weight)
    if not core_mask.any():
        return empty_clustering

    member_mask = labels != NOISE
    labels[member_mask] = _relabel_by_weight(labels[member_mask], weight[member_mask])
    polygons = build_polygons(
        latitude[core_mask], longitude[core_mask], labels[core_mask], distance_km
    )
    statistics = _compute_zone_statistics(
        vectors[member_mask], weight[member_mask], labels[member_mask]
    )
    zones = [Zone(*fields) for fields in zip(*statistics, polygons, strict=True)]
    return ZoneClustering(zones, labels[location_indices], core_mask[location_indices])


def _relabel_by_weight(labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
    _, southernmost, labels = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort([southernmost, -np.bincount(labels, weight)]))[labels]


def _compute_zone_statistics(
    vectors: np.ndarray, weight: np.ndarray, labels: np.ndarray
) -> list[list]:
    """Return a list of values for each field of Zone except `polygon`."""
    sums = np.column_stack([np.bincount(labels, weight * axis) for axis in vectors.T])
    latitude, longitude = to_degrees(sums)
    radius = np.zeros(len(sums))
    chords = np.linalg.norm(vectors - to_vectors(latitude, longitude)[labels], axis=1)
    np.maximum.at(radius, labels, to_km(chords))
    totals = np.bincount(labels, weight), np.bincount(labels)
    return [
        values.tolist()
        for values in (latitude.round(6), longitude.round(6), *totals, radius.round(3))
    ]
