"""Runs a compiled KFP spec without using any of partrec's orchestration code.

A spec must run on both Vertex and Kubeflow Pipelines 2.0.0, so Kubeflow's constraints always
apply: see its backend/src/v2/driver/driver.go and component/launcher_v2.go.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from graphlib import TopologicalSorter
from pathlib import Path

from google.protobuf import json_format
from kfp.pipeline_spec.pipeline_spec_pb2 import ExecutorInput, ExecutorOutput

from tests.serving.vertex import images
from tests.workspaces import CommandResult, call_partrec

_job_numbers = itertools.count(1000)


def launch_in_subprocess(command, directory):
    """Run `command` with new, empty working, home and temporary directories, as in a container."""
    directories = {name: tempfile.mkdtemp(dir=directory) for name in ("PWD", "HOME", "TMPDIR")}
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | directories | {"PATH": path}
    process = subprocess.run(
        command, cwd=directories["PWD"], env=environment, capture_output=True, text=True
    )
    return CommandResult(process.returncode, process.stdout, process.stderr)


def launch_in_process(command, directory):
    """Run `command` in this process, which is faster."""
    return call_partrec(*command[1:], cwd=directory)


class FakeJob:
    """One pipeline run. It advances only in `run`, so a test can interleave several.

    With `backend="kubeflow"` no task is retried, as in every release through 2.3.0.
    """

    def __init__(self, spec, root, launch=launch_in_process, backend="vertex", **parameters):
        self.attempts = {}  # by step: the CommandResult of each attempt
        self.artifacts = {}  # by step, then name: as the run's page would show it
        self._backend = backend
        self._outputs_by_display_name = {}  # as the driver records executions
        self._spec, self._launch, self._root = spec, launch, f"{root}/123/job-{next(_job_numbers)}"
        declared = spec["root"]["inputDefinitions"]["parameters"]
        self._parameters = {name: declared[name]["defaultValue"] for name in declared} | parameters
        self._tasks = spec["root"]["dag"]["tasks"]
        dependencies = {key: task.get("dependentTasks", []) for key, task in self._tasks.items()}
        self._pending_tasks = list(TopologicalSorter(dependencies).static_order())

    def run(self, until=None):
        """Run tasks through `until`, or until one exhausts its retries. Return the last result."""
        while True:
            task = self._tasks[self._pending_tasks.pop(0)]
            retry_policy = task.get("retryPolicy", {}) if self._backend == "vertex" else {}
            for _ in range(1 + retry_policy.get("maxRetryCount", 0)):
                if not (result := self._attempt_task(task)).code:
                    break
            if result.code or _get_step_name(task) == until or not self._pending_tasks:
                return result

    def run_successfully(self, until=None):
        result = self.run(until)
        assert result.code == 0, result.out + result.err
        return self

    def rerun_task(self, name):
        """Run a task again, as if its machine had failed just before reporting success."""
        return self._attempt_task(
            next(task for task in self._tasks.values() if _get_step_name(task) == name)
        )

    def _attempt_task(self, task):
        component = self._spec["components"][task["componentRef"]["name"]]
        executor = self._spec["deploymentSpec"]["executors"][component["executorLabel"]]
        arguments = [*executor["container"]["command"], *executor["container"]["args"]]
        with tempfile.TemporaryDirectory() as directory:
            output_path = Path(directory, "outputs", "executor_output.json")
            executor_input = self._build_executor_input(task, component, output_path)
            _check_launcher_permissions(executor_input)
            result = self._launch(
                [_resolve_placeholder(argument, executor_input) for argument in arguments],
                directory,
            )
            self.attempts.setdefault(_get_step_name(task), []).append(result)
            if not result.code:
                outputs = _merge_outputs(executor_input["outputs"]["artifacts"], output_path)
                self.artifacts[_get_step_name(task)] = outputs
                self._outputs_by_display_name[task["taskInfo"]["name"]] = outputs
        return result

    def _build_executor_input(self, task, component, output_path):
        def resolve_input(source):
            # The driver looks up the producer's key among the display names.
            outputs = self._outputs_by_display_name.get(source["producerTask"])
            assert outputs is not None, f"cannot find producer task {source['producerTask']}"
            return {"artifacts": [outputs[source["outputArtifactKey"]]]}

        def create_output(name, definition):
            uri = f"{self._root}/{_get_step_name(task)}_7/{name}"
            artifact = {"name": f"artifacts/{name}", "uri": uri, "type": definition["artifactType"]}
            return {"artifacts": [artifact]}

        inputs = task["inputs"]
        outputs = component.get("outputDefinitions", {}).get("artifacts", {})
        return {
            "inputs": {
                "parameterValues": {
                    name: self._parameters[source["componentInputParameter"]]
                    for name, source in inputs["parameters"].items()
                },
                "artifacts": {
                    name: resolve_input(source["taskOutputArtifact"])
                    for name, source in inputs.get("artifacts", {}).items()
                },
            },
            "outputs": {
                "artifacts": {name: create_output(name, outputs[name]) for name in outputs},
                "outputFile": str(output_path),
            },
        }


def _get_step_name(task):
    """Tests refer to a task by its step's name."""
    return task["taskInfo"]["name"].replace("-", "_")


def _check_launcher_permissions(executor_input):
    """The launcher runs as the image's user, and creates the local parent directories of each
    output with mode 0644. Without the execute bit, only root can create one inside another."""
    user = ["0", *images.read_instructions("pipeline", "USER")][-1]
    for name in executor_input["outputs"]["artifacts"]:
        assert user in ("0", "root"), f"unable to create directory for output artifact {name}"


def _resolve_placeholder(argument, executor_input):
    """Resolve only the placeholders that both Vertex and Kubeflow support."""
    values = {
        "{{$}}": json_format.MessageToJson(json_format.ParseDict(executor_input, ExecutorInput()))
    }
    for name, value in executor_input["inputs"]["parameterValues"].items():
        text = str(value).lower() if isinstance(value, bool) else value
        values[f"{{{{$.inputs.parameters['{name}']}}}}"] = text
    for direction in ("inputs", "outputs"):
        for name, artifact_list in executor_input[direction]["artifacts"].items():
            values[f"{{{{$.{direction}.artifacts['{name}'].uri}}}}"] = artifact_list["artifacts"][
                0
            ]["uri"]
    return values[argument] if "{{" in argument else argument


def _merge_outputs(planned, output_path):
    output = json_format.Parse(output_path.read_text() if planned else "{}", ExecutorOutput())
    reported = json_format.MessageToDict(output).get("artifacts", {})
    return {
        name: planned[name]["artifacts"][0] | reported[name]["artifacts"][0] for name in planned
    }
