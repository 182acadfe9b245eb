"""A mergeable summary of a period, of bounded size.

A cell is the amount of one label in one segment, and a list is one table's cells in one segment.
Two techniques let summaries add up:

- Distinct counts are not additive, so a cell stores a sample of its visitors' ids, its witnesses.
  It is shown only if they resolve to `min_visitors` people. A sample can only undercount.
- Only the largest cells are retained. A list's floor bounds the amount of any cell that it lacks,
  and a merged cell's error is the sum of the floors of the lists that lacked it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa

from ...core.arrays import concatenate_ranges, counts_to_offsets, factorize_keys, mark_run_starts
from ...core.people import NO_PERSON
from .categorical import decode_json
from .dimensions import TABLES, TOTAL_TABLES
from .identities import Identities
from .periods import Period

_WITNESS_FACTOR = 2  # times min_visitors, since other days can reveal witnesses to be one person
# A cell's priority is its amount times these weights.
_SEGMENT_WEIGHTS = np.array([1, 2, 8, 32])  # by the number of filters that accept any value
_TABLE_WEIGHTS = np.array([32 if name in TOTAL_TABLES else 1 for name in TABLES])

_CELL_COLUMNS = ("period", "label", "segment", "amount", "error", "has_min_accounts")
_WITNESS_COLUMNS = ("person_key", *Identities._fields)


@dataclass(frozen=True)
class Cells:
    # For each label
    label_texts: pa.Array  # its table's letter, and its JSON values separated by commas
    label_tables: np.ndarray  # indices into TABLES
    # For each segment
    segment_texts: pa.Array  # the JSON value of each filter, or null for any value
    floors: np.ndarray  # [segment_count * len(TABLES)]
    # For each cell
    period: np.ndarray  # Period.code
    label: np.ndarray
    segment: np.ndarray
    amount: np.ndarray
    error: np.ndarray  # the true amount is at most amount + error
    has_min_accounts: np.ndarray  # accounts never merge, so such a cell needs no witnesses
    witness_count: np.ndarray
    # For each witness of each cell
    witness: np.ndarray  # indices into the following columns
    # For each identity
    person_key: np.ndarray  # a uint32 hash of its person within its day; accounts sort first
    account: np.ndarray
    session: np.ndarray
    address: np.ndarray

    @classmethod
    def from_table(cls, table: pa.Table) -> "Cells":
        arrays = (column[0].values for column in table.columns)
        return cls(
            *(x if x.type == pa.string() else x.to_numpy(zero_copy_only=False) for x in arrays)
        )

    def to_table(self) -> pa.Table:
        """Return one row, with a list for each field."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return pa.table(
            {
                name: pa.LargeListArray.from_arrays(np.array([0, len(x)]), x)
                for name, x in arrays.items()
            }
        )

    @property
    def identities(self) -> Identities:
        return Identities(self.account, self.session, self.address)

    def get_list_indices(self) -> np.ndarray:
        """Return each cell's index into `floors`."""
        return self.segment * len(TABLES) + self.label_tables.take(self.label)

    def select_rows(self, rows: np.ndarray, max_witnesses: int = 2**30) -> "Cells":
        columns = {name: getattr(self, name).take(rows) for name in _CELL_COLUMNS}
        counts = np.minimum(self.witness_count.take(rows), max_witnesses, dtype=np.int32)
        starts = counts_to_offsets(self.witness_count).take(rows)
        witness = self.witness.take(concatenate_ranges(starts, starts + counts))
        return replace(self, **columns, witness_count=counts, witness=witness)

    def drop_unreferenced(self) -> "Cells":
        """Drop the labels and identities that no cell refers to."""
        labels, label = _renumber(self.label, len(self.label_texts))
        identities, witness = _renumber(self.witness, len(self.person_key))
        return replace(
            self,
            label_texts=self.label_texts.take(labels),
            label_tables=self.label_tables.take(labels),
            label=label,
            witness=witness,
            **{name: getattr(self, name).take(identities) for name in _WITNESS_COLUMNS},
        )


def _renumber(indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `indices`, and the position of each index among them."""
    is_used = np.zeros(count, bool)
    is_used[indices] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1).take(indices)


def concatenate_cells(summaries: Sequence[Cells]) -> Cells:
    """Unify the labels and segments of `summaries`, and sum their floors."""

    def concatenate_column(name: str) -> np.ndarray:
        return np.concatenate([getattr(cells, name) for cells in summaries])

    def unify_texts(texts: list[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
        encoded = pa.concat_arrays(texts).dictionary_encode()
        offsets = counts_to_offsets(np.array(list(map(len, texts))))
        return encoded.dictionary, np.split(encoded.indices.to_numpy(), offsets[1:-1])

    label_texts, label_maps = unify_texts([cells.label_texts for cells in summaries])
    segment_texts, segment_maps = unify_texts([cells.segment_texts for cells in summaries])
    label_tables = np.empty(len(label_texts), np.uint8)
    floors = np.zeros((len(segment_texts), len(TABLES)), np.int32)
    labels, segments, witnesses, identity_count = [], [], [], 0
    for cells, label_map, segment_map in zip(summaries, label_maps, segment_maps, strict=True):
        label_tables[label_map] = cells.label_tables
        floors[segment_map] += cells.floors.reshape(-1, len(TABLES))
        labels.append(label_map.take(cells.label))
        segments.append(segment_map.take(cells.segment))
        witnesses.append(cells.witness + np.int32(identity_count))
        identity_count += len(cells.person_key)
    unchanged = {*_CELL_COLUMNS, "witness_count", *_WITNESS_COLUMNS} - {"label", "segment"}
    return Cells(
        label_texts=label_texts,
        label_tables=label_tables,
        segment_texts=segment_texts,
        floors=floors.ravel(),
        label=np.concatenate(labels),
        segment=np.concatenate(segments),
        witness=np.concatenate(witnesses),
        **{name: concatenate_column(name) for name in unchanged},
    )


def find_largest(
    cells: Cells, list_indices: np.ndarray, amounts: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of at most `max_count` `amounts`, and the floors without the other rows.

    Equal priorities are retained or dropped together, so the row order does not matter.
    """
    if len(amounts) <= max_count:
        return np.arange(len(amounts)), cells.floors
    unset_counts = [values.count(None) for values in decode_json(cells.segment_texts)]
    weights = np.outer(_SEGMENT_WEIGHTS[unset_counts], _TABLE_WEIGHTS).ravel()
    priorities = amounts * weights.take(list_indices)
    cutoff = np.partition(priorities, -max_count - 1)[-max_count - 1]
    is_truncated = np.zeros(len(weights), bool)
    is_truncated[list_indices[priorities <= cutoff]] = True
    floors = cells.floors + is_truncated * (cutoff // weights)
    return np.flatnonzero(priorities > cutoff), floors.astype(np.int32)


def truncate_cells(cells: Cells, max_count: int, min_visitors: int) -> Cells:
    """Retain at most `max_count` cells, and only the witnesses that they need.

    Each cell's witnesses must be distinct people, in ascending order of `person_key`.
    """
    rows, floors = find_largest(cells, cells.get_list_indices(), cells.amount, max_count)
    cells = cells.select_rows(rows, _WITNESS_FACTOR * min_visitors)
    is_account = (cells.account != 0).take(cells.witness)
    account_offsets = counts_to_offsets(is_account).take(counts_to_offsets(cells.witness_count))
    has_min_accounts = cells.has_min_accounts | (np.diff(account_offsets) >= min_visitors)
    return replace(
        cells,
        floors=floors,
        amount=cells.amount.astype(np.int32),
        has_min_accounts=has_min_accounts,
        witness_count=cells.witness_count * ~has_min_accounts,
        witness=cells.witness[~has_min_accounts.repeat(cells.witness_count)],
    ).drop_unreferenced()


def merge_cells(
    summaries: Sequence[Cells], period: Period, max_count: int, min_visitors: int
) -> Cells:
    """Sum the `summaries` of disjoint periods into at most `max_count` cells of `period`."""
    cells = concatenate_cells(summaries)
    keys = cells.label.astype(np.int64) * len(cells.segment_texts) + cells.segment
    codes, sources = factorize_keys(keys)
    label, segment = cells.label.take(sources), cells.segment.take(sources)
    list_indices = segment * len(TABLES) + cells.label_tables.take(label)
    amounts = np.bincount(codes, cells.amount).astype(np.int64)
    retained, floors = find_largest(cells, list_indices, amounts, max_count)

    targets = np.full(len(sources), -1, np.int32)
    targets[retained] = np.arange(len(retained))
    targets = targets.take(codes)
    rows = np.flatnonzero(targets >= 0)
    # A summary contributes its floor if it lacks the cell, and otherwise the cell's error.
    own_floors = np.concatenate([x.floors.take(x.get_list_indices()) for x in summaries])
    errors = np.bincount(targets[rows], cells.error[rows] - own_floors[rows])
    has_min_accounts = np.zeros(len(retained), bool)
    has_min_accounts[targets[rows[cells.has_min_accounts[rows]]]] = True
    rows = rows[~has_min_accounts[targets[rows]]]
    witness_targets, witness = _merge_witnesses(cells, rows, targets[rows], min_visitors)
    merged = replace(
        cells,
        floors=floors,
        period=np.full(len(retained), period.code, np.int32),
        label=label[retained],
        segment=segment[retained],
        amount=amounts[retained],
        error=errors.astype(np.int32) + cells.floors[list_indices[retained]],
        has_min_accounts=has_min_accounts,
        witness_count=np.bincount(witness_targets, minlength=len(retained)),
        witness=witness,
    )
    return truncate_cells(merged, max_count, min_visitors)


def _merge_witnesses(
    cells: Cells, rows: np.ndarray, targets: np.ndarray, min_visitors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct (target, witness) pairs of the cells `rows`."""
    # One full sample is as good as the union, and much cheaper.
    is_full = cells.witness_count[rows] == _WITNESS_FACTOR * min_visitors
    full_rows = np.full(targets.max(initial=0) + 1, -1)
    full_rows[targets[is_full]] = rows[is_full]
    is_needed = (full_rows[targets] == rows) | (full_rows[targets] < 0)
    rows, targets = rows[is_needed], targets[is_needed]
    counts, starts = cells.witness_count[rows], counts_to_offsets(cells.witness_count)[rows]
    witness = cells.witness.take(concatenate_ranges(starts, starts + counts))
    # The lowest bit prefers a person's account to their anonymous ids.
    identity_keys = cells.person_key.astype(np.int64) << 1 | (cells.account == 0)
    keys = targets.astype(np.int64).repeat(counts) << 33 | identity_keys.take(witness)
    order = np.argsort(keys, kind="stable")
    order = order[mark_run_starts(keys.take(order) >> 1)]
    return keys.take(order) >> 33, witness.take(order)


def select_candidates(cells: Cells, max_count: int, min_visitors: int) -> Cells:
    """Select the largest cells that have enough witnesses to be shown."""
    rows = np.flatnonzero(cells.has_min_accounts | (cells.witness_count >= min_visitors))
    return truncate_cells(cells.select_rows(rows), max_count, min_visitors)


def mask_publishable(cells: Cells, people: np.ndarray, min_visitors: int) -> np.ndarray:
    """Mask the cells that have `min_visitors` people. `people` has each identity's person."""
    rows = np.arange(len(cells.amount)).repeat(cells.witness_count)
    witness_people = people.take(cells.witness)
    pairs = np.sort((rows << 32 | witness_people)[witness_people != NO_PERSON], kind="stable")
    counts = np.bincount(pairs[mark_run_starts(pairs)] >> 32, minlength=len(cells.amount))
    return cells.has_min_accounts | (counts >= min_visitors)
