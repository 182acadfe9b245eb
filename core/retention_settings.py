"""The [retention] section of partrec.toml."""

from typing import Annotated

from msgspec import Meta

from .settings import Section


class RetentionSettings(Section, frozen=True):
    """Retention periods, which every run applies. registry.keep limits the registry."""

    run_days: Annotated[float, Meta(ge=0, description="Days to retain run records.")] = 90.0
    artifact_days: Annotated[
        float,
        Meta(ge=0, description="Days to retain artifacts that a later run has superseded."),
    ] = 3.0
    event_days: Annotated[
        int,
        Meta(ge=0, description="Delete events dated more than this many days ago. 0 keeps all."),
    ] = 0
