"""Files by URI: a local path, a gs:// URL or any fsspec URL."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import msgspec

from ..concurrency import map_in_threads
from ..uris import is_local, join
from . import local

if TYPE_CHECKING:
    from . import fsspec_backend, gcs

T = TypeVar("T")

_MAX_CONCURRENT_COPIES = 8
_COPY_BUFFER_BYTES = 1 << 20


def _get_location(
    uri: str,
) -> "local.LocalLocation | gcs.GcsLocation | fsspec_backend.FsspecLocation":
    return local.LocalLocation(uri) if is_local(uri) else _get_remote_location(uri)


def _get_remote_location(uri: str) -> "gcs.GcsLocation | fsspec_backend.FsspecLocation":
    if location := _get_gcs_location(uri):
        return location
    from .fsspec_backend import FsspecLocation  # fsspec is slow to import

    return FsspecLocation(uri)


def _get_gcs_location(uri: str) -> "gcs.GcsLocation | None":
    if not uri.startswith(("gs://", "gcs://")):
        return None
    from .gcs import GcsLocation  # needs the gcp extra

    return GcsLocation(uri)


def exists(uri: str) -> bool:
    return _get_location(uri).exists()


def is_file(uri: str) -> bool:
    # A web server returns a page for a directory too, so only a trailing slash identifies one.
    return not uri.endswith("/") and _get_location(uri).is_file()


def list_directory(uri: str) -> list[str]:
    """Return the sorted names in a directory, without hidden ones; [] if it does not exist."""
    return sorted(name for name in _get_location(uri).list_names() if not name.startswith("."))


def list_files(uri: str) -> list[str]:
    """Return the sorted relative paths of all files under a directory."""
    return sorted(_get_location(uri).list_files())


def get_file_version(uri: str) -> tuple[str, int]:
    """Return a signature that changes whenever the file does, and its size in bytes."""
    return _get_location(uri).get_version()


def list_file_versions(uri: str) -> dict[str, tuple[str, int]]:
    """Return `get_file_version` of each non-hidden file under a directory, by relative path."""

    def is_visible(name: str) -> bool:
        # A web server's index page links to itself with sort parameters, such as ?C=N.
        return not name.startswith("?") and "/." not in f"/{name}"

    if location := _get_gcs_location(uri):
        versions = location.list_versions()
        return {name: version for name, version in versions.items() if is_visible(name)}
    versions = {}
    for name in filter(is_visible, list_files(uri)):
        with suppress(FileNotFoundError):  # renamed since the listing, or a dangling link
            versions[name] = get_file_version(join(uri, name))
    return versions


def list_file_signatures(uri: str) -> dict[str, str]:
    """Return a signature of every file under a directory, by relative path, from one listing.

    Any write changes a signature. It is empty on a file system that cannot guarantee that.
    """
    return _get_location(uri).list_signatures()


def has_content_signatures(uri: str) -> bool:
    """Whether signatures are checksums that the service verifies, so that they cover bit rot."""
    return _get_gcs_location(uri) is not None


def open_reader(uri: str) -> io.BufferedReader:
    return io.BufferedReader(_get_location(uri).open())


@contextmanager
def open_writer(uri: str, *, exclusive: bool = False, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write a file atomically. With `durable`, a local file is fsynced before it is renamed.

    With `exclusive`, raises FileExistsError if `uri` exists. That check is atomic on a local disk
    and in Cloud Storage; on other file systems it precedes the write.
    """
    if is_local(uri):
        with local.open_atomic_writer(Path(uri), exclusive, durable) as file:
            yield file
        return
    location = _get_remote_location(uri)
    # The file is unlinked, so the operating system frees it even if the process is killed.
    with tempfile.TemporaryFile() as temp_file:
        yield temp_file
        temp_file.flush()
        location.upload(temp_file, exclusive=exclusive)


def read_bytes(uri: str) -> bytes:
    if location := _get_gcs_location(uri):
        location.download(content := io.BytesIO())
        return content.getvalue()
    with open_reader(uri) as file:
        return file.read()


def write_bytes(uri: str, data: bytes, *, exclusive: bool = False) -> None:
    with open_writer(uri, exclusive=exclusive) as file:
        file.write(data)


def read_json(uri: str, data_type: type[T]) -> T:
    return msgspec.json.decode(read_bytes(uri), type=data_type)


def write_json(uri: str, value: Any, *, exclusive: bool = False, is_private: bool = False) -> None:
    """With `is_private`, only its owner can read a local file."""
    content = msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"
    with open_writer(uri, exclusive=exclusive) as file:
        if is_private:
            os.fchmod(file.fileno(), 0o600)
        file.write(content)


def copy_file(source: str, target: str) -> None:
    """Copy an immutable file. Within one local file system, creates a hard link."""
    if is_local(source) and is_local(target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        local.sync_file(Path(source))
        with suppress(OSError):  # another device, or a file system without links
            os.link(source, target)
            return
    gcs_source, gcs_target = _get_gcs_location(source), _get_gcs_location(target)
    if gcs_source and gcs_target:
        gcs_source.copy_to(gcs_target)
    elif gcs_source:
        with open_writer(target) as target_file:
            gcs_source.download(target_file)
    elif gcs_target and is_local(source):
        with open_reader(source) as source_file:
            gcs_target.upload(source_file)
    else:
        copy_bytes(source, target)


def copy_bytes(source: str, target: str) -> None:
    """Copy a file's content, never as a hard link."""
    with open_reader(source) as source_file, open_writer(target) as target_file:
        shutil.copyfileobj(source_file, target_file, _COPY_BUFFER_BYTES)  # type: ignore[misc]


def copy_files(source: str, target: str, files: Iterable[str]) -> None:
    """Copy `files`, which are paths relative to the directory `source`, to `target`."""

    def copy_by_name(name: str) -> None:
        copy_file(join(source, name), join(target, name))

    if is_local(source) and is_local(target):
        for name in files:
            copy_by_name(name)
    else:
        list(map_in_threads(copy_by_name, files, _MAX_CONCURRENT_COPIES))


def remove(uri: str) -> None:
    """Delete a file, or a directory recursively, if it exists."""
    _get_location(uri).remove()


def copy_directory(source: str, target: str, *, excluded: tuple[str, ...] = ()) -> None:
    """Copy a directory, except the top-level subdirectories named in `excluded`.

    Files with identical content, which are common in a model's two bundles, cross the network once.
    """
    content_ids = _get_content_ids(source)
    files = [name for name in content_ids if name.partition("/")[0] not in excluded]
    is_transfer = is_local(source) != is_local(target)
    first_names: dict[object, str] = {}
    originals = {
        name: first_names.setdefault(content_ids[name] if is_transfer else name, name)
        for name in files
    }
    copy_files(source, target, first_names.values())
    for name, original_name in originals.items():
        if name != original_name:
            copy_file(join(target, original_name), join(target, name))


def _get_content_ids(directory: str) -> Mapping[str, object]:
    """Return an id for each file. Files with equal ids have identical content."""
    if location := _get_gcs_location(directory):
        return location.list_versions()
    if not is_local(directory):
        return {name: name for name in list_files(directory)}
    file_statuses = {name: os.stat(join(directory, name)) for name in list_files(directory)}
    return {name: (status.st_dev, status.st_ino) for name, status in file_statuses.items()}


@contextmanager
def open_input_file(uri: str) -> Iterator[Path]:
    """Yield `uri` if it is local, or else a temporary download of it."""
    if is_local(uri):
        yield Path(uri)
        return
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "download")
        copy_file(uri, str(path))
        yield path


@contextmanager
def open_input_directory(uri: str, *, excluded: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield `uri` if it is local, or else a temporary download of it.

    A download omits the subdirectories named in `excluded`.
    """
    if is_local(uri):
        yield Path(uri)
        return
    with tempfile.TemporaryDirectory() as temp_directory:
        copy_directory(uri, temp_directory, excluded=excluded)
        yield Path(temp_directory)


@contextmanager
def open_output_directory(uri: str) -> Iterator[Path]:
    """Yield `uri` if it is local, or else a temporary directory that is uploaded on success."""
    if is_local(uri):
        Path(uri).mkdir(parents=True, exist_ok=True)
        was_empty = not os.listdir(uri)  # a user's directory may contain unrelated files
        yield Path(uri)
        if was_empty:
            for name in list_files(uri):
                local.sync_file(Path(uri, name))
        return
    with tempfile.TemporaryDirectory() as temp_directory:
        yield Path(temp_directory)
        copy_directory(temp_directory, uri)
