"""A bundle's manifest: its version and metadata, and the checksum of each file."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import msgspec

from ...core import format_versions, storage, uris
from ...core.checksums import find_corrupt_file
from ...core.errors import BundleError
from ...core.pseudonyms import Key
from ..ann.settings import IndexSettings

BUNDLE_MANIFEST = "bundle.json"
BUNDLE_FORMAT = 2


class BundleInfo(msgspec.Struct, frozen=True, rename={"active_item_count": "parts"}):
    """`trained_through` is the time of the latest interaction that the model was trained on."""

    version: str
    key_fingerprint: str
    trained_through: datetime
    active_item_count: int


class BundleManifest(msgspec.Struct):
    format: int
    info: BundleInfo
    checksums: dict[str, str]  # by path within the bundle
    catalogue_version: str = ""  # of the catalogue that was indexed; format 1 has none
    index_settings: IndexSettings = IndexSettings()

    @classmethod
    def read(cls, uri: str) -> "BundleManifest":
        try:
            content = storage.read_bytes(uris.join(uri, BUNDLE_MANIFEST))
            return format_versions.decode_versioned_json(
                content, cls, BUNDLE_FORMAT, f"The model in {uri}"
            )
        except format_versions.UnsupportedFormatVersionError as error:
            raise BundleError(str(error)) from None
        except (FileNotFoundError, msgspec.DecodeError):
            raise _create_corruption_error(uri, BUNDLE_MANIFEST) from None

    def write(self, uri: str) -> None:
        storage.write_json(uris.join(uri, BUNDLE_MANIFEST), self)

    def require_key(self, key: Key | None) -> None:
        """Raise unless `key` is None or the key of the bundle's pseudonyms."""
        if key is not None:
            key.require_fingerprint(self.info.key_fingerprint, "model")

    def verify(self, directory: Path, names: Iterable[str] | None = None) -> None:
        """Raise BundleError unless the files in `names` (default: all) match their checksums."""
        names = self.checksums if names is None else names
        checksums = {name: self.checksums[name] for name in names}
        if corrupt_name := find_corrupt_file(directory, checksums):
            raise _create_corruption_error(str(directory), corrupt_name)


def _create_corruption_error(uri: str, name: str) -> BundleError:
    return BundleError(
        f"The model in {uri} is corrupt ({name} is missing or altered); "
        "roll back with `partrec rollback`, or build a new one with `partrec run`."
    )
