"""StatisticsGen: computes the statistics of the events of the current load only."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from ..core import storage, uris
from ..core.events import EVENT_FIELDS
from ..core.report import Report, format_count
from ..ingest.load_manifest import LoadManifest
from ..ingest.validation.statistics import compute_statistics, merge_statistics
from ..ingest.validation.tfmd_protos import STATISTICS_FILE, serialize_statistics
from ..warehouse.shards import read_shard
from .beam.job import BeamJob
from .beam.settings import BeamSettings


def statistics_gen(*, events: str, statistics: str, beam: BeamSettings) -> Report:
    load = LoadManifest.read(events)
    columns = [*EVENT_FIELDS, *load.extra_columns, "sourceId"]
    job = BeamJob(
        partial(_read_batches, columns=columns),
        partial(compute_statistics, unlisted_columns=load.unlisted_columns),
        combine=merge_statistics,
    )
    shards = [(uris.join(events, shard.path), shard.row_count) for shard in load.shards]
    event_statistics = merge_statistics(job.run(shards, statistics, beam))
    for source, file in load.files.items():
        file.presence_counts = event_statistics.present_by_source.pop(source, {})
    event_statistics.write(statistics)
    load.write(statistics)
    storage.write_bytes(
        uris.join(statistics, STATISTICS_FILE), serialize_statistics(event_statistics)
    )
    if not event_statistics.row_count:
        return Report("nothing new")
    non_empty_count = sum(field.present_count > 0 for field in event_statistics.fields.values())
    event_count = format_count(event_statistics.row_count, "event")
    return Report(f"{format_count(non_empty_count, 'field')} of {event_count}")


def _read_batches(uri: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    yield read_shard(uri, columns)
