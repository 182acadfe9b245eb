import subprocess
import sys

import pytest

from partrec.warehouse.bigquery.settings import BigQuerySettings
from partrec.warehouse.engines import run_query
from tests.warehouse.bigquery.warehouses import MONDAY, TUESDAY, SyntheticWarehouse


def query_totals(warehouse):
    sql = "SELECT sum(eventId) AS id_sum, count(campaign) AS campaign_count FROM events"
    return run_query(warehouse.paths, warehouse.gcp, BigQuerySettings(), sql).to_pylist()


@pytest.mark.parametrize("directory", ["data", "our data [1] #?*%20"])
def test_duckdb_reads_only_the_latest_version_from_a_bucket(bucket, directory):
    warehouse = SyntheticWarehouse(f"{bucket.uri}/{directory}")
    warehouse.publish_days({MONDAY: [1, 2], TUESDAY: [100]})
    warehouse.publish_days({TUESDAY: [{"eventId": 4, "campaign": "spring"}]})
    assert query_totals(warehouse) == [{"id_sum": 7, "campaign_count": 1}]


@pytest.mark.parametrize("operation", ["get", "download"])
def test_storage_error_propagates_through_duckdb_unchanged(bucket, operation):
    warehouse = SyntheticWarehouse()
    warehouse.publish_days({MONDAY: [{"eventId": 4, "campaign": "spring"}]})
    bucket.fail_requests(operation, 403, match="/events/")
    with pytest.raises(PermissionError, match="access to gs://parts was denied$"):
        query_totals(warehouse)


SLOW_CLOSE_SCRIPT = """
import io, threading, time
import pyarrow as pa, pyarrow.parquet as pq
from partrec.core import storage
from partrec.core.tabular.sql import build_parquet_scan, open_duckdb
from partrec.warehouse.duckdb_filesystem import RemoteFileSystem

class File(io.BytesIO):
    def close(self):
        time.sleep(0.02 * (threading.get_ident() != threading.main_thread().ident))

with storage.open_writer(uri := "memory://a.parquet") as file:
    pq.write_table(pa.table({"a": range(200_000)}), file, 10_000)
content = storage.read_bytes(uri)
storage.open_reader = lambda _: File(content)
for _ in range(30):
    with open_duckdb(threads="4") as connection:
        connection.register_filesystem(RemoteFileSystem("memory"))
        connection.execute(f"SELECT sum(a) FROM {build_parquet_scan([uri] * 3)}").fetchall()
"""


def test_a_session_ends_while_a_worker_is_still_closing_a_file():
    """Runs in a subprocess, because a deadlock would hold the GIL."""
    assert subprocess.run([sys.executable, "-c", SLOW_CLOSE_SCRIPT], timeout=60).returncode == 0
