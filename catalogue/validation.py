"""Compares a new catalogue with the previous one, to catch a truncated or broken export."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .columns import ID_COLUMN, OPTIONAL_COLUMNS, list_extra_columns
from .profile import CatalogueProfile

_MAX_WITHDRAWN_FRACTION = 0.1
# In a small catalogue, this many withdrawals are accepted even if they exceed the fraction.
_TOLERATED_ITEM_COUNT = 5
_MAX_PRESENCE_DROP = 0.2


@dataclass(frozen=True)
class ProfiledCatalogue:
    """A converted catalogue in a local file."""

    file: Path
    profile: CatalogueProfile

    @property
    def part_count(self) -> int:
        return self.profile.present_counts[ID_COLUMN]

    def get_present_fraction(self, name: str) -> float:
        return self.profile.present_counts.get(name, 0) / self.part_count


def find_withdrawal_anomalies(retained_mask: np.ndarray) -> list[str]:
    """`retained_mask` marks the rows of the previous catalogue whose ids the new one lists."""
    previous_count = len(retained_mask)
    withdrawn_count = previous_count - int(retained_mask.sum())
    description = f"{withdrawn_count:,} of the previous {previous_count:,} parts are missing"
    tolerated_count = min(_TOLERATED_ITEM_COUNT, (previous_count - 1) // 2)
    if withdrawn_count > max(_MAX_WITHDRAWN_FRACTION * previous_count, tolerated_count):
        return [description]
    # A truncated export loses the end of the file, however small a fraction that is.
    if (tail_count := int(retained_mask[::-1].argmax())) > _TOLERATED_ITEM_COUNT:
        return [f"{description}, including the last {tail_count:,} rows, which suggests truncation"]
    return []


def find_column_anomalies(previous: ProfiledCatalogue, new: ProfiledCatalogue) -> list[str]:
    """Describe each column that lost its values or its type."""
    previous_schema, new_schema = pq.read_schema(previous.file), pq.read_schema(new.file)
    # An extra column is absent only if the settings no longer list it.
    dropped_names = {*list_extra_columns(previous_schema)} - {*OPTIONAL_COLUMNS, *new_schema.names}
    text_names = {field.name for field in new_schema if field.type == pa.string()}
    anomalies = []
    for field in previous_schema:
        name = field.name
        previous_fraction, fraction = (each.get_present_fraction(name) for each in (previous, new))
        if name in dropped_names or not previous_fraction:
            continue
        lost_count = (previous_fraction - fraction) * new.part_count
        has_dropped = fraction < max(previous_fraction - _MAX_PRESENCE_DROP, previous_fraction / 5)
        if has_dropped and (lost_count > _TOLERATED_ITEM_COUNT or not fraction):
            anomalies.append(
                f"{name} has a value for {fraction:.0%} of parts, against {previous_fraction:.0%}"
            )
        elif field.type == pa.float64() and name in text_names:
            anomalies.append(f"{name} changed from numbers to text")
    return anomalies
