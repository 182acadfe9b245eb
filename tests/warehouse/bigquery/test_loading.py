import re
from datetime import UTC, date, datetime, time

import pytest
from google.cloud.bigquery import Client, SchemaField, Table

from partrec.core.errors import DataError, SettingsError
from partrec.core.gcp.clients import CloudError
from partrec.warehouse.bigquery import dataset, partition_summaries
from tests.fakes.rest import DISCONNECT
from tests.warehouse.bigquery.warehouses import (
    EVENTS,
    MONDAY,
    TUESDAY,
    WEDNESDAY,
    SyntheticWarehouse,
    query_loaded_ids,
)

TWO_DAYS = {MONDAY: [1, 2], TUESDAY: [3]}


@pytest.fixture
def warehouse(bigquery):
    warehouse = SyntheticWarehouse()
    warehouse.publish_days(TWO_DAYS)
    return warehouse


def test_only_the_days_that_changed_are_loaded(warehouse, bigquery):
    assert warehouse.load_bigquery() == ["BigQuery: replaced 2 days"]
    assert query_loaded_ids(bigquery) == TWO_DAYS

    def load_partitions():
        bigquery.loaded_partitions.clear()
        warehouse.load_bigquery()
        return bigquery.loaded_partitions

    warehouse.publish_days({MONDAY: [1]}, source="copy", append=True, is_duplicate=True)
    assert load_partitions() == []
    assert "tables.patch" not in bigquery.calls
    warehouse.publish_days({MONDAY: [4]}, source="late", append=True)
    assert load_partitions() == ["events$20230515"]
    warehouse.publish_days({TUESDAY: [5]})  # same row count and source
    assert load_partitions() == ["events$20230516"]
    warehouse.publish_days({TUESDAY: [5]}, source="read under other settings")
    assert load_partitions() == ["events$20230516"]
    warehouse.publish_days({TUESDAY: [3]})  # the original content
    assert load_partitions() == ["events$20230516"]
    assert query_loaded_ids(bigquery) == {MONDAY: [1, 2, 4], TUESDAY: [3]}

    warehouse.publish_days({MONDAY: []})
    assert load_partitions() == []
    assert query_loaded_ids(bigquery) == {TUESDAY: [3]}


def test_a_large_table_is_scanned_only_on_the_days_that_changed(
    warehouse, bigquery, bucket, monkeypatch
):
    def list_scanned_days():
        """Load and query. Returns the days that each comparison names; [] is the whole table."""
        bigquery.jobs.clear()
        warehouse.load_bigquery()
        with warehouse.open_engine() as engine:
            engine.run_query("FROM events")
        jobs = (str(job["configuration"]) for job in bigquery.jobs.values())
        return [re.findall(r"DATE \\?'([\d-]+)", job) for job in jobs if "AS checksum" in job]

    monkeypatch.setattr(partition_summaries, "MIN_ROWS_FOR_CACHE", 1)
    assert list_scanned_days() == [[], [MONDAY, TUESDAY]]
    assert list_scanned_days() == []
    warehouse.publish_days({WEDNESDAY: [4]})
    assert list_scanned_days() == [[WEDNESDAY]]

    warehouse.publish_days({MONDAY: [1, 7]})
    bigquery.fail_requests("jobs.get", None, 400)  # so the load is left running
    with pytest.raises(CloudError):
        warehouse.load_bigquery()
    warehouse.publish_days({MONDAY: [1, 2]})
    bigquery.finish_jobs()
    assert query_loaded_ids(bigquery)[MONDAY] == [1, 7]
    assert list_scanned_days() == [[MONDAY], [MONDAY]]
    assert query_loaded_ids(bigquery) == TWO_DAYS | {WEDNESDAY: [4]}

    bucket.put("gs://parts/data/aggregates/bigquery/partitions.json", b'{"summaries":{')
    assert list_scanned_days() == [[MONDAY, TUESDAY, WEDNESDAY]]


def test_every_column_type_round_trips(bigquery):
    event = {
        "eventId": 2**63 - 1,
        "date": date(2023, 5, 15),
        "time": time(23, 59, 59, 999_999),
        "timestamp": datetime(2023, 5, 15, 23, 59, 59, 999_999, UTC),
        "searchPosition": 3,
        "geoIp_latitude": 48.14,
        "geoIp_city": "München",
        "relatedComponent_componentId": "0805",
        "relatedComponent_qualified": False,
    }
    warehouse = SyntheticWarehouse()
    # Both days' id sums overflow int64.
    warehouse.publish_days({MONDAY: [event, 2**63 - 2], TUESDAY: [-(2**63), -1]})
    warehouse.load_bigquery()
    assert bigquery.run_query(f"SELECT {', '.join(event)} FROM `acme-1.shop.components`") == [event]
    assert bigquery.run_query("SELECT * FROM `acme-1.shop.searches`") == []
    assert warehouse.load_bigquery() == []


def test_extra_columns_are_added_to_an_existing_table(warehouse, bigquery):
    warehouse.load_bigquery()
    event = {"eventId": 7, "searchId": "s", "select": "a", "Campaign": "b", "3d_view": "c"}
    warehouse.publish_days({MONDAY: [event]}, source="new", append=True)
    warehouse.publish_days(
        {MONDAY: [{"eventId": 8, "searchId": "s", "campaign": "d"}]}, append=True
    )
    warehouse.publish_days({MONDAY: [9]}, source="the last file, without them", append=True)
    assert "BigQuery lacks 3d_view" in warehouse.load_bigquery()[-1]
    rows = bigquery.run_query(
        "SELECT `select` AS s, campaign AS c FROM `acme-1.shop.searches` ORDER BY 2"
    )
    assert rows == [{"s": "a", "c": "b"}, {"s": None, "c": "d"}]


@pytest.mark.parametrize("after_handling", [False, True])
def test_transient_errors_are_retried_without_duplicate_loads(warehouse, bigquery, after_handling):
    bigquery.polls_until_done, bigquery.page_size, bigquery.empty_pages = 2, 1, True
    for operation in (
        *("datasets.get", "datasets.insert", "tables.get", "tables.insert", "tables.patch"),
        *("tables.delete", "jobs.insert", "jobs.get", "jobs.getQueryResults"),
    ):
        bigquery.fail_requests(operation, 429, 503, 403, DISCONNECT, after_handling=after_handling)
    warehouse.load_bigquery()
    warehouse.publish_days({TUESDAY: [], WEDNESDAY: [{"eventId": 4, "campaign": "x"}]})
    # The first job is the comparison query, and the second is the load.
    bigquery.fail_requests("jobs.insert", None, 503, after_handling=after_handling)
    bigquery.fail_jobs("events$", "backendError", "rateLimitExceeded")
    bigquery.fail_jobs("SELECT", "internalError")
    warehouse.load_bigquery()
    assert query_loaded_ids(bigquery) == {MONDAY: [1, 2], WEDNESDAY: [4]}
    assert sorted(bigquery.loaded_partitions) == [f"events$202305{day}" for day in (15, 16, 17)]
    assert all(job["status"]["state"] == "DONE" for job in bigquery.jobs.values())


def test_a_request_that_times_out_is_retried(warehouse, bigquery, monkeypatch):
    monkeypatch.setattr(dataset, "REQUEST_TIMEOUT_SECONDS", 0.3)
    bigquery.fail_requests("jobs.get", 400, delay=30)  # this response would fail the load
    warehouse.load_bigquery()
    assert query_loaded_ids(bigquery) == TWO_DAYS


def test_an_outage_raises_a_single_line_error(warehouse, bigquery, monkeypatch):
    monkeypatch.setattr(dataset, "RETRY_TIMEOUT_SECONDS", 0.05)
    bigquery.fail_requests("datasets.get", *[503] * 1000)
    with pytest.raises(CloudError, match=r"^Could not use the BigQuery dataset shop: 503 [^\n]*$"):
        warehouse.load_bigquery()


def test_the_next_load_completes_an_interrupted_load(warehouse, bigquery):
    bigquery.daily_load_quota = 1
    with pytest.raises(CloudError, match="Quota exceeded"):
        warehouse.load_bigquery()
    assert len(query_loaded_ids(bigquery)) == 1
    bigquery.daily_load_quota = 1_500
    assert warehouse.load_bigquery() == ["BigQuery: replaced 1 day"]
    assert query_loaded_ids(bigquery) == TWO_DAYS


@pytest.mark.parametrize("after_reading", [False, True])
def test_a_slow_load_does_not_undo_a_later_erasure(warehouse, bigquery, after_reading):
    def erase_event():
        warehouse.publish_days({MONDAY: [2]}, is_erasure=True)
        warehouse.load_bigquery()

    bigquery.interrupt_job("events$20230515", erase_event, after_reading=after_reading)
    warehouse.load_bigquery()
    assert query_loaded_ids(bigquery) == {MONDAY: [2], TUESDAY: [3]}


def test_an_orphaned_load_job_is_detected_and_reverted(warehouse, bigquery):
    warehouse.load_bigquery()
    warehouse.publish_days({MONDAY: [1, 2, 4]})
    bigquery.fail_requests("jobs.get", None, 400)  # so the load is left running
    with pytest.raises(CloudError):
        warehouse.load_bigquery()
    warehouse.publish_days({MONDAY: [5]})
    warehouse.load_bigquery()
    bigquery.finish_jobs()
    assert query_loaded_ids(bigquery)[MONDAY] == [1, 2, 4]

    with warehouse.open_engine() as engine, pytest.raises(DataError, match="BigQuery differs"):
        engine.run_query("FROM events")
    warehouse.load_bigquery()
    assert query_loaded_ids(bigquery)[MONDAY] == [5]


def test_deleted_partitions_tables_and_views_are_restored(warehouse, bigquery):
    warehouse.load_bigquery()
    for name in ("events$20230516", "events", "searches"):
        Client("acme-1").delete_table(f"shop.{name}")
        warehouse.load_bigquery()
        assert query_loaded_ids(bigquery) == TWO_DAYS
    assert "acme-1.shop.searches" in bigquery.tables


def test_a_repeatedly_deleted_partition_is_reported(warehouse, bigquery):
    for _ in range(10):
        bigquery.interrupt_job(
            "COUNT(*)", lambda: Client("acme-1").delete_table("shop.events$20230515")
        )
    with pytest.raises(DataError, match=f"still differs from the warehouse on {MONDAY};"):
        warehouse.load_bigquery()


def test_tables_of_other_owners_are_not_modified(warehouse, bigquery):
    warehouse.load_bigquery()
    other_warehouse = SyntheticWarehouse("gs://parts/other")
    other_warehouse.publish_days({MONDAY: [9]})
    with pytest.raises(SettingsError, match="shop.events was not created from this paths.data"):
        other_warehouse.load_bigquery()
    assert query_loaded_ids(bigquery) == TWO_DAYS

    client = Client("acme-1")
    client.delete_table("shop.searches")
    client.create_table(Table("acme-1.shop.searches", [SchemaField("foreign", "STRING")]))
    with pytest.raises(SettingsError, match="shop.searches was not created"):
        warehouse.load_bigquery()


def test_jobs_run_in_the_dataset_location(bucket, bigquery):
    bigquery.add_dataset("acme-1.shop", location="EU")
    warehouse = SyntheticWarehouse(bucket.add_bucket("near", location="EUROPE-WEST1"))
    warehouse.publish_days(TWO_DAYS)
    warehouse.load_bigquery()
    assert len(bigquery.run_query(f"SELECT eventId FROM {EVENTS}")) == 3


def test_a_bucket_in_another_location_is_reported(warehouse, bigquery):
    bigquery.add_dataset("acme-1.shop", location="EU")
    with pytest.raises(CloudError, match="different locations"):
        warehouse.load_bigquery()


def test_a_permission_error_is_not_retried(warehouse, bigquery):
    bigquery.denied_operations = {"jobs.insert"}
    with pytest.raises(CloudError, match="Access Denied"):
        warehouse.load_bigquery()
    assert bigquery.calls.count("jobs.insert") == 1


def test_a_query_reads_one_consistent_version_or_fails(warehouse, bigquery):
    warehouse.load_bigquery()

    def load_next_day():
        warehouse.publish_days({WEDNESDAY: [4]})
        warehouse.load_bigquery()

    with warehouse.open_engine() as engine:
        assert len(engine.run_query("FROM events")) == 3
        bigquery.interrupt_job("from_events", load_next_day)
        with pytest.raises(DataError, match="changed during the query"):
            engine.run_query("FROM events")
        with pytest.raises(DataError, match=f"differs from warehouse version 1 on {WEDNESDAY}"):
            engine.create_view("all_events", "FROM events")


def test_abandoned_exports_are_deleted_and_recent_ones_retained(warehouse, bucket):
    warehouse.load_bigquery()
    recent_uri = f"gs://parts/data/exports/{datetime.now(UTC).date()}-running/0.parquet"
    bucket.put(recent_uri, b"")
    bucket.put("gs://parts/data/exports/2023-01-01-killed/0.parquet", b"")
    with warehouse.open_engine() as engine:
        engine.create_view("all_events", "FROM events")
    assert list(bucket.read_objects("gs://parts/data/exports")) == [recent_uri]
