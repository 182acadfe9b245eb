import pytest

from tests.analytics.hotzones.job_directories import JobDirectory
from tests.pipeline.buckets import BucketWorkspace
from tests.workspaces import Workspace, make_event

MUNICH, HAMLET, CRAWLER = (48.14, 11.58), (48.37, 11.77), (37.77, -122.42)


def make_view_events(location, numbers, **overrides):
    geo = {"latitude": location[0], "longitude": location[1]}
    return [make_event(number, geoIp=geo, **overrides) for number in numbers]


@pytest.fixture(scope="module")
def demand_directory(tmp_path_factory):
    """A loaded workspace, in which every five consecutive event numbers are one visitor's."""
    site = Workspace(tmp_path_factory.mktemp("demand"))
    city_events = make_view_events(MUNICH, range(30), origin="search") + make_view_events(
        MUNICH, range(30, 40), origin="mail"
    )
    crawler_events = make_view_events(CRAWLER, range(100, 150), user={"userId": "robot"})
    site.write_log("a.json", city_events + make_view_events(HAMLET, range(40, 60)) + crawler_events)
    site.load_logs()
    return JobDirectory(site.directory)


def test_demand_counts_visitors_and_suppresses_small_groups(demand_directory):
    demand_directory.run_job()
    assert demand_directory.read_rows("places", "latitude", "longitude", "weight", "zone") == [
        (48.1, 11.6, 8, 1)
    ]
    assert demand_directory.read_rows("unplaced", "value") == []


def test_small_groups_are_suppressed_after_split(demand_directory):
    demand_directory.run_job("--category", "origin", "--method", "monthly")
    assert demand_directory.read_rows("places", "category", "month", "weight") == [("search", 5, 6)]
    assert "No location has 5 visitors" in demand_directory.get_error(
        "--where", "origin = 'mail'", code=1
    )
    assert "cannot be split by ip" in demand_directory.get_error("--category", "ip", code=2)
    assert "accepts only points.category" in demand_directory.get_error(
        "--weight", "searchPosition", code=2
    )


def test_demand_query_runs_on_bigquery(tmp_path, bucket, bigquery, monkeypatch):
    monkeypatch.setattr("partrec.warehouse.bigquery.dataset.POLL_INTERVAL_SECONDS", 0.001)
    site = BucketWorkspace(tmp_path / "site", bucket)
    site.write_settings('[gcp]\nproject = "acme-1"\n[bigquery]\ndataset = "shop"\n')
    site.write_log(
        "a.json", make_view_events(MUNICH, range(30)) + make_view_events(HAMLET, range(40, 60))
    )
    site.load_logs()
    demand_directory = JobDirectory(site.directory)
    demand_directory.run_job("--category", "origin", "--method", "monthly")
    assert demand_directory.read_rows("places", "latitude", "category", "month", "weight") == [
        (48.1, "search", 5, 6)
    ]


def test_query_provides_points(demand_directory):
    demand_directory.run_job("--query", "SELECT * FROM searches")
    assert demand_directory.read_rows("zones", "weight", "places") == [(60, 2), (50, 1)]


def test_demand_requires_workspace_with_events(job_directory, site):
    assert "partrec init" in job_directory.get_error(code=2)
    assert "warehouse is empty" in JobDirectory(site.directory).get_error(code=1)
