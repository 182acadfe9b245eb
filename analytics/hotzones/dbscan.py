"""Exact, weighted DBSCAN that never materializes all neighbourhoods.

scikit-learn's does, which takes 20 GB for 50,000 points within `eps` of each other. Here core
points are found by recursive bisection. To connect them, space is divided into grid cells,
scikit-learn clusters one representative per cell, and only the edges that this can miss are
searched for.

`vectors` are [points, 3] unit vectors, and `eps` is a chord length.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.neighbors import KDTree

NOISE = -1
MAX_BRUTE_FORCE_PAIRS = 30_000
CELL_BATCH_SIZE = 10_000


class _GridCells(NamedTuple):
    representatives: np.ndarray  # [cells, 3]
    radii: np.ndarray  # from each representative to the farthest point in its cell
    cell_indices: np.ndarray  # for each point


def run_dbscan(
    vectors: np.ndarray, weight: np.ndarray, eps: float, min_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's cluster label or NOISE, and the mask of core points.

    A border point of two clusters joins the cluster of its nearest core point.
    """
    core_mask = _find_core_points(vectors, weight, eps, min_weight)
    labels = np.full(len(vectors), NOISE)
    if core_mask.any():
        labels[core_mask] = cluster_single_linkage(vectors[core_mask], eps)
    if core_mask.any() and not core_mask.all():
        chords, nearest_indices = find_nearest(vectors[core_mask], vectors[~core_mask])
        labels[~core_mask] = np.where(chords <= eps, labels[core_mask][nearest_indices], NOISE)
    return labels, core_mask


def cluster_single_linkage(vectors: np.ndarray, eps: float) -> np.ndarray:
    """Label the connected components of the graph that joins points within `eps`."""
    cells = _build_grid(vectors, eps)  # a cell's diagonal is eps, so its points are connected
    cell_labels = DBSCAN(eps, min_samples=1, algorithm="kd_tree").fit_predict(cells.representatives)
    edges = _find_cross_cluster_edges(vectors, cells, cell_labels, eps)
    return label_components(*edges, cell_labels.max() + 1)[cell_labels][cells.cell_indices]


def label_components(sources: np.ndarray, targets: np.ndarray, node_count: int) -> np.ndarray:
    """Label the connected components of the graph with edges (sources[i], targets[i])."""
    # Not coo_array, whose 64-bit indices SciPy 1.11.1 mislabels without an error.
    graph = coo_matrix(
        (np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count)
    )
    return connected_components(graph, directed=False)[1].astype(np.int64)


def find_nearest(targets: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each vector's distance to its nearest target, and that target's index."""
    chords, indices = KDTree(targets, leaf_size=16).query(vectors)
    return chords[:, 0], indices[:, 0]


def _build_grid(vectors: np.ndarray, diagonal: float) -> _GridCells:
    grid_coordinates = np.floor(vectors * (np.sqrt(3) / diagonal))
    order = np.lexsort(grid_coordinates.T)
    is_first = np.append(True, np.diff(grid_coordinates[order], axis=0).any(axis=1))
    representatives, cell_indices = vectors[order[is_first]], np.empty(len(vectors), np.int64)
    cell_indices[order] = np.cumsum(is_first) - 1
    chords = np.linalg.norm(vectors - representatives[cell_indices], axis=1)
    return _GridCells(
        representatives, np.maximum.reduceat(chords[order], np.flatnonzero(is_first)), cell_indices
    )


def _find_core_points(
    vectors: np.ndarray, weight: np.ndarray, eps: float, min_weight: float
) -> np.ndarray:
    """Return the mask of points that have at least `min_weight` within `eps`.

    Regions are bisected until bounds decide all their points, or brute force is cheap. A region
    inherits the weight within `eps` of all its points, and the remaining candidate neighbours.
    """
    core_mask, all_rows = np.zeros(len(vectors), bool), np.arange(len(vectors))
    stack = [(all_rows, all_rows, 0.0)]
    while stack:
        rows, candidates, base_weight = stack.pop()
        region, neighbours = vectors[rows], vectors[candidates]
        if len(rows) == 1 or len(rows) * len(candidates) <= MAX_BRUTE_FORCE_PAIRS:
            neighbour_weight = np.einsum(
                "ij,j->i", cdist(region, neighbours) <= eps, weight[candidates]
            )
            core_mask[rows] = base_weight + neighbour_weight >= min_weight
            continue
        low, high = region.min(axis=0), region.max(axis=0)
        centre = [(low + high) / 2]
        radius, chords = cdist(centre, region).max(), cdist(centre, neighbours)[0]
        base_weight += weight[candidates[chords <= eps - radius]].sum()
        candidates = candidates[(chords > eps - radius) & (chords <= eps + radius)]
        if base_weight >= min_weight:
            core_mask[rows] = True
        elif base_weight + weight[candidates].sum() >= min_weight:
            half = len(rows) // 2
            rows = rows[np.argpartition(region[:, np.argmax(high - low)], half)]
            stack += [
                (rows[:half], candidates, base_weight),
                (rows[half:], candidates, base_weight),
            ]
    return core_mask


def _find_cross_cluster_edges(
    vectors: np.ndarray, cells: _GridCells, cell_labels: np.ndarray, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of cell labels that have points within `eps`, but no such representatives."""
    representatives, radii, cell_indices = cells
    # Of two connected cells, the one with the larger radius finds the other's representative.
    nonzero_cells = np.flatnonzero(radii)
    candidate_pairs = [np.empty((2, 0), np.int64)]
    tree = KDTree(representatives)
    for start in range(0, len(nonzero_cells), CELL_BATCH_SIZE):
        batch = nonzero_cells[start : start + CELL_BATCH_SIZE]
        neighbours = tree.query_radius(representatives[batch], eps + 2 * radii[batch])
        sources, targets = np.repeat(batch, list(map(len, neighbours))), np.concatenate(neighbours)
        is_cross = cell_labels[sources] != cell_labels[targets]
        candidate_pairs.append(np.stack([sources[is_cross], cell_labels[targets[is_cross]]]))
    sources, target_labels = np.concatenate(candidate_pairs, axis=1)
    if not len(sources):
        return sources, target_labels

    adjacency = coo_matrix(
        (np.ones(len(sources), bool), (sources, target_labels)), shape=(len(representatives),) * 2
    )
    rows, target_labels = adjacency.tocsr()[cell_indices].nonzero()
    # A fourth coordinate separates the labels, so one tree answers queries for any label.
    point_labels = cell_labels[cell_indices]
    chords, _ = find_nearest(
        np.column_stack([vectors, 4.0 * point_labels]),
        np.column_stack([vectors[rows], 4.0 * target_labels]),
    )
    return point_labels[rows[chords <= eps]], target_labels[chords <= eps]
