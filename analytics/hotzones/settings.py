"""The settings of a hot-zone job."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ...core.errors import SettingsError
from ...core.settings import Section
from ...core.tabular.settings import DateOrder


class TableSettings(Section, frozen=True):
    """An input table and its location columns. Standard column names are detected."""

    source: Annotated[str, Meta(description="A CSV, .xlsx, JSON or Parquet file or URL.")] = ""
    query: Annotated[str, Meta(description="SQL on the warehouse, instead of a source.")] = ""
    where: Annotated[str, Meta(description="An SQL condition that rows must meet.")] = ""
    required: Annotated[tuple[str, ...], Meta(description="Columns that must be non-empty.")] = ()
    latitude: str = ""
    longitude: str = ""
    fips: Annotated[
        tuple[str, ...],
        Meta(max_length=2, description="One FIPS column, or state and county columns."),
    ] = ()
    address: Annotated[tuple[str, ...], Meta(description="Columns to join and geocode.")] = ()
    date_order: Annotated[DateOrder, Meta(description="How to read 01/05/2023.")] = "auto"
    encoding: Annotated[str, Meta(description="CSV or JSON encoding, such as cp1252.")] = "utf-8"
    records_key: Annotated[str, Meta(description="The JSON key that holds the records.")] = ""

    @property
    def has_input(self) -> bool:
        return bool(self.source or self.query)


class PointSettings(TableSettings, frozen=True):
    """The points to cluster. The default, without source or query, is the workspace's visitors."""

    weight: Annotated[str, Meta(description="Weight column. Empty means 1 per row.")] = ""
    category: Annotated[str, Meta(description="Each value is clustered separately.")] = ""
    label: Annotated[str, Meta(description="Column of place names, for the map.")] = ""
    date: Annotated[str, Meta(description="Date column, for the monthly method.")] = "date"


class SiteSettings(TableSettings, frozen=True):
    """The sites to assign to their nearest zones."""

    columns: Annotated[
        tuple[str, ...],
        Meta(description="Columns to keep; the map shows the first few. Empty means all."),
    ] = ()


class GeolocationSettings(Section, frozen=True):
    """How rows without coordinates are located."""

    gazetteer: Annotated[str, Meta(description="A table of FIPS codes and coordinates.")] = ""
    encoding: Annotated[str, Meta(description="Gazetteer encoding, such as cp1252.")] = "utf-8"
    geocoder: Annotated[
        str,
        Meta(pattern=r"^(https?://[^\s?#@]+)?$", description="A Nominatim server. Empty is off."),
    ] = ""
    seconds_between_lookups: Annotated[float, Meta(ge=0, le=3600)] = 1.0
    max_lookups: Annotated[int, Meta(ge=0, description="Maximum uncached addresses.")] = 1000
    cache: Annotated[str, Meta(description="Empty means geocoded.json in `out`.")] = ""


class ZoneSettings(Section, frozen=True):
    """The clustering parameters."""

    method: Literal["nearest", "dbscan", "monthly"] = "dbscan"
    # The lower bound follows from the polygons' resolution of 1e-6 degrees.
    distance_km: Annotated[float, Meta(ge=0.01, le=5000)] = 50.0
    min_weight: Annotated[
        float, Meta(ge=0, description="0 means 1% of the weight being clustered, and at least 5.")
    ] = 0.0


class HotzoneSettings(Section, frozen=True):
    title: Annotated[str, Meta(description="The map's heading.")] = "Hot zones"
    credit: Annotated[str, Meta(description="Attribution text below the map.")] = ""
    name: Annotated[
        str, Meta(pattern=r"^[a-z][a-z0-9-]{0,62}$", description="Names scheduled runs.")
    ] = "hotzones"
    out: Annotated[str, Meta(min_length=1, description="Output directory or URL.")] = "hotzones"
    points: PointSettings = PointSettings()
    sites: SiteSettings = SiteSettings()
    places: GeolocationSettings = GeolocationSettings()
    zones: ZoneSettings = ZoneSettings()

    @property
    def input_uris(self) -> list[str]:
        files = self.points.source, self.sites.source, self.places.gazetteer
        return [uri for uri in files if uri]


# The settings that hold a path or a URL.
URI_SETTINGS = ("out", "points.source", "sites.source", "places.gazetteer", "places.cache")


def decode_job(text: str) -> HotzoneSettings:
    """Decode the settings JSON that a compiled spec contains."""
    try:
        return msgspec.json.decode(text, type=HotzoneSettings)
    except msgspec.DecodeError as error:
        raise SettingsError(f"The job's settings are invalid: {error}; recompile it.") from None
