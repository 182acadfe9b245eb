import gzip
import json
import random
from datetime import UTC, date, datetime, time

import pytest

from partrec.core.errors import SettingsError
from partrec.ingest.logs import compression
from partrec.ingest.logs.formats.json_log import MALFORMED, NOT_AN_OBJECT
from partrec.ingest.logs.reader import FUTURE_DATE, NO_DATE
from partrec.ingest.logs.records import NOT_UTF8, TOO_DEEP, TOO_LARGE
from partrec.ingest.privacy.settings import PrivacySettings
from tests.ingest.reading import read_log
from tests.workspaces import encode_json_lines, make_event, make_events

RECORDS = make_events(40, tracking={"campaign": "spring", "tags": [{"a": 1}, {"a": 2}]})
JSON_LINES = encode_json_lines(RECORDS)


def map_values(transform, record):
    return {
        k: map_values(transform, v) if isinstance(v, dict) else transform(v)
        for k, v in record.items()
    }


def map_keys(transform, record):
    return {
        transform(k): map_keys(transform, v) if isinstance(v, dict) else v
        for k, v in record.items()
    }


def flatten_record(record, separator, prefix=""):
    pairs = {}
    for key, value in record.items():
        is_nested = isinstance(value, dict)
        pairs |= (
            flatten_record(value, separator, prefix + key + separator)
            if is_nested
            else {prefix + key: value}
        )
    return pairs


def quote_number(value):
    return str(value) if isinstance(value, int | float) else value


def shuffle_keys(record, rng):
    return dict(rng.sample(list(record.items()), len(record)))


def randomize_case(key, rng):
    return "".join(rng.choice([char.upper(), char.lower()]) for char in key)


RNG = random.Random(0)
SERIALIZATIONS = {
    "array": json.dumps(RECORDS).encode(),
    "compact array": json.dumps(RECORDS, separators=(",", ":")).encode(),
    "indented array": json.dumps(RECORDS, indent=2).encode(),
    "array of lines": b"[\n" + JSON_LINES.strip().replace(b"\n", b",\n") + b"\n]\n",
    "indented objects": "\n".join(json.dumps(r, indent="\t") for r in RECORDS).encode(),
    "unindented objects": "\n".join(json.dumps(r, indent=0) for r in RECORDS).encode(),
    "no separators": JSON_LINES.replace(b"\n", b""),
    "gzip": gzip.compress(JSON_LINES),
    "two gzip members": gzip.compress(JSON_LINES[:999]) + gzip.compress(JSON_LINES[999:]),
    "byte-order mark": b"\xef\xbb\xbf" + JSON_LINES,
    "concatenated files with byte-order marks": b"".join(
        b"\xef\xbb\xbf" + line for line in JSON_LINES.splitlines(True)
    ),
    "crlf and blank lines": b"\r\n" + JSON_LINES.replace(b"\n", b"\r\n \r\n"),
    "no final newline": JSON_LINES.strip(),
    "escaped": b"\n".join(json.dumps(r).replace("/", "\\/").encode() for r in RECORDS),
    "keys shuffled": encode_json_lines(shuffle_keys(r, RNG) for r in RECORDS),
    "upper case": encode_json_lines(map_keys(str.upper, r) for r in RECORDS),
    "any case": encode_json_lines(
        map_keys(lambda key: randomize_case(key, RNG), r) for r in RECORDS
    ),
    "flat": encode_json_lines(flatten_record(r, "_") for r in RECORDS),
    "dotted, then nested": encode_json_lines(
        [flatten_record(r, ".") for r in RECORDS[:20]] + RECORDS[20:]
    ),
    "quoted numbers": encode_json_lines(map_values(quote_number, r) for r in RECORDS),
    "types change halfway": encode_json_lines(
        RECORDS[:20] + [map_values(quote_number, r) for r in RECORDS[20:]]
    ),
    "empty, null and absent": encode_json_lines(
        r | {"originalComponent": RNG.choice(["", None, {}, [], {"componentId": ""}]), "new": None}
        for r in RECORDS
    ),
    "NaN for missing": encode_json_lines(
        r | {"originalComponent": {"style": float("nan")}} for r in RECORDS
    ),
    "integers as floats": JSON_LINES.replace(b'"status": 200', b'"status": 200.0'),
    "day first": encode_json_lines(r | {"date": "15/05/2023"} for r in RECORDS),
    "fractions": encode_json_lines(r | {"time": r["time"] + ".000Z"} for r in RECORDS),
    "offset": encode_json_lines(r | {"time": "02" + r["time"][2:] + "+02:00"} for r in RECORDS),
    "one timestamp": encode_json_lines(
        r | {"date": f"{r['date']}T{r['time']}Z", "time": ""} for r in RECORDS
    ),
}


@pytest.mark.parametrize("block_bytes", [1 << 20, 700])
@pytest.mark.parametrize("serialization", SERIALIZATIONS)
def test_every_serialization_gives_the_same_events(serialization, block_bytes, monkeypatch):
    expected = read_log(JSON_LINES).rows
    monkeypatch.setattr(compression, "BLOCK_BYTES", block_bytes)
    result = read_log(SERIALIZATIONS[serialization])
    assert (
        result.read_count,
        result.rejects,
        result.mistyped_counts,
        result.quarantine_reason,
    ) == (40, [], {}, "")
    assert result.rows == expected


def test_source_line_orders_the_records_of_a_file(monkeypatch):
    monkeypatch.setattr(compression, "BLOCK_BYTES", 700)
    assert read_log(JSON_LINES.replace(b"\n", b"\n\n")).get_column("sourceLine") == list(
        range(1, 80, 2)
    )
    assert read_log(SERIALIZATIONS["array"]).get_column("sourceLine") == list(range(1, 41))


def test_an_event_is_read_into_typed_columns():
    [row] = read_log(encode_json_lines([make_event(3723)])).rows
    assert row["timestamp"] == datetime(2023, 5, 15, 1, 2, 3, tzinfo=UTC)
    assert (row["date"], row["time"]) == (date(2023, 5, 15), time(1, 2, 3))
    assert (row["geoIp_city"], row["geoIp_latitude"], row["geoIp_status"]) == (
        "München",
        48.14,
        "200",
    )
    assert (row["searchPosition"], row["relatedComponent_qualified"]) == (7, False)
    assert row["device_browser_version"] == "113.0.0.0"
    assert row["originalComponent_componentId"] is None


def test_ids_are_opaque_text():
    ids = ['"0805"', "12", '"12"', "12.0", '"12.0"', "12345678901234567890123", '"1e5"']
    lines = [f'{{"date":"2023-05-15","relatedComponent":{{"componentId":{id_}}}}}' for id_ in ids]
    stored = read_log("\n".join(lines).encode()).get_column("relatedComponent_componentId")
    assert stored == ["0805", "12", "12", "12", "12.0", "12345678901234567890123", "1e5"]


@pytest.mark.parametrize(
    ("date_text", "time_text", "expected"),
    [
        ("2023-05-01", "23:30:00-02:00", "2023-05-02 01:30:00"),
        ("2023-05-01", "00:30:00.25+0530", "2023-04-30 19:00:00.250000"),
        ("2023/5/1", "1:05 PM", "2023-05-01 13:05:00"),
        ("20230501", "12:00:01 am", "2023-05-01 00:00:01"),
        ("25.04.2023", "10:00:00,123456789", "2023-04-25 10:00:00.123456"),
        ("04/25/2023", "", "2023-04-25 00:00:00"),
        ("05/05/2023", "10:00", "2023-05-05 10:00:00"),
        ("1 May 2023", "10:00:00 UTC", "2023-05-01 10:00:00"),
        ("01/May/2023:10:00:00 +0100", "", "2023-05-01 09:00:00"),
        ("", "2023-05-01 10:00:00", "2023-05-01 10:00:00"),
        ("2023-05-25T23:30:00-05:00", "23:30:00", "2023-05-26 04:30:00"),
        ("2023-05-25T00:00:00+02:00", "10:00", "2023-05-25 08:00:00"),
        ("2023-05-25", "1970-01-01T10:00:00Z", "2023-05-25 10:00:00"),
        ("Thu, 25 May 2023 10:00:00 GMT", "", "2023-05-25 10:00:00"),
        ("2023-05-25 10:00:00 +0200 CEST", "", "2023-05-25 08:00:00"),
        (1682935200, "", "2023-05-01 10:00:00"),
        (1682935200500, "", "2023-05-01 10:00:00.500000"),
    ],
)
def test_dates_and_times_become_utc(date_text, time_text, expected):
    [row] = read_log(encode_json_lines([{"date": date_text, "time": time_text}])).rows
    assert row["timestamp"] == datetime.fromisoformat(expected + "Z")
    assert str(row["date"]) == expected[:10]


def test_an_ambiguous_date_requires_the_date_order_setting():
    log = encode_json_lines(make_events(3, "01/05/2023"))
    assert "01/05/2023" in read_log(log).quarantine_reason
    assert "logs.date_order" in read_log(log).quarantine_reason
    assert read_log(log, date_order="day_first").get_column("date") == [date(2023, 5, 1)] * 3
    assert read_log(log, date_order="month_first").get_column("date") == [date(2023, 1, 5)] * 3


def test_a_later_date_in_the_file_determines_the_order(monkeypatch):
    monkeypatch.setattr(compression, "BLOCK_BYTES", 2000)
    monkeypatch.setattr("partrec.ingest.logs.reader.BATCH_ROWS", 2)
    result = read_log(
        encode_json_lines(make_events(20, "12/05/2023") + make_events(1, "13/05/2023"))
    )
    assert result.get_column("date") == [date(2023, 5, 12)] * 20 + [date(2023, 5, 13)]
    assert not result.quarantine_reason


VALID_RECORD = json.dumps(make_event(0)).encode()
INVALID_RECORDS = {
    "truncated in a string": (VALID_RECORD[:300], MALFORMED),
    "truncated after a key": (b'{"date": "2023-05-15", "device":', MALFORMED),
    "text": (b"<html>502 Bad Gateway</html>", NOT_AN_OBJECT),
    "a number": (b"42", NOT_AN_OBJECT),
    "half a surrogate pair": (b'{"date": "2023-05-15", "origin": "\\ud800"}', MALFORMED),
    "Latin-1 value": (b'{"date": "2023-05-15", "geoIp": {"city": "M\xfcnchen"}}', NOT_UTF8),
    "Latin-1 key": (b'{"date": "2023-05-15", "geoIp": {"\xfc": 1}}', NOT_UTF8),
    "Latin-1 top key": (b'{"date": "2023-05-15", "\xfc": 1}', NOT_UTF8),
    "no date": (b'{"origin": "search"}', NO_DATE),
    "no such day": (b'{"date": "2023-02-30"}', NO_DATE),
    "unset date": (b'{"date": "0001-01-01T00:00:00Z"}', NO_DATE),
    "future date": (b'{"date": "2999-01-01"}', FUTURE_DATE),
    "too large": (b'{"date": "2023-05-15", "x": "%s"}' % (b"a" * 10**7), TOO_LARGE),
    "deep": (b'{"date": "2023-05-15", "x": %s1%s}' % (b"[" * 32, b"]" * 32), TOO_DEEP),
    "very deep": (b'{"a":' * 50_000 + b"1" + b"}" * 50_000, TOO_DEEP),
}


@pytest.mark.parametrize("in_array", [False, True])
@pytest.mark.parametrize("case", INVALID_RECORDS)
def test_only_the_invalid_record_is_rejected(case, in_array):
    record, reason = INVALID_RECORDS[case]
    lines = [*JSON_LINES.splitlines()[:2], record, *JSON_LINES.splitlines()[2:5]]
    result = read_log(b"[" + b",\n".join(lines) + b"]" if in_array else b"\n".join(lines))
    assert result.rejects == [(3, reason)]
    assert result.read_count == 6
    assert result.get_column("searchId") == [f"search-{number}" for number in range(5)]


def test_records_within_the_limits_are_read():
    deep = b'{"date": "2023-05-15", "x": %s1%s}' % (b"[" * 31, b"]" * 31)
    large = b'{"date": "2023-05-15", "x": "%s"}' % (b"a" * 1_000_000)
    assert len(read_log(b"\n".join([deep, large, large])).rows) == 3


def test_a_record_after_a_truncated_one_on_the_same_line_is_read():
    result = read_log(VALID_RECORD[:25] + JSON_LINES)
    assert (len(result.rows), result.rejects) == (40, [(1, MALFORMED)])


def test_trailing_text_after_a_record_is_rejected():
    result = read_log(VALID_RECORD + b" oops\n" + JSON_LINES)
    assert (len(result.rows), result.rejects) == (41, [(1, NOT_AN_OBJECT)])


def test_a_malformed_indented_record_is_one_reject_at_its_first_line():
    texts = [json.dumps(record, indent=2) for record in make_events(3)]
    texts[1] = texts[1].replace('"origin": "search",', '"origin": "search"')
    result = read_log("\n".join(texts).encode())
    assert result.get_column("searchId") == ["search-0", "search-2"]
    assert result.rejects == [(texts[0].count("\n") + 2, MALFORMED)]


def test_a_truncated_gzip_yields_its_complete_records():
    result = read_log(gzip.compress(encode_json_lines(make_events(2000)))[:-3000])
    assert 1500 < len(result.rows) < 2000
    assert result.read_count == len(result.rows) + len(result.rejects) == len(result.rows) + 1


def test_a_corrupt_gzip_is_quarantined():
    compressed = gzip.compress(JSON_LINES)
    assert "gzip is corrupt" in read_log(compressed[:-8] + bytes(8)).quarantine_reason


def test_reading_stops_early_for_an_unsupported_format():
    result = read_log(b"GET /index.html 200\n" * 1_000_000)
    assert "not a JSON, CSV or Parquet log" in result.quarantine_reason
    assert result.read_count < 100_000


def test_a_mistyped_value_is_counted_and_stored_as_null():
    values = [3, "first", {"rank": 1}, 2.5, "N/A"]
    result = read_log(encode_json_lines(make_event(0, searchPosition=value) for value in values))
    assert result.get_column("searchPosition") == [3, None, None, None, None]
    assert result.mistyped_counts == {"searchPosition": 3}


def test_a_field_seen_only_in_the_last_record_is_reported():
    last = make_event(
        9, phone="555-0100", device={"screen": {"width": 1}}, carts={"visit-000001": 2}
    )
    result = read_log(encode_json_lines([*make_events(9), last]))
    assert result.unknown_fields == {"phone", "device_screen_width", "carts_*"}
    assert "555-0100" not in str(result.rows)


def test_an_id_used_as_a_key_is_not_reported_as_a_name():
    record = make_event(0, cart={"j_smith": 1}, user={"userId": "j_smith"})
    assert read_log(encode_json_lines([record])).unknown_fields == {"cart_*"}


def test_a_missing_value_marker_in_an_id_becomes_null():
    [row] = read_log(encode_json_lines([make_event(0, jsessionId="-", user={"email": "N/A"})])).rows
    assert (row["jsessionId"], row["user_email"]) == (None, None)


def test_an_unknown_field_contributes_to_the_event_id():
    log = encode_json_lines(make_event(0, request=request) for request in ("a", "b", "a"))
    first, second, third = read_log(log).get_column("eventId")
    assert first == third != second


def test_an_object_keyed_by_ids_loses_no_field_and_changes_no_digest():
    records = [{f"key{number}": 1} | make_event(number) for number in range(300)]
    records.append(make_event(300, originalComponent={"componentId": "7"}))
    forward_result, reversed_result = read_log(encode_json_lines(records)), read_log(
        encode_json_lines(reversed(records))
    )
    assert forward_result.rows == reversed_result.rows[::-1]
    assert forward_result.rows[-1]["originalComponent_componentId"] == "7"


def test_other_key_names_are_mapped_by_settings():
    record = {"ts": "2023-05-15T10:00:00Z", "customer": {"no": 7}, "to": {"sku": "A", "maker": "B"}}
    fields = {
        "date": "ts",
        "user.userId": "customer.no",
        "relatedComponent": "to",
        "relatedComponent_componentId": "to.sku",
    }
    result = read_log(encode_json_lines([record]), fields=fields)
    names = ["user_userId", "relatedComponent_componentId", "relatedComponent_maker", "time"]
    assert [result.rows[0][name] for name in names] == ["7", "A", "B", time(10)]
    assert not result.unknown_fields


def test_a_misspelled_mapping_suggests_the_closest_field():
    with pytest.raises(SettingsError, match="did you mean 'sessionId'"):
        read_log(JSON_LINES, fields={"sesionId": "sid"})


def test_a_field_in_privacy_keep_is_stored_as_text():
    result = read_log(JSON_LINES, PrivacySettings(keep=("tracking.campaign",)))
    assert result.get_column("tracking_campaign") == ["spring"] * 40
    assert result.unknown_fields == {"tracking_tags_a"}
