"""Dictionary-encoded event columns, whose small integer codes are fast to sort and count."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import factorize_keys

NULL_CODE = -1
JSON_NULL = pa.array(["null"], pa.string())


def join_texts(*texts: pa.Array | str, separator: str = "") -> pa.Array:
    # Without a type, pyarrow searches for pandas on every conversion, which takes longer than this.
    operands = (pa.scalar(x, pa.string()) if isinstance(x, str) else x for x in (*texts, separator))
    return pc.binary_join_element_wise(*operands)


class Categorical(NamedTuple):
    codes: np.ndarray  # for each event: an index into `categories`, or NULL_CODE
    categories: pa.Array

    @classmethod
    def from_arrow(cls, values: pa.Array | pa.ChunkedArray) -> "Categorical":
        encoded = values.dictionary_encode()
        chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
        if not chunks:
            return cls(np.empty(0, np.int32), pa.array([], values.type))
        codes = [pc.fill_null(chunk.indices, NULL_CODE).to_numpy() for chunk in chunks]
        return cls(np.concatenate(codes), chunks[0].dictionary)  # all chunks have the same one

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> "Categorical":
        """Assign the JSON category `null` to the events in `mask`."""
        return cls(mask.astype(np.int32) - 1, JSON_NULL)

    @property
    def valid_mask(self) -> np.ndarray:
        return self.codes != NULL_CODE

    def mask_events(self, keep_mask: np.ndarray) -> "Categorical":
        """Assign NULL_CODE to the events outside `keep_mask`."""
        return Categorical(np.where(keep_mask, self.codes, NULL_CODE), self.categories)

    def map_categories(self, transform: Callable[[pa.Array], pa.Array]) -> "Categorical":
        """Apply `transform` to the categories, and merge those that become equal."""
        if (categories := transform(self.categories)).equals(self.categories):
            return self
        merged = Categorical.from_arrow(categories)
        lookup_table = np.append(merged.codes, np.int32(NULL_CODE))
        return Categorical(lookup_table[self.codes], merged.categories)

    def encode_json(self) -> "Categorical":
        """Replace each category with its JSON text. Numbers must be finite."""
        texts = self.categories.cast(pa.string())
        if self.categories.type == pa.string():
            escaped = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
            texts = join_texts('"', escaped, '"')
        return Categorical(self.codes, texts)

    def fill_null(self) -> "Categorical":
        """Assign the JSON category `null` to the events that have NULL_CODE."""
        codes = np.where(self.valid_mask, self.codes, np.int32(len(self.categories)))
        return Categorical(codes, pa.concat_arrays([self.categories, JSON_NULL]))

    def cross_with(self, other: "Categorical") -> "Categorical":
        """Return the feature cross of JSON categories: each pair that occurs, with a comma."""
        rows = np.flatnonzero(self.valid_mask & other.valid_mask)
        left, right = self.codes[rows], other.codes[rows]
        codes = np.full(len(self.codes), NULL_CODE, np.int32)
        codes[rows], pairs = factorize_keys(left.astype(np.int64) * len(other.categories) + right)
        texts = self.categories.take(left[pairs]), other.categories.take(right[pairs])
        return Categorical(codes, join_texts(*texts, separator=","))


def decode_json(texts: pa.Array) -> list[list[Any]]:
    """Return the values of each JSON category. Control characters in them are not escaped."""
    rows = "],[".join(texts.to_numpy(zero_copy_only=False))
    return json.loads(f"[[{rows}]]", strict=False) if len(texts) else []
