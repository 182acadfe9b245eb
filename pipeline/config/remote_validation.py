"""Validation of the settings for a spec that runs remotely and that other users can read."""

from urllib.parse import urlsplit

from ...core import uris
from ...core.errors import SettingsError
from ...core.settings import Paths


def find_local_paths(paths: Paths, rules_uri: str = "") -> list[str]:
    """The names of the settings whose values are local paths."""
    return [
        name for name, uri in _get_path_settings(paths, rules_uri).items() if uris.is_local(uri)
    ]


def require_no_credentials(paths: Paths, rules_uri: str = "") -> None:
    for name, uri in _get_path_settings(paths, rules_uri).items():
        if not uris.is_local(uri) and ((url := urlsplit(uri)).query or "@" in url.netloc):
            raise SettingsError(
                f"{name} may contain a password or a signature, which anyone who can view a run "
                "could read in its spec; copy those files to a bucket."
            )


def require_remote_paths(paths: Paths, rules_uri: str = "") -> None:
    require_no_credentials(paths, rules_uri)
    if local_paths := find_local_paths(paths, rules_uri):
        raise SettingsError(
            f"A container cannot see this machine's files; use gs:// locations in "
            f"{', '.join(local_paths)}."
        )


def _get_path_settings(paths: Paths, rules_uri: str) -> dict[str, str]:
    names = (name for name in paths.__struct_fields__ if name != "secret")
    settings = {f"paths.{name}": getattr(paths, name) for name in names}
    settings["alternatives.rules"] = rules_uri
    return {name: uri for name, uri in settings.items() if uri}
