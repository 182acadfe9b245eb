"""Commands that run the pipeline on Vertex or Kubeflow."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Optional

import typer

from .common import (
    ConfigOption,
    JsonOption,
    load_workspace_settings,
    print_json,
    print_message,
    print_table,
)

if TYPE_CHECKING:
    from ..kubeflow.client import PipelineClient, PipelineJob

commands = typer.Typer()
schedule = typer.Typer(
    no_args_is_help=True, help="Run the pipeline regularly on Vertex or Kubeflow."
)

SpecOption = Annotated[
    Optional[Path],
    typer.Option(metavar="FILE", help="A compiled KFP pipeline to run instead of partrec's."),
]
NameArgument = Annotated[
    Optional[str], typer.Argument(metavar="[NAME]", help="By default, orchestrator.name.")
]


@commands.command()
def submit(
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and fail if the run does.")] = False,
    spec: SpecOption = None,
    config: ConfigOption = None,
) -> None:
    """Start a run on Vertex or Kubeflow, unless one is in progress."""
    from ..kubeflow import runs

    client, job = _connect_and_build_job(config, spec)
    run, is_started = runs.submit_run(client, job)
    print_message(f"Started {run.name}." if is_started else f"{run.name} is already in progress.")
    print_message(run.url)
    if wait:
        runs.wait_for_run(client, run)
        print_message(f"Run {run.name} succeeded.")


@schedule.command()
def create(
    cron: Annotated[
        str, typer.Option(help='Minute, hour, day, month and weekday: "0 3 * * *" is daily at 3.')
    ],
    timezone: Annotated[str, typer.Option(help="Such as Europe/Berlin; on Vertex only.")] = "UTC",
    spec: SpecOption = None,
    config: ConfigOption = None,
) -> None:
    """Create the schedule, or update it to match the settings."""
    from ..kubeflow import schedules

    cron = schedules.parse_cron(cron)
    client, job = _connect_and_build_job(config, spec)
    outcome, is_paused = schedules.upsert_schedule(client, job, cron, timezone)
    print_message(f"The schedule {job.name} was {outcome}: {cron} in {timezone}.")
    if is_paused:
        print_message(f"It is still paused; `partrec schedule resume {job.name}` starts it.")


@schedule.command("list")
def list_schedules(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the schedules that partrec created."""
    from ..kubeflow import jobs, schedules

    rows = [
        {
            "name": schedules.get_pipeline_name(entry),
            "state": "paused" if entry.paused else "active",
            "cron": entry.cron,
            "root": entry.pipeline_root,
        }
        for entry in schedules.list_schedules(jobs.create_client(load_workspace_settings(config)))
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        print_message("There are no schedules; create one with `partrec schedule create`.")


@schedule.command()
def pause(name: NameArgument = None, config: ConfigOption = None) -> None:
    """Pause a schedule. A run that is in progress continues."""
    from ..kubeflow import schedules

    client, name = _connect_and_resolve_name(config, name)
    schedules.set_paused(client, name, True)
    print_message(f"The schedule {name} is paused.")


@schedule.command()
def resume(name: NameArgument = None, config: ConfigOption = None) -> None:
    """Resume a schedule. The next run reads all the logs that arrived during the pause."""
    from ..kubeflow import schedules

    client, name = _connect_and_resolve_name(config, name)
    schedules.set_paused(client, name, False)
    print_message(f"The schedule {name} is active.")


@schedule.command()
def delete(name: NameArgument = None, config: ConfigOption = None) -> None:
    """Delete a schedule."""
    from ..kubeflow import schedules

    client, name = _connect_and_resolve_name(config, name)
    existed = schedules.delete_schedule(client, name)
    print_message(f"Deleted the schedule {name}." if existed else f"There is no schedule {name}.")


commands.add_typer(schedule, name="schedule")


@commands.command()
def trigger(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to deploy.")],
    quiet_minutes: Annotated[
        int, typer.Option(min=0, max=240, help="Delay from the last upload to the run's start.")
    ] = 30,
    config: ConfigOption = None,
) -> None:
    """Write a Cloud Function that starts a run on Vertex when a day's logs have arrived."""
    from ..kubeflow.trigger.packaging import write_function

    write_function(load_workspace_settings(config), out, quiet_minutes)
    print_message(
        f"Wrote {out}. Deploy its on_upload with retries on; docs/deployment.md shows how."
    )


def _connect_and_build_job(
    config: Path | None, spec: Path | None
) -> tuple["PipelineClient", "PipelineJob"]:
    from ..kubeflow import jobs

    settings = load_workspace_settings(config)
    job = jobs.load_spec_job(settings, spec) if spec else jobs.build_pipeline_job(settings)
    return jobs.create_client(settings), job


def _connect_and_resolve_name(
    config: Path | None, name: str | None
) -> tuple["PipelineClient", str]:
    from ..kubeflow import jobs

    settings = load_workspace_settings(config)
    return jobs.create_client(settings), name or settings.orchestrator.name
