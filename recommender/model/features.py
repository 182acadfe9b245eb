"""The categorical item features, which give an item a vector before it has any interactions.

An item has at most one value per feature. The vocabulary lists the values that have an embedding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

PART_NUMBER_COLUMN = "componentNumber"
MAX_VOCABULARY_SIZE = 65_535  # so that an attribute index fits in uint16


@dataclass(frozen=True)
class FeatureSpec:
    """A column's value, or a prefix of it. A value shorter than the prefix counts as missing."""

    column: str
    path_depth: int = 0  # the prefix, in `/`-separated levels
    prefix_length: int = 0  # the prefix, in characters

    def extract_values(self, column: pa.Array) -> pa.Array:
        if self.path_depth:
            pattern = f"^(?P<prefix>/?[^/]+(?:/[^/]+){{{self.path_depth - 1}}})"
            return pc.extract_regex(column, pattern).flatten()[0]
        if self.prefix_length:
            column = pc.utf8_slice_codeunits(column, 0, self.prefix_length)
        return pc.if_else(pc.less(pc.utf8_length(column), self.prefix_length or 1), None, column)


FEATURE_SPECS = (
    FeatureSpec("maker"),
    FeatureSpec("family"),
    *(FeatureSpec("familyPath", path_depth=depth) for depth in range(1, 5)),
    FeatureSpec("style"),
    FeatureSpec("nasaGroup"),
    FeatureSpec("nasaSection"),
    # Part numbers start with the series: JANS2N2222, M39014/01, RTAX2000S.
    FeatureSpec(PART_NUMBER_COLUMN, prefix_length=4),
    FeatureSpec(PART_NUMBER_COLUMN, prefix_length=8),
)
FEATURE_COLUMNS = tuple(dict.fromkeys(spec.column for spec in FEATURE_SPECS))


def serialize_feature_specs() -> str:
    """FEATURE_SPECS as the text that catalogue versions digest. The syntax is a stored format."""
    specs = (
        f"Slot(column='{spec.column}', levels={spec.path_depth}, letters={spec.prefix_length})"
        for spec in FEATURE_SPECS
    )
    return f"({', '.join(specs)})"


def extract_feature_values(items: pa.Table) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Yield (values, indices) for each feature, where item i has `values[indices[i]]`.

    `values` may contain nulls and duplicates.
    """
    encoded = {
        name: _encode_column(items[name], deduplicate=name != PART_NUMBER_COLUMN)
        for name in FEATURE_COLUMNS
    }
    for spec in FEATURE_SPECS:
        values, indices = encoded[spec.column]
        yield spec.extract_values(values), indices


def _encode_column(column: pa.ChunkedArray, *, deduplicate: bool) -> tuple[pa.Array, np.ndarray]:
    """(values, indices). With `deduplicate`, string kernels run once per distinct value."""
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    combined = pa.concat_arrays(column.chunks or [pa.array([], column.type)])
    if not deduplicate:
        return combined.cast(pa.string()), np.arange(len(combined))
    encoded = combined if pa.types.is_dictionary(combined.type) else combined.dictionary_encode()
    values = pa.concat_arrays([encoded.dictionary.cast(pa.string()), pa.nulls(1, pa.string())])
    return values, encoded.indices.fill_null(len(values) - 1).to_numpy()


@dataclass(frozen=True)
class FeatureVocabulary:
    """Entry i of `table` has attribute index i + 1. Index 0 means a missing or OOV value.

    The stored column `slot` is an index into FEATURE_SPECS.
    """

    SCHEMA = pa.schema({"slot": pa.int8(), "value": pa.string()})

    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def keys(self) -> pa.Array:
        """A string for each entry that identifies it across vocabularies."""
        features = self.table["slot"].cast(pa.string())
        return pc.binary_join_element_wise(features, self.table["value"], ":").combine_chunks()

    @cached_property
    def digest(self) -> str:
        """Equal for vocabularies that assign the same indices."""
        return xxhash.xxh3_128_hexdigest(repr(self.keys.to_pylist()))

    def find_indices(self, items: pa.Table) -> np.ndarray:
        """int32 [items, features]: attribute indices."""
        attribute_indices = np.zeros((len(items), len(FEATURE_SPECS)), np.int32)
        entry_features = self.table["slot"].to_numpy()
        for feature, (values, value_indices) in enumerate(extract_feature_values(items)):
            entries = np.flatnonzero(entry_features == feature)
            matches = find_one_based_indices(values, self.table["value"].take(entries))
            attribute_indices[:, feature] = np.append(0, entries + 1)[matches][value_indices]
        return attribute_indices

    def get_entry(self, attribute_index: int) -> tuple[str, str]:
        """The column name and the value, or value prefix, of `attribute_index`."""
        feature, value = (column[attribute_index - 1].as_py() for column in self.table.columns)
        return FEATURE_SPECS[feature].column, value


def find_one_based_indices(keys: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """1 + the index in `vocabulary` of each of `keys`, or 0 if it is absent."""
    return pc.index_in(keys, value_set=vocabulary).fill_null(-1).to_numpy() + 1
