import json

import pytest
import yaml
from kfp import components

from partrec.components.steps import STEPS
from partrec.pipeline.dag import compile_spec
from tests.pipeline.buckets import PATHS


def get_tasks(spec):
    """Each task merged with its container, by step name."""
    executors = spec["deploymentSpec"]["executors"]
    return {
        key.replace("-", "_"): task
        | executors[spec["components"][task["componentRef"]["name"]]["executorLabel"]]
        for key, task in spec["root"]["dag"]["tasks"].items()
    }


def test_the_spec_is_one_container_per_step_that_kfp_can_load(site):
    output = site.check_output("compile", "--out", "pipeline.yaml", "--image", "example/partrec:1")
    assert "this machine's files" in output
    spec = components.load_component_from_file(str(site.directory / "pipeline.yaml")).pipeline_spec
    assert spec.schema_version == "2.1.0"
    tasks = get_tasks(yaml.safe_load((site.directory / "pipeline.yaml").read_text()))
    assert {name: task["container"]["command"] for name, task in tasks.items()} == {
        name: ["partrec", "step", name] for name in (*STEPS, "outcome")
    }


def test_no_task_is_cached_and_each_follows_the_one_before(site):
    tasks = get_tasks(compile_spec(site.settings))
    assert not any(task["cachingOptions"].get("enableCache") for task in tasks.values())
    for previous_step, next_step in zip(STEPS, [*STEPS, "outcome"][1:], strict=True):
        assert previous_step.replace("_", "-") in tasks[next_step]["dependentTasks"]


def test_display_names_equal_the_keys_by_which_kubeflow_finds_producers(site):
    tasks = compile_spec(site.settings)["root"]["dag"]["tasks"]
    assert [task["taskInfo"]["name"] for task in tasks.values()] == list(tasks)


def test_steps_have_resources_and_retries(site):
    site.write_settings(
        """[beam]\nworkers = 6
        [resources]\nretries = 4\naccelerator = "NVIDIA_TESLA_T4"\nmemory_gb = { trainer = 40 }"""
    )
    tasks = get_tasks(compile_spec(site.settings))
    resources = {name: task["container"]["resources"] for name, task in tasks.items()}
    assert resources["indexer"] == {"cpuLimit": 4, "memoryLimit": 16}
    assert resources["example_gen"] == {"cpuLimit": 6, "memoryLimit": 12}
    assert resources["trainer"] == {
        "cpuLimit": 4,
        "memoryLimit": 40,
        "accelerator": {"type": "NVIDIA_TESLA_T4", "count": "1"},
    }
    assert {tasks[name]["retryPolicy"]["maxRetryCount"] for name in STEPS} == {4}
    assert "retryPolicy" not in tasks["outcome"]


def test_resources_for_a_mistyped_step_are_rejected(site):
    site.write_settings("[resources]\ncpus = { Trainer = 8 }")
    result = site.run_command("compile", "--out", "pipeline.yaml")
    assert (result.code, "did you mean trainer?" in result.err) == (2, True)


def test_a_spec_for_the_cloud_has_no_local_path_or_key(site):
    site.write_settings(PATHS + '[orchestrator]\nimage = "example/partrec:2"')
    assert site.check_output("compile", "--out", "pipeline.json") == "Wrote pipeline.json.\n"
    text = (site.directory / "pipeline.json").read_text()
    assert str(site.directory) not in text
    assert (site.directory / "restricted/key").read_text().strip() not in text
    images = {task["container"]["image"] for task in get_tasks(json.loads(text)).values()}
    assert images == {"example/partrec:2"}


@pytest.mark.parametrize(
    ("catalogue", "message"),
    [
        ("parts.csv", "cannot see this machine's files"),
        ("https://parts.example/all.csv?signature=hush", "password or a signature"),
        ("https://me:hush@parts.example/all.csv", "password or a signature"),
    ],
)
def test_a_local_file_or_a_secret_is_rejected(site, catalogue, message):
    site.write_settings(f'{PATHS}catalogue = "{catalogue}"')
    result = site.run_command("compile", "--out", "pipeline.yaml")
    assert result.code == 2
    assert message in result.err and "paths.catalogue" in result.err and "hush" not in result.err
    assert not (site.directory / "pipeline.yaml").exists()
