"""The `serve` command."""

from typing import Annotated, Optional

from typer import Option, Typer

from .common import ConfigOption, load_workspace_settings, print_error, print_message

commands = Typer()


@commands.command()
def serve(
    port: Annotated[Optional[int], Option(min=0, max=65535, envvar="AIP_HTTP_PORT")] = None,
    host: Annotated[
        Optional[str], Option(help="127.0.0.1 by default, and 0.0.0.0 on Vertex.")
    ] = None,
    workers: Annotated[Optional[int], Option(min=1, help="Number of server processes.")] = None,
    model: Annotated[
        Optional[str],
        Option(metavar="URI", envvar="AIP_STORAGE_URI", help="A bundle or a registry."),
    ] = None,
    key: Annotated[
        Optional[str],
        Option(metavar="URI", envvar="PARTREC_KEY_FILE", help="The key file for user lookups."),
    ] = None,
    explore: Annotated[
        Optional[bool],
        Option(
            "--explore/--no-explore",
            help="Serve a page for trying the model. By default only on a loopback address.",
            show_default=False,
        ),
    ] = None,
    server_json: Annotated[
        Optional[str],
        Option("--server", metavar="JSON", help="The [server] settings, for a container."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Serve over HTTP, following pushes and rollbacks. With --model it needs no workspace."""
    import logging

    from ..analytics.explore.access_policy import get_page_extension
    from ..core.pseudonyms import Key
    from ..serving import server
    from ..serving.settings import ServerSettings

    settings = ServerSettings()
    if config or not model:
        workspace = load_workspace_settings(config)
        settings, key = workspace.server, key or workspace.paths.key
        model = model or workspace.paths.registry
    if server_json:
        from ..pipeline.invocation import decode_section

        settings = decode_section("server", server_json)
    settings = server.apply_overrides(settings, host, port, workers)
    page = get_page_extension(settings.host, explore)
    if not key:
        print_error("Without --key, requests that have a user_id are rejected.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("partrec").setLevel(logging.INFO)

    def print_urls(url: str) -> None:
        print_message(f"Listening on {url} (POST /predict, GET /health). Ctrl-C stops it.")
        if page:
            print_message(f"Try the model in a browser at {url}/")

    server.run_server(model, Key.load(key) if key else None, settings, print_urls, page)
