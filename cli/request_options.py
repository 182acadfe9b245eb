"""The options of the commands that send requests, and the model or endpoint that answers them."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Optional

from typer import Option

if TYPE_CHECKING:
    from ..pipeline.config.settings import Settings
    from ..recommender.api import Prediction
    from ..recommender.recommender import Recommender


class GradeChoice(StrEnum):  # typer 0.9 takes no Literal
    EQUIVALENT = "equivalent"
    UPGRADE = "upgrade"
    SIMILAR = "similar"


CountOption = Annotated[
    Optional[int],
    Option("--k", metavar="N", min=1, help="Number of parts to return: 10, or all candidates."),
]
UserOption = Annotated[Optional[str], Option("--user", metavar="ID", help="The site's user id.")]
SessionOption = Annotated[
    Optional[str],
    Option("--session", metavar="ID", help="Selects an experiment's arm if there is no --user."),
]
HistoryOption = Annotated[
    str, Option("--history", metavar="ID,ID", help="Viewed parts, oldest first.")
]
ExcludeOption = Annotated[str, Option("--exclude", metavar="ID,ID", help="Parts to exclude.")]
ExplainOption = Annotated[bool, Option("--explain", help="Explain each result.")]
FilterOption = Annotated[
    Optional[list[str]],
    Option(
        "--filter",
        metavar="NAME=VALUE",
        help="A column or parameter, such as qualified=true, maker=Vishay, stock=100.. or "
        "'Voltage Rating=25V..50V'. Repeat a name to allow several values.",
    ),
]
MaxPerOption = Annotated[
    Optional[list[str]],
    Option("--max-per", metavar="COLUMN=N", help="Maximum parts per value, as in family=2."),
]
MinGradeOption = Annotated[
    Optional[GradeChoice],
    Option("--min-grade", case_sensitive=False, help="The lowest grade of alternative to return."),
]
IncludeViewedOption = Annotated[
    bool, Option("--include-viewed", help="Parts of the history may be returned.")
]
OffsetOption = Annotated[
    int, Option("--offset", metavar="N", min=0, help="Number of leading results to skip.")
]
SortOption = Annotated[
    Optional[str],
    Option("--sort", metavar="NAME", help="A column or parameter to order by; -NAME descends."),
]
FacetOption = Annotated[
    Optional[list[str]],
    Option("--facet", metavar="NAME", help="Count the matches by a column or parameter."),
]
LocalOption = Annotated[
    bool, Option("--local", help="Load the model locally, even if there is an endpoint.")
]
OutputOption = Annotated[
    str, Option("--out", metavar="FILE", help="The .csv, .xlsx or .parquet file to write.")
]
EncodingOption = Annotated[
    str, Option("--encoding", metavar="NAME", help="Of a CSV input, such as cp1252 or utf-16.")
]


def load_recommender(settings: "Settings") -> "Recommender":
    """Load the live catalogue, with the live model if there is one."""
    from ..core.pseudonyms import Key
    from ..recommender.recommender import Recommender

    return Recommender.load(settings.paths.registry, Key.load(settings.paths.key))


def send_request(settings: "Settings", instance: dict[str, Any], is_local: bool) -> "Prediction":
    """Send `instance` to the workspace's endpoint, unless there is none or `is_local` is set."""
    if is_local or not settings.endpoint.name:
        return load_recommender(settings).predict(instance)
    from ..serving.vertex.predictions import PredictionClient

    return PredictionClient(settings.gcp, settings.endpoint).predict(instance)


def parse_restrictions(
    settings: "Settings", filters: Optional[list[str]], max_per: Optional[list[str]]
) -> dict[str, Any]:
    """Return the request fields `filter` and `max_per`."""
    from .filter_options import parse_filter_options, parse_max_per_options

    return {
        "filter": parse_filter_options(filters or (), settings.paths.registry),
        "max_per": parse_max_per_options(max_per or ()),
    }
