"""The registry's stored state, and its lock-free transactions.

    states/00000007.json        a RegistryState; the highest number is the current one
    bundles/00000007-<tag>/     an immutable bundle, written for state 7
    catalogues/00000007-<tag>/  an immutable catalogue version, written for state 7

A transaction writes its directories and then creates the next state file exclusively. A killed
writer therefore leaves the old state or the new one, and a writer that loses a race retries.
"""

import errno
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from ...core import format_versions, storage, uris
from ...core.errors import PartrecError
from ...core.experiments import Experiment
from .manifest import BUNDLE_FORMAT, BUNDLE_MANIFEST

REGISTRY_FORMAT = 2
_STATES_DIRECTORY, _BUNDLES_DIRECTORY, _CATALOGUES_DIRECTORY = "states", "bundles", "catalogues"
_STATE_NAME_PATTERN = re.compile(r"\d{8}\.json")
_DIRECTORY_NAME_PATTERN = re.compile(r"\d{8}-\w+")


class RegistryVersion(msgspec.Struct, frozen=True, rename={"directory": "folder"}):
    version: str
    pushed: datetime
    directory: str
    rolled_back: bool = False
    reference_version: str | None = None  # the best recent model at push time, if not this one
    is_rollback_cleared: bool = False  # it stays inactive, but may be pushed again


class CatalogueVersion(msgspec.Struct, frozen=True):
    version: str
    signature: str  # of everything that it was built from
    directory: str
    listing_digest: str = ""  # in a remote registry: of the files' versions when they were pushed


class RegistryState(msgspec.Struct, frozen=True):
    versions: list[RegistryVersion] = []  # oldest first
    format: int = REGISTRY_FORMAT
    catalogue: CatalogueVersion | None = None
    rolled_back_ids: list[str] = []  # training ids of rolled-back versions that have been deleted
    erasure_count: int = 0
    experiments: list[Experiment] = []  # oldest first; only the last may be running

    @property
    def active_versions(self) -> list[RegistryVersion]:
        """The versions that are not rolled back. The last one is live."""
        return [version for version in self.versions if not version.rolled_back]

    @property
    def live_version(self) -> RegistryVersion | None:
        return next(reversed(self.active_versions), None)

    @property
    def reference_version(self) -> RegistryVersion | None:
        """The live version's reference, if that is still active."""
        name = self.live_version and self.live_version.reference_version
        return next((version for version in self.active_versions if version.version == name), None)

    @property
    def running_experiment(self) -> Experiment | None:
        return next((each for each in self.experiments[-1:] if not each.stopped), None)

    @property
    def pinned_name(self) -> str | None:
        """The version that the running experiment serves. It is retained, even if rolled back."""
        return self.running_experiment.treatment_version if self.running_experiment else None

    def find_version(self, name: str | None) -> RegistryVersion | None:
        return next((version for version in self.versions if version.version == name), None)

    def with_experiment_stopped(self) -> "RegistryState":
        """Requires a running experiment."""
        *previous, running = self.experiments
        return replace(self, experiments=[*previous, replace(running, stopped=datetime.now(UTC))])

    def with_rollback(self) -> "RegistryState":
        """The state with the live version rolled back, so that no arm serves it any more."""
        live = self.active_versions[-1]
        versions = [replace(v, rolled_back=True) if v == live else v for v in self.versions]
        state = replace(self, versions=versions)
        return state.with_experiment_stopped() if live.version == self.pinned_name else state


DirectoryNameFactory = Callable[[], str]
# Returns the next state. It runs again after a lost race.
Transaction = Callable[[RegistryState, DirectoryNameFactory], RegistryState]


class StateStore:
    def __init__(self, uri: str) -> None:
        self._uri = uri

    def read_state(self) -> RegistryState:
        return self._read_latest()[1]

    def get_bundle_uri(self, directory: str) -> str:
        return uris.join(self._uri, _BUNDLES_DIRECTORY, directory)

    def get_catalogue_uri(self, directory: str) -> str:
        return uris.join(self._uri, _CATALOGUES_DIRECTORY, directory)

    def create_temp_uri(self) -> str:
        """A bundle directory that the next transaction deletes."""
        return self.get_bundle_uri(_create_directory_name(self._read_latest()[0]))

    def require_known_formats(self) -> None:
        """Raise if a bundle has a later format, because a transaction might delete it."""
        for version in self.read_state().versions:
            uri = self.get_bundle_uri(version.directory)
            with suppress(FileNotFoundError, msgspec.DecodeError):  # a corrupt bundle
                content = storage.read_bytes(uris.join(uri, BUNDLE_MANIFEST))
                subject = f"The model in {uri}"
                format_versions.require_supported_format(content, BUNDLE_FORMAT, subject)

    def commit(self, transaction: Transaction) -> RegistryState:
        """Run `transaction`, store and return its result, and delete unreferenced directories."""
        while True:
            number, state = self._read_latest()
            self.require_known_formats()
            try:
                state = transaction(state, partial(_create_directory_name, number + 1))
                state = replace(state, format=REGISTRY_FORMAT)
                content = msgspec.json.encode(state)
                storage.write_bytes(self._get_state_uri(number + 1), content, exclusive=True)
            except (OSError, PartrecError):
                if self._read_latest()[0] == number:
                    raise
                continue  # another writer committed first, and may have deleted this one's files
            self._collect_garbage(number + 1, state)
            return state

    def _collect_garbage(self, number: int, state: RegistryState) -> None:
        """Delete the directories that neither state `number` nor a later one can reference."""
        retained = {version.directory for version in state.versions}
        retained |= {state.catalogue.directory} if state.catalogue else set()
        for parent in (_BUNDLES_DIRECTORY, _CATALOGUES_DIRECTORY):
            for name in storage.list_directory(uris.join(self._uri, parent)):
                is_older = _DIRECTORY_NAME_PATTERN.fullmatch(name) and int(name[:8]) <= number
                if is_older and name not in retained:
                    _remove_directory(uris.join(self._uri, parent, name))

    def _read_latest(self) -> tuple[int, RegistryState]:
        """The current state and its number, which is 0 in an empty registry."""
        names = storage.list_directory(uris.join(self._uri, _STATES_DIRECTORY))
        numbers = (int(name[:8]) for name in names if _STATE_NAME_PATTERN.fullmatch(name))
        if not (number := max(numbers, default=0)):
            return 0, RegistryState()
        content = storage.read_bytes(self._get_state_uri(number))
        return number, format_versions.decode_versioned_json(
            content, RegistryState, REGISTRY_FORMAT, "The registry"
        )

    def _get_state_uri(self, number: int) -> str:
        return uris.join(self._uri, _STATES_DIRECTORY, f"{number:08}.json")


def _create_directory_name(state_number: int) -> str:
    return f"{state_number:08}-{uuid.uuid4().hex[:8]}"


def _remove_directory(uri: str) -> None:
    """Retries while a writer that lost the race is still adding files."""
    while True:
        try:
            storage.remove(uri)
            if not storage.list_files(uri):
                return
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
