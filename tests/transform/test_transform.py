import numpy as np
import pyarrow.parquet as pq
import pytest

from partrec.core import examples as layout
from partrec.pipeline.artifact_properties import read_artifact_properties
from partrec.transform import event_reader
from tests.workspaces import make_component, make_events


def make_click(minute, related, original=None, **visitor):
    record = {"date": "2023-05-15", "time": f"10:{minute:02d}:00", "origin": "search", **visitor}
    record["relatedComponent"] = {"componentId": related, "maker": f"maker of {related}"}
    return record | {"originalComponent": {"componentId": original}}


def run_transform(site, records, settings=""):
    site.write_log("a.json", records)
    site.write_settings(f"[transform]\nsplit_files = true\n{settings}")
    site.check_output("run", "--until", "transform")
    return site.get_artifact_path("transform", "examples")


def read_id_strings(directory, *splits):
    histories = layout.read_histories(directory, *splits)
    ids = pq.read_table(directory / layout.COMPONENTS)["componentId"].to_pylist()
    spans = zip(histories.offsets, histories.offsets[1:], strict=False)
    return sorted("".join(ids[c] for c in histories.item_indices[a:b]) for a, b in spans if a < b)


SIGNED_IN = {"user": {"userId": "7"}}
CLICKS = [
    make_click(30, "c", "b", sessionId="later", **SIGNED_IN),
    make_click(10, "b", "a", sessionId="first", **SIGNED_IN),
    make_click(40, "c", sessionId="later", **SIGNED_IN),
    make_click(50, "a", "c", sessionId="later", **SIGNED_IN),
    make_click(11, "e", "d", sessionId="7"),
    make_click(12, "f", jsessionId="j"),
    make_click(13, "g", jsessionId="j"),
    make_click(14, "h", sessionId="alone"),
    make_click(15, "j", "i"),
]


def test_histories_are_in_time_order_and_short_ones_are_unqualified(site):
    directory = run_transform(site, CLICKS)
    assert read_id_strings(directory, layout.TRAIN, layout.EVAL) == ["abca", "de", "fg", "ij"]
    assert read_id_strings(directory, layout.UNQUALIFIED) == ["h"]
    visitors = pq.read_table(directory / layout.VISITORS).to_pylist()
    assert [row["visitor"] for row in visitors] == sorted(row["visitor"] for row in visitors)
    assert [row["visitor"] for row in visitors if row["known"]] == [site.key.pseudonymize("7")]
    parts = pq.read_table(directory / layout.COMPONENTS)
    assert parts["componentId"].to_pylist() == list("abcdefghij")
    assert parts["maker"].to_pylist()[:4] == ["maker of a", "maker of b", "maker of c", None]


def test_two_clicks_within_one_second_follow_their_links(site):
    transitions = [("z", "b"), ("b", "k")]
    directory = run_transform(
        site, [make_click(1, to, origin, sessionId="s") for origin, to in transitions]
    )
    assert read_id_strings(directory, layout.TRAIN, layout.EVAL) == ["zbk"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("test_percent = 20", ["ca"]),
        ("test_percent = 20\nmax_test_rows = 1", ["a"]),
        ('split = "last"', ["a", "e", "g", "j"]),
        ('split = "last"\ntest_rows = 2\nmin_rows = 3', ["ca"]),
        ('split = "percent"\ntest_percent = 50', ["ca", "e", "g", "j"]),
    ],
)
def test_split_settings_select_the_eval_rows(site, settings, expected):
    directory = run_transform(site, CLICKS, settings)
    assert read_id_strings(directory, layout.EVAL) == expected
    assert sum(layout.read_summary(directory).row_counts.values()) == 11


def test_split_percentage_applies_to_short_histories(site):
    directory = run_transform(site, make_events(2000), 'split = "percent"')
    assert layout.read_summary(directory).row_counts[layout.EVAL] == pytest.approx(200, abs=40)


def test_sparse_and_excluded_columns_are_dropped_and_reported(site):
    directory = run_transform(
        site, make_events(70, origin="") + make_events(30, start=70), "max_missing_percent = 60"
    )
    columns = pq.read_table(directory / layout.TRAIN).column_names
    dropped = layout.read_summary(directory).dropped_columns
    assert (dropped["origin"], dropped["device_browser_name"]) == ("70% missing", "unwanted")
    assert {"searchPosition", "device_os"} <= set(columns)
    assert not set(columns) & {*dropped, "ip", "user_email"}
    assert "unwanted" in " ".join(site.get_last_run_steps()["transform"]["report"]["notes"])


@pytest.mark.parametrize("batch_rows", [1, 25, 1000])
def test_each_view_has_its_events_columns_for_any_batch_size(site, monkeypatch, batch_rows):
    monkeypatch.setattr(event_reader, "MIN_BATCH_ROWS", batch_rows)
    early = site.write_log("early.json", make_events(20, "2023-05-01", origin="mail"))
    site.load_logs()
    early.unlink()  # so that its day is not read again, and lacks the new column
    site.write_settings('privacy.keep = ["shelf"]\ntransform.split_files = true')
    later = make_events(20, "2023-05-02", 20, origin="", shelf="top") + make_events(
        20, "2023-05-03", 40
    )
    site.write_log("later.json", later)
    site.check_output("run", "--until", "transform")
    directory = site.get_artifact_path("transform", "examples")
    ids = pq.read_table(directory / layout.COMPONENTS)["componentId"].to_pylist()
    actual = {
        row["searchId"]: (ids[row["component_index"]], row["origin"], row["shelf"])
        for split in (layout.TRAIN, layout.EVAL)
        for row in pq.read_table(directory / split).to_pylist()
    }
    context = [("mail", None), (None, "top"), ("search", None)]
    assert actual == {f"search-{n}": (f"{n % 23:04d}", *context[n // 20]) for n in range(60)}


def test_the_span_of_the_examples_is_their_latest_day(site):
    properties = read_artifact_properties("examples", str(run_transform(site, CLICKS)))
    assert properties["span"] == 19_492  # 2023-05-15


def test_history_days_limits_the_examples(site):
    directory = run_transform(
        site, make_events(10, "2023-05-01") + make_events(20, "2023-05-03"), "history_days = 2"
    )
    assert sum(layout.read_summary(directory).row_counts.values()) == 20


def test_catalogue_supplies_attributes_and_the_recommendable_parts(site):
    (site.directory / "catalogue.csv").write_text("componentId,maker\n0001,Renamed\nnew,Other\n")
    directory = run_transform(site, make_events(3))
    makers = pq.read_table(directory / layout.COMPONENTS)["maker"].to_pylist()
    assert makers == [make_component(0)["maker"], "Renamed", make_component(2)["maker"]]
    catalogue = pq.read_table(site.get_artifact_path("transform", "parts") / layout.CATALOGUE)
    assert sorted(catalogue["componentId"].to_pylist()) == ["0001", "new"]


def test_histories_equal_the_rows_of_each_parquet_split(site):
    directory = run_transform(site, CLICKS + make_events(200), 'split = "last"')
    for split in layout.SPLITS:
        rows = pq.read_table(directory / split)
        rows = rows.sort_by([("visitor_index", "ascending"), ("position", "ascending")])
        histories = layout.read_histories(directory, split)
        lengths = np.diff(histories.offsets)
        visitor_indices = np.repeat(np.arange(len(lengths)), lengths)
        assert visitor_indices.tolist() == rows["visitor_index"].to_pylist()
        assert histories.item_indices.tolist() == rows["component_index"].to_pylist()
        assert histories.times.tolist() == rows["timestamp"].cast("int64").to_pylist()
