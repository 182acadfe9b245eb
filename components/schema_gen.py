"""SchemaGen: infers the schema from the first logs; later runs use the file at paths.schema."""

from contextlib import suppress

from tensorflow_metadata.proto.v0 import schema_pb2

from ..core import storage, uris
from ..core.report import Report, format_count, format_list
from ..core.settings import Paths
from ..ingest.load_manifest import LoadManifest
from ..ingest.loading.file_tracking import read_schema_bytes
from ..ingest.validation.schema import (
    SCHEMA_FILE,
    find_violations,
    infer_schema,
    mark_unseen_features,
    read_schema,
    relax_schema,
    update_unseen_features,
    write_schema,
)
from ..ingest.validation.statistics import Statistics
from ..warehouse.manifest import LogFile
from ..warehouse.store import Warehouse


def schema_gen(*, statistics: str, schema: str, paths: Paths) -> Report:
    load = LoadManifest.read(statistics)
    output_uri = uris.join(schema, SCHEMA_FILE)
    readable_files = [
        file for file in load.files.values() if file.event_count and not file.quarantine_reason
    ]
    is_first_run = not storage.exists(paths.schema)
    if is_first_run:
        with suppress(FileExistsError):  # a concurrent run created the schema first
            return _create_schema(statistics, readable_files, output_uri, paths)
    header = Warehouse(paths.warehouse).read_header()
    expected_schema = read_schema(paths.schema, [*header.extra_columns, *load.extra_columns])
    summary = f"{format_count(len(expected_schema.feature), 'field')}, as before"
    has_new_settings = load.has_new_settings and readable_files and not is_first_run
    if has_new_settings and (
        updated_fields := update_unseen_features(
            expected_schema, _infer_relaxed_schema(statistics, readable_files)[0]
        )
    ):
        write_schema(expected_schema, paths.schema)
        summary = f"now also checks {format_list(updated_fields)}"
    # A byte-exact copy, so that a quarantined file records the digest of the schema that it was
    # validated against, even if the user edits paths.schema during the run.
    storage.write_bytes(output_uri, read_schema_bytes(paths.schema))
    return Report(summary)


def _create_schema(
    statistics: str, readable_files: list[LogFile], output_uri: str, paths: Paths
) -> Report:
    expected_schema, notes = _infer_relaxed_schema(statistics, readable_files)
    write_schema(expected_schema, output_uri)
    if not readable_files:
        return Report("no events to infer it from")
    storage.write_bytes(paths.schema, read_schema_bytes(output_uri), exclusive=True)
    field_count = format_count(len(expected_schema.feature), "field")
    return Report(f"inferred for {field_count}; review it with `partrec schema`", notes=notes[:3])


def _infer_relaxed_schema(
    statistics: str, readable_files: list[LogFile]
) -> tuple[schema_pb2.Schema, list[str]]:
    """Return a schema for `readable_files`, and a note for each constraint that was relaxed."""
    event_statistics = Statistics.read(statistics) if readable_files else Statistics()
    expected_schema = infer_schema(event_statistics, readable_files)
    mark_unseen_features(expected_schema, event_statistics)
    notes = {}
    # Without previous loads to compare with, a server that omits a field is not an error.
    for file in readable_files:
        for violation in find_violations(expected_schema, file):
            if not violation.is_mistyped:
                relax_schema(expected_schema, violation)
                notes[violation.field] = f"{file.name}: {violation}, which the schema now allows"
    return expected_schema, list(notes.values())
