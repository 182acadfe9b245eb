"""Packages that a catalogue lists as a parameter, such as Digi-Key's `Package / Case`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from .entries import Parameter
from .packages import parse_package
from .values import normalize_label

_PACKAGE_KEYS = frozenset(
    map(normalize_label, ["Package", "Package / Case", "Case / Package", "Case", "Footprint"])
)


def merge_listed_packages(
    described: pa.DictionaryArray,
    parameters: Sequence[Parameter],
    sets: csr_matrix,
    row_sets: np.ndarray,
) -> pa.DictionaryArray:
    """Replace each row's `described` package by a standard one among its `parameters`."""
    entries = ((parameter.key, entry) for parameter in parameters for entry in parameter.entries)
    entry_packages = {
        entry_id: package
        for entry_id, (key, entry) in enumerate(entries)
        if key in _PACKAGE_KEYS and (package := parse_package(entry.text))
    }
    listed = sets[:, list(entry_packages)].tocoo()
    set_indices = np.full(sets.shape[0], -1, np.int32)
    set_indices[listed.row] = listed.col + len(described.dictionary)
    indices = set_indices.take(row_sets)
    return pa.DictionaryArray.from_arrays(
        pa.array(indices, mask=indices < 0).fill_null(described.indices),
        pa.array([*described.dictionary.to_pylist(), *entry_packages.values()], pa.string()),
    )
