"""Memory-mapped arrays and strings, so that all processes share one copy in the page cache."""

import mmap
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from .arrays import concatenate_ranges, counts_to_offsets, downcast_integers

# A StringArray called `name` is stored as the arrays `name + suffix`.
BYTES_SUFFIX, OFFSETS_SUFFIX = "-bytes", "-offsets"
# From this many random rows, overlapping their cache misses in NumPy outweighs its overhead.
MIN_VECTORIZED_ROWS = 32


def save_arrays(directory: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write each of `arrays` to `directory/<key>.npy`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        path = directory / f"{name}.npy"
        path.unlink(missing_ok=True)  # an existing file may be mapped or hard-linked
        np.save(path, array, allow_pickle=False)


def load_array(directory: Path, name: str) -> np.ndarray:
    """Map `directory/<name>.npy` read-only."""
    # Indexing the np.memmap subclass costs microseconds more than indexing an ndarray view.
    return np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r", allow_pickle=False))


def prefault_pages(value: object) -> None:
    """Read one byte per page of every array reachable through dicts and partrec objects."""
    if isinstance(value, np.ndarray | memoryview):
        np.asarray(value).reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()
    elif isinstance(value, dict):
        for child in value.values():
            prefault_pages(child)
    elif type(value).__module__.startswith("partrec."):
        prefault_pages(getattr(value, "__dict__", None))


class StringArray:
    """UTF-8 strings in Arrow's layout. A null is stored as the empty string."""

    def __init__(self, directory: Path, name: str) -> None:
        self.data = load_array(directory, name + BYTES_SUFFIX).data
        self.offsets = load_array(directory, name + OFFSETS_SUFFIX).data

    @staticmethod
    def save(directory: Path, name: str, strings: pa.Array) -> None:
        save_arrays(directory, StringArray.build_arrays(name, strings))

    @staticmethod
    def build_arrays(name: str, strings: pa.Array) -> dict[str, np.ndarray]:
        strings = strings.fill_null("").cast(pa.large_string())
        _, offset_buffer, byte_buffer = strings.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[strings.offset :][: len(strings) + 1]
        data = np.frombuffer(byte_buffer, np.uint8)[: offsets[-1]]
        return {name + BYTES_SUFFIX: data, name + OFFSETS_SUFFIX: downcast_integers(offsets)}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes().decode()

    def to_arrow(self) -> pa.Array:
        offsets = pa.py_buffer(np.asarray(self.offsets, np.int64))
        return pa.LargeStringArray.from_buffers(len(self), offsets, pa.py_buffer(self.data))

    def take(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        data, offsets = self.data, self.offsets
        if len(rows) < MIN_VECTORIZED_ROWS:
            return [data[offsets[row] : offsets[row + 1]].tobytes().decode() for row in rows]
        indices, all_offsets = np.asarray(rows), np.asarray(offsets)
        starts, ends = (all_offsets.take(i).astype(np.int64) for i in (indices, indices + 1))
        selected = np.asarray(data).take(concatenate_ranges(starts, ends)).tobytes()
        bounds = counts_to_offsets(ends - starts).tolist()
        return [selected[start:end].decode() for start, end in pairwise(bounds)]
