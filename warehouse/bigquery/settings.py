"""The section of partrec.toml that makes BigQuery the warehouse."""

from typing import Annotated

from msgspec import Meta

from ...core.settings import Section


class BigQuerySettings(Section, frozen=True):
    """BigQuery as the warehouse. It needs gcp.project, and paths.data in a bucket."""

    dataset: Annotated[
        str,
        Meta(
            pattern=r"\A[A-Za-z0-9_]{0,1024}\Z",
            description="Its name within gcp.project. Empty means that BigQuery is not used.",
        ),
    ] = ""
