"""Summarizes the columns of a converted catalogue, independently of the order of its rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from ..core.digest import compute_digest
from ..core.events import COMPONENT_FIELDS
from ..core.tabular.sql import open_duckdb
from .columns import ID_COLUMN, list_extra_columns

# In the `parts` artifact, beside a catalogue whose `column_digests` the warehouse has recorded.
COLUMN_DIGESTS_FILE = "column_digests.json"


class CatalogueProfile(NamedTuple):
    column_digests: dict[str, str]  # of a column's type and its set of (id, value) pairs
    present_counts: dict[str, int]  # non-null values by column


class CatalogueProfiler:
    """Accumulates the profile of one or more tables that have the same schema."""

    def __init__(self, connection: DuckDBPyConnection) -> None:
        self._connection, self._schema = connection, pa.schema([])
        self._hashes: defaultdict[str, int] = defaultdict(int)
        self._present_counts: defaultdict[str, int] = defaultdict(int)

    def add_parts(self, parts: pa.Table) -> None:
        self._schema, names = parts.schema, parts.column_names
        # DuckDB would confuse names that differ only in letter case.
        aliases = [f"c{index}" for index in range(len(names))]
        id_alias = aliases[names.index(ID_COLUMN)]
        # DuckDB combines hashes with XOR. Without the outer hash, swapped values would cancel out.
        aggregates = ", ".join(f"bit_xor(hash(hash({id_alias}, {alias})))" for alias in aliases)
        relation = self._connection.from_arrow(parts.rename_columns(aliases))
        for name, value in zip(names, relation.aggregate(aggregates).fetchall()[0], strict=True):
            self._hashes[name] ^= value or 0
            self._present_counts[name] += len(parts) - parts[name].null_count

    def get_profile(self) -> CatalogueProfile:
        extra_columns = list_extra_columns(self._schema)
        digests = {
            name: compute_digest(str(data_type), name in extra_columns, self._hashes[name])
            for name, data_type in zip(self._schema.names, self._schema.types, strict=True)
        }
        return CatalogueProfile(digests, dict(self._present_counts))


def profile_catalogue(file: Path, names: Iterable[str] | None = None) -> CatalogueProfile:
    """Profile the columns in `names` (default: all) of a converted catalogue."""
    with open_duckdb() as connection:
        profiler = CatalogueProfiler(connection)
        for batch in pq.ParquetFile(file).iter_batches(columns=names and list(names)):
            profiler.add_parts(pa.Table.from_batches([batch]))
    return profiler.get_profile()


def compute_components_digest(column_digests: Mapping[str, str]) -> str:
    """Covers the ids and COMPONENT_FIELDS, which is all that training reads from a catalogue."""
    return compute_digest([column_digests[name] for name in COMPONENT_FIELDS])
