"""Matching the events of a stored log version with their corrections in a newer version.

A correction changes an event's id, so the match uses its time, its visitor and its position
relative to the events that both versions contain.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.hashing import mix_bits
from ...core.tabular.dictionary_arrays import expand_to_rows, hash_texts, to_numpy

_VISITOR_COLUMNS = ("sessionId", "jsessionId", "user_userId", "user_email", "ip")
_PART_COLUMNS = ("relatedComponent_componentId", "originalComponent_componentId")
MATCH_COLUMNS = ("eventId", "timestamp", "time", "sourceLine", *_VISITOR_COLUMNS, *_PART_COLUMNS)

# In microseconds. Every UTC offset is a multiple of the step.
MAX_UTC_OFFSET = 14 * 3600 * 10**6
_UTC_OFFSET_STEP = 15 * 60 * 10**6
# Fewer common events can be a coincidence, unless they are most of the stored version.
_MIN_COMMON_EVENTS = 10
_UNMATCHED = -1


@dataclass(frozen=True)
class _Events:
    """The distinct events of one version, in log order."""

    ids: np.ndarray
    timestamps: np.ndarray
    has_time: np.ndarray
    visitors: np.ndarray  # hashes; 0 if unknown
    parts: np.ndarray  # hashes of component ids; 0 if unknown


@dataclass(frozen=True)
class _Gaps:
    """For each event, the run of unmatched events that contains it, like a hunk of a diff."""

    previous: np.ndarray  # the label of the matched event before the run, or _UNMATCHED
    following: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray


def find_corrected_ids(
    stored: pa.RecordBatch,
    incoming: pa.RecordBatch,
    *,
    known_ids: np.ndarray,
    original_count: int,
    settings_changed: bool,
) -> np.ndarray:
    """Return the event ids in `stored` that `incoming` replaces with a corrected event.

    Both batches have MATCH_COLUMNS. Events in `known_ids` are stored already and replace nothing.
    `original_count` is the stored version's event count when it was loaded.
    """
    old, new = _extract_events(stored, incoming), _extract_events(incoming, stored)
    matching = _Matching(old, new, known_ids)
    matching.match_by_content(settings_changed)
    common_count = matching.count_matches()
    in_range = (new.timestamps.min() <= old.timestamps) & (old.timestamps <= new.timestamps.max())
    is_same_log = 2 * common_count > original_count or (
        common_count >= _MIN_COMMON_EVENTS and 2 * common_count > min(in_range.sum(), len(new.ids))
    )
    if not is_same_log:
        return old.ids[:0]
    matching.match_by_position()
    return np.setdiff1d(old.ids[matching.new_indices != _UNMATCHED], new.ids)


class _Matching:
    """A one-to-one matching of `old` events to `new` events, extended one rule at a time."""

    def __init__(self, old: _Events, new: _Events, known_ids: np.ndarray) -> None:
        self._old, self._new = old, new
        self.new_indices = np.full(len(old.ids), _UNMATCHED)
        self._old_indices = np.full(len(new.ids), _UNMATCHED)
        self._is_candidate = ~np.isin(new.ids, known_ids)
        self._add_pairs(*np.intersect1d(old.ids, new.ids, True, return_indices=True)[1:])

    def count_matches(self) -> int:
        return int(np.count_nonzero(self.new_indices != _UNMATCHED))

    def match_by_content(self, settings_changed: bool) -> None:
        versions = self._old, self._new
        self._match_keys(
            *(
                _hash_keys(
                    events.has_time & (events.visitors != 0), events.visitors, events.timestamps
                )
                for events in versions
            )
        )
        if settings_changed:
            self._match_keys(*map(_hash_line_keys, versions))
            old_indices, new_indices = self._find_pairs(*map(_hash_time_zone_keys, versions))
            shifts = self._old.timestamps[old_indices] - self._new.timestamps[new_indices]
            is_offset = np.abs(shifts) <= MAX_UTC_OFFSET
            self._add_pairs(old_indices[is_offset], new_indices[is_offset])

    def match_by_position(self) -> None:
        """A rolling window loses events in its first gap and gains them in its last: no match."""
        old_labels = np.where(
            self.new_indices == _UNMATCHED, _UNMATCHED, np.arange(len(self.new_indices))
        )
        versions = (self._old, _find_gaps(old_labels)), (self._new, _find_gaps(self._old_indices))
        self._match_keys(
            *(
                _hash_keys(events.has_time, gaps.previous, events.timestamps)
                for events, gaps in versions
            )
        )
        self._match_keys(*(_hash_gap_keys(events, gaps) for events, gaps in versions))

    def _match_keys(self, old_keys: np.ndarray, new_keys: np.ndarray) -> None:
        self._add_pairs(*self._find_pairs(old_keys, new_keys))

    def _find_pairs(
        self, old_keys: np.ndarray, new_keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pair unmatched events with equal non-zero keys: the nth of a key with the nth."""
        old_rows = np.flatnonzero((self.new_indices == _UNMATCHED) & (old_keys != 0))
        new_rows = np.flatnonzero(self._is_candidate & (new_keys != 0))
        _, old_indices, new_indices = np.intersect1d(
            _number_repeats(old_keys[old_rows]),
            _number_repeats(new_keys[new_rows]),
            return_indices=True,
        )
        return old_rows[old_indices], new_rows[new_indices]

    def _add_pairs(self, old_indices: np.ndarray, new_indices: np.ndarray) -> None:
        self.new_indices[old_indices], self._old_indices[new_indices] = new_indices, old_indices
        self._is_candidate[new_indices] = False


def _extract_events(batch: pa.RecordBatch, other: pa.RecordBatch) -> _Events:
    """Use only columns that also have values in `other`, since the settings may have changed."""

    def hash_first_value(names: tuple[str, ...]) -> np.ndarray:
        hashes = np.zeros(len(batch), np.uint64)
        for name in names:
            if other[name].null_count < len(other):
                values = expand_to_rows(batch[name], hash_texts(batch[name].dictionary), 0)
                hashes = np.where(hashes == 0, values, hashes)
        return hashes

    # Format-1 rows have no line, and keep the order of their shards.
    order = np.argsort(to_numpy(batch["sourceLine"].fill_null(0)), kind="stable")
    ids = to_numpy(batch["eventId"])
    rows = order[np.sort(np.unique(ids[order], return_index=True)[1])]
    timestamps = to_numpy(batch["timestamp"].cast(pa.int64()))[rows]
    # Times that are all midnight, or all whole hours in some zone, do not identify an event.
    has_precise_times = bool((timestamps % _UTC_OFFSET_STEP).any())
    return _Events(
        ids=ids[rows],
        timestamps=timestamps,
        has_time=to_numpy(batch["time"].is_valid())[rows] & has_precise_times,
        visitors=hash_first_value(_VISITOR_COLUMNS)[rows],
        parts=hash_first_value(_PART_COLUMNS)[rows],
    )


def _find_gaps(labels: np.ndarray) -> _Gaps:
    count = len(labels)
    indices, is_matched = np.arange(count), labels != _UNMATCHED
    starts = np.maximum.accumulate(np.where(is_matched, indices, -1))
    ends = np.minimum.accumulate(np.where(is_matched, indices, count)[::-1])[::-1]
    padded_labels = np.append(labels, _UNMATCHED)  # for the indices -1 and `count`
    return _Gaps(padded_labels[starts], padded_labels[ends], ends - starts, indices - starts)


def _hash_gap_keys(events: _Events, gaps: _Gaps) -> np.ndarray:
    """Key on the offset in a gap of equal size; in the first or last gap, on the visitor too."""
    is_interior = (gaps.previous != _UNMATCHED) & (gaps.following != _UNMATCHED)
    visitors = events.visitors * ~is_interior
    position = gaps.previous, gaps.following, gaps.sizes, gaps.offsets
    return _hash_keys(is_interior | (visitors != 0), visitors, *position)


def _hash_line_keys(events: _Events) -> np.ndarray:
    """Key on the position in the log, for reread records that lack a time or a visitor."""
    is_distinctive = events.has_time | (events.visitors != 0) | (events.parts != 0)
    indices = np.arange(len(events.ids))
    return _hash_keys(is_distinctive, indices, events.timestamps, events.visitors, events.parts)


def _hash_time_zone_keys(events: _Events) -> np.ndarray:
    """Key on a view independently of its time zone. Repeated keys (periodic visits) become 0."""
    is_usable = events.has_time & (events.visitors != 0)
    remainders = events.timestamps % _UTC_OFFSET_STEP
    keys = _hash_keys(is_usable, events.visitors, events.parts, remainders)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return keys * (counts[inverse] == 1)


def _hash_keys(mask: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """One uint64 for each row of `columns`; 0 outside `mask`."""
    keys = np.ones(len(mask), np.uint64)
    for column in columns:
        keys = mix_bits(mix_bits(keys) + column.astype(np.uint64))
    return keys * mask


def _number_repeats(keys: np.ndarray) -> np.ndarray:
    """Make `keys` distinct by adding each one's occurrence number."""
    order = np.argsort(keys, kind="stable")
    occurrences = np.empty(len(keys), np.uint64)
    occurrences[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return keys + occurrences
