"""Converts parsed parameters to the arrays of entries, codes and elements in layout.py."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from ...core.arrays import counts_to_offsets, downcast_integers
from .entries import Parameter
from .layout import LABEL_UNIT, compute_element_key, hash_text
from .values import Quantity

_ELEMENT_DTYPE = np.dtype(
    [("keys", "i8"), ("lows", "f8"), ("highs", "f8"), ("conditions", "f8"), ("codes", "i4")]
)


def list_unit_symbols(parameters: Sequence[Parameter]) -> list[str | None]:
    """By unit id. Ids follow the order of the symbols, as the entries of a name do."""
    symbols = {
        element.unit
        for parameter in parameters
        for entry in parameter.entries
        for element in entry.elements
        if isinstance(element, Quantity)
    }
    return [None, *sorted(symbols)]


def compute_entry_arrays(
    parameters: Sequence[Parameter], unit_ids: Mapping[str | None, int]
) -> dict[str, np.ndarray]:
    entries = [entry for parameter in parameters for entry in parameter.entries]
    numbers = [
        (math.nan, math.nan, LABEL_UNIT)
        if isinstance(first := entry.elements[0], str)
        else (first.low, first.high, unit_ids[first.unit])
        for entry in entries
    ]
    lows, highs, units = np.array(numbers, np.float64).reshape(-1, 3).T.copy()
    entry_counts = np.array([len(parameter.entries) for parameter in parameters], np.int32)
    entry_codes, elements = [], []
    for name_id, parameter in enumerate(parameters):
        values = groupby(entry.elements for entry in parameter.entries)
        for code, (value, spellings) in enumerate(values, 1):
            entry_codes += [code for _ in spellings]
            elements += [(*_encode_element(name_id, element, unit_ids), code) for element in value]
    element_table = np.array(sorted(elements), _ELEMENT_DTYPE)
    return {
        "name_offsets": counts_to_offsets(entry_counts),
        "entry_names": downcast_integers(np.arange(len(parameters)).repeat(entry_counts)),
        "units": downcast_integers(units.astype(np.int32)),
        "lows": lows,
        "highs": highs,
        "is_list": np.array([len(entry.elements) > 1 for entry in entries], bool),
        "entry_codes": np.array(entry_codes, np.int32),
        **{f"element_{name}": element_table[name].copy() for name in _ELEMENT_DTYPE.names or ()},
    }


def compute_override_keys(parameters: Sequence[Parameter]) -> np.ndarray:
    """For each entry, an id of its unit or of its label.

    A listed entry overrides a described one with the same key, as `Voltage Rating` does `Voltage`.
    """
    elements = (entry.elements[0] for parameter in parameters for entry in parameter.entries)
    keys = [
        f"label {element}" if isinstance(element, str) else element.unit for element in elements
    ]
    return pa.array(keys, pa.large_string()).dictionary_encode().indices.to_numpy()


def compute_code_arrays(
    arrays: Mapping[str, np.ndarray], active_item_count: int
) -> dict[str, np.ndarray]:
    """For each name, the offsets of its codes into the entries and into the active rows."""
    entry_offsets, row_offsets = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    name_offsets = arrays["name_offsets"].tolist()
    for start, end in pairwise(name_offsets):
        codes = arrays["entry_codes"][start:end]
        offsets = start + codes.searchsorted(np.arange(codes[-1] + 2))
        rows = arrays["entry_row_offsets"][offsets]
        rows += active_item_count - rows[-1]  # the rows without the parameter have code 0
        rows[0] = 0
        entry_offsets.append(offsets)
        row_offsets.append(rows)
    return {
        "name_code_offsets": np.cumsum([len(offsets) for offsets in entry_offsets]),
        "code_entry_offsets": np.concatenate(entry_offsets),
        "code_row_offsets": np.concatenate(row_offsets),
    }


def _encode_element(
    name_id: int, element: Quantity | str, unit_ids: Mapping[str | None, int]
) -> tuple[int, float, float, float]:
    if isinstance(element, str):
        return compute_element_key(name_id, LABEL_UNIT), hash_text(element), 0, 0
    low, high, unit, condition = element
    key = compute_element_key(name_id, unit_ids[unit], is_range=low < high)
    return key, low, high, hash_text(condition)
