"""Which events belong to one person, for every minimum number of people.

An event's person is the first of these that exists:

1. its account;
2. the account that signs in to its session;
3. the account that signs in from its session's IP address;
4. that IP address;
5. its session, or else its e-mail address.

Events with none of these are one person together. If step 2 or 3 finds several accounts, the event
could belong to any of them, so it counts as no additional person. `assign_people` applies this
rule to arrays, and PEOPLE_EVENTS_SQL applies it in queries.
"""

import numpy as np
import pyarrow as pa

NO_ID = -1
NO_PERSON = -1
_AMBIGUOUS = -2

# A null flag is false.
IS_HUMAN_SQL = "NOT coalesce(isRobot, false)"
IS_IMPRESSION_SQL = "lower(coalesce(eventType, '')) = 'impression'"
# An impression is what the site showed, not something that the visitor did.
IS_ACTIVITY_SQL = f"{IS_HUMAN_SQL} AND NOT ({IS_IMPRESSION_SQL})"
ACCOUNT_SQL = "CASE WHEN hasSharedUserId THEN NULL ELSE user_userId END"
# The flag does not say whether the jsessionId beside a shared sessionId is shared too, so the IP
# address qualifies it.
SESSION_SQL = """CASE
    WHEN hasSharedSessionId AND sessionId IS NOT NULL THEN jsessionId || coalesce(ip, '')
    WHEN hasSharedSessionId THEN NULL
    ELSE coalesce(sessionId, jsessionId) END"""
# The scope within which a site may number its searches.
VISITOR_SQL = f"coalesce({ACCOUNT_SQL}, {SESSION_SQL}, user_email, ip, '')"

# The events that match IS_ACTIVITY_SQL, with `person`, which is null for NO_PERSON.
PEOPLE_EVENTS_SQL = f"""
    WITH human_events AS (
        SELECT *, {ACCOUNT_SQL} AS account_id, {SESSION_SQL} AS session_key
        FROM events WHERE {IS_ACTIVITY_SQL}
    ), session_owners AS (
        SELECT session_key AS owned_session, min(ip) AS session_ip,
            min(account_id) AS min_session_account, max(account_id) AS max_session_account
        FROM human_events WHERE session_key IS NOT NULL GROUP BY session_key
    ), address_owners AS (
        SELECT ip AS owned_ip,
            min(account_id) AS min_ip_account, max(account_id) AS max_ip_account
        FROM human_events WHERE account_id IS NOT NULL AND ip IS NOT NULL GROUP BY ip
    )
    SELECT human_events.*, CASE
        WHEN account_id IS NOT NULL THEN account_id
        WHEN min_session_account = max_session_account THEN min_session_account
        WHEN min_session_account IS NOT NULL THEN NULL
        WHEN min_ip_account = max_ip_account THEN min_ip_account
        WHEN min_ip_account IS NOT NULL THEN NULL
        ELSE '~' || coalesce(session_ip, ip, session_key, user_email, '') END AS person
    FROM human_events
    LEFT JOIN session_owners ON session_key = owned_session
    LEFT JOIN address_owners ON coalesce(session_ip, ip) = owned_ip"""


def encode_integers(values: np.ndarray) -> np.ndarray:
    """Return a dense int32 code for each value, in order of first occurrence."""
    return pa.array(values).dictionary_encode().indices.to_numpy()


def encode_hashes(hashes: np.ndarray, *, ordered: bool = False) -> np.ndarray:
    """Return a dense int32 code for each uint64 hash, and NO_ID for 0.

    With `ordered`, codes ascend with the hashes, so they do not depend on the row order.
    """
    encoded = pa.array(hashes).dictionary_encode()
    distinct_hashes = encoded.dictionary.to_numpy()
    codes = np.arange(len(distinct_hashes), dtype=np.int32)
    if ordered:
        codes[np.argsort(distinct_hashes)] = codes.copy()
    codes[distinct_hashes == 0] = NO_ID
    return codes[encoded.indices.to_numpy()]


def assign_people(accounts: np.ndarray, sessions: np.ndarray, addresses: np.ndarray) -> np.ndarray:
    """Return each event's person as a non-negative int32, or NO_PERSON.

    Each argument has a dense int32 code for each event, or NO_ID. A session with several IP
    addresses takes the one with the lowest code. `addresses` has the e-mail address for an event
    with neither an IP address nor a session.
    """
    account_count, session_count, address_count = (
        int(codes.max(initial=NO_ID)) + 1 for codes in (accounts, sessions, addresses)
    )
    # Every lookup table has one extra entry, which NO_ID indexes.
    session_addresses = np.full(session_count + 1, NO_ID, np.int32)
    rows = np.flatnonzero((sessions != NO_ID) & (addresses != NO_ID))
    session_addresses[sessions[rows]] = addresses[rows]
    rows = rows[addresses[rows] < session_addresses[sessions[rows]]]
    np.minimum.at(session_addresses, sessions[rows], addresses[rows])
    visit_addresses = np.where(sessions == NO_ID, addresses, session_addresses[sessions])

    people = accounts.copy()
    for keys, owners in (
        (sessions, _find_owners(sessions, session_count, accounts)),
        (visit_addresses, _find_owners(addresses, address_count, accounts)),
    ):
        people = np.where(people == NO_ID, owners[keys], people)
    anonymous_people = np.where(
        visit_addresses == NO_ID, address_count + 1 + sessions, visit_addresses
    )
    people = np.where(people == NO_ID, account_count + anonymous_people, people)
    people[people == _AMBIGUOUS] = NO_PERSON
    return people.astype(np.int32, copy=False)


def _find_owners(keys: np.ndarray, key_count: int, accounts: np.ndarray) -> np.ndarray:
    """For each key, the one account that occurs with it, NO_ID for none, or _AMBIGUOUS."""
    rows = np.flatnonzero((keys != NO_ID) & (accounts != NO_ID))
    keys, accounts = keys[rows], accounts[rows]
    owners = np.full(key_count + 1, NO_ID, np.int32)
    owners[keys] = accounts
    owners[keys[owners[keys] != accounts]] = _AMBIGUOUS
    return owners
