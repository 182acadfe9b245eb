"""The `batch` command."""

from typing import Annotated, Optional

from typer import Option, Typer

from ..core.errors import SettingsError
from .common import ConfigOption, load_workspace_settings, print_message
from .request_options import (
    CountOption,
    EncodingOption,
    ExplainOption,
    FilterOption,
    IncludeViewedOption,
    MaxPerOption,
    MinGradeOption,
    OutputOption,
    load_recommender,
    parse_restrictions,
)

commands = Typer()


@commands.command()
def batch(
    out: OutputOption,
    input_file: Annotated[
        Optional[str],
        Option(
            "--input",
            metavar="FILE",
            help="A table with any of user_id, history, similar_to, min_grade, viewed_with, query, "
            "candidates, exclude, include_viewed, sort, offset, placement and session_id.",
        ),
    ] = None,
    all_users: Annotated[bool, Option("--all-users", help="Every signed-in user.")] = False,
    all_parts: Annotated[bool, Option("--all-parts", help="Alternatives to every part.")] = False,
    keep_user_ids: Annotated[
        bool, Option("--keep-user-ids", help="Write the input's user ids, not their pseudonyms.")
    ] = False,
    k: CountOption = None,
    filters: FilterOption = None,
    max_per: MaxPerOption = None,
    min_grade: MinGradeOption = None,
    include_viewed: IncludeViewedOption = False,
    explain: ExplainOption = False,
    encoding: EncodingOption = "utf-8",
    config: ConfigOption = None,
) -> None:
    """Write the results for many visitors, parts or queries as CSV, .xlsx or Parquet."""
    from ..core.report import format_count
    from ..core.tabular.table_files import TextEncoding
    from ..core.tabular.writers import TableOutput
    from ..serving import batch as batches

    if [bool(input_file), all_users, all_parts].count(True) != 1:
        raise SettingsError("Specify exactly one of --input, --all-users and --all-parts.")
    output = TableOutput(out, input_file, default_extension=".parquet")
    settings = load_workspace_settings(config)
    recommender = load_recommender(settings)
    if input_file:
        instances = batches.read_instances(input_file, TextEncoding(encoding, "--encoding"))
    elif all_users:
        instances = batches.generate_user_instances(recommender)
    else:
        instances = batches.generate_item_instances(recommender)
    defaults = parse_restrictions(settings, filters, max_per) | {
        "k": k,
        "min_grade": min_grade and min_grade.value,
        "include_viewed": include_viewed,
        "explain": explain,
    }
    summary = batches.write_batch(
        recommender,
        instances,
        defaults,
        output,
        pseudonymized=all_users,
        keep_user_ids=keep_user_ids,
    )
    instance_count = format_count(summary.instance_count, "instance")
    print_message(f"Wrote the predictions for {instance_count} to {out}.")
    if summary.empty_count:
        print_message(
            f"{format_count(summary.empty_count, 'instance')} had no result, and so no row."
        )
