"""The model registry: pushes and rolls back models, and publishes the latest catalogue."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ...catalogue.manifest import CATALOGUE_MANIFEST, CatalogueManifest, CorruptCatalogueError
from ...core import storage, uris
from ...core.digest import compute_digest
from ...core.errors import BundleError, PartrecError
from ...core.experiments import Experiment
from .manifest import BUNDLE_MANIFEST, BundleManifest
from .registry_erasure import RegistryErasureResult, erase_from_versions
from .registry_state import (
    CatalogueVersion,
    DirectoryNameFactory,
    RegistryState,
    RegistryVersion,
    StateStore,
)
from .settings import RegistrySettings
from .stored_provenance import find_incompatibility, read_training_id

log = logging.getLogger(__name__)

_MAX_ROLLED_BACK_IDS = 100
_DEFAULT_KEEP = RegistrySettings().keep


class ModelNotFoundError(PartrecError):
    """There is no version to serve, or none to roll back to."""


class ModelLocation(NamedTuple):
    """`newer_catalogue_uri` is None if the bundle indexed the catalogue to serve it with.

    `bundle_uri` is None if there is no model, and the catalogue is served alone.
    """

    bundle_uri: str | None
    newer_catalogue_uri: str | None = None


class Treatment(NamedTuple):
    """The running experiment, and the model of its treatment arm: None for popularity."""

    experiment: Experiment
    location: ModelLocation | None


class Registry:
    """`uri` is a local directory or a bucket prefix. Concurrent writers need no lock."""

    def __init__(self, uri: str) -> None:
        self.uri, self._store = uri, StateStore(uri)

    def read_state(self) -> RegistryState:
        return self._store.read_state()

    def list_versions(self) -> list[RegistryVersion]:
        """The retained versions, oldest first. The last that is not rolled back is live."""
        return self.read_state().versions

    def get_bundle_uri(self, version: RegistryVersion) -> str:
        return self._store.get_bundle_uri(version.directory)

    def get_live_uri(self) -> str | None:
        version = self.read_state().live_version
        return self.get_bundle_uri(version) if version else None

    def list_models(self, state: RegistryState | None = None) -> list[ModelLocation]:
        """The live bundle and those that rollbacks would reach, each with the latest catalogue.

        Before the first model, the only location is the catalogue's.
        """
        state = state or self.read_state()
        if state.catalogue and not state.live_version:
            return [ModelLocation(None, self.get_catalogue_uri(state.catalogue))]
        return [self._locate_model(uri, state) for uri in self.require_active_uris(state)]

    def find_treatment(self, state: RegistryState | None = None) -> Treatment | None:
        """None without a live model, since the catalogue is then served alone."""
        state = state or self.read_state()
        if (experiment := state.running_experiment) is None or state.live_version is None:
            return None
        version = state.find_version(experiment.treatment_version)
        location = self._locate_model(self.get_bundle_uri(version), state) if version else None
        return Treatment(experiment, location)

    def require_active_uris(self, state: RegistryState | None = None) -> list[str]:
        if bundle_uris := self.list_active_uris(state):
            return bundle_uris
        raise ModelNotFoundError(
            f"There is no model in {self.uri} yet; train one with `partrec run`."
        )

    def list_active_uris(self, state: RegistryState | None = None) -> list[str]:
        """The URIs of the live bundle and of those that rollbacks would reach, in that order."""
        versions = (state or self.read_state()).active_versions
        return [self.get_bundle_uri(version) for version in reversed(versions)]

    def get_catalogue(self) -> CatalogueVersion | None:
        return self.read_state().catalogue

    def get_catalogue_uri(self, catalogue: CatalogueVersion) -> str:
        return self._store.get_catalogue_uri(catalogue.directory)

    def create_temp_uri(self) -> str:
        """A directory to build a bundle in. The next change to the registry deletes it."""
        return self._store.create_temp_uri()

    def is_catalogue_intact(self, catalogue: CatalogueVersion) -> bool:
        """Verify local files. For remote ones, one listing replaces a download."""
        uri = self.get_catalogue_uri(catalogue)
        if not uris.is_local(uri):
            return _compute_listing_digest(uri) == catalogue.listing_digest
        with suppress(CorruptCatalogueError):
            CatalogueManifest.read(uri).verify(Path(uri))
            return True
        return False

    def require_known_formats(self) -> None:
        """Raise if a later release wrote the registry or one of its bundles."""
        self._store.require_known_formats()

    def push(
        self, bundle_uri: str, keep: int = _DEFAULT_KEEP, reference_version: str | None = None
    ) -> RegistryVersion:
        """Make a bundle live, retaining the last `keep` versions and their reference versions.

        The running experiment's version is retained too, unless it is incompatible.
        If its version is live already, the bundle is replaced only if its catalogue differs.
        """
        bundle_uri = str(bundle_uri)
        name = BundleManifest.read(bundle_uri).info.version

        def add_version(state: RegistryState, create_name: DirectoryNameFactory) -> RegistryState:
            pinned = state.find_version(state.pinned_name)
            if pinned and (reason := find_incompatibility(self.get_bundle_uri(pinned), bundle_uri)):
                log.warning("stopping the experiment with version %s: %s", pinned.version, reason)
                state = state.with_experiment_stopped()
            active = state.active_versions
            if active and active[-1].version == name:
                return self._replace_bundle(state, active[-1], bundle_uri, create_name())
            directory = self._copy_bundle(bundle_uri, create_name())
            reference = None if reference_version == name else reference_version
            versions = [
                *(version for version in state.versions if version.version != name),
                RegistryVersion(name, datetime.now(UTC), directory, False, reference),
            ]
            active = [version for version in versions if not version.rolled_back]
            names = {n for v in active[-keep:] for n in (v.version, v.reference_version)}
            retained = {state.pinned_name, *(v.version for v in active if v.version in names)}
            return replace(
                state,
                versions=[version for version in versions if version.version in retained],
                rolled_back_ids=self._get_rolled_back_ids(state)[-_MAX_ROLLED_BACK_IDS:],
            )

        return self._store.commit(add_version).active_versions[-1]

    def replace_bundle(self, old_uri: str, new_uri: str) -> None:
        """Give the version at `old_uri`, if it is still retained, the bundle at `new_uri`."""

        def swap_bundle(state: RegistryState, create_name: DirectoryNameFactory) -> RegistryState:
            for version in state.versions:
                if self.get_bundle_uri(version) == old_uri:
                    return self._replace_bundle(state, version, new_uri, create_name())
            return state

        self._store.commit(swap_bundle)

    def push_catalogue(self, store_uri: str, signature: str) -> None:
        """Serve every model with the catalogue version at `store_uri`."""
        manifest = CatalogueManifest.read(store_uri)

        def set_catalogue(state: RegistryState, create_name: DirectoryNameFactory) -> RegistryState:
            directory = create_name()
            uri = self._store.get_catalogue_uri(directory)
            storage.copy_files(store_uri, uri, [*manifest.checksums, CATALOGUE_MANIFEST])
            listing_digest = "" if uris.is_local(uri) else _compute_listing_digest(uri)
            catalogue = CatalogueVersion(manifest.version, signature, directory, listing_digest)
            return replace(state, catalogue=catalogue)

        self._store.commit(set_catalogue)

    def remove_catalogue(self) -> None:
        """Serve every model with the item store of its bundle."""
        self._store.commit(lambda state, _: replace(state, catalogue=None))

    def rollback(self) -> RegistryVersion:
        """Make the previous version live, and return it."""

        def mark_rolled_back(state: RegistryState, _: DirectoryNameFactory) -> RegistryState:
            if len(state.active_versions) < 2:
                raise ModelNotFoundError(
                    "There is no earlier model to roll back to; push a new one with `partrec run`."
                )
            return state.with_rollback()

        return self._store.commit(mark_rolled_back).active_versions[-1]

    def was_rolled_back(self, bundle_uri: str) -> bool:
        """Whether a version with the same training data and settings was rolled back."""
        rolled_back_ids = self._get_rolled_back_ids(self.read_state())
        return bool(rolled_back_ids) and read_training_id(bundle_uri) in rolled_back_ids

    def clear_rollbacks(self) -> None:
        """Allow the rolled-back versions to be pushed again."""

        def remove_rolled_back(state: RegistryState, _: DirectoryNameFactory) -> RegistryState:
            versions = [
                replace(v, is_rollback_cleared=v.rolled_back)
                for v in state.versions
                if not v.rolled_back or v.version == state.pinned_name
            ]
            return replace(state, versions=versions, rolled_back_ids=[])

        if self._get_rolled_back_ids(self.read_state()):
            self._store.commit(remove_rolled_back)

    def erase_users(
        self, pseudonyms: Iterable[str], anonymous_visits: Sequence[Sequence[str]] = ()
    ) -> RegistryErasureResult:
        """Erase users, and the componentIds of their `anonymous_visits`, from every version."""
        return erase_from_versions(self._store, list(pseudonyms), anonymous_visits)

    def _locate_model(self, bundle_uri: str, state: RegistryState) -> ModelLocation:
        if state.catalogue is None or _has_indexed(bundle_uri, state.catalogue):
            return ModelLocation(bundle_uri)
        return ModelLocation(bundle_uri, self.get_catalogue_uri(state.catalogue))

    def _copy_bundle(self, bundle_uri: str, directory: str) -> str:
        names = [*BundleManifest.read(bundle_uri).checksums, BUNDLE_MANIFEST]
        storage.copy_files(bundle_uri, self._store.get_bundle_uri(directory), names)
        return directory

    def _replace_bundle(
        self, state: RegistryState, old: RegistryVersion, bundle_uri: str, directory: str
    ) -> RegistryState:
        with suppress(BundleError):  # a corrupt bundle is replaced
            old_manifest = BundleManifest.read(self.get_bundle_uri(old))
            if old_manifest.catalogue_version == BundleManifest.read(bundle_uri).catalogue_version:
                return state
        new = replace(old, directory=self._copy_bundle(bundle_uri, directory))
        return replace(state, versions=[new if v == old else v for v in state.versions])

    def _get_rolled_back_ids(self, state: RegistryState) -> list[str]:
        versions = (v for v in state.versions if v.rolled_back and not v.is_rollback_cleared)
        bundle_uris = map(self.get_bundle_uri, versions)
        return [*state.rolled_back_ids, *filter(None, map(read_training_id, bundle_uris))]


def _compute_listing_digest(uri: str) -> str:
    return compute_digest(sorted(storage.list_file_versions(uri).items()))


def _has_indexed(bundle_uri: str, catalogue: CatalogueVersion) -> bool:
    with suppress(BundleError):  # loading the bundle reports the error
        return BundleManifest.read(bundle_uri).catalogue_version == catalogue.version
    return False
