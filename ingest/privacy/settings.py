"""The [privacy] section of partrec.toml."""
from typing import Annotated, Literal

from msgspec import Meta

from ...core.settings import Section


class PrivacySettings(Section, frozen=True):
    """Unknown log fields are reported, and stored only if they are listed here."""

    keep: Annotated[
        tuple[str, ...],
        Meta(description="Stored as text, with addresses and ids redacted."),
    ] = ()
    pseudonymize: Annotated[tuple[str, ...], Meta(description="Stored as pseudonyms.")] = ()
    url_parameters: Annotated[
        tuple[str, ...],
        Meta(description="URL parameters to store, besides logs.search_parameter."),
    ] = ()
    min_people: Annotated[
        int,
        Meta(
            ge=2,
            description="The minimum number of people for a co-view pair, an id embedding or a "
            "popularity entry.",
        ),
    ] = 2
    deidentifier: Annotated[
        Literal["local", "dlp"],
        Meta(description="What computes the pseudonyms: partrec, or Cloud DLP in gcp.project."),
    ] = "local"
