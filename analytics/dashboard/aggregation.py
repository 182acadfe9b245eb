"""Counts one day's events into cells.

A profile is a combination of filter values, a group is the events of one identity and profile, and
an entry is a group's events with one label. The entries are sorted once, by label and person. A
stable sort by segment then makes each cell, and each person within it, contiguous.
"""

import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ...core.arrays import (
    counts_to_offsets,
    downcast_integers,
    factorize_keys,
    invert_permutation,
    mark_run_starts,
)
from ...core.people import NO_PERSON
from .categorical import JSON_NULL, NULL_CODE, Categorical, join_texts
from .cells import Cells, truncate_cells
from .dimensions import FILTERS, PART_IDS_TABLE, TABLES, VISIT_TABLES, label_events
from .identities import Identities
from .periods import Period

_ANONYMOUS_BIT = np.uint64(1 << 63)


def argsort_stable(*columns: np.ndarray) -> np.ndarray:
    """Sort lexicographically by `columns`, whose values are in [0, 2**32).

    The keys are split into 16-bit digits, for which NumPy uses radix sort.
    """
    digits = []
    for column in reversed(columns):
        maximum = int(column.max(initial=0))
        for shift in range(0, max(maximum.bit_length(), 1), 16):
            digits.append(
                (column >> shift).astype(np.min_scalar_type(min(maximum >> shift, 0xFFFF)))
            )
    return np.lexsort(digits) if len(digits) > 1 else np.argsort(digits[0], kind="stable")


def count_cells(events: pa.Table, day: int, max_count: int, min_visitors: int) -> Cells:
    """Summarize one day of `read_activity` in at most `max_count` cells."""
    labels_by_table = label_events(events)
    labels = [labels_by_table[name] for name in TABLES]
    label_counts = np.array([len(x.categories) for x in labels])
    label_offsets = counts_to_offsets(label_counts)
    label_tables = np.arange(len(TABLES), dtype=np.uint8).repeat(label_counts)
    profile, segments = _build_segments([labels_by_table[table] for table, _ in FILTERS.values()])
    identity, identities, people, person_keys = _sort_identities(Identities.from_table(events))

    order = argsort_stable(identity, profile)
    is_group_start = mark_run_starts(identity[order], profile[order])
    groups, group_events = np.cumsum(is_group_start, dtype=np.int32) - 1, order[is_group_start]
    entry_label, entry_group, entry_event_count = _concatenate_columns(
        _build_entries(x.codes.take(order), np.int32(offset), groups)
        for x, offset in zip(labels, label_offsets, strict=False)
    )
    entry_events = group_events.take(entry_group)
    entry_identity, entry_profile = identity.take(entry_events), profile.take(entry_events).astype(
        np.intp
    )
    # One row for each entry, so that gathering its fields causes one cache miss.
    entries = np.column_stack(
        [entry_label, entry_identity, people.take(entry_identity), entry_event_count]
    )
    filtered_count = np.searchsorted(entry_label, label_offsets[TABLES.index(PART_IDS_TABLE)])
    label, segment, event_count, visit_count, witness = _concatenate_columns(
        _sum_entries(entries, codes.take(entry_profile[: filtered_count if subset else None]))
        for subset, codes in enumerate(downcast_integers(segments.codes - NULL_CODE))
    )
    counts_visits = np.isin(TABLES, VISIT_TABLES)[label_tables]
    cells = Cells(
        label_texts=pa.concat_arrays(
            [join_texts(chr(ord("A") + index), x.categories) for index, x in enumerate(labels)]
        ),
        label_tables=label_tables,
        segment_texts=segments.categories,
        floors=np.zeros(len(segments.categories) * len(TABLES), np.int32),
        period=np.full(len(label), Period(day, day).code, np.int32),
        label=label,
        segment=segment,
        amount=np.where(counts_visits.take(label), visit_count, event_count),
        error=np.zeros(len(label), np.int32),
        has_min_accounts=np.zeros(len(label), bool),
        witness_count=visit_count,
        witness=witness,
        person_key=person_keys,
        **identities._asdict(),
    )
    return truncate_cells(cells, max_count, min_visitors)


def _concatenate_columns(chunks: Iterable[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return list(map(np.concatenate, zip(*chunks, strict=True)))


def _sort_identities(events: Identities) -> tuple[np.ndarray, Identities, np.ndarray, np.ndarray]:
    """Return each event's index into the distinct identities; those; their people and person keys.

    The identities are in ascending order of person key, and a person's account comes first.
    """
    codes, identities = events.factorize_rows()
    account, session, address = identities
    people = identities.assign_people()
    anonymous_keys = np.where(address != 0, address, session) | _ANONYMOUS_BIT
    keys = np.where(account != 0, account & ~_ANONYMOUS_BIT, anonymous_keys)
    min_keys = np.full(people.max(initial=0) + 2, ~np.uint64(0))  # NO_PERSON indexes the last
    np.minimum.at(min_keys, people, keys)
    order = np.lexsort((session + address, account == 0, min_keys[people]))
    people = people[order]
    person_keys = (min_keys[people] >> np.uint64(32)).astype(np.uint32)
    return invert_permutation(order)[codes], identities.select_rows(order), people, person_keys


def _build_segments(filters: list[Categorical]) -> tuple[np.ndarray, Categorical]:
    """Return each event's profile, and the segments' codes by [subset of filters, profile].

    The first subset is empty. The code is NULL_CODE if the profile lacks a value in the subset.
    """
    shape = [len(labels.categories) + 1 for labels in filters]
    profile, rows = factorize_keys(np.ravel_multi_index([x.codes + 1 for x in filters], shape))
    values = [x.categories.take(pa.array(x.codes[rows], mask=~x.valid_mask[rows])) for x in filters]
    any_value = pa.repeat(JSON_NULL[0], len(rows))
    subsets = itertools.product(*((any_value, column) for column in values))
    texts = pa.concat_arrays([join_texts(*subset, separator=",") for subset in subsets])
    codes, categories = Categorical.from_arrow(texts)
    return profile, Categorical(codes.reshape(2 ** len(filters), len(rows)), categories)


def _build_entries(
    codes: np.ndarray, label_offset: np.int32, groups: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return each distinct pair of label and group, sorted, and its number of events.

    `groups` must be in ascending order.
    """
    rows = np.flatnonzero(codes != NULL_CODE)
    rows = rows.take(argsort_stable(codes.take(rows)))
    codes, groups = codes.take(rows), groups.take(rows)
    starts = np.flatnonzero(mark_run_starts(codes, groups))
    event_counts = np.diff(np.append(starts, len(rows))).astype(np.int32)
    return codes.take(starts) + label_offset, groups.take(starts), event_counts


def _sum_entries(entries: np.ndarray, segment: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each cell's label, segment, event count and visit count, and each visit's identity.

    `entries` is [entry_count, 4]: label, identity, person and event count. `segment` is 0 for an
    entry in no segment, and otherwise 1 more than the segment's index.
    """
    order = np.argsort(segment, kind="stable")[len(segment) - np.count_nonzero(segment) :]
    segment, (label, identity, person, event_count) = segment.take(order), entries.take(order, 0).T
    is_cell_start = mark_run_starts(segment, label)
    visits = np.flatnonzero((is_cell_start | mark_run_starts(person)) & (person != NO_PERSON))
    bounds = np.flatnonzero(np.append(is_cell_start, True))
    starts = bounds[:-1]
    return (
        label[starts],
        segment[starts].astype(np.int32) - 1,
        np.diff(counts_to_offsets(event_count).take(bounds)),
        np.diff(np.searchsorted(visits, bounds)),
        identity[visits],
    )
