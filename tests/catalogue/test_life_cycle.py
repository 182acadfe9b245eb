"""A catalogue through full runs, in a workspace that has no logs yet."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from partrec.catalogue import served_catalogue, withdrawn_parts
from partrec.components import catalogue_loading
from partrec.recommender.bundle.registry import Registry
from partrec.serving import Recommender
from partrec.serving.metrics import Metrics
from partrec.serving.model_watcher import ModelWatcher
from tests.pipeline.buckets import BucketWorkspace
from tests.workspaces import Workspace, make_events

SETTINGS = 'catalogue.extra_columns = ["stock"]\n'
PARTS = [
    {
        "componentId": f"{number:04d}",
        "componentNumber": f"RC0603-{number}",
        "family": "Resistors",
        "style": "0603",
        "description": "Thick film resistor",
        "parameters": json.dumps(
            {"Resistance": f"{1 + number // 2}kΩ", "Tolerance": "±1%", "Power": "100mW"}
        ),
        "stock": number,
    }
    for number in range(30)
]


def write_catalogue(site, parts):
    with (site.directory / "catalogue.csv").open("w") as file:
        writer = csv.DictWriter(file, list(parts[0]))
        writer.writeheader()
        writer.writerows(parts)


def publish_catalogue(site, parts):
    write_catalogue(site, parts)
    return site.check_output("run", "--until", "catalogue_pusher")


def list_results(model, **instance):
    return [component.componentId for component in model.predict(instance).components]


def list_store_inodes(site):
    registry = Registry(site.settings.paths.registry)
    directory = Path(registry.get_catalogue_uri(registry.get_catalogue()))
    return {str(f.relative_to(directory)): f.stat().st_ino for f in directory.rglob("*.npy")}


def list_rebuilt_segments(site, previous_inodes):
    return {
        name.split("/")[0] for name, _ in list_store_inodes(site).items() - previous_inodes.items()
    }


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    site = Workspace(tmp_path_factory.mktemp("first") / "site")
    site.write_settings(SETTINGS)
    write_catalogue(site, PARTS)
    (site.directory / "logs").rmdir()
    return site.directory, site.check_output("run")


@pytest.fixture
def site(first_run, tmp_path):
    return Workspace(shutil.copytree(first_run[0], tmp_path / "site"))


def test_a_run_without_logs_serves_search_and_alternatives(first_run, site):
    assert "there are no logs in" in first_run[1]
    assert "90 parameter values of 30 parts" in first_run[1]
    assert "without a model" in site.check_output("catalogue")
    prediction = json.loads(site.check_output("recommend", "--similar-to", "0004", "--json"))
    best = prediction["components"][0]
    assert (best["componentId"], best["match"]["grade"]) == ("0005", "equivalent")
    assert (prediction["model_version"], best["extra"]) == (None, {"stock": 5})
    assert list_results(Recommender.load(site.directory), query="RC0603-17", k=1) == ["0017"]


def test_the_server_has_the_catalogue_until_the_logs_suffice(site, tmp_path):
    watcher = ModelWatcher(site.settings.paths.registry, site.key, tmp_path, Metrics())
    site.write_log("a.json", make_events(6))
    assert "Too few events to train on" in site.check_output("run")
    watcher.refresh_model()
    assert (watcher.current.model_version, "0004" in watcher.current) == (None, True)

    site.write_log("b.json", make_events(400, "2023-05-16"))
    site.check_output("run")
    watcher.refresh_model()
    version = watcher.current.model_version
    assert version.startswith("2023")

    write_catalogue(site, [part | {"stock": 7} for part in reversed(PARTS)])
    site.check_output("run")
    steps = site.get_last_run_steps()
    assert {steps[name]["status"] for name in ("transform", "trainer", "indexer")} == {"skipped"}
    model = Recommender.load(Registry(site.settings.paths.registry).get_live_uri())
    assert model.model_version == version
    assert len(list_results(model, history=["0004"], k=50, filter={"stock": 7})) == 29


def test_containers_succeed_without_logs_and_download_no_unchanged_store(bucket, tmp_path):
    site = BucketWorkspace(tmp_path, bucket)
    write_catalogue(site, PARTS)
    bucket.put("gs://parts/catalogue.csv", (tmp_path / "catalogue.csv").read_bytes())
    site.write_settings('catalogue = "gs://parts/catalogue.csv"')
    site.create_job().run_successfully()
    site.create_job().run_successfully("catalogue_pusher")
    assert "unchanged" in site.get_last_run_steps()["catalogue_pusher"]["report"]["summary"]
    assert not [uri for uri in bucket.get_requests("download") if uri.endswith(".npy")]
    assert list_results(Recommender.load(tmp_path), similar_to="0004", k=1) == ["0005"]


def test_only_what_depends_on_a_change_is_rebuilt(site):
    inodes = list_store_inodes(site)
    assert "is unchanged" in publish_catalogue(site, PARTS[::-1])
    # Swapped values leave the column's set of values unchanged.
    parts = [PARTS[0] | {"stock": 1}, PARTS[1] | {"stock": 0}, *PARTS[2:]]
    publish_catalogue(site, parts)
    assert list_rebuilt_segments(site, inodes) == {"column-9"}
    assert list_results(Recommender.load(site.directory), query="", filter={"stock": 0}) == ["0001"]

    inodes = list_store_inodes(site)
    (site.directory / "rules.toml").write_text('[aliases]\n"Resistance" = ["Widerstand"]\n')
    site.write_settings(SETTINGS + 'alternatives.rules = "rules.toml"')
    publish_catalogue(site, parts)
    assert list_rebuilt_segments(site, inodes) == {"alternatives"}


def test_a_corrupt_segment_is_not_reused(site):
    registry = Registry(site.settings.paths.registry)
    Path(registry.get_catalogue_uri(registry.get_catalogue()), "ids-bytes.npy").write_bytes(b"x")
    publish_catalogue(site, [part | {"stock": 7} for part in PARTS])
    assert list_results(Recommender.load(site.directory), similar_to="0004", k=1) == ["0005"]


def test_a_withdrawn_part_has_alternatives_and_is_never_a_result_until_it_returns(site):
    publish_catalogue(site, PARTS[:4] + PARTS[5:])
    assert "keeping 2 withdrawn parts" in publish_catalogue(site, PARTS[1:4] + PARTS[5:])
    model = Recommender.load(site.directory)
    best = model.predict({"similar_to": "RC0603-4"}).components[0]
    assert (best.componentId, best.match.grade) == ("0005", "equivalent")
    assert model.predict({"query": "resistor"}).total == site.count_rows("catalogue") == 28
    for instance in ({"similar_to": "0005"}, {"query": "RC0603-4"}, {"filter": {"style": "0603"}}):
        assert not {"0000", "0004"} & {*list_results(model, k=50, **instance)}

    publish_catalogue(site, PARTS[1:])
    model = Recommender.load(site.directory)
    assert list_results(model, similar_to="0005", k=1) == ["0004"]
    assert model.catalogue.store.described_item_count == 30


def test_the_earliest_withdrawals_are_dropped_at_the_limit(site, monkeypatch):
    for module in (withdrawn_parts, catalogue_loading):
        monkeypatch.setattr(module, "MAX_WITHDRAWN_PARTS", 2)
    publish_catalogue(site, PARTS[1:])
    assert "dropped the 1 that" in publish_catalogue(site, PARTS[3:])
    store = Recommender.load(site.directory).catalogue.store
    assert [bool(store.find_rows(name)) for name in ("0000", "0001", "0002")] == [False, True, True]


@pytest.mark.parametrize("value", [None, "{}", "see data sheet"])
def test_a_catalogue_that_lost_its_parameters_is_rejected(site, value):
    parts = [part | {"parameters": value} for part in PARTS]
    write_catalogue(site, [{k: v for k, v in part.items() if v is not None} for part in parts])
    assert "parameters has a value for 0% of parts" in site.load_logs_expecting_error()


def test_optional_columns_that_are_listed_as_extra_are_returned_as_they_are(site):
    site.write_settings('catalogue.extra_columns = ["description", "parameters"]')
    publish_catalogue(site, [PARTS[0] | {"parameters": "see data sheet"}, *PARTS[1:]])
    model = Recommender.load(site.directory)
    [part] = model.predict({"filter": {"parameters": "see data sheet"}}).components
    assert part.extra == {"description": "Thick film resistor", "parameters": "see data sheet"}
    assert model.predict({"similar_to": "0004"}).components[0].match.grade == "equivalent"


def test_an_unchanged_file_is_read_again_by_a_new_reader(site, monkeypatch):
    assert "in the catalogue" not in site.load_logs()
    monkeypatch.setattr(catalogue_loading, "READER_VERSION", -1)
    assert "30 parts in the catalogue" in site.load_logs()


def test_an_index_of_another_version_is_not_opened(site, monkeypatch):
    monkeypatch.setattr(served_catalogue, "SEARCH_VERSION", -1)
    catalogue = Recommender.load(site.directory).catalogue
    assert (catalogue.search_index, catalogue.alternatives is None) == (None, False)
