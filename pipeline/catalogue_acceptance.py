"""Accepting a catalogue that validation rejected."""

from ..components.catalogue_loading import load_catalogue
from ..core.errors import DataError
from ..warehouse.store import Warehouse
from .config.settings import Settings
from .workspace import lock_workspace


def accept_catalogue(settings: Settings) -> list[str]:
    """Load the current catalogue file despite its anomalies. Returns a note for each change."""
    paths = settings.paths
    warehouse = Warehouse(paths.warehouse)
    with lock_workspace(paths):
        manifest = warehouse.read_manifest()
        previous = manifest.catalogue
        report = load_catalogue(
            warehouse, manifest, paths.catalogue, settings.catalogue, accept_anomalies=True
        )
        if report.problems:
            raise DataError(report.problems[0])
        if manifest.catalogue != previous:
            warehouse.publish_manifest(manifest)
    return report.notes
