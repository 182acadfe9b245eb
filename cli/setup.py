"""The `init` command."""

from pathlib import Path
from typing import Annotated

import typer

from ..core import uris
from .common import load_workspace_settings, print_message

commands = typer.Typer()


@commands.command()
def init(directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write commented settings and a new key. Never overwrites."""
    from ..core.settings import SETTINGS_FILE
    from ..pipeline.workspace import create_workspace

    created = create_workspace(directory)
    if not created:
        print_message(f"{directory.resolve()} is a workspace already; nothing was changed.")
        return
    print_message(f"Wrote {' and '.join(created)}.")
    paths = load_workspace_settings(directory / SETTINGS_FILE).paths
    if paths.key in created:
        print_message("Back the key up: stored data cannot be extended without it.")
    if paths.catalogue or uris.is_local(paths.logs):
        catalogue = paths.catalogue or directory.resolve() / "catalogue.csv"
        print_message(f"Put the logs in {paths.logs} and any catalogue in {catalogue}.")
    else:
        print_message(f"Put the logs in {paths.logs}, and name any catalogue in paths.catalogue.")
    location_suffix = "" if directory.resolve() == Path.cwd() else f" in {directory}"
    print_message(f"Then run `partrec run`{location_suffix}.")
