import json
from pathlib import Path

import pytest

from partrec.components.steps import STEPS
from tests.workspaces import Workspace


def test_the_local_runner_runs_every_step_and_a_model_goes_live(directory, first):
    assert {first[name]["state"] for name in (*STEPS, "outcome")} == {"COMPLETE"}
    assert first["example_gen"]["type"] == "partrec_tfx.ExampleGen"
    prediction = json.loads(
        Workspace(directory / "site").check_output("recommend", "--k", 3, "--json")
    )
    pushed = first["pusher"]["outputs"]["pushed_model"]
    assert len(prediction["components"]) == 3
    assert pushed["properties"]["pushed"] == 1
    assert pushed["properties"]["pushed_version"] == prediction["model_version"]
    assert Path(pushed["uri"], "saved_model.pb").exists()


def test_ml_metadata_traces_each_input_to_its_producer(first):
    artifacts = {
        name: first[step]["outputs"][name] for step in STEPS for name in STEPS[step].outputs
    }
    for step in STEPS.values():
        assert first[step.name]["inputs"] == {name: artifacts[name] for name in step.inputs}
        assert Path(first[step.name]["outputs"]["report"]["uri"], "report.json").exists()
    assert artifacts["statistics"]["type"] == "ExampleStatistics"
    assert artifacts["model"]["type"] == "Model"
    assert artifacts["bundle"]["type"] == "partrec.Bundle"


def test_a_run_can_stop_early(outcome):
    assert outcome["until"] == ["example_gen", "deidentify", "outcome"]
    assert outcome["until_dashboard"][-3:] == ["evaluator", "dashboard", "outcome"]


def test_a_dashboard_failure_fails_the_run_after_the_push(directory, outcome):
    run = outcome["dashboard_failure"]
    assert "Step dashboard exited with status 1" in run["error"]
    site = Workspace(directory / "blocked")
    pushed = run["nodes"]["pusher"]["outputs"]["pushed_model"]["properties"]
    assert pushed["pushed_version"] in site.check_output("recommend", "--json")
    assert json.loads(site.check_output("runs", "--json"))[0]["status"] == "failed"


def test_a_step_that_reads_files_runs_again_though_the_cache_is_on(second):
    assert second["tfdv_statistics"]["state"] == "CACHED"
    assert second["example_gen"]["state"] == "COMPLETE"
    assert second["example_gen"]["outputs"]["report"]["properties"]["files"] == 1


def test_a_quarantined_file_fails_the_run_at_its_end_and_nothing_is_trained_twice(
    directory, outcome, second
):
    assert "Step outcome exited with status 1" in outcome["second"]["error"]
    second_run, first_run = json.loads(Workspace(directory / "site").check_output("runs", "--json"))
    assert (first_run["status"], second_run["status"]) == ("succeeded", "failed")
    assert "anomalous.json was quarantined" in second_run["message"]
    assert {"transform", "trainer"} <= {
        s["name"] for s in second_run["steps"] if s["status"] == "skipped"
    }
    examples = second["transform"]["outputs"]["examples"]
    assert examples["properties"]["split_names"] == '["eval", "train"]'


def test_a_condition_can_test_the_blessing(first):
    assert first["if_blessed"]["state"] == "COMPLETE"
    assert "if_rejected" not in first


def test_a_step_that_fails_fails_the_run(outcome):
    assert "Step example_gen exited with status 2" in outcome["failed"]["error"]
    assert outcome["failed"]["nodes"]["example_gen"]["state"] == "FAILED"


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("cache", "leave enable_cache off"),
        ("runner", "use Workspace(..., vertex=True)"),
        ("paths", "A container cannot see this machine's files"),
        ("step", "There is no step Trainer; choose from example_gen, "),
        ("argument", "Step example_gen has no log; it takes paths, logs"),
        ("type", "TypeError: Argument examples should be a Channel of type"),
        ("input", "live_model"),
        ("command", "pass its path"),
        ("config", "run `partrec init`"),
    ],
)
def test_a_usage_error_is_reported_before_anything_runs(outcome, case, message):
    assert message in outcome["usage_errors"][case]
