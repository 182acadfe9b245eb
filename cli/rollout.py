"""The commands that change which model is live: rollback and endpoint."""

import logging
from contextlib import AbstractContextManager
from typing import Annotated

import typer

from ..core.errors import PartrecError, SettingsError
from .common import ConfigOption, load_workspace_settings, print_message, print_table

commands = typer.Typer()


@commands.command()
def rollback(config: ConfigOption = None) -> None:
    """Make the previous model live again. Running servers and the endpoint follow."""
    from ..recommender.bundle.registry import Registry

    settings = load_workspace_settings(config)
    registry = Registry(settings.paths.registry)
    experiment = registry.read_state().running_experiment
    if settings.endpoint.name:
        from ..serving.vertex.rollout import Rollout

        with log_to_stderr():
            version = Rollout(settings.paths, settings.gcp, settings.endpoint).rollback()
    else:
        version = registry.rollback()
    print_message(
        f"Version {version.version}, pushed {version.pushed:%Y-%m-%d %H:%M} UTC, is live again."
    )
    print_message(
        "A run on new logs or settings replaces it. To push a model before then, add --no-cache."
    )
    if experiment and not registry.read_state().running_experiment:
        print_message(f"Experiment {experiment.number} has stopped: it served the same version.")
    elif experiment and experiment.treatment_version == version.version:
        print_message(f"Both arms of experiment {experiment.number} now serve this version.")


@commands.command()
def endpoint(
    sync: Annotated[
        bool,
        typer.Option("--sync", help="Deploy the registry's live model, and remove the others."),
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Show what the Vertex endpoint serves. Fails unless it serves only the live model."""
    from ..serving.vertex.rollout import Rollout

    settings = load_workspace_settings(config)
    if not settings.endpoint.name:
        raise SettingsError("There is no endpoint; set endpoint.name in partrec.toml.")
    rollout = Rollout(settings.paths, settings.gcp, settings.endpoint)
    if sync:
        with log_to_stderr():
            rollout.sync()
    print_message(settings.endpoint.get_resource_name(settings.gcp))
    rows = [
        [
            version.name,
            version.id,
            f"{deployment.traffic_percent}%",
            deployment.machine_config.machine_type,
        ]
        for deployment, version in rollout.list_deployed_versions()
    ]
    if rows:
        print_table(["version", "in Vertex", "traffic", "machine"], rows)
    else:
        print_message("Nothing is deployed.")
    if not rollout.is_in_sync():
        raise PartrecError(
            "The endpoint and the registry differ; unless a push is in progress, "
            "run `partrec endpoint --sync`."
        )


def log_to_stderr() -> AbstractContextManager[None]:
    from .progress import redirect_logs

    return redirect_logs(logging.StreamHandler())
