import time
from datetime import UTC, date, datetime

import numpy as np
import pytest

from partrec.core.errors import SettingsError
from partrec.ingest.logs.occurrences import OccurrenceCounter
from partrec.ingest.logs.reader import NO_DATE
from tests.ingest.reading import read_log
from tests.workspaces import Workspace, encode_json_lines, make_event, make_events


@pytest.mark.parametrize(
    "fields",
    [
        {"date": "[25/May/2023:13:41:20 +0300]"},
        {"date": "[Thu May 25 10:41:20.000000 2023]"},
        {"date": "Thu May 25 10:41:20 UTC 2023"},
        {"date": "Thu May 25 03:41:20 PDT 2023"},
        {"date": "Thu May 25 16:11:20 GMT+05:30 2023"},
        {"date": "Thu May 25 2023 12:41:20 GMT+0200 (Central European Summer Time)"},
        {"date": "May 25, 2023, 10:41:20\N{NARROW NO-BREAK SPACE}AM"},
        {"date": "Thursday, May 25, 2023 at 10:41:20 a.m."},
        {"date": "2023-05-25T12:41:20+02:00[Europe/Madrid]"},
        {"date": "20230525T104120Z"},
        {"date": "/Date(1685011280000+0200)/"},
        {"date": 1685011280000000000},
        {"date": {"$date": "2023-05-25T10:41:20Z"}},
        {"date": [2023, 5, 25, 10, 41, 20]},
        {"date": [2023, 5, 25], "time": [10, 41, 20]},
        {"date": "2023-05-25", "time": "12:41:20 CEST"},
    ],
    ids=str,
)
def test_each_format_gives_the_same_instant(fields):
    result = read_log(encode_json_lines([fields]))
    assert result.get_column("timestamp") == [datetime(2023, 5, 25, 10, 41, 20, tzinfo=UTC)]
    assert not result.mistyped_counts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2023-01-15 00:30", "2023-01-14 23:30"),
        ("2023-07-15 00:30", "2023-07-14 22:30"),
        ("2023-03-26 01:59", "2023-03-26 00:59"),
        ("2023-03-26 02:30", "2023-03-26 01:30"),  # skipped by the transition
        ("2023-03-26 03:00", "2023-03-26 01:00"),
        ("2022-10-30 02:30", "2022-10-30 00:30"),  # repeated by the transition
        ("2022-10-30 02:30 CET", "2022-10-30 01:30"),
        ("2022-10-30 03:00", "2022-10-30 02:00"),
        ("2023-07-15 00:30Z", "2023-07-15 00:30"),
        ("1685011280", "2023-05-25 10:41:20"),
        ("2023-07-15", "2023-07-15 00:00"),
    ],
)
def test_time_zone_applies_only_to_times_without_an_offset(text, expected):
    [row] = read_log(encode_json_lines([{"date": text}]), time_zone="Europe/Madrid").rows
    assert row["timestamp"] == datetime.fromisoformat(f"{expected}Z")
    assert row["date"] == date.fromisoformat(expected[:10])


def test_dates_padded_with_midnight_stay_on_their_day():
    records = [{"date": "2023-07-15 00:00:00", "origin": number} for number in range(5)]
    assert set(read_log(encode_json_lines(records), time_zone="Asia/Tokyo").get_column("date")) == {
        date(2023, 7, 15)
    }
    records.append({"date": "2023-07-15 00:00:01"})
    assert set(read_log(encode_json_lines(records), time_zone="Asia/Tokyo").get_column("date")) == {
        date(2023, 7, 14)
    }


def test_an_ambiguous_zone_abbreviation_needs_the_time_zone():
    log = encode_json_lines([{"date": "Thu May 25 18:41:20 CST 2023"}])
    assert read_log(log).rejects == [(1, NO_DATE)]
    assert read_log(log, time_zone="Asia/Shanghai").rows[0]["timestamp"].hour == 10


def test_an_unknown_time_zone_suggests_the_closest_name():
    with pytest.raises(SettingsError, match="logs.time_zone.*did you mean 'America/New_York'"):
        read_log(b"", time_zone="America/New York")


def test_occurrences_are_counted_across_batches():
    digests = np.random.default_rng(0).integers(0, 40, 600).astype(np.uint64)
    counter = OccurrenceCounter()
    counts = [counter.count_previous(batch) for batch in np.split(digests, [0, 300, 310, 315, 400])]
    expected = [(digests[:index] == digest).sum() for index, digest in enumerate(digests)]
    assert np.concatenate(counts).tolist() == expected


@pytest.mark.parametrize(
    ("times", "expected_count"),
    [
        ([None, None, None], 3),
        (["10:41", "10:41"], 2),
        (["10:41:00", "10:41:00", "10:42:00", "10:43:00"], 4),
        (["00:00:00"] * 20, 20),
        (["10:41:00", "10:41:00"], 1),
        (["10:41:00", "10:41:00", "10:42:00", "10:43:00", "10:43:07", "10:43:07"], 4),
        ([None, None, "10:43:07", "10:43:07"], 3),
    ],
)
def test_identical_records_are_distinct_events_only_without_seconds(
    times, expected_count, monkeypatch
):
    log = encode_json_lines(make_event(0, time=text) for text in times)
    event_ids = read_log(log).get_column("eventId")
    assert len(set(event_ids)) == expected_count
    assert event_ids[:1] == read_log(log.splitlines()[0]).get_column("eventId")
    monkeypatch.setattr("partrec.ingest.logs.compression.BLOCK_BYTES", 500)
    monkeypatch.setattr("partrec.ingest.logs.reader.BATCH_ROWS", 1)
    assert read_log(log).get_column("eventId") == event_ids


def test_untimed_records_deduplicate_across_copies_and_versions_of_a_file(tmp_path):
    workspace = Workspace(tmp_path)
    clicks = make_events(2, time=None) * 3
    workspace.write_log("a.json", clicks)
    workspace.write_log("copy.json", clicks)
    workspace.load_logs()
    assert workspace.count_rows() == 6
    workspace.write_log("a.json", clicks + clicks[:1])
    workspace.load_logs()
    assert workspace.count_rows() == 7


def test_future_records_are_read_again_when_their_date_is_reached(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path)
    workspace.write_log("all_future.json", make_events(10, "2023-05-20"))
    workspace.write_log(
        "some_future.json",
        [*make_events(10), make_event(10, "2023-05-20"), make_event(11, "2099-01-01")],
    )
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", datetime(2023, 5, 15, tzinfo=UTC).timestamp)
        assert "check this machine's clock" in workspace.load_logs_expecting_error()
        assert "no new logs" in workspace.load_logs()
    assert workspace.count_rows() == 10
    workspace.load_logs()
    assert workspace.count_rows() == 21
    assert workspace.run_query("SELECT line FROM rejects") == [{"line": 12}]
    assert "no new logs" in workspace.load_logs()
