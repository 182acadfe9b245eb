"""Resolver: selects the live model once per run, for the Trainer, Indexer and Evaluator."""

from ..core import storage
from ..core.report import Report
from ..core.settings import Paths
from ..recommender.bundle.registry import Registry
from ..recommender.bundle.registry_state import RegistryState, RegistryVersion
from .live_model import LiveModel, ResolvedBundle


def resolver(*, snapshot: str, live_model: str, paths: Paths) -> Report:
    """`snapshot` is not read: under an orchestrator, a task finds its run by its first input."""
    registry = Registry(paths.registry)
    previous_state, state = None, registry.read_state()
    while state != previous_state:  # a concurrent commit may delete the files being counted
        resolved = _describe_state(registry, state)
        previous_state, state = state, registry.read_state()
    resolved.write(live_model)
    if resolved.bundle is None:
        return Report("no live model")
    version = resolved.bundle.version
    return Report(f"the live model is version {version}", fingerprints={"live_model": version})


def _describe_state(registry: Registry, state: RegistryState) -> LiveModel:
    def describe_bundle(version: RegistryVersion | None) -> ResolvedBundle | None:
        if version is None:
            return None
        uri = registry.get_bundle_uri(version)
        return ResolvedBundle(uri, version.version, len(storage.list_files(uri)))

    return LiveModel(
        bundle=describe_bundle(state.live_version),
        reference=describe_bundle(state.reference_version),
        catalogue_uri=registry.get_catalogue_uri(state.catalogue) if state.catalogue else None,
        previous_uri=next(iter(registry.list_active_uris(state)[1:]), None),
    )
