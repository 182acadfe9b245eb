"""Commands that run the pipeline, compile it, and show its history."""

import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Optional

import typer

from ..core.errors import PartrecError, SettingsError
from .common import (
    ConfigOption,
    JsonOption,
    load_workspace_settings,
    print_json,
    print_message,
    print_table,
)

if TYPE_CHECKING:
    from ..pipeline.runs.records import CorruptRecord, RunRecord

commands = typer.Typer()


@commands.command()
def run(
    until: Annotated[
        Optional[str],
        typer.Option(metavar="STEP", help="Stop after this step, such as warehouse_loader."),
    ] = None,
    isolated: Annotated[
        bool, typer.Option("--isolated", help="Run each step by its container's command line.")
    ] = False,
    cache: Annotated[bool, typer.Option(help="Skip steps whose inputs have not changed.")] = True,
    config: ConfigOption = None,
) -> None:
    """Run the pipeline locally on new data."""
    settings = load_workspace_settings(config)
    from ..pipeline.local.backfill import start_backfill_workers

    if not isolated:
        start_backfill_workers(settings, f"{__package__}.main")
    from ..pipeline.local import executors
    from ..pipeline.local.runner import run_pipeline
    from .progress import ProgressDisplay

    with ProgressDisplay().activate() as progress:
        record = run_pipeline(
            settings,
            until=until,
            executor=executors.execute_in_subprocess if isolated else executors.execute_in_process,
            use_cache=cache,
            on_start=progress.start_step,
            on_finish=progress.finish_step,
        )
    _print_success(record)


def _print_success(record: "RunRecord") -> None:
    print_message(f"Run {record.id} succeeded in {record.seconds:.1f} s.")


@commands.command()
def runs(
    run_id: Annotated[
        Optional[str], typer.Argument(metavar="[RUN]", help="Show this run's steps and lineage.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Number of latest runs to list.")] = 20,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the runs, or show one."""
    from ..pipeline.runs.history import list_runs, load_run

    paths = load_workspace_settings(config).paths
    if run_id:
        record = load_run(paths, run_id)
        if record.status == "corrupt":
            raise PartrecError(record.message)
        print_record = print_json if as_json else _print_run
        print_record(record)
        return
    records = list_runs(paths, limit)
    if as_json:
        print_json(records)
    elif records:
        print_table(["run", "started", "status", "seconds", "outcome"], map(_format_row, records))
    else:
        print_message("There are no runs yet; start one with `partrec run`.")


def _format_row(record: "RunRecord | CorruptRecord") -> tuple[str, ...]:
    if record.status == "corrupt":
        return record.id, "", record.status, "", record.message
    started, seconds = f"{record.started:%Y-%m-%dT%H:%M:%SZ}", f"{record.seconds:.1f}"
    return record.id, started, record.status, seconds, record.message or _summarize_run(record)


def _summarize_run(record: "RunRecord") -> str:
    """Summarize the first and last executed steps, ignoring some that every run executes."""
    excluded = ("catalogue_pusher", "resolver", "dashboard")
    executed = [
        step for step in record.steps if step.status == "done" and step.name not in excluded
    ]
    return "; ".join(dict.fromkeys(step.report.summary for step in (*executed[:1], *executed[-1:])))


def _print_run(record: "RunRecord") -> None:
    print_message(f"Run {record.id}: {record.status}. {record.message}".rstrip())
    from ..pipeline.runs.history import find_changed_settings

    for name, value in find_changed_settings(record).items():
        print_message(f"  setting  {name} = {json.dumps(value)}")
    for step in record.steps:
        print_message(
            f"\n{step.name}: {step.status} in {step.seconds:.1f} s. {step.report.summary}"
        )
        for note in (*step.report.notes, *step.report.problems):
            print_message(f"  note  {note}")
        for verb, artifacts in (("read", step.inputs), ("made", step.outputs)):
            for path in artifacts.values():
                print_message(f"  {verb}  {path}")


@commands.command("compile")
def compile_pipeline(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .yaml or .json file.")],
    image: Annotated[Optional[str], typer.Option(help="The steps' container image.")] = None,
    config: ConfigOption = None,
) -> None:
    """Write the pipeline as a KFP spec, with the settings as its parameters."""
    if out.suffix not in (".yaml", ".yml", ".json"):
        raise SettingsError(f"KFP writes YAML or JSON, so end {out} in .yaml or .json.")
    settings = load_workspace_settings(config)
    from ..core.uris import is_local
    from ..pipeline.config import remote_validation
    from ..pipeline.dag import DEFAULT_IMAGE, write_spec

    paths, rules_uri = settings.paths, settings.alternatives.rules
    if is_local(paths.data):
        remote_validation.require_no_credentials(paths, rules_uri)
    else:
        remote_validation.require_remote_paths(paths, rules_uri)
    write_spec(settings, out, image or settings.orchestrator.image or DEFAULT_IMAGE)
    print_message(f"Wrote {out}.")
    if local_paths := remote_validation.find_local_paths(paths, rules_uri):
        print_message(
            "It refers to this machine's files; for a cluster, "
            f"put gs:// URLs in {', '.join(local_paths)}."
        )


def _create_orchestrator_option(text: str, *flags: str, metavar: str) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel="For orchestrators")


@commands.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def step(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Such as example_gen.")],
    config: Annotated[
        Optional[Path], typer.Option(metavar="FILE", help="Supplies omitted sections.")
    ] = None,
    executor_input: Annotated[
        str,
        _create_orchestrator_option("KFP's ExecutorInput.", "--executor_input", metavar="JSON"),
    ] = "",
    workspace: Annotated[
        str,
        _create_orchestrator_option(
            "The [paths] section, to record the step in a run.", metavar="JSON"
        ),
    ] = "",
    retention: Annotated[
        str, _create_orchestrator_option("The [retention] section.", metavar="JSON")
    ] = "",
    image: Annotated[
        str, _create_orchestrator_option("The image, part of the cache key.", metavar="NAME")
    ] = "",
    cache: Annotated[
        str, _create_orchestrator_option("Skip if unchanged.", metavar="BOOL")
    ] = "true",
    after: Annotated[
        str,
        _create_orchestrator_option("For `step outcome`: an artifact of the run.", metavar="URI"),
    ] = "",
) -> None:
    """Run one step: a container's entry point.

    Pass --ARTIFACT URI for each artifact that it reads or writes, and --SECTION JSON for each
    section of its settings. Without arguments, it lists the required ones.
    """
    from ..pipeline.executor_output import ExecutorInput
    from ..pipeline.invocation import OUTCOME, decode_section, find_step, invoke_step
    from ..pipeline.runs.records import REPORT
    from ..pipeline.task_entrypoint import end_run, run_task
    from .progress import redirect_logs

    if name == OUTCOME:
        if not (workspace and after):
            raise SettingsError(f"Step {OUTCOME} needs --workspace and --after.")
        _print_success(end_run(decode_section("paths", workspace), after))
        return
    if retention and "retention" in find_step(name).settings:
        context.args += ["--retention", retention]  # Typer consumed the step's own argument
    kfp_input = ExecutorInput.parse(executor_input) if executor_input else None
    with redirect_logs(logging.StreamHandler(sys.stdout)):
        if workspace:
            report = run_task(
                name,
                context.args,
                paths=decode_section("paths", workspace),
                retention=decode_section("retention", retention or "{}"),
                image=image,
                use_cache=cache.lower() != "false",
            )
        else:
            report = invoke_step(
                name, context.args, load_workspace_settings(config) if config else None
            )
    if kfp_input:
        kfp_input.write_executor_output(report)
    for line in (report.summary, *report.notes):
        print_message(line)
    # An orchestrator takes the problems from the report, and continues with the valid data.
    if report.problems and f"--{REPORT}" not in context.args:
        raise PartrecError(" ".join(report.problems))
