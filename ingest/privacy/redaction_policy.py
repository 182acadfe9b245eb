"""Applying the current privacy settings and redaction rules to stored events."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from ...core.events import DERIVED_FIELDS, PERSONAL_FIELDS
from ...core.pseudonyms import Key
from ...core.tabular.dictionary_arrays import ENCODED_TEXT, map_distinct
from ..logs.field_mapping import FieldMapping, get_column_name
from ..logs.settings import LogSettings
from .batch_redaction import PSEUDONYM_PATTERN, BatchRedactor, extract_search_text
from .deidentification import (
    list_clear_text_fields,
    nullify_values,
    pseudonymize_column,
    select_hasher,
)
from .dlp import DlpHasher
from .field_policies import get_field_policy
from .placeholder_ids import PLACEHOLDER_ID_FIELDS, list_placeholder_spellings
from .redaction import EMAIL_MARKER, MARKERS
from .settings import PrivacySettings
from .string_arrays import match_regex

# Increment when a rule changes, so that stored events are redacted again.
REDACTION_VERSION = 2

_MAX_REDACTION_PASSES = 8


def find_clear_columns(batch: pa.RecordBatch) -> set[str]:
    """The text columns of a stored `batch` that contain any value other than a pseudonym."""
    return {
        name
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        if column.type == ENCODED_TEXT
        and not match_regex(column.dictionary, PSEUDONYM_PATTERN).all()
    }


def reapply_privacy(
    batch: pa.RecordBatch,
    key: Key,
    fields: FieldMapping,
    logs: LogSettings,
    privacy: PrivacySettings,
    clear_columns: Collection[str] | None = None,
    dlp: DlpHasher | None = None,
) -> pa.RecordBatch:
    """Bring a stored, de-identified `batch` up to the current settings and rules. Idempotent.

    `clear_columns` are those not stored as pseudonyms; by default, `find_clear_columns(batch)`.
    Columns that the settings no longer list are dropped. Rows and event ids do not change.
    """
    batch = pa.record_batch(batch.columns, names=list(map(get_column_name, batch.schema.names)))
    if clear_columns is None:
        clear_columns = find_clear_columns(batch)
    clear_columns = set(map(get_column_name, clear_columns))
    columns = {
        name: batch[name]
        for name in batch.schema.names
        if name in fields.types or name in DERIVED_FIELDS
    }
    text_fields = [name for name in list_clear_text_fields(batch, fields) if name in clear_columns]
    for name in text_fields:
        columns[name] = _redact_address_prefixes(columns[name])
    parameters = [logs.search_parameter, *privacy.url_parameters]
    # A replacement can expose another match beside it, so changed columns are redacted again.
    pending_names = [*text_fields, "searchText"]
    for _ in range(_MAX_REDACTION_PASSES):
        redacted = BatchRedactor(columns, key, parameters).redact_columns(pending_names)
        pending_names = [name for name in redacted if not _is_equal(redacted[name], columns[name])]
        columns |= {name: redacted[name] for name in pending_names}
    placeholders = [spelling.encode() for spelling in list_placeholder_spellings()]
    for name in columns.keys() & fields.personal_columns:
        column, hasher = columns[name], select_hasher(name, key, dlp)
        if name in PLACEHOLDER_ID_FIELDS:
            pseudonyms = pa.array(hasher.pseudonymize_all(placeholders), pa.string())
            columns[name] = nullify_values(column, pc.is_in(column.dictionary, pseudonyms))
        elif name in clear_columns and name not in PERSONAL_FIELDS:
            columns[name] = _pseudonymize_stored_column(name, column, hasher)
    columns["searchText"] = _update_search_text(columns, fields, logs.search_parameter)
    return pa.RecordBatch.from_pydict(
        {
            name: batch[name] if _is_equal(column, batch[name]) else column
            for name, column in columns.items()
        }
    )


def _redact_address_prefixes(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """Redaction version 1 stored jane+tag%40example.com as jane+[email]."""
    pattern = rf"[\w.'%+-]*\+{re.escape(EMAIL_MARKER)}"
    if not match_regex(column.dictionary, pattern).any():
        return column
    return map_distinct(
        column, lambda values: pc.replace_substring_regex(values, pattern, EMAIL_MARKER)
    )


def _pseudonymize_stored_column(
    name: str, column: pa.DictionaryArray, hasher: Key | DlpHasher
) -> pa.DictionaryArray:
    # The pseudonym of a marker would merge everyone whose value was redacted.
    column = nullify_values(column, pc.is_in(column.dictionary, pa.array(MARKERS)))
    pseudonymized = pseudonymize_column(column, hasher)
    if not get_field_policy(name).pseudonymize_on_match:
        return pseudonymized
    is_pseudonym = pc.match_substring_regex(column.dictionary, PSEUDONYM_PATTERN)
    return map_distinct(
        column, lambda values: pc.if_else(is_pseudonym, values, pseudonymized.dictionary)
    )


def _update_search_text(
    columns: dict[str, pa.Array], fields: FieldMapping, parameter: str
) -> pa.DictionaryArray:
    """Extract searchText from refererURL again.

    The stored text is retained where the URL lacks `parameter`, which previous settings may have
    removed.
    """
    search_text = extract_search_text(columns["refererURL"], parameter)
    if "refererURL" in fields.personal_columns:
        return search_text
    stored_text = columns["searchText"].dictionary_decode()
    return pc.coalesce(search_text.dictionary_decode(), stored_text).dictionary_encode()


def _is_equal(left: pa.Array, right: pa.Array) -> bool:
    """Like `Array.equals`, but ignores the order of dictionaries."""
    return left.equals(right) or (
        left.type == ENCODED_TEXT and left.dictionary_decode().equals(right.dictionary_decode())
    )
