"""The attributes of each viewed item: from the catalogue, or else the latest ones in the logs."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..catalogue.columns import ID_COLUMN, NUMBER_COLUMN
from ..core.checksums import hash_file
from ..core.concurrency import map_in_threads
from ..core.tabular.dictionary_arrays import to_numpy
from ..core.tabular.sql import build_parquet_scan, open_duckdb
from .logged_attributes import find_latest_attributes
from .span_store import Span, SpanStore
from .vocabulary import Vocabulary


class FeatureSummary(NamedTuple):
    checksum: str
    unlisted_count: int  # of the items that the catalogue lacks


def sort_items(vocabulary: Vocabulary) -> np.ndarray:
    """The stable numbers of the items in use, in the order of their ids."""
    order = to_numpy(pc.sort_indices(vocabulary.ids)).astype(np.int64)
    return order[: len(order) - vocabulary.ids.null_count]


def write_item_features(
    items: Vocabulary,
    catalogue_path: str | None,
    store: SpanStore,
    spans: list[Span],
    output_path: str,
) -> FeatureSummary:
    """Write one row for each of `items`, which are sorted by id."""
    catalogue_rows = _find_catalogue_rows(items.ids, catalogue_path)
    is_unlisted = catalogue_rows < 0
    files = (store.open_file(span.file) for span in reversed(spans))
    logged = find_latest_attributes(items.hashes[is_unlisted], files)
    logged_rows = pa.array(is_unlisted.cumsum() - 1, mask=~is_unlisted)

    def gather_column(name: str) -> pa.Array | pa.ChunkedArray:
        values = logged[name].take(logged_rows)
        if catalogue_path is None:
            return values
        encoded_names = [] if name == NUMBER_COLUMN else [name]  # numbers are mostly distinct
        [column] = pq.ParquetFile(catalogue_path, read_dictionary=encoded_names).read([name])
        listed = column.take(pa.array(catalogue_rows, mask=is_unlisted))
        return pc.coalesce(listed.cast(values.type), values)

    columns = dict(zip(logged, map_in_threads(gather_column, logged), strict=True))
    pq.write_table(pa.table({ID_COLUMN: items.ids.cast(pa.string()), **columns}), output_path)
    return FeatureSummary(hash_file(output_path), int(is_unlisted.sum()))


def _find_catalogue_rows(ids: pa.Array, catalogue_path: str | None) -> np.ndarray:
    """The row of each of `ids` in the file, or -1."""
    rows = np.full(len(ids), -1)
    if catalogue_path:
        with open_duckdb() as connection:
            connection.register("viewed", pa.table({ID_COLUMN: ids, "item": np.arange(len(ids))}))
            scan = build_parquet_scan([catalogue_path], row_numbers=True)
            query = f"SELECT item, file_row_number FROM {scan} JOIN viewed USING ({ID_COLUMN})"
            matches = connection.execute(query).arrow()
        rows[matches["item"].to_numpy()] = matches["file_row_number"].to_numpy()
    return rows
