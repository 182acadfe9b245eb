"""Builds the ANN index of one or more models that have the same vocabularies."""

import itertools
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from ...catalogue.column_index import ColumnIndex
from ...core import storage
from ...core.arrays import counts_to_offsets
from ...core.item_indices import UniqueVectorIndices
from ...core.mmap_arrays import load_array
from ..model.embeddings import ModelWeights
from .deduplication import UnsortedVectors
from .index import (
    INVERTED_LISTS_DIRECTORY,
    QUANTIZED_CODES_DIRECTORY,
    UNIQUE_VECTORS_DIRECTORY,
    VECTORS_ARRAY,
    VECTORS_DIRECTORY,
)
from .ivf import SEARCH_PARAMETERS_FILE, InvertedLists, SearchParameters
from .kmeans import (
    BATCH_SIZE,
    SAMPLE_SIZE,
    VectorSource,
    cluster_vectors,
    map_batches,
    sample_indices,
)
from .quantization import QuantizedCodes, encode_residuals, estimate_scales
from .routing import select_routing_vectors
from .settings import IndexSettings
from .tuning import find_neighbours, tune_search_parameters

_MAX_STORED_VECTOR_BYTES = 1 << 30  # above this, vectors are computed from the weights on demand


def write_indexes(
    models: Mapping[Path, ModelWeights],
    vectors: UnsortedVectors,
    columns: Mapping[str, ColumnIndex],
    queries: np.ndarray,
    settings: IndexSettings,
    previous_item_cells: np.ndarray | None,
) -> SearchParameters | None:
    """Write an index to each directory in `models`. Return None if the search is exact.

    The first model determines the cells and the search parameters, which are tuned on `queries`.
    The others share those files and have separate codes and vectors. `previous_item_cells` has
    each item's cell under a similar model, and warm-starts the clustering.
    """
    first, *others = models
    parameters = None
    if vectors.active_item_count <= settings.exact_up_to:
        vectors.sort_members(np.arange(vectors.count)).save(first / UNIQUE_VECTORS_DIRECTORY)
        for directory, weights in models.items():
            _store_vectors(directory, partial(vectors.compute_vectors, weights), vectors, weights)
    else:
        parameters = _write_ivf_indexes(
            models, vectors, columns, queries, settings.target_recall, previous_item_cells
        )
    shared_names = (UNIQUE_VECTORS_DIRECTORY, INVERTED_LISTS_DIRECTORY)
    for directory, name in itertools.product(others, shared_names):
        storage.copy_directory(str(first / name), str(directory / name))
    return parameters


def write_quantized_codes(
    directory: Path, get_vectors: VectorSource, centroids: np.ndarray, cell_offsets: np.ndarray
) -> None:
    def compute_residuals(indices: UniqueVectorIndices) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and the vectors."""
        vectors, cells = get_vectors(indices), cell_offsets.searchsorted(indices, "right") - 1
        return vectors - centroids.take(cells, axis=0), vectors

    def encode_batch(batch: UniqueVectorIndices) -> np.ndarray:
        return encode_residuals(*compute_residuals(batch), scales)

    vector_count = cell_offsets[-1]
    scales = estimate_scales(compute_residuals(sample_indices(vector_count, SAMPLE_SIZE))[0])
    codes = np.concatenate(list(map_batches(encode_batch, vector_count)))
    QuantizedCodes.save(directory, centroids, scales, codes, cell_offsets)


def _write_ivf_indexes(
    models: Mapping[Path, ModelWeights],
    vectors: UnsortedVectors,
    columns: Mapping[str, ColumnIndex],
    queries: np.ndarray,
    target_recall: float,
    previous_item_cells: np.ndarray | None,
) -> SearchParameters:
    first, *others = models
    first_source = _create_vector_source(vectors, models[first])
    previous_cells = None
    if previous_item_cells is not None:
        previous_cells = previous_item_cells[vectors.representatives]
    centroids, cells = cluster_vectors(first_source, vectors.active_count, previous_cells)
    order = np.arange(vectors.count)
    order[: len(cells)] = np.argsort(cells, kind="stable")
    cell_offsets = counts_to_offsets(np.bincount(cells))

    def write_members() -> None:
        unique_vectors = vectors.sort_members(order)
        unique_vectors.save(first / UNIQUE_VECTORS_DIRECTORY)
        InvertedLists.save(first / INVERTED_LISTS_DIRECTORY, cell_offsets, unique_vectors, columns)

    def write_vectors(directory: Path, source: VectorSource) -> VectorSource:
        def get_sorted_vectors(indices: UniqueVectorIndices) -> np.ndarray:
            return source(UniqueVectorIndices(order[indices]))

        weights = models[directory]
        get_vectors: VectorSource = get_sorted_vectors
        if _fits_in_memory(vectors, weights):
            get_vectors = _store_vectors(directory, get_vectors, vectors, weights)
        codes_directory = directory / QUANTIZED_CODES_DIRECTORY
        write_quantized_codes(codes_directory, get_vectors, routing_vectors, cell_offsets)
        return get_vectors

    with ThreadPoolExecutor(2) as executor:
        futures: list[Future] = [executor.submit(write_members)]
        neighbours = find_neighbours(first_source, centroids, cells, queries)
        routing_vectors = select_routing_vectors(first_source, centroids, cells, neighbours)
        for directory in others:
            source = partial(vectors.compute_vectors, models[directory])
            futures.append(executor.submit(write_vectors, directory, source))
        first_source = write_vectors(first, first_source)  # frees the unsorted copy
        codes = QuantizedCodes(first / QUANTIZED_CODES_DIRECTORY, cell_offsets)
        parameters = tune_search_parameters(
            first_source, codes, cell_offsets, neighbours, target_recall
        )
        for future in futures:
            future.result()
    storage.write_json(str(first / INVERTED_LISTS_DIRECTORY / SEARCH_PARAMETERS_FILE), parameters)
    return parameters


def _fits_in_memory(vectors: UnsortedVectors, weights: ModelWeights) -> bool:
    return 4 * vectors.count * weights.dimensions <= _MAX_STORED_VECTOR_BYTES


def _create_vector_source(vectors: UnsortedVectors, weights: ModelWeights) -> VectorSource:
    """Precomputes all vectors if they fit in memory."""
    compute_vectors = partial(vectors.compute_vectors, weights)
    if not _fits_in_memory(vectors, weights):
        return compute_vectors
    values = np.empty((vectors.count, weights.dimensions), np.float32)
    for index, batch in enumerate(map_batches(compute_vectors, vectors.count)):
        values[index * BATCH_SIZE :][: len(batch)] = batch
    return lambda indices: values.take(indices, axis=0)


def _store_vectors(
    index_directory: Path, source: VectorSource, vectors: UnsortedVectors, weights: ModelWeights
) -> VectorSource:
    """Write all of `source` batch by batch, and return a source that reads the file."""
    directory, shape = index_directory / VECTORS_DIRECTORY, (vectors.count, weights.dimensions)
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    with storage.open_writer(str(directory / f"{VECTORS_ARRAY}.npy")) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for batch in map_batches(source, vectors.count):
            file.write(batch.data)
    return partial(load_array(directory, VECTORS_ARRAY).take, axis=0)
