"""Writes synthetic logs and a catalogue. Equal arguments produce identical bytes."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from isal import igzip

from ..core import storage
from ..core.errors import SettingsError
from .impressions import ImpressionSimulator, SimulatedModel
from .logs import LogWriter, list_busiest_users
from .parts import PartGenerator
from .visits import MAX_SESSIONS_PER_DAY, VisitorModel

FIRST_DAY = date(2023, 5, 1)
NOTICE_FILE = "SYNTHETIC.txt"
[BUSIEST_USER] = list_busiest_users(1)

_NOTICE = """\
These logs and this catalogue are synthetic, made by partrec's sample generator.
No visitor is real. Part numbers, ratings and qualifications are invented, also where
they stand beside a real maker's name, so do not choose parts by them.
"""
_TRAFFIC_BY_WEEKDAY = (10, 11, 11, 10, 8, 3, 3)
_EVENT_BATCH_SIZE = 500_000
_PART_BATCH_SIZE = 250_000
_THREAD_COUNT = 2
_FIRST_RECALL, _SECOND_RECALL = 0.5, 0.6  # of the two simulated models


def generate(
    output_directory: Path,
    *,
    parts: int = 5_000,
    events: int = 40_000,
    days: int = 14,
    servers: int = 3,
    seed: int = 0,
    only_days: Iterable[int] | None = None,
    catalogue: Literal["csv", "parquet"] | None = "csv",
    gzip: bool = False,
    impressions: bool = False,
) -> list[Path]:
    """Write `logs/<server>/<date>.json` and the catalogue under `output_directory`.

    Return the paths of the logs.

    The first `days` days have exactly `events` events. `only_days` selects the days to write,
    counted from 0, and may go past `days`: traffic continues at the same rate. A day's files
    are the same whichever other days are written. `catalogue=None` writes only logs.

    `impressions` adds those to the `events`, and a `recommendationId` to the clicks on them. A
    better model serves from the middle of the first `days` days.
    """
    if min(parts, days, servers) < 1 or min(events, seed) < 0:
        raise SettingsError(
            f"A sample needs at least one part, day and server ({parts=}, {days=}, {servers=}), "
            f"and non-negative events and seed ({events=}, {seed=})."
        )
    site = _SiteGenerator(parts, events, days, servers, seed)
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / NOTICE_FILE).write_text(_NOTICE)
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        catalogue_future = catalogue and executor.submit(
            site.write_catalogue, output_directory / f"catalogue.{catalogue}"
        )
        paths_by_day = executor.map(
            lambda day: site.write_day(output_directory / "logs", day, gzip, impressions),
            range(days) if only_days is None else only_days,
        )
        logs = [path for paths in paths_by_day for path in paths]
        if catalogue_future:
            catalogue_future.result()
    return logs


class _SiteGenerator:
    def __init__(self, parts: int, events: int, days: int, servers: int, seed: int) -> None:
        self._event_count, self._day_count, self._server_count, self._seed = (
            events,
            days,
            servers,
            seed,
        )
        self._parts = PartGenerator(parts, seed)
        self._visitor_model = VisitorModel(self._parts, members=events // 100 + 1, seed=seed)
        self._log_writer = LogWriter(self._parts, self._visitor_model, seed)

    def write_catalogue(self, path: Path) -> None:
        parts = self._parts
        schema = parts.build_catalogue(parts.get_indices_by_id(0, 1)).schema
        table_writer = pq.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter
        with storage.open_writer(str(path)) as file, table_writer(file, schema) as writer:
            for start in range(0, parts.count, _PART_BATCH_SIZE):
                stop = min(start + _PART_BATCH_SIZE, parts.count)
                writer.write_table(parts.build_catalogue(parts.get_indices_by_id(start, stop)))

    def write_day(self, logs: Path, day: int, gzip: bool, impressions: bool) -> list[Path]:
        rng = np.random.default_rng([self._seed, 2, day])
        log_date = FIRST_DAY + timedelta(days=day)
        name = f"{log_date}.json.gz" if gzip else f"{log_date}.json"
        paths = [logs / f"web-{server + 1:02}" / name for server in range(self._server_count)]
        events = self._count_events_before(day + 1) - self._count_events_before(day)
        simulator = self._create_simulator(day) if impressions else None
        with ExitStack() as stack:
            files: list[Any] = [stack.enter_context(storage.open_writer(str(p))) for p in paths]
            if gzip:
                files = [stack.enter_context(igzip.IGzipFile("", "wb", 1, f, 0)) for f in files]
            for start in range(0, events, _EVENT_BATCH_SIZE):
                count = min(_EVENT_BATCH_SIZE, events - start)
                visits = self._visitor_model.simulate_visits(
                    day, count, day * MAX_SESSIONS_PER_DAY + start, rng
                )
                for server, lines in self._log_writer.format_lines(
                    visits, log_date, self._server_count, rng, simulator
                ):
                    files[server].write(lines)
        return paths

    def _create_simulator(self, day: int) -> ImpressionSimulator:
        upgrade_day = self._day_count // 2
        first_day, recall = (
            (0, _FIRST_RECALL) if day < upgrade_day else (upgrade_day, _SECOND_RECALL)
        )
        model = SimulatedModel(FIRST_DAY + timedelta(first_day - 1), recall)
        return ImpressionSimulator(self._parts, model, self._seed)

    def _count_events_before(self, day: int) -> int:
        def sum_traffic(days: int) -> int:
            return days // 7 * sum(_TRAFFIC_BY_WEEKDAY) + sum(_TRAFFIC_BY_WEEKDAY[: days % 7])

        return self._event_count * sum_traffic(day) // sum_traffic(self._day_count)
