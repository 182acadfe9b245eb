"""Resolves a source URI (a bundle, a registry or a workspace) to the model to load."""

import tomllib

import msgspec

from ...catalogue.manifest import CATALOGUE_MANIFEST
from ...core import storage, uris
from ...core.byte_order_mark import strip_bom
from ...core.pseudonyms import Key
from ...core.settings import SETTINGS_FILE, Paths, resolve_uri
from .manifest import BUNDLE_MANIFEST
from .registry import ModelLocation, Registry
from .registry_state import RegistryState


def list_models(source: str, state: RegistryState | None = None) -> list[ModelLocation]:
    """The models at `source`: the live one, then its predecessors.

    `source` is a bundle, a catalogue version, or a registry whose `state` may be known already.
    """
    if storage.exists(uris.join(source, BUNDLE_MANIFEST)):
        return [ModelLocation(source)]
    if storage.exists(uris.join(source, CATALOGUE_MANIFEST)):
        return [ModelLocation(None, source)]
    return Registry(source).list_models(state)


def resolve_workspace(source: str, key: Key | None) -> tuple[str, Key | None]:
    """If `source` is a workspace, its registry and the default for `key`. Else the arguments."""
    settings_uri = uris.join(source, SETTINGS_FILE)
    if not storage.exists(settings_uri):
        return source, key
    table = tomllib.loads(strip_bom(storage.read_bytes(settings_uri)).decode()).get("paths", {})
    paths = msgspec.convert(table, Paths)
    return resolve_uri(paths.registry, source), key or Key.load(resolve_uri(paths.key, source))
