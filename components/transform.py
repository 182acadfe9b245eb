"""Transform: turns the warehouse's events into daily spans, their counts and split histories."""

import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from ..catalogue.profile import COLUMN_DIGESTS_FILE
from ..core import examples as layout
from ..core import storage
from ..core.array_file import ArrayFile
from ..core.digest import compute_digest
from ..core.errors import TooFewEventsError
from ..core.event_types import EVENT_TYPE_NAMES
from ..core.latest_day import find_latest_day, find_latest_time
from ..core.plugins import Plugins
from ..core.report import Report, format_count, format_list
from ..core.settings import Paths
from ..core.sum_table import SumTable
from ..core.tabular import preprocessing
from ..core.uris import join
from ..ingest.privacy.settings import PrivacySettings
from ..recommender.model.user_table import renumber_users
from ..transform.count_selection import read_day_counts, select_counts
from ..transform.event_reader import EventFiles
from ..transform.history_reader import HistoryReader, SpanIndex
from ..transform.item_features import FeatureSummary, sort_items, write_item_features
from ..transform.partitions import read_users
from ..transform.preprocessor import Preprocessor
from ..transform.sequences import VisitorSequences
from ..transform.settings import TransformSettings
from ..transform.signal_extraction import SignalExtractor
from ..transform.span_store import Span, SpanStore
from ..transform.span_updates import update_store
from ..transform.split_files import select_columns, write_split_files
from ..transform.tfrecord_writer import write_tf_examples
from ..transform.vocabulary import Vocabulary
from ..warehouse.integrity import verify_files
from ..warehouse.manifest import WarehouseManifest, count_events_by_day
from ..warehouse.store import Snapshot, Warehouse
from .beam.settings import BeamSettings
from .beam_tasks import BeamTaskRunner

log = logging.getLogger(__name__)

# Besides the people of the latest days, the gate gets a sample of about this many events.
SAMPLE_EVENTS = 100_000


def transform(
    *,
    snapshot: str,
    examples: str,
    parts: str,
    paths: Paths,
    privacy: PrivacySettings,
    transform: TransformSettings,
    beam: BeamSettings,
) -> Report:
    warehouse = Warehouse(paths.warehouse)
    manifest = warehouse.read_manifest(Snapshot.read(snapshot).version)
    days, day_notes = _select_days(manifest, transform.history_days)
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        storage.open_output_directory(examples) as directory,
        ThreadPoolExecutor(1) as executor,
    ):
        store = SpanStore.from_paths(paths, temp_directory)
        runner = BeamTaskRunner(beam, join(store.temp_uri, "transform"))
        state, reused_count = update_store(store, paths, manifest, days, transform.min_rows, runner)
        spans, totals = state.spans, state.totals
        assert totals is not None
        day_counts = read_day_counts(store, totals.shards)
        _require_interactions(day_counts, spans)

        log.info("writing the examples")
        vocabulary = Vocabulary.read(store.open_file(totals.vocabulary))
        order = sort_items(vocabulary)
        items = Vocabulary(*(column.take(order) for column in vocabulary))
        sorted_indices = np.full(len(vocabulary.ids), -1, np.int32)
        sorted_indices[order] = np.arange(len(order))
        features_future = executor.submit(
            _write_items, warehouse, manifest, items, store, spans, directory, parts
        )
        index = SpanIndex.create(spans, totals.identities, transform, day_counts)
        reader = HistoryReader(store, index, items.hashes)
        futures = [
            executor.submit(_write_users, store.open_file(totals.users), sorted_indices, directory),
            executor.submit(reader.save, directory, examples),
        ]
        request = (
            layout.ALL_HISTORIES if transform.writes_rows else layout.SampleRequest(SAMPLE_EVENTS)
        )
        sequences = reader.read_sequences(reader.select_visits(request))
        histories = _write_histories(sequences, directory)
        latest_time = find_latest_time(sequences.events.times[sequences.events.item_rows])
        dropped_columns = {}
        if transform.writes_rows:
            dropped_columns = _write_rows(paths, manifest, days, sequences, transform, directory)
        del sequences

        counts = select_counts(
            store,
            totals.shards,
            day_counts,
            sorted_indices,
            latest_time,
            privacy.min_people,
            prunes_pairs=transform.split == "time",
        )
        counts.save(directory)
        row_counts = _count_rows(day_counts, histories)
        summary = layout.ExamplesSummary(
            manifest.key_fingerprint,
            pa.scalar(latest_time, pa.timestamp("us", "UTC")).as_py(),
            row_counts,
            dropped_columns,
            privacy.min_people,
        )
        storage.write_json(str(directory / layout.SUMMARY), summary)
        features = features_future.result()
        for future in futures:
            future.result()

    notes = [*_describe_dropped_columns(dropped_columns), *_describe_spans(spans), *day_notes]
    if manifest.catalogue and features.unlisted_count:
        unlisted_parts = format_count(features.unlisted_count, "viewed part")
        notes.append(f"{unlisted_parts} not in the catalogue, so not recommended")
    # The Trainer need not run again for a catalogue that only gained or lost parts.
    fingerprint = compute_digest(
        manifest.compute_events_fingerprint(),
        counts.compute_checksum(),
        histories.compute_checksum(),
        features.checksum,
        transform,
        privacy.min_people,
        Plugins.read(paths.module).digest,
    )
    return Report(
        f"{format_count(row_counts[layout.TRAIN], 'view')} to train on, "
        f"{row_counts[layout.EVAL]:,} held out, {row_counts[layout.UNQUALIFIED]:,} unqualified",
        notes=notes,
        metrics={
            **dict(zip(preprocessing.SPLITS, row_counts.values(), strict=True)),
            "days": len(spans),
            "reused_days": reused_count,
        },
        fingerprints={"examples": fingerprint},
    )


def _select_days(manifest: WarehouseManifest, day_count: int) -> tuple[set[str], list[str]]:
    """The ISO days to train on, and a note about any later ones."""
    event_counts = count_events_by_day(manifest)
    latest_day = find_latest_day(event_counts) or date.today().isoformat()
    first_day = str(date.fromisoformat(latest_day) - timedelta(day_count - 1))
    days = {day for day in event_counts if first_day <= day <= latest_day}
    if not (later_count := sum(count for day, count in event_counts.items() if day > latest_day)):
        return days, []
    return days, [
        f"excluded {format_count(later_count, 'event')} after the latest day, {latest_day}"
    ]


def _write_items(
    warehouse: Warehouse,
    manifest: WarehouseManifest,
    items: Vocabulary,
    store: SpanStore,
    spans: list[Span],
    directory: Path,
    parts: str,
) -> FeatureSummary:
    """Write the viewed items to `directory`, and the recommendable ones to `parts`."""
    features_path, catalogue = str(directory / layout.COMPONENTS), manifest.catalogue
    catalogue_path = None
    with ExitStack() as stack:
        if catalogue:
            verify_files(warehouse, manifest, [catalogue.path])
            uri = warehouse.get_uri(catalogue.path)
            catalogue_path = str(stack.enter_context(storage.open_input_file(uri)))
        summary = write_item_features(items, catalogue_path, store, spans, features_path)
    storage.copy_file(uri if catalogue else features_path, join(parts, layout.CATALOGUE))
    if catalogue and catalogue.column_digests:
        storage.write_json(join(parts, COLUMN_DIGESTS_FILE), catalogue.column_digests)
    return summary


def _write_users(file: ArrayFile, sorted_indices: np.ndarray, directory: Path) -> None:
    users = renumber_users(read_users(file), sorted_indices)
    with storage.open_writer(str(directory / layout.USERS)) as output:  # syncs in this thread
        feather.write_feather(users, output, "uncompressed", chunksize=max(len(users), 1))


def _write_histories(sequences: VisitorSequences, directory: Path) -> layout.Histories:
    extractor = SignalExtractor(sequences)
    layout.write_histories(directory, histories := extractor.extract_histories())
    pq.write_table(extractor.extract_search_cases(), directory / layout.SEARCH_CASES)
    pq.write_table(sequences.visitors, directory / layout.VISITORS, use_dictionary=False)
    return histories


def _write_rows(
    paths: Paths,
    manifest: WarehouseManifest,
    days: set[str],
    sequences: VisitorSequences,
    settings: TransformSettings,
    directory: Path,
) -> dict[str, str]:
    """Returns the dropped columns, with their reasons."""
    warehouse = Warehouse(paths.warehouse)
    shard_paths = [s.path for s in manifest.shards if s.day in days and not s.is_duplicate]
    verify_files(warehouse, manifest, shard_paths)
    with tempfile.TemporaryDirectory() as temp_directory:
        uris = list(map(warehouse.get_uri, shard_paths))
        preprocessor = Preprocessor(Plugins.read(paths.module), manifest.extra_columns)
        events = EventFiles.load(uris, preprocessor, Path(temp_directory))
        columns, dropped_columns = select_columns(events, len(sequences.events.item_rows), settings)
        write_split_files(events, sequences, columns, directory)
    if settings.tf_examples:
        write_tf_examples(directory)
    return dropped_columns


def _count_rows(day_counts: SumTable, histories: layout.Histories) -> dict[str, int]:
    """By split. `histories` has all of the eval split."""
    eval_count = int(histories.mark_splits(layout.EVAL).sum())
    unqualified_count = int(day_counts["unqualified_views"].sum())
    train_count = int(day_counts["views"].sum()) - eval_count - unqualified_count
    return dict(zip(layout.SPLITS, (train_count, eval_count, unqualified_count), strict=True))


def _require_interactions(day_counts: SumTable, spans: list[Span]) -> None:
    if len(day_counts):
        return
    if robot_event_count := sum(span.robot_event_count for span in spans):
        raise TooFewEventsError(
            f"Every event that names a component ({robot_event_count:,}) is flagged isRobot, "
            "so there is nothing to train on; add logs of people's visits."
        )
    raise TooFewEventsError(
        "No event in the warehouse names a component, apart from impressions and comparisons, "
        "so there is nothing to train on; add logs with a componentId, or map your keys in "
        "logs.fields."
    )


def _describe_spans(spans: list[Span]) -> list[str]:
    notes = []
    # The values come from the logs, so the note has only their count.
    if count := sum(span.unknown_type_count for span in spans):
        notes.append(
            f"read {format_count(count, 'event')} as views, because eventType is none of "
            f"{', '.join(EVENT_TYPE_NAMES)}"
        )
    if count := sum(span.robot_event_count for span in spans):
        notes.append(f"excluded {format_count(count, 'event')} by robots")
    return notes


def _describe_dropped_columns(dropped_columns: dict[str, str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, reason in dropped_columns.items():
        label = reason if reason == preprocessing.EXCLUDED_REASON else "mostly missing"
        groups.setdefault(label, []).append(name)
    return [f"dropped {format_list(names, 3)}: {reason}" for reason, names in groups.items()]
