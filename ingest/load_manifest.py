"""The manifest that the ingestion steps pass on: the files of one load, and their counters."""

from collections import Counter

import msgspec

from ..core import storage, uris
from ..warehouse.manifest import LogFile, Shard

_FILE_NAME = "delivery.json"
_MAX_UNKNOWN_FIELDS = 50


class LoadManifest(
    msgspec.Struct,
    rename={
        "truncated_sources": "cut",
        "withdrawn_sources": "withdrawn",
        "moved_sources": "moved",
        "erased_id_count": "erased",
        "staging_directory": "staging",
        "staged_row_counts": "staged",
    },
):
    """The files that one run reads. Contains no personal data."""

    key_fingerprint: str
    pseudonym_sample: str = ""  # the de-identifier's pseudonym of SAMPLE_TEXT
    files: dict[str, LogFile] = {}  # by source id
    reject_lines: dict[str, dict[str, list[int]]] = {}  # by source id, then reason
    truncated_sources: list[str] = []  # whose compressed stream ends prematurely
    withdrawn_sources: list[str] = []  # quarantined, and no longer under paths.logs
    moved_sources: list[str] = []  # no longer under paths.logs; a new file has their signature
    corrupt_paths: list[str] = []  # in the warehouse; `files` has the logs that remain of them
    has_new_settings: bool = False  # no loaded log was read under the settings of `files`
    # The state of the warehouse when the logs were read, to detect a concurrent change.
    predecessors: list[str] = []  # sources with the same paths as `files`
    erased_id_count: int = 0
    staging_directory: str = ""  # of raw batches, under paths.staging; Deidentify deletes it
    staged_row_counts: dict[str, int] = {}  # by file name in `staging_directory`
    shards: list[Shard] = []  # of de-identified events, relative to the artifact
    extra_columns: list[str] = []
    unlisted_columns: list[str] = []  # whose values are excluded from the statistics

    @classmethod
    def read(cls, artifact_uri: str) -> "LoadManifest":
        return storage.read_json(uris.join(artifact_uri, _FILE_NAME), cls)

    def write(self, artifact_uri: str) -> None:
        storage.write_bytes(uris.join(artifact_uri, _FILE_NAME), msgspec.json.encode(self))

    def add_counters(self, counters_by_source: dict[str, "FileCounters"]) -> None:
        for source, counters in counters_by_source.items():
            file = self.files[source]
            file.read_count += counters.read_count
            file.rejected_count += len(counters.rejects)
            file.quarantine_reason = file.quarantine_reason or counters.quarantine_reason
            if timestamps := [*(file.time_range or ()), *counters.time_range]:
                file.time_range = min(timestamps), max(timestamps)
            file.needs_retry |= counters.needs_retry
            file.reread_at = min(filter(None, [file.reread_at, counters.reread_at]), default=0)
            if counters.is_truncated:
                file.is_truncated = True
                self.truncated_sources.append(source)
            mistyped_counts = Counter(file.mistyped_counts) + counters.mistyped_counts
            file.mistyped_counts = dict(sorted(mistyped_counts.items()))
            unknown_fields = sorted({*file.unknown_fields, *counters.unknown_fields})
            file.unknown_fields = unknown_fields[:_MAX_UNKNOWN_FIELDS]
            for line, reason in counters.rejects:
                self.reject_lines.setdefault(source, {}).setdefault(reason, []).append(line)


class FileCounters(msgspec.Struct):
    """The counters of one file in one batch."""

    read_count: int = 0
    rejects: list[tuple[int, str]] = []  # line number and reason
    mistyped_counts: Counter[str] = msgspec.field(default_factory=Counter)
    unknown_fields: set[str] = set()
    quarantine_reason: str = ""  # empty unless the entire file must be quarantined
    needs_retry: bool = False
    is_truncated: bool = False
    time_range: tuple[int, ...] = ()  # minimum and maximum, in Unix microseconds
    reread_at: int = 0  # Unix seconds at which the earliest future-dated record becomes valid
    has_content: bool = False  # whether an event has a field besides its date and time
    matched_keys: set[str] = set()  # the normalized keys that filled a column in this batch
    suggested_records_key: str = ""
    # Indices into `list_file_id_candidates` of the file's path. Counters are serialized, so they
    # must not contain the ids themselves.
    path_id_indices: set[int] = set()
