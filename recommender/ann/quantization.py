"""Product quantization at 2 bits per dimension, searched by Faiss's fast scan in a mapped file.

Each coordinate of a residual (vector - cell centroid) is rounded to one of four levels. Faiss
reads two coordinates as one 4-bit PQ code. Rounding is ten times faster than Faiss's encoder.
"""

import itertools
from pathlib import Path

import faiss
import numpy as np
from faiss import swig_ptr

from ...core.mmap_arrays import load_array, save_arrays

# Stored names.
CENTROIDS_ARRAY, _SCALES_ARRAY, _LISTS_FILE = "centres", "spreads", "sketches.bin"

# The four-level Lloyd-Max quantizer of a standard normal variable, and its outer threshold.
_LEVELS, _THRESHOLD = (-1.510, -0.4528, 0.4528, 1.510), 0.9816
_LEVEL_UNIT = 0.151  # the levels are -10, -3, 3 and 10 times this
_SCALE_PER_STD = 1.3  # above 1, so that the longest residuals are not clipped
_CORRECTION_GAIN = 1.15  # above 1, because coordinates beyond the outer levels cannot respond
_DIMENSIONS_PER_BYTE = 4
_BLOCK_SIZE = 32  # vectors per fast-scan block
# Faiss's `implem`. Its default groups queries by cell, and takes up to twice as long.
_SCAN_BY_QUERY = 10


class QuantizedCodes:
    def __init__(self, directory: Path, cell_offsets: np.ndarray) -> None:
        self.centroids = load_array(directory, CENTROIDS_ARRAY)
        self._scales = load_array(directory, _SCALES_ARRAY)
        dimensions = len(self._scales)
        self._quantizer = faiss.IndexFlatIP(dimensions)
        self._quantizer.add(_pad_dimensions(self.centroids))
        self._lists = _map_lists(directory / _LISTS_FILE, np.diff(cell_offsets), dimensions)
        # An array view of Faiss's mapping, so that `prefault_pages` reaches it.
        self._mapped_bytes = faiss.rev_swig_ptr(self._lists.ptr, self._lists.totsize)

    @staticmethod
    def save(
        directory: Path,
        centroids: np.ndarray,
        scales: np.ndarray,
        codes: np.ndarray,
        cell_offsets: np.ndarray,
    ) -> None:
        """`codes` is the result of `encode_residuals`, in cell order."""
        scales = _pad_dimensions(scales)
        save_arrays(directory, {CENTROIDS_ARRAY: centroids, _SCALES_ARRAY: scales})
        quantizer = faiss.IndexFlatIP(len(scales))
        pq_index = _create_pq_index(quantizer, len(centroids), scales)
        ids = np.arange(len(codes), dtype=np.int64)
        cells = list(enumerate(itertools.pairwise(cell_offsets.tolist())))
        for cell, (start, end) in cells:
            pointers = swig_ptr(ids[start:end]), swig_ptr(codes[start:end])
            pq_index.invlists.add_entries(cell, end - start, *pointers)
        packed_index = faiss.IndexIVFPQFastScan(pq_index, _BLOCK_SIZE)
        with (directory / _LISTS_FILE).open("wb") as file:
            for cell, (start, end) in cells:
                if capacity := _round_up_to_block(end - start):
                    size = capacity * codes.shape[1]
                    file.write(faiss.rev_swig_ptr(packed_index.invlists.get_codes(cell), size))
                    file.write(np.resize(ids[start:end], capacity).data)

    def create_searcher(self, nprobe: int) -> "Searcher":
        # One index per `nprobe`, because fast scan has no per-query search parameters.
        pq_index = _create_pq_index(self._quantizer, len(self.centroids), self._scales)
        index = faiss.IndexIVFPQFastScan(pq_index, _BLOCK_SIZE)
        index.replace_invlists(self._lists, False)
        index.nprobe = min(nprobe, len(self.centroids))
        index.referenced_objects = [self._lists, self._quantizer, pq_index]  # Faiss borrows these
        return Searcher(index)


class Searcher:
    """Scans the nearest cells. Results are by descending approximate score, padded with -1."""

    def __init__(self, index: faiss.IndexIVFPQFastScan) -> None:
        index.implem = _SCAN_BY_QUERY
        self._index, self._dimensions = index, index.d

    def search(self, query: np.ndarray, count: int) -> np.ndarray:
        """int64 [count]. The checks of Faiss's Python wrapper would add a tenth to the time."""
        if len(query) != self._dimensions:
            query = _pad_dimensions(query)
        query = np.ascontiguousarray(query, np.float32)
        scores, indices = np.empty(count, np.float32), np.empty(count, np.int64)
        self._index.search_c(1, swig_ptr(query), count, swig_ptr(scores), swig_ptr(indices))
        return indices

    def search_batch(self, queries: np.ndarray, count: int) -> np.ndarray:
        """int64 [queries, count], on the calling thread only."""
        thread_count = faiss.omp_get_max_threads()  # a setting of the calling thread
        faiss.omp_set_num_threads(1)
        try:
            return self._index.search(_pad_dimensions(queries), count)[1]
        finally:
            faiss.omp_set_num_threads(thread_count)


def estimate_scales(residuals: np.ndarray) -> np.ndarray:
    """float32 [dimensions]: the factor of each dimension's levels, from sample `residuals`."""
    return residuals.std(axis=0).clip(1e-6) * np.float32(_SCALE_PER_STD)


def encode_residuals(residuals: np.ndarray, vectors: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """uint8 [vectors, dimensions / 4], for the `residuals` of the unit `vectors`.

    A query that retrieves a vector points roughly along it, so error in that direction distorts
    the score most (Guo et al., 2020). A trial encoding measures that error, and the second one
    compensates for it. This halves the number of vectors that must be re-ranked.
    """
    thresholds = scales * np.float32(_THRESHOLD)
    is_positive, outer_counts = _compare_with_thresholds(residuals, thresholds)
    multiples = (6 * is_positive + 7 * outer_counts).view(np.int8) - 10  # of the level unit
    errors = multiples * (scales * np.float32(_LEVEL_UNIT))
    errors -= residuals
    parallel_errors = np.einsum("id,id->i", errors, vectors) * np.float32(_CORRECTION_GAIN)
    targets = residuals - parallel_errors[:, None] * vectors
    levels = _pad_dimensions(np.add(*_compare_with_thresholds(targets, thresholds)))
    words = levels.view("<u4")  # four levels, one per byte
    return (words | words >> 6 | words >> 12 | words >> 18).astype(np.uint8)


def _compare_with_thresholds(
    values: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """uint8: whether each value exceeds 0, and how many of -threshold and threshold it exceeds."""
    outer_counts = (values > thresholds).view(np.uint8) + (values > -thresholds).view(np.uint8)
    return (values > 0).view(np.uint8), outer_counts


def _pad_dimensions(values: np.ndarray) -> np.ndarray:
    """Zero-pad the last axis to a multiple of _DIMENSIONS_PER_BYTE."""
    padding = -values.shape[-1] % _DIMENSIONS_PER_BYTE
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, padding)]) if padding else values


def _round_up_to_block(size: int) -> int:
    return size + -size % _BLOCK_SIZE


def _create_pq_index(
    quantizer: faiss.Index, cell_count: int, scales: np.ndarray
) -> faiss.IndexIVFPQ:
    """An empty index whose codebook decodes the result of `encode_residuals`."""
    dimensions = len(scales)
    index = faiss.IndexIVFPQ(
        quantizer, dimensions, cell_count, dimensions // 2, 4, faiss.METRIC_INNER_PRODUCT
    )
    level_pairs = np.array([(first, second) for second in _LEVELS for first in _LEVELS])
    codebook = level_pairs * scales.reshape(-1, 1, 2)
    faiss.copy_array_to_vector(codebook.astype(np.float32).ravel(), index.pq.centroids)
    index.is_trained = True
    return index


def _map_lists(path: Path, cell_sizes: np.ndarray, dimensions: int) -> faiss.OnDiskInvertedLists:
    """Faiss stores each list's codes and then its ids, so packed blocks can be mapped unchanged."""
    code_size = dimensions // _DIMENSIONS_PER_BYTE
    lists = faiss.OnDiskInvertedLists(len(cell_sizes), code_size, str(path))
    lists.lists.clear()
    entry, offset = faiss.OnDiskOneList(), 0
    for size in cell_sizes.tolist():
        entry.size, entry.capacity, entry.offset = size, _round_up_to_block(size), offset
        lists.lists.push_back(entry)
        offset += entry.capacity * (code_size + np.dtype(np.int64).itemsize)
    lists.totsize, lists.read_only, lists.prefetch_nthread = offset, True, 0
    lists.do_mmap()
    return lists
