"""Resolves ids to people: within a day for its visits, and within all days for the minimum.

A sign-in on one day can reveal that the anonymous visitors of another were one person. Aggregates
therefore store ids rather than people, and each build resolves them again.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...core.arrays import HASH_MULTIPLIER, factorize_keys
from ...core.people import assign_people, encode_hashes

_BLOOM_FILTER_BITS = 23


class Identities(NamedTuple):
    """Combinations of ids that occur in one event, as uint64 hashes. 0 means no id."""

    account: np.ndarray
    session: np.ndarray
    address: np.ndarray

    @classmethod
    def from_table(cls, table: pa.Table) -> "Identities":
        return cls(*(table[name].to_numpy() for name in cls._fields))

    @classmethod
    def concatenate(cls, chunks: Iterable["Identities"]) -> "Identities":
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))

    def to_table(self) -> pa.Table:
        return pa.table(self._asdict())

    def select_rows(self, rows: np.ndarray) -> "Identities":
        return Identities(*(column[rows] for column in self))

    def factorize_rows(self) -> tuple[np.ndarray, "Identities"]:
        """Return each row's index into the distinct rows, and those."""
        keys = (self.account * HASH_MULTIPLIER + self.session) * HASH_MULTIPLIER + self.address
        codes, rows = factorize_keys(keys)
        return codes, self.select_rows(rows)

    def select_sessions(self) -> "Identities":
        return self.select_rows(self.session != 0)

    def select_sign_ins(self) -> "Identities":
        """Return the distinct pairs of an account and an address."""
        pairs = self._replace(session=np.zeros_like(self.session))
        return pairs.select_rows((self.account != 0) & (self.address != 0)).factorize_rows()[1]

    def assign_people(self) -> np.ndarray:
        with ThreadPoolExecutor(1) as executor:
            addresses = executor.submit(encode_hashes, self.address, ordered=True)
            accounts, sessions = encode_hashes(self.account), encode_hashes(self.session)
        return assign_people(accounts, sessions, addresses.result())


def resolve_people(
    identities: Identities, sessions: Iterable[Identities], sign_ins: Iterable[Identities]
) -> np.ndarray:
    """Return the person of each of `identities`, as `assign_people` would among all events.

    `sessions` and `sign_ins` are chunks of `select_sessions` and `select_sign_ins` of those events.
    """
    anonymous = identities.select_rows(np.flatnonzero(identities.account == 0))
    session_rows = _select_matches(sessions, "session", anonymous.session)
    addresses = np.concatenate([chunk.address for chunk in (anonymous, *session_rows)])
    sign_in_rows = _select_matches(sign_ins, "address", addresses)
    related = Identities.concatenate([identities, *session_rows, *sign_in_rows])
    return related.assign_people()[: len(identities.account)]


def _select_matches(
    chunks: Iterable[Identities], column: str, hashes: np.ndarray
) -> list[Identities]:
    """Select the rows whose `column` is in `hashes`, and a few others, which change no result."""
    if not len(hashes):
        return []

    def get_slots(values: np.ndarray) -> np.ndarray:
        return values.view(np.int64) & (1 << _BLOOM_FILTER_BITS) - 1

    bloom_filter = np.zeros(1 << _BLOOM_FILTER_BITS, bool)
    bloom_filter[get_slots(hashes)] = True
    return [
        chunk.select_rows(np.flatnonzero(bloom_filter.take(get_slots(getattr(chunk, column)))))
        for chunk in chunks
    ]
