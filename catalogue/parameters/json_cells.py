"""Decodes the distinct JSON objects of the `parameters` column to lists of pair ids."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ...core.arrays import counts_to_offsets
from .values import format_json

_BATCH_SIZE = 512  # objects; small enough to stay in the CPU cache
_decode_texts = msgspec.json.Decoder(dict[str, str]).decode
_decode_any = msgspec.json.Decoder(dict[str, Any] | None).decode


class PairLists(NamedTuple):
    """Lists of pair ids, in CSR form."""

    offsets: np.ndarray
    pair_ids: np.ndarray


def create_pair_ids() -> dict[tuple[str, str], int]:
    """A mapping that assigns consecutive ids to (name, text) pairs as they are looked up."""
    return defaultdict(count().__next__)


def decode_cells(
    cells: pa.Array, pair_ids: dict[tuple[str, str], int]
) -> tuple[PairLists, list[int]]:
    """Return the pairs of each of `cells`, and the indices of those that are not JSON objects."""
    counts = np.zeros(len(cells), np.int32)
    batches, malformed_indices = [np.empty(0, np.int32)], []
    for start in range(0, len(cells), _BATCH_SIZE):
        texts = cells[start : start + _BATCH_SIZE].to_numpy(zero_copy_only=False)
        objects = []
        for index, text in enumerate(texts, start):
            if (parameters := _decode_cell(text)) is None:
                malformed_indices.append(index)
            objects.append(parameters or {})
        counts[start : start + len(objects)] = list(map(len, objects))
        pairs: Iterable[tuple[str, str]] = chain.from_iterable(map(dict.items, objects))
        batches.append(np.fromiter(map(pair_ids.__getitem__, pairs), np.int32))
    return PairLists(counts_to_offsets(counts), np.concatenate(batches)), malformed_indices


def _decode_cell(text: str | None) -> dict[str, str] | None:
    if not text or text.isspace():
        return {}
    try:
        try:
            return _decode_texts(text)
        except msgspec.ValidationError:
            return {name: format_json(value) for name, value in (_decode_any(text) or {}).items()}
    except (msgspec.DecodeError, RecursionError):
        return None
