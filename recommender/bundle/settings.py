"""The [registry] section of partrec.toml."""
from typing import Annotated

from msgspec import Meta

from ...core.settings import Section


class RegistrySettings(Section, frozen=True):
    """Retention of pushed models."""

    keep: Annotated[
        int,
        Meta(ge=2, description="Number of versions retained for rollback, including the live one."),
    ] = 3
