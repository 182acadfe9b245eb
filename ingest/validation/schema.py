"""The user-editable tensorflow-metadata Schema of the logs: inference, validation and I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from ...core import storage
from ...core.byte_order_mark import strip_bom
from ...core.errors import SettingsError, suggest_name
from ...core.events import ADDED_FIELDS, EVENT_FIELDS, get_stored_type
from ...warehouse.manifest import LogFile
from .significance import is_significantly_below
from .statistics import EXEMPT_EVENTS_KEY, TOP_VALUES, Statistics

SCHEMA_FILE = "schema.pbtxt"

_DRIFT_THRESHOLD = 0.2
# Thresholds on the fraction of events that have a field.
_MIN_REQUIRED_FRACTION, _MIN_COMMON_FRACTION = 0.9, 0.2
_MISTYPED_TAG = "max_mistyped_fraction="
_UNSEEN_TAG = "not_seen_yet"
_DEFAULT_MAX_MISTYPED_FRACTION = 0.05
_SUPPORTED_PROTO_FIELDS = {"name", "type", "presence", "drift_comparator", "annotation"}
_HEADER = f"""\
# What partrec expects of each log. Edit it freely, or run `partrec schema --accept`.
#   presence {{ min_fraction }}   a file with the field in fewer of its events is quarantined
#   drift_comparator            a larger shift in a text field's values is reported
#   annotation {{ tag: "{_MISTYPED_TAG}0.5" }}
#                               allows more values of the wrong type, which are stored as null

"""


@dataclass(frozen=True)
class Violation:
    field: str
    is_mistyped: bool  # False if the field is missing
    fraction: float  # of events that have the field, or of its values that are mistyped

    def __str__(self) -> str:
        if self.is_mistyped:
            return f"{self.fraction:.0%} of {self.field} has the wrong type"
        return f"{self.field} is missing from {1 - self.fraction:.0%} of its events"


def get_feature_type(name: str) -> int:
    data_type = get_stored_type(name)
    if pa.types.is_floating(data_type):
        return schema_pb2.FLOAT
    return schema_pb2.INT if data_type in (pa.int64(), pa.bool_()) else schema_pb2.BYTES


def infer_schema(statistics: Statistics, files: Sequence[LogFile]) -> schema_pb2.Schema:
    """`statistics` are those of `files`."""
    schema, event_count = schema_pb2.Schema(), sum(map(_count_checked_events, files))
    for name, field in statistics.fields.items():
        feature = schema.feature.add(name=name, type=get_feature_type(name))
        # A site may well log each type of event to a file of its own.
        value_count = sum(_count_checked_values(file, name) for file in files)
        observed_fraction = 0 if name in ADDED_FIELDS else value_count / max(event_count, 1)
        feature.presence.min_fraction = round(_infer_min_fraction(observed_fraction), 2)
        if field.top_counts and field.distinct_count <= TOP_VALUES:
            feature.drift_comparator.infinity_norm.threshold = _DRIFT_THRESHOLD
    return schema


def _count_checked_events(file: LogFile) -> int:
    return file.event_count - file.presence_counts.get(EXEMPT_EVENTS_KEY, 0)


def _count_checked_values(file: LogFile, name: str) -> int:
    """Count the events of `file` that have the field `name` and are not exempt."""
    return file.presence_counts.get(name, 0) - file.presence_counts.get(EXEMPT_EVENTS_KEY + name, 0)


def _infer_min_fraction(observed_fraction: float) -> float:
    if observed_fraction >= _MIN_REQUIRED_FRACTION:
        return observed_fraction - 0.2
    # The presence of an optional field varies with traffic, so only a drop of 80% is a violation.
    return observed_fraction / 5 if observed_fraction >= _MIN_COMMON_FRACTION else 0


def find_violations(schema: schema_pb2.Schema, file: LogFile) -> Iterator[Violation]:
    """Yield the statistically significant violations of `schema` by the counts of `file`."""
    event_count = _count_checked_events(file)
    for feature in schema.feature:
        mistyped_count = file.mistyped_counts.get(feature.name, 0)
        value_count = file.presence_counts.get(feature.name, 0) + mistyped_count
        checked_count = _count_checked_values(file, feature.name) + mistyped_count
        if is_significantly_below(
            value_count - mistyped_count, value_count, 1 - get_max_mistyped_fraction(feature)
        ):
            yield Violation(feature.name, True, mistyped_count / value_count)
        elif is_significantly_below(checked_count, event_count, feature.presence.min_fraction):
            yield Violation(feature.name, False, checked_count / event_count)


def relax_schema(schema: schema_pb2.Schema, violation: Violation) -> None:
    """Relax `schema` in place so that it allows `violation`, with a margin."""
    feature = next(feature for feature in schema.feature if feature.name == violation.field)
    if violation.is_mistyped:
        max_fraction = min(1.0, round(violation.fraction + 0.1, 2))
        feature.annotation.tag[:] = [f"{_MISTYPED_TAG}{max_fraction}"]
    else:
        feature.presence.min_fraction = round(violation.fraction / 2, 2)


def get_max_mistyped_fraction(feature: schema_pb2.Feature) -> float:
    for tag in feature.annotation.tag:
        if tag.startswith(_MISTYPED_TAG):
            return float(tag.removeprefix(_MISTYPED_TAG))
    return _DEFAULT_MAX_MISTYPED_FRACTION


def write_schema(schema: schema_pb2.Schema, uri: str) -> None:
    storage.write_bytes(uri, (_HEADER + text_format.MessageToString(schema)).encode())


def read_schema(uri: str, extra_fields: list[str]) -> schema_pb2.Schema:
    """Raises SettingsError for invalid syntax, or a constraint that would never be checked."""
    try:
        schema = text_format.Parse(strip_bom(storage.read_bytes(uri)).decode(), schema_pb2.Schema())
        for feature in schema.feature:
            _validate_feature(feature, [*EVENT_FIELDS, *extra_fields])
    except (text_format.ParseError, ValueError) as error:
        raise SettingsError(
            f"{uri}: {error}; correct it, or delete it to infer a new schema."
        ) from None
    return schema


def _validate_feature(feature: schema_pb2.Feature, fields: list[str]) -> None:
    name = feature.name
    if name not in fields:
        raise ValueError(
            f"{name} is not a stored field (the closest name is {suggest_name(name, fields)})"
        )
    if feature.type != get_feature_type(name):
        type_name = schema_pb2.FeatureType.Name(get_feature_type(name))
        raise ValueError(f"{name} is always stored as {type_name}")
    if unsupported := {field.name for field, _ in feature.ListFields()} - _SUPPORTED_PROTO_FIELDS:
        raise ValueError(f"partrec cannot check the {min(unsupported)} of {name}")
    drift = feature.drift_comparator
    is_text = get_stored_type(name) == pa.string()
    if drift.ListFields() and not (is_text and drift.HasField("infinity_norm")):
        raise ValueError(f"drift_comparator of {name} requires a text field and infinity_norm")
    if not (
        0 <= feature.presence.min_fraction <= 1 and 0 <= get_max_mistyped_fraction(feature) <= 1
    ):
        raise ValueError(f"min_fraction and max_mistyped_fraction of {name} must be in [0, 1]")


def mark_unseen_features(schema: schema_pb2.Schema, statistics: Statistics) -> None:
    for feature in schema.feature:
        if not statistics.fields[feature.name].present_count:
            feature.annotation.tag.append(_UNSEEN_TAG)


def is_unseen(feature: schema_pb2.Feature) -> bool:
    """Whether the field was empty at inference, and the user has added no constraint since."""
    has_constraint = feature.presence.min_fraction or feature.HasField("drift_comparator")
    return feature.annotation.tag == [_UNSEEN_TAG] and not has_constraint


def update_unseen_features(schema: schema_pb2.Schema, inferred: schema_pb2.Schema) -> list[str]:
    """Copy from `inferred` the unseen features that now have values, and return their names."""
    seen_features = {
        feature.name: feature for feature in inferred.feature if not is_unseen(feature)
    }
    updated = [
        feature
        for feature in schema.feature
        if is_unseen(feature) and feature.name in seen_features
    ]
    for feature in updated:
        feature.CopyFrom(seen_features[feature.name])
    return [feature.name for feature in updated]
