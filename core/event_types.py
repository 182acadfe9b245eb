"""The values of `eventType`, and how much each kind of interaction counts."""

from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .tabular.dictionary_arrays import expand_to_rows, to_numpy


class EventType(IntEnum):
    """The first three are interactions, in ascending order of weight. Only they enter histories."""

    VIEW = 0
    DOWNLOAD = 1
    ORDER = 2
    COMPARE = 3
    IMPRESSION = 4


VIEW_WEIGHT, DOWNLOAD_WEIGHT, ORDER_WEIGHT = 1.0, 2.0, 4.0
INTERACTION_WEIGHTS = np.array([VIEW_WEIGHT, DOWNLOAD_WEIGHT, ORDER_WEIGHT], np.float32)  # by type
EVENT_TYPE_NAMES = tuple(event_type.name.lower() for event_type in EventType)


def encode_event_types(column: pa.DictionaryArray) -> np.ndarray:
    """Return each row's EventType as int8. Case is ignored; null and other values are VIEW."""
    if not len(column.dictionary):
        return np.zeros(len(column), np.int8)
    codes = to_numpy(_find_codes(column).fill_null(EventType.VIEW.value)).astype(np.int8)
    return expand_to_rows(column, codes, EventType.VIEW)


def count_unknown_types(column: pa.DictionaryArray) -> int:
    """Count the rows whose value is neither null nor one of EVENT_TYPE_NAMES."""
    if not (is_unknown := to_numpy(_find_codes(column).is_null())).any():
        return 0
    return int(np.count_nonzero(expand_to_rows(column, is_unknown, False)))


def _find_codes(column: pa.DictionaryArray) -> pa.Array:
    return pc.index_in(pc.ascii_lower(column.dictionary), pa.array(EVENT_TYPE_NAMES))
