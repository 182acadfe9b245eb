"""An fsspec adapter through which DuckDB reads remote files with `storage` retries and errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import duckdb
import fsspec

from ..core import storage
from ..core.errors import PartrecError


@contextmanager
def register_remote_filesystem(connection: duckdb.DuckDBPyConnection, uri: str) -> Iterator[None]:
    """Let `connection` read the scheme of `uri`, and re-raise the original `storage` errors."""
    filesystem = RemoteFileSystem(uri.partition("://")[0])
    connection.register_filesystem(filesystem)
    try:
        yield
    except duckdb.Error as error:
        raise filesystem.last_error or error from None


class RemoteFileSystem(fsspec.AbstractFileSystem):
    """Read-only access to immutable files. Sizes are cached, as DuckDB requests them repeatedly."""

    cachable = False

    def __init__(self, protocol: str) -> None:
        super().__init__()
        self.protocol = protocol
        self.last_error: Exception | None = None  # DuckDB's wrapper retains only the text
        self._sizes: dict[str, int] = {}

    def glob(self, path: str, **_: Any) -> list[str]:
        """Invert `escape_glob`: the pattern `path` matches exactly one file."""
        return [re.sub(r"\[([\[*?])]", r"\1", path)]

    def size(self, path: str) -> int:
        if path not in self._sizes:
            with self.record_error():
                self._sizes[path] = storage.get_file_version(path)[1]
        return self._sizes[path]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0)

    def open(self, path: str, mode: str = "rb", **_: Any) -> "_RemoteFile":
        with self.record_error():
            if mode != "rb":
                raise PermissionError(f"A query cannot write to {path}")
            return _RemoteFile(self, path)

    @contextmanager
    def record_error(self) -> Iterator[None]:
        try:
            yield
        except (PartrecError, OSError) as error:
            self.last_error = error
            raise


class _RemoteFile:
    def __init__(self, filesystem: RemoteFileSystem, path: str) -> None:
        self._filesystem, self._file = filesystem, storage.open_reader(path)
        self.seek, self.tell, self.close = self._file.seek, self._file.tell, self._file.close

    def read(self, size: int) -> bytes:
        with self._filesystem.record_error():
            return self._file.read(size)
