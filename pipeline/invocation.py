"""Calling one step from a container's command line."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ..components.deferral import defer_outputs, is_deferred, serves_catalogue_alone
from ..components.steps import STEPS, Step
from ..core import storage
from ..core.errors import SettingsError, TooFewEventsError, suggest_name
from ..core.report import Report
from ..core.settings import Paths, resolve_uri
from ..recommender.bundle.registry import Registry
from ..warehouse.store import ConcurrentWriteError
from .config.settings import Settings, get_field_types
from .runs.records import REPORT

_DISK_FULL = os.strerror(errno.ENOSPC)
_MAX_WRITE_ATTEMPTS = 5

HTML_ARTIFACT = "dashboard"  # the artifact that an orchestrator shows as HTML
OUTCOME = "outcome"  # the task that ends a run under an orchestrator
EXECUTOR_INPUT = "executor_input"  # this flag and those after it are for orchestrators only


def find_step(name: str) -> Step:
    if name not in STEPS:
        raise SettingsError(f"There is no step {name}; did you mean {suggest_name(name, STEPS)}?")
    return STEPS[name]


def invoke_step(name: str, arguments: Sequence[str], defaults: Settings | None = None) -> Report:
    """Run a step on `--NAME VALUE` pairs: a URI for each artifact, JSON for each settings section.

    Omitted sections come from `defaults`.
    """
    step = find_step(name)
    provided = parse_arguments(step, arguments, sections_optional=bool(defaults))
    values = {artifact: provided[artifact] for artifact in (*step.inputs, *step.outputs)} | {
        section: decode_section(section, provided[section])
        if section in provided
        else getattr(defaults, section)
        for section in step.settings
    }
    if "beam" in step.settings:  # a worker has its own working directory
        values = {name: _make_absolute(value) for name, value in values.items()}
    try:
        report = _call_or_defer(step, values)
    except Exception as error:
        # DuckDB, TensorFlow and Beam each report a full disk with their own exception type.
        if _DISK_FULL in str(error):
            raise OSError(errno.ENOSPC, _DISK_FULL) from None
        raise
    if REPORT in provided:
        storage.write_json(provided[REPORT], report)
    return report


def parse_arguments(
    step: Step, arguments: Sequence[str], *, sections_optional: bool = False
) -> dict[str, str]:
    name = step.name
    if len(arguments) % 2:
        raise SettingsError(f"Step {name} takes --NAME VALUE pairs, and one lacks its value.")
    flags = (flag.removeprefix("--") for flag in arguments[::2])
    provided = dict(zip(flags, arguments[1::2], strict=True))
    artifacts = (*step.inputs, *step.outputs)
    expected = (*artifacts, *step.settings, REPORT)
    if unknown := provided.keys() - expected:
        flag = min(unknown)
        raise SettingsError(
            f"Step {name} has no --{flag}; did you mean --{suggest_name(flag, expected)}?"
        )
    required = artifacts if sections_optional else (*artifacts, *step.settings)
    if missing := [f"--{flag}" for flag in required if flag not in provided]:
        raise SettingsError(f"Step {name} also needs {', '.join(missing)}.")
    return provided


def decode_section(section: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text, type=get_field_types(Settings)[section])
    except msgspec.DecodeError as error:
        raise SettingsError(f"--{section} is not valid JSON for that section: {error}.") from None


def _make_absolute(value: Any) -> Any:
    """Resolve an artifact's URI or the [paths] section against the working directory."""
    if isinstance(value, Paths):
        names = ("logs", "restricted", "data", "module")
        return replace(value, **{name: _make_absolute(getattr(value, name)) for name in names})
    return resolve_uri(value, os.getcwd()) if isinstance(value, str) else value


def _call_or_defer(step: Step, values: dict[str, Any]) -> Report:
    output_uris = [values[name] for name in step.outputs]
    if not step.accepts_deferred_inputs and any(is_deferred(values[name]) for name in step.inputs):
        return defer_outputs(output_uris)
    try:
        return _call_with_retry(step, values)
    except TooFewEventsError as error:
        if not serves_catalogue_alone(Registry(values["paths"].registry)):
            raise
        return defer_outputs(output_uris, str(error))


def _call_with_retry(step: Step, values: dict[str, Any]) -> Report:
    """After a concurrent write to the warehouse, rerun the step on the new version."""
    for _ in range(_MAX_WRITE_ATTEMPTS - 1):
        with suppress(ConcurrentWriteError):
            return step.import_function()(**values)
    return step.import_function()(**values)
