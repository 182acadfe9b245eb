"""Reads selected days of one warehouse version, and stores what is derived from them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ...core.gcp.clients import GcpSettings
from ...core.settings import Paths
from ...warehouse.bigquery.settings import BigQuerySettings
from ...warehouse.engines import Engine, open_engine
from ...warehouse.manifest import WarehouseManifest, count_events_by_day
from ...warehouse.store import Warehouse
from .aggregate_store import AggregateStore, remove_stale_aggregates


@dataclass(frozen=True)
class EventSource:
    paths: Paths
    gcp: GcpSettings
    bigquery: BigQuerySettings
    manifest: WarehouseManifest
    store: AggregateStore

    def open_engine(self, days: Collection[int]) -> AbstractContextManager[Engine]:
        """Open an engine whose `events` include `days`. Queries must still select them."""
        manifest = self.manifest
        if not self.bigquery.dataset:  # BigQuery's one table is verified against all shards
            iso_days = set(map(format_day, days))
            manifest = replace(manifest, shards=[x for x in manifest.shards if x.day in iso_days])
        return open_engine(self.paths, self.gcp, self.bigquery, manifest)

    def batch_days(self, days: Sequence[int], max_event_count: int) -> Iterator[list[int]]:
        """Split `days` into batches of at most `max_event_count` events, or of one day."""
        event_counts = count_events_by_day(self.manifest)
        batch: list[int] = []
        total = 0
        for day in days:
            if batch and total + event_counts[format_day(day)] > max_event_count:
                yield batch
                batch, total = [], 0
            batch.append(day)
            total += event_counts[format_day(day)]
        if batch:
            yield batch


@contextmanager
def open_event_source(
    paths: Paths, gcp: GcpSettings, bigquery: BigQuerySettings, manifest: WarehouseManifest
) -> Iterator[EventSource]:
    """On exit, deletes the stale aggregates, including those of events erased meanwhile."""
    store = AggregateStore(paths, manifest)
    try:
        yield EventSource(paths, gcp, bigquery, manifest, store)
    finally:
        latest = Warehouse(paths.warehouse).read_manifest()
        if latest.version == manifest.version:
            store.remove_stale_files()
        else:
            remove_stale_aggregates(paths, latest)


def format_day(day: int) -> str:
    return date.fromordinal(day).isoformat()


def format_day_condition(days: Collection[int]) -> str:
    dates = ", ".join(f"DATE '{format_day(day)}'" for day in days)
    return f"date IN ({dates})"


def select_day(table: pa.Table, day: int) -> pa.Table:
    return table.filter(pc.equal(table["date"], pa.scalar(date.fromordinal(day), pa.date32())))
