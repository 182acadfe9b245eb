"""The output of every log format reader, and the limits and reject reasons that they share."""

from typing import NamedTuple

import numpy as np

from .record_decoder import RawColumns

MAX_RECORD_BYTES = 1 << 20
MAX_DEPTH = 32
# The key under which the timestamp of a line's prefix is added to its record.
PREFIX_TIME_KEY = "partrecPrefixTime"

# Reject reasons are stored in the `rejects` table, where users' queries may match them.
NOT_UTF8 = "not UTF-8"
TOO_LARGE = f"larger than {MAX_RECORD_BYTES >> 20} MiB"
TOO_DEEP = f"nested more than {MAX_DEPTH} deep"


class RecordBlock(NamedTuple):
    """Consecutive records of one file."""

    raw_columns: RawColumns
    lines: np.ndarray  # the 1-based line number on which each decoded record starts
    rejects: list[tuple[int, str]]  # line number and reason
