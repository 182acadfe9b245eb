"""Conversion of decoded records to flat, typed columns.

Nested objects repeat (the same device, city or part), so each level is dictionary-encoded as raw
JSON and only its distinct objects are decoded further. Throughout, `raw` holds the distinct raw
JSON values of one key, and `codes` holds the index into `raw` for each output row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from ...core.events import COMPONENT_ROLES, PERSONAL_FIELDS
from ...core.tabular.datetime_parsing import unwrap_timestamps
from ...core.tabular.dictionary_arrays import hash_texts, to_numpy, wrap_as_dictionary
from . import json_values
from .added_fields import is_added_field, normalize_component_lists
from .field_mapping import FieldMapping, normalize_key
from .nested_values import JsonObject, extract_objects, iterate_leaves, merge_objects
from .record_decoder import RawColumns, RecordDecoder
from .records import NOT_UTF8, PREFIX_TIME_KEY, TOO_DEEP

MAX_EVENTS_PER_RECORD = 1_000
TOO_MANY_ELEMENTS = f"more than {MAX_EVENTS_PER_RECORD:,} elements in a mapped array"

_MAX_UNKNOWN_NAMES = 200
_VERSION_FIELDS = ("device_browser_version",)  # 113.0 must not become 113
_OBJECT, _ARRAY, _QUOTE = b'{["'
# Each element of an array that fills one of these columns is a separate event.
_EVENT_DEFINING_FIELDS = {
    "date",
    "time",
    *(f"{role}_{name}" for role in COMPONENT_ROLES for name in ("componentId", "componentNumber")),
}

KeyPath = tuple[str, ...]


@dataclass
class FlatBatch:
    """A batch of flattened records. Text columns are dictionary-encoded.

    The masks are bool [row_count]. They are keyed by field name, or by reason in `reject_masks`.
    """

    record_indices: np.ndarray  # of each row's record; a record with an array has several rows
    element_indices: dict[KeyPath, np.ndarray] = field(default_factory=dict)  # by expanded array
    pending_array: tuple[KeyPath, np.ndarray] | None = None  # an array, and its length in each row
    matched_keys: set[str] = field(default_factory=set)  # normalized keys that filled a column
    prefix_times: pa.DictionaryArray | None = None
    columns: dict[str, pa.Array] = field(default_factory=dict)
    added_columns: dict[str, pa.Array] = field(default_factory=dict)  # not hashed for the eventId
    mistyped_masks: dict[str, np.ndarray] = field(default_factory=dict)
    unknown_masks: dict[str, np.ndarray] = field(default_factory=dict)
    reject_masks: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.row_count = len(self.record_indices)
        # Values that are not stored still contribute to the eventId.
        self.unstored_digests = np.zeros(self.row_count, np.uint64)


def compute_hash_seed(name: str) -> int:
    return xxh3_64_intdigest(normalize_key(name))


class Flattener:
    def __init__(self, fields: FieldMapping) -> None:
        self._fields, self._added_fields = fields, fields.select_added_fields()
        self._decoders: dict[KeyPath, RecordDecoder] = {}

    def get_decoder(self, path: KeyPath = ()) -> RecordDecoder:
        if path not in self._decoders:
            prefix = normalize_key("".join(path))
            self._decoders[path] = RecordDecoder(
                lambda key: self._fields.is_column_prefix(prefix + key)
                or self._added_fields.is_column_prefix(prefix + key)
                or key == normalize_key(PREFIX_TIME_KEY)
            )
        return self._decoders[path]

    def flatten_records(self, blocks: list[RawColumns]) -> FlatBatch:
        flat = FlatBatch(np.arange(sum(block.row_count for block in blocks)))
        self._add_fields(flat, (), blocks, flat.record_indices)
        while flat.pending_array:
            flat = _expand_array(flat, *flat.pending_array)
            self._add_fields(flat, (), blocks, flat.record_indices)
        self._fill_added_columns(flat, blocks)
        return flat

    def _fill_added_columns(self, flat: FlatBatch, blocks: list[RawColumns]) -> None:
        """Read ADDED_FIELDS in a second pass, whose digests and rejects are discarded."""
        fields, decoder = self._added_fields, self.get_decoder()
        keys = [key for key in decoder.keys if key and fields.is_column_prefix(normalize_key(key))]
        added = FlatBatch(flat.record_indices)
        columns = zip(keys, decoder.encode_columns(blocks, keys), strict=True)
        Flattener(fields)._add_columns(added, (), columns, flat.record_indices)
        flat.added_columns = normalize_component_lists(added.columns)
        flat.matched_keys |= added.matched_keys
        flat.unknown_masks = {
            name: mask
            for name, mask in flat.unknown_masks.items()
            if not is_added_field(name, fields, flat.added_columns)
        }

    def _add_fields(
        self, flat: FlatBatch, parent: KeyPath, blocks: list[RawColumns], row_indices: np.ndarray
    ) -> None:
        """Add the fields of `blocks`. Event i has row `row_indices[i]` of them at `parent`."""
        decoder = self.get_decoder(parent)
        columns = zip(decoder.keys, decoder.encode_columns(blocks, decoder.keys), strict=True)
        self._add_columns(flat, parent, columns, row_indices)

    def _add_columns(
        self,
        flat: FlatBatch,
        parent: KeyPath,
        columns: Iterable[tuple[str, pa.DictionaryArray]],
        row_indices: np.ndarray,
    ) -> None:
        row_indices = row_indices.astype(np.intp, copy=False)  # or `take` would, for each column
        for key, column in columns:
            raw, codes = column.dictionary, to_numpy(column.indices).take(row_indices)
            path = (*parent, key) if key else parent
            name = normalize_key("".join(path))
            first_bytes = json_values.get_first_bytes(raw)
            is_unstored = first_bytes != ord("n")
            if key == PREFIX_TIME_KEY:
                flat.prefix_times = wrap_as_dictionary(json_values.to_text(raw)[0]).take(codes)
                continue
            if key and (column_name := self._fields.get_column(name)):
                flat.matched_keys.add(name)
                is_unstored = self._fill_column(flat, column_name, raw, codes)
            elif key and self._fields.is_column_prefix(name):
                if elements := self._find_elements(name, raw, first_bytes):
                    raw, codes = _select_elements(flat, path, raw, codes, elements)
                    first_bytes = json_values.get_first_bytes(raw)
                is_object = first_bytes == _OBJECT
                is_unstored = (first_bytes != ord("n")) & ~is_object
                if is_object.any():
                    self._add_nested_fields(flat, path, raw, codes, is_object)
            if is_unstored.any():
                self._record_unstored_values(flat, path, raw, codes, is_unstored)

    def _find_elements(
        self, name: str, raw: pa.Array, first_bytes: np.ndarray
    ) -> dict[int, list[JsonObject]]:
        """Return, by index in `raw`, the objects in arrays and strings that fill a column."""
        is_candidate = first_bytes == _ARRAY
        if (first_bytes == _QUOTE).any():
            is_candidate |= to_numpy(pc.or_(pc.starts_with(raw, '"{'), pc.starts_with(raw, '"[')))
        elements = {}
        for index in np.flatnonzero(is_candidate).tolist():
            objects = extract_objects(raw[index].as_py())
            if next(self._find_columns(name, objects), None):
                is_single = len(objects) == 1 or _EVENT_DEFINING_FIELDS.isdisjoint(
                    self._find_columns(name, objects)
                )
                elements[index] = [self._merge_elements(name, objects)] if is_single else objects
        return elements

    def _merge_elements(self, parent: str, objects: list[JsonObject]) -> JsonObject:
        """The first value of each key, but every value of a key that fills componentIds."""
        merged = merge_objects(objects)
        for key in merged if len(objects) > 1 else ():
            if self._fields.get_column(parent + normalize_key(key)) == "componentIds":
                values = [members[key] for members in objects if key in members]
                merged[key] = msgspec.Raw(msgspec.json.encode(values))
        return merged

    def _find_columns(self, parent: str, objects: list[JsonObject]) -> Iterator[str]:
        """Yield the columns that `objects` fill when they are under the normalized key `parent`."""
        for members in objects:
            for key, value in members.items():
                name = parent + normalize_key(key)
                if column := self._fields.get_column(name):
                    yield column
                elif name != parent and self._fields.is_column_prefix(name):
                    yield from self._find_columns(name, extract_objects(bytes(value)))

    def _add_nested_fields(
        self,
        flat: FlatBatch,
        path: KeyPath,
        raw: pa.Array,
        codes: np.ndarray,
        is_object: np.ndarray,
    ) -> None:
        texts = np.where(is_object, to_numpy(raw), np.array(b"{}", object))
        try:
            blocks = self.get_decoder(path).decode_columns(texts.tolist())
        except UnicodeError:  # in a key
            is_invalid_utf8 = json_values.to_text(raw)[1]
            _add_to_mask(flat.reject_masks, NOT_UTF8, is_invalid_utf8[codes])
            self._add_nested_fields(flat, path, raw, codes, is_object & ~is_invalid_utf8)
        else:
            self._add_fields(flat, path, blocks, codes)

    def _fill_column(
        self, flat: FlatBatch, name: str, raw: pa.Array, codes: np.ndarray
    ) -> np.ndarray:
        """Fill the column `name`, and return a mask of the `raw` values of the wrong type."""
        text, is_invalid_utf8 = json_values.to_text(raw)
        first_bytes = json_values.get_first_bytes(raw)
        is_mistyped = (first_bytes == _OBJECT) | (first_bytes == _ARRAY)
        data_type = self._fields.types[name]
        if pa.types.is_temporal(data_type) and is_mistyped.any():
            text, is_timestamp = unwrap_timestamps(text)
            is_mistyped &= ~is_timestamp
        if name in self._fields.json_columns:
            is_mistyped[:] = False  # stored as JSON text
        elif is_mistyped.any():
            text = pc.if_else(pa.array(is_mistyped), pa.scalar(None, pa.string()), text)
            is_mistyped &= to_numpy(pc.binary_length(raw)) > len("[]")
        if name not in _VERSION_FIELDS:
            text = json_values.strip_zero_fractions(raw, text)
        if name in PERSONAL_FIELDS:
            text = json_values.nullify_missing_ids(text)
        if pa.types.is_string(data_type) or pa.types.is_temporal(data_type):
            distinct_values = wrap_as_dictionary(text)
        else:
            distinct_values, is_unconvertible = json_values.to_type(text, data_type)
            is_mistyped |= is_unconvertible
        column = distinct_values.take(codes)
        if name in flat.columns:  # two keys map to this column
            column = _coalesce_columns(flat.columns[name], column)
        flat.columns[name] = column
        if is_invalid_utf8.any():
            _add_to_mask(flat.reject_masks, NOT_UTF8, is_invalid_utf8[codes])
        if is_mistyped.any():
            _add_to_mask(flat.mistyped_masks, name, is_mistyped[codes])
        return is_mistyped

    def _record_unstored_values(
        self,
        flat: FlatBatch,
        path: KeyPath,
        raw: pa.Array,
        codes: np.ndarray,
        is_unstored: np.ndarray,
    ) -> None:
        """Hash the values in `is_unstored`, record their field names and check their depth."""
        text, is_invalid_utf8 = json_values.to_text(raw)
        first_bytes = json_values.get_first_bytes(raw)
        is_nested = (
            is_unstored & ~is_invalid_utf8 & ((first_bytes == _OBJECT) | (first_bytes == _ARRAY))
        )
        is_scalar = is_unstored & ~is_nested & to_numpy(text.is_valid())
        digests = hash_texts(text, compute_hash_seed("".join(path))) * is_scalar
        masks_by_name = {"_".join(path): is_scalar}
        is_too_deep = np.zeros(len(raw), bool)
        for index in np.flatnonzero(is_nested):
            digest_sum = 0
            try:
                for name, leaf in iterate_leaves("_".join(path), raw[index].as_py(), len(path)):
                    digest_sum += xxh3_64_intdigest(leaf, compute_hash_seed(name))
                    if name not in masks_by_name and len(masks_by_name) < _MAX_UNKNOWN_NAMES:
                        masks_by_name[name] = np.zeros(len(raw), bool)
                    if name in masks_by_name:
                        masks_by_name[name][index] = True
            except RecursionError:
                is_too_deep[index] = True
            digests[index] = digest_sum % 2**64
        flat.unstored_digests += digests[codes]
        _add_to_mask(flat.reject_masks, NOT_UTF8, is_invalid_utf8[codes])
        _add_to_mask(flat.reject_masks, TOO_DEEP, is_too_deep[codes])
        if not self._fields.get_column(normalize_key("".join(path))):
            for name, mask in masks_by_name.items():
                if name in flat.unknown_masks or len(flat.unknown_masks) < _MAX_UNKNOWN_NAMES:
                    _add_to_mask(flat.unknown_masks, name.lstrip("_"), mask[codes])


def _select_elements(
    flat: FlatBatch,
    path: KeyPath,
    raw: pa.Array,
    codes: np.ndarray,
    elements: dict[int, list[JsonObject]],
) -> tuple[pa.Array, np.ndarray]:
    """Replace values of `raw` by their `elements`, and point each row's code at its element."""
    groups = [[value] for value in to_numpy(raw)]
    for index, objects in elements.items():
        groups[index] = list(map(msgspec.json.encode, objects))
    lengths = np.array(list(map(len, groups)))
    if path not in flat.element_indices and not flat.pending_array and lengths[codes].max() > 1:
        flat.pending_array = path, lengths[codes]
    starts = np.cumsum(lengths) - lengths
    expanded = pa.array([value for group in groups for value in group], pa.binary())
    return expanded, starts[codes] + flat.element_indices.get(path, 0)


def _expand_array(flat: FlatBatch, path: KeyPath, lengths: np.ndarray) -> FlatBatch:
    """Return a batch without columns in which row i of `flat` is repeated `lengths[i]` times."""
    event_counts = np.bincount(flat.record_indices, lengths)[flat.record_indices]
    is_too_long = (event_counts > MAX_EVENTS_PER_RECORD) | flat.reject_masks.get(
        TOO_MANY_ELEMENTS, False
    )
    is_first_row = np.diff(flat.record_indices, prepend=-1) > 0
    lengths = np.where(is_too_long, is_first_row, lengths)
    rows = np.repeat(np.arange(flat.row_count), lengths)
    indices = {other_path: values[rows] for other_path, values in flat.element_indices.items()}
    indices[path] = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    return FlatBatch(
        flat.record_indices[rows], indices, reject_masks={TOO_MANY_ELEMENTS: is_too_long[rows]}
    )


def _add_to_mask(masks: dict[str, np.ndarray], name: str, mask: np.ndarray) -> None:
    if mask.any():
        masks[name] = masks[name] | mask if name in masks else mask


def _coalesce_columns(left: pa.Array, right: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(left.type):
        return pc.coalesce(left, right)
    return pc.coalesce(left.dictionary_decode(), right.dictionary_decode()).dictionary_encode()
