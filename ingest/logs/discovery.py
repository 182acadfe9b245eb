"""Discovery of log files."""

import msgspec

from ...core import storage, uris
from ...core.digest import compute_digest
from ...core.log_names import is_log_name


class LogSource(msgspec.Struct, frozen=True):
    """One version of a log file. `uri` and `path` may contain personal data."""

    uri: str
    path: str  # relative to paths.logs
    signature: str
    size: int

    @property
    def path_id(self) -> str:
        return compute_digest(self.path)


def find_sources(logs_uri: str) -> list[LogSource]:
    """Return the file at `logs_uri`, or every log under that directory."""
    if storage.is_file(logs_uri):
        return [
            LogSource(
                logs_uri,
                logs_uri.partition("?")[0].rpartition("/")[2],
                *storage.get_file_version(logs_uri),
            )
        ]
    return [
        LogSource(uris.join(logs_uri, path), _escape_surrogates(path), *version)
        for path, version in storage.list_file_versions(logs_uri).items()
        if is_log_name(path)
    ]


def _escape_surrogates(path: str) -> str:
    """Escape the bytes of `path` that are not UTF-8, which JSON and Arrow cannot store."""
    return path.encode(errors="backslashreplace").decode()
