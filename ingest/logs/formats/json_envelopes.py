"""JSON documents that have their records under a key, as in {"data": [...]}.

Offsets are into text decoded as Latin-1, which has one character for each byte.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ..field_mapping import normalize_key

_MAX_SUGGESTED_DEPTH = 3
_MEMBER = re.compile(r'\s*+,?\s*+("(?:[^"\\]++|\\.)*+")\s*+:\s*+(?=\S)')
_OBJECT_END = re.compile(r"\s*+\}")
_RECORDS_START = re.compile(r'\[\s*\{|"\{')
_PARSER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def find_value(text: str, start: int, key_path: list[str]) -> int | None:
    """Return the offset of the value at the normalized `key_path` in the object at `start`."""
    for keys, offset in _iterate_members(text, start, len(key_path)):
        if list(map(normalize_key, keys)) == key_path:
            return offset
    return None


def suggest_records_key(text: str, start: int) -> str:
    """The dotted key of the first array of objects or serialized object, or "" if there is none."""
    if not _RECORDS_START.search(text, start):
        return ""
    for keys, offset in _iterate_members(text, start, _MAX_SUGGESTED_DEPTH):
        if _RECORDS_START.match(text, offset):
            return ".".join(keys)
    return ""


def _iterate_members(text: str, start: int, max_depth: int) -> Iterator[tuple[list[str], int]]:
    """Each member's key path and value offset, up to the end of the text or a syntax error."""
    parents: list[str] = []
    position = start + 1
    with suppress(ValueError, RecursionError):
        while True:
            if member := _MEMBER.match(text, position):
                key, position = json.loads(member[1].encode("latin-1")), member.end()
                yield [*parents, key], position
                if text[position] == "{" and len(parents) + 1 < max_depth:
                    parents.append(key)
                    position += 1
                else:
                    position = _PARSER.raw_decode(text, position)[1]
            elif parents and (end := _OBJECT_END.match(text, position)):
                parents.pop()
                position = end.end()
            else:
                return
