"""The [catalogue] section of partrec.toml."""

from typing import Annotated

from msgspec import Meta

from ..core.settings import Section


class CatalogueSettings(Section, frozen=True):
    """How the catalogue is read."""

    columns: Annotated[
        dict[str, str],
        Meta(description='Source header by field: { componentId = "sku", maker = "Brand" }'),
    ] = {}
    extra_columns: Annotated[
        tuple[str, ...], Meta(description="Additional columns to keep and to filter on.")
    ] = ()
    parameter_columns: Annotated[
        tuple[str, ...],
        Meta(description='Columns that each contain one parameter: ["Capacitance", "Tolerance"]'),
    ] = ()
    encoding: Annotated[
        str, Meta(description="The text encoding of a CSV file, such as cp1252 or utf-16.")
    ] = "utf-8"
