"""A log that is uploaded again removes only the stored events that it corrects."""

import os
import random

import pytest

from tests.workspaces import make_event, make_events

UNACCOUNTED_ROWS_SQL = "read - kept - duplicate - rejected - erased - replaced - expired - lost"


def upload_log(site, records, name="access.json"):
    path = site.write_log(name, records)
    return path, site.load_logs()


def get_search_ids(site):
    return sorted(row["searchId"] for row in site.run_query("SELECT searchId FROM events"))


def list_search_ids(*record_lists):
    return sorted({record["searchId"] for records in record_lists for record in records})


def assert_consistent_accounting(site):
    assert site.count_rows(f"files WHERE held IS NULL AND {UNACCOUNTED_ROWS_SQL} != 0") == 0


def make_event_without_time(number):
    return {key: value for key, value in make_event(number).items() if key != "time"}


def make_single_visitor_events(count, start=0, day="2023-05-15"):
    visitor = {name: make_event(0)[name] for name in ("sessionId", "jsessionId", "ip", "user")}
    return make_events(count, day, start, **visitor)


SECOND_SERVER = [make_event(number + 500, time=make_event(number)["time"]) for number in range(40)]
VERSION_PAIRS = {
    "tail trimmed": (make_events(70), make_events(30)),
    "head trimmed": (make_events(70), make_events(60, start=10)),
    "middle removed": (make_events(70), make_events(30) + make_events(30, start=40)),
    "rolling window": (make_events(70), make_events(70, start=10)),
    "rolling window of one visitor": (
        make_single_visitor_events(70),
        make_single_visitor_events(70, 10),
    ),
    "rolling window without times": tuple(
        [make_event_without_time(number) for number in range(start, start + 70)]
        for start in (0, 10)
    ),
    "rolling window with every time at midnight": tuple(
        [record | {"time": "00:00:00"} for record in make_single_visitor_events(70, start)]
        for start in (0, 10)
    ),
    "tail trimmed, then extended": (make_events(70), make_events(60) + make_events(10, start=100)),
    "second server": (make_events(40), SECOND_SERVER),
    "rotated at noon": (
        [*make_events(30, start=100), make_event_without_time(900)],
        [*make_events(30, start=50_000), make_event_without_time(901)],
    ),
}


@pytest.mark.parametrize("case", VERSION_PAIRS)
def test_upload_keeps_every_event_once(site, case):
    first, second = VERSION_PAIRS[case]
    upload_log(site, first)
    upload_log(site, second)
    assert get_search_ids(site) == list_search_ids(first, second)
    assert_consistent_accounting(site)
    assert not list(site.directory.glob("data/warehouse/spares/*/*"))


@pytest.mark.parametrize(
    "changes",
    [
        {"origin": "menu"},
        {"time": "08:00:00"},
        {"date": "2023-05-14"},
        {"sessionId": "other", "jsessionId": "other", "user": None},
    ],
    ids=lambda changes: min(changes),
)
def test_correction_replaces_first_middle_and_last_event(site, changes):
    upload_log(site, make_events(30))
    corrected = [make_event(n, **changes) if n in (0, 12, 29) else make_event(n) for n in range(30)]
    _, output = upload_log(site, corrected)
    assert "access.json corrects 3 stored events" in output
    actual = site.read_stored_events()
    site.write_settings('[paths]\ndata = "expected"')
    site.load_logs()
    assert actual == site.read_stored_events()


def test_correction_of_every_event_replaces_the_log(site):
    upload_log(site, make_events(30))
    upload_log(site, make_events(30, origin="menu"))
    assert site.count_rows() == site.count_rows("events WHERE origin = 'menu'") == 30
    assert site.count_rows("files") == 1


def test_correction_in_trimmed_log_keeps_the_trimmed_events(site):
    upload_log(site, make_events(50))
    _, output = upload_log(site, [make_event(0, origin="menu"), *make_events(29, start=1)])
    assert "retained 20 stored events missing from access.json" in output
    assert site.run_query("SELECT read, kept, duplicate, replaced FROM files ORDER BY read") == [
        {"read": 30, "kept": 30, "duplicate": 0, "replaced": 0},
        {"read": 50, "kept": 20, "duplicate": 29, "replaced": 1},
    ]


def test_restoring_a_previous_version_undoes_a_correction(site):
    path, _ = upload_log(site, make_events(50))
    modified_ns = path.stat().st_mtime_ns
    upload_log(site, [make_event(0, origin="menu"), *make_events(29, start=1)])
    os.utime(site.write_log("access.json", make_events(50)), ns=(modified_ns, modified_ns))
    site.load_logs()
    assert site.count_rows() == site.count_rows("events WHERE origin = 'search'") == 50
    assert site.count_rows("files") == 1


@pytest.mark.parametrize(
    "settings",
    ['fields = { originalComponent = "target" }', 'time_zone = "Asia/Kolkata"'],
    ids=["fields", "time zone"],
)
@pytest.mark.parametrize(("start", "count"), [(0, 15), (20, 40)])
def test_settings_that_change_ids_leave_no_duplicates_in_a_changed_log(
    site, settings, start, count
):
    target = {"componentId": "7"}
    upload_log(site, make_events(40, target=target))
    site.write_settings(f"[logs]\n{settings}")
    upload_log(site, make_events(count, start=start, target=target))
    assert get_search_ids(site) == list_search_ids(make_events(40), make_events(count, start=start))
    assert_consistent_accounting(site)


@pytest.mark.parametrize("seed", range(3))
def test_random_uploads_store_the_latest_version_of_every_event(site, seed):
    generator = random.Random(seed)
    servers = [
        [make_event(n, f"2023-05-{15 + n % 1000 // 70}") for n in range(start, start + 200)]
        for start in (0, 86_400 * 5)  # the same times of day, with other visitors
    ]
    windows, expected = [(0, 30), (0, 30)], {}
    for step in range(9):
        server = generator.choice([0, 0, 1])
        records, (start, end) = servers[server], windows[server]
        action = generator.choice(
            ["grow", "roll", "truncate", "trim", "correct", "rotate", "restore"]
        )
        shift = generator.randint(1, 15)
        start, end = windows[server] = {
            "grow": (start, end + shift),
            "roll": (start + shift, end + shift),
            "truncate": (start, max(start + 12, end - shift)),
            "trim": (min(start + shift, end - 12), end),
            "rotate": (end, end + 15),
            "restore": (0, end),
        }.get(action, (start, end))
        if action == "correct":
            upload_log(site, records[start:end])
            for index in generator.sample(range(start, end), 3):
                records[index] = records[index] | {"origin": f"correction-{step}"}
        upload_log(site, records[start:end])
        expected |= {record["searchId"]: record["origin"] for record in records[start:end]}
        actual = site.run_query("SELECT searchId, origin FROM events")
        assert sorted(tuple(row.values()) for row in actual) == sorted(expected.items()), action
    assert_consistent_accounting(site)
    assert not list(site.directory.glob("data/warehouse/spares/*/*"))
