"""Robot detection, from an event's device fields and from the timing of a client's events."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import mark_run_starts
from ..core.people import NO_ID, encode_integers
from ..core.tabular.dictionary_arrays import expand_to_rows, to_numpy

DEVICE_COLUMNS = (
    *("device_type", "device_group", "device_os"),
    *("device_browser_type", "device_browser_group", "device_browser_name"),
)
_ROBOT_PATTERN = (
    r"(?i)bots?(?:[^a-z]|$)|spider|crawl|scraper|scrapy|slurp|headless|phantomjs|selenium|puppeteer"
    r"|playwright|lighthouse|pingdom|statuscake|site24x7|synthetic|externalhit|bingpreview"
    r"|mediapartners|ia_archiver|downloading tool|python|aiohttp|http-?client|libwww|node-fetch"
    r"|postman|kube-probe|health-?check|\b(?:(?:lib|pyc)?curl|wget)\b|^java(?:[/ ]|$)"
)
# Cubot makes phones. A pseudonym is random text, which can contain any word.
_IGNORED_PATTERN = r"(?i)cubot|^[a-z0-9+/]{43}=$"

_SECOND = 1_000_000
_MIN_DAILY_EVENTS = 500
# A client that reaches one of these event counts within its duration is a robot.
_RATE_LIMITS = {40: 120 * _SECOND, 100: 900 * _SECOND, 250: 3600 * _SECOND}
_MIN_PERIODIC_EVENTS = 100
_MIN_MONITOR_EVENTS = 24
_MIN_MONITOR_DURATION = 3 * 3600 * _SECOND
_MIN_PERIODIC_FRACTION = 0.8  # of a client's intervals
_PERIOD_TOLERANCE = 0.1  # relative to the median interval
_MIN_COOKIELESS_FRACTION = 0.9  # of the anonymous events from one IP address


class EventIds(NamedTuple):
    """Non-negative int64 codes for each event; NO_ID where the id is missing or shared."""

    users: np.ndarray
    sessions: np.ndarray
    addresses: np.ndarray
    parts: np.ndarray


def match_robot_devices(events: pa.RecordBatch) -> np.ndarray:
    """Return a mask of the events in which one of DEVICE_COLUMNS names an automated client."""
    mask = np.zeros(len(events), bool)
    columns = [events[name] for name in DEVICE_COLUMNS if name in events.schema.names]
    if not columns:
        return mask
    # One call for all columns, because compiling the pattern costs more than matching it.
    values = pa.concat_arrays([column.dictionary for column in columns]).fill_null("")
    values = pc.replace_substring_regex(values, _IGNORED_PATTERN, "")
    matches = to_numpy(pc.match_substring_regex(values, _ROBOT_PATTERN))
    boundaries = np.cumsum([len(column.dictionary) for column in columns])[:-1]
    for column, column_matches in zip(columns, np.split(matches, boundaries), strict=True):
        if column_matches.any():
            mask |= expand_to_rows(column, column_matches, False)
    return mask


def detect_robot_behaviour(ids: EventIds, times: np.ndarray) -> np.ndarray:
    """Return a mask of one day's events whose client is too active or too periodic for a person."""
    has_session = ids.sessions != NO_ID
    is_cookieless = ~has_session | (_count_occurrences(ids.sessions) == 1)
    mask = _detect_crawlers(ids.sessions, times)
    # Without a persistent session, the client is an account at one IP address.
    rows = np.flatnonzero(is_cookieless & (ids.users != NO_ID))
    account_clients = _combine_codes(ids.users[rows], ids.addresses[rows])
    mask[rows] = _detect_crawlers(account_clients, times[rows])

    # An office keeps its sessions. A crawler that drops cookies starts one with every request.
    addresses = np.where(ids.users == NO_ID, ids.addresses, NO_ID)
    cookieless_addresses = np.where(is_cookieless, addresses, NO_ID)
    min_counts = _MIN_COOKIELESS_FRACTION * _count_occurrences(addresses)
    cookieless_addresses[_count_occurrences(cookieless_addresses) < min_counts] = NO_ID
    # In logs without session ids, a high rate cannot distinguish a crawler from an office.
    mask |= _detect_crawlers(cookieless_addresses, times, check_rate=bool(has_session.any()))

    # Events with neither an IP address nor a persistent session form one client, with code 0.
    session_clients = np.where(is_cookieless, 0, 2 * ids.sessions + 2)
    clients = np.where(ids.addresses == NO_ID, session_clients, 2 * ids.addresses + 1)
    rows = np.flatnonzero(_count_occurrences(clients) >= _MIN_MONITOR_EVENTS)
    is_monitor = np.zeros(len(times), bool)
    is_monitor[rows] = _detect_monitors(_combine_codes(clients[rows], ids.parts[rows]), times[rows])
    return mask | _apply_session_majority(is_monitor, ids.sessions)


def _apply_session_majority(mask: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """A person's view can coincide with a monitor's period, so each session gets one label."""
    if not mask.any():
        return mask
    masked_counts = np.bincount(sessions + 1, mask)[sessions + 1]
    return np.where(sessions == NO_ID, mask, 2 * masked_counts > _count_occurrences(sessions))


def _detect_crawlers(clients: np.ndarray, times: np.ndarray, check_rate: bool = True) -> np.ndarray:
    mask = np.zeros(len(clients), bool)
    for rows in _group_rows(clients, times, min(_RATE_LIMITS)):
        client_times = times[rows]
        mask[rows] = (check_rate and _exceeds_rate_limit(client_times)) or (
            len(rows) >= _MIN_PERIODIC_EVENTS and _find_periodic_events(client_times).any()
        )
    return mask


def _detect_monitors(client_parts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Flag only the periodic requests, since people may share the monitor's IP address."""
    mask = np.zeros(len(client_parts), bool)
    for rows in _group_rows(client_parts, times, _MIN_MONITOR_EVENTS):
        if times[rows[-1]] - times[rows[0]] >= _MIN_MONITOR_DURATION:
            mask[rows] = _find_periodic_events(times[rows])
    return mask


def _exceeds_rate_limit(sorted_times: np.ndarray) -> bool:
    for event_count, max_duration in _RATE_LIMITS.items():
        window_ends = sorted_times[event_count - 1 :]
        durations = window_ends - sorted_times[: len(window_ends)]
        # A duration of 0 means that the log's times are too coarse to give a rate.
        if np.any((durations > 0) & (durations <= max_duration)):
            return True
    return len(sorted_times) >= _MIN_DAILY_EVENTS


def _find_periodic_events(sorted_times: np.ndarray) -> np.ndarray:
    """Mask the events one period from a neighbour; all False if the series has no period."""
    intervals = np.diff(sorted_times)
    period = np.median(intervals)
    is_periodic = np.abs(intervals - period) <= _PERIOD_TOLERANCE * period
    if not period or is_periodic.mean() < _MIN_PERIODIC_FRACTION:
        return np.zeros(len(sorted_times), bool)
    return np.append(is_periodic, False) | np.append(False, is_periodic)


def _group_rows(keys: np.ndarray, times: np.ndarray, min_count: int) -> list[np.ndarray]:
    """Return the row indices, in time order, of each key with at least `min_count` rows."""
    rows = np.flatnonzero(_count_occurrences(keys) >= min_count)
    if not len(rows):
        return []
    rows = rows[np.lexsort((times[rows], keys[rows]))]
    return np.split(rows, np.flatnonzero(mark_run_starts(keys[rows]))[1:])


def _count_occurrences(codes: np.ndarray) -> np.ndarray:
    """For each row, the number of rows with its code; 0 for NO_ID."""
    shifted_codes = codes + 1
    counts = np.bincount(shifted_codes, minlength=1)
    counts[0] = 0
    return counts[shifted_codes]


def _combine_codes(first_codes: np.ndarray, second_codes: np.ndarray) -> np.ndarray:
    """Return a dense code for each distinct pair."""
    return encode_integers((first_codes + 1) << 32 | (second_codes + 1))
