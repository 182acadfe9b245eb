"""Parsing of `componentIds`, the parts that one event lists."""

import re
from contextlib import suppress

import msgspec

# The keys that name the id in a listed object, without case and separators, by precedence.
_ID_KEYS = ("componentid", "partid", "itemid", "productid", "id")


def parse_component_ids(text: str) -> list[str]:
    """Return the ids in `text`, in order.

    `text` is a JSON array of ids or of objects, the same as Python prints it, or delimited ids.
    """
    if not text.startswith(("[", "{")):
        # A semicolon also ends an HTML escape, and redaction needs those intact.
        delimiter = "[,|]" if re.search(r"&|%26|\\|＆", text) else "[,;|]"
        return list(filter(None, map(str.strip, re.split(delimiter, text))))
    with suppress(msgspec.DecodeError, RecursionError):
        return _list_ids(msgspec.json.decode(text))
    with suppress(msgspec.DecodeError, RecursionError):
        return _list_ids(msgspec.json.decode(_convert_python_literal(text)))
    return []


def _convert_python_literal(text: str) -> str:
    """pandas writes a list to a CSV cell as its repr."""
    return re.sub(r"(?<=[ \[])(?:None|True|False|nan)(?=[,\]}])", "null", text).replace("'", '"')


def _list_ids(value: object) -> list[str]:
    return list(filter(None, map(_get_id, value if isinstance(value, list) else [value])))


def _get_id(element: object) -> str:
    if isinstance(element, dict):
        members = {key.replace("_", "").lower(): value for key, value in element.items()}
        element = next((members[key] for key in _ID_KEYS if key in members), None)
    if isinstance(element, str):
        return element.strip()
    return str(element).removesuffix(".0") if type(element) in (int, float) else ""
