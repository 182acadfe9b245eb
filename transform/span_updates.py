"""Synchronizes the store with the warehouse, by rebuilding only the days that have changed."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

from ..core.digest import compute_digest
from ..core.plugins import Plugins
from ..core.report import format_count
from ..core.settings import Paths
from ..warehouse.integrity import verify_files
from ..warehouse.manifest import Shard, WarehouseManifest, compute_day_fingerprints
from ..warehouse.store import Warehouse
from .preprocessor import Preprocessor
from .span_builder import SpanSource, write_spans
from .span_store import Span, SpanStore, State
from .totals import PARTITION_EVENTS, TaskRunner, ThreadRunner, update_totals

_MIN_TASK_COUNT = 8  # if there are as many days, so that workers finish at about the same time

log = logging.getLogger(__name__)


def update_store(
    store: SpanStore,
    paths: Paths,
    manifest: WarehouseManifest,
    days: Collection[str],
    min_rows: int,
    runner: TaskRunner,
) -> tuple[State, int]:
    """Returns the published state, which has exactly `days`, and the number of reused spans."""
    state = store.drop_corrupt_files(store.read_state())
    stored_spans = {(span.fingerprint, span.input_digest): span for span in state.spans}
    shards_by_day = _group_shards(manifest, days)
    preprocessor = Preprocessor(Plugins.read(paths.module), manifest.extra_columns)
    sources = list(_iterate_sources(paths, preprocessor, manifest, shards_by_day))
    spans = [span for s in sources if (span := stored_spans.get((s.fingerprint, s.input_digest)))]
    reused_days = {span.day for span in spans}
    if pending := [source for source in sources if source.day not in reused_days]:
        log.info("writing the examples of %s", format_count(len(pending), "day"))
        shard_paths = (shard.path for source in pending for shard in shards_by_day[source.day])
        verify_files(Warehouse(paths.warehouse), manifest, shard_paths)
        spans = sorted(
            spans + _build_spans(paths, preprocessor, pending, runner), key=lambda span: span.day
        )
    log.info("counting the views")
    state = State(spans=spans, totals=update_totals(store, state, spans, min_rows, runner))
    store.publish_state(state)
    return state, len(reused_days)


def remove_stale_spans(paths: Paths, manifest: WarehouseManifest) -> None:
    """Delete the spans of days that have changed in `manifest`, and subtract them from the totals.

    Every file that the new state does not list is deleted too, even if a run is reading it.
    """
    store = SpanStore.from_paths(paths)  # without a cache, which a kill would leave behind
    state, fingerprints = store.read_state(), compute_day_fingerprints(manifest)
    stale = {span for span in state.spans if span.fingerprint != fingerprints.get(span.day)}
    if stale:
        state = _subtract_spans(store, store.drop_corrupt_files(state), stale)
    store.remove_unlisted(store.list_names(), state)  # first, since it needs no free space
    if stale:
        store.publish_state(state)


def _subtract_spans(store: SpanStore, state: State, removed: set[Span]) -> State:
    spans = [span for span in state.spans if span not in removed]
    if state.totals:
        with suppress(OSError):  # a full disk must not stop an erasure; the next run counts again
            totals = update_totals(store, state, spans, state.totals.min_rows, ThreadRunner())
            return State(spans=spans, totals=totals)
    return State(spans=spans)


def _group_shards(manifest: WarehouseManifest, days: Collection[str]) -> dict[str, list[Shard]]:
    shards_by_day = defaultdict(list)
    for shard in manifest.shards:
        if shard.day in days and not shard.is_duplicate:
            shards_by_day[shard.day].append(shard)
    return dict(sorted(shards_by_day.items()))


def _iterate_sources(
    paths: Paths,
    preprocessor: Preprocessor,
    manifest: WarehouseManifest,
    shards_by_day: dict[str, list[Shard]],
) -> Iterator[SpanSource]:
    warehouse, fingerprints = Warehouse(paths.warehouse), compute_day_fingerprints(manifest)
    # Logs are ordered by name, and the versions of one log from oldest to latest.
    ordered_ids = sorted(manifest.files, key=lambda source_id: manifest.files[source_id].name)
    ranks = {source_id: rank for rank, source_id in enumerate(ordered_ids)}
    for day, shards in shards_by_day.items():
        source_ids = sorted(
            {s for shard in shards for s in shard.row_counts}, key=ranks.__getitem__
        )
        yield SpanSource(
            day,
            fingerprints[day],
            compute_digest(source_ids, preprocessor.digest, manifest.key_fingerprint),
            [warehouse.get_uri(shard.path) for shard in shards],
            source_ids,
            sum(shard.row_count for shard in shards),
        )


def _build_spans(
    paths: Paths, preprocessor: Preprocessor, sources: list[SpanSource], runner: TaskRunner
) -> list[Span]:
    event_count = sum(source.event_count for source in sources)
    task_count = min(max(_MIN_TASK_COUNT, 2 * event_count // PARTITION_EVENTS), len(sources))
    tasks = [sources[start::task_count] for start in range(task_count)]
    results = runner.run_tasks(partial(write_spans, paths, preprocessor), tasks, event_count)
    return [span for spans in results for span in spans]
