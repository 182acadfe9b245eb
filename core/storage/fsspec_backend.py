"""The storage backend for fsspec file systems. Use it through `storage`."""

import io
import shutil
from contextlib import suppress
from typing import IO

import fsspec

from ..digest import compute_digest
from ..errors import SettingsError

_VERSION_KEYS = ("size", "mtime", "generation", "created", "ETag", "Content-MD5", "Digest")


class FsspecLocation:
    def __init__(self, uri: str) -> None:
        protocol = uri.partition("://")[0]
        try:
            # Other processes write to the same paths, so a cached listing would become stale.
            self._filesystem = fsspec.filesystem(protocol, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise SettingsError(f"Cannot open {protocol}:// locations: {error}.") from None
        self._uri, self._path = uri, self._filesystem._strip_protocol(uri)

    def is_file(self) -> bool:
        return self._filesystem.isfile(self._path)

    def exists(self) -> bool:
        return self._filesystem.exists(self._path)

    def list_names(self) -> set[str]:
        try:
            entries = self._filesystem.ls(self._path, detail=False)
        except FileNotFoundError:
            return set()
        return {entry.rstrip("/").rpartition("/")[2] for entry in entries}

    def list_files(self) -> list[str]:
        return [
            file.removeprefix(self._path).lstrip("/") for file in self._filesystem.find(self._path)
        ]

    def list_signatures(self) -> dict[str, str]:
        return dict.fromkeys(self.list_files(), "")

    def get_version(self) -> tuple[str, int]:
        info = self._filesystem.info(self._path)
        return compute_digest([str(info.get(name)) for name in _VERSION_KEYS]), info["size"] or 0

    def open(self) -> io.RawIOBase:
        # Not every web server supports range requests, so HTTP files are streamed.
        options = {"block_size": 0} if self._uri.startswith("http") else {}
        return self._filesystem.open(self._path, "rb", **options)

    def upload(self, file: IO[bytes], *, exclusive: bool) -> None:
        if exclusive and self.exists():
            raise FileExistsError(self._uri)
        self._filesystem.makedirs(self._filesystem._parent(self._path), exist_ok=True)
        file.seek(0)
        with self._filesystem.open(self._path, "wb") as target:
            shutil.copyfileobj(file, target)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.rm(self._path, recursive=True)
