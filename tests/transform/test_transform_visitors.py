from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from partrec.core import examples as layout
from partrec.core.events import VISITOR_FLAGS
from partrec.core.people import NO_PERSON
from tests.workspaces import make_events


def make_view(part, time="10:00:00", session=None, user=None, day="2023-05-15", **fields):
    record = {"date": day, "time": time, "sessionId": session, "user": {"userId": user}}
    return record | {"relatedComponent": {"componentId": part}, **fields}


def run_transform(site):
    site.check_output("run", "--until", "transform")
    return site.get_artifact_path("transform", "examples")


def read_visitors(directory):
    """Return each visitor's row, by the visitor's concatenated part ids."""
    histories = layout.read_histories(directory, *layout.SPLITS)
    part_ids = pq.read_table(directory / layout.COMPONENTS)["componentId"].to_pylist()
    visitors = pq.read_table(directory / layout.VISITORS).to_pylist()
    spans = zip(histories.offsets[:-1], histories.offsets[1:], visitors, strict=True)
    return {
        "".join(part_ids[index] for index in histories.item_indices[start:end]): visitor
        for start, end, visitor in spans
    }


def get_notes(site):
    return site.get_last_run_steps()["transform"]["report"]["notes"]


@pytest.mark.parametrize("time", ["10:00", None])
def test_tied_views_keep_the_order_of_logs_and_lines(site, time):
    site.write_log("2-afternoon.json", [make_view(part, time, "s") for part in "ybx"])
    site.load_logs()
    site.write_log("1-morning.json", [make_view(part, time, "s") for part in "mza"])
    assert list(read_visitors(run_transform(site))) == ["mzaybx"]


def test_line_order_overrides_links_and_links_order_separate_logs(site):
    def make_transition(session, start, end):
        return make_view(end, session=session, originalComponent={"componentId": start})

    site.write_log("a.json", [make_transition("s", "b", "a"), make_transition("s", "c", "b")])
    site.write_log("b.json", [make_transition("t", "y", "x")])
    site.write_log("c.json", [make_transition("t", "z", "y")])
    assert set(read_visitors(run_transform(site))) == {"bacb", "zyx"}


@pytest.mark.parametrize("has_plugin", [False, True])
def test_previous_views_belong_to_the_account_that_signs_in(site, has_plugin):
    if has_plugin:
        columns = ["eventId", "timestamp", "user_userId", "sessionId", "jsessionId"]
        columns += ["originalComponent_componentId", "relatedComponent_componentId"]
        source = f"def preprocessing_fn(events):\n    return events.select({columns})\n"
        (site.directory / "mine.py").write_text(source)
        site.write_settings('[paths]\nmodule = "mine.py"')
    site.write_log(
        "a.json", [make_view(part, "23:59:00", "night", day="2023-05-14") for part in "ba"]
    )
    site.write_log(
        "b.json",
        [
            make_view("c", "00:01:00", "night", "ann"),
            make_view("d", "09:00:00", "terminal"),
            make_view(None, "09:01:00", "terminal", "bob"),
            make_view("e", "09:02:00", "terminal", "bob"),
            make_view("f", "11:00:00", "terminal"),
            make_view(None, "11:01:00", "terminal", "eve"),
            make_view("g", "12:00:00", "terminal"),
            make_view(None, "13:00:00", "no views", "joe"),
        ],
    )
    visitors = read_visitors(run_transform(site))
    assert not visitors.pop("g")["known"]
    assert {history: row["visitor"] for history, row in visitors.items()} == {
        "bac": site.key.pseudonymize("ann"),
        "de": site.key.pseudonymize("bob"),
        "f": site.key.pseudonymize("eve"),
    }


def test_visitors_from_one_address_are_one_person(site):
    visits = {  # part: user and address
        **dict.fromkeys("ab", (None, 1)),
        "c": ("ann", 2),
        "d": (None, 2),
        "e": ("bob", 3),
        "f": ("eve", 3),
        "g": (None, 3),
    }
    site.write_log(
        "a.json",
        [
            make_view(part, session=f"session-{part}", user=user, ip=f"192.0.2.{address}")
            for part, (user, address) in visits.items()
        ],
    )
    people = {part: row["person"] for part, row in read_visitors(run_transform(site)).items()}
    assert (people["b"], people["d"], people["g"]) == (people["a"], people["c"], NO_PERSON)
    assert len({people[part] for part in "acefg"}) == 5


@pytest.mark.parametrize(
    "changes",
    [
        {"user": {"userId": "web-visitor"}},
        {"user": None, "sessionId": "web-session"},
        {"user": {"userId": "web-visitor"}, "sessionId": "web-session"},
    ],
)
def test_shared_id_falls_back_to_the_next_id(site, changes):
    site.write_log("a.json", make_events(300, **changes))
    visitors = pq.read_table(run_transform(site) / layout.VISITORS)
    assert visitors["known"].to_pylist() == [False] * 60
    assert len(set(visitors["person"].to_pylist())) == 60


def test_robots_stay_in_the_warehouse_and_out_of_the_examples(site):
    site.write_log("people.json", make_events(50))
    monitor = {"ip": "192.0.2.9", "user": None, "relatedComponent": {"componentId": "watched"}}
    checks = [make_events(1, start=300 * index, **monitor)[0] for index in range(1, 41)]
    for server in range(2):  # neither log has enough checks by itself
        site.write_log(f"web{server}.json", checks[server::2])
        site.load_logs()
    site.write_settings("[transform]\nmax_missing_percent = 100\nsplit_files = true")
    directory = run_transform(site)
    assert (site.count_rows(), site.count_rows("events WHERE isRobot")) == (90, 40)
    assert sum(layout.read_summary(directory).row_counts.values()) == 50
    assert "watched" not in pq.read_table(directory / layout.COMPONENTS)["componentId"].to_pylist()
    assert "excluded 40 events by robots" in get_notes(site)
    column_names = pq.read_table(directory / layout.TRAIN).column_names
    assert not {*VISITOR_FLAGS, "sourceLine", "sourceId"}.intersection(column_names)


def test_logs_of_robots_alone_fail_with_the_cause(site):
    site.write_log("a.json", make_events(20, device={"type": "Robot"}))
    result = site.run_command("run", "--until", "transform")
    assert result.code == 1 and "(20) is flagged isRobot" in result.err


def test_outlier_is_stored_and_used_once_the_latest_day_reaches_it(site):
    site.write_settings("[transform]\nhistory_days = 2")
    site.write_log("a.json", make_events(100) + make_events(1, "2023-05-17", start=500))
    summary = layout.read_summary(run_transform(site))
    assert summary.latest_time == datetime(2023, 5, 15, 0, 1, 39, tzinfo=UTC)
    assert (sum(summary.row_counts.values()), site.count_rows()) == (100, 101)
    assert "excluded 1 event after the latest day, 2023-05-15" in get_notes(site)
    site.write_log("b.json", make_events(100, "2023-05-17", start=100))
    assert sum(layout.read_summary(run_transform(site)).row_counts.values()) == 101
