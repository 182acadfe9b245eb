"""The dashboard, the Looker views and hot-zone demand count the same events and people."""

from datetime import date

import pytest

from partrec.analytics.hotzones.demand import build_demand_sql
from partrec.warehouse.bigquery.looker import build_report_queries
from tests.analytics.dashboard.pages import (
    build_page,
    get_overall_amounts,
    make_search_events,
    parse_page_data,
)
from tests.workspaces import Workspace

ANONYMOUS = {"user": None}
EXPECTED_SEARCH_COUNTS = {"five people": 5, "shared account": 60, "colleagues": 6}


def make_searches(term, start, count, **overrides):
    """Return searches by `count` visitors, all located at latitude `start` / 10."""
    location = {"latitude": start / 10, "longitude": 10}
    return make_search_events(term, range(start, start + count), geoIp=location, **overrides)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    site = Workspace(tmp_path_factory.mktemp("people"))
    site.write_log(
        "a.json",
        [
            *make_searches("five people", 0, 5, **ANONYMOUS),
            *make_searches("one address", 10, 5, ip="192.0.2.1", **ANONYMOUS),
            *make_searches("four accounts", 20, 4),
            # The first of those accounts, signed out.
            *make_searches("four accounts", 20, 1, sessionId="other", searchId="x", **ANONYMOUS),
            *make_searches("four colleagues", 30, 4, ip="192.0.2.2"),
            *make_searches("four colleagues", 30, 1, ip="192.0.2.2", sessionId="b", **ANONYMOUS),
            *make_searches("colleagues", 40, 5, ip="192.0.2.3"),
            *make_searches("colleagues", 40, 1, ip="192.0.2.3", sessionId="c", **ANONYMOUS),
            *make_searches("robots", 50, 7, device={"type": "Robot"}),
            *make_searches("shared account", 100, 60, user={"userId": "web-visitor"}),
            *make_searches("wrong clock", 200, 1, day="2023-05-17"),
        ],
    )
    site.load_logs()
    return site


def test_dashboard_counts_people_through_the_latest_day(workspace):
    trends = parse_page_data(build_page(workspace))["trends"]
    assert get_overall_amounts(trends, "terms") == {
        (term,): n for term, n in EXPECTED_SEARCH_COUNTS.items()
    }
    assert get_overall_amounts(trends, "visits") == {(None,): 79}
    assert (trends["newest"], trends["robotEvents"]) == ("2023-05-15", {"2023-05-15": 7})


def test_looker_views_count_people(workspace):
    rows = workspace.run_query(build_report_queries(5)["report_terms"])
    assert {row["term"]: row["searches"] for row in rows} == EXPECTED_SEARCH_COUNTS


def test_hot_zone_demand_counts_people(workspace):
    rows = workspace.run_query(build_demand_sql(date.min, 5, category="", monthly=False, where=""))
    assert {row["latitude"]: row["visitors"] for row in rows} == {0: 5, 4: 5, 10: 60}


def test_dashboard_with_only_robot_events_has_only_their_count(site):
    site.write_log("a.json", make_searches("robots", 0, 7, device={"type": "Robot"}))
    site.load_logs()
    trends = parse_page_data(build_page(site))["trends"]
    assert (trends["tables"], trends["robotEvents"]) == ({}, {"2023-05-15": 7})
