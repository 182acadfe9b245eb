"""Great-circle geometry on unit vectors, which have no singularity at the antimeridian or poles.

Chord length is monotonic in arc length, so a Euclidean radius search returns exactly the points
within a great-circle distance.
"""

import numpy as np

EARTH_RADIUS_KM = 6371.0088  # the mean radius

MultiPolygon = list[list[list[list[float]]]]  # polygons, their rings, [longitude, latitude]


def to_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Convert degrees to [points, 3] unit vectors."""
    phi, theta = np.radians(latitude), np.radians(longitude)
    parallel_radius = np.cos(phi)
    return np.column_stack(
        [parallel_radius * np.cos(theta), parallel_radius * np.sin(theta), np.sin(phi)]
    )


def to_degrees(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitudes and longitudes of `vectors`, which need not be normalized."""
    x, y, z = vectors.T
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def to_chord(km: float) -> float:
    return 2 * np.sin(km / EARTH_RADIUS_KM / 2)


def to_km(chords: np.ndarray) -> np.ndarray:
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1))


def find_unique_locations(
    latitude: np.ndarray, longitude: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the unique latitudes and longitudes, south to north, and the inverse indices."""
    # Normalize equivalent coordinates: longitudes of ±180, and any longitude at a pole.
    longitude = np.where(np.abs(latitude) == 90, 0, np.where(longitude == 180, -180, longitude))
    locations, location_indices = np.unique(latitude + 1j * longitude, return_inverse=True)
    return locations.real, locations.imag, location_indices
