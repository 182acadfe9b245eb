"""Derives the name of a log's server from the path of the file."""

import re

_YEAR_FIRST = r"(?:19|20)\d\d[-_/.]?(?:0[1-9]|1[0-2])[-_/.]?[0-3]\d"
# In web-10-11-2023-05-25, the year belongs to the digits after it.
_YEAR_LAST = rf"(?<!\d)[0-3]\d[-_.][0-3]\d[-_.](?!{_YEAR_FIRST})(?:19|20)\d\d"
# With the time of day, where that cannot be a server's number.
DATE_IN_NAME = re.compile(
    rf"(?:{_YEAR_FIRST}|{_YEAR_LAST})"
    r"(?:T\d\d(?:[-:_]?\d\d){0,2}(?:\.\d{3})?Z?|(?:\d\d){1,3}(?!\d)|[-_]\d{10}(?!\d)"
    r"|/[0-2]\d(?=/)|[-_ ][0-2]\d(?:[-:_][0-5]\d){2}(?![-_.]?\d))?"
)
_EXTENSION = r"\.(?:json[a-z]{0,5}|ndjson|log|txt|[ct]sv|parquet|snappy|gz|bz2|xz|zstd?|zip)"
# Extensions, and the numbers that rotation puts after them: .log.2.gz
FILE_SUFFIX = re.compile(rf"(?:{_EXTENSION}(?:\.\d{{1,4}})?)+$", re.IGNORECASE)
# The suffix once more, now that a date in it has been replaced by a line feed.
_DATED_SUFFIX = re.compile(rf"(?:{_EXTENSION})(?:{_EXTENSION}|[-_.\d\n])*$", re.IGNORECASE)
_SEQUENCE_NUMBER = re.compile(
    r"(?<=\n)\.\d{1,4}$"  # Logback: app-2023-05-25.0.log
    r"|(?<=log)\.\d{1,4}$"  # logrotate: access_log.1
    r"| \(\d+\)$"  # a second download: access (1).log
    r"|(?<![^\W_])(?:part-\d{5}[^/]*|0{6}\d{6})$"  # the shards of a Spark or BigQuery export
)


def extract_server_name(path: str) -> str:
    """`path` without its date, its extensions and its rotation or shard number."""
    stem = _DATED_SUFFIX.sub("", DATE_IN_NAME.sub("\n", path))
    return _SEQUENCE_NUMBER.sub("", stem).replace("\n", "").strip("/-_. ")
