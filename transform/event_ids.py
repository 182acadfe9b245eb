"""Hashes the ids by which events are grouped into visitors. The rules match core/people.py."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.tabular.dictionary_arrays import expand_to_rows, hash_numbers, hash_texts, to_numpy
from .identities import VisitIds

# Only needed for events whose sessionId is null or shared.
FALLBACK_ID_COLUMNS = ("jsessionId", "user_email")
# A user, a session and an address with the same text are distinct.
_ACCOUNT_SEED, _SESSION_SEED, _ADDRESS_SEED = range(1, 4)


def needs_fallback_ids(events: pa.RecordBatch) -> bool:
    return bool(events["sessionId"].null_count or get_flag(events, "hasSharedSessionId").any())


def get_flag(events: pa.RecordBatch, name: str) -> np.ndarray:
    """Return a boolean column, with null as False."""
    return to_numpy(events[name].fill_null(False))


def get_account_ids(events: pa.RecordBatch) -> pa.DictionaryArray:
    """Return user_userId, with null where it is shared."""
    return _set_null(events["user_userId"], get_flag(events, "hasSharedUserId"))


def hash_event_ids(events: pa.RecordBatch) -> VisitIds:
    """One entry per event."""
    accounts = _hash_column(get_account_ids(events), _ACCOUNT_SEED)
    sessions = np.zeros(len(events), np.int64)
    for column in _iterate_session_ids(events):
        sessions = np.where(sessions == 0, _hash_column(column, _SESSION_SEED), sessions)
    addresses = _hash_column(events["ip"], _ADDRESS_SEED)
    if (is_unidentified := (addresses == 0) & (sessions == 0)).any():
        emails = _hash_column(events["user_email"], _ADDRESS_SEED)
        addresses = np.where(is_unidentified, emails, addresses)
    own_ids = -_to_positive(hash_numbers(events["eventId"]))
    return VisitIds(accounts, np.where((sessions | accounts) == 0, own_ids, sessions), addresses)


def hash_ids(ids: pa.Array, seed: int = 0) -> np.ndarray:
    """A positive int64 for each of `ids`, and 0 for null."""
    return _to_positive(hash_texts(ids, seed))


def _to_positive(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(1)).view(np.int64)


def _hash_column(column: pa.DictionaryArray, seed: int) -> np.ndarray:
    return expand_to_rows(column, hash_ids(column.dictionary, seed), 0)


def _iterate_session_ids(events: pa.RecordBatch) -> Iterator[pa.DictionaryArray]:
    """Yield the columns whose first non-null value is an event's session."""
    is_shared = get_flag(events, "hasSharedSessionId")
    yield _set_null(events["sessionId"], is_shared)
    if needs_fallback_ids(events):
        yield _set_null(events["jsessionId"], is_shared)
    if is_shared.any():
        has_fallback = is_shared & to_numpy(events["sessionId"].is_valid())
        jsession_ids = _set_null(events["jsessionId"], ~has_fallback).dictionary_decode()
        addresses = events["ip"].dictionary_decode().fill_null("")
        yield pc.binary_join_element_wise(jsession_ids, addresses, "").dictionary_encode()


def _set_null(column: pa.DictionaryArray, mask: np.ndarray) -> pa.DictionaryArray:
    if not mask.any():
        return column
    indices = pc.if_else(pa.array(mask), None, column.indices)
    return pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)
