"""The units in which a catalogue version is built, or taken over from the previous version."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..core import storage, uris
from ..core.checksums import find_corrupt_file, hash_file
from ..core.report import Report
from .item_store import METADATA_FILE, StoreMetadata
from .manifest import CatalogueManifest, CorruptCatalogueError

_SEGMENT_NAME = re.compile(r"[^/]+(?=/)|[a-z]+")  # a directory, or the prefix of a file name


class Segment(NamedTuple):
    """The directory `name`, or the arrays whose names start with `name`."""

    name: str
    input_digest: str  # of everything that its content depends on
    write: Callable[[], Report | None]


def get_segment_name(path: str) -> str:
    """The segment of the file at `path` within a catalogue version."""
    return _SEGMENT_NAME.findall(path)[0]


def link_segments(
    previous_uri: str | None, output_directory: Path, input_digests: Mapping[str, str]
) -> tuple[dict[str, str], set[str]]:
    """Hard-link the segments of the previous version that have the same `input_digests`.

    Returns the checksums of the linked files, and the names of the segments. If a file is corrupt
    nothing is linked, because an index is only consistent with the columns that it was built on.
    """
    if previous_uri is None:
        return {}, set()
    checksums: dict[str, str] = {}
    with suppress(CorruptCatalogueError, FileNotFoundError, msgspec.DecodeError):
        manifest = CatalogueManifest.read(previous_uri)
        previous_digests = StoreMetadata.read(previous_uri).input_digests
        names = {name for name, _ in input_digests.items() & previous_digests.items()}
        checksums = {
            path: checksum
            for path, checksum in manifest.checksums.items()
            if get_segment_name(path) in names
        }
        storage.copy_files(previous_uri, str(output_directory), checksums)
        is_intact = (
            hash_file(uris.join(previous_uri, METADATA_FILE)) == manifest.checksums[METADATA_FILE]
        )
        if is_intact and not find_corrupt_file(output_directory, checksums):
            return checksums, names
    for path in checksums:
        storage.remove(str(output_directory / path))
    return {}, set()
