"""Maintains one schedule for each pipeline.

Neither service can update a schedule's job, and both accept duplicate names. So the display name
ends in a fingerprint of the schedule's content, and an outdated schedule is replaced.
"""

import re
from typing import Literal

from ..core.errors import SettingsError
from .client import PipelineClient, PipelineJob, Schedule, retry_action

_DISPLAY_NAME = re.compile(r"(?P<name>\S+) \([0-9a-f]{8}\)")
_CRON_FIELD = re.compile(r"[A-Za-z0-9*,/-]+")

Outcome = Literal["created", "replaced", "unchanged"]


def get_pipeline_name(schedule: Schedule) -> str:
    """Return the name of the scheduled pipeline, or "" if partrec did not create `schedule`."""
    match = _DISPLAY_NAME.fullmatch(schedule.display_name)
    return match["name"] if match else ""


def parse_cron(text: str) -> str:
    fields = text.split()
    if len(fields) != 5 or not all(map(_CRON_FIELD.fullmatch, fields)):
        raise SettingsError(
            f"--cron {text!r} is invalid; it needs five fields (minute, hour, day, month and "
            'weekday), as in "0 3 * * *".'
        )
    return " ".join(fields)


def list_schedules(client: PipelineClient) -> list[Schedule]:
    """List the schedules that partrec created, sorted by pipeline name."""
    schedules = retry_action("list the schedules", client.list_schedules)
    return sorted(filter(get_pipeline_name, schedules), key=get_pipeline_name)


def upsert_schedule(
    client: PipelineClient, job: PipelineJob, cron: str, timezone: str
) -> tuple[Outcome, bool]:
    """Ensure that `job` has exactly one schedule. Return the outcome and whether it is paused."""
    display_name = f"{job.name} ({job.compute_fingerprint(cron, timezone)})"
    previous = [each for each in list_schedules(client) if get_pipeline_name(each) == job.name]
    for schedule in previous:
        if schedule.pipeline_root not in ("", job.root):
            raise SettingsError(
                f"The schedule {job.name} writes to {schedule.pipeline_root}, not {job.root}, so "
                "it may be another workspace's; change orchestrator.name, or delete the schedule."
            )
    paused = any(schedule.paused for schedule in previous)

    def replace_outdated() -> None:
        existing = _find_schedules(client, job.name)
        current = next((each for each in existing if each.display_name == display_name), None)
        # Create before deleting, so that the old schedule remains if the new one is rejected.
        current = current or client.create_schedule(job, display_name, cron, timezone)
        if paused:
            client.set_paused(current, True)
        for schedule in existing:
            if schedule is not current:
                client.delete_schedule(schedule)

    retry_action(f"schedule {job.name}", replace_outdated)
    if not previous:
        return "created", paused
    if [schedule.display_name for schedule in previous] == [display_name]:
        return "unchanged", paused
    return "replaced", paused


def set_paused(client: PipelineClient, pipeline_name: str, paused: bool) -> None:
    def update_schedules() -> None:
        if not (existing := _find_schedules(client, pipeline_name)):
            raise SettingsError(
                f"There is no schedule {pipeline_name}; see `partrec schedule list`."
            )
        for schedule in existing:
            client.set_paused(schedule, paused)

    retry_action(f"{'pause' if paused else 'resume'} {pipeline_name}", update_schedules)


def delete_schedule(client: PipelineClient, pipeline_name: str) -> bool:
    """Delete the schedule of `pipeline_name`, and return whether it existed."""
    existed = False

    def delete_matches() -> None:
        nonlocal existed
        for schedule in _find_schedules(client, pipeline_name):
            existed = True
            client.delete_schedule(schedule)

    retry_action(f"delete {pipeline_name}", delete_matches)
    return existed


def _find_schedules(client: PipelineClient, pipeline_name: str) -> list[Schedule]:
    """An empty `pipeline_name` matches nothing, which protects schedules that are not partrec's."""
    return [
        schedule
        for schedule in client.list_schedules()
        if pipeline_name and get_pipeline_name(schedule) == pipeline_name
    ]
