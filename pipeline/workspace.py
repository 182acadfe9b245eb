"""Workspace creation, and the lock that serializes commands that modify a workspace."""

import fcntl
import json
import logging
import socket
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_args

import msgspec
from filelock import FileLock, Timeout

from ..core import storage, uris
from ..core.digest import compute_digest
from ..core.pseudonyms import Key
from ..core.settings import SETTINGS_FILE, Paths
from ..recommender.bundle.registry import Registry
from ..warehouse.manifest import WarehouseManifest
from ..warehouse.store import Warehouse
from .config.settings import Settings, get_field_types, load_settings
from .runs.records import RunStore

log = logging.getLogger(__name__)

DIRECTORY_LOCK = "folder"  # stored in run records


def create_workspace(directory: Path) -> list[str]:
    """Create the settings file, key and logs directory if absent. Returns the files created."""
    created = []
    file = directory / SETTINGS_FILE
    with suppress(FileExistsError):
        storage.write_bytes(str(file), render_settings_template().encode(), exclusive=True)
        created.append(str(file.resolve()))
    paths = load_settings(file).paths
    if uris.is_local(paths.logs) and not storage.exists(paths.logs):
        Path(paths.logs).mkdir(parents=True)
    # A new key would not match pseudonyms that are already stored.
    if not Key.exists(paths.key) and not storage.list_directory(paths.warehouse):
        if uris.is_local(paths.restricted):
            Path(paths.restricted).mkdir(parents=True, exist_ok=True)
            Path(paths.restricted).chmod(0o700)
            storage.write_bytes(uris.join(paths.restricted, ".gitignore"), b"*\n")
        Key.create(paths.key)
        created.append(paths.key)
    return created


def load_key(paths: Paths, manifest: WarehouseManifest) -> Key:
    """Raises SettingsError if the warehouse was created with another key."""
    key = Key.load(paths.key)
    if manifest.key_fingerprint:
        key.require_fingerprint(manifest.key_fingerprint, "warehouse")
    return key


def render_settings_template() -> str:
    """Every setting with its description, commented out at its default."""
    lines = ["# partrec's settings. Each shows its default: uncomment a line to change it."]
    for name, section in get_field_types(Settings).items():
        lines += ["", *_format_comment(section.__doc__), f"[{name}]"]
        defaults = msgspec.to_builtins(section())
        for key, field_type in get_field_types(section).items():
            description = " ".join(meta.description or "" for meta in get_args(field_type)[1:])
            lines += ["", *_format_comment(description), f"#{key} = {json.dumps(defaults[key])}"]
    return "\n".join(lines) + "\n"


def _format_comment(text: str) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), 96, initial_indent="# ", subsequent_indent="# ")


@contextmanager
def lock_workspace(paths: Paths) -> Iterator[str]:
    """Wait for other commands on this machine. The OS releases a killed command's lock.

    Yields the lock's name. For a bucket that is the host name, since each host has a separate lock.
    """
    path = _get_lock_path(paths)
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.warning("Waiting for another partrec command on this workspace to finish.")
        lock.acquire()
    try:
        yield get_lock_name(paths)
    finally:
        lock.release()


@contextmanager
def probe_lock(paths: Paths) -> Iterator[bool]:
    """Yield whether the workspace lock is free, and if so block its acquisition until exit.

    Never waits, needs no write access, and does not conflict with another probe.
    """
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_get_lock_path(paths).open("rb"))
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_free = True
        except OSError as error:
            is_free = isinstance(error, FileNotFoundError)
        yield is_free


def get_lock_name(paths: Paths) -> str:
    return DIRECTORY_LOCK if uris.is_local(paths.data) else socket.gethostname()


def _get_lock_path(paths: Paths) -> Path:
    if uris.is_local(paths.data):
        return Path(paths.data, ".lock")
    return Path(tempfile.gettempdir(), compute_digest(paths.data), ".lock")


def require_known_formats(paths: Paths) -> None:
    """Fail early: each reader rejects an unsupported format, but possibly after other writes."""
    Warehouse(paths.warehouse).read_header()
    Registry(paths.registry).require_known_formats()
    list(RunStore(paths.runs).read_valid_records(skip_pruned=True))
