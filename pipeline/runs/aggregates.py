"""Deletion of what Transform and the dashboard derived from erased or expired events."""

from ...analytics.dashboard import aggregate_store
from ...core.settings import Paths
from ...warehouse.store import Warehouse


def remove_stale_aggregates(paths: Paths) -> None:
    """Retains only what was derived from days that the latest manifest still has, unchanged."""
    from ...transform.span_updates import remove_stale_spans  # slow, and seldom needed

    manifest = Warehouse(paths.warehouse).read_manifest()
    aggregate_store.remove_stale_aggregates(paths, manifest)
    remove_stale_spans(paths, manifest)
