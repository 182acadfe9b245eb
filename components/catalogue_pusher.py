"""CataloguePusher: publishes the latest valid catalogue, independently of the model."""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ..catalogue.alternatives.settings import AlternativesSettings
from ..catalogue.index_segments import IndexOptions
from ..catalogue.item_store import INDEX_DIRECTORIES, ItemStore
from ..catalogue.manifest import CatalogueManifest
from ..catalogue.part_files import PartFiles
from ..catalogue.requirement_settings import RequirementSettings
from ..core import storage, uris
from ..core.digest import compute_digest
from ..core.errors import PartrecError
from ..core.gcp.clients import GcpSettings
from ..core.report import Report
from ..core.settings import Paths
from ..recommender.bundle.bundle import ITEMS_DIRECTORY
from ..recommender.bundle.catalogue_builder import compute_config_digest, write_catalogue_store
from ..recommender.bundle.registry import Registry
from ..recommender.bundle.reindexing import reindex_live_model
from ..serving.vertex.rollout import Rollout
from ..serving.vertex.settings import EndpointSettings
from ..warehouse.integrity import verify_files
from ..warehouse.manifest import ManifestHeader, StoredCatalogue
from ..warehouse.store import Warehouse

log = logging.getLogger(__name__)


def catalogue_pusher(
    *,
    snapshot: str,
    pushed_catalogue: str,
    paths: Paths,
    alternatives: AlternativesSettings,
    requirements: RequirementSettings,
    gcp: GcpSettings,
    endpoint: EndpointSettings,
) -> Report:
    """`snapshot` only orders the steps: a slow run must not restore an older catalogue."""
    options = IndexOptions(alternatives, requirements)
    registry, warehouse = Registry(paths.registry), Warehouse(paths.warehouse)
    header, previous = warehouse.read_header(), registry.get_catalogue()
    report, must_sync = Report("no catalogue"), False
    if stored := header.catalogue:
        signature = compute_digest(
            stored.column_digests or stored.signature,
            header.content_hashes.get(header.withdrawn_parts_path),
            compute_config_digest(options),
        )
        if previous and previous.signature == signature and registry.is_catalogue_intact(previous):
            report.summary = f"catalogue {previous.version} is unchanged"
            report.problems = CatalogueManifest.read(registry.get_catalogue_uri(previous)).problems
            must_sync = reindex_live_model(registry)
        else:
            with ExitStack() as stack:
                directory = _create_build_directory(pushed_catalogue, stack)
                parts = _open_parts(warehouse, header, stored, stack)
                previous_uri = registry.get_catalogue_uri(previous) if previous else None
                log.info("indexing the catalogue")
                built, report = write_catalogue_store(
                    parts, directory, options, stored.column_digests, previous_uri
                )
                built.write(str(directory))
                report.summary = f"catalogue {built.version} is live"
                # A deployment is slow, so leave it to the Pusher unless an item is withdrawn.
                must_sync = bool(endpoint.name) and _withdraws_items(registry, directory)
                registry.push_catalogue(str(directory), signature)
    else:
        if previous:
            registry.remove_catalogue()
        if requirements.fields:
            report.problems.append("requirements.fields needs a catalogue; set paths.catalogue.")
    live_catalogue = registry.get_catalogue()
    version = live_catalogue and live_catalogue.version
    storage.write_json(uris.join(pushed_catalogue, "pushed.json"), {"pushed_version": version})
    report.fingerprints = {"pushed_catalogue": version or ""}
    if must_sync and endpoint.name:
        try:
            Rollout(paths, gcp, endpoint).sync()
        except PartrecError as error:
            report.problems.append(f"The endpoint still serves an older catalogue. {error}")
    return report


def _create_build_directory(artifact_uri: str, stack: ExitStack) -> Path:
    """A local artifact is on the registry's file system, so files are linked and not copied."""
    parent = artifact_uri if uris.is_local(artifact_uri) else None
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))


def _open_parts(
    warehouse: Warehouse, header: ManifestHeader, stored: StoredCatalogue, stack: ExitStack
) -> PartFiles:
    paths = [path for path in (stored.path, header.withdrawn_parts_path) if path]
    verify_files(warehouse, warehouse.read_manifest(header.version), paths)
    file_uris = map(warehouse.get_uri, paths)
    return PartFiles(*(stack.enter_context(storage.open_input_file(uri)) for uri in file_uris))


def _withdraws_items(registry: Registry, store_directory: Path) -> bool:
    """Whether the live bundle lists an item that the new item store does not."""
    if not (live_uri := registry.get_live_uri()):
        return False
    indexed_uri = uris.join(live_uri, ITEMS_DIRECTORY)
    with storage.open_input_directory(indexed_uri, excluded=INDEX_DIRECTORIES) as directory:
        indexed_store, store = ItemStore(directory), ItemStore(store_directory)
        rows = store.ids.match_rows(indexed_store.ids, indexed_store.active_item_count)
    return bool(((rows < 0) | (rows >= store.active_item_count)).any())
