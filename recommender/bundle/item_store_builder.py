"""A bundle's item store: a catalogue version, followed by the viewed items that it lacks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...catalogue.columns import ID_COLUMN
from ...catalogue.item_store import STRING_INDEX_COLUMNS, ItemStore
from ...catalogue.manifest import CatalogueManifest, CorruptCatalogueError
from ...catalogue.part_files import PartFiles
from ...catalogue.profile import COLUMN_DIGESTS_FILE, compute_components_digest, profile_catalogue
from ...catalogue.segments import get_segment_name
from ...core import storage, uris
from ...core.checksums import find_corrupt_file
from ...core.events import COMPONENT_FIELDS
from ...core.examples import CATALOGUE
from ...core.item_indices import ComponentIndices, IdEmbeddingIndices, ItemRows
from ...core.mmap_arrays import load_array
from ..ann.deduplication import UnsortedVectors, deduplicate_vectors
from ..model.embeddings import ModelWeights
from ..model.features import FEATURE_COLUMNS
from .bundle import ITEMS_DIRECTORY
from .catalogue_builder import (
    BATCH_SIZE,
    FEATURE_GROUPS_ARRAY,
    GROUP_REPRESENTATIVES_ARRAY,
    write_catalogue_store,
)


@dataclass(frozen=True)
class BundleItems:
    store: ItemStore
    component_rows: ItemRows  # maps ComponentIndices to ItemRows
    feature_groups: np.ndarray  # [items]; each unlisted item is a separate group
    group_representatives: ItemRows  # [feature groups of described items]: one member of each
    unlisted: pa.Table  # the viewed items that no catalogue has listed
    catalogue_version: str
    # Of the files that equal the catalogue's, by path in the bundle.
    known_checksums: dict[str, str]

    @classmethod
    def create(
        cls, store_directory: Path, catalogue: CatalogueManifest, viewed_items: pa.Table
    ) -> "BundleItems":
        """Append the `viewed_items` that the item store lacks to it."""
        store = ItemStore(store_directory)
        rows = ItemRows(store.ids.match_strings(viewed_items[ID_COLUMN]))
        unlisted = viewed_items.filter(rows < 0)
        rows[rows < 0] = store.described_item_count + np.arange(len(unlisted))
        if len(unlisted):
            ItemStore.append_unlisted(store_directory, unlisted)
        representatives = ItemRows(load_array(store_directory, GROUP_REPRESENTATIVES_ARRAY))
        unlisted_groups = len(representatives) + np.arange(len(unlisted), dtype=np.int32)
        groups = np.append(load_array(store_directory, FEATURE_GROUPS_ARRAY), unlisted_groups)
        checksums = {
            f"{ITEMS_DIRECTORY}/{name}": checksum
            for name, checksum in catalogue.checksums.items()
            if not (len(unlisted) and get_segment_name(name) in STRING_INDEX_COLUMNS)
        }
        store = ItemStore(store_directory)
        return cls(store, rows, groups, representatives, unlisted, catalogue.version, checksums)

    def get_row_checksums(self) -> dict[str, str]:
        """Of the bundle's files that stay the same as long as items and their features do."""
        path = f"{ITEMS_DIRECTORY}/{FEATURE_GROUPS_ARRAY}.npy"
        return {path: self.known_checksums[path]}

    def get_rows(self, indices: ComponentIndices) -> ItemRows:
        return ItemRows(self.component_rows[indices])

    def create_unique_vectors(
        self, weights: ModelWeights, unlisted_attribute_indices: np.ndarray
    ) -> UnsortedVectors:
        """`unlisted_attribute_indices` is [unlisted, features], since the store lacks them."""
        dtype = np.min_scalar_type(len(weights.attribute_embeddings) - 1)

        def find_attribute_indices(start: int) -> np.ndarray:
            rows = self.group_representatives[start : start + BATCH_SIZE]
            features = self.store.get_text_columns(rows, FEATURE_COLUMNS)
            return weights.find_attribute_indices(features).astype(dtype)

        id_indices = IdEmbeddingIndices(np.zeros(len(self.feature_groups), np.int32))
        with ThreadPoolExecutor(2) as executor:
            starts = range(0, len(self.group_representatives), BATCH_SIZE)
            batches = executor.map(find_attribute_indices, starts)
            rows = self.store.ids.match_strings(weights.component_ids)
            id_indices[rows[rows >= 0]] = np.flatnonzero(rows >= 0) + 1
            attribute_indices = np.concatenate([*batches, unlisted_attribute_indices.astype(dtype)])
        return deduplicate_vectors(
            id_indices, self.feature_groups, attribute_indices, self.store.active_item_count
        )


class StoreSources(NamedTuple):
    """The registry's copies of an item store. A field is None if there is no such copy."""

    catalogue_uri: str | None
    live_bundle_uri: str | None
    previous_bundle_uri: str | None


def create_item_store(
    parts_uri: str, output_directory: Path, sources: StoreSources
) -> tuple[CatalogueManifest, bool]:
    """Return the catalogue's manifest, and whether the published store was reused.

    It is reused if it has the ids and features of the `parts` artifact. Other columns may be newer.
    """
    if sources.catalogue_uri:
        digest = compute_components_digest(_read_column_digests(parts_uri))
        with suppress(CorruptCatalogueError):
            manifest = CatalogueManifest.read(sources.catalogue_uri)
            if manifest.components_digest == digest:
                unlinked = _link_files(manifest, output_directory, sources)
                unlinked.copy_files(sources.catalogue_uri, output_directory)
                return manifest, True
    storage.remove(str(output_directory))
    with storage.open_input_file(uris.join(parts_uri, CATALOGUE)) as file:
        return write_catalogue_store(PartFiles(file), output_directory)[0], False


def _read_column_digests(parts_uri: str) -> dict[str, str]:
    if storage.exists(digests_uri := uris.join(parts_uri, COLUMN_DIGESTS_FILE)):
        return storage.read_json(digests_uri, dict[str, str])
    with storage.open_input_file(uris.join(parts_uri, CATALOGUE)) as file:
        return profile_catalogue(file, COMPONENT_FIELDS).column_digests


def _link_files(
    manifest: CatalogueManifest, output_directory: Path, sources: StoreSources
) -> CatalogueManifest:
    """Hard-link and verify local files of `manifest`. Return a manifest of the remaining ones.

    No file is shared with the live bundle, because corruption of the new bundle must not reach the
    one to roll back to. Consecutive bundles therefore alternate between two copies.
    """
    if not (sources.catalogue_uri and sources.live_bundle_uri):
        return manifest  # the first bundle gets the second copy
    if not uris.is_local(sources.catalogue_uri):
        return manifest
    live_directory = Path(sources.live_bundle_uri, ITEMS_DIRECTORY)
    directories = [Path(sources.catalogue_uri)]
    if sources.previous_bundle_uri:
        directories.append(Path(sources.previous_bundle_uri, ITEMS_DIRECTORY))

    def link_file(name: str) -> bool:
        live_path, target = live_directory / name, str(output_directory / name)
        for path in (directory / name for directory in directories):
            with suppress(FileNotFoundError):  # a concurrent push deletes older versions
                if not (live_path.exists() and live_path.samefile(path)):
                    storage.copy_file(str(path), target)
                    if not find_corrupt_file(output_directory, {name: manifest.checksums[name]}):
                        return True
                    storage.remove(target)
        return False

    with ThreadPoolExecutor(2) as executor:
        results = zip(manifest.checksums, executor.map(link_file, manifest.checksums), strict=True)
        return manifest.select_files(name for name, is_linked in results if not is_linked)
