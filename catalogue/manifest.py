"""The manifest of a catalogue version: its name, and the checksum of each of its files."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..core import format_versions, storage, uris
from ..core.checksums import find_corrupt_file
from ..core.errors import BundleError

CATALOGUE_MANIFEST = "catalogue.json"
CATALOGUE_FORMAT = 1


class CorruptCatalogueError(BundleError):
    def __init__(self, uri: str, name: str) -> None:
        super().__init__(
            f"The catalogue in {uri} is corrupt ({name} is missing or altered); "
            "rebuild it with `partrec run`."
        )


class CatalogueManifest(msgspec.Struct):
    version: str
    checksums: dict[str, str]  # by relative path
    components_digest: str = ""  # see compute_components_digest
    problems: list[str] = []  # every run reports them while this version is live
    format: int = CATALOGUE_FORMAT

    @classmethod
    def read(cls, uri: str) -> "CatalogueManifest":
        try:
            content = storage.read_bytes(uris.join(uri, CATALOGUE_MANIFEST))
            return format_versions.decode_versioned_json(
                content, cls, CATALOGUE_FORMAT, f"The catalogue in {uri}"
            )
        except (FileNotFoundError, msgspec.DecodeError):
            raise CorruptCatalogueError(uri, CATALOGUE_MANIFEST) from None

    def select_files(self, names: Iterable[str]) -> "CatalogueManifest":
        return replace(self, checksums={name: self.checksums[name] for name in names})

    def write(self, uri: str) -> None:
        storage.write_json(uris.join(uri, CATALOGUE_MANIFEST), self)

    def verify(self, directory: Path, uri: str | None = None) -> None:
        """`uri` names the original in the error, if `directory` is a copy."""
        if name := find_corrupt_file(directory, self.checksums):
            raise CorruptCatalogueError(uri or str(directory), name)

    def copy_files(self, uri: str, output_directory: Path) -> None:
        """Copy and verify the files of the version at `uri`, except for this manifest."""
        for name in self.checksums:
            try:
                # Not a hard link: corruption of one copy must not reach the one to roll back to.
                storage.copy_bytes(uris.join(uri, name), str(output_directory / name))
            except FileNotFoundError:
                raise CorruptCatalogueError(uri, name) from None
        self.verify(output_directory, uri)
