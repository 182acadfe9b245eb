"""Conversion of the non-standard JSON that loggers write into standard JSON."""

import re

_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')
_BACKSLASH_OR_HEX_ESCAPE = re.compile(rb"\\(?:\\|x([0-9A-Fa-f]{2}))")


def repair_json(record: bytes) -> bytes:
    """Replace Python's NaN and Infinity, and the \\xHH byte escapes of nginx and Apache."""
    if b"\\x" in record:
        record = _BACKSLASH_OR_HEX_ESCAPE.sub(_replace_hex_escape, record)
    if b"NaN" in record or b"Infinity" in record:
        record = _STRING_OR_NAN.sub(lambda match: match[1] or b"null", record)
    return record


def _replace_hex_escape(match: re.Match[bytes]) -> bytes:
    if not match[1]:
        return match[0]
    value = int(match[1], 16)
    return bytes([value]) if value >= 0x80 else b"\\u00" + match[1]
