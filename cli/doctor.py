"""The doctor command."""

from collections import Counter
from typing import Annotated

import typer

from .common import (
    ConfigOption,
    JsonOption,
    load_workspace_settings,
    print_error,
    print_json,
    print_message,
)

commands = typer.Typer()


@commands.command()
def doctor(
    discard_corrupt: Annotated[
        bool,
        typer.Option(
            "--discard-corrupt",
            help="First remove corrupt warehouse files. Only the logs can restore them.",
        ),
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check the local and cloud resources that the settings use, and report what is missing."""
    from ..kubeflow.doctor.checks import run_checks
    from ..kubeflow.doctor.plan import plan_checks

    settings = load_workspace_settings(config)
    if discard_corrupt:
        from ..pipeline.repair import repair_warehouse

        for message in repair_warehouse(settings.paths):
            print_error(message)
    checks = list(plan_checks(settings))
    width = max(len(check.name) for check in checks)
    results = []
    for result in run_checks(checks):
        results.append(result)
        if not as_json:
            print_message(f"{result.status:7}  {result.check:{width}}  {result.detail}")
    counts = Counter(result.status for result in results)
    if as_json:
        print_json(results)
    else:
        print_message(
            "\n" + ", ".join(f"{count} {status}" for status, count in counts.most_common()) + "."
        )
    raise typer.Exit(1 if counts["failed"] else 0)
