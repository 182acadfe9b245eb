"""The evaluate command."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Optional

import typer

from .common import (
    ConfigOption,
    JsonOption,
    load_workspace_settings,
    print_json,
    print_message,
    print_table,
)

if TYPE_CHECKING:
    from ..evaluation.backtest import Backtest, BacktestScores

commands = typer.Typer()


def _create_day_option(flag: str, text: str) -> Any:
    return typer.Option(flag, formats=["%Y-%m-%d"], metavar="DAY", help=text)


@commands.command()
def evaluate(
    versions: Annotated[
        Optional[list[str]],
        typer.Argument(metavar="[VERSION]...", help="By default, every retained version."),
    ] = None,
    first_day: Annotated[
        Optional[datetime], _create_day_option("--from", "The first day; by default, the last.")
    ] = None,
    last_day: Annotated[
        Optional[datetime], _create_day_option("--to", "The last day; by default, the latest.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Score retained versions on chosen days, beside popularity and co-views. Changes nothing."""
    settings = load_workspace_settings(config)
    from ..pipeline.backtest import evaluate_versions

    first, last = (day.date() if day else None for day in (first_day, last_day))
    backtest = evaluate_versions(settings, versions or [], first, last)
    (print_json if as_json else _print_backtest)(backtest)


def _print_backtest(backtest: "Backtest") -> None:
    k, clicks = backtest.k, backtest.recommended
    headers = ["model", f"NDCG@{k}", "95% interval", f"recall@{k}", f"MRR@{k}", "trained through"]
    headers += ["run", "settings"]
    print_message(
        f"{backtest.example_count:,} views by {backtest.visitor_count:,} visitors, "
        f"from {backtest.first_day} to {backtest.last_day}\n"
    )
    if backtest.scores:
        print_table(headers, map(_format_row, backtest.scores))
    if clicks.scores:
        print_message(
            f"\nApart from those, {clicks.example_count:,} clicks on recommendations by "
            f"{clicks.visitor_count:,} visitors. They favour the model that was live.\n"
        )
        print_table(headers, map(_format_row, clicks.scores))
    if any(scores.has_seen_days for scores in (*backtest.scores, *clicks.scores)):
        print_message(
            "\n* Trained on some of these days, so its scores are too high. To test it on later "
            "days, load their logs with `partrec run --until warehouse_loader`."
        )


def _format_row(scores: "BacktestScores") -> list[str | None]:
    return [
        scores.name + (" *" if scores.has_seen_days else ""),
        f"{scores.ndcg.value:.4f}",
        f"{scores.ndcg.low:.4f} to {scores.ndcg.high:.4f}",
        f"{scores.recall.value:.4f}",
        f"{scores.mrr.value:.4f}",
        f"{scores.trained_through:%Y-%m-%d}" if scores.trained_through else None,
        scores.run,
        ", ".join(f"{name} = {json.dumps(value)}" for name, value in scores.settings.items()),
    ]
