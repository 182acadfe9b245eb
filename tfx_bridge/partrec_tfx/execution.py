"""A task as a subprocess. Like a container, it describes its outputs in KFP's executor output."""

from __future__ import annotations

import json
import subprocess
import tempfile
import uuid
from pathlib import Path
from string import Template
from typing import Any

from tfx.dsl.component.experimental.executor_specs import TemplatedExecutorContainerSpec
from tfx.dsl.components.base import base_driver, base_executor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.proto.orchestration.driver_output_pb2 import DriverOutput
from tfx.types import Artifact
from tfx.types.artifact_utils import get_single_instance


def render_arguments(
    task: dict[str, Any], values: dict[str, str], executor_input: str
) -> list[str]:
    templates = map(Template, task["arguments"])
    return [template.substitute(values, executor_input=executor_input) for template in templates]


class SubprocessSpec(TemplatedExecutorContainerSpec):
    """An ExecutorClassSpec would compile for Vertex too, and fail only at run time."""

    def __init__(self, task: dict[str, Any], program: str) -> None:
        self._serialized_task = json.dumps([program, task])

    @property
    def image(self) -> str:
        raise ValueError("On Vertex the steps are containers; use Workspace(..., vertex=True).")

    def encode(self, component_spec: Any = None) -> Any:
        spec = ExecutorClassSpec(Executor)
        spec.extra_flags = [self._serialized_task]
        return spec.encode(component_spec)


class Executor(base_executor.BaseExecutor):
    def Do(
        self,
        input_dict: dict[str, list[Artifact]],
        output_dict: dict[str, list[Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        program, task = json.loads(self._context.extra_flags[0])
        inputs = {name: get_single_instance(input_dict[name]) for name in task["inputs"]}
        outputs = {name: get_single_instance(output_dict[name]) for name in task["outputs"]}
        uris = {name: artifact.uri for name, artifact in {**inputs, **outputs}.items()}
        with tempfile.TemporaryDirectory() as temp_directory:
            output_file = Path(temp_directory, "executor_output.json")
            artifacts = {name: {"artifacts": [{"uri": uris[name]}]} for name in outputs}
            request = json.dumps(
                {"outputs": {"artifacts": artifacts, "outputFile": str(output_file)}}
            )
            command = [program, *render_arguments(task, {**exec_properties, **uris}, request)]
            if status := subprocess.call(command):
                raise RuntimeError(
                    f"Step {task['name']} exited with status {status}; see its output."
                )
            for name, artifact in outputs.items():
                [output_artifact] = json.loads(output_file.read_bytes())["artifacts"][name][
                    "artifacts"
                ]
                _set_properties(artifact, output_artifact.get("metadata", {}))


class CacheMissDriver(base_driver.BaseDriver):
    """TFX has one cache switch for a whole pipeline, so add a unique property to the cache key."""

    def run(self, execution_info: Any) -> DriverOutput:
        output = DriverOutput()
        output.exec_properties["attempt"].string_value = uuid.uuid4().hex
        return output


def _set_properties(artifact: Artifact, metadata: dict[str, Any]) -> None:
    setters = {
        str: artifact.set_string_custom_property,
        int: artifact.set_int_custom_property,
        float: artifact.set_float_custom_property,
    }
    for key, value in metadata.items():
        if key in (artifact.PROPERTIES or ()):
            setattr(artifact, key, value)
        else:
            setters[type(value)](key, value)
