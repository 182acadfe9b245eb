"""Updates the warehouse partitions that a load changes or that are pending."""

from collections import defaultdict

from ..ingest.load_manifest import LoadManifest
from ..ingest.loading.log_versions import Removals
from ..ingest.loading.partitions import PartitionChange, apply_shard_plan, plan_shards
from ..warehouse.integrity import verify_files
from ..warehouse.manifest import Shard, WarehouseManifest
from ..warehouse.store import Warehouse
from .beam.job import BeamJob
from .beam.settings import BeamSettings


def load_events(
    warehouse: Warehouse,
    manifest: WarehouseManifest,
    load_manifest: LoadManifest,
    removals: Removals,
    *,
    events_uri: str,
    temp_uri: str,
    beam: BeamSettings,
) -> None:
    """Write the shards of the changed days, and update `manifest` to reference them."""
    replaced_sources = frozenset(removals.sources)
    quarantined_sources = frozenset(
        source for source, file in load_manifest.files.items() if file.quarantine_reason
    )
    config_hashes = {file.config_hash for file in load_manifest.files.values()}
    outdated_sources = frozenset(
        source for source, file in manifest.files.items() if file.config_hash not in config_hashes
    )
    incoming_by_day = _group_by_day(
        [
            shard
            for shard in load_manifest.shards
            if not quarantined_sources.issuperset(shard.row_counts)
        ]
    )
    stored_by_day = _group_by_day(manifest.shards)
    changed_days = {
        *incoming_by_day,
        *removals.event_ids,
        *(stored_by_day.keys() & manifest.pending_days),
        *(
            shard.day
            for shard in manifest.shards
            if not replaced_sources.isdisjoint(shard.row_counts)
        ),
    }
    stored_paths = [shard.path for day in changed_days for shard in stored_by_day[day]]
    verify_files(warehouse, manifest, stored_paths)
    changes = [
        PartitionChange(
            warehouse_uri=warehouse.uri,
            version=manifest.version + 1,
            stored_shards=stored_by_day[day],
            replaced_sources=replaced_sources,
            removed_ids=removals.event_ids.get(day, {}),
            outdated_sources=outdated_sources,
            events_uri=events_uri,
            incoming_shards=incoming_by_day[day],
            quarantined_sources=quarantined_sources,
        )
        for day in sorted(changed_days)
    ]
    tasks = [
        (change, sum(shard.row_count for shard in change.incoming_shards)) for change in changes
    ]
    results = BeamJob(plan_shards, apply_shard_plan).run(tasks, temp_uri, beam)
    shards = [shard for shard in manifest.shards if shard.day not in changed_days]
    shards += [shard for group in results for shard in group]
    manifest.shards = sorted(shards, key=lambda shard: (shard.day, shard.checksum))
    manifest.pending_days = []
    retained_files = {
        source: file for source, file in manifest.files.items() if source not in replaced_sources
    }
    # A stored version that was read again and quarantined keeps its rows and its entry.
    manifest.files = retained_files | {
        source: file for source, file in load_manifest.files.items() if source not in retained_files
    }
    if load_manifest.files:
        manifest.extra_columns = sorted({*manifest.extra_columns, *load_manifest.extra_columns})
    if load_manifest.files and manifest.shards:
        manifest.key_fingerprint = load_manifest.key_fingerprint
        manifest.pseudonym_sample = load_manifest.pseudonym_sample or manifest.pseudonym_sample


def _group_by_day(shards: list[Shard]) -> dict[str, list[Shard]]:
    shards_by_day = defaultdict(list)
    for shard in shards:
        shards_by_day[shard.day].append(shard)
    return shards_by_day
