"""Assigns each visit its visitor and its person, by the rules of core/people.py.

Ids are positive 63-bit hashes, and 0 is none. A new day can change the result for earlier days,
through a session that signs in or an address that gains an account.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.array_file import ArrayFile
from ..core.arrays import mark_run_ends
from ..core.people import NO_ID, NO_PERSON, assign_people, encode_hashes
from ..core.tabular.dictionary_arrays import to_numpy

_UNIDENTIFIED_PERSON = 1  # of all the events that have no id


class VisitIds(NamedTuple):
    accounts: np.ndarray
    # The session; or a negative id of its own, for an event with neither session nor account.
    anonymous_ids: np.ndarray
    addresses: np.ndarray

    @classmethod
    def read(cls, span: ArrayFile) -> "VisitIds":
        return cls(*(span[name] for name in cls._fields))

    @classmethod
    def concatenate(cls, batches: Sequence["VisitIds"]) -> "VisitIds":
        empty = cls(*np.empty((3, 0), np.int64))
        return cls(*map(np.concatenate, zip(empty, *batches, strict=True)))

    def select_rows(self, rows: np.ndarray) -> "VisitIds":
        return VisitIds(*(column[rows] for column in self))


class Identities(NamedTuple):
    visitors: np.ndarray
    # A visitor who counts as no person has a negative id of their own. So all the visits that any
    # count of distinct people must see together have one value, and it is the key of a partition.
    people: np.ndarray

    @classmethod
    def read(cls, file: ArrayFile) -> "Identities":
        return cls(*(file[name] for name in cls._fields))

    def select_rows(self, rows: np.ndarray | slice) -> "Identities":
        return Identities(*(column[rows] for column in self))


def mark_members(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """`np.isin` by hashing, for many `values`. 0 is never a member."""
    return to_numpy(pc.is_in(pa.array(values), value_set=pa.array(members[members != 0])))


def resolve_identities(visits: VisitIds) -> Identities:
    """The visits of each session are in time order."""
    hashes = visits.accounts, visits.anonymous_ids.clip(0), visits.addresses
    accounts, sessions = encode_hashes(hashes[0]), encode_hashes(hashes[1])
    addresses = encode_hashes(hashes[2], ordered=True)
    account_hashes, session_hashes, address_hashes = map(
        _index_hashes, (accounts, sessions, addresses), hashes
    )
    person_codes = assign_people(accounts, sessions, addresses)
    person_hashes = account_hashes, np.append(address_hashes, _UNIDENTIFIED_PERSON), session_hashes
    people = np.concatenate(person_hashes)[person_codes]

    linked_accounts = visits.accounts.copy()
    rows = _find_rows_to_link(accounts, sessions)
    rows = rows[sessions[rows].argsort(kind="stable")]
    linked_accounts[rows] = _backfill_accounts(linked_accounts[rows], sessions[rows])
    is_anonymous = linked_accounts == 0
    visitors = np.where(is_anonymous, visits.anonymous_ids, linked_accounts)
    people = np.where(person_codes == NO_PERSON, -np.abs(visitors), people)
    return Identities(visitors, np.where(is_anonymous, people, linked_accounts))


def resolve_affected_visits(
    visits: VisitIds, is_added: np.ndarray, removed: VisitIds
) -> tuple[np.ndarray, Identities]:
    """The rows whose identities may depend on the added or the `removed` visits, and those."""
    if is_added.all():
        return np.arange(len(is_added)), resolve_identities(visits)
    changed = VisitIds.concatenate([visits.select_rows(is_added), removed])
    is_affected = mark_members(visits.addresses, changed.addresses[changed.accounts != 0])
    sessions = np.concatenate([changed.anonymous_ids, visits.anonymous_ids[is_affected]])
    is_affected |= is_added | mark_members(visits.anonymous_ids, sessions)
    # The sign-ins from an address determine its owner.
    sign_ins = np.flatnonzero(visits.accounts)
    is_needed = is_affected.copy()
    is_needed[sign_ins] |= mark_members(visits.addresses[sign_ins], visits.addresses[is_affected])
    rows = np.flatnonzero(is_needed)
    identities = resolve_identities(visits.select_rows(rows))
    return rows[is_affected[rows]], identities.select_rows(is_affected[rows])


def _index_hashes(codes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The hash of each code."""
    by_code = np.zeros(codes.max(initial=NO_ID) + 2, np.int64)  # NO_ID indexes the extra entry
    by_code[codes] = hashes
    return by_code[:-1]


def _find_rows_to_link(accounts: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """The rows of the sessions that have both anonymous and signed-in visits, given as codes."""
    # The extra entry is the one that NO_ID indexes.
    has_account, has_anonymous = np.zeros((2, sessions.max(initial=NO_ID) + 2), bool)
    has_account[sessions[accounts != NO_ID]] = True
    has_anonymous[sessions[accounts == NO_ID]] = True
    has_account[NO_ID] = False
    return np.flatnonzero((has_account & has_anonymous)[sessions])


def _backfill_accounts(accounts: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """Give each anonymous visit the next account in its session, if there is one.

    Both arrays are ordered by session and then by time.
    """
    source_rows = np.flatnonzero((accounts != 0) | mark_run_ends(sessions))
    return accounts[source_rows].repeat(np.diff(source_rows, prepend=-1))
