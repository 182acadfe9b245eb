"""The storage backend for local paths. Use it through `storage`.

A file is fsynced before it is renamed, so that a power failure cannot leave a manifest or a run
record that references empty files.
"""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ..digest import compute_digest


class LocalLocation:
    def __init__(self, path: str) -> None:
        self._path = path

    def is_file(self) -> bool:
        return os.path.isfile(self._path)

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def list_names(self) -> set[str]:
        try:
            return set(os.listdir(self._path))
        except (FileNotFoundError, NotADirectoryError):
            return set()

    def list_files(self) -> list[str]:
        walk = os.walk(self._path, followlinks=True)
        paths = (os.path.join(directory, name) for directory, _, files in walk for name in files)
        return [file.removeprefix(self._path).lstrip("/") for file in paths]

    def list_signatures(self) -> dict[str, str]:
        """Unlike the modification time, the status change time cannot be set back."""
        signatures = {}
        for name in self.list_files():
            with suppress(FileNotFoundError):  # deleted since the listing
                status = os.stat(f"{self._path}/{name}")
                signatures[name] = f"{status.st_size:x}-{status.st_ctime_ns:x}"
        return signatures

    def get_version(self) -> tuple[str, int]:
        status = os.stat(self._path)
        return compute_digest(status.st_size, status.st_mtime_ns), status.st_size

    def open(self) -> io.RawIOBase:
        return io.FileIO(self._path)

    def remove(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.isdir(self._path):
                shutil.rmtree(self._path)
            else:
                os.unlink(self._path)


@contextmanager
def open_atomic_writer(target: Path, exclusive: bool, durable: bool) -> Iterator[IO[bytes]]:
    target.parent.mkdir(parents=True, exist_ok=True)
    temp_path = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with temp_path.open("wb") as file:
            yield file
        if durable:
            sync_file(temp_path)
        if exclusive:
            os.link(temp_path, target)
        else:
            temp_path.replace(target)
    finally:
        temp_path.unlink(missing_ok=True)


def invalidate_signature(path: str) -> None:
    """Update only the status change time, if the file exists and this user may."""
    with suppress(OSError):
        os.chmod(path, os.stat(path).st_mode)


def sync_file(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        os.fsync(file)
