"""CLI commands on a workspace with logs in a bucket and BigQuery as the warehouse."""

import json
import re
import sys
from collections import defaultdict
from urllib.parse import parse_qsl, urlsplit

import pyarrow.parquet as pq
import pytest

from partrec.analytics.dashboard.aggregate_store import get_aggregates_uri
from partrec.analytics.dashboard.paths import get_trends_uri
from partrec.components.steps import STEPS
from partrec.components.transform import transform
from partrec.core import storage
from partrec.samples.generate import generate
from partrec.warehouse.store import Snapshot, Warehouse
from tests.pipeline.buckets import BucketWorkspace
from tests.warehouse.bigquery.warehouses import EVENTS, MONDAY, TUESDAY
from tests.workspaces import make_event, make_events

PROJECT = '[gcp]\nproject = "acme-1"\n'
DATASET = f'{PROJECT}[bigquery]\ndataset = "shop"\n'


@pytest.fixture
def site(tmp_path, bucket, bigquery):
    site = BucketWorkspace(tmp_path / "site", bucket)
    site.write_settings(DATASET)
    return site


def test_late_corrected_and_erased_events_reach_bigquery(site, bucket, bigquery):
    def assert_same_events(count):
        sql = "SELECT * FROM events ORDER BY eventId"
        assert site.run_query(sql) == json.loads(
            site.check_output("query", sql, "--json", "--local")
        )
        assert bigquery.run_query(f"SELECT COUNT(*) AS n FROM {EVENTS}") == [{"n": count}]

    site.write_log("a.json", make_events(10) + make_events(5, TUESDAY, start=10))
    assert "BigQuery: replaced 2 days" in site.load_logs()
    site.write_log("late.json", make_events(8, start=5))  # five are duplicates
    assert "BigQuery: replaced 1 day" in site.load_logs()
    assert_same_events(18)
    site.write_log("a.json", make_events(10) + make_events(5, TUESDAY, start=10, origin="menu"))
    site.load_logs()
    assert_same_events(18)

    bucket.put("gs://parts/data/exports/2999-01-01-killed/0.parquet", b"left by a killed step")
    bigquery.denied_operations = {"jobs.insert"}
    result = site.run_command("forget", "--email", "engineer1@example.com")
    assert result.code == 1 and "not complete until it is repeated" in result.err
    bigquery.denied_operations = set()
    assert "BigQuery differs" in site.run_command("query", "FROM searches").err
    site.check_output("forget", "--email", "engineer1@example.com")
    assert_same_events(13)
    assert site.key.pseudonymize("u00001") not in str(bigquery.run_query(f"SELECT * FROM {EVENTS}"))
    assert not bucket.read_objects("gs://parts/data/exports")

    assert site.run_query("SELECT sum(erased) AS n FROM files") == [{"n": 10}]
    join_sql = "SELECT count(*) FROM events JOIN files USING (sourceId)"
    assert "files is not a BigQuery table" in site.run_command("query", join_sql).err
    assert site.run_command("query", "DELETE FROM events").code == 2
    assert site.count_rows() == 13


def test_transform_dashboard_and_hot_zones_are_equal_on_both_engines(
    site, bucket, bigquery, tmp_path
):
    generate(tmp_path / "sample", parts=100, events=1_500, days=3, servers=1)
    bucket.put_directory(tmp_path / "sample/logs", "gs://parts/logs")
    site.load_logs()
    bigquery.rows_per_export_file = 400
    bigquery.fail_jobs("EXPORT", "backendError")

    def collect_outputs(directory):
        settings = site.settings
        Snapshot(Warehouse(settings.paths.warehouse).read_manifest().version).write(str(directory))
        sections = {n: getattr(settings, n) for n in STEPS["transform"].settings}
        output_uris = {name: str(directory / name) for name in ("examples", "parts")}
        transform(snapshot=str(directory), **output_uris, **sections)
        storage.remove(get_trends_uri(settings.paths))
        storage.remove(get_aggregates_uri(settings.paths))
        site.check_output("dashboard", "--out", directory / "dashboard.html")
        rows = defaultdict(list)  # the assignment of a split's rows to files is irrelevant
        for file in directory.rglob("*.parquet"):
            name = re.sub(r"part-\d+", "", str(file.relative_to(directory)))
            rows[name] += map(format_row, pq.read_table(file).to_pylist())
        return {
            **{name: sorted(values) for name, values in rows.items()},
            "summary": (directory / "examples/examples.json").read_text(),
            "trends": json.loads(bucket.get(get_trends_uri(settings.paths))),
            "zones": site.check_output("hotzones"),
        }

    actual = collect_outputs(tmp_path / "bigquery")
    exports = [job for job in bigquery.jobs.values() if "EXPORT" in str(job["configuration"])]
    assert len(exports) == 2 and not bucket.read_objects("gs://parts/data/exports")
    site.write_settings("")
    expected = collect_outputs(tmp_path / "duckdb")
    assert actual.keys() == expected.keys() and len(actual) > 6
    for name in expected:
        assert actual[name] == expected[name], name


def format_row(row):
    return repr(sorted((name, str(value)) for name, value in row.items()))


def test_looker_links_open_views_that_omit_small_groups(site, bigquery):
    def make_searches(text, visitor_count, start):
        url = f"https://parts.example/search?q={text}"
        return [make_event(start + 5 * visitor, refererURL=url) for visitor in range(visitor_count)]

    single_visitor_events = make_events(
        20, start=500, user={"userId": "one"}, refererURL="/search?q=secret"
    )
    site.write_log(
        "a.json",
        make_searches("Relay", 3, 0) + make_searches("relay", 2, 100) + single_visitor_events,
    )
    site.write_log("b.json", make_searches("rare", 4, 200))
    site.load_logs()

    def query_terms():
        rows = bigquery.run_query("SELECT * FROM `acme-1.shop.report_terms` ORDER BY term")
        return [(str(r["week"]), r["term"], r["searches"], r["visitors"]) for r in rows]

    assert query_terms() == [(MONDAY, "relay", 5, 5)]
    site.write_settings(DATASET + "[analytics]\nmin_visitors = 4")
    site.load_logs()
    assert query_terms() == [(MONDAY, "rare", 4, 4), (MONDAY, "relay", 5, 5)]

    links = [line.split()[1] for line in site.check_output("looker").splitlines()[2:]]
    linked_views = set()
    for link in links:
        assert link.startswith("https://lookerstudio.google.com/reporting/create?")
        source = dict(parse_qsl(urlsplit(link).query))
        assert (source["ds.connector"], source["ds.type"]) == ("bigQuery", "TABLE")
        linked_views.add(
            ".".join(source[f"ds.{level}Id"] for level in ("project", "dataset", "table"))
        )
    assert linked_views == {name for name in bigquery.tables if ".report_" in name}
    template_parameters = dict(
        parse_qsl(urlsplit(site.check_output("looker", "--template", "a&b").strip()).query)
    )
    assert (template_parameters["c.reportId"], template_parameters["ds.report_days.tableId"]) == (
        "a&b",
        "report_days",
    )


def test_invalid_settings_are_reported_with_a_hint(site, bigquery, monkeypatch):
    site.write_settings("")
    site.write_log("a.json", make_events(3))
    site.load_logs()
    assert "set bigquery.dataset" in site.run_command("looker").err
    for settings, hint in (
        ('[bigquery]\ndataset = "shop"', "set gcp.project"),
        (DATASET.replace("shop", "other.shop"), "bigquery.dataset cannot be"),
        (DATASET, "has no shop.events yet"),
    ):
        site.write_settings(settings)
        assert hint in site.run_command("query", "FROM searches").err
    assert "Removed 0 events" in site.check_output("forget", "--user", "u99999")
    assert not bigquery.datasets

    for module in ("google.cloud.bigquery", "partrec.warehouse.bigquery.dialect"):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, module, None)
            assert 'pip install "partrec[gcp]"' in site.run_command("query", "FROM searches").err

    (site.directory / "partrec.toml").write_text(DATASET)
    (site.directory / "logs").mkdir()
    site.check_output("init")
    site.directory.joinpath("logs/a.json").write_text(json.dumps(make_event(1)))
    assert "set paths.data to gs://" in site.load_logs_expecting_error()
