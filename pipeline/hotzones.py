"""Runs a hot-zone job in a workspace: reads its settings and queries the warehouse."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from ..analytics.dashboard.coverage import count_events_in_window
from ..analytics.hotzones.demand import build_demand_sql
from ..analytics.hotzones.job import find_hot_zones
from ..analytics.hotzones.results import HotzoneSummary
from ..analytics.hotzones.settings import URI_SETTINGS, HotzoneSettings, PointSettings
from ..core.errors import DataError, SettingsError
from ..core.settings import resolve_uri
from ..warehouse.engines import run_query
from ..warehouse.store import Warehouse
from .config.settings import Settings, convert_settings, read_toml


def read_job(file: Path | None, options: dict[str, Any]) -> HotzoneSettings:
    """Read the settings in `file`, overridden by `options`, whose keys are `section.key`."""
    if file and not file.exists():
        raise SettingsError(f"{file} does not exist; check the path after --settings.")
    tables = read_toml(file) if file else {}
    convert_settings(tables, HotzoneSettings)
    if file:
        tables.setdefault("out", HotzoneSettings().out)
        for name in URI_SETTINGS:
            table, key = _locate_setting(tables, name)
            table[key] = resolve_uri(table.get(key, ""), file.resolve().parent)
    if options.keys() & {"points.source", "points.query"}:
        options = {"points.source": "", "points.query": ""} | options
    if "sites.source" in options:
        options = {"sites.query": ""} | options
    for name, value in options.items():
        table, key = _locate_setting(tables, name)
        table[key] = resolve_uri(value, Path()) if name in URI_SETTINGS else value
    return convert_settings(tables, HotzoneSettings)


def _locate_setting(tables: dict[str, Any], name: str) -> tuple[dict[str, Any], str]:
    section, _, key = name.rpartition(".")
    return tables.setdefault(section, {}) if section else tables, key


def run_job(job: HotzoneSettings, load_workspace: Callable[[], Settings]) -> HotzoneSummary:
    """Run `job`. `load_workspace` is called only if the job needs the warehouse."""

    def query_warehouse(sql: str) -> pa.Table:
        settings = load_workspace()
        return run_query(settings.paths, settings.gcp, settings.bigquery, sql)

    if job.points.has_input:
        return find_hot_zones(job, query_warehouse)
    settings = load_workspace()
    demand, min_visitors = _build_demand_points(job, settings), settings.analytics.min_visitors
    if not (demand_table := query_warehouse(demand.query)).num_rows:
        raise DataError(
            f"No location has {min_visitors} visitors who viewed a part "
            "(analytics.min_visitors); load more logs, or split by fewer categories or months."
        )
    note = (
        "Weights count visitors who viewed a part. "
        f"Places with fewer than {min_visitors} are left out."
    )
    job = replace(job, points=demand, credit=f"{job.credit} {note}".strip())
    return find_hot_zones(
        job, lambda sql: demand_table if sql == demand.query else query_warehouse(sql)
    )


def _build_demand_points(job: HotzoneSettings, settings: Settings) -> PointSettings:
    requested = job.points
    if requested != PointSettings(category=requested.category, where=requested.where):
        raise SettingsError(
            "Demand accepts only points.category and points.where, because it defines its own "
            "weights, dates and locations; to use other columns, specify a table or --query."
        )
    days = count_events_in_window(
        Warehouse(settings.paths.warehouse).read_manifest(), settings.analytics.days
    )
    if not days:
        raise DataError("The warehouse is empty; fill it with `partrec run`, or specify a table.")
    sql = build_demand_sql(
        min(days),
        settings.analytics.min_visitors,
        category=requested.category,
        monthly=job.zones.method == "monthly",
        where=requested.where,
        until=max(days),
    )
    return PointSettings(
        query=sql, weight="visitors", date="latest", category=requested.category and "category"
    )
