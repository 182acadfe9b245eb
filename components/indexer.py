"""Indexer: builds the serving bundles from the trained weights and the full catalogue."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from ..core import examples as layout
from ..core import storage
from ..core.checksums import cache_checksums
from ..core.errors import ModelRejectedError
from ..core.report import Report, format_count
from ..recommender.ann.kmeans import read_item_cells
from ..recommender.ann.settings import IndexSettings
from ..recommender.bundle.builder import BundleSpec, IndexSummary, write_bundles
from ..recommender.bundle.bundle import ITEMS_DIRECTORY, WEIGHTS_DIRECTORY
from ..recommender.bundle.interaction_tables import read_bundle_data
from ..recommender.bundle.item_store_builder import BundleItems, StoreSources, create_item_store
from ..recommender.model.artifact_layout import (
    CANDIDATE_DIRECTORY,
    FINAL_DIRECTORY,
    SAVED_MODEL_DIRECTORY,
    TENSORBOARD_DIRECTORY,
)
from ..recommender.model.embeddings import ModelWeights
from .live_model import LiveModel

log = logging.getLogger(__name__)

_EXCLUDED_INPUTS = (
    SAVED_MODEL_DIRECTORY,
    TENSORBOARD_DIRECTORY,
    layout.SPANS,
    *layout.ROW_DIRECTORIES,
)


def indexer(
    *,
    model: str,
    examples: str,
    parts: str,
    live_model: str,
    bundle: str,
    index: IndexSettings,
) -> Report:
    """Reuses the published item store and the live bundle's IVF cells that `live_model` names.

    Either is rebuilt if it is corrupt or has been deleted since resolution.
    """
    live = LiveModel.read(live_model)
    # The step's own threads use every core. Setting the limit while they run can deadlock.
    with threadpool_limits(1, "blas"), cache_checksums(), ExitStack() as stack:
        model_directory, example_directory = (
            stack.enter_context(storage.open_input_directory(uri, excluded=_EXCLUDED_INPUTS))
            for uri in (model, examples)
        )
        output_directory = stack.enter_context(storage.open_output_directory(bundle))
        models = {
            output_directory / name: _load_weights(model_directory / name, output_directory / name)
            for name in (CANDIDATE_DIRECTORY, FINAL_DIRECTORY)
        }
        data_future = stack.enter_context(ThreadPoolExecutor(1)).submit(
            read_bundle_data, example_directory
        )
        log.info("building the item store")
        store_directory = output_directory / CANDIDATE_DIRECTORY / ITEMS_DIRECTORY
        live_uri = live.bundle.uri if live.bundle else None
        sources = StoreSources(live.catalogue_uri, live_uri, live.previous_uri)
        catalogue, is_store_reused = create_item_store(parts, store_directory, sources)
        viewed_items = pq.read_table(example_directory / layout.COMPONENTS)
        items = BundleItems.create(store_directory, catalogue, viewed_items)
        cells = None
        if live_uri and all(weights.provenance.warm_start_count for weights in models.values()):
            cells = read_item_cells(live_uri, items.get_row_checksums())
        specs = [
            BundleSpec(directory, weights, data)
            for (directory, weights), data in zip(models.items(), data_future.result(), strict=True)
        ]
        log.info("indexing %s", format_count(items.store.active_item_count, "part"))
        summary = layout.read_summary(example_directory)
        index_summary = write_bundles(specs, items, summary, index, cells)
    return _build_report(items, is_store_reused, index_summary, index)


def _load_weights(directory: Path, bundle_directory: Path) -> ModelWeights:
    """Also start the bundle with links to the weights in `directory`."""
    weights = ModelWeights.load(directory)
    if not weights.is_finite():
        raise ModelRejectedError(
            "The new model was refused because its vectors contain NaN or infinity; "
            "lower training.learning_rate in partrec.toml and run again."
        )
    storage.remove(str(bundle_directory))  # a previous attempt's files may be hard links
    storage.copy_directory(str(directory), str(bundle_directory / WEIGHTS_DIRECTORY))
    return weights


def _build_report(
    items: BundleItems, is_store_reused: bool, index_summary: IndexSummary, settings: IndexSettings
) -> Report:
    item_count, search_parameters = items.store.active_item_count, index_summary.search_parameters
    recall = search_parameters.recall if search_parameters else 1.0
    accuracy = (
        f"recall {recall:.3f} against exact search" if search_parameters else "searched exactly"
    )
    notes = []
    if recall < settings.target_recall:
        notes.append(
            f"recall is below index.target_recall ({settings.target_recall}) "
            "even at the maximum nprobe and rerank count"
        )
    return Report(
        f"{format_count(item_count, 'part')} with "
        f"{format_count(index_summary.unique_vector_count, 'distinct vector')}, {accuracy}",
        notes=notes,
        metrics={
            "parts": item_count,
            "distinct_vectors": index_summary.unique_vector_count,
            "index_recall": recall,
            "reused_listing": int(is_store_reused),
        },
    )
