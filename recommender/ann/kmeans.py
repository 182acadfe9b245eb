"""Assigns the unique vectors to IVF cells by spherical k-means."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ...core import storage
from ...core.arrays import downcast_integers, mark_run_starts
from ...core.concurrency import map_in_threads
from ...core.errors import BundleError
from ...core.item_indices import UniqueVectorIndices
from ..bundle.bundle import INDEX_DIRECTORY
from ..bundle.manifest import BundleManifest
from ..model.embeddings import normalize_rows
from .index import INVERTED_LISTS_DIRECTORY, UNIQUE_VECTORS_DIRECTORY
from .ivf import CELL_OFFSETS_ARRAY
from .unique_vectors import UniqueVectorArray

BATCH_SIZE = 2048
SAMPLE_SIZE = 1 << 14  # vectors, to estimate statistics of all
_CELLS_PER_ROOT, _MAX_CELL_COUNT = 2, 2048  # the root is that of the number of vectors
_SAMPLES_PER_CELL = 48
_ITERATION_COUNT = 10
_NEIGHBOUR_CELL_COUNT = 96  # the cells that a vector can move to in a warm start

# Indices [n] -> float32 vectors [n, dimensions].
VectorSource = Callable[[UniqueVectorIndices], np.ndarray]


def map_batches(
    function: Callable[[UniqueVectorIndices], np.ndarray], count: int
) -> Iterator[np.ndarray]:
    """Apply `function` to consecutive batches of `range(count)`, in threads."""

    def process_batch(start: int) -> np.ndarray:
        return function(UniqueVectorIndices(np.arange(start, min(start + BATCH_SIZE, count))))

    return map_in_threads(process_batch, range(0, count, BATCH_SIZE))


def sample_indices(count: int, sample_size: int) -> UniqueVectorIndices:
    """A deterministic, sorted sample of `range(count)`, without replacement."""
    sample = np.random.default_rng(0).choice(count, min(sample_size, count), replace=False)
    return UniqueVectorIndices(np.sort(sample))


def cluster_vectors(
    get_vectors: VectorSource, count: int, previous_cells: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The centroids of the non-empty cells, and the cell of each of the first `count` vectors.

    With `previous_cells` [count] as a warm start, one iteration over nearby cells suffices.
    """
    if previous_cells is None:
        previous_cells = _compute_initial_cells(get_vectors, count)
    centroids, cells = _refine_clusters(get_vectors, previous_cells)
    is_used = np.bincount(cells, minlength=len(centroids)) > 0
    return centroids[is_used], downcast_integers((is_used.cumsum() - 1)[cells])


def read_item_cells(bundle_uri: str, store_checksums: Mapping[str, str]) -> np.ndarray | None:
    """Each item's cell, or None if the bundle has no cells, is corrupt, or has other rows.

    It has the same rows if it contains files with `store_checksums`.
    """
    names = [
        f"{INDEX_DIRECTORY}/{UNIQUE_VECTORS_DIRECTORY}/{UniqueVectorArray.ITEM_VECTOR_INDICES}.npy",
        f"{INDEX_DIRECTORY}/{INVERTED_LISTS_DIRECTORY}/{CELL_OFFSETS_ARRAY}.npy",
    ]
    with tempfile.TemporaryDirectory() as directory, suppress(BundleError, FileNotFoundError):
        manifest = BundleManifest.read(bundle_uri)
        if not store_checksums.items() <= manifest.checksums.items():
            return None
        storage.copy_files(bundle_uri, directory, names)
        manifest.verify(Path(directory), names)
        vector_indices, offsets = (np.load(Path(directory, name), "r") for name in names)
        cells = downcast_integers(np.arange(len(offsets) - 1)).repeat(np.diff(offsets))
        return cells.take(vector_indices, mode="clip")  # withdrawn items follow the last cell
    return None


def _compute_initial_cells(get_vectors: VectorSource, count: int) -> np.ndarray:
    cell_count = min(round(_CELLS_PER_ROOT * math.sqrt(count)), count, _MAX_CELL_COUNT)
    sample = get_vectors(sample_indices(count, _SAMPLES_PER_CELL * cell_count))
    centroids = np.random.default_rng(0).choice(sample, cell_count, replace=False)
    for _ in range(_ITERATION_COUNT):
        cells = _assign_cells(partial(sample.take, axis=0), len(sample), centroids)
        sums = np.zeros_like(centroids)
        order, starts = _sort_by_cell(cells)
        sums[cells[order[starts]]] = np.add.reduceat(sample[order], starts)
        centroids = normalize_rows(sums)  # an empty cell stays empty
    return _assign_cells(get_vectors, count, centroids)


def _assign_cells(get_vectors: VectorSource, count: int, centroids: np.ndarray) -> np.ndarray:
    cells = map_batches(lambda batch: (get_vectors(batch) @ centroids.T).argmax(axis=1), count)
    return downcast_integers(np.concatenate(list(cells)))


def _sort_by_cell(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts `cells`, and the position in it at which each non-empty cell starts."""
    order = np.argsort(cells, kind="stable")
    return order, np.flatnonzero(mark_run_starts(cells[order]))


def _refine_clusters(
    get_vectors: VectorSource, previous_cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    order, starts = _sort_by_cell(previous_cells)
    clusters = [UniqueVectorIndices(indices) for indices in np.split(order, starts[1:])]
    sums = map_in_threads(lambda indices: get_vectors(indices).sum(axis=0), clusters)
    centroids = normalize_rows(np.array(list(sums)))
    neighbour_count = min(_NEIGHBOUR_CELL_COUNT, len(centroids))

    def reassign_cluster(cell: int) -> np.ndarray:
        neighbours = np.argpartition(centroids @ centroids[cell], -neighbour_count)
        neighbours = neighbours[-neighbour_count:]
        return neighbours[(get_vectors(clusters[cell]) @ centroids[neighbours].T).argmax(axis=1)]

    cells = np.empty(len(previous_cells), np.int64)
    cells[order] = np.concatenate(list(map_in_threads(reassign_cluster, range(len(clusters)))))
    return centroids, cells
