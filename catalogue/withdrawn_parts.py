"""Keeps the parts that have left the catalogue, so that their alternatives can still be found."""

from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .columns import ID_COLUMN
from .part_files import BATCH_SIZE, conform_column, merge_schemas, write_parts

MAX_WITHDRAWN_PARTS = 5_000_000  # bounds the server's memory; the earliest withdrawals are dropped


class PartSelection(NamedTuple):
    file: Path
    mask: np.ndarray  # bool [rows of the file]


def select_unlisted_parts(
    files: Iterable[Path], catalogue_file: Path | None
) -> list[PartSelection]:
    """Select the rows of each of `files` whose ids `catalogue_file` lacks."""
    files = list(files)
    ids = [_read_ids(file) for file in files]
    listed_ids = _read_ids(catalogue_file) if catalogue_file else pa.array([], pa.large_string())
    # One call, because it builds a hash table of `listed_ids`.
    is_listed = pc.is_in(pa.chunked_array(ids, pa.large_string()), value_set=listed_ids)
    masks = np.split(~np.asarray(is_listed, bool), np.cumsum([len(each) for each in ids]))
    return [PartSelection(*pair) for pair in zip(files, masks, strict=False)]


def write_withdrawn_parts(file: IO[bytes], selections: list[PartSelection]) -> None:
    """Write the first MAX_WITHDRAWN_PARTS rows of `selections`, which are ordered latest first."""
    schema = reduce(merge_schemas, (pq.read_schema(selection.file) for selection in selections))
    write_parts(file, schema, _read_selected_parts(selections, schema))


def _read_selected_parts(selections: list[PartSelection], schema: pa.Schema) -> Iterator[pa.Table]:
    remaining_count = MAX_WITHDRAWN_PARTS
    for file, mask in selections:
        if not mask.any():
            continue
        for batch in pq.ParquetFile(file).iter_batches(BATCH_SIZE):
            parts = batch.filter(pa.array(mask[: len(batch)]))[:remaining_count]
            mask, remaining_count = mask[len(batch) :], remaining_count - len(parts)
            if len(parts):
                yield pa.table([conform_column(parts, field) for field in schema], schema=schema)


def _read_ids(file: Path) -> pa.Array:
    return pq.ParquetFile(file).read([ID_COLUMN])[0].cast(pa.large_string()).combine_chunks()
