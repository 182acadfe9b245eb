"""Erases users from every bundle of a registry, in one transaction."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...core.errors import BundleError
from .registry_state import DirectoryNameFactory, RegistryState, StateStore


class RegistryErasureResult(NamedTuple):
    history_count: int
    removed_versions: list[str]  # deleted, because a file that the erasure needs is corrupt


def erase_from_versions(
    store: StateStore, pseudonyms: list[str], anonymous_visits: Sequence[Sequence[str]]
) -> RegistryErasureResult:
    from .erasure import copy_bundle_without_users  # the registry's only use of NumPy and Faiss

    history_counts: dict[str, int] = {}
    removed_versions: set[str] = set()

    def rewrite_versions(state: RegistryState, create_name: DirectoryNameFactory) -> RegistryState:
        versions = []
        removed_versions.clear()
        for version in state.versions:
            directory = create_name()
            source_uri, target_uri = map(store.get_bundle_uri, (version.directory, directory))
            try:
                count = copy_bundle_without_users(
                    pseudonyms, source_uri, target_uri, anonymous_visits
                )
            except (BundleError, FileNotFoundError):
                removed_versions.add(version.version)
                continue
            history_counts[version.version] = count or 0
            versions.append(version if count is None else replace(version, directory=directory))
        erasure_count = state.erasure_count + (versions != state.versions)
        if state.pinned_name in removed_versions:
            state = state.with_experiment_stopped()
        return replace(state, versions=versions, erasure_count=erasure_count)

    store.commit(rewrite_versions)
    return RegistryErasureResult(sum(history_counts.values()), sorted(removed_versions))
