"""Buffers each zone's core points by a distance, and returns the union as GeoJSON polygons.

This is a scanline algorithm on evenly spaced parallels. Each point covers an interval of each
scanline, and overlapping intervals are merged. Rings connect the interval endpoints of adjacent
scanlines, so polygons split at the antimeridian and close at a pole without special cases.
"""

from itertools import pairwise

import numpy as np

from .dbscan import label_components
from .sphere import EARTH_RADIUS_KM, MultiPolygon

_SCANLINES_PER_RADIUS = 8  # so the error is at most 1/8 of the distance
_MAX_EDGE_DEGREES = 2.0  # degrees of longitude
_UNITS_PER_DEGREE = 1_000_000  # fixed-point longitude
_ANTIMERIDIAN = 180 * _UNITS_PER_DEGREE
# An endpoint is one integer: scanline * _SCANLINE_STRIDE + _ANTIMERIDIAN + longitude.
_SCANLINE_STRIDE = 4 * _ANTIMERIDIAN


def build_polygons(
    latitude: np.ndarray, longitude: np.ndarray, zone_indices: np.ndarray, distance_km: float
) -> list[MultiPolygon]:
    """Return a MultiPolygon per zone index. Exterior rings are anticlockwise; holes, clockwise."""
    radius = np.degrees(distance_km / EARTH_RADIUS_KM)
    step = 90 / np.ceil(90 * _SCANLINES_PER_RADIUS / radius)
    nearest_lines = np.rint(latitude / step).astype(np.int64)
    margin = int(radius / step) + 1
    offsets = np.arange(-margin, margin + 1)

    # Each zone has a disjoint range of scanline indices, with an empty scanline between zones.
    south = np.full(zone_indices.max() + 1, nearest_lines.max())
    north = np.full(zone_indices.max() + 1, nearest_lines.min())
    np.minimum.at(south, zone_indices, nearest_lines)
    np.maximum.at(north, zone_indices, nearest_lines)
    heights = north - south + len(offsets) + 1
    last_lines = np.cumsum(heights)
    equator_lines = last_lines - heights + margin - south

    half_widths = _compute_half_widths(
        latitude[:, None], (nearest_lines[:, None] + offsets) * step, radius
    )
    point_indices, columns = np.nonzero(half_widths > 0)
    lines = (equator_lines[zone_indices] + nearest_lines)[point_indices] + offsets[columns]
    endpoints = _merge_spans(lines, longitude[point_indices], half_widths[point_indices, columns])

    lines = endpoints // _SCANLINE_STRIDE
    x = (endpoints % _SCANLINE_STRIDE - _ANTIMERIDIAN) / _UNITS_PER_DEGREE
    zones = np.searchsorted(last_lines, lines, side="right")
    y = (lines - equator_lines[zones]) * step
    return _trace_rings(x, y, _link_endpoints(endpoints), zones, step)


def _compute_half_widths(latitude: np.ndarray, parallel: np.ndarray, radius: float) -> np.ndarray:
    """Return half the longitude interval, 0° to 180°, that a point covers on `parallel`."""
    point_phi, parallel_phi = np.radians(latitude), np.radians(parallel)
    residual = np.sin(np.radians(radius) / 2) ** 2 - np.sin((parallel_phi - point_phi) / 2) ** 2
    haversine = np.clip(residual / np.abs(np.cos(point_phi) * np.cos(parallel_phi)), 0, 1)
    return np.where(np.abs(parallel) < 90 + 1e-9, np.degrees(2 * np.arcsin(np.sqrt(haversine))), 0)


def _merge_spans(lines: np.ndarray, centres: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
    """Return the sorted endpoints of the merged intervals: west at even indices, east at odd."""
    west = np.floor((centres - half_widths) * _UNITS_PER_DEGREE).astype(np.int64)
    east = np.ceil((centres + half_widths) * _UNITS_PER_DEGREE).astype(np.int64)
    # Intervals that cross the antimeridian wrap around.
    wrapped = np.flatnonzero((west < -_ANTIMERIDIAN) | (east > _ANTIMERIDIAN))
    shift = np.where(west[wrapped] < -_ANTIMERIDIAN, 2 * _ANTIMERIDIAN, -2 * _ANTIMERIDIAN)
    origins = np.concatenate([lines, lines[wrapped]]) * _SCANLINE_STRIDE + _ANTIMERIDIAN
    west, east = (
        np.sort(
            origins
            + np.concatenate([end, end[wrapped] + shift]).clip(-_ANTIMERIDIAN, _ANTIMERIDIAN)
        )
        for end in (west, east)
    )
    gaps = west[1:] > east[:-1]
    return np.column_stack([west[np.r_[True, gaps]], east[np.r_[gaps, True]]]).ravel()


def _link_endpoints(endpoints: np.ndarray) -> np.ndarray:
    """Return the index of each endpoint's successor on its ring.

    Rings go north from east endpoints and south from west ones. The endpoints of two adjacent
    scanlines are paired from west to east.
    """
    count = len(endpoints)
    pairs = np.argsort(
        np.concatenate([endpoints + _SCANLINE_STRIDE, endpoints]), kind="stable"
    ).reshape(-1, 2)
    partners = np.empty(2 * count, np.int64)
    partners[pairs] = pairs[:, ::-1] % count
    return np.where(np.arange(count) % 2, partners[:count], partners[count:])


def _trace_rings(
    x: np.ndarray, y: np.ndarray, successors: np.ndarray, zones: np.ndarray, step: float
) -> list[MultiPolygon]:
    endpoints = np.arange(len(x))
    # A hole shares intervals with its exterior ring.
    polygon_labels = label_components(
        np.r_[endpoints, endpoints], np.r_[successors, endpoints ^ 1], len(x)
    ).tolist()
    vertices = np.column_stack([x, y]).round(6).tolist()
    # Where a ring reverses on one scanline, the true boundary lies before the next scanline.
    reversals = np.flatnonzero((y == y[successors]) & (np.abs(y) < 90 - step / 2))
    apex_y = y[reversals] + np.where(reversals % 2, step, -step) / 2
    apex_vertices = np.column_stack([(x[reversals] + x[successors[reversals]]) / 2, apex_y]).round(
        6
    )
    apexes = dict(zip(reversals.tolist(), apex_vertices.tolist(), strict=True))

    shapes: list[dict[int, list[list[list[float]]]]] = [{} for _ in range(zones[-1] + 1)]
    has_long_edge = set(zones[np.abs(x - x[successors]) > _MAX_EDGE_DEGREES].tolist())
    unvisited = successors.tolist()
    for start in range(len(x)):  # south to north, so an exterior ring precedes its holes
        ring, end = [], start
        while (successor := unvisited[end]) >= 0:
            ring.append(vertices[end])
            if end in apexes:
                ring.append(apexes[end])
            unvisited[end], end = -1, successor
        if ring:
            ring.append(ring[0])
            ring = _densify_ring(ring) if zones[start] in has_long_edge else ring
            shapes[zones[start]].setdefault(polygon_labels[start], []).append(ring)
    return [list(polygons.values()) for polygons in shapes]


def _densify_ring(ring: list[list[float]]) -> list[list[float]]:
    """Split edges that span more than _MAX_EDGE_DEGREES of longitude.

    GeoJSON edges are straight in longitude and latitude, but many renderers draw great circles,
    which for a long edge may go around the other side of the globe.
    """
    vertices = ring[:1]
    for start, end in pairwise(ring):
        segment_count = int(abs(end[0] - start[0]) / _MAX_EDGE_DEGREES) + 1
        vertices += (
            np.linspace(start, end, segment_count + 1)[1:].round(6).tolist()
            if segment_count > 1
            else [end]
        )
    return vertices
