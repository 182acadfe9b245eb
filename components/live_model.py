"""The `live_model` artifact: the registry's state as the Resolver read it."""

import msgspec

from ..core import storage, uris
from ..core.errors import DataError

_FILE = "live_model.json"


class ResolvedBundle(msgspec.Struct, frozen=True):
    uri: str
    version: str
    file_count: int  # at resolution

    def require_not_deleted(self) -> None:
        """Raise DataError if the bundle has lost files since resolution.

        Call this after reading the bundle, to tell a concurrent deletion from corruption.
        Bundles are immutable, so a lower count detects a deletion that is still in progress too.
        """
        if len(storage.list_files(self.uri)) < self.file_count:
            raise DataError(
                f"The bundle of model version {self.version}, which step resolver selected, was "
                "deleted during this run by a concurrent push, reindexing or `partrec forget`. "
                "Nothing was pushed; start a new run."
            )


class LiveModel(msgspec.Struct, frozen=True):
    """A field is None if the registry had no such bundle or catalogue."""

    bundle: ResolvedBundle | None = None
    reference: ResolvedBundle | None = None  # the best recent model, if it is not the live one
    catalogue_uri: str | None = None
    previous_uri: str | None = None  # of the bundle that a rollback would make live

    @classmethod
    def read(cls, artifact_uri: str) -> "LiveModel":
        return storage.read_json(uris.join(artifact_uri, _FILE), cls)

    def write(self, artifact_uri: str) -> None:
        storage.write_json(uris.join(artifact_uri, _FILE), self)
