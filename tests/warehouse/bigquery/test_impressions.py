"""Attribution of events whose right result is known, on both engines."""

import json
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from partrec.warehouse.bigquery.settings import BigQuerySettings
from partrec.warehouse.impressions import IMPRESSION_VIEW_FIELDS
from tests.fakes.bigquery import FakeBigQuery
from tests.fakes.storage import FakeCloudStorage
from tests.warehouse.bigquery.warehouses import SyntheticWarehouse

START = datetime(2023, 5, 15, 23, 59, tzinfo=UTC)
WEEK = 7 * 24 * 60
VERSION = "20230514-56f6395b"
PARTS = ["C1", "C12", 'a"\\b', *(f"D{number}" for number in range(4, 13))]


def create_event(event_type, minute, part=None, parts=None, **fields):
    return {
        "eventType": event_type,
        "timestamp": START + timedelta(minutes=minute),
        "relatedComponent_componentId": part,
        "componentIds": parts and json.dumps(parts, separators=(",", ":")),
        **fields,
    }


def create_impression(minute=0, parts=PARTS, **fields):
    return create_event("Impression", minute, parts=parts, **fields)


def create_click(part, minute=2, **fields):
    return create_event(None, minute, part, **fields)


def create_conversion(event_type, minute, part=None, **fields):
    return create_event(event_type, minute, part, recommendationId=None, **fields)


# The events of each case, and its clicked, downloaded and ordered positions. By default the events
# have the case's own session and id.
CASES = {
    "no_click": ([create_impression()], [], [], []),
    "after_midnight": ([create_impression(), create_click("C12")], [2], [], []),
    "before_impression": ([create_impression(), create_click("C1", -1)], [1], [], []),
    "reloads": (
        [create_impression(), create_impression(5), create_click("C1"), create_click("C1", 6)],
        *([1], [], []),
    ),
    "several_clicks": (
        [create_impression(), *(create_click(PARTS[index]) for index in (11, 2, 1))],
        *([2, 3, 12], [], []),
    ),
    "part_not_shown": ([create_impression(), create_click("C")], [], [], []),
    "robot_click": ([create_impression(), create_click("C1", isRobot=True)], [], [], []),
    "comparison": ([create_impression(), create_event("compare", 2, "C1")], [], [], []),
    "click_window": (
        [create_impression(), create_click("C1", WEEK), create_click("C12", WEEK + 1)],
        *([1], [], []),
    ),
    "conversion_window": (
        [
            *(create_impression(), create_click("C1"), create_conversion("order", 1, "C1")),
            create_conversion("download", WEEK + 2, "C1"),
            create_conversion("order", WEEK + 3, "C1"),
        ],
        *([1], [1], []),
    ),
    "listed_order": (
        [
            *(create_impression(), create_click("C1"), create_click("C12")),
            create_conversion("ORDER", 9, parts=["D4", "C12"]),
        ],
        *([1, 2], [], [2]),
    ),
    "order_with_id": ([create_impression(), create_event("order", 2, "D4")], [4], [], [4]),
    "listed_order_with_id": (
        [create_impression(), create_event("order", 2, parts=["D4", "C", PARTS[2], "C12"])],
        *([2, 3, 4], [], [2, 3, 4]),
    ),
    "order_by_another": (
        [
            create_impression(),
            create_click("C1"),
            create_conversion("order", 9, "C1", sessionId="x"),
        ],
        *([1], [], []),
    ),
    "sign_in": (
        [
            *(create_impression(), create_click("C1")),
            create_conversion(None, 3, user_userId="ann"),
            create_conversion("order", WEEK, "C1", user_userId="ann", sessionId="later"),
        ],
        *([1], [], [1]),
    ),
    "record_per_part": (
        [
            create_event("impression", 0, "C1", sourceLine=2),
            create_event("impression", 0, "C12", sourceLine=1),
            create_event("impression", 5, "C12", sourceLine=3),
            create_click("C1"),
        ],
        *([2], [], []),
    ),
}
FULL_ID, MINIMAL_ID = f"{VERSION}.s.31b.product_page.{'0' * 16}", f".q...{'0' * 16}"
TRUNCATED_ID = FULL_ID[:-1]
OTHER_EVENTS = [
    create_impression(recommendationId=FULL_ID, user_userId="bob", sessionId="s", ip="i"),
    create_impression(recommendationId=MINIMAL_ID, parts=None, jsessionId="j"),
    create_click("C1", recommendationId=MINIMAL_ID),
    create_impression(recommendationId=TRUNCATED_ID),
    create_click("C1", recommendationId=TRUNCATED_ID),
    create_impression(recommendationId="robot", isRobot=True),
    create_impression(),
    create_click("C1", recommendationId="never_shown"),
]


@pytest.fixture(scope="module")
def engines():
    events = OTHER_EVENTS + [
        {"recommendationId": name, "sessionId": name} | event
        for name, (case_events, *_) in CASES.items()
        for event in case_events
    ]
    days = {}
    for event_id, event in enumerate(events):
        days.setdefault(str(event["timestamp"].date()), []).append(event | {"eventId": event_id})
    with FakeCloudStorage() as bucket, FakeBigQuery(bucket):
        warehouse = SyntheticWarehouse()
        warehouse.publish_days(days)
        warehouse.load_bigquery()
        with warehouse.open_engine(BigQuerySettings()) as local, warehouse.open_engine() as remote:
            yield {"duckdb": local, "bigquery": remote}


@pytest.fixture(scope="module", params=["duckdb", "bigquery"])
def tables(engines, request):
    engine = engines[request.param]
    return {name: engine.run_query(f"FROM {name}") for name in IMPRESSION_VIEW_FIELDS}


@pytest.fixture(scope="module")
def rows(tables):
    return {row["recommendationId"]: row for row in tables["impressions"].to_pylist()}


def test_views_have_the_declared_columns(tables):
    for name, fields in IMPRESSION_VIEW_FIELDS.items():
        assert tables[name].schema == pa.schema(fields)


def test_each_response_shown_to_a_person_has_one_row(tables):
    actual = tables["impressions"]["recommendationId"].to_pylist()
    assert sorted(actual) == sorted([*CASES, FULL_ID, MINIMAL_ID, TRUNCATED_ID])


@pytest.mark.parametrize("name", CASES)
def test_outcomes_are_attributed_to_their_positions(tables, rows, name):
    row = rows[name]
    parts = [
        part
        for part in tables["impression_positions"].sort_by("position").to_pylist()
        if part["recommendationId"] == name
    ]
    expected_ids = ["C12", "C1"] if name == "record_per_part" else PARTS
    assert [part["componentId"] for part in parts] == expected_ids
    assert json.loads(row["componentIds"]) == expected_ids
    assert (row["shownCount"], row["clickCount"]) == (len(expected_ids), len(CASES[name][1]))
    assert (row["timestamp"], row["date"]) == (START, START.date())
    for outcome, expected in zip(
        ("clicked", "downloaded", "ordered"), CASES[name][1:], strict=True
    ):
        assert row[outcome] is bool(expected)
        assert json.loads(row[f"{outcome}Positions"]) == expected
        assert [part["position"] for part in parts if part[outcome]] == expected


def test_id_fields_are_null_if_empty_or_malformed(rows):
    names = "modelVersion kind experiment arm placement clicked shownCount".split()
    assert [[rows[key][name] for name in names] for key in (FULL_ID, MINIMAL_ID, TRUNCATED_ID)] == [
        [VERSION, "similar_to", 31, "b", "product_page", False, 12],
        [None, "query", None, None, None, True, 0],
        [None, None, None, None, None, True, 12],
    ]


def test_assignment_unit_ignores_a_later_sign_in(rows):
    actual = [
        (rows[k]["assignmentUnit"], rows[k]["visitor"]) for k in (FULL_ID, MINIMAL_ID, "sign_in")
    ]
    assert actual == [("bob", "bob"), ("j", "j"), ("sign_in", "ann")]
