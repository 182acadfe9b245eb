"""Synchronization of the BigQuery events table with the latest warehouse version.

Each partition is compared with the manifest and replaced if it differs, so an interrupted sync
is safe to repeat. A privacy update changes values but not event ids, which the comparison cannot
detect. It therefore replaces every partition, and a table label records its completion.
"""

import logging
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from ...core.errors import DataError
from ...core.gcp.clients import import_optional
from ...core.report import format_count, format_list
from ..integrity import verify_files
from ..manifest import ManifestHeader, WarehouseManifest
from ..store import ConcurrentWriteError, Warehouse
from ..views import get_event_fields
from .dataset import Dataset
from .partition_summaries import EVENTS_TABLE, PartitionSummary, query_partition_summaries

log = logging.getLogger(__name__)

_BIGQUERY_TYPES = {
    pa.string(): "STRING",
    pa.int64(): "INTEGER",
    pa.float64(): "FLOAT",
    pa.bool_(): "BOOLEAN",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us", "UTC"): "TIMESTAMP",
}
_COLUMN_NAME = re.compile(r"[A-Za-z]\w{0,299}")
_MAX_CONCURRENT_LOADS = 8  # BigQuery's limit is 50 partition updates per table in 10 seconds
_MAX_COMPARISONS = 4
_REWRITE_LABEL = "partrec_rewritten_version"


def list_storable_columns(manifest: ManifestHeader) -> list[str]:
    """Return the `extra_columns` of `manifest` whose names BigQuery accepts."""
    return [name for name in manifest.extra_columns if _COLUMN_NAME.fullmatch(name)]


def get_loaded_fields(manifest: ManifestHeader) -> dict[str, pa.DataType]:
    return get_event_fields(WarehouseManifest(extra_columns=list_storable_columns(manifest)))


def find_stale_days(loaded: dict[str, PartitionSummary], manifest: WarehouseManifest) -> list[str]:
    expected: dict[str, PartitionSummary] = defaultdict(PartitionSummary)
    for shard in manifest.shards:
        if not shard.is_duplicate:
            expected[shard.day].add_rows(shard.row_counts, shard.checksum)
    return sorted(day for day in {*loaded, *expected} if loaded.get(day) != expected.get(day))


def is_rewrite_pending(table: Any, manifest: WarehouseManifest) -> bool:
    """Whether `table` may contain values from before the latest privacy update."""
    return _get_rewritten_version(table) < manifest.rewritten_version


def define_events_table(dataset: Dataset, manifest: ManifestHeader) -> None:
    columns = {
        name: _BIGQUERY_TYPES[data_type] for name, data_type in get_loaded_fields(manifest).items()
    }
    dataset.define_table(EVENTS_TABLE, columns, day_column="date")


def sync_partitions(dataset: Dataset, warehouse: Warehouse) -> set[str]:
    """Replace partitions until BigQuery matches the latest manifest. Returns the replaced days."""
    replaced_days = _apply_rewrite(dataset, warehouse)
    outdated_days: list[str] = []
    for remaining_attempts in reversed(range(_MAX_COMPARISONS)):
        # BigQuery is read first, so a concurrent run's newer partitions never appear stale.
        loaded = query_partition_summaries(dataset, replaced_days=replaced_days, update_cache=True)
        manifest = warehouse.read_manifest()
        stale_days = sorted({*find_stale_days(loaded, manifest), *outdated_days})
        if not stale_days:
            return replaced_days
        if remaining_attempts:
            _replace_partitions(dataset, warehouse, manifest, stale_days)
            replaced_days.update(stale_days)
            # These load jobs may have committed after those of a concurrent privacy update.
            is_rewritten = warehouse.read_header().rewritten_version != manifest.rewritten_version
            outdated_days = stale_days if is_rewritten else []
    raise DataError(
        f"BigQuery still differs from the warehouse on {format_list(stale_days)}; make sure that "
        f"the partitions of {dataset.name}.{EVENTS_TABLE} do not expire and that it has no other "
        "writer."
    )


def _apply_rewrite(dataset: Dataset, warehouse: Warehouse) -> set[str]:
    """Replace all partitions until the label equals `rewritten_version`. Returns their days.

    A higher label is also outdated: a rebuilt or restored warehouse reuses version numbers.
    """
    replaced_days: set[str] = set()
    while True:
        table, header = dataset.get_table(EVENTS_TABLE), warehouse.read_header()
        if _get_rewritten_version(table) == header.rewritten_version:
            return replaced_days
        manifest = warehouse.read_manifest()
        days = sorted(query_partition_summaries(dataset))
        if _replace_partitions(dataset, warehouse, manifest, days):
            dataset.set_label(EVENTS_TABLE, _REWRITE_LABEL, str(manifest.rewritten_version))
            replaced_days.update(days)


def _get_rewritten_version(table: Any) -> int:
    return int(table.labels.get(_REWRITE_LABEL, 0))


def _replace_partitions(
    dataset: Dataset, warehouse: Warehouse, manifest: WarehouseManifest, days: list[str]
) -> bool:
    """Returns False if a later version deleted the files first."""
    log.info("loading %s into BigQuery", format_count(len(days), "day"))
    define_events_table(dataset, manifest)
    table = dataset.get_table(EVENTS_TABLE)
    selected_days = set(days)
    shards = [s for s in manifest.shards if not s.is_duplicate and s.day in selected_days]
    uris_by_day = defaultdict(list)
    for shard in shards:
        uris_by_day[shard.day].append(warehouse.get_uri(shard.path))
    try:
        verify_files(warehouse, manifest, [shard.path for shard in shards])
        with ThreadPoolExecutor(_MAX_CONCURRENT_LOADS) as executor:
            list(
                executor.map(
                    lambda day: dataset.replace_partition(table, day, uris_by_day[day]), days
                )
            )
    except (import_optional("google.api_core.exceptions").NotFound, ConcurrentWriteError):
        # A later version may have deleted these files; the next iteration loads that version.
        if warehouse.read_header().version == manifest.version:
            raise
        return False
    return True
