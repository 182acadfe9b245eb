"""What each partition of the BigQuery events table contains.

A summary is cached with its partition's modification time, so only changed days are scanned.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

import msgspec

from ...core import storage
from ...core.checksums import append_json_checksum, has_valid_json_checksum
from .dataset import Dataset

EVENTS_TABLE = "events"
# A smaller table is scanned whole, which costs less than a second query for its metadata.
MIN_ROWS_FOR_CACHE = 1_000_000


@dataclass
class PartitionSummary:
    """Identifies a partition's content: a source id covers the log's version and config hash."""

    row_counts: Counter[str] = field(default_factory=Counter)  # by source id
    checksum: int = 0  # sum of the event ids, modulo 2**64

    def add_rows(self, row_counts: dict[str, int], checksum: int) -> None:
        self.row_counts.update(row_counts)
        self.checksum = (self.checksum + checksum) % 2**64


class _CachedSummary(msgspec.Struct):
    version: str
    row_counts: dict[str, int]
    checksum: int


class _Cache(msgspec.Struct):
    summaries: dict[str, _CachedSummary]  # by day


def query_partition_summaries(
    dataset: Dataset, *, replaced_days: Collection[str] = (), update_cache: bool = False
) -> dict[str, PartitionSummary]:
    """By ISO day. `replaced_days` are scanned even if their metadata does not show a change yet."""
    # Read before the rows, so that a concurrent write invalidates the summary that it affects.
    if not (versions := _query_partition_versions(dataset)):
        return _scan_partitions(dataset)
    summaries = {
        day: PartitionSummary(Counter(cached.row_counts), cached.checksum)
        for day, cached in _read_cache(dataset.cache_uri).items()
        if cached.version == versions.get(day) and day not in replaced_days
    }
    if changed_days := {*versions, *replaced_days} - summaries.keys():
        dates = ", ".join(f"DATE '{day}'" for day in sorted(changed_days))
        summaries |= _scan_partitions(dataset, f"WHERE date IN ({dates})")
    if changed_days and update_cache:
        entries = {
            day: _CachedSummary(versions[day], dict(summary.row_counts), summary.checksum)
            for day, summary in summaries.items()
            if day in versions
        }
        content = append_json_checksum(msgspec.json.encode(_Cache(entries)))
        storage.write_bytes(dataset.cache_uri, content)
    return summaries


def _query_partition_versions(dataset: Dataset) -> dict[str, str]:
    """Return a version of each non-empty partition by ISO day, or {} to scan the whole table."""
    table = dataset.get_table(EVENTS_TABLE)
    if not table or (table.num_rows or 0) < MIN_ROWS_FOR_CACHE:
        return {}
    partitions = dataset.run_query(
        f"""SELECT partition_id, total_rows, last_modified_time
        FROM {dataset.format_table_name("INFORMATION_SCHEMA.PARTITIONS")}
        WHERE table_name = '{EVENTS_TABLE}' AND total_rows > 0"""
    ).to_pylist()
    # Another writer's rows may be in __NULL__ or __UNPARTITIONED__, and the view may be outdated.
    days = [row for row in partitions if row["partition_id"].isdigit()]
    if len(days) < len(partitions) or sum(row["total_rows"] for row in days) != table.num_rows:
        return {}
    return {
        str(date.fromisoformat(row["partition_id"])): "{total_rows} {last_modified_time}".format(
            **row
        )
        for row in days
    }


def _scan_partitions(dataset: Dataset, where_clause: str = "") -> dict[str, PartitionSummary]:
    result = dataset.run_query(
        f"""SELECT date, sourceId, COUNT(*) AS n, SUM(CAST(eventId AS NUMERIC)) AS checksum
        FROM {dataset.format_table_name(EVENTS_TABLE)} {where_clause} GROUP BY 1, 2"""
    )
    summaries: dict[str, PartitionSummary] = defaultdict(PartitionSummary)
    for row in result.to_pylist():
        summaries[str(row["date"])].add_rows({row["sourceId"]: row["n"]}, int(row["checksum"] or 0))
    return summaries


def _read_cache(uri: str) -> dict[str, _CachedSummary]:
    """Empty if the file is missing or corrupt."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        if has_valid_json_checksum(content := storage.read_bytes(uri)):
            return msgspec.json.decode(content, type=_Cache).summaries
    return {}
