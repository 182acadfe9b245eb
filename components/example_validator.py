"""ExampleValidator: quarantines the files that violate the schema, and reports drift."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from ..core import storage, uris
from ..core.checksums import hash_bytes
from ..core.report import Report, format_count, format_list
from ..core.settings import Paths
from ..ingest.load_manifest import LoadManifest
from ..ingest.loading.file_tracking import compute_schema_digest
from ..ingest.validation.drift import measure_drift
from ..ingest.validation.schema import SCHEMA_FILE, Violation, find_violations, read_schema
from ..ingest.validation.statistics import Statistics, merge_statistics
from ..ingest.validation.tfmd_protos import ANOMALIES_FILE, serialize_anomalies
from ..warehouse.manifest import ManifestHeader
from ..warehouse.store import Warehouse


def example_validator(*, statistics: str, schema: str, anomalies: str, paths: Paths) -> Report:
    load = LoadManifest.read(statistics)
    warehouse = Warehouse(paths.warehouse)
    header = warehouse.read_header()
    extra_columns = [*header.extra_columns, *load.extra_columns]
    schema_uri = uris.join(schema, SCHEMA_FILE)
    expected_schema = read_schema(schema_uri, extra_columns)
    for feature in list(expected_schema.feature):
        if feature.name in header.extra_columns and feature.name not in load.extra_columns:
            expected_schema.feature.remove(feature)  # the settings no longer store it

    file_violations = []
    previous_keys = None
    for file in load.files.values():
        violations = [] if file.quarantine_reason else list(find_violations(expected_schema, file))
        file_violations += [(file.name, violation) for violation in violations]
        if violations:
            if previous_keys is None:
                previous_keys = _list_previous_keys(warehouse)
            file.schema_digest = compute_schema_digest(schema_uri)
            file.quarantine_reason = _build_quarantine_reason(
                violations, [key for key in file.unknown_fields if key not in previous_keys]
            )
        else:
            file.presence_counts = {}
    load.write(anomalies)

    baseline = merge_statistics(_read_baseline(warehouse, header) if load.files else [])
    drifts = list(measure_drift(expected_schema, baseline, Statistics.read(statistics)))
    serialized = serialize_anomalies(expected_schema, file_violations, drifts)
    storage.write_bytes(uris.join(anomalies, ANOMALIES_FILE), serialized)
    if not load.files:
        return Report("nothing new")

    files = list(load.files.values())
    quarantined_files = [file for file in files if file.quarantine_reason]
    notes = [f"drift: {drift}" for drift in drifts if drift.distance > drift.threshold]
    if mistyped_fields := sorted(
        {name for file in files if not file.quarantine_reason for name in file.mistyped_counts}
    ):
        notes.append(
            f"values of the wrong type were stored as null in {format_list(mistyped_fields)}"
        )
    return Report(
        f"{format_count(len(quarantined_files), 'file')} quarantined"
        if quarantined_files
        else "every file passed",
        notes=notes,
        problems=[
            f"{file.name} was quarantined: {file.quarantine_reason}." for file in quarantined_files
        ],
        metrics={
            "held": len(quarantined_files),
            **{f"drift_{drift.field}": drift.distance for drift in drifts},
        },
    )


def _list_previous_keys(warehouse: Warehouse) -> set[str]:
    """The keys that loaded logs have, and that were not stored."""
    files = warehouse.read_manifest().files.values()
    return {key for file in files if not file.quarantine_reason for key in file.unknown_fields}


def _read_baseline(warehouse: Warehouse, header: ManifestHeader) -> Iterator[Statistics]:
    """Omits missing and corrupt files, which the loader removes. Format 1 has no hashes."""
    for path in header.statistics_paths:
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            content = storage.read_bytes(warehouse.get_uri(path))
            if header.content_hashes.get(path) in (None, hash_bytes(content)):
                yield msgspec.json.decode(content, type=Statistics)


def _build_quarantine_reason(violations: list[Violation], new_keys: list[str]) -> str:
    """Describe `violations` and how to resolve them.

    A missing field together with `new_keys` suggests a renamed key, whose values would be lost if
    the violation were accepted.
    """
    absent_fields = [
        violation.field
        for violation in violations
        if not (violation.is_mistyped or violation.fraction)
    ]
    causes = [
        str(violation)
        for violation in violations
        if len(absent_fields) < 2 or violation.field not in absent_fields
    ]
    if len(absent_fields) > 1:
        causes.insert(0, f"it has no {format_list(absent_fields, 8)}")
    may_be_renamed = new_keys and not all(violation.is_mistyped for violation in violations)
    hint = f"if a key was renamed ({format_list(new_keys)}), list both names in logs.fields; else "
    return (
        f"{format_list(causes, 3)}; {hint if may_be_renamed else ''}upload a corrected file "
        "or, if that is intended, run `partrec schema --accept` and run again"
    )
