"""Drift: a change in a field's value distribution. It is reported, but quarantines nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensorflow_metadata.proto.v0 import schema_pb2

from .significance import compute_sampling_margin
from .statistics import Statistics


@dataclass(frozen=True)
class Drift:
    """The value whose relative frequency changed most, which gives the L-infinity distance."""

    field: str
    value: str
    baseline_fraction: float
    current_fraction: float
    threshold: float  # the schema's threshold plus the sampling margin

    @property
    def distance(self) -> float:
        return abs(self.current_fraction - self.baseline_fraction)

    def __str__(self) -> str:
        return (
            f"{self.field} = {self.value[:40]!r} went from {self.baseline_fraction:.0%} "
            f"to {self.current_fraction:.0%}"
        )


def measure_drift(
    schema: schema_pb2.Schema, baseline: Statistics, current: Statistics
) -> Iterator[Drift]:
    """Yield the drift of each feature with a drift_comparator and values in both statistics."""
    for feature in schema.feature:
        old, new = baseline.fields.get(feature.name), current.fields.get(feature.name)
        if not (old and old.top_counts and new and new.top_counts):
            continue
        if not feature.HasField("drift_comparator"):
            continue
        threshold = feature.drift_comparator.infinity_norm.threshold
        threshold += compute_sampling_margin(old.present_count, new.present_count)
        drifts = (
            Drift(
                feature.name,
                value,
                old.top_counts.get(value, 0) / old.present_count,
                new.top_counts.get(value, 0) / new.present_count,
                threshold,
            )
            for value in sorted({*old.top_counts, *new.top_counts})
        )
        yield max(drifts, key=lambda drift: drift.distance)
