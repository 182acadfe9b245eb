"""A row of partrec's step table as a TFX component class."""

from __future__ import annotations

from functools import cache
from typing import Any

from tfx.dsl.component.experimental.component_utils import create_tfx_component_class
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.executor_spec import ExecutorSpec
from tfx.types import Artifact, standard_artifacts, system_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from .execution import CacheMissDriver


def create_component_class(
    task: dict[str, Any], executor: ExecutorSpec, description: dict[str, Any]
) -> type[BaseComponent]:
    def create_channel_parameters(names: list[str]) -> dict[str, ChannelParameter]:
        return {
            name: ChannelParameter(type=_get_artifact_type(name, description)) for name in names
        }

    component = create_tfx_component_class(
        name=_to_camel_case(task["name"]),
        tfx_executor_spec=executor,
        input_channel_parameters=create_channel_parameters(task["inputs"]),
        output_channel_parameters=create_channel_parameters(task["outputs"]),
        execution_parameters={name: ExecutionParameter(type=str) for name in task["settings"]},
    )
    component.__module__ = __package__  # ML Metadata names the execution type after it
    if not task["cached"]:
        component.DRIVER_CLASS = CacheMissDriver
    return component


def _get_artifact_type(name: str, description: dict[str, Any]) -> type[Artifact]:
    if name in description["tfx_types"]:
        return getattr(standard_artifacts, description["tfx_types"][name])
    return _create_custom_type(_to_camel_case(name), description["kinds"][name])


@cache
def _create_custom_type(name: str, kfp_type: str) -> type[Artifact]:
    """As a standard type, it could be connected to a standard component that cannot read it."""
    base_type = getattr(system_artifacts, kfp_type, None)
    return type(name, (Artifact,), {"TYPE_NAME": f"partrec.{name}", "TYPE_ANNOTATION": base_type})


def _to_camel_case(name: str) -> str:
    return name.title().replace("_", "")
