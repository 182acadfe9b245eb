"""Reports, from stored events to the command's output."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from partrec.analytics.dashboard.event_source import open_event_source
from partrec.analytics.dashboard.experiment_reports import report_experiments
from partrec.core import storage
from partrec.core.experiments import Experiment
from partrec.core.recommendation_ids import RequestKind, create_recommendation_id
from partrec.recommender.bundle.registry import Registry
from partrec.warehouse.bigquery.settings import BigQuerySettings
from tests.warehouse.bigquery.warehouses import MONDAY, WEDNESDAY, SyntheticWarehouse

START = datetime.fromisoformat(MONDAY).replace(tzinfo=UTC)
EXPERIMENTS = [Experiment(number, None, 50, "salt", START) for number in range(1, 6)]


def create_events(arm, visitor_count, clicking_count, prefix=None, minute=0, **fields):
    """Each visitor has two impressions. The first `clicking_count` click one of them twice."""
    for visitor in range(visitor_count):
        common = fields | {"sessionId": f"{prefix or arm}-{visitor}"}
        common["timestamp"] = START + timedelta(minutes=minute)
        for _ in range(2):
            common["recommendationId"] = create_recommendation_id(
                None, RequestKind.RECOMMENDATION, arm, None
            )
            yield common | {"eventType": "impression", "componentIds": '["1","2"]'}
        if visitor < clicking_count:
            yield from (common | {"relatedComponent_componentId": part} for part in "12")


def publish_events(warehouse):
    events = [
        *create_events("1a", 300, 150),
        *create_events("1b", 300, 50),
        *create_events("", 20, 20),
        *create_events("2a", 300, 40),
        *create_events("2b", 100, 40),
        *create_events("3a", 10, 1, prefix="both"),
        *create_events("3b", 10, 1, prefix="both", minute=1),
        *create_events("4a", 200, 40),
        *create_events("4b", 200, 44),
    ]
    warehouse.publish_days({MONDAY: [x | {"eventId": n} for n, x in enumerate(events)]})


def build_reports(warehouse, bigquery):
    manifest = warehouse.warehouse.read_manifest()
    with open_event_source(warehouse.paths, warehouse.gcp, bigquery, manifest) as source:
        return report_experiments(source, EXPERIMENTS, min_visitors=5)


def test_a_visitor_and_a_click_are_followed_across_days(tmp_path):
    warehouse = SyntheticWarehouse(str(tmp_path))
    first = list(create_events("1a", 3, 0, "both"))
    click = first[0] | {"eventType": None, "relatedComponent_componentId": "1"}
    later = [*create_events("1b", 3, 0, "both"), first[2], click]  # first[2] is a reload
    warehouse.publish_days({MONDAY: [x | {"eventId": n} for n, x in enumerate(first)]})
    assert build_reports(warehouse, BigQuerySettings())[0].arms[0].clicks == 0
    fields = {"timestamp": START + timedelta(2), "eventId": 9}
    warehouse.publish_days({WEDNESDAY: [x | fields for x in later]})
    report = build_reports(warehouse, BigQuerySettings())[0]
    assert [(x.visitors, x.impressions, x.clicks) for x in report.arms] == [(3, 6, 1), (3, 6, 0)]
    assert "Both arms were shown to 100.0%" in report.summary


def test_reports_are_right_and_equal_on_both_engines(bigquery, monkeypatch):
    monkeypatch.setattr("partrec.warehouse.bigquery.dataset.POLL_INTERVAL_SECONDS", 0.001)
    publish_events(warehouse := SyntheticWarehouse())
    warehouse.load_bigquery()
    win, mismatch, shared, unclear, empty = reports = build_reports(warehouse, BigQuerySettings())
    storage.remove(warehouse.paths.aggregates)
    assert build_reports(warehouse, warehouse.bigquery) == reports

    assert [(arm.name, arm.visitors, arm.impressions, arm.clicks) for arm in win.arms] == [
        ("live model", 300, 600, 150),
        ("popularity", 300, 600, 50),
    ]
    assert (win.verdict, win.lift.value) == ("control_wins", pytest.approx(-2 / 3))
    assert (mismatch.verdict, mismatch.lift) == ("sample_ratio_mismatch", None)
    assert "25.0% of the visitors instead of 50%" in mismatch.summary
    assert "Both arms were shown to 100.0%" in shared.summary
    assert (unclear.verdict, unclear.lift.value) == ("no_clear_difference", pytest.approx(0.1))
    assert shared.verdict == empty.verdict == "too_little_data"


def test_the_command_reports_running_and_ended_experiments(site, bundle):
    assert "no experiment yet" in site.run_command("experiment", "report").err
    Registry(site.settings.paths.registry).push(bundle)
    site.check_output("experiment", "start")
    assert "too little data to tell" in site.check_output("experiment", "report")

    publish_events(SyntheticWarehouse(site.settings.paths.data))
    site.check_output("experiment", "stop")
    site.check_output("experiment", "start")  # the logs have the numbers 1 to 4
    latest = json.loads(site.check_output("experiment", "report", "--json"))
    assert (latest["number"], latest["stopped"], latest["lift"]) == (5, None, None)
    output = site.check_output("experiment", "report", 1)
    assert "stopped" in output and "25.00%" in output
    assert "The live model wins: the lift of popularity over the live model is -66.7%" in output
    assert "the latest is 5" in site.run_command("experiment", "report", 3).err

    storage.remove(site.settings.paths.registry)
    Registry(site.settings.paths.registry).push(bundle)
    assert "Experiment 5 has started" in site.check_output("experiment", "start")
