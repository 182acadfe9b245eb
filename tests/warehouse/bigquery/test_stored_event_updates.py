"""Migration, privacy updates, retention and checksums, with BigQuery as the warehouse."""

import json
import tarfile
from pathlib import Path

import pytest

from partrec.core import storage
from partrec.core.events import DERIVED_FIELDS, EVENT_FIELDS, VISITOR_FLAGS
from partrec.warehouse.bigquery.dataset import open_dataset
from partrec.warehouse.bigquery.partition_summaries import EVENTS_TABLE
from partrec.warehouse.integrity import CorruptFileError
from partrec.warehouse.store import Warehouse
from tests.fakes.bigquery import ARROW_TYPES
from tests.ingest.test_stored_event_updates import format_day
from tests.pipeline.buckets import BucketWorkspace
from tests.warehouse.bigquery.warehouses import EVENTS, MONDAY, SyntheticWarehouse
from tests.workspaces import make_events

DATASET = '[gcp]\nproject = "acme-1"\n[bigquery]\ndataset = "shop"\n'


@pytest.fixture
def site(tmp_path, bucket, bigquery):
    site = BucketWorkspace(tmp_path / "site", bucket)
    site.write_settings(DATASET)
    return site


def list_loaded_values(bigquery, column):
    return [row[column] for row in bigquery.run_query(f"SELECT DISTINCT {column} FROM {EVENTS}")]


def load_format_1_table(settings):
    type_names = {data_type: name for name, data_type in ARROW_TYPES.items()}
    columns = {
        name: type_names[data_type]
        for name, data_type in (EVENT_FIELDS | DERIVED_FIELDS).items()
        if name not in ("sourceLine", *VISITOR_FLAGS)
    }
    warehouse = Warehouse(settings.paths.warehouse)
    with open_dataset(settings.paths, settings.gcp, settings.bigquery) as dataset:
        dataset.create_dataset(settings.gcp.region)
        dataset.define_table(EVENTS_TABLE, columns, day_column="date")
        for shard in warehouse.read_manifest().shards:
            dataset.replace_partition(
                dataset.get_table(EVENTS_TABLE), shard.day, [warehouse.get_uri(shard.path)]
            )


def test_format_1_table_is_readable_and_then_migrated(site, bucket, bigquery, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "stored/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path / "archive")
    bucket.put_directory(tmp_path / "archive/site/data/warehouse", "gs://parts/data/warehouse")
    bucket.put("gs://parts/restricted/key", (tmp_path / "archive/site/restricted/key").read_bytes())
    (tmp_path / "archive/site/catalogue.csv").rename(site.directory / "catalogue.csv")
    load_format_1_table(site.settings)
    event_count = site.count_rows("events WHERE NOT isRobot")
    assert bigquery.run_query(f"SELECT COUNT(*) AS n FROM {EVENTS}") == [{"n": event_count}]

    assert "BigQuery: replaced 3 days" in site.load_logs()
    assert None not in list_loaded_values(bigquery, "isRobot")
    sql = "SELECT * FROM events ORDER BY eventId"
    rows = site.run_query(sql)
    assert rows == json.loads(site.check_output("query", sql, "--json", "--local"))
    assert len(rows) == event_count
    assert "BigQuery" not in site.load_logs()


def test_privacy_update_reaches_bigquery_after_a_failed_load(site, bucket, bigquery):
    site.write_settings(f'{DATASET}[privacy]\nkeep = ["company"]')
    site.write_log("a.json", make_events(10, company="Orbital Widgets"))
    site.load_logs()
    site.write_log("a.json", [])
    site.write_settings(f'{DATASET}[privacy]\npseudonymize = ["company"]')
    bigquery.denied_operations = {"jobs.insert"}
    site.load_logs_expecting_error()
    bigquery.denied_operations = set()
    assert "BigQuery differs" in site.run_command("query", "SELECT company FROM events").err
    site.load_logs()
    assert list_loaded_values(bigquery, "company") == [site.key.pseudonymize("Orbital Widgets")]


def test_expired_days_are_deleted_from_bigquery(site, bigquery):
    site.write_log("a.json", make_events(5, format_day(9)) + make_events(5, format_day(1)))
    site.load_logs()
    site.write_settings(f"{DATASET}[retention]\nevent_days = 7")
    site.load_logs()
    assert list(map(str, list_loaded_values(bigquery, "date"))) == [format_day(1)]


def test_corrupt_object_is_not_loaded(bucket, bigquery):
    warehouse = SyntheticWarehouse()
    warehouse.publish_days({MONDAY: [1, 2]})
    [(uri, content)] = bucket.read_objects("gs://parts/data/warehouse/events").items()
    bucket.put(uri, content[:50] + bytes([content[50] ^ 1]) + content[51:])
    with pytest.raises(CorruptFileError, match=uri):
        warehouse.load_bigquery()
    bucket.put(uri, content)
    assert warehouse.load_bigquery() == ["BigQuery: replaced 1 day"]


def publish_company(warehouse, company, **options):
    """Publish one event, whose id does not depend on `company`."""
    warehouse.publish_days({MONDAY: [{"eventId": 1, "company": company}]}, **options)


def test_privacy_update_reaches_bigquery_after_a_warehouse_rebuild(bucket, bigquery):
    warehouse = SyntheticWarehouse()
    for source in ("original", "rebuilt"):  # the rebuilt warehouse repeats the version numbers
        storage.remove(warehouse.paths.warehouse)
        publish_company(warehouse, "clear", source=source)
        warehouse.load_bigquery()
        assert list_loaded_values(bigquery, "company") == ["clear"]
        publish_company(warehouse, "pseudonym", source=source, is_privacy_update=True)
        warehouse.load_bigquery()
        assert list_loaded_values(bigquery, "company") == ["pseudonym"]


def test_slow_load_does_not_undo_a_later_privacy_update(bucket, bigquery):
    def apply_privacy_update():
        publish_company(warehouse, "pseudonym", is_privacy_update=True)
        warehouse.load_bigquery()

    warehouse = SyntheticWarehouse()
    publish_company(warehouse, "clear")
    bigquery.interrupt_job("events$20230515", apply_privacy_update)
    warehouse.load_bigquery()
    assert list_loaded_values(bigquery, "company") == ["pseudonym"]
