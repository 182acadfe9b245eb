"""The pipeline in KFP's DSL: one container component for each row of the step table."""

import inspect
from collections.abc import Callable
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf import json_format
from kfp import compiler, dsl
from kfp.components.placeholders import ExecutorInputPlaceholder
from kfp.components.structures import ResourceSpec

from ..components.steps import KFP_TYPES, STEPS, Step
from .config.resources import DEFAULT_RESOURCES
from .config.settings import Settings
from .invocation import EXECUTOR_INPUT, HTML_ARTIFACT, OUTCOME
from .runs.records import REPORT

DEFAULT_IMAGE = f"partrec:{version('partrec')}"

_ARTIFACT_TYPES = KFP_TYPES | {REPORT: "Metrics", HTML_ARTIFACT: "HTML"}
# The parameters that every task of a recorded run needs, in addition to its step's settings.
_RUN_PARAMETERS = {"paths": str, "retention": str, "cache": bool}
_INITIAL_RETRY_BACKOFF = "60s"


def compile_spec(settings: Settings, image: str = DEFAULT_IMAGE) -> dict[str, Any]:
    return json_format.MessageToDict(_build_pipeline(settings, image).pipeline_spec)


def write_spec(settings: Settings, file: Path, image: str = DEFAULT_IMAGE) -> None:
    compiler.Compiler().compile(_build_pipeline(settings, image), str(file))


def _build_pipeline(settings: Settings, image: str) -> Any:
    """Each settings section is one parameter, as JSON text: in a dict, KFP would turn integers
    into floats."""

    def define_tasks(*values: Any) -> None:
        available = dict(zip(parameters, values, strict=True))
        tasks: dict[str, Any] = {}
        for step in STEPS.values():
            names = (*step.inputs, *step.settings, *_RUN_PARAMETERS)
            task = _build_component(step, image)(**{name: available[name] for name in names})
            if settings.resources.retries:
                task.set_retry(settings.resources.retries, _INITIAL_RETRY_BACKOFF)
            available |= task.outputs
            tasks[step.name] = task
        for previous_task, next_task in pairwise(tasks.values()):
            next_task.after(previous_task)  # sequential, since each updates the run record
        outcome = _build_outcome_component(image)
        tasks[OUTCOME] = outcome(after=available[REPORT], paths=available["paths"])
        # No display names: Kubeflow through 2.3.0 finds a producer only if its name equals its key.
        for name, task in tasks.items():
            # The orchestrator's cache detects neither new files nor pruned artifacts.
            task.set_caching_options(False)
            task.container_spec.resources = _build_resource_spec(name, settings)

    sections = [name for step in STEPS.values() for name in step.settings] + ["retention"]
    defaults: dict[str, Any] = {
        name: msgspec.json.encode(getattr(settings, name)).decode() for name in sections
    }
    parameters = dict.fromkeys(sections, str) | _RUN_PARAMETERS
    function = _set_signature(define_tasks, "partrec", parameters, defaults | {"cache": True})
    return dsl.pipeline(function, description="From web logs to a served component recommender.")


def _build_resource_spec(name: str, settings: Settings) -> ResourceSpec:
    """A task's own setters each call `inspect.stack`, which would take most of the compile time."""
    resources = (
        DEFAULT_RESOURCES
        if name == OUTCOME
        else settings.resources.get_step_resources(name, settings.beam.workers)
    )
    return ResourceSpec(
        cpu_limit=resources.cpus,
        memory_limit=resources.memory_gb,
        accelerator_type=resources.accelerator or None,
        accelerator_count=1 if resources.accelerator else None,
    )


def _build_component(step: Step, image: str) -> Any:
    outputs = (*step.outputs, REPORT)
    annotations: dict[str, Any] = dict.fromkeys(step.settings, str) | _RUN_PARAMETERS
    annotations |= {name: dsl.Input[getattr(dsl, _ARTIFACT_TYPES[name])] for name in step.inputs}
    annotations |= {name: dsl.Output[getattr(dsl, _ARTIFACT_TYPES[name])] for name in outputs}

    def build_container(*values: Any) -> Any:
        arguments = dict(zip(annotations, values, strict=True))
        flags = {name: arguments[name] for name in step.settings}
        flags |= {name: arguments[name].uri for name in (*step.inputs, *outputs)}
        flags |= {
            EXECUTOR_INPUT: ExecutorInputPlaceholder(),
            "workspace": arguments["paths"],
            "retention": arguments["retention"],
            "cache": arguments["cache"],
            "image": image,
        }
        return _build_container_spec(image, step.name, flags)

    return dsl.container_component(_set_signature(build_container, step.name, annotations, {}))


def _build_outcome_component(image: str) -> Any:
    def outcome(after: Any, paths: Any) -> Any:
        return _build_container_spec(image, OUTCOME, {"workspace": paths, "after": after.uri})

    annotations = {"after": dsl.Input[dsl.Metrics], "paths": str}
    return dsl.container_component(_set_signature(outcome, OUTCOME, annotations, {}))


def _build_container_spec(image: str, name: str, flags: dict[str, Any]) -> Any:
    args = [argument for flag, value in flags.items() for argument in (f"--{flag}", value)]
    return dsl.ContainerSpec(image=image, command=["partrec", "step", name], args=args)


def _set_signature(
    function: Callable[..., Any], name: str, annotations: dict[str, Any], defaults: dict[str, Any]
) -> Callable[..., Any]:
    """Set the name and signature from which KFP derives the interface of `function`."""
    parameter = inspect.Parameter
    function.__name__ = name
    function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            parameter(
                key,
                parameter.POSITIONAL_OR_KEYWORD,
                annotation=annotation,
                default=defaults.get(key, parameter.empty),
            )
            for key, annotation in annotations.items()
        ]
    )
    return function
