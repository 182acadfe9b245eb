"""`partrec doctor --discard-corrupt`: removes corrupt files from the warehouse."""

from ..core.settings import Paths
from ..warehouse.recovery import discard_corrupt_files
from ..warehouse.store import Warehouse
from .workspace import lock_workspace


def repair_warehouse(paths: Paths) -> list[str]:
    """Publish a version without the corrupt files, and return messages for the user."""
    warehouse = Warehouse(paths.warehouse)
    with lock_workspace(paths):
        manifest = warehouse.read_manifest()
        if messages := discard_corrupt_files(warehouse, manifest):
            warehouse.publish_manifest(manifest, keep_previous=False)
    return messages
