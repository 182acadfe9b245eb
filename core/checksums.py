"""XXH3 checksums of stored files. They detect corruption and are not signatures."""

import hashlib
import mmap
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import xxhash

from . import storage

_JSON_TRAILER = re.compile(rb',"checksum":"([0-9a-f]{32})"}')
_JSON_TRAILER_LENGTH = 47
_MAPPING_BYTES = 1 << 25  # a whole file would count as resident memory
# A smaller file is quick to hash again, and could be rewritten within one tick of its timestamp.
_MIN_CACHED_BYTES = 1 << 20

# One cache for each open `cache_checksums` block: by device, inode, size and modification time.
_caches: list[dict[tuple[int, ...], str]] = []


@contextmanager
def cache_checksums() -> Iterator[None]:
    """Within the block, read a local file once unless it is modified, whatever its hard links.

    Only for one run or step: a process that lives longer must notice decay of the medium.
    """
    _caches.append({})
    try:
        yield
    finally:
        _caches.pop()


def hash_bytes(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def hash_file(uri: str | Path) -> str:
    with storage.open_reader(str(uri)) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def _hash_mapped_file(path: Path) -> str:
    """Equals `hash_file`, and is several times faster because it does not copy the pages."""
    hasher, size = xxhash.xxh3_128(), path.stat().st_size
    with path.open("rb") as file:
        for offset in range(0, size, _MAPPING_BYTES):
            length = min(_MAPPING_BYTES, size - offset)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset) as window:
                hasher.update(window)  # type: ignore[arg-type]
    return hasher.hexdigest()


def _hash_local_file(path: Path) -> str:
    status = path.stat()
    cache = _caches[0] if _caches and status.st_size >= _MIN_CACHED_BYTES else {}
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    if key not in cache:
        cache[key] = _hash_mapped_file(path)
    return cache[key]


def _hash_local_files(directory: Path, names: Iterable[str]) -> dict[str, str]:
    paths = {name: directory / name for name in names}
    with ThreadPoolExecutor(2) as executor:
        return dict(zip(paths, executor.map(_hash_local_file, paths.values()), strict=True))


def append_json_checksum(content: bytes) -> bytes:
    """Add a last member, `checksum`, to the non-empty JSON object in `content`."""
    return b'%b,"checksum":"%b"}' % (content[:-1], hash_bytes(content).encode())


def has_valid_json_checksum(content: bytes) -> bool:
    """Whether `content` is an unaltered result of `append_json_checksum`."""
    body, trailer = content[:-_JSON_TRAILER_LENGTH], content[-_JSON_TRAILER_LENGTH:]
    match = _JSON_TRAILER.fullmatch(trailer)
    return match is not None and match[1].decode() == hash_bytes(body + b"}")


def find_corrupt_file(directory: Path, checksums: Mapping[str, str]) -> str | None:
    """Return the first name in `checksums` whose file is missing or has a different checksum."""
    actual = _hash_local_files(directory, (n for n in checksums if (directory / n).is_file()))
    return next((name for name in checksums if actual.get(name) != checksums[name]), None)


def hash_directory(directory: Path, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the checksum of each file under `directory`, by relative path.

    `known` has the checksums of files that were just verified, which are not read again.
    """
    names, known = storage.list_files(str(directory)), known or {}
    checksums = _hash_local_files(directory, (name for name in names if name not in known))
    return {name: known.get(name) or checksums[name] for name in names}
