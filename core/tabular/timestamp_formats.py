"""Rewrites the timestamps of web servers and programming languages as a date and then a time."""

import re

# Abbreviations with one meaning. CST and IST have several, so only logs.time_zone resolves them.
ZONE_OFFSETS = {
    name: offset
    for offset, names in {
        "-0800": "PST",
        "-0700": "PDT MST",
        "-0600": "MDT",
        "-0500": "EST CDT",
        "-0400": "EDT",
        "+0000": "UTC GMT WET",
        "+0100": "CET MEZ WEST BST",
        "+0200": "CEST MESZ EET",
        "+0300": "EEST MSK",
        "+0800": "HKT SGT AWST",
        "+0900": "JST KST",
        "+1000": "AEST",
        "+1100": "AEDT",
        "+1200": "NZST",
        "+1300": "NZDT",
    }.items()
    for name in names.split()
}

_REWRITES = [
    (re.compile(pattern, re.ASCII), replacement)
    for pattern, replacement in [
        (r"[\s\u00a0\u202f]+", " "),  # JDK 20 writes U+202F before AM
        (r"^\[(.*)\]$", r"\1"),  # Apache's %t
        (r"(?<=.)\[[\w/+:-]+\]$", ""),  # ZonedDateTime: +02:00[Europe/Madrid]
        (r"(?<=\d{4}) \([^()]*\)$", ""),  # JavaScript: GMT+0200 (Central European Summer Time)
        (r"^/Date\((\d+)(?:[-+]\d{4})?\)/$", r"\1"),  # .NET
        (r"^(\d{8})[T ]?(\d\d)(\d\d)(\d\d)(?!\d)", r"\1T\2:\3:\4"),  # ISO 8601's basic format
        (r" at ", " "),
        (r"(?i)(?<=\d) ?([ap])\. ?m\.", r" \1m"),
        (r"^(.* \d\d?) (\d\d?:\d\d.*) (\d{4})$", r"\1 \3 \2"),  # ctime and java.util.Date
    ]
]
_ZONE_ABBREVIATION = re.compile(r"(?<= )[A-Z]{3,4}$")
_INTEGER_ARRAY = re.compile(r"\[\d{1,4}(?:, ?\d{1,9}){1,6}\]", re.ASCII)


def normalize_timestamp(text: str) -> str:
    if _INTEGER_ARRAY.fullmatch(text):
        return _format_integer_array([int(part) for part in text[1:-1].split(",")])
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _ZONE_ABBREVIATION.sub(lambda match: ZONE_OFFSETS.get(match[0], match[0]), text)


def _format_integer_array(parts: list[int]) -> str:
    """Jackson's LocalDate, LocalTime or LocalDateTime. It omits trailing zeros after the minute."""
    date_length = 3 if parts[0] > 24 else 0
    date = "-".join(map(str, parts[:date_length]))
    if len(parts) <= date_length:
        return date
    hour, minute, second, nanosecond = [*parts[date_length:], 0, 0, 0][:4]
    return f"{date} {hour}:{minute:02}:{second:02}.{nanosecond:09}".lstrip()
