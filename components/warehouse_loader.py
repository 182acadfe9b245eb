"""WarehouseLoader: publishes the valid logs' events and the catalogue as one warehouse version."""

import msgspec

from ..analytics.dashboard.paths import delete_dashboard
from ..analytics.dashboard.settings import DashboardSettings
from ..catalogue.settings import CatalogueSettings
from ..core import storage
from ..core.digest import compute_digest
from ..core.gcp.clients import GcpSettings
from ..core.report import Report, format_count
from ..core.retention_settings import RetentionSettings
from ..core.settings import Paths
from ..ingest.erasure.shard_erasure import apply_tombstones
from ..ingest.load_manifest import LoadManifest
from ..ingest.loading.event_retention import compute_cutoff_day, expire_derived_files, expire_events
from ..ingest.loading.file_tracking import require_current_load
from ..ingest.loading.log_versions import find_removals
from ..ingest.loading.privacy_updates import PrivacyPolicy
from ..ingest.loading.rejects import store_rejects
from ..ingest.logs.settings import LogSettings
from ..ingest.privacy.settings import PrivacySettings
from ..ingest.validation.freshness import find_last_days, find_stale_servers
from ..ingest.validation.statistics import Statistics
from ..warehouse.bigquery.loading import load_bigquery
from ..warehouse.bigquery.settings import BigQuerySettings
from ..warehouse.manifest import WarehouseManifest
from ..warehouse.recovery import recover_corrupt_files
from ..warehouse.store import Snapshot, Warehouse, create_unique_path
from .beam.settings import BeamSettings
from .catalogue_loading import compute_training_digest, load_catalogue
from .event_loading import load_events

# Drift is measured against this many of the latest loads.
_BASELINE_LOAD_COUNT = 7
_MAX_STALE_SERVERS = 10  # in the report


def warehouse_loader(
    *,
    events: str,
    statistics: str,
    anomalies: str,
    snapshot: str,
    paths: Paths,
    logs: LogSettings,
    privacy: PrivacySettings,
    retention: RetentionSettings,
    catalogue: CatalogueSettings,
    beam: BeamSettings,
    gcp: GcpSettings,
    bigquery: BigQuerySettings,
    analytics: DashboardSettings,
) -> Report:
    load_manifest = LoadManifest.read(anomalies)
    warehouse = Warehouse(paths.warehouse)
    manifest = warehouse.read_manifest()
    require_current_load(load_manifest, manifest)
    original_json = msgspec.json.encode(manifest)
    loaded_sources = {
        source for source, file in manifest.files.items() if not file.quarantine_reason
    }
    # A retried step has no new sources, and must not add its statistics to the baseline twice.
    has_new_sources = not loaded_sources.issuperset(load_manifest.files)
    notes = recover_corrupt_files(
        warehouse, manifest, load_manifest.corrupt_paths, load_manifest.files
    )
    report = load_catalogue(warehouse, manifest, paths.catalogue, catalogue)
    report.notes += notes

    cutoff_day = compute_cutoff_day(retention.event_days)
    first_day = min((shard.day for shard in load_manifest.shards), default="")
    report.notes += expire_events(manifest, load_manifest, events, cutoff_day)
    removals = find_removals(warehouse, manifest, events, load_manifest)
    report.notes += removals.notes
    policy = PrivacyPolicy(paths.key, logs, privacy, gcp)
    policy.mark_current(load_manifest.files.values())
    if row_count := policy.update_warehouse(warehouse, manifest, removals.sources):
        report.notes.append(
            f"applied the privacy settings to {format_count(row_count, 'stored event')}"
        )
    load_events(
        warehouse,
        manifest,
        load_manifest,
        removals,
        events_uri=events,
        temp_uri=snapshot,
        beam=beam,
    )
    if row_count := apply_tombstones(paths, warehouse, manifest):
        manifest.mark_purged()
        report.notes.append(
            f"erased {format_count(row_count, 'stored event')} that match tombstones"
        )
    store_rejects(warehouse, manifest, load_manifest)
    has_quarantined_files = any(file.quarantine_reason for file in load_manifest.files.values())
    if has_new_sources and load_manifest.shards and not has_quarantined_files:
        _extend_baseline(warehouse, manifest, Statistics.read(statistics), first_day)
    expire_derived_files(warehouse, manifest, cutoff_day)
    has_changed = msgspec.json.encode(manifest) != original_json
    _publish_manifest(warehouse, manifest, paths, has_changed=has_changed)
    if bigquery.dataset:
        report.notes += load_bigquery(paths, gcp, bigquery, analytics.min_visitors)

    Snapshot(manifest.version).write(snapshot)
    catalogue_digest = manifest.catalogue and compute_training_digest(manifest.catalogue)
    report.fingerprints = {
        "snapshot": compute_digest(manifest.compute_events_fingerprint(), catalogue_digest)
    }
    _report_event_counts(report, manifest, load_manifest)
    if load_manifest.files:
        stale_servers = find_stale_servers(find_last_days(manifest.files.values()))
        for server, day in list(stale_servers.items())[:_MAX_STALE_SERVERS]:
            report.notes.append(f"server {server} has no logs after {day}")
    return report


def _report_event_counts(
    report: Report, manifest: WarehouseManifest, load_manifest: LoadManifest
) -> None:
    first_copy_counts = manifest.count_rows_by_source(is_duplicate=False)
    duplicate_counts = manifest.count_rows_by_source(is_duplicate=True)
    loaded_count = sum(first_copy_counts[source] for source in load_manifest.files)
    duplicate_count = sum(duplicate_counts[source] for source in load_manifest.files)
    load_summary = f"{loaded_count:,} loaded" if load_manifest.files else "nothing new"
    if duplicate_count:
        load_summary += f", {format_count(duplicate_count, 'duplicate')} excluded"
    report.summary = f"{load_summary}; {format_count(first_copy_counts.total(), 'event')} in all"
    report.metrics |= {
        "kept": loaded_count,
        "duplicate": duplicate_count,
        "events": first_copy_counts.total(),
    }
    if erased_count := sum(
        file.erased_count for file in load_manifest.files.values() if not file.quarantine_reason
    ):
        report.notes.append(f"excluded {format_count(erased_count, 'event')} of erased people")


def _extend_baseline(
    warehouse: Warehouse, manifest: WarehouseManifest, statistics: Statistics, first_day: str
) -> None:
    path = create_unique_path("statistics", manifest.version + 1, "json")
    storage.write_bytes(warehouse.get_uri(path), msgspec.json.encode(statistics))
    manifest.statistics_paths = [*manifest.statistics_paths, path][-_BASELINE_LOAD_COUNT:]
    first_days = manifest.statistics_first_days | {path: first_day}
    manifest.statistics_first_days = {p: first_days.get(p, "") for p in manifest.statistics_paths}


def _publish_manifest(
    warehouse: Warehouse, manifest: WarehouseManifest, paths: Paths, *, has_changed: bool
) -> None:
    if manifest.purged_version > manifest.version:
        delete_dashboard(paths)
    if has_changed:
        warehouse.publish_manifest(manifest)
    elif manifest.purged_version == manifest.version > 0:
        # The load that published this version may have been killed during garbage collection.
        warehouse.delete_unreferenced_files(manifest)
