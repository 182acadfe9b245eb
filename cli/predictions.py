"""The commands that send one request: recommend and search."""

from pathlib import Path
from typing import Annotated, Any, Optional

from typer import Argument, Option, Typer

from .common import ConfigOption, JsonOption, load_workspace_settings, print_json
from .request_options import (
    CountOption,
    ExcludeOption,
    ExplainOption,
    FacetOption,
    FilterOption,
    HistoryOption,
    IncludeViewedOption,
    LocalOption,
    MaxPerOption,
    MinGradeOption,
    OffsetOption,
    SessionOption,
    SortOption,
    UserOption,
    parse_restrictions,
    send_request,
)

commands = Typer()


@commands.command()
def recommend(
    user: UserOption = None,
    session: SessionOption = None,
    history: HistoryOption = "",
    similar_to: Annotated[
        Optional[str], Option(metavar="ID", help="Alternatives to a part.")
    ] = None,
    min_grade: MinGradeOption = None,
    viewed_with: Annotated[
        Optional[str], Option(metavar="ID", help="Parts co-viewed with a part.")
    ] = None,
    candidates: Annotated[
        Optional[str], Option(metavar="ID,ID", help="Parts to put in the best order.")
    ] = None,
    exclude: ExcludeOption = "",
    include_viewed: IncludeViewedOption = False,
    k: CountOption = None,
    offset: OffsetOption = 0,
    filters: FilterOption = None,
    max_per: MaxPerOption = None,
    sort: SortOption = None,
    facets: FacetOption = None,
    explain: ExplainOption = False,
    local: LocalOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Recommend parts, list alternatives or sort parts. Name a part by its id or part number."""
    from ..recommender.api import split_part_names

    instance = {
        "user_id": user,
        "session_id": session,
        "history": split_part_names(history),
        "similar_to": similar_to,
        "min_grade": min_grade and min_grade.value,
        "viewed_with": viewed_with,
        "candidates": None if candidates is None else split_part_names(candidates),
        "exclude": split_part_names(exclude),
        "include_viewed": include_viewed or None,
    }
    instance |= _build_page_fields(k, offset, sort, facets, explain)
    _print_response(instance, filters, max_per, local, as_json, config)


@commands.command()
def search(
    words: Annotated[
        list[str],
        Argument(metavar="TEXT", help="A part number, values, a package, a maker or a kind."),
    ],
    user: UserOption = None,
    session: SessionOption = None,
    history: HistoryOption = "",
    exclude: ExcludeOption = "",
    k: CountOption = None,
    offset: OffsetOption = 0,
    filters: FilterOption = None,
    max_per: MaxPerOption = None,
    sort: SortOption = None,
    facets: FacetOption = None,
    explain: ExplainOption = False,
    local: LocalOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Search the catalogue, as in `search 100nF 50V 0603`. Put -- before a negative value."""
    from ..recommender.api import split_part_names

    instance = {
        "query": " ".join(words),
        "user_id": user,
        "session_id": session,
        "history": split_part_names(history),
        "exclude": split_part_names(exclude),
    }
    instance |= _build_page_fields(k, offset, sort, facets, explain)
    _print_response(instance, filters, max_per, local, as_json, config)


def _build_page_fields(
    k: Optional[int], offset: int, sort: Optional[str], facets: Optional[list[str]], explain: bool
) -> dict[str, Any]:
    return {
        "k": k,
        "offset": offset or None,
        "sort": sort,
        "facets": facets or None,
        "explain": explain,
    }


def _print_response(
    fields: dict[str, Any],
    filters: Optional[list[str]],
    max_per: Optional[list[str]],
    is_local: bool,
    as_json: bool,
    config: Optional[Path],
) -> None:
    from ..recommender.api import parse_instance
    from .prediction_output import print_prediction

    settings = load_workspace_settings(config)
    # Unused fields are left out, because an endpoint of an earlier release would reject them.
    fields = {name: value for name, value in fields.items() if value is not None}
    fields |= parse_restrictions(settings, filters, max_per)
    prediction = send_request(settings, fields, is_local)
    if as_json:
        print_json(prediction)
    else:
        print_prediction(parse_instance(fields), prediction)
