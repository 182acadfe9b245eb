"""Redaction of the names of log files, servers and unknown fields, which appear in reports."""

import re
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ...core.pseudonyms import Key
from ..logs.server_names import DATE_IN_NAME, FILE_SUFFIX, extract_server_name
from .redaction import redact_name
from .text_normalization import NormalizedText, normalize_array, normalize_text

_MAX_FIELD_NAME_LENGTH = 100
# Text past this length is dropped before redaction. An address is at most 254 characters long.
_MAX_SCANNED_LENGTH = 512
_MAX_ID_WORDS = 8
# Shorter ids would match the counters and abbreviations in ordinary file names.
_MIN_FILE_NAME_ID_LENGTH = 6
_TAG_LENGTH = 8
_WORD = re.compile(r"[^\W_]+")
# A key that contains digits or an address is likely to be data, as in an object keyed by session.
# A leading @ is the convention of Logstash and Serilog: @timestamp.
_DATA_IN_FIELD_NAME = re.compile(r"[^_]*(\d[^_]*\d|[^_]@|@[^_]*\.|[^_]{40})[^_]*")


def list_id_candidates(name: str) -> list[str]:
    """Every run of consecutive words in `name`, normalized."""
    text = normalize_text(name[:_MAX_SCANNED_LENGTH])
    words = list(_WORD.finditer(text))
    return [
        text[first.start() : last.end()]
        for index, first in enumerate(words)
        for last in words[index : index + _MAX_ID_WORDS]
    ]


def list_file_id_candidates(path: str) -> list[str]:
    """The candidates outside the date and the extensions, which an id could equal by chance."""
    dates = " ".join(DATE_IN_NAME.findall(path)).lower()
    return [
        candidate
        for candidate in list_id_candidates(FILE_SUFFIX.sub("", path))
        if len(candidate) >= _MIN_FILE_NAME_ID_LENGTH and candidate not in dates
    ]


def find_ids(candidates: Sequence[str], id_arrays: Iterable[pa.Array]) -> set[str]:
    """The `candidates` that are in one of `id_arrays`, after normalization."""
    if not candidates:
        return set()
    value_set = pa.array(candidates, pa.string())
    arrays = map(normalize_array, id_arrays)
    return {id_ for ids in arrays for id_ in ids.filter(pc.is_in(ids, value_set)).to_pylist()}


def redact_field_name(name: str, ids: Collection[str] = ()) -> str:
    """`name` without addresses, id-like words and `ids`."""
    redacted = _replace_ids(redact_name(name[:_MAX_SCANNED_LENGTH]), ids, "*")
    return _DATA_IN_FIELD_NAME.sub("*", redacted)[:_MAX_FIELD_NAME_LENGTH]


def redact_file_name(path: str, key: Key, ids: Collection[str] = ()) -> str:
    """`path` without addresses and `ids`. Different paths keep different names."""
    redacted = _redact_path(path, ids)
    if redacted == path:
        return path
    suffix = match[0] if (match := FILE_SUFFIX.search(path)) else ""
    # The suffix is restored if it was redacted as the end of an address.
    return f"{redacted.removesuffix(suffix)}~{_compute_tag(path, key)}{suffix}"


def redact_server_name(path: str, key: Key, ids: Collection[str] = ()) -> str:
    """The name of the server that wrote `path`. Different servers keep different names."""
    server = extract_server_name(path)
    # Removing a date or an extension can break an address apart, or join the parts of one.
    redacted = _redact_path(extract_server_name(_redact_path(path, ids)), ids)
    return server if redacted == server else f"{redacted}~{_compute_tag(server, key)}"


def _redact_path(path: str, ids: Collection[str]) -> str:
    # First with the suffix, as in jane@example.zip; then without, as in 203.0.113.77.1.
    redacted = redact_name(f"/{path}").removeprefix("/")
    stem = FILE_SUFFIX.sub("", redacted)
    return _replace_ids(redact_name(stem), ids, "[id]") + redacted[len(stem) :]


def _replace_ids(text: str, ids: Collection[str], placeholder: str) -> str:
    for id_ in sorted(ids, key=lambda id_: (-len(id_), id_)):
        normalized = NormalizedText(text)
        matches = re.finditer(rf"(?<![^\W_]){re.escape(id_)}(?![^\W_])", normalized.text)
        for match in reversed(list(matches)):
            start, end = normalized.get_source_span(*match.span())
            text = text[:start] + placeholder + text[end:]
    return text


def _compute_tag(text: str, key: Key) -> str:
    """Keyed, because an unkeyed hash would confirm a guess at the redacted address."""
    return re.sub(r"[^A-Za-z]", "", key.pseudonymize(f"file name {text}"))[:_TAG_LENGTH]
