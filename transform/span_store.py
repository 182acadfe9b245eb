"""The files that Transform keeps between runs, and the state that lists them.

Every file gets a new name, and the state is written last. A file that fails its checksum is
rebuilt, so none needs to be synced.
"""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from ..core import storage, uris
from ..core.array_file import ArrayFile, write_array_file
from ..core.checksums import (
    append_json_checksum,
    find_corrupt_file,
    has_valid_json_checksum,
    hash_file,
)
from ..core.concurrency import map_in_threads
from ..core.settings import Paths

# Increment it when the content of a span or of the totals changes, so that they are rebuilt.
STORE_VERSION = 2
_STATE_FILE = "state.json"


class StoredFile(msgspec.Struct, frozen=True):
    name: str
    checksum: str


class Span(msgspec.Struct, frozen=True):
    """One day's examples. visit_batches.py describes the file."""

    day: str
    fingerprint: str  # of the day in the warehouse
    input_digest: str  # of everything else that the file depends on
    file: StoredFile
    visit_count: int
    event_count: int
    max_time: int  # microseconds since 1970
    robot_event_count: int  # excluded
    unknown_type_count: int  # read as views


class Totals(msgspec.Struct, frozen=True):
    """What is derived from all the spans together."""

    min_rows: int
    identities: StoredFile  # the visitor and the person of each visit
    vocabulary: StoredFile
    users: StoredFile
    shards: list[StoredFile]  # the tables of counts, partitioned by key

    def list_files(self) -> list[StoredFile]:
        return [self.identities, self.vocabulary, self.users, *self.shards]


class State(msgspec.Struct, frozen=True):
    version: int = STORE_VERSION
    spans: list[Span] = []  # by ascending day
    totals: Totals | None = None  # of exactly `spans`

    def list_files(self) -> list[StoredFile]:
        totals_files = self.totals.list_files() if self.totals else []
        return [*(span.file for span in self.spans), *totals_files]


@dataclass(frozen=True)
class SpanStore:
    uri: str
    cache_directory: str = ""  # if set, each remote file is downloaded to it, once
    temp_name: str = field(default_factory=lambda: f"temp-{uuid.uuid4().hex}")

    @classmethod
    def from_paths(cls, paths: Paths, cache_directory: str = "") -> "SpanStore":
        return cls(uris.join(paths.aggregates, "transform"), cache_directory)

    @property
    def temp_uri(self) -> str:
        return uris.join(self.uri, self.temp_name)

    def without_cache(self) -> "SpanStore":
        """The store for a worker, which may be on another machine."""
        return replace(self, cache_directory="")

    def open_file(self, file: StoredFile) -> ArrayFile:
        return ArrayFile(self._fetch_file(file.name))

    def write_file(self, prefix: str, arrays: Mapping[str, np.ndarray | pa.Array]) -> StoredFile:
        name = f"{prefix}-{uuid.uuid4().hex}.arrow"
        return StoredFile(name, write_array_file(uris.join(self.uri, name), arrays))

    def write_temp_file(self, arrays: Mapping[str, np.ndarray | pa.Array]) -> StoredFile:
        return self.write_file(f"{self.temp_name}/part", arrays)

    def read_state(self) -> State:
        """Empty if the state is missing, corrupt or of another STORE_VERSION."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            content = storage.read_bytes(uris.join(self.uri, _STATE_FILE))
            state = msgspec.json.decode(content, type=State)
            if has_valid_json_checksum(content) and state.version == STORE_VERSION:
                return state
        return State()

    def drop_corrupt_files(self, state: State) -> State:
        """Without one of its spans, the totals cannot be updated, so they are dropped too."""
        files = state.list_files()
        validity = zip(files, map_in_threads(self._is_valid, files), strict=True)
        if not (corrupt_files := {file for file, is_valid in validity if not is_valid}):
            return state
        return State(spans=[span for span in state.spans if span.file not in corrupt_files])

    def publish_state(self, state: State) -> None:
        """The files that it supersedes remain, since an overlapping run may be reading them."""
        content = append_json_checksum(msgspec.json.encode(state))
        storage.write_bytes(uris.join(self.uri, _STATE_FILE), content)

    def list_names(self) -> set[str]:
        """The files and directories in the store, including incomplete ones."""
        return {path.partition("/")[0] for path in storage.list_files(self.uri)}

    def remove_unlisted(self, names: set[str], state: State) -> None:
        for name in names - {_STATE_FILE, *(file.name for file in state.list_files())}:
            storage.remove(uris.join(self.uri, name))

    def copy_files(self, files: Iterable[StoredFile], target_uri: str) -> None:
        storage.copy_files(self.uri, target_uri, (file.name for file in files))

    def _fetch_file(self, name: str) -> str:
        uri = uris.join(self.uri, name)
        if uris.is_local(uri) or not self.cache_directory:
            return uri
        if not (path := Path(self.cache_directory, name)).exists():
            storage.copy_file(uri, str(path))
        return str(path)

    def _is_valid(self, file: StoredFile) -> bool:
        try:
            uri = self._fetch_file(file.name)
            if not uris.is_local(uri):
                return hash_file(uri) == file.checksum
        except FileNotFoundError:
            return False
        path = Path(uri)
        return find_corrupt_file(path.parent, {path.name: file.checksum}) is None
