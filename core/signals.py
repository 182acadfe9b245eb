"""What visitors did besides their interactions: comparisons, searches and stated requirements.

Each table has the columns `visitor_index` and `split_index`, like the interactions. A row is in
the eval split if it is not earlier than the interactions that were held out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import feather
from xxhash import xxh3_64_hexdigest

from .digest import compute_digest

_COMMON_FIELDS = {"visitor_index": pa.int32(), "split_index": pa.int8()}
# One row for each part of a comparison. The rows of a comparison are consecutive.
COMPARISON_SCHEMA = pa.schema(
    {
        **_COMMON_FIELDS,
        "comparison_index": pa.int32(),
        "component_index": pa.int32(),
        # The split of the visitor's next download or order of the part, or NOT_CHOSEN.
        "choice_split_index": pa.int8(),
    }
)
# One row for each part that a visitor opened from a search.
SEARCH_SCHEMA = pa.schema(
    {
        **_COMMON_FIELDS,
        "query_hash": pa.int64(),  # keyed
        "position": pa.int32(),  # of the interaction, in the visitor's history
        "component_index": pa.int32(),
        "choice_split_index": pa.int8(),
    }
)
# A signed-in visitor's latest `application` fields in each split, by visitor and then by time.
REQUIREMENT_SCHEMA = pa.schema({**_COMMON_FIELDS, "application": pa.string()})  # a JSON object
NOT_CHOSEN = -1


@dataclass(frozen=True, eq=False)
class Signals:
    comparisons: pa.Table
    searches: pa.Table
    requirements: pa.Table

    @classmethod
    def create_empty(cls) -> "Signals":
        schemas = COMPARISON_SCHEMA, SEARCH_SCHEMA, REQUIREMENT_SCHEMA
        return cls(*(schema.empty_table() for schema in schemas))

    @classmethod
    def load(cls, directory: Path) -> "Signals":
        return cls(
            *(feather.read_table(directory / f"{name}.arrow") for name in cls.__annotations__)
        )

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for name, table in vars(self).items():
            feather.write_feather(table, directory / f"{name}.arrow", "uncompressed")

    def select_splits(self, split_indices: Sequence[int]) -> "Signals":
        """The rows in `split_indices`. A choice in another split becomes NOT_CHOSEN."""

        def select_rows(table: pa.Table) -> pa.Table:
            table = table.filter(pa.array(np.isin(table["split_index"].to_numpy(), split_indices)))
            if (index := table.schema.get_field_index("choice_split_index")) < 0:
                return table
            choices = table[index].to_numpy()
            choices = np.where(np.isin(choices, split_indices), choices, np.int8(NOT_CHOSEN))
            return table.set_column(index, table.field(index), pa.array(choices))

        return Signals(*map(select_rows, vars(self).values()))

    def select_visitors(self, mask: np.ndarray) -> "Signals":
        tables = vars(self).values()
        return Signals(*(t.filter(pa.array(mask[t["visitor_index"].to_numpy()])) for t in tables))

    def list_visitors(self, split_index: int) -> np.ndarray:
        """The visitor of each row that is in the split, or whose choice is."""
        return np.concatenate(
            [
                table["visitor_index"].to_numpy()[table[name].to_numpy() == split_index]
                for table in vars(self).values()
                for name in table.column_names
                if name.endswith("split_index")
            ]
        )

    def compute_checksum(self) -> str:
        """Hash the rows, independently of their splits."""
        applications = self.requirements["application"].combine_chunks().dictionary_encode()
        arrays = [applications.indices.to_numpy()]
        for table in vars(self).values():
            for name in table.column_names:
                if name == "choice_split_index":
                    arrays.append(table[name].to_numpy() != NOT_CHOSEN)
                elif name not in ("split_index", "application"):
                    arrays.append(table[name].to_numpy())
        checksums = [xxh3_64_hexdigest(array.tobytes()) for array in arrays]
        return compute_digest(checksums, applications.dictionary.to_pylist())
