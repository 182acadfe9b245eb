"""Rebuilds a pushed model's bundle for the latest catalogue, so that added items are retrieved."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from ...catalogue.columns import ID_COLUMN, NUMBER_COLUMN
from ...catalogue.item_store import StoreMetadata
from ...catalogue.manifest import CatalogueManifest
from ...core import storage
from ...core.arrays import concatenate_ranges, counts_to_offsets, invert_permutation
from ...core.checksums import hash_directory
from ...core.errors import BundleError
from ...core.item_indices import ItemRows
from ...core.mmap_arrays import load_array, save_arrays
from ..ann.builder import write_indexes
from ..ann.settings import IndexSettings
from ..ann.tuning import TUNING_QUERY_COUNT
from ..model.coviews import CoViewArray
from ..model.popularity import Popularity, PopularityArray
from ..model.user_histories import UserArray
from .bundle import (
    COVIEWS_DIRECTORY,
    INDEX_DIRECTORY,
    ITEMS_DIRECTORY,
    POPULARITY_DIRECTORY,
    USERS_DIRECTORY,
    WEIGHTS_DIRECTORY,
    Bundle,
)
from .column_replacement import has_same_vectors, replace_columns
from .item_store_builder import BundleItems
from .manifest import BUNDLE_FORMAT, BundleManifest
from .registry import ModelLocation, Registry
from .signal_tables import list_signal_rows, renumber_signal_tables

log = logging.getLogger(__name__)

_PER_ITEM_ARRAYS = {CoViewArray.VIEWED_ROWS, CoViewArray.VIEWED_PEOPLE}
_PER_PAIR_ARRAYS = {
    CoViewArray.NEIGHBOUR_INDICES,
    CoViewArray.SIMILARITIES,
    CoViewArray.PAIR_PEOPLE,
    CoViewArray.DIRECTED_COUNTS,
}


def reindex_model(registry: Registry, model: ModelLocation) -> bool:
    """Replace the bundle of `model` under the same version. False if it is already up to date."""
    bundle_uri, catalogue_uri = model
    if not (bundle_uri and catalogue_uri):
        return False
    manifest, catalogue = BundleManifest.read(bundle_uri), CatalogueManifest.read(catalogue_uri)
    log.info("reindexing version %s for the latest catalogue", manifest.info.version)
    # Inside the registry, so that `partrec forget` finds the histories that a killed run leaves.
    temp_uri = registry.create_temp_uri()
    try:
        with (
            storage.open_input_directory(bundle_uri) as source,
            storage.open_output_directory(temp_uri) as target,
        ):
            if has_same_vectors(source, catalogue_uri):
                checksums = replace_columns(source, target, catalogue_uri)
            else:
                catalogue.copy_files(catalogue_uri, target / ITEMS_DIRECTORY)
                checksums = _write_bundle(source, target, catalogue, manifest.index_settings)
            item_count = StoreMetadata.read(catalogue_uri).active_item_count
            replace(
                manifest,
                format=BUNDLE_FORMAT,
                info=replace(manifest.info, active_item_count=item_count),
                checksums=checksums,
                catalogue_version=catalogue.version,
            ).write(str(target))
        registry.replace_bundle(bundle_uri, temp_uri)
    finally:
        storage.remove(temp_uri)
    return True


def reindex_live_model(registry: Registry) -> bool:
    """Return whether the live model, or the model that an experiment compares it with, changed."""
    has_changed = reindex_treatment(registry)
    with suppress(BundleError):  # training replaces a corrupt model
        if registry.get_live_uri():
            has_changed |= reindex_model(registry, registry.list_models()[0])
    return has_changed


def reindex_treatment(registry: Registry) -> bool:
    """Return whether the running experiment's model was reindexed."""
    with suppress(BundleError):  # loading the bundle reports the error
        if (treatment := registry.find_treatment()) and treatment.location:
            return reindex_model(registry, treatment.location)
    return False


def _write_bundle(
    source: Path, target: Path, catalogue: CatalogueManifest, settings: IndexSettings
) -> dict[str, str]:
    """Return the checksums. `target` already contains the catalogue's item store."""
    bundle = Bundle.load(source, None)
    user_rows = ItemRows(load_array(source / USERS_DIRECTORY, UserArray.ITEM_ROWS))
    old_rows = _find_referenced_rows(
        bundle, ItemRows(np.append(user_rows, list_signal_rows(source)))
    )
    indexes = {ID_COLUMN: bundle.items.ids, NUMBER_COLUMN: bundle.items.numbers}
    viewed_items = pa.table(
        {name: index.strings.to_arrow().take(old_rows) for name, index in indexes.items()}
    )
    items = BundleItems.create(target / ITEMS_DIRECTORY, catalogue, viewed_items)
    item_count = items.store.active_item_count
    new_rows = ItemRows(np.full(len(bundle.items.ids.strings), -1, np.int32))  # by old row
    new_rows[old_rows] = items.component_rows

    for name in (WEIGHTS_DIRECTORY, USERS_DIRECTORY, COVIEWS_DIRECTORY):
        storage.copy_directory(str(source / name), str(target / name))
    save_arrays(target / USERS_DIRECTORY, {UserArray.ITEM_ROWS: new_rows[user_rows]})
    renumber_signal_tables(source, target, new_rows)
    _renumber_coviews(target / COVIEWS_DIRECTORY, new_rows)
    Popularity.save(
        target / POPULARITY_DIRECTORY,
        ItemRows(new_rows[load_array(source / POPULARITY_DIRECTORY, PopularityArray.ROWS)]),
        load_array(source / POPULARITY_DIRECTORY, PopularityArray.FRACTIONS)[:-1],
        item_count,
    )

    weights = bundle.weights
    unlisted_rows = old_rows[items.component_rows >= items.store.described_item_count].tolist()
    _, unlisted_attribute_indices = bundle.get_embedding_indices(unlisted_rows)
    unique_vectors = items.create_unique_vectors(weights, unlisted_attribute_indices)
    # The bundle has no anonymous histories, so the tuning queries are one-item histories.
    sample = np.random.default_rng(0).choice(old_rows if len(old_rows) else 1, TUNING_QUERY_COUNT)
    queries = np.array(
        [weights.compute_query_vector(*bundle.get_embedding_indices([row])) for row in sample]
    )
    models = {target / INDEX_DIRECTORY: weights}
    with threadpool_limits(1, "blas"):  # the batches already use every core
        write_indexes(models, unique_vectors, items.store.columns, queries, settings, None)
    return hash_directory(target, items.known_checksums)


def _find_referenced_rows(bundle: Bundle, listed_rows: ItemRows) -> ItemRows:
    """The items that have an id embedding, are unlisted, or occur in co-views or `listed_rows`."""
    unique_vectors = bundle.index.unique_vectors
    is_referenced = unique_vectors.id_embedding_indices.take(unique_vectors.item_vector_indices) > 0
    is_referenced[bundle.viewed_rows] = is_referenced[listed_rows] = True
    is_referenced[bundle.items.described_item_count :] = True
    return ItemRows(np.flatnonzero(is_referenced))


def _renumber_coviews(directory: Path, new_rows: ItemRows) -> None:
    """Permute the CSR matrix in `directory` so that its viewed rows remain ascending."""
    stored = {path.stem: load_array(directory, path.stem) for path in directory.glob("*.npy")}
    stored[CoViewArray.VIEWED_ROWS] = new_rows[stored[CoViewArray.VIEWED_ROWS]]
    order = np.argsort(stored[CoViewArray.VIEWED_ROWS])
    neighbours = stored[CoViewArray.NEIGHBOUR_INDICES]
    stored[CoViewArray.NEIGHBOUR_INDICES] = invert_permutation(order)[neighbours]
    starts, ends = stored[CoViewArray.OFFSETS][order], stored[CoViewArray.OFFSETS][order + 1]
    pair_order = concatenate_ranges(starts, ends)
    save_arrays(
        directory,
        {
            CoViewArray.OFFSETS: counts_to_offsets(ends - starts),
            # Format 1 lacks the support counts.
            **{name: stored[name][order] for name in stored.keys() & _PER_ITEM_ARRAYS},
            **{name: stored[name][pair_order] for name in stored.keys() & _PER_PAIR_ARRAYS},
        },
    )
