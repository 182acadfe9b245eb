"""Named arrays of any lengths in one Arrow file, as a single row of lists."""

import io
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
import xxhash

from . import storage
from .tabular.dictionary_arrays import to_numpy
from .uris import is_local


class ArrayFile:
    """A local file is memory-mapped for as long as this object or one of its arrays exists."""

    def __init__(self, uri: str) -> None:
        source = pa.memory_map(uri) if is_local(uri) else pa.py_buffer(storage.read_bytes(uri))
        self._row = pa.ipc.open_file(source).get_batch(0)

    @property
    def names(self) -> list[str]:
        return self._row.schema.names

    def __getitem__(self, name: str) -> np.ndarray:
        return to_numpy(self.get_arrow(name))

    def get_arrow(self, name: str) -> pa.Array:
        return self._row[name].values


def write_array_file(uri: str, arrays: Mapping[str, np.ndarray | pa.Array]) -> str:
    """Returns the file's checksum, as `checksums.hash_file` gives it. The file is not synced."""
    row = pa.RecordBatch.from_pydict(
        {name: pa.LargeListArray.from_arrays([0, len(a)], a) for name, a in arrays.items()}
    )
    with storage.open_writer(uri, durable=False) as file:
        sink = _HashingWriter(file)
        with pa.ipc.new_file(sink, row.schema) as writer:
            writer.write_batch(row)
    return sink.hasher.hexdigest()


class _HashingWriter(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.hasher = file, xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.hasher.update(content)
        return self._file.write(content)
