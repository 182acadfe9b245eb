"""Parses dates and times in many formats to microseconds since the Unix epoch."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .dictionary_arrays import get_bytes, get_dictionary_indices, to_numpy
from .timestamp_formats import ZONE_OFFSETS, normalize_timestamp

SECOND = 1_000_000
MINUTE = 60 * SECOND
DAY = 86_400 * SECOND
MIN_TIMESTAMP = 20 * 365 * DAY  # dates below it, such as 1970-01-01, are null sentinels
UNKNOWN = np.iinfo(np.int64).min

_TIME_SUFFIX = re.compile(
    r"(?:^|(?<=\d)[T:,]|\s)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([AP]M)?"
    r" ?(Z|UTC|GMT)?(?:([-+])(\d\d):?(\d\d)?(?: [A-Z]{3,5})?)?$",
    re.IGNORECASE | re.ASCII,
)
_ISO_TIME = r"^(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d$"
_DIGIT_SECONDS = np.array([36_000, 3_600, 0, 600, 60, 0, 10, 1])  # by position in HH:MM:SS
_EPOCH = re.compile(r"(\d{10})(?:\.(\d{1,9})|(\d{3}|\d{6}|\d{9}))?", re.ASCII)
_UNAMBIGUOUS_FORMATS = ("%Y-%m-%d", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")
_MAX_TEXT_LENGTH = 96
_UNKNOWN_FIELDS = (UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*-", re.IGNORECASE)


@dataclass
class ParsedTimestamps:
    """Arrays with one element per row. Times are int64 microseconds, or UNKNOWN.

    `day_first` and `month_first` are midnight in each date order, and differ only for a date like
    01/05/2023. `time_of_day` is in UTC, so an offset can move it outside [0, DAY). Where `is_local`
    is true, the text had no offset.
    """

    day_first: np.ndarray
    month_first: np.ndarray
    time_of_day: np.ndarray
    has_invalid_time: np.ndarray
    is_local: np.ndarray

    @property
    def is_ambiguous(self) -> np.ndarray:
        fits_both_orders = (self.day_first != UNKNOWN) & (self.month_first != UNKNOWN)
        return fits_both_orders & (self.day_first != self.month_first)

    def infer_date_orders(self) -> set[str]:
        """Return each date order that some date, such as 25/05/2023, requires."""
        day, month = self.day_first != UNKNOWN, self.month_first != UNKNOWN
        evidence = {"day_first": day & ~month, "month_first": month & ~day}
        return {order for order, rows in evidence.items() if rows.any()}


def parse_date_time_columns(
    dates: pa.DictionaryArray, times: pa.DictionaryArray
) -> ParsedTimestamps:
    """Either column may contain a full timestamp. Where both have a field, `times` overrides."""
    from_dates, from_times = parse_timestamp_fields(dates), parse_timestamp_fields(times)
    has_invalid_time = to_numpy(times.is_valid()) & (from_times == UNKNOWN).all(axis=0)
    days = from_times[:2]
    days[days < MIN_TIMESTAMP] = UNKNOWN
    day_first, month_first, time_of_day, offset = np.where(
        from_times != UNKNOWN, from_times, from_dates
    )
    time_of_day = time_of_day - np.where((offset != UNKNOWN) & (time_of_day != UNKNOWN), offset, 0)
    is_local = (offset == UNKNOWN) & (time_of_day != UNKNOWN)
    return ParsedTimestamps(day_first, month_first, time_of_day, has_invalid_time, is_local)


def convert_to_utc(local_timestamps: np.ndarray, zone: ZoneInfo) -> np.ndarray:
    """A time that a DST transition repeats or skips gets the offset from before the transition."""
    minutes, indices = np.unique(local_timestamps // MINUTE, return_inverse=True)
    times = (datetime(1970, 1, 1) + timedelta(minutes=minute) for minute in minutes.tolist())
    offsets = [(zone.utcoffset(time) or timedelta()) // timedelta(microseconds=1) for time in times]
    return local_timestamps - np.array(offsets, np.int64)[indices]


def remove_zone_abbreviations(column: pa.DictionaryArray, zone: ZoneInfo) -> pa.DictionaryArray:
    """Strip the ambiguous abbreviations that `zone` uses, such as CST, leaving local times."""
    names = {zone.tzname(datetime(2023, month, 1)) or "" for month in (1, 7)}
    if not (ambiguous := sorted(filter(str.isalpha, names - ZONE_OFFSETS.keys()))):
        return column
    texts = pc.replace_substring_regex(column.dictionary, rf" ({'|'.join(ambiguous)})\b", "")
    return pa.DictionaryArray.from_arrays(column.indices, texts, safe=False)


def unwrap_timestamps(texts: pa.StringArray) -> tuple[pa.StringArray, np.ndarray]:
    """Unwrap Jackson's [2023, 5, 25] and MongoDB's {"$date": ...}; also return their mask."""
    pattern = r'^(?:(\[\d[\d,]*\])|\{"\$date":(?:\{"\$numberLong":)?"?([^"{}]+)"?\}+)$'
    compact = pc.replace_substring_regex(texts, r"\s", "")
    matches = pc.match_substring_regex(compact, pattern).fill_null(False)
    unwrapped = pc.replace_substring_regex(compact, pattern, r"\1\2")
    return pc.if_else(matches, unwrapped, texts), to_numpy(matches)


def parse_timestamp_fields(column: pa.DictionaryArray) -> np.ndarray:
    """Return int64 [4, rows]: day-first date, month-first date, local time of day, UTC offset."""
    values = column.dictionary
    parsed = np.full((len(values) + 1, 4), UNKNOWN)  # the last row is for null
    is_iso_time = pc.match_substring_regex(values, _ISO_TIME).fill_null(False)
    parsed[np.flatnonzero(to_numpy(is_iso_time)), 2] = _parse_iso_times(values.filter(is_iso_time))
    indices = np.flatnonzero(~to_numpy(is_iso_time))
    texts = to_numpy(pc.utf8_slice_codeunits(values.take(indices), 0, _MAX_TEXT_LENGTH)).tolist()
    parsed[indices] = np.frombuffer(b"".join(map(_parse_to_bytes, texts)), np.int64).reshape(-1, 4)
    return np.take(parsed, get_dictionary_indices(column), axis=0).T


def _parse_iso_times(texts: pa.StringArray) -> np.ndarray:
    """The usual case, HH:MM:SS, without a Python call for each of `texts`."""
    characters = np.frombuffer(get_bytes(texts)[0], np.uint8).reshape(-1, len(_DIGIT_SECONDS))
    return (characters - ord("0")) @ _DIGIT_SECONDS * SECOND


@lru_cache(maxsize=1 << 17)
def _parse_to_bytes(text: str) -> bytes:
    parsed = _parse_fields(text)
    is_time_only = parsed[2] != UNKNOWN and ":" in text[1:3]
    if parsed[0] == parsed[1] == UNKNOWN and not is_time_only:
        parsed = _parse_fields(normalize_timestamp(text))
    return struct.pack("4q", *parsed)


def _parse_fields(text: str) -> tuple[int, int, int, int]:
    """Return (day-first date, month-first date, local time of day, UTC offset)."""
    if match := _TIME_SUFFIX.search(text):
        parts = match.groups("")
        time_of_day, day = _parse_time_of_day(*parts[:5]), text[: match.start()]
        if time_of_day == UNKNOWN:
            return _UNKNOWN_FIELDS
        return (*_parse_date_in_both_orders(day), time_of_day, _parse_utc_offset(*parts[5:]))
    if match := _EPOCH.fullmatch(text):
        timestamp = int(match[1]) * SECOND + _parse_microseconds(match[2] or match[3] or "")
        midnight = timestamp - timestamp % DAY
        return midnight, midnight, timestamp - midnight, 0
    return (*_parse_date_in_both_orders(text), UNKNOWN, UNKNOWN)


def _parse_time_of_day(hour: str, minute: str, second: str, fraction: str, meridiem: str) -> int:
    hours, minutes, seconds = int(hour), int(minute), int(second or 0)
    if hours > (12 if meridiem else 23) or minutes > 59 or seconds > 60:
        return UNKNOWN
    if meridiem:
        hours = hours % 12 + 12 * (meridiem.upper() == "PM")
    return (3600 * hours + 60 * minutes + seconds) * SECOND + _parse_microseconds(fraction)


def _parse_utc_offset(utc: str, sign: str, hours: str, minutes: str) -> int:
    if not sign:
        return 0 if utc else UNKNOWN
    offset = (3600 * int(hours) + 60 * int(minutes or 0)) * SECOND
    return -offset if sign == "-" else offset


def _parse_microseconds(fraction: str) -> int:
    return int(fraction[:6].ljust(6, "0"))


@lru_cache(maxsize=1024)
def _parse_date_in_both_orders(text: str) -> tuple[int, int]:
    normalized = re.sub(r"[\s/.,-]+", "-", text).strip("-")
    normalized = _WEEKDAY.sub("", normalized)
    if len(normalized) == len("20230501") and normalized.isdigit():
        normalized = f"{normalized[:4]}-{normalized[4:6]}-{normalized[6:]}"
    return _parse_date(normalized, "%d-%m-%Y"), _parse_date(normalized, "%m-%d-%Y")


def _parse_date(text: str, numeric_format: str) -> int:
    for date_format in (*_UNAMBIGUOUS_FORMATS, numeric_format):
        with suppress(ValueError):
            return (datetime.strptime(text, date_format).date() - date(1970, 1, 1)).days * DAY
    return UNKNOWN
