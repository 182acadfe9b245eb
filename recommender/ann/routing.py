"""The routing vectors: a query probes the cells whose routing vectors score highest."""

import numpy as np

from ..model.embeddings import SQUARED_NORM_FLOOR, normalize_rows
from .kmeans import SAMPLE_SIZE, VectorSource, sample_indices
from .tuning import Neighbours

_WHITENING_EXPONENTS = (0, 0.125, 0.25)  # 0.5 would give every direction the same variance
_MIN_RELATIVE_EIGENVALUE = 1e-3


def select_routing_vectors(
    get_vectors: VectorSource, centroids: np.ndarray, cells: np.ndarray, neighbours: Neighbours
) -> np.ndarray:
    """The `centroids`, whitened to the degree that reaches `neighbours` soonest.

    If most vectors share a direction, such as popularity, it raises a centroid's score for every
    query, but says little about which cell has one query's best matches. Whitening then saves a
    quarter of the scan. With other vectors it can double it.
    """
    indices = sample_indices(len(cells), SAMPLE_SIZE)
    sample, sample_cells, cell_sizes = get_vectors(indices), cells[indices], np.bincount(cells)
    eigenvalues, eigenvectors = np.linalg.eigh(sample.T @ sample + np.eye(sample.shape[1]))
    eigenvalues = (eigenvalues / eigenvalues[-1]).clip(_MIN_RELATIVE_EIGENVALUE)

    def count_scanned_codes(directions: np.ndarray) -> int:
        """Up to and including each neighbour's cell, summed over the neighbours."""
        order = np.argsort(-(neighbours.queries @ directions.T))
        counts = np.empty(order.shape, np.int64)
        np.put_along_axis(counts, order, cell_sizes[order].cumsum(axis=1), axis=1)
        return counts[neighbours.query_indices, cells[neighbours.vector_indices]].sum()

    trials = (
        normalize_rows(centroids @ (eigenvectors * eigenvalues**-exponent) @ eigenvectors.T)
        for exponent in _WHITENING_EXPONENTS
    )
    return _fit_to_vectors(min(trials, key=count_scanned_codes), sample, sample_cells)


def _fit_to_vectors(directions: np.ndarray, vectors: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Minimize the residuals by a common scale and offset, which keep the order of the cells."""
    directions = directions - directions[cells].mean(axis=0)
    assigned = directions[cells]
    scale = np.vdot(assigned, vectors) / max(np.vdot(assigned, assigned), SQUARED_NORM_FLOOR)
    return (scale * directions + vectors.mean(axis=0)).astype(np.float32)
