"""The files of the dashboard's aggregates. This module imports no numerical library.

A file's name states everything that its content depends on, so there is no index to keep
consistent: KIND_FIRSTDAY_LASTDAY_EVENTSDIGEST_SETTINGSDIGEST.
"""

import re
from contextlib import suppress
from datetime import date

from ...core import storage, uris
from ...core.checksums import hash_bytes
from ...core.digest import compute_digest
from ...core.settings import Paths
from ...warehouse.manifest import WarehouseManifest, compute_day_fingerprints
from .periods import Period

_FILE_NAME = re.compile(r"([a-z]+\d*)_(\d+)_(\d+)_([0-9a-f]+)_([0-9a-f]+)")
_CHECKSUM_LENGTH = 32


def get_aggregates_uri(paths: Paths) -> str:
    return uris.join(paths.aggregates, "dashboard")


class AggregateStore:
    """The aggregates of the warehouse version `manifest`."""

    def __init__(self, paths: Paths, manifest: WarehouseManifest) -> None:
        self._uri = get_aggregates_uri(paths)
        self._fingerprints = {
            date.fromisoformat(day).toordinal(): fingerprint
            for day, fingerprint in compute_day_fingerprints(manifest).items()
        }
        self._events_digests: dict[Period, str] = {}
        self._settings_digests: dict[str, str] = {}  # by kind, for the kinds in use
        self.names = set(storage.list_files(self._uri))

    @property
    def days(self) -> list[int]:
        """The days that have events, in ascending order."""
        return list(self._fingerprints)

    def has_events(self, period: Period) -> bool:
        return not self._fingerprints.keys().isdisjoint(period.days)

    def format_name(self, kind: str, inputs: Period, settings_digest: str) -> str:
        """Name the aggregate that is derived from the events of the period `inputs`."""
        self._settings_digests[kind] = settings_digest
        digests = f"{self._digest_events(inputs)}_{settings_digest}"
        return f"{kind}_{inputs.first_day}_{inputs.last_day}_{digests}"

    def read_file(self, name: str) -> memoryview | None:
        """Return None if the file is missing or corrupt."""
        if name in self.names:
            with suppress(FileNotFoundError):
                data = memoryview(storage.read_bytes(self._get_uri(name)))
                content, checksum = data[:-_CHECKSUM_LENGTH], data[-_CHECKSUM_LENGTH:]
                if checksum == hash_bytes(content).encode():
                    return content
        return None

    def write_file(self, name: str, content: bytes) -> None:
        # The checksum replaces fsync. A concurrent removal may delete the temporary file.
        with (
            suppress(FileNotFoundError),
            storage.open_writer(self._get_uri(name), durable=False) as file,
        ):
            file.writelines([content, hash_bytes(content).encode()])
        self.names.add(name)

    def remove_stale_files(self) -> None:
        """Delete temporary files, and the aggregates of other events or superseded settings."""
        for name in [name for name in self.names if not self._is_current(name)]:
            storage.remove(self._get_uri(name))
            self.names.remove(name)

    def _is_current(self, name: str) -> bool:
        if not (match := _FILE_NAME.fullmatch(name)):
            return False
        kind, first_day, last_day, events_digest, settings_digest = match.groups()
        return (
            events_digest == self._digest_events(Period(int(first_day), int(last_day)))
            and self._settings_digests.get(kind, settings_digest) == settings_digest
        )

    def _digest_events(self, period: Period) -> str:
        if period not in self._events_digests:
            fingerprints = list(map(self._fingerprints.get, period.days))
            self._events_digests[period] = compute_digest(fingerprints)
        return self._events_digests[period]

    def _get_uri(self, name: str) -> str:
        return uris.join(self._uri, name)


def remove_stale_aggregates(paths: Paths, manifest: WarehouseManifest) -> None:
    """Delete every aggregate that is derived from a day whose events differ in `manifest`."""
    AggregateStore(paths, manifest).remove_stale_files()
