"""The [index] section of partrec.toml."""
from typing import Annotated

from msgspec import Meta

from ...core.settings import Section


class IndexSettings(Section, frozen=True):
    """Construction of the nearest-neighbour index."""

    exact_up_to: Annotated[
        int, Meta(ge=0, description="Catalogues of up to this many parts are searched exactly.")
    ] = 50_000
    target_recall: Annotated[
        float,
        Meta(
            gt=0,
            le=1,
            description="Recall against exact search that a larger catalogue's index is tuned to.",
        ),
    ] = 0.98
