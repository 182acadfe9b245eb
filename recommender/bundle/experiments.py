"""Starts and stops experiments, which are part of the registry's state."""

import itertools
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from msgspec.structs import replace

from ...core import storage
from ...core.errors import SettingsError
from ...core.experiments import POPULARITY, Experiment
from .registry import Registry
from .registry_state import DirectoryNameFactory, RegistryState, StateStore
from .stored_provenance import find_incompatibility

PREVIOUS = "previous"
MIN_PERCENT, MAX_PERCENT = 1, 99


def start_experiment(
    registry: Registry, treatment: str, percent: int, used_numbers: Collection[int] = ()
) -> Experiment:
    """Assign `percent` of visitors to `treatment`: a retained version, PREVIOUS or POPULARITY.

    `used_numbers` are those in the logs, which an earlier registry may have issued.
    """
    if not MIN_PERCENT <= percent <= MAX_PERCENT:
        raise SettingsError(f"The percentage is {percent}; choose {MIN_PERCENT} to {MAX_PERCENT}.")

    def add_experiment(state: RegistryState, _: DirectoryNameFactory) -> RegistryState:
        if running := state.running_experiment:
            raise SettingsError(
                f"Experiment {running.number} is running; end it with `partrec experiment stop`."
            )
        version = _resolve_treatment(registry, state, treatment)
        numbers = {*used_numbers, *(each.number for each in state.experiments)}
        # The first gap, not the maximum: one malformed id must not exhaust the numbers.
        first_number = state.experiments[-1].number if state.experiments else 1
        number = next(n for n in itertools.count(first_number) if n not in numbers)
        experiment = Experiment(number, version, percent, secrets.token_hex(8), datetime.now(UTC))
        return replace(state, experiments=[*state.experiments, experiment])

    return StateStore(registry.uri).commit(add_experiment).experiments[-1]


def stop_experiment(registry: Registry) -> Experiment:
    def mark_stopped(state: RegistryState, _: DirectoryNameFactory) -> RegistryState:
        if state.running_experiment is None:
            raise SettingsError("No experiment is running.")
        return state.with_experiment_stopped()

    return StateStore(registry.uri).commit(mark_stopped).experiments[-1]


@contextmanager
def export_experiment(
    registry: Registry, experiment: Experiment, bundle_uris: Sequence[str]
) -> Iterator[str]:
    """Yield a temporary registry with only `experiment` and `bundle_uris`. The last one is live."""
    # Inside `registry`, so that `partrec forget` deletes the histories that a killed run leaves.
    uri = registry.create_temp_uri()
    try:
        for bundle_uri in bundle_uris:
            Registry(uri).push(bundle_uri)
        StateStore(uri).commit(lambda state, _: replace(state, experiments=[experiment]))
        yield uri
    finally:
        storage.remove(uri)


def _resolve_treatment(registry: Registry, state: RegistryState, treatment: str) -> str | None:
    """The version that `treatment` names, or None for popularity."""
    live_uri = registry.require_active_uris(state)[0]
    if treatment == POPULARITY:
        return None
    aliases = {PREVIOUS: version.version for version in state.active_versions[-2:-1]}
    if (version := state.find_version(aliases.get(treatment, treatment))) is None:
        names = [POPULARITY, *aliases, *(each.version for each in reversed(state.versions))]
        raise SettingsError(f"There is no version `{treatment}`; choose from {', '.join(names)}.")
    if reason := find_incompatibility(registry.get_bundle_uri(version), live_uri):
        raise SettingsError(f"Version {version.version} cannot be the treatment: {reason}.")
    return version.version
