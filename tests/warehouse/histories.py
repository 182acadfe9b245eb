"""A long history of loads and runs, made by repeating a workspace's only one on earlier days."""

from datetime import date, timedelta

from msgspec.structs import replace

from partrec.components.example_gen import compute_source_id
from partrec.core import storage, uris
from partrec.ingest.loading.partitions import create_shard_path
from partrec.ingest.logs.discovery import find_sources
from partrec.pipeline.runs.records import RunStore
from partrec.warehouse.store import Warehouse


def extend_history(paths, day_count, server_count):
    """Only the metadata is consistent: the logs are empty, and the shards keep their events."""
    warehouse, runs = Warehouse(paths.warehouse), RunStore(paths.runs)
    manifest, [record] = warehouse.read_manifest(), runs.read_records()
    shards, file = list(manifest.shards), next(iter(manifest.files.values()))
    last_day = date.fromisoformat(shards[0].day)
    days = [str(last_day - timedelta(age)) for age in range(day_count - 1, 0, -1)]
    for day in days:
        for server in range(server_count):
            storage.write_bytes(uris.join(paths.logs, f"old-{server}/{day}.json"), b"")
    for index, source in enumerate(find_sources(paths.logs)):
        source_id = compute_source_id(source, file.config_hash)
        if source_id in manifest.files:
            continue
        shard, day = shards[index % len(shards)], source.path[-15:-5]
        path = create_shard_path(day, manifest.version + 1, is_duplicate=False)
        storage.copy_file(warehouse.get_uri(shard.path), warehouse.get_uri(path))
        row_counts = {source_id: shard.row_count}
        manifest.shards.append(replace(shard, path=path, day=day, row_counts=row_counts))
        manifest.files[source_id] = replace(
            file,
            name=source.path,
            path_id=source.path_id,
            signature=source.signature,
            day_counts={day: shard.row_count},
        )
    warehouse.publish_manifest(manifest)
    for number in range(2, day_count + 1):
        started = record.started - timedelta(day_count + 1 - number)
        runs.mark_pruned(replace(record, id=f"r{number:06d}", started=started))
