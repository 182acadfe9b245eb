"""Grouping of log files into units of work. Imports no Arrow, so that it can run at start-up."""

import re
from collections.abc import Collection
from contextlib import suppress

from .compression import UnreadableLogError, read_members
from .discovery import LogSource
from .server_names import DATE_IN_NAME

MAX_GROUP_BYTES = 64 << 20  # uncompressed; a larger file forms a group by itself
_MAX_GROUP_EVENTS = 65_536
# Typical values, used only to partition the work.
_COMPRESSION_RATIO, _EVENT_BYTES = 12, 1400
_MIN_EVENT_BYTES = 64
_COMPRESSED_EXTENSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip", ".parquet")
_UNINDENTED_LINE = re.compile(rb"\n[^\s}\]]")


def group_files(sources: dict[str, LogSource]) -> list[tuple[dict[str, LogSource], int]]:
    """Group `sources` (by id) into units of work, each with its estimated event count."""
    event_bytes = _estimate_event_bytes(sources.values())
    max_size = min(MAX_GROUP_BYTES, _MAX_GROUP_EVENTS * event_bytes)
    groups: list[dict[str, LogSource]] = []
    sizes: list[int] = []
    # Sorted by date, because batches are later split by day.
    for id_, source in sorted(sources.items(), key=lambda item: _get_sort_key(item[1])):
        size = _estimate_uncompressed_size(source)
        if not groups or sizes[-1] + size > max_size:
            groups.append({})
            sizes.append(0)
        groups[-1][id_] = source
        sizes[-1] += size
    return [(group, size // event_bytes) for group, size in zip(groups, sizes, strict=True)]


def estimate_event_count(sources: Collection[LogSource]) -> int:
    return sum(map(_estimate_uncompressed_size, sources)) // _estimate_event_bytes(sources)


def _estimate_event_bytes(sources: Collection[LogSource]) -> int:
    """From the first block of the largest text file, since sites' events differ tenfold in size."""
    text_sources = [source for source in sources if not source.path.endswith(".parquet")]
    if sum(map(_estimate_uncompressed_size, text_sources)) > _MAX_GROUP_EVENTS * _MIN_EVENT_BYTES:
        with suppress(UnreadableLogError, OSError):  # the reader reports these
            for blocks in read_members(max(text_sources, key=lambda source: source.size).uri):
                block = next(blocks, b"")
                if line_count := len(_UNINDENTED_LINE.findall(block)):
                    return max(len(block) // line_count, _MIN_EVENT_BYTES)
                break
    return _EVENT_BYTES


def _estimate_uncompressed_size(source: LogSource) -> int:
    return source.size * (_COMPRESSION_RATIO if source.path.endswith(_COMPRESSED_EXTENSIONS) else 1)


def _get_sort_key(source: LogSource) -> tuple[str, str]:
    date = DATE_IN_NAME.search(source.path)
    return date[0] if date else "", source.path
