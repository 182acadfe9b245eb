"""The hot-zone job: read, geolocate, cluster, assign sites and write the results."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from ...core import uris
from ...core.errors import DataError, SettingsError
from ...core.report import format_count
from ...core.tabular.table import ReadOptions, TypedTable, open_table, spool_query_result
from ...core.tabular.table_files import TextEncoding
from . import column_parsing
from .geolocation import (
    LOCATION_METHODS,
    Geolocator,
    LocatedRows,
    find_column,
    find_coordinate_columns,
    list_location_columns,
)
from .layers import AssignedSites, Layers, WeightedPoints, assign_sites, cluster_layers
from .results import (
    HotzoneResults,
    HotzoneSummary,
    count_rejections,
    raise_if_overwriting,
    write_results,
)
from .rows import InputRows
from .settings import HotzoneSettings, PointSettings, SiteSettings, TableSettings

QueryRunner = Callable[[str], pa.Table]

_LABEL_NAMES = ("city", "geoIp_city", "town", "place", "county")


def find_hot_zones(settings: HotzoneSettings, run_query: QueryRunner) -> HotzoneSummary:
    """`run_query` runs SQL on the warehouse. It is called only if `settings` contain a query."""
    raise_if_overwriting(settings)
    cache_uri = settings.places.cache or uris.join(settings.out, "geocoded.json")
    geolocator = Geolocator(settings.places, cache_uri)
    columns = [settings.points.weight, settings.points.category, settings.points.date]
    with _open_source(settings.points, columns, run_query) as table:
        rows = InputRows("points", table)
        points = _read_points(
            rows, settings.points, geolocator, monthly=settings.zones.method == "monthly"
        )
    layers = cluster_layers(points, settings.zones)
    rejected_tables, sites = [rows.get_rejected_rows()], None
    if settings.sites.has_input:
        with _open_source(settings.sites, list(settings.sites.columns), run_query) as table:
            rows = InputRows("sites", table)
            sites = _read_and_assign_sites(
                rows, settings.sites, geolocator, layers, settings.zones.distance_km
            )
        rejected_tables.append(rows.get_rejected_rows())
    results = HotzoneResults(len(points.weight), layers, sites, pa.concat_tables(rejected_tables))
    return write_results(results, settings)


@contextmanager
def _open_source(
    settings: TableSettings, columns: list[str], run_query: QueryRunner
) -> Iterator[TypedTable]:
    if settings.query and settings.source:
        raise SettingsError("A table has both a source and a query; remove one of them.")
    with ExitStack() as stack:
        if settings.query:
            table_context = spool_query_result(run_query(settings.query).to_reader())
        else:
            expected_columns = [name for name in (*columns, *settings.required) if name]
            keys, options = list_location_columns(settings), _get_read_options(settings)
            table_context = open_table(
                settings.source, expected_columns, settings.date_order, keys, options
            )
        table = stack.enter_context(table_context)
        if _has_structs(table.schema):
            table = stack.enter_context(spool_query_result(_flatten_batches(table)))
        yield table


def _get_read_options(settings: TableSettings) -> ReadOptions:
    section, flag = (
        ("points", "--") if isinstance(settings, PointSettings) else ("sites", "--site-")
    )
    encoding = TextEncoding(settings.encoding, f"{flag}encoding ({section}.encoding)")
    return ReadOptions(encoding, settings.records_key, f"{flag}records-key ({section}.records_key)")


def _has_structs(schema: pa.Schema) -> bool:
    return any(map(pa.types.is_struct, schema.types))


def _flatten_batches(table: TypedTable) -> pa.RecordBatchReader:
    schema = _flatten_structs(table.schema.empty_table()).schema
    chunks = (pa.Table.from_batches([batch]) for batch in table.read_batches(table.schema.names))
    batches = (batch for chunk in chunks for batch in _flatten_structs(chunk).to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches)


def _flatten_structs(table: pa.Table) -> pa.Table:
    """Flatten struct columns as the warehouse does: geoIp.city becomes geoIp_city."""
    while _has_structs(table.schema):
        table = table.flatten()
    return table.rename_columns([name.replace(".", "_") for name in table.column_names])


def _read_points(
    rows: InputRows, settings: PointSettings, geolocator: Geolocator, *, monthly: bool
) -> WeightedPoints:
    rows.apply_filters(settings.where, settings.required)
    weight, category_names = np.ones(rows.table.row_count), list[str]()
    month = category = np.zeros(rows.table.row_count, np.int64)
    if settings.weight:
        weight = column_parsing.parse_numbers(
            rows.read_column(settings.weight), settings.weight, rows.table.separator
        )
        is_positive = np.isfinite(weight) & (weight > 0)
        rows.reject_rows(~is_positive, "the weight is not a positive number", [settings.weight])
    if settings.category:
        category_names, category = column_parsing.parse_categories(
            rows.read_column(settings.category)
        )
        rows.reject_rows(category == 0, "the category is empty")
    if monthly:
        month = column_parsing.parse_months(
            rows.read_column(settings.date), settings.date, settings.date_order
        )
        rows.reject_rows(month == 0, "the date is empty or unreadable", [settings.date])
    located = _locate_rows(rows, settings, geolocator)
    weight, month, category = (column[located.row_indices] for column in (weight, month, category))
    labels = _read_labels(rows, settings.label, located.row_indices)
    return WeightedPoints(
        located.latitude, located.longitude, weight, month, category, category_names, labels
    )


def _read_labels(rows: InputRows, name: str, row_indices: np.ndarray) -> pa.Array | None:
    """Read the column `name`, or else a scalar column with a default name, if there is one."""
    if not name:
        name = find_column(rows.table, _LABEL_NAMES) or ""
        if not (name and column_parsing.is_scalar_type(rows.table.schema.field(name).type)):
            return None
    return rows.join_as_text([name], row_indices)


def _read_and_assign_sites(
    rows: InputRows,
    settings: SiteSettings,
    geolocator: Geolocator,
    layers: Layers,
    distance_km: float,
) -> AssignedSites:
    rows.apply_filters(settings.where, settings.required)
    table, coordinates = rows.table, find_coordinate_columns(rows.table, settings)
    other_columns = [name for name in table.schema.names if name not in coordinates]
    input_columns = table.read_columns(
        list(map(table.resolve_column, settings.columns)) or other_columns
    )
    located = _locate_rows(rows, settings, geolocator)
    assigned = assign_sites(located.latitude, located.longitude, layers, distance_km)
    assignments: dict[str, Any] = {
        "row": located.row_indices + 1,
        "latitude": located.latitude,
        "longitude": located.longitude,
        "placed_by": pa.array(LOCATION_METHODS).take(located.method_indices),
    }
    assignments |= zip(assigned.column_names, assigned.columns, strict=True)
    return AssignedSites(
        input_columns.take(located.row_indices) if input_columns.num_columns else input_columns,
        pa.table(assignments),
    )


def _locate_rows(rows: InputRows, settings: TableSettings, geolocator: Geolocator) -> LocatedRows:
    """Raise DataError if no row is located, so that empty results never replace previous ones."""
    located = geolocator.locate_rows(rows, settings)
    if not len(located.row_indices):
        top_reason = count_rejections(rows.get_rejected_rows())[0]
        raise DataError(
            f"None of the {rows.role} is valid; fix the most frequent reason, which "
            f"applies to {format_count(top_reason.row_count, 'row')}: {top_reason.reason}."
        )
    return located
