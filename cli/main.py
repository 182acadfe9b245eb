"""The `partrec` command. Each command imports what it needs, so that --help is fast."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Annotated, Optional

import typer

from ..core.errors import PartrecError, describe_failure
from . import (
    batch,
    bom,
    catalogue,
    dashboard,
    data,
    demo,
    doctor,
    evaluate,
    experiment,
    hotzones,
    orchestrator,
    predictions,
    prepare,
    rollout,
    runs,
    serving,
    setup,
    tfx,
)
from .common import print_error

_GC_THRESHOLD = 50_000

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

for module in (
    setup,
    demo,
    runs,
    evaluate,
    data,
    catalogue,
    predictions,
    bom,
    batch,
    serving,
    rollout,
    experiment,
    dashboard,
    hotzones,
    prepare,
    orchestrator,
    tfx,
    doctor,
):
    app.registered_commands += module.commands.registered_commands
    app.registered_groups += module.commands.registered_groups


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("partrec"))
        raise typer.Exit


@app.callback()
def partrec(
    version: Annotated[
        Optional[bool], typer.Option("--version", callback=_show_version, is_eager=True)
    ] = None,
) -> None:
    """From confidential web logs to a served recommender for electronic components."""


@cache
def _build_command() -> Callable[..., None]:
    """Calling `app` would inspect the signature of every command each time."""
    return typer.main.get_command(app)


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow, Beam and KFP create a million long-lived objects. With the default threshold, the
    # garbage collector would spend a second traversing them, repeatedly and again at exit.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        _build_command()(arguments, prog_name="partrec")
    except (PartrecError, OSError) as error:
        print_error(describe_failure(error))
        sys.exit(getattr(error, "exit_code", 1))
