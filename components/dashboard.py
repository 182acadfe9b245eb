"""Dashboard: appends the validation result to the history and builds the search-trends site."""

from ..analytics.dashboard.paths import PAGE_FILE, get_page_uri, get_verdicts_uri
from ..analytics.dashboard.settings import DashboardSettings
from ..analytics.dashboard.site import publish_dashboard
from ..analytics.dashboard.verdicts import record_verdict
from ..core import storage, uris
from ..core.gcp.clients import GcpSettings
from ..core.report import Report, format_count
from ..core.settings import Paths
from ..evaluation.results import EvaluationMetrics, ValidationResult
from ..warehouse.bigquery.settings import BigQuerySettings
from .deferral import is_deferred


def dashboard(
    *,
    snapshot: str,
    evaluation: str,
    blessing: str,
    dashboard: str,
    paths: Paths,
    analytics: DashboardSettings,
    gcp: GcpSettings,
    bigquery: BigQuerySettings,
) -> Report:
    """`snapshot` only orders the steps: the site shows the latest version of the warehouse."""
    if not is_deferred(blessing):
        result, metrics = ValidationResult.read(blessing), EvaluationMetrics.read(evaluation)
        record_verdict(get_verdicts_uri(paths), result, metrics)
    site = publish_dashboard(paths, analytics, gcp, bigquery)
    storage.write_bytes(uris.join(dashboard, PAGE_FILE), site.html)
    return Report(f"{format_count(site.day_count, 'day')} in {get_page_uri(paths)}")
