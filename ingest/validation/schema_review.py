"""`partrec schema`: lists the constraints, and relaxes them for quarantined files."""

import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2

from ...core import storage
from ...core.errors import DataError
from ...core.events import get_stored_type
from ...core.settings import Paths
from ...warehouse.store import Warehouse
from .schema import (
    find_violations,
    get_max_mistyped_fraction,
    is_unseen,
    read_schema,
    relax_schema,
    write_schema,
)

_TYPE_NAMES = {pa.string(): "text", pa.bool_(): "boolean", pa.int64(): "integer"}


class SchemaReview:
    def __init__(self, paths: Paths) -> None:
        manifest = Warehouse(paths.warehouse).read_manifest()
        files = manifest.files.values()
        self.quarantined_files = [file for file in files if file.quarantine_reason]
        self.unknown_fields = sorted({name for file in files for name in file.unknown_fields})
        self._uri = paths.schema
        if storage.exists(paths.schema):
            self._schema = read_schema(paths.schema, manifest.extra_columns)
        elif self.quarantined_files:
            self._schema = schema_pb2.Schema()
        else:
            raise DataError("There is no schema yet; `partrec run` infers one from the first logs.")

    def list_constraints(self) -> list[tuple[str, ...]]:
        """Return (name, type, min presence, max mistyped, drift threshold) per seen field."""
        return [
            _format_feature(feature) for feature in self._schema.feature if not is_unseen(feature)
        ]

    def list_unseen_fields(self) -> list[str]:
        return [feature.name for feature in self._schema.feature if is_unseen(feature)]

    def accept_violations(self) -> list[str]:
        """Relax the schema until the files that it quarantined pass. Return the changes."""
        changes = []
        for file in self.quarantined_files:
            while file.schema_digest and (
                violation := next(find_violations(self._schema, file), None)
            ):
                relax_schema(self._schema, violation)
                changes.append(f"in {file.name}, {violation}")
        if changes:
            write_schema(self._schema, self._uri)
        return changes


def _format_feature(feature: schema_pb2.Feature) -> tuple[str, ...]:
    min_fraction, drift_threshold = (
        feature.presence.min_fraction,
        feature.drift_comparator.infinity_norm.threshold,
    )
    return (
        feature.name,
        _get_type_name(feature.name),
        f">= {min_fraction:.0%}" if min_fraction else "",
        f"<= {get_max_mistyped_fraction(feature):.0%}",
        f"{drift_threshold:.2f}" if drift_threshold else "",
    )


def _get_type_name(field: str) -> str:
    """Return the warehouse type, because the schema's types lack dates and booleans."""
    data_type = get_stored_type(field)
    return field if pa.types.is_temporal(data_type) else _TYPE_NAMES.get(data_type, "number")
