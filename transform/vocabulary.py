"""The stable numbers by which the totals refer to items. A new item renumbers no other."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..core.array_file import ArrayFile
from ..core.arrays import factorize_keys
from ..core.item_indices import ComponentIndices
from .encoded_ids import NULL_CODE

_MAX_PENDING_ITEMS = 1 << 22  # read from spans before they are merged into the vocabulary


class HashIndex:
    def __init__(self, hashes: np.ndarray) -> None:
        self._order = hashes.argsort().astype(np.int32)
        self._sorted_hashes = hashes[self._order]

    def find_indices(self, hashes: np.ndarray) -> ComponentIndices:
        """int32: the index of each of `hashes`, or NULL_CODE for 0 and for an unknown hash."""
        if not len(self._order):
            return ComponentIndices(np.full(len(hashes), NULL_CODE, np.int32))
        codes, occurrences = factorize_keys(hashes)
        order = hashes[occurrences].argsort()  # a binary search for ascending values is cached
        distinct = hashes[occurrences[order]]
        positions = self._sorted_hashes.searchsorted(distinct).clip(max=len(self._order) - 1)
        is_found = (self._sorted_hashes[positions] == distinct) & (distinct != 0)
        indices = np.empty(len(order), np.int32)
        indices[order] = np.where(is_found, self._order[positions], NULL_CODE)
        return ComponentIndices(indices[codes])


class Vocabulary(NamedTuple):
    """By stable number. An item that is in no span any more has a null id and the hash 0."""

    ids: pa.Array
    hashes: np.ndarray
    span_counts: np.ndarray

    @classmethod
    def create_empty(cls) -> "Vocabulary":
        return cls(pa.array([], pa.large_string()), np.empty(0, np.int64), np.empty(0, np.int64))

    @classmethod
    def read(cls, file: ArrayFile) -> "Vocabulary":
        return cls(file.get_arrow("ids"), file["hashes"], file["span_counts"])

    def add_spans(self, spans: Iterable[ArrayFile], increment: int = 1) -> "Vocabulary":
        """An `increment` of -1 removes `spans`, but their items remain until `drop_unused`."""
        vocabulary = self
        for ids, hashes in _iterate_item_batches(spans):
            indices = HashIndex(vocabulary.hashes).find_indices(hashes)
            unknown_rows = np.flatnonzero(indices == NULL_CODE)
            codes, occurrences = factorize_keys(hashes[unknown_rows])
            indices[unknown_rows] = len(vocabulary.hashes) + codes
            new_rows = unknown_rows[occurrences]
            span_counts = np.pad(vocabulary.span_counts, (0, len(new_rows)))
            vocabulary = Vocabulary(
                pa.concat_arrays([vocabulary.ids, ids.take(new_rows)]),
                np.append(vocabulary.hashes, hashes[new_rows]),
                span_counts + increment * np.bincount(indices, minlength=len(span_counts)),
            )
        return vocabulary

    def drop_unused(self) -> "Vocabulary":
        if (is_used := self.span_counts > 0).all():
            return self
        ids = self.ids.take(pa.array(np.arange(len(is_used)), mask=~is_used))
        return Vocabulary(ids, self.hashes * is_used, self.span_counts)


def _iterate_item_batches(spans: Iterable[ArrayFile]) -> Iterator[tuple[pa.Array, np.ndarray]]:
    ids, hashes = [], []
    for span in spans:
        # Copies, so that the span is unmapped.
        ids.append(pa.concat_arrays([span.get_arrow("item_ids")]))
        hashes.append(span["item_hashes"].copy())
        if sum(map(len, hashes)) >= _MAX_PENDING_ITEMS:
            yield pa.concat_arrays(ids), np.concatenate(hashes)
            ids, hashes = [], []
    if ids:
        yield pa.concat_arrays(ids), np.concatenate(hashes)
