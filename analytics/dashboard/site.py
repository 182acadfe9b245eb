"""Builds the dashboard page and publishes it under paths.data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

import msgspec
from msgspec.structs import replace

from ...core import storage
from ...core.experiments import Experiment
from ...core.gcp.clients import GcpSettings
from ...core.settings import Paths
from ...recommender.bundle.registry import Registry
from ...warehouse.bigquery.settings import BigQuerySettings
from ...warehouse.manifest import WarehouseManifest
from ...warehouse.store import Warehouse
from ..web.page import read_asset, render_page, replace_json_element
from .activity_aggregates import ActivityAggregates
from .attribution import AttributionAggregates
from .click_rates import compute_click_rates
from .coverage import count_events_in_window, select_reported_days
from .event_counts import EventCounts
from .event_source import EventSource, open_event_source
from .experiment_reports import report_experiments
from .paths import get_page_uri, get_trends_uri, get_verdicts_uri
from .periods import Period, list_page_periods
from .quality import summarize_data_quality
from .rollups import digest_settings
from .run_failure import FAILURE_ELEMENT_ID, RunFailure
from .settings import DashboardSettings
from .trends import Trends, compute_trends
from .unmet_demand import SearchResults, find_unmet_demand
from .verdicts import read_latest_verdicts

_SCRIPTS = (
    "ranges.js",
    "aggregates.js",
    "cards.js",
    "time_series.js",
    "overview.js",
    "demand.js",
    "audience.js",
    "recommendations.js",
    "operations.js",
    "models.js",
    "status.js",
    "controls.js",
)

# Increment this when the same events and settings produce different trends.
_TRENDS_VERSION = 4


class _CachedTrends(msgspec.Struct):
    key: str  # a digest of all inputs of the trends
    trends: msgspec.Raw
    search_results: SearchResults


@dataclass(frozen=True)
class DashboardPage:
    html: bytes
    day_count: int  # days that have events


def publish_dashboard(
    paths: Paths,
    settings: DashboardSettings,
    gcp: GcpSettings,
    bigquery: BigQuerySettings,
    failure: RunFailure | None = None,
) -> DashboardPage:
    """Build and write the page, reusing the cached trends if their inputs are unchanged.

    If the warehouse changes meanwhile, the build is repeated, so that it never undoes a load or an
    erasure.
    """
    warehouse, registry = Warehouse(paths.warehouse), Registry(paths.registry)
    manifest, state = warehouse.read_manifest(), registry.read_state()
    days = select_reported_days(
        count_events_in_window(manifest, settings.days), manifest.files.values()
    )
    catalogue_uri = registry.get_catalogue_uri(state.catalogue) if state.catalogue else None
    cache_key = digest_settings(
        [shard.path for shard in manifest.shards],  # shards are immutable
        list(days),
        replace(settings, retired_servers=()),
        state.catalogue and state.catalogue.version,
        state.experiments,
        _TRENDS_VERSION,
        Trends(),  # contributes its JSON field names and defaults
    )
    cached = _read_cached_trends(paths)
    if not cached or cached.key != cache_key:
        with open_event_source(paths, gcp, bigquery, manifest) as source:
            trends = _query_trends(source, settings, days, state.experiments)
        results = cached.search_results if cached else SearchResults()
        if catalogue_uri and trends.tables:
            terms = trends.tables["terms"]
            trends.unmet_demand, results = find_unmet_demand(terms, catalogue_uri, results)
        cached = _CachedTrends(cache_key, msgspec.Raw(msgspec.json.encode(trends)), results)
    html = _render_dashboard(paths, settings, manifest, days, cached.trends, failure)
    storage.write_bytes(get_trends_uri(paths), msgspec.json.encode(cached))
    storage.write_bytes(get_page_uri(paths), html)
    if warehouse.read_manifest().version != manifest.version:
        return publish_dashboard(paths, settings, gcp, bigquery, failure)
    return DashboardPage(html, len(days))


def _query_trends(
    source: EventSource,
    settings: DashboardSettings,
    days: dict[date, int],
    experiments: Sequence[Experiment],
) -> Trends:
    trends, min_visitors = Trends(), settings.min_visitors
    if days:
        window = Period(min(days).toordinal(), max(days).toordinal())
        summary = EventCounts(source).summarize_events(window)
        if sum(days.values()) > sum(summary.robot_counts.values()) + summary.impression_count:
            cells = ActivityAggregates(source, min_visitors).read_publishable_cells(window)
            trends = compute_trends(cells, window)
            if summary.impression_count:
                trends.click_rates = compute_click_rates(
                    AttributionAggregates(source, min_visitors),
                    list_page_periods(window),
                    window.select_last(settings.click_rate_days),
                )
        trends.robot_events = summary.robot_counts
    trends.experiments = [
        replace(report, arms=[arm for arm in report.arms if arm.visitors >= min_visitors])
        for report in report_experiments(source, experiments, min_visitors)
    ]
    return trends


def _read_cached_trends(paths: Paths) -> _CachedTrends | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return storage.read_json(get_trends_uri(paths), _CachedTrends)
    return None


def _render_dashboard(
    paths: Paths,
    settings: DashboardSettings,
    manifest: WarehouseManifest,
    days: dict[date, int],
    trends: msgspec.Raw,
    failure: RunFailure | None,
) -> bytes:
    body = read_asset(__package__, "body.html")
    return render_page(
        title="Search trends",
        body=replace_json_element(body, FAILURE_ELEMENT_ID, failure),
        style=read_asset(__package__, "dashboard.css"),
        scripts=[read_asset(__package__, name) for name in _SCRIPTS],
        data={
            "built": datetime.now(UTC),
            "minVisitors": settings.min_visitors,
            "clickRateDays": settings.click_rate_days,
            "trends": trends,
            "quality": summarize_data_quality(manifest, days, settings.retired_servers),
            "verdicts": read_latest_verdicts(get_verdicts_uri(paths)),
        },
    ).encode()
