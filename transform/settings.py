"""The [transform] section of partrec.toml."""

from typing import Annotated, Literal

from msgspec import Meta

from ..core.settings import Percent, Section


class TransformSettings(Section, frozen=True):
    """How the warehouse's events become training examples."""

    history_days: Annotated[
        int, Meta(ge=1, description="Train on this many days, counted back from the latest.")
    ] = 365
    max_missing_percent: Annotated[
        Percent, Meta(description="Split files omit columns that are missing more often.")
    ] = 80.0
    drop_columns: Annotated[
        tuple[str, ...], Meta(description="Columns that split files omit; * is a wildcard.")
    ] = ("device_browser_*",)
    min_rows: Annotated[
        int, Meta(ge=1, description="Visitors with fewer views are unqualified.")
    ] = 2
    split: Annotated[
        Literal["time", "percent", "last"],
        Meta(
            description="What is held out for the gate: the latest views (time), or the end of "
            "each visitor's history, as a percentage (percent) or a number of views (last)."
        ),
    ] = "time"
    test_percent: Annotated[
        float, Meta(gt=0, lt=100, description="The percentage held out by time or percent.")
    ] = 10.0
    max_test_rows: Annotated[
        int, Meta(ge=1, description="The maximum number of views held out by time.")
    ] = 10_000
    test_rows: Annotated[
        int, Meta(ge=1, description="The views of each visitor held out by last.")
    ] = 1
    split_files: Annotated[
        bool,
        Meta(
            description="Also write every view as a Parquet row. This reads all days in each run."
        ),
    ] = False
    tf_examples: Annotated[
        bool, Meta(description="The same, and as TFRecords too, for stock TFX components.")
    ] = False

    @property
    def writes_rows(self) -> bool:
        return self.split_files or self.tf_examples
