"""Merged daily cells, against counts of the events themselves."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from partrec.analytics.dashboard import activity_aggregates
from partrec.analytics.dashboard.identities import Identities
from partrec.analytics.dashboard.paths import delete_dashboard
from partrec.core.people import NO_PERSON
from partrec.warehouse.bigquery.settings import BigQuerySettings
from tests.analytics.dashboard.builds import FIRST_DAY, DashboardWarehouse
from tests.analytics.dashboard.pages import decode_table, get_overall_amounts

OFFSETS = (0, 8, 9, 20, 33, 45, 52, 58, 59)  # includes whole blocks of 7 and 28 days
MIN_VISITORS = 3


def create_random_event(rng):
    """Ids come from small pools, so that days share sessions and addresses."""

    def choose(prefix, count, probability):
        return f"{prefix}{rng.integers(count)}" if rng.random() < probability else None

    return {
        "user_userId": choose("user", 12, 0.15),
        "sessionId": choose("session", 150, 0.9),
        "ip": choose("ip", 90, 0.9),
        "relatedComponent_componentId": f"part{rng.integers(15)}",
        "geoIp_countryName": choose("country", 2, 0.9),
        "application_quality": choose("quality", 2, 0.5),
    }


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    warehouse, rng = DashboardWarehouse(tmp_path_factory.mktemp("data")), np.random.default_rng(1)
    warehouse.publish_offsets({x: [create_random_event(rng) for _ in range(60)] for x in OFFSETS})
    return warehouse


def group_people(warehouse, trends):
    """Return the person of each event, by the keys of `decode_table` for the table `parts`."""
    columns = {"account": "user_userId", "session": "sessionId", "address": "ip"}
    hashes = (f"if({x} IS NULL, 0::UBIGINT, hash({x})) AS {name}" for name, x in columns.items())
    with warehouse.open_engine(BigQuerySettings()) as engine:
        table = engine.run_query(
            f"""SELECT date, relatedComponent_componentId, geoIp_countryName, application_quality,
            {", ".join(hashes)} FROM events"""
        )
    people = Identities.from_table(table).assign_people()
    events = table.append_column("person", [people]).to_pylist()
    groups = defaultdict(list)
    for event, (min_age, max_age) in itertools.product(events, trends["periods"]):
        if min_age <= OFFSETS[-1] - (event["date"] - FIRST_DAY).days <= max_age:
            name = event["relatedComponent_componentId"], None
            values = ({None, event[x]} for x in ("geoIp_countryName", "application_quality"))
            for segment in itertools.product(*values):
                groups[min_age, max_age, *segment, None, name].append(event["person"])
    return groups


def count_people(people):
    return len(set(people) - {NO_PERSON})


def test_amounts_are_exact_and_rest_on_enough_people_of_all_days(warehouse):
    delete_dashboard(warehouse.paths)
    trends = warehouse.build_trends(min_visitors=MIN_VISITORS)
    expected = {
        key: len(people)
        for key, people in group_people(warehouse, trends).items()
        if count_people(people) >= MIN_VISITORS
    }
    actual = decode_table(trends, "parts")
    assert actual.items() <= expected.items()
    # Witnesses are a sample, and these ids merge across days far more often than real ones.
    assert len(actual) > 0.8 * len(expected) > 500
    assert not trends["isTruncated"] and not trends["tables"]["parts"]["errors"]


def test_truncated_summaries_bound_each_amount(warehouse, monkeypatch):
    monkeypatch.setattr(activity_aggregates, "MAX_CELLS", 45)
    delete_dashboard(warehouse.paths)  # its cache does not depend on MAX_CELLS
    trends = warehouse.build_trends(min_visitors=MIN_VISITORS)
    groups, errors = group_people(warehouse, trends), trends["tables"]["parts"]["errors"]
    amounts = decode_table(trends, "parts")
    for (key, amount), error in zip(amounts.items(), errors, strict=True):
        assert amount <= len(groups[key]) <= amount + error, key
        assert count_people(groups[key]) >= MIN_VISITORS
    assert trends["isTruncated"] and 0 in errors
    assert any(amount < len(groups[key]) for key, amount in amounts.items())


def create_views(part, identities):
    return [{"relatedComponent_componentId": part, **ids} for ids in identities]


def test_a_later_day_reveals_that_visitors_were_one_person(tmp_path):
    warehouse = DashboardWarehouse(tmp_path)
    by_address = [{"ip": f"home{n}", "sessionId": f"a{n}"} for n in range(5)]
    by_session = [{"ip": f"cafe{n}", "sessionId": f"b{n}"} for n in range(5)]
    others = [{"ip": f"office{n}"} for n in range(5)]
    groups = {"address": by_address, "session": by_session, "others": others}
    events = [event for part, ids in groups.items() for event in create_views(part, ids)]
    warehouse.publish_offsets({0: events})
    assert len(get_overall_amounts(warehouse.build_trends(), "parts")) == 3

    sign_ins = [
        *({"user_userId": "ann", "ip": ids["ip"]} for ids in by_address[:2]),
        *({"user_userId": "bob", "sessionId": ids["sessionId"]} for ids in by_session[:2]),
    ]
    warehouse.publish_offsets({40: 4 * sign_ins})
    assert {key[-1] for key in decode_table(warehouse.build_trends(), "parts")} == {
        ("others", None)
    }


def test_people_add_up_across_days_and_returning_ones_count_once(tmp_path):
    warehouse = DashboardWarehouse(tmp_path)
    warehouse.publish_offsets(
        {
            day: [
                *create_views("five people", [{"ip": f"ip{day}"}]),
                *create_views(
                    "four", ({"ip": f"ip{n}", "sessionId": f"{day}{n}"} for n in range(4))
                ),
            ]
            for day in range(5)
        }
    )
    trends = warehouse.build_trends()
    assert get_overall_amounts(trends, "parts") == {("five people", None): 5}
    assert get_overall_amounts(trends, "visits") == {(None,): 21}


def test_days_without_activity_add_nothing(tmp_path):
    warehouse, views = DashboardWarehouse(tmp_path), create_views("a", [{"ip": "1"}])
    warehouse.publish_offsets({0: [{"isRobot": True}], 1: views, 9: [{"eventType": "impression"}]})
    trends = warehouse.build_trends(min_visitors=1)
    assert get_overall_amounts(trends, "visits") == {(None,): 1}
    assert (trends["days"], trends["robotEvents"]) == (10, {"2023-05-01": 1})


def test_labels_keep_quotes_backslashes_and_control_characters(tmp_path):
    warehouse, part = DashboardWarehouse(tmp_path), 'a"],["\\\x01\n,é'
    events = create_views(
        part, [{"geoIp_countryName": part, "application_radiationMaximum": np.inf}]
    )
    warehouse.publish_offsets({0: events})
    trends = warehouse.build_trends(min_visitors=1)
    assert get_overall_amounts(trends, "parts") == {(part, None): 1}
    assert trends["filters"]["country"] == [part]
