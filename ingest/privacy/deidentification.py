"""De-identification of a batch of raw events."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.pseudonyms import Key
from ...core.tabular.dictionary_arrays import ENCODED_TEXT, map_distinct, to_numpy
from ..logs.field_mapping import FieldMapping
from .batch_redaction import BatchRedactor, extract_search_text
from .dlp import DlpHasher
from .id_index import IdIndex
from .placeholder_ids import PLACEHOLDER_ID_FIELDS, PLACEHOLDER_IDS


def deidentify_batch(
    batch: pa.RecordBatch,
    key: Key,
    fields: FieldMapping,
    search_parameter: str,
    dlp: DlpHasher | None = None,
    url_parameters: Iterable[str] = (),
) -> pa.RecordBatch:
    """Pseudonymize the personal columns, redact other text, add searchText and encrypt eventId."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns["user_email"] = map_distinct(columns["user_email"], pc.utf8_lower)
    placeholders = pa.array(PLACEHOLDER_IDS)
    for name in PLACEHOLDER_ID_FIELDS:
        is_placeholder = pc.is_in(pc.ascii_lower(columns[name].dictionary), placeholders)
        columns[name] = nullify_values(columns[name], is_placeholder)
    redactor = BatchRedactor(columns, key, [search_parameter, *url_parameters], IdIndex(columns))
    columns |= redactor.redact_columns(list_clear_text_fields(batch, fields))
    for name in fields.personal_columns:
        columns[name] = pseudonymize_column(columns[name], select_hasher(name, key, dlp))
    columns["searchText"] = extract_search_text(columns["refererURL"], search_parameter)
    encrypted_ids = key.encrypt_blocks(np.repeat(to_numpy(columns["eventId"]), 2).tobytes())
    columns["eventId"] = pa.array(np.frombuffer(encrypted_ids, np.int64)[::2].copy())
    return pa.RecordBatch.from_pydict(columns)


def list_clear_text_fields(batch: pa.RecordBatch, fields: FieldMapping) -> list[str]:
    """The text fields of `batch` that come from the log and are not stored as pseudonyms."""
    return [
        field.name
        for field in batch.schema
        if field.type == ENCODED_TEXT
        and field.name in fields.types
        and field.name not in fields.personal_columns
    ]


def select_hasher(field_name: str, key: Key, dlp: DlpHasher | None) -> Key | DlpHasher:
    return dlp if dlp and dlp.supports_field(field_name) else key


def nullify_values(column: pa.DictionaryArray, mask: pa.BooleanArray) -> pa.DictionaryArray:
    """Set to null the rows whose dictionary value is in `mask`, and drop those values."""
    if not to_numpy(mask).any():
        return column
    return map_distinct(column, lambda values: pc.if_else(mask, None, values))


def pseudonymize_column(column: pa.DictionaryArray, hasher: Key | DlpHasher) -> pa.DictionaryArray:
    pseudonyms = hasher.pseudonymize_all(to_numpy(column.dictionary.cast(pa.binary())).tolist())
    dictionary = pa.array(pseudonyms, pa.binary()).view(pa.string())
    return pa.DictionaryArray.from_arrays(column.indices, dictionary, safe=False)
