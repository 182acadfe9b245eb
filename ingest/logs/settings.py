"""The [logs] section of partrec.toml."""

from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Meta

from ...core.errors import SettingsError, suggest_name
from ...core.settings import Percent, Section
from ...core.tabular.settings import DateOrder


class LogSettings(Section, frozen=True):
    """How logs are read. After a change, every log still under paths.logs is read again."""

    fields: Annotated[
        dict[str, str | tuple[str, ...]],
        Meta(
            description="The log key of each field or object, or a list if it was renamed: "
            '{ user_userId = "customer.id", sessionId = ["sid", "visit"] }'
        ),
    ] = {}
    date_order: Annotated[
        DateOrder,
        Meta(description="How to parse 01/05/2023. auto infers it from the file's other dates."),
    ] = "auto"
    time_zone: Annotated[
        str, Meta(description="The IANA zone of times without an offset, such as Europe/Madrid.")
    ] = "UTC"
    records_key: Annotated[
        str, Meta(description='The key that contains the records in a file like {"data": [...]}.')
    ] = ""
    search_parameter: Annotated[
        str, Meta(min_length=1, description="The parameter of refererURL with the search text.")
    ] = "q"
    max_rejected_percent: Annotated[
        Percent, Meta(description="A file with a higher percentage of rejects is quarantined.")
    ] = 10.0

    def load_time_zone(self) -> ZoneInfo | None:
        """None for UTC, which needs no conversion."""
        if self.time_zone == "UTC":
            return None
        # ZoneInfo also opens "localtime", which differs between machines.
        names = sorted({*available_timezones(), "UTC"} - {"localtime"})
        if self.time_zone not in names:
            raise SettingsError(
                f"logs.time_zone is {self.time_zone!r}, which is not an IANA time zone; "
                f"did you mean {suggest_name(self.time_zone, names)!r}?"
            )
        return ZoneInfo(self.time_zone)
