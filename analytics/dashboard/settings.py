"""The dashboard's section of partrec.toml."""

from typing import Annotated

from msgspec import Meta

from ...core.settings import Section


class DashboardSettings(Section, frozen=True):
    """What the dashboard shows."""

    min_visitors: Annotated[
        int, Meta(ge=1, description="Aggregates of fewer visitors are suppressed.")
    ] = 5
    days: Annotated[
        int, Meta(ge=1, le=730, description="The number of days, ending on the latest day.")
    ] = 365
    click_rate_days: Annotated[
        int, Meta(ge=1, le=730, description="The number of latest days that have click rates.")
    ] = 28
    retired_servers: Annotated[
        tuple[str, ...],
        Meta(description="Names or glob patterns of servers that no longer send logs."),
    ] = ()
