"""The storage backend for gs:// URIs, on google-cloud-storage. Use it through `storage`.

gcsfs is not used: it has no preconditions, can mix two generations of an object in one read, and
lists and deletes `model2/` along with `model/`.
"""

import errno
import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

from ..concurrency import map_in_threads
from ..digest import compute_digest
from ..errors import SettingsError
from ..gcp.clients import import_optional, translate_api_errors

_api = import_optional("google.api_core.exceptions")
_storage = import_optional("google.cloud.storage")

_MAX_CONCURRENT_DELETES = 8  # the client's connection pool has 10
# By default the client retries only conditional writes. All writes here are idempotent.
RETRY = import_optional("google.cloud.storage.retry").DEFAULT_RETRY
_CHUNK_BYTES = 16 << 20


@cache
def get_client() -> Any:
    return _storage.Client(project=None)


# A forked process must not share its parent's connections.
os.register_at_fork(after_in_child=get_client.cache_clear)


class GcsLocation:
    """An object, or the directory of all objects whose names start with its name and a slash."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._bucket, _, name = uri.partition("://")[2].partition("/")
        self._name = name.rstrip("/")
        self._prefix = self._name and f"{self._name}/"

    def is_file(self) -> bool:
        with self._translate_errors():
            return bool(self._name) and self._get_blob().exists(retry=RETRY)

    def exists(self) -> bool:
        return self.is_file() or any(self._list_file_blobs(page_size=10))

    def list_names(self) -> set[str]:
        with self._translate_errors(is_bucket_request=True):
            listing = self._list_blobs(delimiter="/")
            names = [blob.name for blob in listing] + [*listing.prefixes]
        return {name.removeprefix(self._prefix).rstrip("/") for name in names} - {""}

    def list_files(self) -> list[str]:
        return list(self.list_versions())

    def get_version(self) -> tuple[str, int]:
        return _get_blob_version(self._load_blob())

    def list_versions(self) -> dict[str, tuple[str, int]]:
        return {
            blob.name.removeprefix(self._prefix): _get_blob_version(blob)
            for blob in self._list_file_blobs()
        }

    def list_signatures(self) -> dict[str, str]:
        return {name: signature for name, (signature, _) in self.list_versions().items()}

    def open(self) -> io.RawIOBase:
        return _RangeReader(self, self._load_blob())

    def download(self, file: IO[bytes]) -> None:
        with self._translate_errors():
            self._get_blob().download_to_file(file, checksum="crc32c", retry=RETRY)

    def upload(self, file: IO[bytes], *, exclusive: bool = False) -> None:
        with self._translate_errors(is_bucket_request=True):
            blob = self._get_blob(chunk_size=_CHUNK_BYTES)
            blob.metadata = metadata = {"writer": uuid.uuid4().hex} if exclusive else {}
            try:
                blob.upload_from_file(
                    file,
                    size=file.seek(0, os.SEEK_END),
                    rewind=True,
                    content_type="text/html" if self._name.endswith(".html") else None,
                    if_generation_match=0 if exclusive else None,
                    checksum="crc32c",
                    retry=RETRY,
                )
            except _api.PreconditionFailed:
                # If the first attempt's response was lost, the retry conflicts with this upload.
                existing_blob = blob.bucket.get_blob(self._name, retry=RETRY)
                if not existing_blob or existing_blob.metadata != metadata:
                    raise FileExistsError(self._uri) from None

    def copy_to(self, target: "GcsLocation") -> None:
        """Copy on the server. A large object takes several rewrite requests."""
        with self._translate_errors():
            source_blob, target_blob = self._get_blob(), target._get_blob()
            token = None
            while token := target_blob.rewrite(source_blob, token, retry=RETRY)[0]:
                pass

    def remove(self) -> None:
        def delete_blob(blob: Any) -> bool:
            with suppress(_api.NotFound):
                blob.delete(retry=RETRY)
                return True
            return False

        with self._translate_errors(is_bucket_request=True):
            if not (self._name and delete_blob(self._get_blob())):
                list(map_in_threads(delete_blob, self._list_blobs(), _MAX_CONCURRENT_DELETES))

    def _get_blob(self, **options: Any) -> Any:
        return get_client().bucket(self._bucket).blob(self._name, **options)

    def _load_blob(self) -> Any:
        """Return a blob that is pinned to the object's current generation."""
        with self._translate_errors():
            blob = self._get_blob()
            blob.reload(retry=RETRY)
            return blob

    def _list_blobs(self, **options: Any) -> Any:
        return get_client().list_blobs(self._bucket, prefix=self._prefix, retry=RETRY, **options)

    def _list_file_blobs(self, **options: Any) -> Iterator[Any]:
        """Skip the empty directory placeholders that the console and FUSE mounts create."""
        with self._translate_errors(is_bucket_request=True):
            yield from (blob for blob in self._list_blobs(**options) if not blob.name.endswith("/"))

    @contextmanager
    def _translate_errors(self, *, is_bucket_request: bool = False) -> Iterator[None]:
        """Raise OSError as a local file system does.

        The client's message is omitted, because a log's name may contain an IP address. With
        `is_bucket_request`, a 404 means that the bucket is missing.
        """
        bucket = f"gs://{self._bucket}"
        with translate_api_errors(f"open {bucket}"):
            try:
                yield
            except _api.NotFound:
                if is_bucket_request:
                    raise SettingsError(f"There is no bucket {bucket}; create it.") from None
                raise FileNotFoundError(errno.ENOENT, "No such object", self._uri) from None
            except (_api.Forbidden, _api.Unauthorized):
                raise PermissionError(errno.EACCES, f"access to {bucket} was denied") from None
            except _CLIENT_ERRORS as error:
                cause = type(getattr(error, "cause", error)).__name__
                raise OSError(errno.EIO, f"{bucket} failed with {cause}") from None


_CLIENT_ERRORS = (
    _api.GoogleAPIError,
    import_optional("google.resumable_media").DataCorruption,
    import_optional("requests").RequestException,
)


class _RangeReader(io.RawIOBase):
    """Fetches only the requested range after a seek; read-ahead grows on sequential reads."""

    def __init__(self, location: GcsLocation, blob: Any) -> None:
        self._location, self._blob = location, blob
        self._position = self._chunk_start = 0
        self._chunk = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._blob.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._blob.size:
            return 0
        end = self._chunk_start + len(self._chunk)
        if not self._chunk_start <= self._position < end:
            read_ahead_bytes = (
                min(4 * len(self._chunk), _CHUNK_BYTES) if self._position == end else 0
            )
            self._fetch_chunk(max(len(buffer), read_ahead_bytes))
        chunk = memoryview(self._chunk)[self._position - self._chunk_start :][: len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)

    def _fetch_chunk(self, length: int) -> None:
        start = self._position
        with self._location._translate_errors():
            # Raw, because a range of an object from `gsutil cp -Z` cannot be decompressed alone.
            self._chunk = self._blob.download_as_bytes(
                start=start, end=start + length - 1, raw_download=True, checksum=None, retry=RETRY
            )
        self._chunk_start = start


def _get_blob_version(blob: Any) -> tuple[str, int]:
    """Hash the content checksums, so that a renamed or re-uploaded file keeps its version."""
    return compute_digest(blob.size, blob.crc32c, blob.md5_hash), blob.size
