"""Post-processing of the columns of ADDED_FIELDS, which are flattened in a pass of their own."""

from collections.abc import Collection
from itertools import accumulate

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ...core.component_lists import parse_component_ids
from ...core.event_types import EventType, encode_event_types
from ...core.tabular.dictionary_arrays import compact_dictionary, map_distinct, to_numpy
from .field_mapping import FieldMapping, normalize_key


def normalize_component_lists(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Rewrite componentIds as a JSON array of ids. A view lists no parts, so there it is null."""
    columns = dict(columns)
    lists = columns.pop("componentIds", None)
    if lists is None or "eventType" not in columns:
        return columns
    is_view = encode_event_types(columns["eventType"]) == EventType.VIEW
    if is_view.all():
        return columns
    indices = pc.if_else(pa.array(is_view), None, lists.indices)
    lists = compact_dictionary(pa.DictionaryArray.from_arrays(indices, lists.dictionary))
    return columns | {"componentIds": map_distinct(lists, _format_lists)}


def is_added_field(name: str, fields: FieldMapping, filled_columns: Collection[str]) -> bool:
    """Whether the flattened `name` fills one of `filled_columns`, or is inside a list that does."""
    *parents, key = accumulate(map(normalize_key, name.split("_")))
    return fields.get_column(key) in filled_columns or (
        "componentIds" in filled_columns and "componentIds" in map(fields.get_column, parents)
    )


def _format_lists(texts: pa.StringArray) -> pa.StringArray:
    id_lists = map(parse_component_ids, to_numpy(texts))
    return pa.array([msgspec.json.encode(ids) if ids else None for ids in id_lists], pa.string())
