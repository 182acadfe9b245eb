"""Tables that are computed once for each day, and merged once for each calendar block."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import ClassVar

import pyarrow as pa

from ...core.concurrency import map_in_threads
from ...core.digest import compute_digest
from .aggregate_store import AggregateStore
from .event_source import EventSource
from .periods import Period, split_into_blocks

# Increment this when the same events and settings produce different aggregates.
AGGREGATES_VERSION = 1
THREAD_COUNT = 2  # peak memory grows with each thread
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)

DayTables = tuple[int, dict[str, pa.Table]]  # a day, and its table of each kind


def digest_settings(*settings: object) -> str:
    """Aggregates contain DuckDB's hashes, which may differ between its versions."""
    return compute_digest(AGGREGATES_VERSION, version("partrec"), version("duckdb"), settings)


def read_table(store: AggregateStore, name: str) -> pa.Table | None:
    content = store.read_file(name)
    return None if content is None else pa.ipc.open_stream(pa.py_buffer(content)).read_all()


def write_table(store: AggregateStore, name: str, table: pa.Table) -> None:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema, options=_WRITE_OPTIONS) as writer:
        writer.write_table(table.combine_chunks())
    store.write_file(name, stream.getvalue())


class DailyAggregates(ABC):
    """A subclass computes a table of each of its `kinds` from a day's events."""

    kinds: ClassVar[tuple[str, ...]]
    context_days: ClassVar[int] = 0  # a day's tables also depend on so many days on either side
    max_batch_events = 5_000_000  # for one engine

    def __init__(self, source: EventSource, *settings: object) -> None:
        self.source, self._store = source, source.store
        self._settings_digest = digest_settings(*settings)

    @abstractmethod
    def compute_days(self, days: Sequence[int]) -> Iterable[DayTables]:
        ...

    def merge_tables(self, kind: str, block: Period, tables: list[pa.Table]) -> pa.Table:
        """Merge the `tables` of the shorter blocks within `block`."""
        return pa.concat_tables(tables)

    def update_days(self, days: Iterable[int]) -> None:
        """Compute the missing tables of `days` in batches, which is faster than on demand."""
        missing_days = [
            day
            for day in days
            if self._store.has_events(block := Period(day, day))
            and any(self._format_name(kind, block) not in self._store.names for kind in self.kinds)
        ]
        batches = self.source.batch_days(missing_days, self.max_batch_events)
        for _ in map_in_threads(self._write_days, batches, THREAD_COUNT):
            pass

    def read_blocks(self, kind: str, period: Period) -> Iterator[pa.Table]:
        """Yield the tables of the fewest blocks that cover the events of `period`."""
        return self._read_all(kind, split_into_blocks(period))

    def read_days(self, kind: str, days: Iterable[int]) -> Iterator[pa.Table]:
        return self._read_all(kind, (Period(day, day) for day in days))

    def read_block(self, kind: str, block: Period) -> pa.Table:
        """Return the table of a `block` that has events. A missing or corrupt one is rebuilt."""
        name = self._format_name(kind, block)
        if (table := read_table(self._store, name)) is not None:
            return table
        if len(block.days) == 1:
            return self._write_days(block.days)[kind]
        children = split_into_blocks(block, len(block.days) - 1)
        table = self.merge_tables(kind, block, list(self._read_all(kind, children)))
        write_table(self._store, name, table)
        return table

    def _read_all(self, kind: str, blocks: Iterable[Period]) -> Iterator[pa.Table]:
        return (self.read_block(kind, block) for block in blocks if self._store.has_events(block))

    def _write_days(self, days: Sequence[int]) -> dict[str, pa.Table]:
        """Return the tables of the last of `days`."""
        for day, tables in self.compute_days(days):
            for kind, table in tables.items():
                write_table(self._store, self._format_name(kind, Period(day, day)), table)
        return tables

    def _format_name(self, kind: str, block: Period) -> str:
        inputs = block.expand(self.context_days)
        return self._store.format_name(kind, inputs, self._settings_digest)
