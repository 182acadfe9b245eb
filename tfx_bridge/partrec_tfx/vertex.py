"""A task as a container, for KubeflowV2DagRunner."""

from __future__ import annotations

from typing import Any

from tfx.dsl.component.experimental.executor_specs import TemplatedExecutorContainerSpec

from .execution import render_arguments


def create_container_spec(task: dict[str, Any], image: str) -> TemplatedExecutorContainerSpec:
    patterns = {
        "inputs": "{{$.inputs.artifacts['%s'].uri}}",
        "outputs": "{{$.outputs.artifacts['%s'].uri}}",
        "settings": "{{$.inputs.parameters['%s']}}",
    }
    values = {name: pattern % name for key, pattern in patterns.items() for name in task[key]}
    return TemplatedExecutorContainerSpec(
        image, ["partrec", *render_arguments(task, values, "{{$}}")]
    )


def create_resource_spec(resources: dict[str, Any]) -> Any:
    from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineDeploymentConfig  # the kfp extra

    return PipelineDeploymentConfig.PipelineContainerSpec.ResourceSpec(
        cpu_limit=resources["cpus"],
        memory_limit=resources["memory_gb"],
        accelerator={"type": accelerator_type, "count": 1}
        if (accelerator_type := resources["accelerator"])
        else None,
    )
