"""ExampleGen: reads new and changed logs into the restricted staging directory."""

import json
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ..core import uris
from ..core.digest import compute_digest
from ..core.errors import DataError
from ..core.events import ADDED_FIELDS
from ..core.pseudonyms import Key
from ..core.report import Report, format_count, format_list
from ..core.settings import Paths
from ..ingest.load_manifest import FileCounters, LoadManifest
from ..ingest.loading.file_tracking import (
    compute_schema_digest,
    find_sources_to_rebuild,
    is_processed,
    list_other_versions,
)
from ..ingest.logs.discovery import LogSource, find_sources
from ..ingest.logs.field_mapping import UNKNOWN_FIELD_HINT, FieldMapping
from ..ingest.logs.file_groups import group_files
from ..ingest.logs.reader import LogReader, RawBatch
from ..ingest.logs.settings import LogSettings
from ..ingest.privacy.display_names import (
    list_file_id_candidates,
    redact_file_name,
    redact_server_name,
)
from ..ingest.privacy.redaction_policy import REDACTION_VERSION
from ..ingest.privacy.settings import PrivacySettings
from ..ingest.staging import write_staged_batch
from ..ingest.validation.quarantine import find_quarantine_reason
from ..warehouse.integrity import screen_files
from ..warehouse.manifest import LogFile
from ..warehouse.store import Warehouse, count_erased_ids
from .beam.job import BeamJob
from .beam.settings import BeamSettings

log = logging.getLogger(__name__)

_MAX_REMINDERS = 3


def example_gen(
    *, staged: str, paths: Paths, logs: LogSettings, privacy: PrivacySettings, beam: BeamSettings
) -> Report:
    fields = FieldMapping(logs, privacy)
    logs.load_time_zone()  # raises before any worker starts if the name is invalid
    key = Key.load(paths.key)
    warehouse = Warehouse(paths.warehouse)
    manifest = warehouse.read_manifest()
    if manifest.key_fingerprint:
        key.require_fingerprint(manifest.key_fingerprint, "warehouse")
    privacy_rules = privacy.keep, privacy.pseudonymize, privacy.url_parameters, REDACTION_VERSION
    config_hash = compute_digest(logs, *privacy_rules, *ADDED_FIELDS)
    sources = {
        compute_source_id(source, config_hash): source for source in find_sources(paths.logs)
    }
    logs_uri, has_logs = uris.strip_credentials(paths.logs), bool(sources or manifest.files)
    if not (has_logs or paths.catalogue):
        raise DataError(
            f"There are no logs in {logs_uri}; put JSON, CSV or Parquet logs there and run again. "
            "To serve search and alternatives without logs, add a catalogue."
        )

    schema_digest = compute_schema_digest(paths.schema)
    corrupt_paths = screen_files(warehouse, manifest)
    corrupt_sources = find_sources_to_rebuild(manifest, corrupt_paths)
    new_sources = {
        id_: source
        for id_, source in sources.items()
        if id_ in corrupt_sources or _needs_reading(manifest.files.get(id_), schema_digest)
    }
    quarantined_files = {
        id_: file
        for id_, file in manifest.files.items()
        if file.quarantine_reason and id_ not in new_sources
    }
    # `name` and `server` are set after reading, which finds the ids to redact from them.
    files = {
        id_: LogFile("", "", source.path_id, source.signature, config_hash)
        for id_, source in new_sources.items()
    }
    load = LoadManifest(
        key_fingerprint=key.fingerprint,
        files=files,
        withdrawn_sources=[id_ for id_ in quarantined_files if id_ not in sources],
        moved_sources=_find_moved_sources(manifest.files, sources, new_sources),
        corrupt_paths=sorted(corrupt_paths),
        has_new_settings=not any(
            file.config_hash == config_hash and not file.quarantine_reason
            for file in manifest.files.values()
        ),
        predecessors=list_other_versions(files, manifest),
        erased_id_count=count_erased_ids(manifest),
        staging_directory=uuid.uuid4().hex,
        extra_columns=fields.extra_columns,
        unlisted_columns=[
            *fields.personal_columns,
            *fields.extra_columns,
            "searchId",
            "refererURL",
            "recommendationId",
            "componentIds",
        ],
    )
    log.info("reading %s", format_count(len(new_sources), "file"))
    staging_uri = uris.join(paths.staging, load.staging_directory)
    job = BeamJob(
        partial(_read_logs, fields=fields, logs=logs),
        partial(_stage_batch, staging_uri=staging_uri),
    )
    counters_by_source: dict[str, list[FileCounters]] = defaultdict(list)
    for batch_counters, row_counts in job.run(group_files(new_sources), staged, beam):
        load.staged_row_counts |= row_counts
        load.add_counters(batch_counters)
        for id_, counters in batch_counters.items():
            counters_by_source[id_].append(counters)
    for id_, file in load.files.items():
        file.name, file.server = _redact_names(new_sources[id_].path, counters_by_source[id_], key)
        file.quarantine_reason = file.quarantine_reason or find_quarantine_reason(
            file, counters_by_source[id_], load.reject_lines.get(id_, {}), logs
        )
    load.write(staged)

    reminders = [
        f"{file.name} is still quarantined: {file.quarantine_reason}"
        for id_, file in quarantined_files.items()
        if id_ in sources
    ]
    if not has_logs:
        reminders.append(f"there are no logs in {logs_uri} yet")
    reported_fields = (
        file.unknown_fields for file in manifest.files.values() if file.config_hash == config_hash
    )
    report = _build_report(load, reminders, set().union(*reported_fields))
    if any(file.read_count for file in load.files.values()):
        matched_keys = (
            counters.matched_keys for group in counters_by_source.values() for counters in group
        )
        if unmatched := fields.find_unmatched_mappings(set().union(*matched_keys)):
            entries = [f"{name} = {json.dumps(logs.fields[name])}" for name in unmatched]
            report.notes.append(
                f"no key in these logs matches {format_list(entries, 50)}; check logs.fields"
            )
    return report


def compute_source_id(source: LogSource, config_hash: str) -> str:
    return compute_digest(source.path_id, source.signature, config_hash)


def _needs_reading(file: LogFile | None, schema_digest: str) -> bool:
    is_due = file is not None and 0 < file.reread_at <= time.time()
    return is_due or not is_processed(file, schema_digest)


def _redact_names(path: str, counters_list: list[FileCounters], key: Key) -> tuple[str, str]:
    """Return the redacted names of the file at `path` and of its server."""
    candidates = list_file_id_candidates(path)
    ids = {candidates[index] for counters in counters_list for index in counters.path_id_indices}
    return redact_file_name(path, key, ids), redact_server_name(path, key, ids)


def _find_moved_sources(
    loaded_files: dict[str, LogFile],
    sources: dict[str, LogSource],
    new_sources: dict[str, LogSource],
) -> list[str]:
    """Return the ids of `loaded_files` that no longer exist but match a new file's signature."""
    signatures = {source.signature for source in new_sources.values()}
    existing_versions = {
        (source.path_id, source.signature)
        for source in sources.values()
        if source.signature in signatures
    }
    return [
        id_
        for id_, file in loaded_files.items()
        if file.signature in signatures and (file.path_id, file.signature) not in existing_versions
    ]


def _read_logs(
    sources: dict[str, LogSource], fields: FieldMapping, logs: LogSettings
) -> Iterator[RawBatch]:
    return LogReader(sources, fields, logs).read_batches()


def _stage_batch(
    batch: RawBatch, staging_uri: str
) -> tuple[dict[str, FileCounters], dict[str, int]]:
    row_counts = {}
    if batch.events is not None:
        name = uuid.uuid4().hex
        row_counts[name] = len(batch.events)
        write_staged_batch(batch.events, uris.join(staging_uri, name))
    return batch.counters, row_counts


def _build_report(load: LoadManifest, reminders: list[str], reported_fields: set[str]) -> Report:
    """Omits the unknown fields in `reported_fields`, so that only new ones are listed."""
    files = load.files.values()
    read_count = sum(file.read_count for file in files)
    rejected_count = sum(file.rejected_count for file in files)
    notes = reminders[:_MAX_REMINDERS]
    if len(reminders) > _MAX_REMINDERS:
        notes.append("`partrec schema` lists every quarantined file")
    if rejected_count:
        file_names = format_list(sorted(file.name for file in files if file.rejected_count), 3)
        notes.append(
            f"{format_count(rejected_count, 'record')} rejected in {file_names}: "
            'partrec query "FROM rejects"'
        )
    unknown_fields = {name for file in files for name in file.unknown_fields}
    if new_fields := sorted(unknown_fields - reported_fields):
        notes.append(
            f"not stored until named in {UNKNOWN_FIELD_HINT}: {format_list(new_fields, 50)}"
        )
    truncated_files = [load.files[source] for source in load.truncated_sources]
    summary = f"{format_count(read_count, 'record')} from {format_count(len(files), 'file')}"
    return Report(
        summary if files else "no new logs",
        notes=notes,
        problems=[
            f"{file.name} is truncated, so only its first "
            f"{format_count(file.read_count - 1, 'record')} could be read; upload it again."
            for file in truncated_files
            if not file.quarantine_reason
        ],
        metrics={"files": len(files), "read": read_count, "rejected": rejected_count},
    )
