"""Checks that apply to every workspace, local or remote."""

import os
from pathlib import Path

from ...catalogue.reader import find_fields
from ...catalogue.settings import CatalogueSettings
from ...core import storage, uris
from ...core.errors import SettingsError
from ...core.pseudonyms import Key
from ...core.report import format_count, format_list
from ...core.settings import Paths
from ...ingest.logs.field_mapping import FieldMapping
from ...pipeline.config.settings import Settings
from ...recommender.bundle.manifest import BundleManifest
from ...recommender.bundle.registry import Registry
from ...warehouse.integrity import CorruptFileError, find_corrupt_paths
from ...warehouse.store import Warehouse
from .checks import CheckWarning

# The consequence of each (inner, outer) nesting of directories.
_NESTING_RISKS = {
    ("logs", "data"): "readers of the data can read raw logs",
    ("restricted", "data"): "readers of the data can read raw events",
    ("restricted", "logs"): "partrec would read its output files as logs",
    ("data", "logs"): "partrec would read its output files as logs",
}
# A remote table is downloaded in full before its header is read, and a check has a timeout.
MAX_DOWNLOAD_BYTES = 100_000_000


def check_settings(settings: Settings) -> str:
    """Validate the general settings. Each service's check validates that service's settings."""
    FieldMapping(settings.logs, settings.privacy)
    for (inner, outer), risk in _NESTING_RISKS.items():
        if _get_prefix(settings.paths, inner).startswith(_get_prefix(settings.paths, outer)):
            raise SettingsError(f"paths.{inner} is inside paths.{outer}, so {risk}; move one.")
    return "valid"


def _get_prefix(paths: Paths, name: str) -> str:
    """Return paths.`name` with a trailing slash, so that `logs2` does not match `logs`."""
    return uris.join(getattr(paths, name), "")


def check_path(name: str, uri: str, *, writes: bool) -> str:
    """An output directory need not exist: partrec creates it on first use."""
    if not writes:
        return check_input(name, uri)
    if not uris.is_local(uri):
        storage.list_directory(uri)
        return f"{uris.strip_credentials(uri)} can be listed"
    directory = next(path for path in (Path(uri), *Path(uri).parents) if path.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
        raise SettingsError(f"{directory} is not a writable directory; correct paths.{name}.")
    if name == "restricted" and directory == Path(uri) and directory.stat().st_mode & 0o077:
        raise SettingsError(f"Other users can access {uri}; run `chmod 700` on it.")
    return f"{uri} can be written"


def check_input(name: str, uri: str) -> str:
    display_uri = uris.strip_credentials(uri)
    if storage.is_file(uri):
        return display_uri
    if name != "logs":
        raise SettingsError(f"There is no file at {display_uri}; correct paths.{name}.")
    if not (file_count := len(storage.list_file_versions(uri))):
        raise CheckWarning(
            f"There are no logs in {display_uri} yet; add some, or correct paths.logs."
        )
    return f"{format_count(file_count, 'file')} in {display_uri}"


def check_columns(uri: str, settings: CatalogueSettings) -> str:
    """Read the catalogue's header as a run does, without parsing any rows."""
    if not uris.is_local(uri) and storage.get_file_version(uri)[1] > MAX_DOWNLOAD_BYTES:
        raise CheckWarning(
            "The catalogue is too large to download here; the next run checks its columns."
        )
    return ", ".join(find_fields(uri, settings))


def check_key(paths: Paths) -> str:
    return f"{Key.load(paths.key).fingerprint} in {paths.key}"


def check_warehouse(paths: Paths) -> str:
    warehouse = Warehouse(paths.warehouse)
    manifest = warehouse.read_manifest()
    if manifest.key_fingerprint:
        Key.load(paths.key).require_fingerprint(manifest.key_fingerprint, "warehouse")
    if corrupt_paths := find_corrupt_paths(warehouse, manifest):
        raise CorruptFileError(warehouse, corrupt_paths)
    if quarantined_count := sum(bool(file.quarantine_reason) for file in manifest.files.values()):
        raise CheckWarning(
            f"{format_count(quarantined_count, 'log')} quarantined; see `partrec schema`."
        )
    summary = format_count(manifest.count_rows_by_source(is_duplicate=False).total(), "event")
    if unmanaged_paths := warehouse.list_unmanaged_paths():
        summary += f"; ignored, also by `partrec forget`: {format_list(unmanaged_paths, 3)}"
    return summary


def check_model(paths: Paths) -> str:
    if not (bundle_uri := Registry(paths.registry).get_live_uri()):
        return "none yet"
    manifest = BundleManifest.read(bundle_uri)
    manifest.require_key(Key.load(paths.key))
    return f"{manifest.info.version}, trained through {manifest.info.trained_through:%Y-%m-%d}"
