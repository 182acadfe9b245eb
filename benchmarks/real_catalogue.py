"""Builds a workspace on the real catalogue, for the benchmarks of alternatives, search and BOMs.

    python -m benchmarks.real_catalogue DIRECTORY --shared DIR [--parts N] [--events N]
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import Measurement, measure_partrec

SOURCE_PATH = "data/parts/jlcpcb_full.parquet"  # within the shared directory
CATALOGUE_FILE = "catalogue.parquet"
_SETTINGS = '[catalogue]\nextra_columns = ["stock"]\n'
_ARGUMENTS_FILE = "arguments.json"
_BATCH_SIZE = 250_000
# Packaging and finish suffixes, by which makers' numbers for one device differ.
_NUMBER_SUFFIXES = pa.array(["-TR", "-ND", "/T", "-E3", "#PBF", "-7-F", "LF", "-T1G", "-RL", "CT"])
_FIRST_DAY, DAY_COUNT, _VIEWS_PER_VISIT = date(2023, 5, 1), 7, 5
_FIRST_WEEK = range(DAY_COUNT)
_EVENTS_PER_VIEWED_PART, _RELATED_PART_COUNT = 20, 30


def build_workspace(
    directory: Path, shared: Path, part_count: int | None = None, event_count: int = 0
) -> Path:
    """Return `directory` after `partrec run`. It is reused if it was built with these arguments.

    `part_count` defaults to the whole catalogue. With `event_count`, there is a model too.
    """
    arguments_file, arguments = directory / _ARGUMENTS_FILE, json.dumps([part_count, event_count])
    if not arguments_file.exists() or arguments_file.read_text() != arguments:
        write_inputs(directory, shared, part_count, event_count)
        arguments_file.write_text(arguments)
    run_pipeline(directory)  # quick, unless an index has a new version
    return directory


def run_pipeline(directory: Path, *arguments: str) -> Measurement:
    return measure_partrec("run", *arguments, cwd=directory)


def write_inputs(
    directory: Path, shared: Path, part_count: int | None = None, event_count: int = 0
) -> None:
    """Write the settings, the catalogue and the logs of a new workspace."""
    if (directory / _ARGUMENTS_FILE).exists():
        shutil.rmtree(directory)
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise SystemExit(f"{directory} is neither empty nor a workspace of this benchmark.")
    (directory / _ARGUMENTS_FILE).write_text("null")
    (directory / "partrec.toml").write_text(_SETTINGS)
    measure_partrec("init", cwd=directory)
    source = pq.ParquetFile(shared / SOURCE_PATH)
    schema = source.schema_arrow
    with pq.ParquetWriter(directory / CATALOGUE_FILE, schema, compression="zstd") as writer:
        for batch in _resample_parts(source, part_count or source.metadata.num_rows):
            writer.write_table(batch)
    if event_count:
        write_logs(directory, event_count)


def write_logs(directory: Path, event_count: int, days: range = _FIRST_WEEK) -> None:
    """Synthetic visits, each of which views parts of one family with similar numbers.

    `event_count` is the total of DAY_COUNT days.
    """
    rng = np.random.default_rng(0)
    parts = pq.read_table(
        directory / CATALOGUE_FILE, columns=["componentId", "family", "componentNumber"]
    )
    viewed_count = min(len(parts), event_count // _EVENTS_PER_VIEWED_PART + 1)
    viewed = parts.take(rng.choice(len(parts), viewed_count, replace=False))
    ids = viewed.sort_by([("family", "ascending"), ("componentNumber", "ascending")])[0]
    view_count = event_count // DAY_COUNT
    visits = np.arange(view_count) // _VIEWS_PER_VISIT
    for day in days:
        starts = (rng.random(view_count) ** 2 * viewed_count).astype(int)[visits]
        rows = (starts + rng.integers(_RELATED_PART_COUNT, size=view_count)) % viewed_count
        visit_seconds = rng.integers(80_000, size=view_count)[visits]
        seconds = visit_seconds + np.arange(view_count) % _VIEWS_PER_VISIT * 47
        log_date = _FIRST_DAY + timedelta(day)
        events = (
            {
                "date": str(log_date),
                "time": f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}",
                "jsessionId": f"visit-{day}-{visit}",
                "relatedComponent": {"componentId": part_id},
            }
            for visit, second, part_id in zip(
                visits.tolist(), seconds.tolist(), ids.take(rows).to_pylist(), strict=True
            )
        )
        with (directory / "logs" / f"{log_date}.json").open("w") as file:
            file.writelines(f"{json.dumps(event)}\n" for event in events)


def withdraw_parts(path: Path) -> None:
    """Drop every hundredth part, so that every index and the row order change."""
    source, temp_path = pq.ParquetFile(path), path.with_suffix(".tmp")
    with pq.ParquetWriter(temp_path, source.schema_arrow, compression="zstd") as writer:
        for batch in source.iter_batches(_BATCH_SIZE):
            writer.write_batch(batch.filter(pa.array(np.arange(len(batch)) % 100 > 0)))
    temp_path.replace(path)


def _resample_parts(source: pq.ParquetFile, part_count: int) -> Iterator[pa.Table]:
    """Whole copies of `source`, and a random sample for the remainder of `part_count`."""
    rng, source_count = np.random.default_rng(0), source.metadata.num_rows
    for copy, start in enumerate(range(0, part_count, source_count)):
        keep_mask = rng.permutation(source_count) < part_count - start
        for batch in source.iter_batches(_BATCH_SIZE):
            table = pa.Table.from_batches([batch]).filter(keep_mask[: len(batch)])
            keep_mask = keep_mask[len(batch) :]
            yield _rename_parts(table, copy, rng) if copy else table


def _rename_parts(parts: pa.Table, copy: int, rng: np.random.Generator) -> pa.Table:
    """New ids, and suffixed part numbers. The first two copies use disjoint suffixes."""
    choices = 2 * rng.integers(len(_NUMBER_SUFFIXES) // 2, size=len(parts)) + copy % 2
    columns = {
        "componentId": (parts["componentId"], f"-{copy}"),
        "componentNumber": (parts["componentNumber"], _NUMBER_SUFFIXES.take(choices)),
    }
    for name, pieces in columns.items():
        values = pc.binary_join_element_wise(*pieces, "")
        parts = parts.set_column(parts.schema.get_field_index(name), name, values)
    return parts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shared", type=Path, required=True, help=f"Contains {SOURCE_PATH}.")
    parser.add_argument("--parts", type=int, help="Default: the 6.5 million of the catalogue.")
    parser.add_argument("--events", type=int, default=0, help="Synthetic views to train on.")
    options = parser.parse_args()
    build_workspace(options.directory, options.shared, options.parts, options.events)
