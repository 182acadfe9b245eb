import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.core.people import PEOPLE_EVENTS_SQL
from partrec.ingest.privacy.settings import PrivacySettings
from tests.ingest.reading import read_log
from tests.ingest.test_text_redaction import deidentify_records
from tests.ingest.test_visitor_flags import compute_flags
from tests.workspaces import encode_json_lines, make_events

EVENT = {"date": "2023-05-15", "time": "10:00:01", "sessionId": "visit-81xq"}
COMPARE = EVENT | {"eventType": "Compare"}


def read_records(*records, **settings):
    return read_log(encode_json_lines(records), **settings)


@pytest.mark.parametrize(
    "fields",
    [
        {"components": [{"componentId": "A", "maker": "M"}, {"component_id": 7}]},
        {"components": [{"id": "A"}, {"id": "7"}]},
        {"components": ["A", 7, None]},
        {"components": '["A", "7"]'},
        {"components": "[{'componentId': 'A', 'maker': None}, {'componentId': '7'}]"},
        {"component_ids": "A, 7"},
        {"componentIds": "A|7"},
        {"componentIds": "A;7"},
    ],
)
def test_every_form_of_a_list_is_stored_as_a_json_array(fields):
    result = read_records(COMPARE | fields)
    assert result.get_column("componentIds") == ['["A","7"]']
    assert not result.unknown_fields and not result.mistyped_counts


def test_lists_are_read_from_csv_and_parquet():
    record = COMPARE | {"components": [{"componentId": "A"}, {"componentId": "B"}]}
    pq.write_table(pa.Table.from_pylist([record]), parquet := io.BytesIO())
    cells = [*COMPARE.values(), json.dumps(record["components"])]
    csv.writer(text := io.StringIO()).writerows([list(record), cells])
    for content in parquet.getvalue(), text.getvalue().encode():
        assert read_log(content).get_column("componentIds") == ['["A","B"]']


def test_other_keys_can_be_mapped():
    record = EVENT | {"hit": {"action": "order"}, "items": [{"sku": "A"}, {"sku": "B"}]}
    [row] = read_records(
        record, fields={"eventType": "hit.action", "componentIds": "items.sku"}
    ).rows
    assert (row["eventType"], row["componentIds"]) == ("order", '["A","B"]')
    assert row["eventId"] == read_records(record).rows[0]["eventId"]


def test_a_site_s_own_values_are_neither_rejected_nor_stored_as_lists():
    result = read_records(
        EVENT | {"eventType": "click", "components": ["header"]}, EVENT | {"eventType": {"code": 1}}
    )
    assert result.get_column("eventType") == ["click", None]
    assert result.get_column("componentIds") == [None, None]
    assert result.unknown_fields == {"components", "eventType_code"}
    assert not result.mistyped_counts


LEGACY_RECORDS = [
    COMPARE | {"components": [{"componentId": "A"}, "B"], "recommendationId": 12.0},
    EVENT | {"event": '{"type": "order"}', "event_type": {"code": 1}},
]


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ((), [-3881225628915893193, -8315773725384567069]),
        (("eventType", "components"), [1675525313232392532, 1341389541194476902]),
        (("event_type",), [-3881225628915893193, 1341389541194476902]),
    ],
)
def test_event_ids_are_those_of_the_previous_release(keep, expected):
    result = read_records(*LEGACY_RECORDS, privacy=PrivacySettings(keep=keep))
    assert result.get_column("eventId") == expected
    assert result.get_column("eventType")[0] == "Compare"


PERSON = EVENT | {"user": {"userId": "20230530"}, "ip": "198.51.100.223"}


@pytest.mark.parametrize(
    "token",
    [
        "9f86d081884c7d659a2feaa0c55ad015" * 2,
        "123e4567-e89b-12d3-a456-426614174000",
        "R_1.b-2",
        "20230530-56f6395b.q.12345b." + "p" * 32 + ".5cf22a3f6780ecd5",
    ],
)
def test_an_opaque_recommendation_id_is_intact(token):
    [row] = deidentify_records(PERSON | {"recommendationId": token})
    assert row["recommendationId"] == token


@pytest.mark.parametrize(
    "text",
    [
        "jane@example.com",
        "Jane Doe",
        "a" * 65,
        "203.0.113.77",
        "r.198-51-100-223",
        "206-555-0123",
        "r-visit-81xq",
        "20230530",
        "other-55555x",
        ".q..visit-81xq.54dbe6b966815ee4",
    ],
)
def test_any_other_recommendation_id_becomes_a_pseudonym(text):
    record = PERSON | {"recommendationId": text}
    other_person = EVENT | {"user": {"userId": "other-55555x"}}
    first, second, _ = deidentify_records(record, record | {"time": "10:00:02"}, other_person)
    assert first["recommendationId"] == second["recommendationId"]
    assert len(first["recommendationId"]) == 44 and first["recommendationId"].endswith("=")


def test_impressions_make_no_robot_but_a_robot_s_impressions_are_flagged():
    def make_rows(session, event_type, count):
        return [
            {"timestamp": index * 1_300_000, "sessionId": session, "eventType": event_type}
            for index in range(count)
        ]

    person = make_rows("person", "IMPRESSION", 600) + make_rows("person", None, 3)
    crawler = make_rows("crawler", "view", 60) + make_rows("crawler", "impression", 2)
    assert compute_flags(person + crawler)["isRobot"] == [False] * 603 + [True] * 62
    assert compute_flags(person[:600])["isRobot"] == [False] * 600


def test_a_site_that_starts_to_log_impressions_is_not_quarantined(site):
    site.write_log("a.json", make_events(100, eventType="view"))
    site.load_logs()
    impressions = make_impressions(300)
    site.write_log("b.json", make_events(100, "2023-05-16") + impressions[:200])
    site.write_log("c.json", impressions[200:])
    site.load_logs()
    assert site.count_rows() == 500
    assert site.count_rows(f"({PEOPLE_EVENTS_SQL})") == 200


def make_impressions(count, day="2023-05-16", **fields):
    impression = EVENT | {"date": day, "eventType": "impression", "components": ["A"]} | fields
    return [impression | {"recommendationId": f"r{index}"} for index in range(count)]


CLICK = {"eventType": None, "components": None, "relatedComponent": {"componentId": "A"}}


@pytest.mark.parametrize(
    "records",
    [
        make_impressions(100),
        make_impressions(100, sessionId=None, slot="footer"),
        make_impressions(100) + make_impressions(50, **CLICK),
    ],
    ids=["impressions", "no_session_id", "impressions_and_clicks"],
)
def test_a_separate_attribution_log_is_not_quarantined(site, records):
    site.write_log("a.json", make_events(100))
    site.load_logs()
    site.write_log("b.json", records)
    site.load_logs()
    assert site.count_rows() == 100 + len(records)


@pytest.mark.parametrize("field", ["sessionId", "relatedComponent"])
def test_impressions_do_not_mask_a_field_that_views_lack(site, field):
    site.write_log("a.json", make_events(100) + make_impressions(500, "2023-05-15"))
    site.load_logs()
    site.write_log(
        "b.json", make_events(100, "2023-05-16", **{field: None}) + make_impressions(500)
    )
    result = site.run_command("run", "--until", "warehouse_loader")
    assert "b.json was quarantined" in result.out and field in result.out
    assert site.count_rows() == 600
