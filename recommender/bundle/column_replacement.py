"""Gives a bundle a catalogue version that has the same items and features, as after a stock update.

Every vector stays valid, so only the changed files and the index's filter groups are written.
"""

from pathlib import Path

from ...catalogue.item_store import (
    IDS_INDEX,
    METADATA_FILE,
    NUMBERS_INDEX,
    ItemStore,
    StoreMetadata,
)
from ...catalogue.manifest import CatalogueManifest
from ...catalogue.segments import get_segment_name
from ...core import storage
from ...core.checksums import hash_directory
from ...core.mmap_arrays import load_array
from ..ann.index import INVERTED_LISTS_DIRECTORY, UNIQUE_VECTORS_DIRECTORY
from ..ann.ivf import CELL_OFFSETS_ARRAY, SEARCH_PARAMETERS_FILE, InvertedLists
from ..ann.unique_vectors import UniqueVectors
from .bundle import INDEX_DIRECTORY, ITEMS_DIRECTORY
from .catalogue_builder import FEATURE_GROUPS_SEGMENT
from .manifest import BundleManifest

# A bundle appends its unlisted items to these, so it keeps its own copies.
_EXTENDED_SEGMENTS = (IDS_INDEX, NUMBERS_INDEX)
_LISTS_DIRECTORY = f"{INDEX_DIRECTORY}/{INVERTED_LISTS_DIRECTORY}"


def has_same_vectors(bundle_directory: Path, catalogue_uri: str) -> bool:
    """Whether the catalogue has the rows and features that the bundle indexed."""
    metadata_path = f"{ITEMS_DIRECTORY}/{METADATA_FILE}"
    BundleManifest.read(str(bundle_directory)).verify(bundle_directory, [metadata_path])
    indexed = StoreMetadata.read(str(bundle_directory / ITEMS_DIRECTORY)).input_digests
    digests = StoreMetadata.read(catalogue_uri).input_digests
    segments = (*_EXTENDED_SEGMENTS, FEATURE_GROUPS_SEGMENT)
    return all(indexed.get(name) == digests[name] for name in segments)


def replace_columns(source: Path, target: Path, catalogue_uri: str) -> dict[str, str]:
    """Write the bundle in `source` to `target`, with that catalogue. Returns the checksums."""
    manifest, catalogue = BundleManifest.read(str(source)), CatalogueManifest.read(catalogue_uri)
    paths = {name: f"{ITEMS_DIRECTORY}/{name}" for name in catalogue.checksums}
    changed = catalogue.select_files(
        name
        for name, checksum in catalogue.checksums.items()
        if manifest.checksums.get(paths[name]) != checksum
        and get_segment_name(name) not in _EXTENDED_SEGMENTS
    )
    unchanged_paths = {path for name, path in paths.items() if name not in changed.checksums}
    checksums = {
        path: checksum
        for path, checksum in manifest.checksums.items()
        if path in unchanged_paths
        or not path.startswith((f"{ITEMS_DIRECTORY}/", f"{_LISTS_DIRECTORY}/"))
    }
    manifest.verify(source)  # the filter groups must not be computed from corrupt files
    storage.copy_files(str(source), str(target), checksums)
    changed.copy_files(catalogue_uri, target / ITEMS_DIRECTORY)
    checksums |= {paths[name]: checksum for name, checksum in changed.checksums.items()}
    return checksums | _write_inverted_lists(source, target)


def _write_inverted_lists(source: Path, target: Path) -> dict[str, str]:
    old_directory, directory = source / _LISTS_DIRECTORY, target / _LISTS_DIRECTORY
    if not old_directory.exists():  # the search is exact
        return {}
    storage.copy_files(str(old_directory), str(directory), [SEARCH_PARAMETERS_FILE])
    InvertedLists.save(
        directory,
        load_array(old_directory, CELL_OFFSETS_ARRAY),
        UniqueVectors.load(source / INDEX_DIRECTORY / UNIQUE_VECTORS_DIRECTORY),
        ItemStore(target / ITEMS_DIRECTORY).columns,
    )
    return {
        f"{_LISTS_DIRECTORY}/{name}": value for name, value in hash_directory(directory).items()
    }
