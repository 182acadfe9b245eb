"""The entry point of a step under an orchestrator, which does the local runner's bookkeeping too.

A task finds its run by its artifacts, because some orchestrators pass a container no run id. It
fails only if a retry might succeed. A rejected model or a quarantined file fails the last task,
`end_run`, which is never retried.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..components.steps import Step
from ..core import storage
from ..core.errors import DataError, ModelRejectedError, SettingsError
from ..core.report import Report
from ..core.retention_settings import RetentionSettings
from ..core.settings import Paths
from .invocation import find_step, invoke_step, parse_arguments
from .runs.records import REPORT, RunRecord, RunStore, StepRecord
from .runs.retention import prune_runs
from .runs.tracking import RunTracker

log = logging.getLogger(__name__)


def run_task(
    name: str,
    arguments: Sequence[str],
    *,
    paths: Paths,
    retention: RetentionSettings,
    image: str,
    use_cache: bool,
) -> Report:
    definition = find_step(name)
    values = parse_arguments(definition, arguments)
    if REPORT not in values:
        raise SettingsError(f"With --workspace, step {name} also needs --{REPORT}.")
    outputs = {output: values[output] for output in (*definition.outputs, REPORT)}
    tracker = _join_run(definition, values, paths, retention)
    previous_attempt = next((step for step in tracker.record.steps if step.name == name), None)
    if previous_attempt and previous_attempt.succeeded and previous_attempt.outputs == outputs:
        return previous_attempt.report  # the container was lost after the step had succeeded
    try:
        with tracker.record_failure():
            if previous_attempt:
                if not definition.consumes_input:
                    tracker.store.remove_outputs(previous_attempt.outputs)
                tracker.record.steps.remove(previous_attempt)
            tracker.resume_run()
            step = tracker.add_step(name, image, values, outputs)
            tracker.save()  # before any output, so that `partrec forget` can find it
            tracker.store.save_output_index(tracker.record.id, step)
            _execute_or_skip(tracker, step, arguments, use_cache)
            tracker.save()
    except ModelRejectedError as rejection:
        step.report = Report("not pushed", problems=[str(rejection)])
        storage.write_json(outputs[REPORT], step.report)
        tracker.save()
    return step.report


def end_run(paths: Paths, artifact: str) -> RunRecord:
    """End the run that produced `artifact`. Raises if the model was rejected or a step reported
    a problem."""
    tracker = _find_producing_run(artifact, paths)
    with tracker.record_failure():
        # Only a rejection leaves a failed step with a report. Later tasks reset the run's status.
        for step in reversed(tracker.record.steps):
            if step.status == "failed" and step.report.problems:
                raise ModelRejectedError(step.report.problems[0])
        tracker.finish_run()
    return tracker.record


def _join_run(
    step: Step, values: dict[str, str], paths: Paths, retention: RetentionSettings
) -> RunTracker:
    if step.inputs:
        return _find_producing_run(values[step.inputs[0]], paths)
    with suppress(DataError):
        tracker = _find_producing_run(values[REPORT], paths)
        if len(tracker.record.steps) == 1:  # a previous attempt at this task started it
            return tracker
    prune_runs(paths, retention)
    return RunTracker.start_run(paths)


def _find_producing_run(artifact: str, paths: Paths) -> RunTracker:
    for record in RunStore(paths.runs).read_valid_records():
        if not record.lock_name and any(artifact in step.outputs.values() for step in record.steps):
            return RunTracker(paths, record)
    raise DataError(f"No recorded run produced {artifact}; start a new run.")


def _execute_or_skip(
    tracker: RunTracker, step: StepRecord, arguments: Sequence[str], use_cache: bool
) -> None:
    if use_cache and (cached := tracker.find_cached_result(step)):
        _copy_cached_outputs(tracker, step, cached)
    elif tracker.skip_if_superseded(step):
        storage.write_json(step.outputs[REPORT], step.report)
    else:
        with tracker.track_step(step, use_cache=use_cache):
            invoke_step(step.name, arguments)


def _copy_cached_outputs(tracker: RunTracker, step: StepRecord, cached: StepRecord) -> None:
    """The orchestrator assigns the output URIs, so a cache hit copies the outputs to them."""
    sources = {name: tracker.store.resolve_uri(path) for name, path in cached.outputs.items()}
    report = sources.pop(REPORT)
    with tracker.track_step(step):
        for name, source in sources.items():
            storage.copy_directory(source, step.outputs[name])
        # Removal begins with the report, so if that still exists the copies are complete.
        storage.copy_file(report, step.outputs[REPORT])
    identities = {name: cached.get_output_identity(name) for name in sources}
    step.status, step.report = "skipped", replace(step.report, fingerprints=identities)
    log.info("skipped: its inputs have not changed")
