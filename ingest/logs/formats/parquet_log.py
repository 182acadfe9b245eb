"""The Parquet log format. A record's line number is its row number."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..compression import UnreadableLogError, spool_blocks
from ..field_mapping import FieldMapping, normalize_key
from ..record_decoder import RecordDecoder
from ..records import RecordBlock
from .table_records import build_records, encode_column

PARQUET_MAGIC = b"PAR1"
_BATCH_ROWS = 4096
_PARTITION_DIRECTORY = re.compile(r"/([\w.]+)=(?!__HIVE_DEFAULT_PARTITION__)([^/]+)(?=/)")


def find_partition_values(uri: str, fields: FieldMapping) -> dict[str, str]:
    """Return the fields in the Hive partition directories of `uri`, such as date=2023-05-25/."""
    pairs = _PARTITION_DIRECTORY.findall(uri)
    return {key: unquote(value) for key, value in pairs if fields.get_column(normalize_key(key))}


def read_parquet_records(
    blocks: Iterable[bytes], partition_values: dict[str, str], decoder: RecordDecoder
) -> Iterator[RecordBlock]:
    with spool_blocks(blocks) as spool:
        try:
            file = pq.ParquetFile(spool, buffer_size=1 << 20, coerce_int96_timestamp_unit="us")
            # Spark's INT96 timestamps are in UTC, but Arrow reads them without a time zone.
            utc_columns = {column.path for column in file.schema if column.physical_type == "INT96"}
            next_line = 1
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                columns = [
                    (
                        name,
                        column.cast(pa.timestamp("us", "UTC")) if name in utc_columns else column,
                    )
                    for name, column in zip(batch.schema.names, batch.columns, strict=True)
                ]
                columns += [
                    (name, pa.repeat(value, len(batch))) for name, value in partition_values.items()
                ]
                encoded = ((name, encode_column(column)) for name, column in columns)
                yield build_records(encoded, next_line + np.arange(len(batch)), decoder)
                next_line += len(batch)
        except (pa.ArrowException, OSError, UnicodeError):  # their messages may quote values
            raise UnreadableLogError(
                "its Parquet is corrupt, truncated or encrypted; export it again"
            ) from None
