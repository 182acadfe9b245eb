"""The experiment commands: start, report and stop."""

from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Annotated, Optional

import typer

from ..core.errors import PartrecError, SettingsError, describe_failure
from .common import (
    ConfigOption,
    JsonOption,
    load_workspace_settings,
    print_json,
    print_message,
    print_table,
)
from .rollout import log_to_stderr

if TYPE_CHECKING:
    from ..analytics.dashboard.event_source import EventSource
    from ..analytics.experiments.report import ArmReport, ExperimentReport
    from ..pipeline.config.settings import Settings

experiment = typer.Typer(no_args_is_help=True, help="Compare two models on real visitors.")
commands = typer.Typer()
commands.add_typer(experiment, name="experiment")


@experiment.command("start")
def start_split(
    treatment: Annotated[
        str,
        typer.Argument(
            metavar="[TREATMENT]",
            help="A retained version, `previous` for the one before the live model, or "
            "`popularity`.",
        ),
    ] = "popularity",
    percent: Annotated[
        int, typer.Option(metavar="N", help="Percentage of visitors who get the treatment.")
    ] = 50,
    config: ConfigOption = None,
) -> None:
    """Split visitors between the live model and a treatment. Servers and the endpoint follow."""
    from ..analytics.dashboard.experiment_reports import find_experiment_days
    from ..recommender.bundle.experiments import start_experiment, stop_experiment
    from ..recommender.bundle.registry import Registry
    from ..recommender.bundle.reindexing import reindex_treatment

    settings = load_workspace_settings(config)
    registry = Registry(settings.paths.registry)
    with _open_event_source(settings) as source:
        used_numbers = find_experiment_days(source).keys()
    started = start_experiment(registry, treatment, percent, used_numbers)
    try:
        with log_to_stderr():
            reindex_treatment(registry)
        _sync_endpoint(settings)
    except (PartrecError, OSError) as error:
        stop_experiment(registry)
        with suppress(PartrecError):  # report the original error
            _sync_endpoint(settings)
        raise PartrecError(
            f"Experiment {started.number} could not be served, and was stopped. "
            f"{describe_failure(error)}"
        ) from None
    print_message(
        f"Experiment {started.number} has started: {percent}% of visitors get "
        f"{started.treatment_name}, and {100 - percent}% the live model."
    )
    live = registry.read_state().live_version
    if live and live.version == started.treatment_version:
        print_message("Both arms serve the same version until the next push.")
    print_message(
        "Requests need a user_id or session_id to take part. "
        "After the next logs are loaded, run `partrec experiment report`."
    )


@experiment.command("report")
def print_report(
    number: Annotated[
        Optional[int], typer.Argument(metavar="[NUMBER]", help="By default, the latest experiment.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show each arm's click rate, and the lift. The intervals stay valid if read every day."""
    from ..analytics.dashboard.experiment_reports import report_experiments
    from ..recommender.bundle.registry import Registry

    settings = load_workspace_settings(config)
    if not (experiments := Registry(settings.paths.registry).read_state().experiments):
        raise SettingsError("There is no experiment yet; run `partrec experiment start`.")
    if not (selected := [each for each in experiments if number in (None, each.number)]):
        latest_number = experiments[-1].number
        raise SettingsError(f"There is no experiment {number}; the latest is {latest_number}.")
    with _open_event_source(settings) as source:
        [report] = report_experiments(source, selected[-1:], settings.analytics.min_visitors)
    (print_json if as_json else _print_report)(report)


@experiment.command("stop")
def stop_split(config: ConfigOption = None) -> None:
    """End the split: every visitor gets the live model. The report remains available."""
    from ..recommender.bundle.experiments import stop_experiment
    from ..recommender.bundle.registry import Registry

    settings = load_workspace_settings(config)
    stopped = stop_experiment(Registry(settings.paths.registry))
    try:
        _sync_endpoint(settings)
    except PartrecError as error:
        raise PartrecError(
            f"Experiment {stopped.number} has stopped, but the endpoint may still serve it; "
            f"run `partrec endpoint --sync`. {error}"
        ) from None
    print_message(f"Experiment {stopped.number} has stopped; every visitor gets the live model.")


def _open_event_source(settings: "Settings") -> AbstractContextManager["EventSource"]:
    from ..analytics.dashboard.event_source import open_event_source
    from ..warehouse.store import Warehouse

    manifest = Warehouse(settings.paths.warehouse).read_manifest()
    return open_event_source(settings.paths, settings.gcp, settings.bigquery, manifest)


def _sync_endpoint(settings: "Settings") -> None:
    if settings.endpoint.name:
        from ..serving.vertex.rollout import Rollout

        with log_to_stderr():
            Rollout(settings.paths, settings.gcp, settings.endpoint).sync()


def _print_report(report: "ExperimentReport") -> None:
    status = f"stopped {report.stopped:%Y-%m-%d %H:%M} UTC" if report.stopped else "running"
    print_message(
        f"Experiment {report.number}: started {report.started:%Y-%m-%d %H:%M} UTC, {status}\n"
    )
    print_table(
        ["arm", "split", "visitors", "impressions", "clicked", "click rate", "95% interval"],
        map(_format_row, report.arms, (100 - report.percent, report.percent)),
    )
    print_message(f"\n{report.summary}")


def _format_row(arm: "ArmReport", percent: int) -> list[str | None]:
    rate = arm.click_rate
    return [
        arm.name,
        f"{percent}%",
        *(f"{count:,}" for count in (arm.visitors, arm.impressions, arm.clicks)),
        f"{arm.clicks / arm.impressions:.2%}" if arm.impressions else None,
        f"{rate.low:.2%} to {rate.high:.2%}" if rate else "too little data",
    ]
