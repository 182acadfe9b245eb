"""The local runner. kfp 2.0.1 has none, so this one executes the compiled spec."""

import logging
from collections.abc import Callable
from contextlib import suppress

from ...core.checksums import cache_checksums
from ...core.errors import PartrecError, describe_failure
from ..config.settings import Settings
from ..dag import compile_spec
from ..invocation import find_step
from ..runs.records import RunRecord, StepRecord
from ..runs.retention import clear_staging, prune_runs
from ..runs.tracking import RunTracker
from ..workspace import lock_workspace
from .executors import Executor, execute_in_process
from .spec_reader import SpecTask, read_tasks

log = logging.getLogger(__name__)


def run_pipeline(
    settings: Settings,
    *,
    until: str | None = None,
    executor: Executor = execute_in_process,
    use_cache: bool = True,
    on_start: Callable[[str], None] = lambda name: None,
    on_finish: Callable[[StepRecord], None] = lambda step: None,
) -> RunRecord:
    """Run the steps in order. Raises if one fails, or at the end if any reported a problem."""

    def run_step(task: SpecTask) -> None:
        on_start(task.name)
        on_finish(_execute_or_skip(tracker, task, executor, use_cache))

    tasks = read_tasks(compile_spec(settings), until and find_step(until).name)
    with lock_workspace(settings.paths) as lock_name:
        prune_runs(settings.paths, settings.retention, lock_name)
        tracker = RunTracker.start_run(settings.paths, lock_name)
        with tracker.record_failure(), cache_checksums():
            try:
                _run_steps(tracker, tasks, run_step)
            except BaseException:
                with suppress(OSError):  # the next run clears it instead
                    clear_staging(settings.paths, lock_name)
                raise
            tracker.finish_run()
    return tracker.record


def _run_steps(
    tracker: RunTracker, tasks: list[SpecTask], run_step: Callable[[SpecTask], None]
) -> None:
    """Stop at the first error, except that the Pusher's is raised after the Dashboard has run."""
    push_error = None
    for task in tasks:
        try:
            run_step(task)
        except Exception as error:
            if task.name == "pusher":
                push_error = error
                tracker.record.fail_running_steps()
                continue
            if push_error:
                log.warning("%s", describe_failure(push_error))
            if task.name == "dashboard" and isinstance(error, PartrecError | OSError):
                raise PartrecError(
                    f"Step dashboard failed, which blocks no push. {describe_failure(error)}"
                ) from None
            raise
    if push_error:
        raise push_error


def _execute_or_skip(
    tracker: RunTracker, task: SpecTask, executor: Executor, use_cache: bool
) -> StepRecord:
    outputs = {name: f"{tracker.record.id}/{task.name}/{name}" for name in task.outputs}
    step = tracker.add_step(task.name, task.container["image"], task.parameters, outputs)
    if use_cache and (cached := tracker.find_cached_result(step)):
        step.status, step.outputs, step.report = "skipped", cached.outputs, cached.report
    elif not tracker.skip_if_superseded(step):
        artifacts = step.inputs | outputs
        uris = {name: tracker.store.resolve_uri(path) for name, path in artifacts.items()}
        with tracker.track_step(step, use_cache=use_cache):
            executor(task.build_command_line(uris))
        tracker.save()
    return step
