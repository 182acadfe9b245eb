"""Deidentify: writes the staged raw events as de-identified shards, then deletes the staging."""

import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from ..core import storage, uris
from ..core.errors import DataError
from ..core.gcp.clients import GcpSettings
from ..core.pseudonyms import Key, require_same_pseudonyms
from ..core.report import Report, format_count
from ..core.settings import Paths
from ..core.tabular.dictionary_arrays import filter_batch, to_numpy
from ..ingest.erasure.id_search import ID_ROW, IdScanner
from ..ingest.erasure.load_erasure import LoadEraser
from ..ingest.erasure.tombstones import TombstoneStore
from ..ingest.load_manifest import LoadManifest
from ..ingest.logs.field_mapping import FieldMapping
from ..ingest.logs.settings import LogSettings
from ..ingest.privacy import deidentification
from ..ingest.privacy.dlp import DlpHasher
from ..ingest.privacy.settings import PrivacySettings
from ..ingest.staging import read_staged_batches
from ..ingest.visitor_flags import compute_visitor_flags
from ..warehouse.manifest import Shard
from ..warehouse.shards import count_rows_by_source, split_by_day, write_shard
from ..warehouse.store import Warehouse
from .beam.job import BeamJob
from .beam.settings import BeamSettings

_SHARD_DIRECTORY = "Split-all"
# Above 0, because a search engine's referer URL may have the parameter even if no URL of the site
# does.
_MIN_SEARCH_TEXT_FRACTION = 0.1


@dataclass(frozen=True)
class _HasherSpec:
    """What a worker needs to load the key. The key itself must not be serialized with the job."""

    key_uri: str
    fingerprint: str
    dlp_settings: GcpSettings | None


@dataclass(frozen=True)
class _BatchResult:
    """The shards and counters of one de-identified batch."""

    shards: list[Shard]
    erased_counts: Counter[str]  # by source id
    erased_rows: np.ndarray  # ID_ROW
    has_tombstoned_ids: bool
    search_count: int  # events with a searchId and a refererURL
    search_text_count: int  # those that also have a searchText


def deidentify(
    *,
    staged: str,
    events: str,
    paths: Paths,
    logs: LogSettings,
    privacy: PrivacySettings,
    beam: BeamSettings,
    gcp: GcpSettings,
) -> Report:
    load = LoadManifest.read(staged)
    staging_uri = uris.join(paths.staging, load.staging_directory)
    if not set(storage.list_directory(staging_uri)).issuperset(load.staged_row_counts):
        return _finish_step(_read_previous_result(load, events), staging_uri, notes=[])
    fields = FieldMapping(logs, privacy)
    header = Warehouse(paths.warehouse).read_header()
    tombstone_store = TombstoneStore(paths, load.key_fingerprint)
    tombstones = tombstone_store.load(header)
    # Migrates the tombstones of a format-1 manifest, even if no log is new.
    tombstone_store.add(tombstones)
    results: list[_BatchResult] = []
    if load.staged_row_counts:
        dlp_settings = gcp if privacy.deidentifier == "dlp" else None
        hasher_spec = _HasherSpec(paths.key, load.key_fingerprint, dlp_settings)
        read_batches = partial(
            _read_deidentified_batches,
            hasher_spec=hasher_spec,
            fields=fields,
            logs=logs,
            privacy=privacy,
        )
        try:
            key, dlp_hasher = _load_hashers(hasher_spec)
            load.pseudonym_sample = (dlp_hasher or key).pseudonym_sample
            require_same_pseudonyms(header.pseudonym_sample, load.pseudonym_sample)
            eraser = LoadEraser(tombstones, IdScanner.create(key)) if tombstones else None
            job = BeamJob(read_batches, partial(_write_shards, events=events, eraser=eraser))
            batches = [
                (uris.join(staging_uri, name), row_count)
                for name, row_count in load.staged_row_counts.items()
            ]
            results = job.run(batches, events, beam)
            _record_results(load, results)
            if eraser and any(result.has_tombstoned_ids for result in results):
                erased_rows = np.concatenate([result.erased_rows for result in results])
                eraser.erase_linked_events(
                    load, events, erased_rows, paths, lambda shard: _create_shard_path()
                )
            _remove_unlisted_shards(load, events)
        finally:
            _load_hashers.cache_clear()
    _count_events_by_day(load)
    load.staging_directory, load.staged_row_counts = "", {}
    load.write(events)
    has_urls = "refererURL" not in fields.personal_columns
    notes = _build_search_notes(results, logs.search_parameter) if has_urls else []
    return _finish_step(load, staging_uri, notes)


def _finish_step(load: LoadManifest, staging_uri: str, notes: list[str]) -> Report:
    storage.remove(staging_uri)
    event_count = sum(file.event_count for file in load.files.values())
    summary = format_count(event_count, "event") if event_count else "nothing new"
    return Report(summary, notes=notes, metrics={"events": event_count})


def _build_search_notes(results: list[_BatchResult], parameter: str) -> list[str]:
    search_count = sum(result.search_count for result in results)
    text_count = sum(result.search_text_count for result in results)
    if text_count >= _MIN_SEARCH_TEXT_FRACTION * search_count:
        return []
    return [
        f"searchText is empty in {1 - text_count / search_count:.0%} of the searches, whose "
        f"refererURL has no value for {parameter!r}; name the site's parameter in "
        "logs.search_parameter"
    ]


def _read_previous_result(load: LoadManifest, events: str) -> LoadManifest:
    """Return the output of an attempt that was interrupted while it deleted the staging."""
    with suppress(FileNotFoundError):
        if (previous := LoadManifest.read(events)).files.keys() == load.files.keys():
            return previous
    raise DataError(
        f"The staged events in {load.staging_directory} under paths.staging no longer exist; "
        "run the pipeline again from its first step."
    )


@lru_cache(maxsize=1)
def _load_hashers(hasher_spec: _HasherSpec) -> tuple[Key, DlpHasher | None]:
    """Cached per process, so that the secret is fetched once and no value goes to DLP twice."""
    key = Key.load(hasher_spec.key_uri)
    key.require_fingerprint(hasher_spec.fingerprint, "staging")
    return key, DlpHasher(key, hasher_spec.dlp_settings) if hasher_spec.dlp_settings else None


def _read_deidentified_batches(
    uri: str,
    hasher_spec: _HasherSpec,
    fields: FieldMapping,
    logs: LogSettings,
    privacy: PrivacySettings,
) -> Iterator[pa.RecordBatch]:
    key, dlp = _load_hashers(hasher_spec)
    for batch in read_staged_batches(uri):
        yield deidentification.deidentify_batch(
            batch, key, fields, logs.search_parameter, dlp, url_parameters=privacy.url_parameters
        )


def _write_shards(batch: pa.RecordBatch, events: str, eraser: LoadEraser | None) -> _BatchResult:
    shards, erased_chunks, has_tombstoned_ids = [], [np.empty(0, ID_ROW)], False
    erased_counts: Counter[str] = Counter()
    for day_events in map(_add_visitor_flags, split_by_day(batch)):
        if eraser:
            erased_rows, other_rows = eraser.match_batch(day_events)
            has_tombstoned_ids |= bool(len(erased_rows) or len(other_rows))
            erased_chunks.append(erased_rows)
            is_erased = np.zeros(len(day_events), bool)
            is_erased[erased_rows["row_index"]] = True
            erased_counts.update(count_rows_by_source(day_events, is_erased))
            day_events = filter_batch(day_events, ~is_erased)
        if len(day_events):
            shards.append(write_shard(day_events, events, _create_shard_path()))
    is_search = to_numpy(batch["searchId"].is_valid()) & to_numpy(batch["refererURL"].is_valid())
    has_text = is_search & to_numpy(batch["searchText"].is_valid())
    return _BatchResult(
        shards,
        erased_counts,
        np.concatenate(erased_chunks),
        has_tombstoned_ids,
        int(is_search.sum()),
        int(has_text.sum()),
    )


def _add_visitor_flags(day_events: pa.RecordBatch) -> pa.RecordBatch:
    """Add provisional flags. The loader recomputes them and rewrites the shards that differ."""
    columns = dict(zip(day_events.schema.names, day_events.columns, strict=True))
    flags = {name: pa.array(values) for name, values in compute_visitor_flags(day_events).items()}
    return pa.RecordBatch.from_pydict(columns | flags)


def _create_shard_path() -> str:
    return f"{_SHARD_DIRECTORY}/{uuid.uuid4().hex}.parquet"


def _record_results(load: LoadManifest, results: list[_BatchResult]) -> None:
    for result in results:
        load.shards += result.shards
        for source, count in result.erased_counts.items():
            load.files[source].erased_count += count


def _remove_unlisted_shards(load: LoadManifest, events: str) -> None:
    """Delete the orphans of retries and erasure, which a reader of the directory would count."""
    existing_paths = {
        f"{_SHARD_DIRECTORY}/{name}"
        for name in storage.list_directory(uris.join(events, _SHARD_DIRECTORY))
    }
    for path in existing_paths.difference(shard.path for shard in load.shards):
        storage.remove(uris.join(events, path))


def _count_events_by_day(load: LoadManifest) -> None:
    """Set `day_counts` of each file, and sort the shards.

    The shard order determines which file a duplicate event is attributed to.
    """
    files = load.files
    load.shards.sort(
        key=lambda shard: (
            shard.day,
            min(files[id_].name for id_ in shard.row_counts),
            shard.checksum,
        )
    )
    day_counts: dict[str, Counter[str]] = {source: Counter() for source in files}
    for shard in load.shards:
        for source, count in shard.row_counts.items():
            day_counts[source][shard.day] += count
    for source, file in files.items():
        file.day_counts = dict(day_counts[source])
        assert file.read_count == file.event_count + file.rejected_count + file.erased_count
