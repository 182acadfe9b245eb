import json
import re
from graphlib import TopologicalSorter

import pytest

from partrec.components.steps import STEPS
from partrec.samples.generate import BUSIEST_USER

ROOT = "gs://parts/data/pipelines"


@pytest.fixture
def spec(outcome):
    assert outcome["vertex"]["runtimeConfig"]["gcsOutputDirectory"] == ROOT
    return outcome["vertex"]["pipelineSpec"]


def test_each_step_is_an_uncached_container_with_its_resource_limits(spec):
    tasks = spec["root"]["dag"]["tasks"]
    assert spec["pipelineInfo"]["name"] == "parts"
    assert list_tasks(spec) == [*STEPS, "outcome"]
    assert not any("cachingOptions" in task for task in tasks.values())
    assert {get_container(spec, name)["image"] for name in tasks} == {"registry.example/partrec:7"}
    resources = get_container(spec, "trainer")["resources"]
    assert resources["cpuLimit"] == 8
    assert resources["accelerator"] == {"type": "NVIDIA_TESLA_T4", "count": "1"}
    assert "accelerator" not in get_container(spec, "indexer")["resources"]
    model = spec["components"]["trainer"]["outputDefinitions"]["artifacts"]["model"]
    assert "title: tfx.Model\n" in model["artifactType"]["instanceSchema"]


def test_the_commands_run_on_a_bucket_and_report_properties(
    directory, spec, bucket, partrec, tmp_path
):
    def run_command(*arguments):
        result = partrec(*arguments, cwd=tmp_path)
        assert result.code == 0, result.out + result.err

    (tmp_path / "partrec.toml").write_text((directory / "remote.toml").read_text())
    run_command("init")
    for server in (directory / "site" / "logs").glob("web-*"):
        bucket.put_directory(server, f"gs://parts/logs/{server.name}")
    for step in list_tasks(spec):
        program, *arguments = build_vertex_command(spec, step, tmp_path / step)
        assert program == "partrec"
        run_command(*arguments)

    def read_metadata(step, name):
        [artifact] = json.loads((tmp_path / step).read_text())["artifacts"][name]["artifacts"]
        assert artifact["name"] == f"artifacts/{name}"
        return artifact["metadata"]

    assert read_metadata("transform", "examples")["split_names"] == '["eval", "train"]'
    assert read_metadata("statistics_gen", "statistics")["split_names"] == '["all"]'
    assert read_metadata("evaluator", "blessing")["blessed"] == 1
    assert read_metadata("pusher", "pushed_model")["pushed"] == 1
    assert bucket.read_objects(ROOT)
    run_command("forget", "--user", BUSIEST_USER)
    assert not bucket.read_objects(ROOT)


def list_tasks(spec):
    tasks = spec["root"]["dag"]["tasks"]
    dependencies = {name: task.get("dependentTasks", []) for name, task in tasks.items()}
    return list(TopologicalSorter(dependencies).static_order())


def get_container(spec, step):
    label = spec["components"][step]["executorLabel"]
    return spec["deploymentSpec"]["executors"][label]["container"]


def build_vertex_command(spec, step, output_file):
    """TFX writes version 2.0.0 of KFP's format, with the settings as constants."""
    inputs = spec["root"]["dag"]["tasks"][step]["inputs"]
    values, outputs = {}, {}
    for name, parameter in inputs["parameters"].items():
        value = parameter["runtimeValue"]["constantValue"]["stringValue"]
        values[f"$.inputs.parameters['{name}']"] = value
    for name, artifact in inputs.get("artifacts", {}).items():
        source = artifact["taskOutputArtifact"]
        uri = f"{ROOT}/{source['producerTask']}/{source['outputArtifactKey']}"
        values[f"$.inputs.artifacts['{name}'].uri"] = uri
    declared = spec["components"][step].get("outputDefinitions", {}).get("artifacts", {})
    for name in declared:
        uri = values[f"$.outputs.artifacts['{name}'].uri"] = f"{ROOT}/{step}/{name}"
        artifact = {"name": f"artifacts/{name}", "uri": uri, "type": declared[name]["artifactType"]}
        outputs[name] = {"artifacts": [artifact]}
    values["$"] = json.dumps({"outputs": {"artifacts": outputs, "outputFile": str(output_file)}})
    command = get_container(spec, step)["command"]
    return [
        re.sub(r"\{\{(.*?)\}\}", lambda match: values[match[1]], argument) for argument in command
    ]
