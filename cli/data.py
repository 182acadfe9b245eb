"""Commands on the stored events: query, looker and schema."""

from decimal import Decimal
from typing import Annotated, Optional

import typer

from ..core.errors import SettingsError
from . import personal_data
from .common import (
    ConfigOption,
    JsonOption,
    load_workspace_settings,
    print_json,
    print_message,
    print_table,
)

commands = typer.Typer()
commands.registered_commands += personal_data.commands.registered_commands


@commands.command()
def query(
    sql: Annotated[str, typer.Argument(help="DuckDB's SQL.")],
    as_json: JsonOption = False,
    local: Annotated[
        bool, typer.Option("--local", help="Read the Parquet files, even if BigQuery is in use.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Query the warehouse: searches, components, events, catalogue, files and rejects."""
    from ..warehouse.bigquery.settings import BigQuerySettings
    from ..warehouse.engines import run_query

    settings = load_workspace_settings(config)
    bigquery = BigQuerySettings() if local else settings.bigquery
    result = run_query(settings.paths, settings.gcp, bigquery, sql)
    if as_json:
        print_json(
            [{name: _convert_decimal(v) for name, v in row.items()} for row in result.to_pylist()]
        )
    elif result.num_columns:
        print_table(result.column_names, zip(*(c.to_pylist() for c in result.columns), strict=True))


def _convert_decimal(value: object) -> object:
    """DuckDB returns a sum of integers as a Decimal, which would be encoded as a JSON string."""
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value


@commands.command()
def looker(
    template: Annotated[
        Optional[str], typer.Option(metavar="REPORT_ID", help="Copy a report that you designed.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Print links that open BigQuery's views of aggregates in Looker Studio."""
    from ..warehouse.bigquery.looker import REPORTS, build_template_link, build_view_link

    settings = load_workspace_settings(config)
    if not settings.bigquery.dataset:
        raise SettingsError("Looker Studio reads BigQuery; set bigquery.dataset and run again.")
    project_and_dataset = settings.gcp.require_project(), settings.bigquery.dataset
    if template:
        print_message(build_template_link(*project_and_dataset, template))
    else:
        print_table(
            ["view", "link"],
            [(view, build_view_link(*project_and_dataset, view)) for view in REPORTS],
        )


@commands.command()
def schema(
    accept: Annotated[
        bool, typer.Option("--accept", help="Relax the schema so that quarantined files pass.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Show the logs' schema and the quarantined files."""
    from ..ingest.logs.field_mapping import UNKNOWN_FIELD_HINT
    from ..ingest.validation.schema_review import SchemaReview
    from ..pipeline.workspace import lock_workspace

    paths = load_workspace_settings(config).paths
    if accept:
        with lock_workspace(paths):
            review = SchemaReview(paths)
            accepted = review.accept_violations()
        for change in accepted:
            print_message(f"Accepted: {change}.")
        print_message(
            "Run `partrec run` to load the files." if accepted else "There is nothing to accept."
        )
        for file in review.quarantined_files:
            if not file.schema_digest:
                print_message(
                    f"Quarantined, but not by the schema: {file.name}: {file.quarantine_reason}."
                )
        return
    review = SchemaReview(paths)
    if constraints := review.list_constraints():
        print_table(["field", "type", "present in", "mistyped", "drift"], constraints)
        print_message(f"\nEdit {paths.schema} to change these.")
    if unseen_fields := review.list_unseen_fields():
        print_message(f"Empty when the schema was inferred: {', '.join(unseen_fields)}")
    if review.unknown_fields:
        print_message(
            f"Not stored until named in {UNKNOWN_FIELD_HINT}: {', '.join(review.unknown_fields)}"
        )
    for file in review.quarantined_files:
        print_message(f"Quarantined: {file.name}: {file.quarantine_reason}.")
