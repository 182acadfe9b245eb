"""Deciding which events belong to an erased person. An id that many visitors share matches none."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..visitor_flags import compute_visitor_flags
from .id_search import (
    EMAIL,
    IDENTITY_COLUMNS,
    LINKED_COLUMNS,
    NULL_HASH,
    USER_FLAG,
    USER_ID,
    collect_hashes,
    match_hashes,
)
from .tombstones import Tombstones

_SESSION_FLAG = "hasSharedSessionId"


@dataclass(frozen=True)
class Matches:
    rows: np.ndarray  # ID_ROW, with shared user ids replaced by NULL_HASH
    is_identified: np.ndarray  # the row has an identity
    is_match: np.ndarray  # it has an identity, or a linked id and no user id
    shared_ids: frozenset[int]  # of all columns

    def collect_linked_ids(self) -> frozenset[int]:
        """The session ids and e-mail addresses that occur with an identity."""
        return collect_hashes(self.rows[self.is_identified], LINKED_COLUMNS)

    def mark_shared_ids(self, tombstones: Tombstones) -> Tombstones:
        """An identity is never marked: one unusual day must not cancel an erasure."""
        return tombstones | Tombstones(shared_ids=self.shared_ids & tombstones.linked_ids)


def match_rows(rows: np.ndarray, tombstones: Tombstones) -> Matches:
    """Match ID_ROW elements. Shared ids are detected from `rows`, so pass all rows of an id."""
    rows = rows.copy()
    is_user_flagged = _flag_users(rows)
    shared_ids = _find_mostly_flagged(rows, USER_ID, is_user_flagged)
    rows[USER_ID][is_user_flagged | match_hashes(rows, [USER_ID], shared_ids)] = NULL_HASH
    shared_ids |= _find_shared_emails(rows) | _find_shared_sessions(rows)

    is_identified = match_hashes(rows, IDENTITY_COLUMNS, tombstones.identities - shared_ids)
    linked_ids = tombstones.linked_ids - tombstones.shared_ids - shared_ids
    # A browser may be used by several people, so another account's events never match a session.
    is_linked = match_hashes(rows, LINKED_COLUMNS, linked_ids) & (rows[USER_ID] == NULL_HASH)
    return Matches(rows, is_identified, is_identified | is_linked, shared_ids)


def _flag_users(rows: np.ndarray) -> np.ndarray:
    """The stored flag is preferred, because it was computed from the complete day."""
    if rows["has_user_flag"].all():
        return rows[USER_FLAG]
    columns = {name: rows[name] for name in (USER_ID, "sessionId", "jsessionId", "ip")}
    computed_flags = _compute_daily_flag(USER_FLAG, rows["day"], columns)
    return np.where(rows["has_user_flag"], rows[USER_FLAG], computed_flags)


def _find_shared_emails(rows: np.ndarray) -> frozenset[int]:
    """An e-mail address is shared if it exceeds the thresholds for a session id."""
    columns = {"sessionId": rows[EMAIL], USER_ID: rows[USER_ID]}
    has_many_accounts = _compute_flag(_SESSION_FLAG, columns)
    columns |= {"jsessionId": rows["sessionId"], "ip": rows["ip"]}
    is_flagged = _compute_daily_flag(_SESSION_FLAG, rows["day"], columns)
    return _find_mostly_flagged(rows, EMAIL, has_many_accounts | is_flagged)


def _find_shared_sessions(rows: np.ndarray) -> frozenset[int]:
    """Apply the thresholds per day, and also over all days for sites with few visitors.

    A long-lived cookie occurs with many IP addresses. The check over all days therefore counts
    only IP addresses without a signed-in event.
    """
    is_signed_in = (rows[USER_ID] != NULL_HASH) | (rows[EMAIL] != NULL_HASH)
    anonymous_ips = rows["ip"].copy()
    anonymous_ips[np.isin(anonymous_ips, rows["ip"][is_signed_in])] = NULL_HASH
    shared_ids: frozenset[int] = frozenset()
    for name in ("sessionId", "jsessionId"):
        columns = {"sessionId": rows[name], USER_ID: rows[USER_ID], "ip": anonymous_ips}
        is_shared = _compute_flag(_SESSION_FLAG, columns)
        columns |= {"jsessionId": rows["jsessionId"], "ip": rows["ip"]}
        is_shared |= _compute_daily_flag(_SESSION_FLAG, rows["day"], columns)
        shared_ids |= collect_hashes(rows[is_shared], [name])
    return shared_ids


def _find_mostly_flagged(rows: np.ndarray, column: str, is_flagged: np.ndarray) -> frozenset[int]:
    """The ids that are flagged on at least half of the days on which they occur."""

    def count_days(selected_rows: np.ndarray) -> int:
        return len(np.unique(selected_rows["day"]))

    flagged_rows = rows[is_flagged]
    return frozenset(
        id_hash
        for id_hash in collect_hashes(flagged_rows, [column])
        if 2 * count_days(flagged_rows[flagged_rows[column] == np.uint64(id_hash)])
        >= count_days(rows[rows[column] == np.uint64(id_hash)])
    )


def _compute_daily_flag(flag: str, days: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    flags = np.zeros(len(days), bool)
    for day in np.unique(days):
        indices = np.flatnonzero(days == day)
        flags[indices] = _compute_flag(flag, {name: ids[indices] for name, ids in columns.items()})
    return flags


def _compute_flag(flag: str, columns: dict[str, np.ndarray]) -> np.ndarray:
    """One of `compute_visitor_flags`' flags, for columns of hashes."""
    row_count = len(columns[USER_ID])
    if not row_count:
        return np.zeros(0, bool)
    arrays = {
        name: pa.array(hashes, mask=hashes == NULL_HASH).dictionary_encode()
        for name, hashes in columns.items()
    }
    arrays["timestamp"] = pa.array(np.zeros(row_count, np.int64))  # affects only isRobot
    return compute_visitor_flags(pa.RecordBatch.from_pydict(arrays))[flag]
