import json
import shutil
from pathlib import Path

import pytest

from tests.predictions import remove_ids
from tests.workspaces import Workspace, make_events

MODEL_STEPS = ["transform", "trainer", "indexer", "evaluator", "pusher"]


@pytest.fixture(scope="module")
def site_with_model(tmp_path_factory):
    site = Workspace(tmp_path_factory.mktemp("runner") / "a directory's [name]")
    site.write_log("a.json", make_events(400))
    site.check_output("run")
    return site


def get_statuses(site):
    return {name: step["status"] for name, step in site.get_last_run_steps().items()}


def get_modification_times(site):
    directories = [site.directory / "data" / name for name in ("warehouse", "registry")]
    return {
        path: path.stat().st_mtime_ns for directory in directories for path in directory.rglob("*")
    }


def test_a_run_with_nothing_new_changes_nothing(site_with_model):
    before = get_modification_times(site_with_model)
    site_with_model.check_output("run")
    assert {get_statuses(site_with_model)[name] for name in MODEL_STEPS} == {"skipped"}
    assert get_modification_times(site_with_model) == before


def test_the_record_traces_each_artifact_to_the_run_that_produced_it(site_with_model):
    site_with_model.check_output("run")
    steps = site_with_model.get_last_run_steps()
    first = json.loads(site_with_model.check_output("runs", "--json"))[-1]["id"]
    assert (
        steps["indexer"]["inputs"]["model"]
        == steps["trainer"]["outputs"]["model"]
        == f"{first}/trainer/model"
    )
    assert f"made  {first}/trainer/model" in site_with_model.check_output("runs", first)


def test_containers_command_lines_produce_the_same_results(site_with_model, tmp_path):
    ignored = shutil.ignore_patterns("data")
    site = Workspace(
        shutil.copytree(site_with_model.directory, tmp_path / "isolated", ignore=ignored)
    )
    site.check_output("run", "--isolated")
    assert site.read_stored_events() == site_with_model.read_stored_events()
    command = ("recommend", "--history", "0001,0002", "--json")
    actual, expected = (json.loads(each.check_output(*command)) for each in (site, site_with_model))
    assert remove_ids(actual) == remove_ids(expected)


def test_an_isolated_steps_failure_reaches_the_user(site):
    assert site.run_command("run", "--isolated").err == site.run_command("run").err


def test_only_the_steps_affected_by_a_change_run_again(site):
    site.write_log("a.json", make_events(400))
    catalogue = "componentId\n" + "".join(f"{number:04d}\n" for number in range(23))
    (site.directory / "catalogue.csv").write_text(catalogue)
    site.check_output("run")
    (site.directory / "catalogue.csv").write_text(catalogue + "brand-new\n")
    site.check_output("run")
    assert [get_statuses(site)[name] for name in MODEL_STEPS] == [
        "done",
        "skipped",
        "done",
        "done",
        "done",
    ]
    assert "brand-new" in site.check_output("recommend", "--history", "0001", "--k", 30)

    site.write_settings("[transform]\ntest_percent = 20")
    site.check_output("run", "--until", "transform")
    assert list(get_statuses(site).items())[-1] == ("transform", "done")
    site.check_output("run", "--until", "transform", "--no-cache")
    assert get_statuses(site)["transform"] == "done"


def test_a_rejection_fails_the_run_and_a_rollback_persists(site_with_model, tmp_path):
    def get_live_version():
        return json.loads(site.check_output("recommend", "--json"))["model_version"]

    site = Workspace(shutil.copytree(site_with_model.directory, tmp_path / "copy"))
    first = get_live_version()
    site.write_log("b.json", make_events(200, "2023-05-16"))
    site.check_output("run")
    second = get_live_version()
    assert first in site.check_output("rollback")
    site.check_output("run")
    assert get_live_version() == first != second

    (site.directory / "catalogue.csv").write_text("componentId\nnot\nthe\nviewed\nparts\n")
    rejection = site.run_command("run")
    assert (rejection.code, get_live_version()) == (3, first)
    assert get_statuses(site)["dashboard"] == "done"
    assert "refused" in site.check_output("runs", "--limit", 1)
    assert site.run_command("run").err == rejection.err
    assert [get_statuses(site)[name] for name in ("indexer", "evaluator")] == ["skipped", "done"]


def test_old_runs_are_pruned_but_not_the_artifacts_still_in_use(site):
    site.write_settings("[retention]\nrun_days = 0")
    site.write_log("a.json", make_events(50))
    for _ in range(4):
        site.check_output("run", "--until", "transform")
    first, *others = sorted(Path(site.settings.paths.runs).iterdir())
    assert len(others) == 2
    assert {path.name for path in first.iterdir()} == {"run.json", "transform"}
    assert get_statuses(site)["transform"] == "skipped"


def test_a_step_can_be_run_standalone(site):
    site.write_log("a.json", make_events(7))
    assert "needs --staged" in site.run_command("step", "example_gen").err
    config = ("--config", "partrec.toml")
    site.check_output("step", "example_gen", "--staged", "one", *config)
    assert "7 events" in site.check_output(
        "step", "deidentify", "--staged", "one", "--events", "two", *config
    )
    assert (
        "no longer exist"
        in site.run_command("step", "deidentify", "--staged", "one", "--events", "x", *config).err
    )
