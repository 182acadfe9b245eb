"""Writes bundles from an item store, trained weights and the visitors' histories."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...core import storage
from ...core.checksums import hash_directory
from ...core.digest import compute_digest
from ...core.examples import ExamplesSummary
from ...core.item_indices import ComponentIndices
from ...core.latest_day import find_latest_time
from ..ann.builder import write_indexes
from ..ann.ivf import SearchParameters
from ..ann.settings import IndexSettings
from ..ann.tuning import TUNING_QUERY_COUNT
from ..ann.unique_vectors import VectorTable
from ..model.embeddings import ModelWeights
from .bundle import INDEX_DIRECTORY, ITEMS_DIRECTORY, WEIGHTS_DIRECTORY
from .interaction_tables import BundleData, write_interaction_tables
from .item_store_builder import BundleItems
from .manifest import BUNDLE_FORMAT, BundleInfo, BundleManifest

_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class BundleSpec:
    """A bundle to write to `directory`, which uses only the interactions in `data`."""

    directory: Path
    weights: ModelWeights
    data: BundleData


@dataclass(frozen=True)
class IndexSummary:
    unique_vector_count: int
    search_parameters: SearchParameters | None  # None if the search is exact


def write_bundles(
    specs: Sequence[BundleSpec],
    items: BundleItems,
    summary: ExamplesSummary,
    settings: IndexSettings,
    previous_item_cells: np.ndarray | None,
) -> IndexSummary:
    """Write `specs`, sharing identical files. Each has weights, and the first an item store."""
    store_uri = str(specs[0].directory / ITEMS_DIRECTORY)
    for spec in specs[1:]:
        storage.copy_directory(store_uri, str(spec.directory / ITEMS_DIRECTORY))
    jobs = [
        partial(write_interaction_tables, spec.directory, spec.data, items, summary.min_people)
        for spec in specs
    ]
    with ThreadPoolExecutor(1) as executor:
        futures = [executor.submit(job) for job in jobs]
        index_summary = _write_indexes(specs, items, settings, previous_item_cells)
        for job, future in zip(reversed(jobs), reversed(futures), strict=True):
            if future.cancel():  # the job has not started, and this thread is now idle
                job()
            else:
                future.result()
    for spec in specs:
        _write_manifest(spec, summary, items, settings)
    return index_summary


def _write_indexes(
    specs: Sequence[BundleSpec],
    items: BundleItems,
    settings: IndexSettings,
    previous_item_cells: np.ndarray | None,
) -> IndexSummary:
    for _, group in groupby(specs, _get_vocabularies):
        group_specs = list(group)
        weights = group_specs[0].weights
        unique_vectors = items.create_unique_vectors(
            weights, weights.find_attribute_indices(items.unlisted)
        )
        models = {spec.directory / INDEX_DIRECTORY: spec.weights for spec in group_specs}
        queries = _sample_queries(group_specs[0], unique_vectors, items)
        parameters = write_indexes(
            models, unique_vectors, items.store.columns, queries, settings, previous_item_cells
        )
    return IndexSummary(unique_vectors.active_count, parameters)


def _get_vocabularies(spec: BundleSpec) -> tuple[str, pa.Array]:
    return spec.weights.vocabulary.digest, spec.weights.component_ids


def _sample_queries(
    spec: BundleSpec, unique_vectors: VectorTable, items: BundleItems
) -> np.ndarray:
    """[TUNING_QUERY_COUNT, dimensions]: the query vectors of random visitors."""
    offsets, views = spec.data.histories.offsets, spec.data.histories.item_indices

    def compute_query(visitor: int) -> np.ndarray:
        rows = items.get_rows(ComponentIndices(views[offsets[visitor] : offsets[visitor + 1]]))
        indices = unique_vectors.get_vector_indices(rows)
        return spec.weights.compute_query_vector(*unique_vectors.get_embedding_indices(indices))

    visitors = np.random.default_rng(0).choice(np.flatnonzero(np.diff(offsets)), TUNING_QUERY_COUNT)
    return np.array([compute_query(visitor) for visitor in visitors])


def _write_manifest(
    spec: BundleSpec, summary: ExamplesSummary, items: BundleItems, settings: IndexSettings
) -> None:
    """The version depends on the weights and the interactions, but not on the catalogue."""
    checksums = hash_directory(spec.directory, items.known_checksums)
    weight_checksums = {
        name: value for name, value in checksums.items() if name.startswith(f"{WEIGHTS_DIRECTORY}/")
    }
    digest = compute_digest(
        weight_checksums,
        spec.data.compute_checksum(),
        summary.key_fingerprint,
        summary.min_people,
        settings,
    )
    latest_time = _UNIX_EPOCH + timedelta(
        microseconds=int(find_latest_time(spec.data.histories.times))
    )
    version = f"{latest_time:%Y%m%d}-{digest[:8]}"
    info = BundleInfo(version, summary.key_fingerprint, latest_time, items.store.active_item_count)
    manifest = BundleManifest(BUNDLE_FORMAT, info, checksums, items.catalogue_version, settings)
    manifest.write(str(spec.directory))
