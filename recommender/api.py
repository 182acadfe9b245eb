"""The request and response types, which are the same in Python and in JSON."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from ..catalogue.request_values import RequestError, normalize_integer, normalize_text
from ..catalogue.response_types import Component, FacetValue, Grade, Interpretation
from ..core.recommendation_ids import PLACEMENT_PATTERN

Count = Annotated[int, Meta(ge=1)]
Source = Literal["model", "popular", "search"]

DEFAULT_K = 10
MAX_CANDIDATES = 1000
MAX_FACETS = 20

_TEXT_FIELDS = ("user_id", "similar_to", "viewed_with", "query", "session_id")
_ID_LIST_FIELDS = ("history", "exclude", "candidates")


class Instance(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One request. Parts are named by id or by part number, and every field is optional."""

    user_id: Annotated[str | None, Meta(description="The site's id for a user.")] = None
    history: Annotated[
        Sequence[str], Meta(description="Viewed parts, oldest first; replaces the stored history.")
    ] = ()
    similar_to: Annotated[str | None, Meta(description="Alternatives to this part.")] = None
    viewed_with: Annotated[str | None, Meta(description="Parts often viewed with this.")] = None
    k: Annotated[
        Count | None, Meta(description="Number of parts to return: 10, or all `candidates`.")
    ] = None
    filter: Annotated[
        dict[str, Any],
        Meta(description='By column or parameter: a value, a list, or {"min": "25V"}.'),
    ] = {}
    exclude: Annotated[Sequence[str], Meta(description="Parts to exclude.")] = ()
    max_per: Annotated[
        dict[str, Count], Meta(description='Maximum parts per column value: {"family": 2}.')
    ] = {}
    explain: Annotated[bool, Meta(description="Add a reason to each part.")] = False
    min_grade: Annotated[
        Grade | None, Meta(description="The lowest grade of alternative to return.")
    ] = None
    query: Annotated[
        str | None, Meta(description="Search text. If empty, every part matches.")
    ] = None
    candidates: Annotated[
        Annotated[Sequence[str], Meta(max_length=MAX_CANDIDATES)] | None,
        Meta(description="Parts to return in the best order for this visitor."),
    ] = None
    offset: Annotated[int, Meta(ge=0, description="Number of leading results to skip.")] = 0
    sort: Annotated[
        str | None, Meta(description="A column or parameter to order by; `-name` descends.")
    ] = None
    facets: Annotated[
        Sequence[str],
        Meta(max_length=MAX_FACETS, description="Columns or parameters to count the matches by."),
    ] = ()
    include_viewed: Annotated[
        bool, Meta(description="Parts of the history may be returned.")
    ] = False
    session_id: Annotated[
        str | None, Meta(description="Assigns an anonymous visitor to an experiment's arm.")
    ] = None
    placement: Annotated[
        Annotated[str, Meta(pattern=rf"^{PLACEMENT_PATTERN}$(?!\n)")] | None,
        Meta(description="The name of the page slot, for click rates."),
    ] = None

    @property
    def page_size(self) -> int:
        """`k`, or its default."""
        return self.k or (DEFAULT_K if self.candidates is None else len(self.candidates))

    @property
    def page_end(self) -> int:
        """The number of results that must be ranked, including the skipped ones."""
        return self.offset + self.page_size


class Prediction(msgspec.Struct, omit_defaults=True):
    """One response, in rank order. `unknown` lists the ids that were not recognised."""

    components: list[Component]
    source: Source
    unknown: list[str]
    model_version: str | None  # None until the first model is pushed
    recommendation_id: str = ""  # unique; the site logs it with impressions and clicks
    total: int | None = None  # matches, on all pages
    facets: dict[str, list[FacetValue]] | None = None
    interpretation: Interpretation | None = None
    requirements: dict[str, Any] | None = None  # the user's, applied like `filter`


def parse_instance(fields: Mapping[str, Any]) -> Instance:
    """Validate decoded JSON `fields`. Null means absent, and the id 12 is the id "12"."""
    values = {name: value for name, value in fields.items() if value is not None}
    for name, value in values.items():
        if name in _TEXT_FIELDS:
            values[name] = normalize_text(value)
        elif name in _ID_LIST_FIELDS and isinstance(value, list | tuple):
            values[name] = [item if type(item) is str else normalize_text(item) for item in value]
        elif name in ("k", "offset"):
            values[name] = normalize_integer(value)
        elif name == "max_per" and isinstance(value, dict):
            values[name] = {column: normalize_integer(limit) for column, limit in value.items()}
        elif name == "min_grade" and value not in get_args(Grade):
            raise RequestError(f"`min_grade` must be one of {', '.join(get_args(Grade))}.")
    try:
        return msgspec.convert(values, Instance)
    except msgspec.ValidationError as error:
        raise RequestError.from_validation_error(error) from None


def split_part_names(text: str) -> list[str]:
    """Split a comma-separated list of ids or part numbers, such as "1626, 139"."""
    return [name.strip() for name in text.split(",") if name.strip()]
