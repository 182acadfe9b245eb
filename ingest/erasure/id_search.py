"""Finding the events that have certain ids, without decoding their other columns.

A match is an element of a structured array of `ID_ROW`. It has the event's position and the hashes
of its ids, in which `NULL_HASH` represents a null or a placeholder.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.concurrency import map_in_threads
from ...core.pseudonyms import Key
from ...core.tabular.dictionary_arrays import (
    compact_dictionary,
    expand_to_rows,
    hash_texts,
    to_numpy,
)
from ..privacy.placeholder_ids import list_placeholder_spellings
from .tombstones import hash_pseudonyms

NULL_HASH = 0
USER_ID, EMAIL = "user_userId", "user_email"
IDENTITY_COLUMNS = (USER_ID, EMAIL)
LINKED_COLUMNS = (EMAIL, "sessionId", "jsessionId")
ID_COLUMNS = (USER_ID, *LINKED_COLUMNS)
_HASHED_COLUMNS = (*ID_COLUMNS, "ip")
USER_FLAG = "hasSharedUserId"

ID_ROW = np.dtype(
    [
        ("shard_index", np.int32),
        ("row_index", np.int32),
        ("day", np.int32),
        ("has_user_flag", np.bool_),  # false in format 1, which has no hasSharedUserId
        (USER_FLAG, np.bool_),
        *((name, np.uint64) for name in _HASHED_COLUMNS),
    ]
)

# Reads the requested columns of one shard, omitting those that it lacks.
ColumnReader = Callable[[list[str]], pa.RecordBatch]


@dataclass(frozen=True)
class IdScanner:
    # Format-1 shards and tombstones contain the pseudonyms of placeholders.
    placeholder_hashes: frozenset[int]

    @classmethod
    def create(cls, key: Key) -> "IdScanner":
        return cls(hash_pseudonyms(map(key.pseudonymize, list_placeholder_spellings())))

    def scan_shards(
        self,
        readers: Sequence[ColumnReader],
        hashes: Collection[int],
        columns: Sequence[str] = ID_COLUMNS,
    ) -> np.ndarray:
        """The rows that have one of `hashes` in one of `columns`; shard_index indexes `readers`."""
        targets = to_hash_array(set(hashes) - self.placeholder_hashes)

        def scan_shard(shard_index: int) -> np.ndarray:
            rows = self._find_rows(readers[shard_index], targets, columns)
            rows["shard_index"] = shard_index
            return rows

        chunks = map_in_threads(scan_shard, range(len(readers) if len(targets) else 0))
        return np.concatenate([np.empty(0, ID_ROW), *chunks])

    def _find_rows(
        self, read_columns: ColumnReader, targets: np.ndarray, columns: Sequence[str]
    ) -> np.ndarray:
        batch = read_columns(list(columns))
        is_match = np.zeros(len(batch), bool)
        for name in columns:
            is_target = np.isin(hash_texts(batch[name].dictionary), targets)
            is_match |= expand_to_rows(batch[name], is_target, False)
        indices = np.flatnonzero(is_match)
        rows = np.zeros(len(indices), ID_ROW)
        if not len(rows):
            return rows
        matches = read_columns([*_HASHED_COLUMNS, "date", USER_FLAG]).take(indices)
        rows["row_index"] = indices
        rows["day"] = to_numpy(matches["date"].view(pa.int32()))
        placeholders = to_hash_array(self.placeholder_hashes)
        for name in _HASHED_COLUMNS:
            column = compact_dictionary(matches[name])
            hashes = hash_texts(column.dictionary)
            hashes[np.isin(hashes, placeholders)] = NULL_HASH
            rows[name] = expand_to_rows(column, hashes, NULL_HASH)
        if USER_FLAG in matches.schema.names:
            rows["has_user_flag"] = True
            rows[USER_FLAG] = to_numpy(matches[USER_FLAG].fill_null(False))
        return rows


def to_hash_array(hashes: Iterable[int]) -> np.ndarray:
    return np.fromiter(hashes, np.uint64)


def match_hashes(rows: np.ndarray, columns: Sequence[str], hashes: Iterable[int]) -> np.ndarray:
    """Mask the rows that have one of `hashes` in one of `columns`."""
    targets = to_hash_array(hashes)
    return np.any([np.isin(rows[name], targets) for name in columns], axis=0)


def collect_hashes(rows: np.ndarray, columns: Sequence[str]) -> frozenset[int]:
    unique_hashes = np.unique(np.concatenate([rows[name] for name in columns]))
    return frozenset(unique_hashes.tolist()) - {NULL_HASH}
