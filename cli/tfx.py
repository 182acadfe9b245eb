"""The command that describes the pipeline to the TFX bridge."""

from typing import Annotated

import typer

from ..core.errors import SettingsError
from .common import ConfigOption, load_workspace_settings, print_json

commands = typer.Typer()


@commands.command()
def tfx(
    vertex: Annotated[bool, typer.Option("--vertex", help="For containers on Vertex.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print the steps and their settings as JSON, for the TFX bridge."""
    from ..pipeline.config.remote_validation import require_remote_paths
    from ..pipeline.tfx_export import describe_pipeline

    settings = load_workspace_settings(config)
    if not vertex:
        print_json(describe_pipeline(settings))
        return
    require_remote_paths(settings.paths, settings.alternatives.rules)
    if not settings.orchestrator.image:
        raise SettingsError("Vertex needs the steps' image; set orchestrator.image.")
    print_json(describe_pipeline(settings, settings.orchestrator.image))
