"""The flags that mark robots' events, and ids that too many visitors share to identify anyone."""

import numpy as np
import pyarrow as pa

from ..core.event_types import EventType, encode_event_types
from ..core.people import NO_ID
from ..core.tabular.dictionary_arrays import to_numpy
from .robots import DEVICE_COLUMNS, EventIds, detect_robot_behaviour, match_robot_devices

_ID_COLUMNS = ("user_userId", "sessionId", "jsessionId", "ip", "relatedComponent_componentId")
FLAG_INPUT_COLUMNS = ("timestamp", "eventType", *_ID_COLUMNS, *DEVICE_COLUMNS)

# Limits for one id on one day.
_MAX_SESSIONS = 50
_MAX_ADDRESSES = 20
_MAX_ACCOUNTS_PER_SESSION = 5
# A user id with one IP address may exceed _MAX_SESSIONS, up to this fraction of the day's sessions.
_MAX_SESSION_FRACTION = 0.05


def compute_visitor_flags(events: pa.RecordBatch) -> dict[str, np.ndarray]:
    """Return the boolean columns isRobot, hasSharedUserId and hasSharedSessionId.

    `events` holds one day, with text dictionary-encoded; a missing text column counts as null.
    The result does not depend on the row order. hasSharedSessionId describes sessionId or, where
    that is null, jsessionId.
    """
    users, primary_sessions, jsessions, addresses, parts = (
        _get_codes(events, name) for name in _ID_COLUMNS
    )
    is_primary_shared = _detect_shared_sessions(primary_sessions, users, addresses)
    is_primary_shared |= _exceeds_distinct_count(primary_sessions, jsessions, _MAX_SESSIONS)
    is_jsession_shared = _detect_shared_sessions(jsessions, users, addresses)
    has_primary = primary_sessions != NO_ID
    # Even codes are sessionId values and odd codes are jsessionId values.
    sessions = np.where(is_jsession_shared | (jsessions == NO_ID), NO_ID, 2 * jsessions + 1)
    sessions = np.where(has_primary & ~is_primary_shared, 2 * primary_sessions, sessions)

    is_user_shared = _detect_shared_users(users, sessions, addresses)
    ids = EventIds(np.where(is_user_shared, NO_ID, users), sessions, addresses, parts)
    return {
        "isRobot": match_robot_devices(events) | _detect_robots(events, ids),
        "hasSharedUserId": is_user_shared,
        "hasSharedSessionId": np.where(has_primary, is_primary_shared, is_jsession_shared),
    }


def _detect_robots(events: pa.RecordBatch, ids: EventIds) -> np.ndarray:
    """Impressions are no evidence. They get the flag of their session, or else of their address."""
    times = to_numpy(events["timestamp"].cast(pa.int64()))
    if "eventType" not in events.schema.names or not events["eventType"].dictionary:
        return detect_robot_behaviour(ids, times)
    is_impression = encode_event_types(events["eventType"]) == EventType.IMPRESSION
    rows = np.flatnonzero(~is_impression)
    is_robot = np.zeros(len(events), bool)
    is_robot[rows] = detect_robot_behaviour(EventIds(*(codes[rows] for codes in ids)), times[rows])
    clients = np.where(ids.sessions == NO_ID, 2 * ids.addresses + 1, 2 * ids.sessions)
    robot_clients = clients[is_robot & (clients != NO_ID)]
    return is_robot | (is_impression & np.isin(clients, robot_clients))


def _get_codes(events: pa.RecordBatch, name: str) -> np.ndarray:
    if name not in events.schema.names:
        return np.full(len(events), NO_ID)
    return to_numpy(events[name].indices.fill_null(NO_ID)).astype(np.int64)


def _detect_shared_users(
    users: np.ndarray, sessions: np.ndarray, addresses: np.ndarray
) -> np.ndarray:
    is_shared = _exceeds_distinct_count(users, sessions, _MAX_SESSIONS)
    if is_shared.any():
        session_count = np.count_nonzero(np.bincount(sessions[sessions != NO_ID]))
        max_session_count = int(_MAX_SESSION_FRACTION * session_count)
        has_one_address = _exceeds_distinct_count(users, addresses, 0)
        has_one_address &= ~_exceeds_distinct_count(users, addresses, 1)
        is_shared &= ~has_one_address | _exceeds_distinct_count(users, sessions, max_session_count)
    return is_shared | _exceeds_distinct_count(users, addresses, _MAX_ADDRESSES)


def _detect_shared_sessions(
    sessions: np.ndarray, users: np.ndarray, addresses: np.ndarray
) -> np.ndarray:
    has_many_accounts = _exceeds_distinct_count(sessions, users, _MAX_ACCOUNTS_PER_SESSION)
    return has_many_accounts | _exceeds_distinct_count(sessions, addresses, _MAX_ADDRESSES)


def _exceeds_distinct_count(keys: np.ndarray, values: np.ndarray, max_count: int) -> np.ndarray:
    """Mask the rows whose key occurs with more than `max_count` distinct values."""
    is_complete = (keys != NO_ID) & (values != NO_ID)
    pair_keys, pair_values = keys[is_complete], values[is_complete]
    # Most keys have too few rows to need the sort.
    is_candidate = (np.bincount(pair_keys) > max_count)[pair_keys]
    pairs = np.unique(pair_keys[is_candidate] << 32 | pair_values[is_candidate])
    # The extra entry is the one that NO_ID indexes.
    distinct_counts = np.bincount(pairs >> 32, minlength=keys.max(initial=NO_ID) + 2)
    return (distinct_counts > max_count)[keys]
