"""The stored arrays of the parameter index.

    row --row_sets--> set --set_offsets, set_entries--> entries --> name, text, low, high, unit
    entry --entry_set_offsets, entry_sets--> sets --set_row_offsets, set_rows--> active rows

An entry is a distinct (name, text). A set is a distinct combination of entries, with at most one
for each name, in ascending order. Entries are sorted by name, then quantities by (unit, low, high,
condition), then labels. So each name, and each interval of its numbers, is a range of entries.
"""

from functools import partial
from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from ...core import storage
from ...core.mmap_arrays import StringArray, load_array

METADATA_FILE = "parameters.json"
LABEL_UNIT = 0  # the unit id of a label


class ParameterMetadata(msgspec.Struct):
    names: list[str]
    name_keys: list[str]
    name_units: list[str | None]
    unit_symbols: list[str | None]


class ParameterArrays:
    def __init__(self, directory: Path) -> None:
        self.metadata = storage.read_json(str(directory / METADATA_FILE), ParameterMetadata)
        self.names = self.metadata.names  # by name id: the most frequent spelling
        self.name_units = self.metadata.name_units  # by name id: its main unit, or None for labels
        self.unit_symbols = self.metadata.unit_symbols  # by unit id; None for LABEL_UNIT
        self.unit_ids = {unit: unit_id for unit_id, unit in enumerate(self.unit_symbols)}
        load = partial(load_array, directory)

        self.name_offsets = load("name_offsets")  # [names + 1], into the entries
        # [entries]. A list has the unit, low, high and condition of its lowest element.
        self.entry_names = load("entry_names")  # name ids
        self.texts = StringArray(directory, "texts")  # as the catalogue wrote them
        self.units = load("units")  # unit ids
        self.lows, self.highs = load("lows"), load("highs")  # float64; NaN for a label
        self.conditions = StringArray(directory, "conditions")
        self.is_list = load("is_list")
        # From 1 within each name. Equal values, such as 0.1uF and 100nF, have the same code.
        self.entry_codes = load("entry_codes")

        self.row_sets = load("row_sets")  # [active and withdrawn rows]
        self.set_offsets = load("set_offsets")  # [sets + 1]
        self.set_entries = load("set_entries")

        self.entry_set_offsets = load("entry_set_offsets")  # [entries + 1]
        self.entry_sets = load("entry_sets")
        self.set_row_offsets = load("set_row_offsets")  # [sets + 1]
        self.set_rows = load("set_rows")  # [active rows]
        self.entry_row_offsets = load("entry_row_offsets")  # [entries + 1]: cumulative row counts

        # A schema is a distinct combination of names. It locates a name's entry within a set.
        self.set_schemas = load("set_schemas")  # [sets]
        self.name_schema_offsets = load("name_schema_offsets")  # [names + 1], into the next two
        self.name_schemas = load("name_schemas")
        self.name_positions = load("name_positions")  # from 1

        # Each name has (code count + 1) elements of the next two, as FieldIndex.offsets does.
        self.name_code_offsets = load("name_code_offsets")  # [names + 1]
        self.code_row_offsets = load("code_row_offsets")
        self.code_entry_offsets = load("code_entry_offsets")

        # The elements of each code's value, sorted by (key, low), which filters search.
        self.element_keys = load("element_keys")  # from `compute_element_key`
        self.element_lows = load("element_lows")  # `hash_text` of a label
        self.element_highs = load("element_highs")
        self.element_conditions = load("element_conditions")  # `hash_text`
        self.element_codes = load("element_codes")


def compute_element_key(name_id: int, unit_id: int, *, is_range: bool = False) -> int:
    return name_id << 32 | unit_id << 1 | is_range


def hash_text(text: str) -> float:
    """A 53-bit hash, which a float64 represents exactly."""
    return float(xxh3_64_intdigest(text.encode(errors="replace")) >> 11)
