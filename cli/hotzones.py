"""The hotzones command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Optional

import typer

from ..core import uris
from .common import (
    ConfigOption,
    JsonOption,
    load_workspace_settings,
    print_json,
    print_message,
    print_table,
)

if TYPE_CHECKING:
    from ..analytics.hotzones.results import HotzoneSummary
    from ..analytics.hotzones.settings import HotzoneSettings

commands = typer.Typer()


def _create_option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Text = Optional[str]
Texts = Optional[list[str]]
Number = Optional[float]


@commands.command()
def hotzones(
    source: Annotated[
        Text, typer.Argument(help="A CSV, .xlsx, JSON or Parquet file or URL.", show_default=False)
    ] = None,
    query: Annotated[Text, _create_option("Points", "SQL", "Query the warehouse.")] = None,
    where: Annotated[
        Text, _create_option("Points", "SQL", "A condition that rows must meet.")
    ] = None,
    weight: Annotated[Text, _create_option("Points", "COL", "Default: 1 per row.")] = None,
    category: Annotated[Text, _create_option("Points", "COL", "One layer per value.")] = None,
    date: Annotated[Text, _create_option("Points", "COL", "Date column, for monthly.")] = None,
    date_order: Annotated[
        Text, _create_option("Points", "ORDER", "day_first or month_first.")
    ] = None,
    encoding: Annotated[Text, _create_option("Points", "NAME", "Default: utf-8.")] = None,
    records_key: Annotated[
        Text, _create_option("Points", "KEY", "Key of the JSON records.")
    ] = None,
    latitude: Annotated[Text, _create_option("Locations", "COL", "Default: detected.")] = None,
    longitude: Annotated[Text, _create_option("Locations", "COL", "Default: detected.")] = None,
    fips: Annotated[
        Texts, _create_option("Locations", "COL", "Repeat for state and county.")
    ] = None,
    gazetteer: Annotated[
        Text, _create_option("Locations", "TABLE", "FIPS codes and coordinates.")
    ] = None,
    address: Annotated[Texts, _create_option("Locations", "COL", "Repeat to join columns.")] = None,
    geocoder: Annotated[
        Text, _create_option("Locations", "URL", "Send addresses to this Nominatim.")
    ] = None,
    method: Annotated[
        Text, _create_option("Zones", "NAME", "nearest, dbscan (default), monthly.")
    ] = None,
    distance_km: Annotated[Number, _create_option("Zones", "KM", "Default: 50.")] = None,
    min_weight: Annotated[
        Number, _create_option("Zones", "N", "Default: max(5, 1% of the total).")
    ] = None,
    sites: Annotated[Text, _create_option("Sites", "TABLE", "Assign these to the zones.")] = None,
    site_latitude: Annotated[Text, _create_option("Sites", "COL", "Like --latitude.")] = None,
    site_longitude: Annotated[Text, _create_option("Sites", "COL", "Like --longitude.")] = None,
    site_fips: Annotated[Texts, _create_option("Sites", "COL", "Like --fips.")] = None,
    site_address: Annotated[Texts, _create_option("Sites", "COL", "Like --address.")] = None,
    site_encoding: Annotated[Text, _create_option("Sites", "NAME", "Like --encoding.")] = None,
    site_records_key: Annotated[Text, _create_option("Sites", "KEY", "Like --records-key.")] = None,
    out: Annotated[Text, _create_option("Options", "DIR", "Default: ./hotzones.")] = None,
    settings: Annotated[
        Optional[Path], _create_option("Options", "FILE", "A job in TOML. Options override it.")
    ] = None,
    settings_json: Annotated[Text, typer.Option(hidden=True)] = None,
    spec: Annotated[
        Optional[Path],
        typer.Option("--compile", metavar="FILE", help="Write a KFP spec instead of running."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Cluster and map a table's points or, without a table, the demand for parts."""
    from ..analytics.hotzones.settings import decode_job
    from ..pipeline.hotzones import read_job, run_job

    options = {
        "out": out,
        "points.source": source,
        "points.query": query,
        "points.where": where,
        "points.weight": weight,
        "points.category": category,
        "points.date": date,
        "points.date_order": date_order,
        "points.encoding": encoding,
        "points.records_key": records_key,
        "points.latitude": latitude,
        "points.longitude": longitude,
        "points.fips": fips or None,
        "points.address": address or None,
        "sites.source": sites,
        "sites.date_order": date_order,
        "sites.encoding": site_encoding,
        "sites.records_key": site_records_key,
        "sites.latitude": site_latitude,
        "sites.longitude": site_longitude,
        "sites.fips": site_fips or None,
        "sites.address": site_address or None,
        "places.gazetteer": gazetteer,
        "places.geocoder": geocoder,
        "zones.method": method,
        "zones.distance_km": distance_km,
        "zones.min_weight": min_weight,
    }
    if settings_json:
        job = decode_job(settings_json)
    else:
        job = read_job(settings, {name: v for name, v in options.items() if v is not None})
    if spec:
        from ..kubeflow.hotzones import write_spec

        write_spec(job, load_workspace_settings(config).orchestrator.image, spec)
        print_message(
            f"Wrote {spec}; pass it to `partrec submit` or `partrec schedule create` as --spec."
        )
        return
    summary = run_job(job, lambda: load_workspace_settings(config))
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary, job)


def _print_summary(summary: "HotzoneSummary", job: "HotzoneSettings") -> None:
    from ..analytics.hotzones.results import MAP_FILE
    from ..core.report import format_count

    zones_text = format_count(summary.zone_count, "zone")
    print_message(f"Found {zones_text} among {format_count(summary.point_count, 'point')}.")
    if zones := summary.heaviest_zones:
        names = [name for name, value in zones[0].items() if value is not None]
        print_message()
        print_table(names, ([_format_value(zone[name]) for name in names] for zone in zones))
        print_message()
    else:
        print_message("A larger --distance-km or a lower --min-weight would find more.")
    if summary.site_count:
        sites_text = format_count(summary.site_count, "site")
        print_message(f"Inside a zone: {summary.sites_inside:,} of {sites_text}.")
    for group in summary.rejections:
        rows = format_count(group.row_count, "row")
        print_message(
            f"Rejected {rows} of the {group.table}, first row {group.first_row}: {group.reason}."
        )
    print_message(f"The results are in {job.out}; open {uris.join(job.out, MAP_FILE)}.")


def _format_value(value: object) -> object:
    return f"{value:.2f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
