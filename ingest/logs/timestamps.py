"""Parses event timestamps, and infers a file's date order and time resolution."""

from collections.abc import Iterable
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.tabular.datetime_parsing import (
    MINUTE,
    UNKNOWN,
    ParsedTimestamps,
    parse_date_time_columns,
    remove_zone_abbreviations,
)
from ...core.tabular.dictionary_arrays import ENCODED_TEXT
from .flatten import FlatBatch

_RESOLUTION_SAMPLE_ROWS = 1_000
# With a resolution of seconds, 3 distinct times all end in :00 with probability 1/216,000.
_MIN_DISTINCT_MINUTES = 3
_MIN_MIDNIGHT_ROWS = 5

Resolution = Literal["day", "minute", "second"]


def parse_event_timestamps(flat: FlatBatch, zone: ZoneInfo | None) -> ParsedTimestamps:
    dates, times = _get_column(flat, "date"), _get_column(flat, "time")
    if flat.prefix_times is not None:
        texts = pc.coalesce(dates.dictionary_decode(), flat.prefix_times.dictionary_decode())
        dates = texts.dictionary_encode()
    if zone:
        dates, times = (remove_zone_abbreviations(column, zone) for column in (dates, times))
    return parse_date_time_columns(dates, times)


def infer_date_order(batches: Iterable[FlatBatch], zone: ZoneInfo | None) -> str:
    """Return the order of the unambiguous dates, or "" if there are none or they conflict."""
    for flat in batches:
        if orders := parse_event_timestamps(flat, zone).infer_date_orders():
            return orders.pop() if len(orders) == 1 else ""
    return ""


def infer_resolution(batches: Iterable[FlatBatch], zone: ZoneInfo | None) -> Resolution:
    """The resolution of a file's first times, which may be padded with zeros."""
    sample = np.empty(0, np.int64)
    omits_seconds = True
    for flat in batches:
        row_count = min(flat.row_count, _RESOLUTION_SAMPLE_ROWS - len(sample))
        sample = np.append(sample, parse_event_timestamps(flat, zone).time_of_day[:row_count])
        for name in ("date", "time"):
            texts = _get_column(flat, name)[:row_count].dictionary_decode()
            has_seconds = pc.match_substring_regex(texts, r":\d\d:\d|^\d{10}")
            omits_seconds &= not pc.any(has_seconds).as_py()
        if len(sample) == _RESOLUTION_SAMPLE_ROWS:
            break
    times = sample[sample != UNKNOWN]
    if (times % MINUTE).any():
        return "second"
    if len(times) >= _MIN_MIDNIGHT_ROWS and not times.any():
        return "day"
    return "minute" if omits_seconds or len(np.unique(times)) >= _MIN_DISTINCT_MINUTES else "second"


def _get_column(flat: FlatBatch, name: str) -> pa.DictionaryArray:
    return flat.columns.get(name) or pa.nulls(flat.row_count, ENCODED_TEXT)
