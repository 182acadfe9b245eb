"""Versioned warehouse storage: immutable files, published by numbered manifests."""

import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from ..core import format_versions, storage, uris
from ..core.checksums import hash_file
from ..core.concurrency import map_in_threads
from ..core.errors import DataError
from .manifest import ManifestHeader, WarehouseManifest
from .manifest_encoding import decode_header, decode_manifest, encode_manifest

_MANIFEST_DIRECTORY = "manifests"
_MANIFEST_NAME = re.compile(r"([0-9]{8})\.json")
# Matches the results of `create_unique_path` and `_get_manifest_path`, and their temporary files.
_MANAGED_PATH = re.compile(
    r"[a-z]+(/date=[0-9]{4}-[0-9]{2}-[0-9]{2})?/(?P<temporary>\.)?"
    r"(?P<version>[0-9]{8})(-[0-9a-f]{12})?\.(parquet|json)(?(temporary)\.[0-9a-f]{32})"
)
_MAX_DIRECTORY_LISTINGS = 4  # for more, one listing of the warehouse takes fewer requests


class ConcurrentWriteError(DataError):
    """Another run published a version first. No data is lost, and the change can be retried."""

    def __init__(self) -> None:
        super().__init__("Another run modified the warehouse concurrently; run again.")


class Snapshot(msgspec.Struct):
    """The artifact that records which warehouse version a run uses."""

    version: int

    @classmethod
    def read(cls, artifact_uri: str) -> "Snapshot":
        return storage.read_json(uris.join(artifact_uri, "snapshot.json"), cls)

    def write(self, artifact_uri: str) -> None:
        storage.write_json(uris.join(artifact_uri, "snapshot.json"), self)


class Warehouse:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._published_paths: dict[int, set[str]] = {}  # by version, of the last manifest read

    def get_uri(self, path: str) -> str:
        return uris.join(self.uri, path)

    def read_manifest(self, version: int | None = None) -> WarehouseManifest:
        """Read `version` (default: the latest). Version 0, before any load, is empty."""
        if version is None:
            version = self._get_latest_version()
        manifest: WarehouseManifest | None = WarehouseManifest()
        if version:
            with self._locate_manifest(version) as uri:
                manifest = decode_manifest(storage.read_bytes(uri))
        if not manifest or manifest.version != version:
            raise self._create_corruption_error(version)
        self._published_paths = {version: manifest.list_paths()}
        return manifest

    def read_header(self, version: int | None = None) -> ManifestHeader:
        """Like `read_manifest`, at a cost that does not grow with the warehouse."""
        if version is None:
            version = self._get_latest_version()
        if version:
            with self._locate_manifest(version) as uri, storage.open_reader(uri) as file:
                header = decode_header(file.readline())
            if header and header.version == version:
                return header
        return self.read_manifest(version)

    def list_published_paths(self, version: int) -> set[str]:
        """The files that `version` references, regardless of changes to a manifest in memory."""
        if version not in self._published_paths:
            return self.read_manifest(version).list_paths()
        return self._published_paths[version]

    def publish_manifest(self, manifest: WarehouseManifest, *, keep_previous: bool = True) -> None:
        """Publish `manifest` as the next version, or raise ConcurrentWriteError.

        `keep_previous` retains the previous version's files for readers that still use them.
        """
        previous_version = self.read_header(manifest.version).version
        previous_paths = self.list_published_paths(previous_version)
        manifest.version += 1
        signatures = storage.list_file_signatures(self.uri)
        self._record_checksums(manifest, signatures)
        manifest_uri = self.get_uri(_get_manifest_path(manifest.version))
        try:
            storage.write_bytes(manifest_uri, encode_manifest(manifest), exclusive=True)
        except FileExistsError:
            raise ConcurrentWriteError from None
        # The version number may have been free only because a later version deleted its manifest.
        # Garbage collection based on this manifest would then delete that version's files.
        if self._get_latest_version() > manifest.version:
            raise ConcurrentWriteError
        if keep_previous and manifest.purged_version != manifest.version:
            retained_paths = {_get_manifest_path(previous_version), *previous_paths}
            self._delete_files(signatures.keys() - retained_paths, manifest)
        else:
            self.delete_unreferenced_files(manifest)

    def delete_unreferenced_files(self, manifest: WarehouseManifest) -> None:
        """Delete orphans, and the files that only versions before `manifest` reference."""
        self._delete_files(storage.list_files(self.uri), manifest)

    def list_unmanaged_paths(self) -> list[str]:
        """List files that partrec did not write, such as backups. It never reads or deletes one."""
        return [path for path in storage.list_files(self.uri) if not _MANAGED_PATH.fullmatch(path)]

    def list_signatures(self, paths: Collection[str]) -> dict[str, str]:
        """Return the signatures of at least the existing files among `paths`, by path."""
        directories = {path.rpartition("/")[0] for path in paths}
        if len(directories) > _MAX_DIRECTORY_LISTINGS:
            return storage.list_file_signatures(self.uri)
        return {
            f"{directory}/{name}": signature
            for directory in directories
            for name, signature in storage.list_file_signatures(self.get_uri(directory)).items()
        }

    def _delete_files(self, paths: Iterable[str], manifest: WarehouseManifest) -> None:
        """Delete the managed files among `paths` that `manifest` does not reference."""
        unreferenced = set(paths) - manifest.list_paths() - {_get_manifest_path(manifest.version)}
        # Manifests first, so that an interruption leaves none that references a deleted file.
        for path in sorted(unreferenced, key=lambda path: (_MANIFEST_DIRECTORY not in path, path)):
            match = _MANAGED_PATH.fullmatch(path)
            # A later version's files may belong to a run in progress.
            if match and int(match["version"]) <= manifest.version:
                storage.remove(self.get_uri(path))

    def _record_checksums(self, manifest: WarehouseManifest, signatures: dict[str, str]) -> None:
        """Add the content hashes that `manifest` lacks, and the `signatures` of its valid files."""

        def compute_hash(path: str) -> str | None:
            with suppress(FileNotFoundError):  # verification reports the file as missing
                return hash_file(self.get_uri(path))
            return None

        paths, hashes = manifest.list_paths(), manifest.get_content_hashes()
        current = {path: signatures[path] for path in paths if signatures.get(path)}
        recorded = manifest.file_signatures
        if storage.has_content_signatures(self.uri):
            recorded = current | recorded  # the upload of a new object verified its checksum
        changed_paths = {path for path in current if current[path] != recorded.get(path)}
        unverified = sorted(changed_paths | (paths - hashes.keys()))
        for path, actual in zip(unverified, map_in_threads(compute_hash, unverified), strict=True):
            if actual and hashes.setdefault(path, actual) == actual:
                changed_paths.discard(path)
        manifest.set_content_hashes(hashes)
        # A corrupt file gets an empty signature, so that every later check reads it.
        manifest.file_signatures = {
            path: "" if path in changed_paths else current[path] for path in sorted(current)
        }

    @contextmanager
    def _locate_manifest(self, version: int) -> Iterator[str]:
        """Yield its URI. Raises ConcurrentWriteError if a later version has deleted it."""
        try:
            yield self.get_uri(_get_manifest_path(version))
        except FileNotFoundError:
            if self._get_latest_version() > version:
                raise ConcurrentWriteError from None
            raise

    def _create_corruption_error(self, version: int) -> format_versions.CorruptDataError:
        uri = uris.strip_credentials(self.get_uri(_get_manifest_path(version)))
        hint = "restore it from a backup"
        if storage.exists(self.get_uri(_get_manifest_path(version - 1))):
            hint += (
                ", or delete it to undo the last load, which `partrec run` repeats from the logs"
            )
        return format_versions.CorruptDataError(f"The warehouse manifest {uri} is corrupt; {hint}.")

    def _get_latest_version(self) -> int:
        names = storage.list_directory(self.get_uri(_MANIFEST_DIRECTORY))
        matches = map(_MANIFEST_NAME.fullmatch, names)
        return max((int(match[1]) for match in matches if match), default=0)


def count_erased_ids(manifest: ManifestHeader) -> int:
    """Increases with each erasure, so a run can detect a concurrent `partrec forget`."""
    return len(manifest.erased_ids.identities) + len(manifest.erased_ids.linked_ids)


def create_unique_path(directory: str, version: int, extension: str = "parquet") -> str:
    """Return a unique relative path in `directory` for a file that `version` will publish."""
    return f"{directory}/{version:08d}-{uuid.uuid4().hex[:12]}.{extension}"


def _get_manifest_path(version: int) -> str:
    return f"{_MANIFEST_DIRECTORY}/{version:08d}.json"
