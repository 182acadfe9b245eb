"""A warehouse in the fake bucket, written directly, which is much faster than loading logs."""

from datetime import UTC, date, datetime

import pyarrow as pa

from partrec.core.events import DERIVED_FIELDS, EVENT_FIELDS, VISITOR_FLAGS
from partrec.core.gcp.clients import GcpSettings
from partrec.core.settings import Paths
from partrec.ingest.loading.partitions import create_shard_path
from partrec.warehouse.bigquery.loading import load_bigquery
from partrec.warehouse.bigquery.settings import BigQuerySettings
from partrec.warehouse.engines import open_engine
from partrec.warehouse.shards import write_shard
from partrec.warehouse.store import Warehouse

EVENTS = "`acme-1.shop.events`"
MONDAY, TUESDAY, WEDNESDAY = "2023-05-15", "2023-05-16", "2023-05-17"


class SyntheticWarehouse:
    gcp, bigquery = GcpSettings("acme-1"), BigQuerySettings("shop")

    def __init__(self, data_uri="gs://parts/data"):
        self.paths = Paths(data=data_uri)
        self.warehouse = Warehouse(self.paths.warehouse)

    def publish_days(
        self,
        days,
        *,
        source="log",
        append=False,
        is_duplicate=False,
        is_erasure=False,
        is_privacy_update=False,
    ):
        """Replace or `append` to `days`, which maps each day to event ids or event dicts."""
        manifest = self.warehouse.read_manifest()
        manifest.shards = [shard for shard in manifest.shards if append or shard.day not in days]
        for day, events in days.items():
            rows = [row if isinstance(row, dict) else {"eventId": row} for row in events]
            extra_columns = sorted(
                {name for row in rows for name in row} - {*EVENT_FIELDS, *DERIVED_FIELDS}
            )
            manifest.extra_columns = sorted({*manifest.extra_columns, *extra_columns})
            if rows:
                path = create_shard_path(day, manifest.version + 1, is_duplicate)
                batch = _create_batch(day, rows, source, extra_columns)
                manifest.shards.append(
                    write_shard(batch, self.warehouse.uri, path, is_duplicate=is_duplicate)
                )
        if is_privacy_update:
            manifest.mark_purged()
            manifest.rewritten_version = manifest.version + 1
        self.warehouse.publish_manifest(manifest, keep_previous=not is_erasure)

    def load_bigquery(self, min_visitors=2):
        return load_bigquery(self.paths, self.gcp, self.bigquery, min_visitors)

    def open_engine(self, bigquery=None):
        manifest = self.warehouse.read_manifest()
        return open_engine(self.paths, self.gcp, bigquery or self.bigquery, manifest)


def query_loaded_ids(bigquery):
    days = {}
    for row in bigquery.run_query(f"SELECT date, eventId FROM {EVENTS} ORDER BY eventId"):
        days.setdefault(str(row["date"]), []).append(row["eventId"])
    return days


def _create_batch(day, rows, source, extra_columns):
    midnight = datetime.fromisoformat(day).replace(tzinfo=UTC)
    defaults = {"date": date.fromisoformat(day), "timestamp": midnight, "sourceId": source}
    defaults |= dict.fromkeys(VISITOR_FLAGS, False)
    fields = EVENT_FIELDS | dict.fromkeys(extra_columns, pa.string()) | DERIVED_FIELDS
    columns = {
        name: pa.array([(defaults | row).get(name) for row in rows], data_type)
        for name, data_type in fields.items()
    }
    return pa.RecordBatch.from_pydict(
        columns | {"sourceId": columns["sourceId"].dictionary_encode()}
    )
