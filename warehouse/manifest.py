"""The warehouse manifest: the files of one version, and the logs that they were loaded from.

`rename` maps attribute names to the stored JSON field names.
"""

from collections import Counter
from collections.abc import Iterable

import msgspec

from ..core.digest import compute_digest

FORMAT = 2


class Shard(
    msgspec.Struct,
    frozen=True,
    omit_defaults=True,
    rename={"is_duplicate": "spare", "row_counts": "rows"},
):
    """A Parquet file of one day's events."""

    path: str
    day: str
    row_counts: dict[str, int]  # by source id
    checksum: int  # the sum of its event ids
    # Queries exclude duplicates. One is promoted if the log with the first copy is replaced.
    is_duplicate: bool = False
    schema_hash: str = ""  # of its column names, in order; empty in format 1
    content_hash: str = ""  # of the file's bytes; empty in format 1

    @property
    def row_count(self) -> int:
        return sum(self.row_counts.values())


class LogFile(
    msgspec.Struct,
    omit_defaults=True,
    rename={
        "config_hash": "recipe",
        "read_count": "read",
        "rejected_count": "rejected",
        "erased_count": "erased",
        "superseded_count": "superseded",
        "replaced_count": "replaced",
        "expired_count": "expired",
        "lost_count": "lost",
        "pseudonymized_columns": "pseudonymized",
        "day_counts": "days",
        "time_range": "span",
        "mistyped_counts": "mistyped",
        "unknown_fields": "unknown",
        "rejects_path": "rejects",
        "quarantine_reason": "held",
        "needs_retry": "retry",
        "presence_counts": "present",
    },
):
    """Metadata and row counters of one version of a log."""

    name: str
    server: str
    path_id: str
    signature: str
    config_hash: str  # of the settings and the event fields that it was read with
    read_count: int = 0
    rejected_count: int = 0
    erased_count: int = 0
    superseded_count: int = 0  # rows removed because another log or version has the event
    replaced_count: int = 0  # rows removed because a later version corrected the event
    expired_count: int = 0  # rows removed under retention.event_days
    lost_count: int = 0  # rows of discarded corrupt files
    privacy_hash: str = ""  # of the privacy settings and rules that its stored rows satisfy
    pseudonymized_columns: list[str] | None = None  # None in format 1
    day_counts: dict[str, int] = {}  # events by ISO day
    time_range: tuple[int, int] | None = None  # min and max timestamp, in microseconds
    mistyped_counts: dict[str, int] = {}  # by field: values stored as null
    unknown_fields: list[str] = []  # fields that were not stored
    rejects_path: str = ""  # the Parquet file that lists its rejected records
    quarantine_reason: str = ""  # why no row was loaded, with a hint; empty if it was loaded
    needs_retry: bool = False  # every run that finds this version reads it again
    is_truncated: bool = False  # its compressed stream ends prematurely
    reread_at: int = 0  # Unix seconds at which a record rejected as future-dated becomes valid
    # Set only while quarantined: the digest of the schema file, and non-null row counts by field.
    schema_digest: str = ""
    presence_counts: dict[str, int] = {}

    @property
    def event_count(self) -> int:
        return sum(self.day_counts.values())


class ErasedIds(msgspec.Struct, frozen=True, omit_defaults=True, rename={"linked_ids": "traces"}):
    """Hashes of the pseudonyms of erased people."""

    identities: frozenset[int] = frozenset()  # user ids and e-mail addresses
    linked_ids: frozenset[int] = frozenset()  # session ids and e-mail addresses; see Tombstones


class StoredCatalogue(msgspec.Struct, frozen=True):
    path: str
    signature: str  # of the user's file and of the settings that it was read with
    # The fields of a CatalogueProfile. Empty in format 1.
    column_digests: dict[str, str] = {}
    present_counts: dict[str, int] = {}


class ManifestHeader(
    msgspec.Struct, rename={"statistics_paths": "statistics", "erased_ids": "erased"}
):
    """The part of a manifest whose size does not depend on the number of logs or days."""

    format: int = FORMAT
    version: int = 0
    key_fingerprint: str = ""
    pseudonym_sample: str = ""  # pseudonym of a fixed text; detects incompatible de-identifiers
    extra_columns: list[str] = []
    catalogue: StoredCatalogue | None = None
    withdrawn_parts_path: str = ""  # the parts that only earlier catalogues listed
    statistics_paths: list[str] = []  # of the latest loads, oldest first
    erased_ids: ErasedIds = ErasedIds()
    tombstone_digest: str = ""  # of the tombstones that were last applied to the shards
    statistics_first_days: dict[str, str] = {}  # by path: the earliest day that the file describes
    content_hashes: dict[str, str] = {}  # by path, for the files that the header references
    purged_version: int = 0  # the latest version to remove data for privacy or retention
    rewritten_version: int = 0  # the latest version to change stored values under the same ids


class WarehouseManifest(ManifestHeader):
    files: dict[str, LogFile] = {}  # by source id, oldest first
    shards: list[Shard] = []
    rejects_hashes: dict[str, str] = {}  # content hashes by path
    # By path: the result of `storage.list_file_signatures` when the file was last found valid.
    file_signatures: dict[str, str] = {}
    # Days for which the next load must select first copies and compute visitor flags again.
    pending_days: list[str] = []

    def list_paths(self) -> set[str]:
        """Return the relative paths of all files that this version references."""
        return {
            *(shard.path for shard in self.shards),
            *self.list_rejects_paths(),
            *self.statistics_paths,
            *([self.catalogue.path] if self.catalogue else []),
            *([self.withdrawn_parts_path] if self.withdrawn_parts_path else []),
        }

    def list_rejects_paths(self) -> set[str]:
        return {file.rejects_path for file in self.files.values() if file.rejects_path}

    def get_content_hashes(self) -> dict[str, str]:
        """Return the recorded content hashes by path."""
        shard_hashes = {s.path: s.content_hash for s in self.shards if s.content_hash}
        return self.content_hashes | self.rejects_hashes | shard_hashes

    def set_content_hashes(self, hashes: dict[str, str]) -> None:
        """Record `hashes`, by path, for the files that this version references."""
        self.shards = [
            msgspec.structs.replace(shard, content_hash=hashes.get(shard.path, ""))
            for shard in self.shards
        ]
        rejects_paths = self.list_rejects_paths()
        other_paths = self.list_paths() - rejects_paths - {shard.path for shard in self.shards}
        self.rejects_hashes, self.content_hashes = (
            {path: hashes[path] for path in sorted(paths & hashes.keys())}
            for paths in (rejects_paths, other_paths)
        )

    def add_pending_days(self, days: Iterable[str]) -> None:
        self.pending_days = sorted({*self.pending_days, *days})

    def mark_purged(self) -> None:
        """Make the next `publish_manifest` delete the files of all previous versions."""
        self.purged_version = self.version + 1

    def has_mixed_columns(self) -> bool:
        """Whether some shards may lack a column that others have."""
        config_hashes = {file.config_hash for file in self.files.values()}
        schema_hashes = {shard.schema_hash for shard in self.shards}
        return bool(self.extra_columns) or len(config_hashes) > 1 or len(schema_hashes) > 1

    def compute_events_fingerprint(self) -> str:
        """Hash the set of events, independently of how it is split into shards."""
        checksum = sum(shard.checksum for shard in self.shards if not shard.is_duplicate)
        privacy_hashes = sorted({file.privacy_hash for file in self.files.values()})
        return compute_digest(checksum % 2**64, self.extra_columns, privacy_hashes)

    def count_rows_by_source(self, *, is_duplicate: bool) -> Counter[str]:
        counts: Counter[str] = Counter()
        for shard in self.shards:
            if shard.is_duplicate == is_duplicate:
                counts.update(shard.row_counts)
        return counts


def count_events_by_day(manifest: WarehouseManifest) -> Counter[str]:
    """Count the events, excluding duplicates, by ISO day."""
    counts: Counter[str] = Counter()
    for shard in manifest.shards:
        if not shard.is_duplicate:
            counts[shard.day] += shard.row_count
    return counts


def compute_day_fingerprints(manifest: WarehouseManifest) -> dict[str, str]:
    """By ISO day, ascending: a digest that changes whenever that day's stored events do."""
    paths_by_day: dict[str, list[str]] = {}
    for shard in manifest.shards:
        if not shard.is_duplicate:
            paths_by_day.setdefault(shard.day, []).append(shard.path)  # a file never changes
    return {day: compute_digest(sorted(paths)) for day, paths in sorted(paths_by_day.items())}
