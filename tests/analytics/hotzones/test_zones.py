import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics.pairwise import haversine_distances

from partrec.analytics.hotzones import dbscan
from partrec.analytics.hotzones.sphere import EARTH_RADIUS_KM
from partrec.analytics.hotzones.zones import find_zones
from tests.analytics.hotzones.job_directories import DEGREE_KM

CENTRES = {
    "equator": (0, 0),
    "Denver": (39.7, -105),
    "antimeridian": (-17, 180),
    "north pole": (90, 0),
    "near the south pole": (-88.5, 170),
}


def sample_points(centre, std_km, count, seed):
    """Return [count, 2] degrees, normally distributed around `centre` with `std_km`."""
    rng = np.random.default_rng(seed)
    north, east = np.radians(centre)
    centre_point = np.array(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    )
    x, y, z = (centre_point + rng.normal(0, std_km / EARTH_RADIUS_KM, (count, 3))).T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def compute_distances_km(points, others):
    return haversine_distances(np.radians(points), np.radians(others)) * EARTH_RADIUS_KM


def cluster_points(points, weight=None, **settings):
    points = np.array(points, float).reshape(-1, 2)
    weight = np.ones(len(points)) if weight is None else np.array(weight, float)
    return find_zones(*points.T, weight, **settings)


def get_member_sets(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in set(labels) - {-1}}


def fit_reference_dbscan(points, weight, distance_km, min_weight):
    model = DBSCAN(distance_km / EARTH_RADIUS_KM, min_samples=min_weight, metric="haversine")
    return model.fit(np.radians(points), sample_weight=weight)


@pytest.mark.parametrize("centre", CENTRES.values(), ids=CENTRES)
@pytest.mark.parametrize(
    ("distance_km", "min_weight"), [(15, 4), (30, 25), (60, 40), (400, 2000), (600, 2650)]
)
def test_dbscan_matches_scikit_learn(centre, distance_km, min_weight, monkeypatch):
    monkeypatch.setattr(dbscan, "MAX_BRUTE_FORCE_PAIRS", 1000)
    monkeypatch.setattr(dbscan, "CELL_BATCH_SIZE", 10)
    points = sample_points(centre, 200, 900, seed=distance_km)
    weight = np.random.default_rng(0).integers(1, 6, len(points))
    actual = cluster_points(points, weight, distance_km=distance_km, min_weight=min_weight)
    expected = fit_reference_dbscan(points, weight, distance_km, min_weight)

    core = expected.core_sample_indices_
    assert 0 < len(core) < len(points)
    assert np.flatnonzero(actual.core_mask).tolist() == core.tolist()
    assert get_member_sets(actual.labels[core]) == get_member_sets(expected.labels_[core])
    nearest_core = core[compute_distances_km(points, points[core]).argmin(axis=1)]
    assert (actual.labels == np.where(expected.labels_ < 0, -1, actual.labels[nearest_core])).all()


@pytest.mark.parametrize("min_weight", [300, 700, 1100])
def test_core_points_of_dense_data_match_brute_force(min_weight):
    centres = sample_points((48, 2), 20, 150, seed=0)
    points = np.concatenate([sample_points(centre, 0.3, 12, n) for n, centre in enumerate(centres)])
    clustering = cluster_points(points, distance_km=30, min_weight=min_weight)
    assert (
        clustering.core_mask
        == ((compute_distances_km(points, points) <= 30).sum(axis=1) >= min_weight)
    ).all()
    assert 0 < clustering.core_mask.mean() < 1


@pytest.mark.parametrize("seed", range(10))
def test_single_linkage_matches_reference_on_dense_data(seed):
    towns = sample_points(list(CENTRES.values())[seed % 5], 250, 80, seed)
    points = np.concatenate([sample_points(town, 9, 12, seed + n) for n, town in enumerate(towns)])
    clustering = cluster_points(points, distance_km=45, min_weight=20, method="nearest")
    components = get_member_sets(fit_reference_dbscan(points, None, 45, 1).labels_)
    assert (
        get_member_sets(clustering.labels)
        == {members for members in components if len(members) >= 20}
        != components
    )


def test_single_linkage_connects_chain_too_sparse_for_dbscan():
    chain = [(0, 0.4 * step) for step in range(10)]
    [zone] = cluster_points(chain, distance_km=50, min_weight=5, method="nearest").zones
    assert (zone.location_count, zone.longitude) == (10, pytest.approx(1.8))
    assert cluster_points(chain, distance_km=50, min_weight=5).zones == []


def test_zone_across_antimeridian_has_centroid_there():
    [zone] = cluster_points([(0, 179.9), (0, -179.9)], [1, 3], distance_km=30, min_weight=4).zones
    assert (zone.latitude, zone.longitude) == (0, pytest.approx(-179.95))
    assert zone.radius_km == pytest.approx(0.15 * DEGREE_KM, abs=0.01)
    assert len(zone.polygon) == 2


def test_equivalent_coordinates_are_one_location():
    clustering = cluster_points(
        [(90, 10), (90, -70), (90, 0), (5, 180), (5, -180)], distance_km=1, min_weight=2
    )
    assert [(zone.location_count, zone.weight) for zone in clustering.zones] == [(1, 3), (1, 2)]


def test_zones_are_independent_of_point_order():
    points = sample_points((40, 0), 200, 500, seed=1)
    forwards, backwards = (
        cluster_points(p, distance_km=25, min_weight=4) for p in (points, points[::-1])
    )
    assert forwards.zones == backwards.zones
    weights = [zone.weight for zone in forwards.zones]
    assert len(weights) > 5
    assert weights == sorted(weights, reverse=True)


def test_empty_input_produces_no_zones():
    assert cluster_points([], distance_km=50, min_weight=1).zones == []


def test_memory_is_subquadratic_for_dense_cluster():
    points = sample_points((48, 2), 10, 8000, seed=0)  # all neighbourhoods would take 500 MB
    tracemalloc.start()
    [zone] = cluster_points(points, distance_km=50, min_weight=7000).zones
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert zone.location_count == 8000
    assert peak < 100e6


def compute_winding_numbers(ring, points):
    """Return 1 for points inside an anticlockwise ring, -1 inside a clockwise one, else 0."""
    (x1, y1), (x2, y2) = np.transpose(ring[:-1]), np.transpose(ring[1:])
    y, x = points[:, :1], points[:, 1:]
    side = (x2 - x1) * (y - y1) - (x - x1) * (y2 - y1)
    up, down = (y1 <= y) & (y < y2) & (side > 0), (y2 <= y) & (y < y1) & (side < 0)
    return up.sum(axis=1) - down.sum(axis=1)


@pytest.mark.parametrize("centre", CENTRES.values(), ids=CENTRES)
@pytest.mark.parametrize("distance_km", [0.01, 40, 1500])
def test_each_polygon_covers_the_area_within_distance_of_its_core_points(centre, distance_km):
    std_km = distance_km * (5 if distance_km < 1000 else 1)
    points = sample_points(centre, std_km, 150, seed=2)
    background_probes = sample_points(centre, 1.5 * std_km, 1500, seed=3)
    clustering = cluster_points(points, distance_km=distance_km, min_weight=2)
    assert clustering.zones
    for index, zone in enumerate(clustering.zones):
        core_points = points[clustering.core_mask & (clustering.labels == index)]
        # Background probes can miss a small zone, so each zone also has probes near its points.
        local_probes = [
            sample_points(point, distance_km, 400 // len(core_points), seed)
            for seed, point in enumerate(core_points)
        ]
        probes = np.concatenate([background_probes, *local_probes])
        coverage = np.zeros(len(probes), int)
        for exterior, *holes in zone.polygon:
            assert all(ring[0] == ring[-1] and len(ring) > 3 for ring in (exterior, *holes))
            assert (np.abs(exterior) <= (180, 90)).all()
            assert np.abs(np.diff(exterior, axis=0)[:, 0]).max() <= 2
            winding = sum(compute_winding_numbers(ring, probes) for ring in (exterior, *holes))
            assert set(winding) <= {0, 1}
            coverage += winding
        relative_distances = compute_distances_km(probes, core_points).min(axis=1) / distance_km
        # Set equality also fails if no probe is selected.
        assert set(coverage[relative_distances < 7 / 8]) == {1}
        assert set(coverage[relative_distances > 9 / 8]) == {0}


def test_ring_of_points_produces_polygon_with_hole():
    angles = np.linspace(0, 2 * np.pi, 30)
    ring = np.column_stack([2 * np.sin(angles), 2 * np.cos(angles)])
    [zone] = cluster_points(ring, distance_km=60, min_weight=2).zones
    [[outer, hole]] = zone.polygon
    centre_point = np.zeros((1, 2))
    assert (
        compute_winding_numbers(outer, centre_point),
        compute_winding_numbers(hole, centre_point),
    ) == (1, -1)
