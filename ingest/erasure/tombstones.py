"""Tombstones: hashes of the pseudonyms of erased people.

They are stored next to the key, so they survive a warehouse rebuild. Each set only grows, and the
stored value is the union of all files in the directory. A writer adds a file with the union of
what it has read and then deletes only the files that it read, so concurrent writers need no lock.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce

import msgspec
import pyarrow as pa

from ...core import format_versions, storage, uris
from ...core.digest import compute_digest
from ...core.errors import DataError, SettingsError
from ...core.settings import Paths
from ...core.tabular.dictionary_arrays import hash_texts
from ...warehouse.manifest import ManifestHeader

FORMAT = 1
_FILE_NAME = re.compile(r"[0-9a-f]{16}\.json")  # the digest of the file's content


class Tombstones(msgspec.Struct, frozen=True):
    # User ids and e-mail addresses. Each matches every event that has it.
    identities: frozenset[int] = frozenset()
    # Session ids and e-mail addresses seen with an identity. They match events without a user id.
    linked_ids: frozenset[int] = frozenset()
    # Linked ids that were later detected as shared by many visitors. They match no event.
    shared_ids: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.identities)

    def __or__(self, other: "Tombstones") -> "Tombstones":
        return Tombstones(
            self.identities | other.identities,
            self.linked_ids | other.linked_ids,
            self.shared_ids | other.shared_ids,
        )

    def get_active_ids(self) -> frozenset[int]:
        """The ids that can match an event."""
        return self.identities | (self.linked_ids - self.shared_ids)

    def compute_digest(self) -> str:
        """Changes whenever the tombstones could match more events."""
        return compute_digest(sorted(self.identities), sorted(self.linked_ids)) if self else ""


class _TombstoneFile(msgspec.Struct):
    format: int
    key_fingerprint: str
    identities: list[int]
    linked_ids: list[int]
    shared_ids: list[int]


def hash_pseudonyms(pseudonyms: Iterable[str]) -> frozenset[int]:
    return frozenset(hash_texts(pa.array(list(pseudonyms), pa.string())).tolist())


class TombstoneStore:
    def __init__(self, paths: Paths, key_fingerprint: str) -> None:
        self._uri = uris.join(paths.restricted, "tombstones")
        self._key_fingerprint = key_fingerprint

    def load(self, manifest: ManifestHeader) -> Tombstones:
        """The stored tombstones and those in `manifest`, where format 1 has the only copy."""
        manifest_tombstones = Tombstones(
            manifest.erased_ids.identities, manifest.erased_ids.linked_ids
        )
        return reduce(Tombstones.__or__, self._read_files().values(), manifest_tombstones)

    def add(self, tombstones: Tombstones) -> None:
        """Writes nothing if all of `tombstones` are stored already."""
        if not tombstones:
            return
        files = self._read_files()
        stored = reduce(Tombstones.__or__, files.values(), Tombstones())
        if (merged := stored | tombstones) == stored:
            return
        file = _TombstoneFile(
            FORMAT,
            self._key_fingerprint,
            sorted(merged.identities),
            sorted(merged.linked_ids),
            sorted(merged.shared_ids),
        )
        storage.write_bytes(uris.join(self._uri, _get_file_name(file)), msgspec.json.encode(file))
        for name in files:
            storage.remove(uris.join(self._uri, name))

    def _read_files(self) -> dict[str, Tombstones]:
        names = self._list_names()
        while True:
            try:
                return {name: self._read_file(name) for name in names}
            except FileNotFoundError:  # another writer may have merged it into a new file
                previous_names, names = names, self._list_names()
                if names == previous_names:
                    raise

    def _list_names(self) -> list[str]:
        return list(filter(_FILE_NAME.fullmatch, storage.list_directory(self._uri)))

    def _read_file(self, name: str) -> Tombstones:
        uri = uris.join(self._uri, name)
        subject, file = uris.strip_credentials(uri), None
        with suppress(format_versions.CorruptDataError, UnicodeDecodeError):
            file = format_versions.decode_versioned_json(
                storage.read_bytes(uri), _TombstoneFile, FORMAT, subject
            )
        if file is None or _get_file_name(file) != name:
            raise DataError(
                f"The list of erased people in {subject} is corrupt; restore it from a backup, "
                "or delete it and repeat every `partrec forget`."
            )
        if file.key_fingerprint != self._key_fingerprint:
            raise SettingsError(
                f"The list of erased people in {subject} was created with key "
                f"{file.key_fingerprint}, but the current key is {self._key_fingerprint}; restore "
                "the original key, or delete the list and repeat every `partrec forget`."
            )
        return Tombstones(
            frozenset(file.identities), frozenset(file.linked_ids), frozenset(file.shared_ids)
        )


def _get_file_name(file: _TombstoneFile) -> str:
    return f"{compute_digest(file)}.json"
