"""Statistics and anomalies as the tensorflow-metadata messages that TFX's tools read."""

from collections.abc import Iterable
from math import sqrt

from tensorflow_metadata.proto.v0 import anomalies_pb2, schema_pb2, statistics_pb2

from .drift import Drift
from .schema import Violation, get_feature_type
from .statistics import Statistics

# New events are not yet split for training, but TFX requires a directory per split.
STATISTICS_FILE = "Split-all/FeatureStats.pb"
ANOMALIES_FILE = "Split-all/SchemaDiff.pb"

_Feature = statistics_pb2.FeatureNameStatistics
_TYPES = {
    schema_pb2.INT: _Feature.INT,
    schema_pb2.FLOAT: _Feature.FLOAT,
    schema_pb2.BYTES: _Feature.STRING,
}
_Info = anomalies_pb2.AnomalyInfo


def serialize_statistics(statistics: Statistics) -> bytes:
    message = statistics_pb2.DatasetFeatureStatisticsList()
    dataset = message.datasets.add(num_examples=statistics.row_count)
    for name, field in statistics.fields.items():
        feature = dataset.features.add(path={"step": [name]}, type=_TYPES[get_feature_type(name)])
        details = feature.string_stats if feature.type == _Feature.STRING else feature.num_stats
        common = details.common_stats
        common.num_non_missing = common.tot_num_values = field.present_count
        common.num_missing = statistics.row_count - field.present_count
        if field.present_count:
            common.min_num_values = common.max_num_values = common.avg_num_values = 1
        if numeric := field.numeric:
            details.min, details.max = numeric.minimum, numeric.maximum
            details.num_zeros = numeric.zero_count
            details.mean = numeric.total / field.present_count
            variance = numeric.total_of_squares / field.present_count - details.mean**2
            details.std_dev = sqrt(max(variance, 0))
        elif field.sketch:
            details.unique = field.distinct_count
            details.avg_length = field.total_length / field.present_count
            for rank, (value, count) in enumerate(field.top_counts.items()):
                details.top_values.add(value=value, frequency=count)
                details.rank_histogram.buckets.add(
                    low_rank=rank, high_rank=rank, label=value, sample_count=count
                )
    return message.SerializeToString()


def serialize_anomalies(
    schema: schema_pb2.Schema, violations: Iterable[tuple[str, Violation]], drifts: Iterable[Drift]
) -> bytes:
    """`violations` are paired with file names. Drifts below their threshold are recorded too."""
    message = anomalies_pb2.Anomalies(baseline=schema)
    message.anomaly_name_format = anomalies_pb2.Anomalies.SERIALIZED_PATH

    def add_anomaly(field: str, severity: int, anomaly_type: int, description: str) -> None:
        info = message.anomaly_info[field]
        info.path.step[:] = [field]
        info.severity = max(info.severity, severity)
        info.description = info.description or description
        info.reason.add(type=anomaly_type, description=description)

    for file_name, violation in violations:
        missing_type = _Info.FEATURE_TYPE_LOW_FRACTION_PRESENT
        anomaly_type = _Info.UNEXPECTED_DATA_TYPE if violation.is_mistyped else missing_type
        add_anomaly(violation.field, _Info.ERROR, anomaly_type, f"{file_name}: {violation}")
    for drift in drifts:
        message.drift_skew_info.add(path={"step": [drift.field]}).drift_measurements.add(
            type=anomalies_pb2.DriftSkewInfo.Measurement.L_INFTY,
            value=drift.distance,
            threshold=drift.threshold,
        )
        if drift.distance > drift.threshold:
            add_anomaly(drift.field, _Info.WARNING, _Info.COMPARATOR_L_INFTY_HIGH, str(drift))
    return message.SerializeToString()
