"""The `bom` command."""

from typing import Annotated, Optional

from typer import Argument, Option, Typer

from .common import ConfigOption, JsonOption, load_workspace_settings, print_json, print_message
from .request_options import (
    EncodingOption,
    FilterOption,
    MaxPerOption,
    MinGradeOption,
    OutputOption,
    load_recommender,
    parse_restrictions,
)

commands = Typer()


@commands.command()
def bom(
    file: Annotated[str, Argument(metavar="FILE", help="A bill of materials, as CSV or .xlsx.")],
    out: OutputOption,
    k: Annotated[
        int, Option("--k", metavar="N", min=0, max=100, help="Alternatives for each line.")
    ] = 3,
    min_grade: MinGradeOption = None,
    filters: FilterOption = None,
    max_per: MaxPerOption = None,
    columns: Annotated[
        Optional[list[str]],
        Option(
            "--column",
            metavar="ROLE=HEADER",
            help="Read a column as id, number, maker, value, footprint, reference or dnp.",
        ),
    ] = None,
    encoding: EncodingOption = "utf-8",
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Match each line of a bill of materials, and add graded alternatives."""
    from ..core.tabular.table_files import TextEncoding
    from ..core.tabular.writers import TableOutput
    from ..serving.bom.columns import parse_column_options
    from ..serving.bom.reader import read_bill
    from ..serving.bom.report import write_report

    output = TableOutput(out, file)
    bill = read_bill(
        file, parse_column_options(columns or ()), TextEncoding(encoding, "--encoding")
    )
    settings = load_workspace_settings(config)
    recommender = load_recommender(settings)
    request = parse_restrictions(settings, filters, max_per)
    request["min_grade"] = min_grade and min_grade.value
    summary = write_report(recommender, bill, output, k, request)
    if as_json:
        print_json(summary)
    else:
        print_message(f"{summary.format_text()}\nWrote {out}.")
