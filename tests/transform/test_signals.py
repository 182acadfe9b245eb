import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from partrec.catalogue.query_hashing import QueryHasher, normalize_query
from partrec.core import examples as layout
from partrec.core.event_types import EventType
from partrec.core.pseudonyms import Key
from partrec.core.signals import NOT_CHOSEN
from tests.workspaces import Workspace

TRAIN, EVAL = 0, 1
ALICE, BOB = {"user": {"userId": "alice-1"}}, {"user": {"userId": "bob-2"}}


def make_event(minute, visitor, event_type=None, related=None, original=None, **fields):
    return {
        "date": "2023-05-15",
        "time": f"10:{minute:02d}:01",
        "eventType": event_type,
        "relatedComponent": {"componentId": related},
        "originalComponent": {"componentId": original},
        **visitor,
        **fields,
    }


EVENTS = [
    make_event(1, ALICE, None, "a", refererURL="/s?q=100nF+Relay", application={"quality": "COTS"}),
    make_event(2, ALICE, "impression", "z", components=["y"]),
    make_event(3, ALICE, "COMPARE", original="a", components=["b", "c"]),
    make_event(4, ALICE, "Download", "a"),
    make_event(5, ALICE, application={"radiationMinimum": 300}),
    make_event(6, ALICE, "order", "b", "d"),
    make_event(7, ALICE, "click", "e", refererURL="/s?q=fuse", application={"quality": "Space"}),
    make_event(8, ALICE, "compare", "f", "g"),
    make_event(9, ALICE, "download", original="c"),
    make_event(1, BOB, "order", components=["h", "i"]),
    make_event(2, BOB, "view", "i", "i"),
    make_event(2, BOB, "compare", "a"),
    make_event(2, BOB, "compare", "b"),
    make_event(3, {"sessionId": "only-compares"}, "compare", components=["j", "k"]),
]
HOOK = """
def preprocessing_fn(events):
    return events.drop(["eventType", "searchText", "application_quality"])
"""


@pytest.fixture(scope="module", params=["", HOOK], ids=["stored", "preprocessed"])
def site(request, tmp_path_factory):
    site = Workspace(tmp_path_factory.mktemp("signals"))
    site.write_log("a.json", EVENTS)
    (site.directory / "hooks.py").write_text(request.param)
    module = '[paths]\nmodule = "hooks.py"\n' if request.param else ""
    site.write_settings(f"{module}[transform]\ntest_percent = 30")
    site.output = site.check_output("run", "--until", "transform")
    site.examples = site.get_artifact_path("transform", "examples")
    site.ids = pq.read_table(site.examples / layout.COMPONENTS)["componentId"].to_pylist()
    return site


def list_comparisons(site, *splits):
    """One string for each comparison, with chosen parts in upper case."""
    comparisons = {}
    for row in layout.read_histories(site.examples, *splits).signals.comparisons.to_pylist():
        part = site.ids[row["component_index"]]
        part = part if row["choice_split_index"] == NOT_CHOSEN else part.upper()
        comparisons.setdefault(row["comparison_index"], []).append(part)
    return sorted("".join(sorted(parts, key=str.lower)) for parts in comparisons.values())


def test_histories_have_each_interaction_s_highest_type_and_no_impression_or_comparison(site):
    histories = layout.read_histories(site.examples, *layout.SPLITS)
    interactions = [
        f"{EventType(event_type).name.lower()} {site.ids[index]}"
        for index, event_type in zip(histories.item_indices, histories.event_types, strict=True)
    ]
    spans = zip(histories.offsets, histories.offsets[1:], strict=False)
    assert sorted(interactions[start:end] for start, end in spans) == [
        [],
        ["download a", "view d", "order b", "view e", "download c"],
        ["order h", "order i"],
    ]
    assert [
        site.ids[index] for index in histories.item_indices.repeat(histories.repeat_counts)
    ] == ["i"]
    assert site.ids == list("abcdefghijk")
    assert "read 1 event as views" in site.output


def test_comparisons_and_choices_that_are_held_out_are_not_in_the_train_split(site):
    assert list_comparisons(site, *layout.SPLITS) == ["ABC", "ab", "fg", "jk"]
    assert list_comparisons(site, layout.TRAIN) == ["ABc", "ab", "jk"]


def test_the_checksum_that_versions_a_bundle_covers_every_table(site):
    histories = layout.read_histories(site.examples, *layout.SPLITS)
    variants = [histories, replace(histories, event_types=0 * histories.event_types)]
    for name, table in vars(histories.signals).items():
        variants.append(replace(histories, signals=replace(histories.signals, **{name: table[1:]})))
    assert len({variant.compute_checksum() for variant in variants}) == 5


def test_each_split_has_the_latest_stated_requirements(site):
    rows = layout.read_histories(site.examples, *layout.SPLITS).signals.requirements.to_pylist()
    assert [(row["split_index"], json.loads(row["application"])) for row in rows] == [
        (TRAIN, {"radiationMinimum": 300}),
        (EVAL, {"quality": "Space"}),
    ]


def test_searches_are_hashed_and_only_held_out_ones_keep_their_text(site):
    hash_query = QueryHasher(site.key).hash_query
    searches = layout.read_histories(site.examples, *layout.SPLITS).signals.searches.to_pylist()
    assert [
        (row["query_hash"], site.ids[row["component_index"]], row["choice_split_index"])
        for row in searches
    ] == [(hash_query("relay 0.1uF"), "a", TRAIN), (hash_query("fuse"), "e", NOT_CHOSEN)]
    [case] = pq.read_table(site.examples / layout.SEARCH_CASES).to_pylist()
    assert (case["text"], case["position"], site.ids[case["component_index"]]) == ("fuse", 3, "e")
    assert hash_query("fuse") != QueryHasher(Key(bytes(32))).hash_query("fuse")


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("Rad Hard  LDO", "ldo, rad hard", True),
        ("0.1uF 50V X7R", "x7r 50 V 100 nF", True),
        ("4k7 0603", "0603 4.7k", True),
        ("10µF", "10μF", True),
        ("1M resistor", "1m resistor", False),
        ("10uF 25V", "25uF 10V", False),
        ("0603", "603", False),
    ],
)
def test_query_normalization(first, second, is_equal):
    assert (normalize_query(first) == normalize_query(second)) == is_equal


def test_recommended_clicks_are_flagged_and_held_out_repeats_leave_the_train_split(tmp_path):
    site = Workspace(tmp_path)
    similar, search, candidates = (f".{code}...{'a' * 16}" for code in "sqc")
    events = [
        make_event(1, ALICE, None, "b", "a", recommendationId=similar),
        make_event(2, ALICE, None, "c", "b", recommendationId=search),
        make_event(3, ALICE, None, original="d", recommendationId=candidates),
        make_event(4, ALICE, "impression", "e", recommendationId=similar),
        make_event(5, ALICE, None, "e"),
        make_event(6, ALICE, None, "f"),
        make_event(7, ALICE, "download", "f", recommendationId="malformed"),
        make_event(1, BOB, None, "g"),
        make_event(8, BOB, None, "h"),
        make_event(9, ALICE, "order", "f"),
        make_event(10, ALICE, None, "f"),
    ]
    site.write_log("a.json", events)
    site.write_settings("[transform]\ntest_percent = 13")
    site.check_output("run", "--until", "transform")
    examples = site.get_artifact_path("transform", "examples")
    complete, training = (
        layout.read_histories(examples, *splits) for splits in (layout.SPLITS, [layout.TRAIN])
    )
    assert ["abcdefgh"[i] for i in complete.item_indices[complete.is_recommended]] == list("bdf")
    for histories, expected in (
        (complete, (EventType.ORDER, 1)),
        (training, (EventType.DOWNLOAD, 0)),
    ):
        [index] = (histories.item_indices == 5).nonzero()[0]
        assert (histories.event_types[index], histories.repeat_counts[index]) == expected
