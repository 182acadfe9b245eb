"""Records that are behind a prefix, under a key, in a string or in an array."""

import json
from datetime import UTC, datetime

import pytest

from partrec.ingest.logs import compression
from partrec.ingest.logs.flatten import TOO_MANY_ELEMENTS
from partrec.ingest.logs.formats.json_log import MALFORMED, NOT_AN_OBJECT
from partrec.ingest.privacy.settings import PrivacySettings
from tests.ingest.reading import read_log
from tests.workspaces import Workspace, encode_json_lines, make_event, make_events

RECORDS = make_events(9, data=[{"a": 1}])
LINES = encode_json_lines(RECORDS).splitlines(keepends=True)
EXPECTED = read_log(b"".join(LINES)).rows
PART_ID = "relatedComponent_componentId"


@pytest.fixture(params=[1 << 20, 97])
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(compression, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(
    "prefix",
    [
        b"2023-01-02T03:04:05+00:00\tweb.views\t",
        b"2023-01-02T03:04:05.123456789Z stdout F ",
        b"Jan  2 03:04:05 web-1 shop[311]: ",
        b"[2023-01-02 03:04:05,678] [INFO] ",
        b'<134>1 2023-01-02T03:04:05Z web-1 shop - - [origin software="rsyslogd"] ' + b"-" * 150,
    ],
)
def test_a_line_prefix_is_skipped(prefix, block_bytes):
    lines = [prefix + line for line in [*LINES[:4], LINES[0][:300] + b"\n", *LINES[4:]]]
    result = read_log(b"".join([*lines, prefix + b"shutting down\n"]))
    assert (result.rows, result.read_count) == (EXPECTED, 11)
    assert result.rejects == [(5, MALFORMED), (11, NOT_AN_OBJECT)]


def test_a_record_without_a_date_takes_that_of_its_prefix():
    result = read_log(b'2023-05-25T12:41:20+02:00\tweb\t{"sessionId": "a"}\n')
    assert result.get_column("timestamp") == [datetime(2023, 5, 25, 10, 41, 20, tzinfo=UTC)]
    assert not result.unknown_fields


def test_hex_escapes_are_utf8_bytes():
    result = read_log(rb'{"date": "2023-05-15", "origin": "10\xC2\xB5F \x22a\x22 \x5C \\x41"}')
    assert result.get_column("origin") == ['10\N{MICRO SIGN}F "a" \\ \\x41']


DOCUMENT = {"meta": {"data": [{"a": "]"}]}, "data": RECORDS, "links": [{"next": None}], "n": 9}
ENVELOPES = {
    "one line": ("data", json.dumps(DOCUMENT).encode()),
    "indented": ("data", json.dumps(DOCUMENT, indent=2).encode()),
    "pages": ("data", encode_json_lines({"Data": page} for page in (RECORDS[:4], [], RECORDS[4:]))),
    "nested": ("a.b", encode_json_lines([{"a": {"n": 1, "b": RECORDS, "m": {}}, "z": 1}])),
    "objects": ("_source", encode_json_lines({"_id": 1, "_source": record} for record in RECORDS)),
    "strings": (
        "log",
        encode_json_lines({"log": line.decode(), "stream": "stdout"} for line in LINES),
    ),
    "a file without the key": ("records", b"".join(LINES)),
}


@pytest.mark.parametrize("name", ENVELOPES)
def test_records_key_selects_the_records(name, block_bytes):
    records_key, content = ENVELOPES[name]
    result = read_log(content, records_key=records_key)
    assert (result.read_count, result.rejects) == (9, [])
    assert result.rows == EXPECTED


def test_an_envelope_may_exceed_the_record_limit():
    result = read_log(json.dumps({"data": make_events(3000)}).encode(), records_key="data")
    assert result.get_column("searchId") == [f"search-{number}" for number in range(3000)]


def test_an_invalid_record_or_a_truncation_in_an_envelope_is_one_reject(block_bytes):
    lines = encode_json_lines(make_events(3)).splitlines()
    page = b'{"data": [\n' + b",\n".join([lines[0], lines[1][:300], lines[2]])
    result = read_log(page + b"]}\n" + page, records_key="data")
    assert result.get_column("searchId") == ["search-0", "search-2"] * 2
    assert result.rejects == [(3, MALFORMED), (7, MALFORMED), (8, MALFORMED)]


def test_a_mapping_reads_json_in_a_string():
    line = {"log": json.dumps(make_event(3)) + "\n", "time": "2023-05-25T10:41:20.123456789Z"}
    fields = {
        "date": "time",
        "sessionId": "log.sessionId",
        "relatedComponent": "log.relatedComponent",
    }
    [row] = read_log(encode_json_lines([line]), fields=fields).rows
    assert (row["sessionId"], row[PART_ID]) == ("visit-000000", "0003")


def create_ga4_event(*part_ids):
    parameters = [
        {"key": "page_referrer", "value": {"string_value": "/s?q=ldo", "int_value": None}},
        {"key": "ga_session_id", "value": {"string_value": None, "int_value": 77}},
    ]
    items = [{"item_id": part_id} for part_id in part_ids]
    return {"event_timestamp": "1685011280000000", "event_params": parameters, "items": items}


GA4_FIELDS = {
    "date": "event_timestamp",
    "sessionId": "event_params.ga_session_id",
    "refererURL": "event_params.page_referrer",
    PART_ID: "items.item_id",
}


def test_each_part_in_a_mapped_array_is_an_event():
    log = encode_json_lines(create_ga4_event(*ids) for ids in ("A", "", "BCD", "x" * 1001, "E"))
    result = read_log(log, fields=GA4_FIELDS)
    assert result.get_column(PART_ID) == ["A", None, "B", "C", "D", "E"]
    assert (result.read_count, result.rejects) == (7, [(4, TOO_MANY_ELEMENTS)])
    assert {(row["sessionId"], row["refererURL"]) for row in result.rows} == {("77", "/s?q=ldo")}
    assert len(set(result.get_column("eventId"))) == 6


def test_an_array_without_parts_does_not_multiply_its_event():
    record = make_event(1, tags=[{"name": "a"}, {"name": "b"}], related=[{"x": 1}, {"x": 2}])
    result = read_log(encode_json_lines([record]), PrivacySettings(keep=("tags.name",)))
    assert (result.get_column("tags_name"), result.unknown_fields) == (["a"], {"related_x"})


@pytest.mark.parametrize(
    ("records_key", "content"),
    [
        ("data", encode_json_lines([{"count": 9, "data": RECORDS}])),
        (
            "log",
            encode_json_lines(
                {"log": line.decode(), "time": "2023-05-25T10:41:20Z"} for line in LINES
            ),
        ),
    ],
    ids=["array", "docker"],
)
def test_the_quarantine_reason_names_the_records_key(records_key, content, tmp_path):
    workspace = Workspace(tmp_path)
    workspace.write_log("web.log", content)
    assert f'set logs.records_key = "{records_key}"' in workspace.load_logs_expecting_error()
    workspace.write_settings(f'[logs]\nrecords_key = "{records_key}"')
    workspace.load_logs()
    assert workspace.count_rows("components") == 9


def test_a_mapping_that_matches_nothing_is_reported(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.write_settings('[logs.fields]\norigin = "utm.source"\nip = ["addr", "ip"]')
    workspace.write_log("web.log", RECORDS)
    assert 'no key in these logs matches origin = "utm.source"; check' in workspace.load_logs()
