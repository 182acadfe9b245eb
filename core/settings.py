"""Settings sections that several packages read. Descriptions become partrec.toml's comments."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from . import uris

SETTINGS_FILE = "partrec.toml"
SECRET_SCHEME = "secretmanager://"


def resolve_uri(uri: str, base_directory: str | Path) -> str:
    """Resolve a relative local `uri` against `base_directory`, which may itself be a URL."""
    uri = uri.removeprefix("file://")
    if not uri or not uris.is_local(uri):
        return uri
    return os.path.join(base_directory, *Path(uri).expanduser().parts)


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table of partrec.toml."""


class Paths(Section, frozen=True):
    """Paths relative to this file, or URLs such as gs://bucket/prefix."""

    logs: Annotated[
        str, Meta(description="A directory of logs at any depth, or one file.")
    ] = "logs"
    catalogue: Annotated[
        str,
        Meta(description="Empty means catalogue.csv, .parquet or .xlsx, if there is one."),
    ] = ""
    restricted: Annotated[
        str, Meta(description="The key and raw staging files. Restrict access as for the logs.")
    ] = "restricted"
    data: Annotated[
        str, Meta(description="The warehouse, models and runs. Contains no raw personal data.")
    ] = "data"
    module: Annotated[
        str, Meta(description="Your Python file with a preprocessing_fn, a model_fn or both.")
    ] = ""
    secret: Annotated[
        str,
        Meta(
            pattern=r"^(projects/[^/]+/secrets/[\w-]+(/versions/[\w-]+)?)?$",
            description="Keep the key in Secret Manager instead: projects/PROJECT/secrets/NAME",
        ),
    ] = ""

    @property
    def key(self) -> str:
        return SECRET_SCHEME + self.secret if self.secret else uris.join(self.restricted, "key")

    @property
    def staging(self) -> str:
        return uris.join(self.restricted, "staging")

    @property
    def warehouse(self) -> str:
        return uris.join(self.data, "warehouse")

    @property
    def schema(self) -> str:
        return uris.join(self.data, "schema.pbtxt")

    @property
    def registry(self) -> str:
        return uris.join(self.data, "registry")

    @property
    def aggregates(self) -> str:
        """What steps derive from each day of the warehouse, and reuse. It can be rebuilt."""
        return uris.join(self.data, "aggregates")

    @property
    def runs(self) -> str:
        return uris.join(self.data, "runs")


Percent = Annotated[float, Meta(ge=0, le=100)]
