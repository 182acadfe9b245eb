"""Operations on Arrow string arrays without nulls, for the prefilters of redaction."""

from collections.abc import Callable
from string import hexdigits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.tabular.dictionary_arrays import get_bytes, to_numpy

_HEX_DIGIT_VALUES = np.array([int(chr(c), 16) if chr(c) in hexdigits else -1 for c in range(256)])


def match_regex(texts: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the `texts` in which the RE2 `pattern` occurs."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def transform_selected(
    texts: pa.StringArray, mask: np.ndarray, transform: Callable[[pa.StringArray], pa.StringArray]
) -> pa.StringArray:
    """Apply `transform` to the `texts` in `mask`, and leave the others."""
    if not mask.any():
        return texts
    selection = pa.array(mask)
    return pc.replace_with_mask(texts, selection, transform(texts.filter(selection)))


def translate_bytes(texts: pa.StringArray, table: bytes) -> pa.StringArray:
    """`bytes.translate` of each value."""
    data, offsets = get_bytes(texts)
    buffers = pa.py_buffer(offsets), pa.py_buffer(data.translate(table))
    return pa.StringArray.from_buffers(len(texts), *buffers)


def unquote_array(texts: pa.StringArray) -> pa.BinaryArray:
    """`urllib.parse.unquote_to_bytes` of each value."""
    encoded, offsets = get_bytes(texts)
    if b"%" not in encoded:
        return texts.view(pa.binary())
    data = np.frombuffer(encoded, np.uint8).copy()
    starts = np.flatnonzero(data == ord("%"))
    starts = starts[starts + 2 < offsets[np.searchsorted(offsets, starts, side="right")]]
    high, low = _HEX_DIGIT_VALUES[data[starts + 1]], _HEX_DIGIT_VALUES[data[starts + 2]]
    is_escape = (high >= 0) & (low >= 0)
    starts = starts[is_escape]
    data[starts] = (16 * high + low)[is_escape]
    data = np.delete(data, np.concatenate([starts + 1, starts + 2]))
    offsets = (offsets - 2 * np.searchsorted(starts, offsets)).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(texts), buffers)
