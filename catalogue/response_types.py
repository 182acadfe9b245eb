"""The parts of a response that describe the catalogue."""

from typing import Literal

import msgspec

Value = str | float | bool
Grade = Literal["equivalent", "upgrade", "similar"]  # best first
TermKind = Literal[
    "id", "part_number", "similar_part_number", "value", "package", "kind", "maker", "word"
]


class Reason(msgspec.Struct, omit_defaults=True):
    """The largest contribution to a part's score."""

    kind: Literal[
        "viewed_together",
        "shared_attribute",
        "viewed_part",
        "attributes",
        "user",
        "popular",
        "viewed_before",
        "parameters",
        "compared",
        "text_match",
        "chosen_after_search",
    ]
    text: str
    componentId: str | None = None
    attribute: str | None = None
    value: Value | None = None


class Difference(msgspec.Struct):
    """The original part's value and the alternative's. None means that it is not stated."""

    name: str
    original: Value | None
    value: Value | None


class Match(msgspec.Struct):
    """How an alternative compares with the part in `similar_to`."""

    grade: Grade
    differences: list[Difference]


class Component(msgspec.Struct, omit_defaults=True):
    """A recommended part. `extra` contains the columns in catalogue.extra_columns."""

    componentId: str
    componentNumber: str | None
    score: float
    maker: str | None
    family: str | None
    qualified: bool | None
    extra: dict[str, Value | None] | None = None
    why: Reason | None = None
    match: Match | None = None
    # Only in search results and alternatives.
    style: str | None = None
    description: str | None = None
    parameters: dict[str, str] | None = None


class FacetValue(msgspec.Struct):
    """`count` of the matches have `value`."""

    value: Value
    count: int


class QueryTerm(msgspec.Struct):
    """The `text` of the query was read as a `kind` of term with the normalized `value`."""

    text: str
    kind: TermKind
    value: str


class Interpretation(msgspec.Struct):
    """How a search query was understood. The `unmatched` words do not restrict the results."""

    terms: list[QueryTerm]
    unmatched: list[str]
