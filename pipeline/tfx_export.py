"""The step table and a workspace's settings as JSON, from which the TFX bridge is built."""

from importlib.metadata import version
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ..components.steps import KFP_TYPES, STEPS, TFX_TYPES, Step
from .config.resources import DEFAULT_RESOURCES
from .config.settings import Settings
from .dag import DEFAULT_IMAGE
from .invocation import EXECUTOR_INPUT, OUTCOME
from .runs.records import REPORT

_REPORT_FILE = f"${REPORT}/report.json"  # in TFX every artifact is a directory


class TaskDescription(Struct):
    """In `arguments`, $NAME expands to an artifact's URI, a section or the executor input."""

    name: str
    inputs: list[str]
    outputs: list[str]
    settings: list[str]
    arguments: list[str]
    cached: bool
    machine: dict[str, Any]


class PipelineDescription(Struct, kw_only=True):
    version: str
    name: str
    root: str
    image: str
    steps: list[TaskDescription]  # standalone, for inputs from any producer
    run: list[TaskDescription]  # the tasks of a recorded run, in order
    outcome: TaskDescription  # ends a recorded run
    kfp_types: dict[str, str] = field(name="kinds")
    tfx_types: dict[str, str]
    settings: dict[str, Any]


def describe_pipeline(settings: Settings, image: str = DEFAULT_IMAGE) -> PipelineDescription:
    # Under TFX, an Examples artifact must be readable by the standard components.
    settings = replace(settings, transform=replace(settings.transform, tf_examples=True))
    steps = [_describe_task(step, settings) for step in STEPS.values()]
    run = [_add_run_arguments(task, image) for task in steps]
    outcome_arguments = ["step", OUTCOME, "--workspace", "$paths", "--after", _REPORT_FILE]
    return PipelineDescription(
        version=version("partrec"),
        name=settings.orchestrator.name,
        root=settings.orchestrator.get_pipeline_root(settings.paths),
        image=image,
        steps=steps,
        run=run,
        outcome=TaskDescription(
            OUTCOME, [REPORT], [], ["paths"], outcome_arguments, False, DEFAULT_RESOURCES._asdict()
        ),
        kfp_types={**KFP_TYPES, REPORT: "Metrics"},
        tfx_types=TFX_TYPES,
        settings={name: getattr(settings, name) for task in run for name in task.settings},
    )


def _describe_task(step: Step, settings: Settings) -> TaskDescription:
    names = (*step.inputs, *step.outputs, *step.settings, EXECUTOR_INPUT)
    flags = [argument for name in names for argument in (f"--{name}", f"${name}")]
    return TaskDescription(
        name=step.name,
        inputs=[*step.inputs],
        outputs=[*step.outputs, REPORT],
        settings=[*step.settings],
        arguments=["step", step.name, *flags, f"--{REPORT}", _REPORT_FILE],
        cached=step.is_cacheable,
        machine=settings.resources.get_step_resources(step.name, settings.beam.workers)._asdict(),
    )


def _add_run_arguments(task: TaskDescription, image: str) -> TaskDescription:
    run_arguments = ["--workspace", "$paths", "--retention", "$retention", "--image", image]
    sections = sorted({*task.settings, "paths", "retention"})
    return replace(task, settings=sections, arguments=task.arguments + run_arguments)
