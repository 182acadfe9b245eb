import numpy as np
import pyarrow as pa
import pytest

from partrec.ingest.visitor_flags import FLAG_INPUT_COLUMNS, compute_visitor_flags

DAY_SECONDS = 86_400


def make_rows(seconds, **columns):
    """In `columns`, a function gives the value for each event's index."""
    columns = {"relatedComponent_componentId": lambda index: f"part{index}", **columns}
    return [
        {"timestamp": int(second) * 1_000_000}
        | {name: value(index) if callable(value) else value for name, value in columns.items()}
        for index, second in enumerate(seconds)
    ]


def make_random_seconds(count, start=30_000, duration=30_000):
    return np.sort(np.random.default_rng(count).integers(start, start + duration, count))


def make_visits(visit_count, name="visit", **columns):
    starts = make_random_seconds(visit_count)
    return make_rows(
        (starts[:, None] + [0, 21, 75, 110]).ravel(),
        **{
            "sessionId": lambda index: f"{name}{index // 4}",
            "ip": lambda index: f"{name}-address{index // 4}",
            "relatedComponent_componentId": lambda index: f"part{index * 7 % 31}",
            **columns,
        },
    )


def compute_flags(rows, resolution_seconds=1):
    times = np.array([row["timestamp"] for row in rows], np.int64)
    columns = {
        name: pa.array([row.get(name) for row in rows], pa.string()).dictionary_encode()
        for name in FLAG_INPUT_COLUMNS
        if name != "timestamp"
    }
    times -= times % (resolution_seconds * 1_000_000)
    columns["timestamp"] = pa.array(times, pa.timestamp("us", "UTC"))
    flags = compute_visitor_flags(pa.RecordBatch.from_pydict(columns))
    return {name: mask.tolist() for name, mask in flags.items()}


def make_unique_id(index):
    return f"unique{index}"


BACKGROUND_ROWS = make_visits(200)
MONITOR_SECONDS = np.arange(5, DAY_SECONDS, 300) + np.arange(288) % 3
MONITOR = {"ip": "monitor", "relatedComponent_componentId": "part3"}
ROBOTS = {
    "monitor with a session": make_rows(MONITOR_SECONDS, sessionId="s", **MONITOR),
    "monitor with unique sessions": make_rows(MONITOR_SECONDS, sessionId=make_unique_id, **MONITOR),
    "monitor without sessions": make_rows(MONITOR_SECONDS, **MONITOR),
    "monitor for four hours": make_rows(MONITOR_SECONDS[:49], sessionId="s", **MONITOR),
    "monitor without an address": make_rows(
        MONITOR_SECONDS, sessionId=make_unique_id, relatedComponent_componentId="part3"
    ),
    "monitor of two pages": make_rows(
        (MONITOR_SECONDS[:, None] + [0, 2]).ravel(),
        ip="monitor",
        sessionId=lambda index: f"check{index // 2}",
        relatedComponent_componentId=lambda index: f"part{index % 2}",
    ),
    "fast crawler": make_rows(np.arange(0, 120, 2), ip="crawler", sessionId="s"),
    "irregular crawler": make_rows(make_random_seconds(300, duration=3000), jsessionId="s"),
    "crawler with unique sessions": make_rows(
        make_random_seconds(300, duration=3000), ip="crawler", sessionId=make_unique_id
    ),
    "slow crawler without cookies": make_rows(np.arange(150) * 60, ip="crawler"),
    "signed-in crawler": make_rows(np.arange(45) * 2, user_userId="u", sessionId=make_unique_id),
    "visit of 1,000 clicks": make_rows(make_random_seconds(1000), sessionId="s", user_userId="u"),
}
PEOPLE = {
    "office": make_visits(400, "office", ip="office"),
    "heavy user": make_rows(
        make_random_seconds(300), ip="desk", user_userId="u", sessionId="one long session"
    ),
    "team account": make_visits(40, "team", user_userId="team", ip=lambda i: f"desk{i // 20}"),
    "evenly spaced visit": make_rows(np.arange(70) * 30, ip="home", sessionId="s"),
    "many open tabs": make_rows(np.arange(25), ip="home", sessionId="s"),
    "terminal with three accounts": make_rows(
        make_random_seconds(30), ip="lab", sessionId="s", user_userId=lambda i: f"u{i // 10}"
    ),
}


@pytest.mark.parametrize("resolution_seconds", [1, 60])
@pytest.mark.parametrize("name", ROBOTS)
def test_only_the_robot_is_flagged(name, resolution_seconds):
    flags = compute_flags(BACKGROUND_ROWS + ROBOTS[name], resolution_seconds)
    assert flags["isRobot"] == [False] * len(BACKGROUND_ROWS) + [True] * len(ROBOTS[name])


@pytest.mark.parametrize("resolution_seconds", [1, 60, 3600, DAY_SECONDS])
@pytest.mark.parametrize("name", PEOPLE)
def test_people_get_no_flag(name, resolution_seconds):
    flags = compute_flags(BACKGROUND_ROWS + PEOPLE[name], resolution_seconds)
    assert [flag for flag, mask in flags.items() if any(mask)] == []


def test_an_office_is_not_a_robot_in_logs_without_session_ids():
    assert not any(compute_flags(make_visits(400, ip="office", sessionId=None))["isRobot"])


def test_a_monitor_does_not_flag_the_office_that_shares_its_address():
    office = make_visits(50, ip="monitor")
    flags = compute_flags(office + ROBOTS["monitor with unique sessions"])
    assert flags["isRobot"] == [False] * 200 + [True] * 288


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("device_type", "Robot", True),
        ("device_os", "Spider", True),
        ("device_browser_type", "bot", True),
        ("device_browser_group", "Robot/Spider", True),
        ("device_browser_name", "Googlebot/2.1", True),
        ("device_browser_name", "curl", True),
        ("device_browser_name", "HeadlessChrome 113", True),
        ("device_browser_name", "python-requests", True),
        ("device_group", "CUBOT_X30", False),
        ("device_os", "Android (Cubot)", False),
        ("device_browser_name", "Chrome 113", False),
        ("device_os", "Bot+" + "A" * 39 + "=", False),  # a pseudonym
    ],
)
def test_device_fields_name_robots(column, value, expected):
    assert compute_flags(make_rows([0], **{column: value}) + BACKGROUND_ROWS[:1])["isRobot"] == [
        expected,
        False,
    ]


@pytest.mark.parametrize(
    ("flag", "rows"),
    [
        ("hasSharedUserId", make_visits(300, "guest", user_userId="visitor")),
        ("hasSharedUserId", make_visits(25, "guest", user_userId="visitor")),
        ("hasSharedUserId", make_visits(60, "guest", user_userId="visitor", ip=None)),
        ("hasSharedUserId", make_visits(60, "guest", user_userId="visitor", ip="proxy")),
        ("hasSharedSessionId", make_visits(300, "guest", sessionId="default")),
        ("hasSharedSessionId", make_visits(30, "guest", sessionId=None, jsessionId="default")),
        ("hasSharedSessionId", make_visits(6, sessionId="x", user_userId=lambda i: f"u{i // 4}")),
    ],
)
def test_a_shared_id_is_flagged_and_is_not_a_robot(flag, rows):
    flags = compute_flags(BACKGROUND_ROWS + rows)
    assert flags.pop(flag) == [False] * len(BACKGROUND_ROWS) + [True] * len(rows)
    assert not any(map(any, flags.values()))


def test_the_most_active_account_of_a_large_site_is_not_flagged_as_shared():
    rows = make_visits(2000) + make_visits(60, "own", user_userId="u", ip="desk")
    assert not any(compute_flags(rows)["hasSharedUserId"])


def test_flags_do_not_depend_on_the_row_order():
    rows = (
        BACKGROUND_ROWS
        + ROBOTS["monitor of two pages"]
        + make_visits(60, "guest", user_userId="visitor")
    )
    order = np.random.default_rng(0).permutation(len(rows))
    expected = {name: [mask[i] for i in order] for name, mask in compute_flags(rows).items()}
    assert compute_flags([rows[index] for index in order]) == expected
