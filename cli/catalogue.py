"""The `catalogue` command."""

from typing import Annotated

import typer

from .common import ConfigOption, load_workspace_settings, print_message

commands = typer.Typer()


@commands.command("catalogue")
def show_catalogue(
    accept: Annotated[
        bool, typer.Option("--accept", help="Load the catalogue despite its anomalies.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Show the live catalogue's version, or accept a catalogue that a run rejected."""
    from ..recommender.bundle.registry import Registry

    settings = load_workspace_settings(config)
    if accept:
        from ..pipeline.catalogue_acceptance import accept_catalogue

        notes = accept_catalogue(settings)
        for note in notes:
            print_message(note)
        print_message("Run `partrec run` to serve it." if notes else "There is nothing to accept.")
        return
    state = Registry(settings.paths.registry).read_state()
    if catalogue := state.catalogue:
        suffix = "" if state.live_version else ", without a model"
        print_message(f"Catalogue {catalogue.version} is live{suffix}.")
    else:
        print_message("No catalogue is live, so the parts are those that occur in the logs.")
