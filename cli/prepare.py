"""The prepare command."""

from typing import Annotated, Optional

import typer
from typer import Argument, Option

from ..core.errors import SettingsError
from .common import ConfigOption, print_message

commands = typer.Typer()


@commands.command()
def prepare(
    source: Annotated[
        str, Argument(help="A CSV, .xlsx, JSON or Parquet file or URL, or a DuckDB query.")
    ],
    out: Annotated[str, Argument(help="The directory for train/, test/ and unqualified/.")],
    group_by: Annotated[str, Option(metavar="COL", help="The column that identifies a group.")],
    order_by: Annotated[
        Optional[str], Option(metavar="COL", help="By default, the input's row order.")
    ] = None,
    min_rows: Annotated[int, Option(min=1, help="Smaller groups are unqualified.")] = 2,
    test_rows: Annotated[
        Optional[int], Option(min=0, help="Number of test rows per group; 1 by default.")
    ] = None,
    test_percent: Annotated[
        Optional[float], Option(min=0, max=100, help="Percentage of test rows per group.")
    ] = None,
    last: Annotated[bool, Option("--last/--first", help="Which end of a group is tested.")] = False,
    partition_by: Annotated[
        Optional[str], Option(metavar="COL", help="Write one directory per value of COL.")
    ] = None,
    drop: Annotated[
        Optional[list[str]], Option(metavar="COL", help="A column to drop; * is a wildcard.")
    ] = None,
    max_missing_percent: Annotated[
        float, Option(min=0, max=100, help="Drop columns that are missing more often than this.")
    ] = 100,
    empty_to_null: Annotated[
        bool, Option("--empty-to-null", help="Write empty text as null.")
    ] = False,
    date_order: Annotated[
        str, Option(metavar="auto|day_first|month_first", help="How to read 01/05/2023.")
    ] = "auto",
    encoding: Annotated[
        str, Option(metavar="NAME", help="The text encoding of a CSV or JSON file.")
    ] = "utf-8",
    records_key: Annotated[
        str, Option(metavar="KEY", help="The JSON key that contains the records, as in data.rows.")
    ] = "",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing splits.")] = False,
    config: ConfigOption = None,
) -> None:
    """Split any table into train, test and unqualified rows, group by group."""
    from ..core.report import format_count
    from ..core.tabular.table import ReadOptions
    from ..core.tabular.table_files import TextEncoding
    from ..pipeline.table_sources import open_source
    from ..transform import prepare as preparing
    from ..transform.splitting import SplitRule

    if test_rows is not None and test_percent is not None:
        raise SettingsError("Specify --test-rows or --test-percent, not both.")
    preparing.require_no_existing_splits(out, overwrite)
    test_rows = 1 if test_rows is None else test_rows
    rule = SplitRule(group_by, order_by, min_rows, test_rows, test_percent, last)
    cleaning = preparing.CleaningOptions(drop or (), max_missing_percent, empty_to_null)
    # Key columns are read as text, which would sort the --order-by column incorrectly.
    key_columns = [name for name in (group_by, partition_by) if name and name != order_by]
    expected_columns = [order_by] if order_by else []
    options = ReadOptions(TextEncoding(encoding, "--encoding"), records_key, "--records-key")
    with open_source(source, config, expected_columns, key_columns, date_order, options) as table:
        result = preparing.prepare_table(table, out, rule, cleaning, partition_by)
    for name, reason in result.dropped_columns.items():
        print_message(f"Dropped {name}: {reason}.")
    counts = ", ".join(f"{count:,} {split}" for split, count in result.row_counts.items())
    print_message(f"Wrote {format_count(table.row_count, 'row')} to {out}: {counts}.")
