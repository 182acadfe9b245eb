"""A modified copy of a bundle, prepared in memory so that no temporary file holds its data."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from pyarrow import feather

from ...core import storage, uris
from ...core.checksums import hash_bytes, hash_directory
from ...core.errors import BundleError
from ...core.mmap_arrays import BYTES_SUFFIX, OFFSETS_SUFFIX
from .manifest import BundleManifest


class BundleEditor:
    """Reads come from `source_uri` and writes go to `target_uri`. Names are relative paths.

    A file is verified when it is read, so corrupt content never gets a new checksum. Files that
    are not read are copied unverified with their recorded checksums.
    """

    def __init__(self, source_uri: str, target_uri: str) -> None:
        self._source_uri, self._target_uri = source_uri, target_uri
        self._manifest = BundleManifest.read(source_uri)
        self._new_checksums: dict[str, str] = {}

    def has_array(self, directory: str, name: str) -> bool:
        return f"{directory}/{name}.npy" in self._manifest.checksums

    @property
    def is_modified(self) -> bool:
        return bool(self._new_checksums)

    def read_bytes(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            content = storage.read_bytes(uris.join(self._source_uri, name))
            if hash_bytes(content) == self._manifest.checksums[name]:
                return content
        raise BundleError(
            f"The model in {self._source_uri} is corrupt ({name} is missing or altered), "
            "and the erasure needs that file."
        )

    def read_array(self, directory: str, name: str) -> np.ndarray:
        return np.load(io.BytesIO(self.read_bytes(f"{directory}/{name}.npy")), allow_pickle=False)

    def read_table(self, directory: str, name: str) -> pa.Table:
        return feather.read_table(pa.BufferReader(self.read_bytes(f"{directory}/{name}.arrow")))

    def read_strings(self, directory: str, name: str) -> pa.Array:
        """Read the strings that `StringArray.save` wrote."""
        offsets = self.read_array(directory, name + OFFSETS_SUFFIX).astype(np.int64)
        data = self.read_array(directory, name + BYTES_SUFFIX)
        buffers = pa.py_buffer(offsets), pa.py_buffer(data)
        return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)

    def write_arrays(self, directory: str, arrays: dict[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            self._write_bytes(f"{directory}/{name}.npy", buffer.getvalue())

    def write_tables(self, directory: str, tables: dict[str, pa.Table]) -> None:
        for name, table in tables.items():
            feather.write_feather(table, buffer := io.BytesIO(), "uncompressed")
            self._write_bytes(f"{directory}/{name}.arrow", buffer.getvalue())

    @contextmanager
    def open_output_directory(self, directory: str) -> Iterator[Path]:
        """Not for personal data: with a remote target, this is a temporary directory."""
        with storage.open_output_directory(uris.join(self._target_uri, directory)) as path:
            yield path
            for name, checksum in hash_directory(path).items():
                self._new_checksums[f"{directory}/{name}"] = checksum

    def commit(self) -> None:
        """Copy the unmodified files that exist, then write the manifest."""
        source_names = set(storage.list_files(self._source_uri))
        names = (self._manifest.checksums.keys() & source_names) - self._new_checksums.keys()
        storage.copy_files(self._source_uri, self._target_uri, sorted(names))
        checksums = self._manifest.checksums | self._new_checksums
        replace(self._manifest, checksums=checksums).write(self._target_uri)

    def _write_bytes(self, name: str, content: bytes) -> None:
        storage.write_bytes(uris.join(self._target_uri, name), content)
        self._new_checksums[name] = hash_bytes(content)
