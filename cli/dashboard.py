"""The dashboard command."""

import webbrowser
from pathlib import Path
from typing import Annotated, Optional

import typer

from ..core import uris
from ..core.errors import SettingsError
from .common import ConfigOption, load_workspace_settings, print_message

commands = typer.Typer()

_MAX_RUNS = 50  # in which to look for a failure


@commands.command()
def dashboard(
    out: Annotated[
        Optional[str],
        typer.Option(metavar="FILE", help="Write the page to this file or URL; do not open it."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Open the search-trends dashboard, brought up to date with the warehouse."""
    from ..analytics.dashboard.paths import get_page_uri
    from ..analytics.dashboard.site import publish_dashboard
    from ..core import storage
    from ..pipeline.runs.failures import find_unresolved_failure
    from ..pipeline.runs.history import list_runs

    if out and Path(out).is_dir():
        raise SettingsError(f"{out} is a directory; set --out to a file, such as dashboard.html.")
    settings = load_workspace_settings(config)
    failure = find_unresolved_failure(list_runs(settings.paths, _MAX_RUNS))
    page = publish_dashboard(
        settings.paths, settings.analytics, settings.gcp, settings.bigquery, failure
    )
    if not page.day_count:
        print_message("The warehouse is empty; fill it with `partrec run`.")
    page_uri = get_page_uri(settings.paths)
    if out:
        storage.write_bytes(out, page.html)
        print_message(f"Wrote {out}.")
        return
    print_message(f"The dashboard is {page_uri}")
    if not uris.is_local(page_uri):
        page_uri = _write_temp_copy(page.html)
    if not webbrowser.open(Path(page_uri).as_uri()):
        print_message(f"No browser was found; open {page_uri} manually.")


def _write_temp_copy(html: bytes) -> str:
    """Write `html` to a private temporary file, which the browser reads after the command exits."""
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="partrec-", suffix=".html", delete=False) as file:
        file.write(html)
    return file.name
