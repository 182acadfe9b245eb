"""Baseline JSON Lines to Parquet converters: python -m benchmarks.ingestion_peers METHOD LOGS OUT
"""

import base64
import hmac
import json
import sys
from typing import Any

import pyarrow as pa

from partrec.core.events import EVENT_FIELDS, PERSONAL_FIELDS

_KEY = bytes(range(32))
_SCHEMA = pa.schema(
    {
        name: pa.string() if pa.types.is_temporal(data_type) else data_type
        for name, data_type in EVENT_FIELDS.items()
    }
).set(list(EVENT_FIELDS).index("geoIp_status"), pa.field("geoIp_status", pa.int64()))


def convert_with_beam(pattern: str, output_directory: str, *options: str) -> None:
    """Flattens, hashes and writes. Does no validation, redaction or deduplication."""
    import apache_beam as beam

    with beam.Pipeline(argv=list(options)) as job:
        rows = job | beam.io.ReadFromText(pattern) | beam.Map(parse_row)
        rows | beam.io.WriteToParquet(f"{output_directory}/part", _SCHEMA, codec="snappy")


def parse_row(line: str) -> dict[str, Any]:
    row = dict.fromkeys(EVENT_FIELDS)
    _flatten_record(json.loads(line), "", row)
    for name in PERSONAL_FIELDS:
        if value := row[name]:
            row[name] = base64.b64encode(hmac.digest(_KEY, value.encode(), "sha256")).decode()
    return row


def _flatten_record(record: dict[str, Any], prefix: str, row: dict[str, Any]) -> None:
    for key, value in record.items():
        if isinstance(value, dict):
            _flatten_record(value, f"{prefix}{key}_", row)
        elif value != "":
            row[prefix + key] = value


def convert_with_duckdb(pattern: str, output_directory: str) -> None:
    """Only converts: no flattening, no hashing."""
    import duckdb

    duckdb.execute(
        "SET preserve_insertion_order = false; "
        f"COPY (FROM read_ndjson_auto('{pattern}')) TO '{output_directory}/all.parquet'"
    )


if __name__ == "__main__":
    from benchmarks import ingestion_peers  # Beam's workers cannot import __main__

    getattr(ingestion_peers, sys.argv[1])(*sys.argv[2:])
