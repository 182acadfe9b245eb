"""BigQuery updates after a load or an erasure."""

from ...core.gcp.clients import GcpSettings
from ...core.report import format_count, format_list
from ...core.settings import Paths
from ..store import Warehouse
from ..views import EVENT_VIEWS
from .dataset import load_dialect, open_dataset
from .looker import build_report_queries
from .partition_summaries import EVENTS_TABLE
from .partition_sync import (
    define_events_table,
    get_loaded_fields,
    list_storable_columns,
    sync_partitions,
)
from .settings import BigQuerySettings


def load_bigquery(
    paths: Paths, gcp: GcpSettings, bigquery: BigQuerySettings, min_visitors: int
) -> list[str]:
    """Create or update the dataset, the events table and the views. Returns report notes."""
    warehouse = Warehouse(paths.warehouse)
    with open_dataset(paths, gcp, bigquery) as dataset:
        header = warehouse.read_header()
        if not dataset.fetch_metadata():
            dataset.create_dataset(gcp.region)
        define_events_table(dataset, header)
        dialect, fields = load_dialect(), get_loaded_fields(header)
        for name, query in (EVENT_VIEWS | build_report_queries(min_visitors)).items():
            view_query = dialect.translate_query(query, fields, dataset.format_table_name)
            dataset.define_view(name, view_query)
        days = sync_partitions(dataset, warehouse)
    notes = [f"BigQuery: replaced {format_count(len(days), 'day')}"] if days else []
    if omitted_columns := set(header.extra_columns).difference(list_storable_columns(header)):
        notes.append(
            f"BigQuery lacks {format_list(sorted(omitted_columns))}: a column name must start "
            "with a letter and have at most 300 characters; list a valid name in privacy.keep, "
            "and map it in logs.fields"
        )
    return notes


def erase_from_bigquery(paths: Paths, gcp: GcpSettings, bigquery: BigQuerySettings) -> None:
    """Replace the days that an erasure changed, if events were ever loaded."""
    with open_dataset(paths, gcp, bigquery) as dataset:
        if dataset.fetch_metadata() and dataset.get_table(EVENTS_TABLE):
            sync_partitions(dataset, Warehouse(paths.warehouse))
