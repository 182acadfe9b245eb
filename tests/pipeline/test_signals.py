"""Comparisons, search choices and requirements, from the logs to a served model and its erasure."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from partrec.recommender.bundle.bundle import Bundle
from partrec.recommender.model.counting import COMPARISON_WINDOW
from partrec.recommender.recommender import Recommender
from tests.workspaces import Workspace, make_component, make_event, make_events

SETTINGS = "[training]\nmax_steps = 20\n"
REQUIREMENTS = """[requirements.fields]
radiationMinimum = { target = "TID", operator = "at_least", unit = "krad" }
"""
LONG_LIST = [f"long-{index:04}" for index in range(2000)]


def get_dose(part):
    return ("50 krad", "300 krad", "1 Mrad")[int(part) % 3]


def write_catalogue(site, numbers, parameter="TID"):
    rows = [
        make_component(number) | {"parameters": json.dumps({parameter: get_dose(number)})}
        for number in numbers
    ]
    with open(site.directory / "catalogue.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def make_visit(name, *steps, day="2023-05-14", signed_in=True):
    visitor = {"sessionId": f"session-{name}", "jsessionId": None, "ip": None, "refererURL": None}
    visitor |= {"user": {"userId": f"user-{name}"} if signed_in else None, "application": None}
    return [
        make_event(61 * index, day, **visitor | {"relatedComponent": None} | step)
        for index, step in enumerate(steps)
    ]


def compare(*numbers):
    return {"eventType": "compare", "components": [f"{number:04}" for number in numbers]}


def interact(number, event_type="view", **fields):
    return {"eventType": event_type, "relatedComponent": make_component(number), **fields}


def search(text, number):
    return interact(number, refererURL=f"/search?q={text}")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    site = Workspace(tmp_path_factory.mktemp("signals"))
    deep_space = {"radiationMinimum": 300, "typeOfSatellite": "Voyager"}
    visits = [
        make_visit("ann", compare(30, 31, 32), interact(32, "order"), search("Zener+5.1V", 33)),
        make_visit("ben", compare(30, 31, 32), interact(32, "download"), search("5V1+zener", 33)),
        make_visit("cat", compare(30, 31), interact(31, "order"), search("zener+5.1V", 34)),
        make_visit("dan", compare(35, 36), compare(35, 36), interact(1, application=deep_space)),
        make_visit("eve", compare(37, 38), signed_in=False),
        make_visit("eve", {}, {}, interact(2))[2:],
        make_visit("fay", compare(37, 38)),
        *(make_visit(name, {"eventType": "compare", "components": LONG_LIST}) for name in "gh"),
        *(make_visit(name, interact(40), interact(41, "order")) for name in "ij"),
        *(make_visit(name, compare(42, 43), search("late", 44), day="2023-05-16") for name in "kl"),
    ]
    site.write_log("web.json", make_events(300) + sum(visits, []))
    write_catalogue(site, range(60))
    site.write_settings(SETTINGS)
    site.check_output("run")
    return site


@pytest.fixture
def site(original, tmp_path):
    return Workspace(shutil.copytree(original.directory, tmp_path / "site"))


def load_bundle(site):
    return Recommender.load(site.directory).bundle


def name_choices(bundle, choices):
    rows, scores = choices
    assert (np.diff(rows) > 0).all()
    return dict(zip(bundle.items.ids.strings.take(rows), scores.tolist(), strict=True))


def get_comparisons(bundle, part):
    [row] = bundle.items.find_rows(part)
    return name_choices(bundle, bundle.comparisons.get_choices(row))


def get_search_choices(bundle, text):
    return name_choices(bundle, bundle.search_choices.find_choices(text))


def assert_original_tables(bundle):
    # Three people compared 0031, and one chose it. Two compared 0032, and both chose it.
    assert get_comparisons(bundle, "0030") == {"0031": 3, "0032": 6}
    assert get_comparisons(bundle, "0035") == {}
    assert get_comparisons(bundle, "0037") == {"0038": 2}
    assert get_search_choices(bundle, " ZENER 5100mV") == {"0033": 2}


def test_only_what_enough_people_did_is_stored(original):
    bundle = load_bundle(original)
    assert_original_tables(bundle)
    assert len(get_comparisons(bundle, "long-1000")) == 2 * COMPARISON_WINDOW


def test_an_order_is_more_popular_than_a_view(original):
    bundle = load_bundle(original)
    rows = np.array([bundle.items.find_rows(part)[0] for part in ("0040", "0041")])
    viewed, ordered = bundle.popularity.get_fractions(rows)
    assert ordered == pytest.approx(4 * viewed)


def test_the_candidate_lacks_held_out_events_and_no_model_has_search_text(original):
    bundles = original.get_artifact_path("indexer", "bundle")
    candidate, final = (
        Bundle.load(bundles / name, original.key) for name in ("candidate", "final")
    )
    assert (get_comparisons(final, "0042"), get_comparisons(candidate, "0042")) == ({"0043": 2}, {})
    assert get_search_choices(final, "late") == {"0044": 2}
    assert get_search_choices(candidate, "late") == {}
    assert get_search_choices(Bundle.load(bundles / "final", None), "late") == {}
    paths = [*bundles.rglob("*"), *original.get_artifact_path("trainer", "model").rglob("*")]
    assert not any(b"zener" in path.read_bytes().lower() for path in paths if path.is_file())


def test_export_lists_what_the_model_stores(original):
    [model] = json.loads(original.check_output("export", "--user", "user-dan"))["models"]
    assert model["compared"] == [["0035", "0036"]]
    assert model["requirements"] == [{"radiationMinimum": 300, "typeOfSatellite": "Voyager"}]


def test_forget_removes_the_entries_that_fall_below_the_minimum(site):
    for name in ("ann", "dan", "eve"):
        site.check_output("forget", "--user", f"user-{name}")
    bundle = load_bundle(site)
    assert get_comparisons(bundle, "0030") == {"0031": 2}
    assert get_comparisons(bundle, "0037") == get_search_choices(bundle, "zener 5.1V") == {}
    assert get_search_choices(bundle, "late") == {"0044": 2}
    paths = Path(site.settings.paths.registry).rglob("*.npy")
    assert not any(b"Voyager" in path.read_bytes() for path in paths)
    application = bundle.users.get_application(site.key.pseudonymize("u00001"))
    assert json.loads(application) == {"quality": "Space", "radiationMinimum": 10.5}


def test_a_new_catalogue_and_mapping_apply_without_training(site):
    def recommend(**fields):
        prediction = Recommender.load(site.directory).predict({"user_id": "user-dan", **fields})
        return {get_dose(part.componentId) for part in prediction.components}, prediction

    version = load_bundle(site).info.version
    assert "50 krad" in recommend(k=50)[0]
    write_catalogue(site, [100, 101, *reversed(range(60))])
    site.write_settings(SETTINGS + REQUIREMENTS)
    for _ in range(2):  # the second run reindexes the model
        site.check_output("run", "--until", "catalogue_pusher")
    assert_original_tables(bundle := load_bundle(site))
    assert (bundle.info.version, bundle.info.active_item_count) == (version, 62)
    doses, prediction = recommend(k=50)
    assert doses == {"300 krad", "1 Mrad"}
    assert prediction.requirements == {"TID": {"min": "300 krad"}}
    assert "50 krad" in recommend(k=50, filter={"TID": None})[0]
    assert recommend(filter={"TID": {"max": "100 krad"}})[0] == {"50 krad"}

    write_catalogue(site, range(60), parameter="Dose")
    result = site.run_command("run", "--until", "catalogue_pusher")
    assert result.code == 1 and "requirements.fields.radiationMinimum" in result.err
    assert "50 krad" in recommend(k=50)[0]
