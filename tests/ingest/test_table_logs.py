import csv
import gzip
import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.ingest.logs import compression
from partrec.ingest.logs.formats.csv_log import MALFORMED_ROW, WRONG_CELL_COUNT
from partrec.ingest.logs.reader import NO_DATE
from partrec.ingest.logs.records import NOT_UTF8, TOO_LARGE
from tests.ingest.reading import read_log
from tests.workspaces import Workspace, encode_json_lines, make_events

RECORDS = make_events(12, tracking={"campaign": 'a "b",\nc', "isPaid": True, "rank": 3})
EXPECTED = read_log(encode_json_lines(RECORDS)).rows
NESTED = pa.Table.from_pylist(RECORDS)
FLAT = NESTED.flatten().flatten()


def write_csv(rows, **options):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def write_parquet(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def convert_values(rows, value_type, convert):
    return [{k: convert(v) if type(v) is value_type else v for k, v in r.items()} for r in rows]


ROWS = FLAT.to_pylist()
CSV = write_csv(ROWS)
FILES = {
    "csv": CSV,
    "tabs": write_csv(ROWS, delimiter="\t", lineterminator="\n"),
    "quoted": write_csv(ROWS, quoting=csv.QUOTE_ALL),
    "decimal commas": write_csv(
        convert_values(ROWS, float, lambda value: str(value).replace(".", ",")), delimiter=";"
    ),
    "title and empty rows": b"\xef\xbb\xbfWeb events\r\n\r\n" + CSV + b",,,\r\n\r\n",
    "concatenated": write_csv(ROWS[:5]) + b"\xef\xbb\xbf" + write_csv(ROWS[5:]),
    "pandas index": write_csv(
        [{"": index} | row | {"geoIp.status": 200.0} for index, row in enumerate(ROWS)]
    ),
    "database nulls": write_csv([row | {"geoIp.regionName": "\\N", "x": "NULL"} for row in ROWS]),
    "JSON cells": write_csv(convert_values(RECORDS, dict, json.dumps)),
    "compressed csv": gzip.compress(CSV),
    "nested parquet": write_parquet(NESTED, row_group_size=5),
    "flat parquet": write_parquet(FLAT),
    "compressed parquet": gzip.compress(write_parquet(FLAT)),
}


@pytest.mark.parametrize("name", FILES)
def test_a_table_gives_the_events_and_event_ids_of_the_json(name, monkeypatch):
    monkeypatch.setattr(compression, "BLOCK_BYTES", 333)
    result = read_log(FILES[name])
    assert (
        result.read_count,
        result.rejects,
        result.mistyped_counts,
        result.quarantine_reason,
    ) == (12, [], {}, "")
    assert result.rows == EXPECTED


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"2023-05-15,b", WRONG_CELL_COUNT),
        (b"2023-05-15,b,x,y", WRONG_CELL_COUNT),
        (b'2023-05-15,"b,x', MALFORMED_ROW),
        (b'2023-05-15,b,"2.5" disk"', MALFORMED_ROW),
        (b"2023-05-15,b,M\xfcnchen", NOT_UTF8),
        (b"soon,b,x", NO_DATE),
        (b"2023-05-15,b," + b"x" * (3 << 20), TOO_LARGE),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_only_the_invalid_row_is_rejected_with_its_line_number(row, reason):
    lines = [b"Title", b"date,sessionId,origin", b"2023-05-15,a,x", row, b"2023-05-15,c,x"]
    result = read_log(b"\n".join([*lines, b'2023-05-15,d,5"']))
    assert result.rejects == [(4, reason)]
    assert (result.get_column("sessionId"), result.get_column("sourceLine")) == (
        ["a", "c", "d"],
        [3, 5, 6],
    )


def test_two_stray_quotes_do_not_merge_the_rows_between_them():
    result = read_log(b'date,origin\n2023-05-15,"a\n2023-05-15,b\n2023-05-15,c"\n')
    assert (result.get_column("origin"), result.rejects) == (["b", 'c"'], [(2, MALFORMED_ROW)])


def test_a_truncated_last_cell_is_rejected():
    result = read_log(gzip.compress(b"date,origin\n2023-05-15,a\n2023-05-15,abcdef", 0)[:-11])
    assert (result.get_column("origin"), result.rejects) == (["a"], [(3, MALFORMED_ROW)])


def test_csv_columns_are_mapped_and_cells_stay_text():
    content = b"Created at;SKU;geoIp_countryCode\n25.05.2023 10:41:20;0805;NA\n"
    [row] = read_log(
        content, fields={"date": "created_at", "relatedComponent_componentId": "sku"}
    ).rows
    assert row["timestamp"] == datetime(2023, 5, 25, 10, 41, 20, tzinfo=UTC)
    assert (row["relatedComponent_componentId"], row["geoIp_countryCode"]) == ("0805", "NA")


INSTANT = datetime(2023, 5, 25, 10, 41, 20, 500_000, UTC)
LOCAL = datetime(2023, 5, 25, 12, 41, 20, 500_000)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"date": pa.array([INSTANT], pa.timestamp("ms", "Asia/Tokyo"))}, {}),
        ({"date": pa.array([LOCAL], pa.timestamp("ns"))}, {"version": "2.6"}),
        ({"date": pa.array([INSTANT])}, {"use_deprecated_int96_timestamps": True}),
        ({"date": [LOCAL.date()], "time": [LOCAL.time()]}, {}),
        ({"date": [LOCAL.date()], "time": [LOCAL - datetime(2023, 5, 25)]}, {}),
    ],
)
def test_typed_timestamps_are_read(columns, options):
    result = read_log(write_parquet(pa.table(columns), **options), time_zone="Europe/Madrid")
    assert result.get_column("timestamp") == [INSTANT]


def test_other_parquet_types_give_the_event_of_the_json():
    table = pa.table(
        {
            "date": [date(2023, 5, 25)] * 2,
            "time": [time(10, 41, 20), None],
            "sessionId": pa.array([b"a", None]),
            "origin": pa.array(["search", None]).dictionary_encode(),
            "user_userId": [Decimal(7), None],
            "geoIp_latitude": pa.array([48.14, float("nan")], pa.float32()),
            "device": pa.array([[("os", "Linux")], None], pa.map_(pa.string(), pa.string())),
            "relatedComponent": [[{"componentId": 5.0}], None],
            "tags": [["a", "b"], []],
            "empty": [None, None],
        }
    )
    first = {"time": "10:41:20", "sessionId": "a", "origin": "search", "user_userId": 7}
    first |= {"geoIp_latitude": 48.14, "device_os": "Linux", "relatedComponent_componentId": 5}
    records = [first | {"date": "2023-05-25", "tags": ["a", "b"]}, {"date": "2023-05-25"}]
    assert read_log(write_parquet(table)).rows == read_log(encode_json_lines(records)).rows


def test_a_truncated_parquet_file_is_quarantined():
    assert "Parquet is corrupt" in read_log(write_parquet(FLAT)[:-50]).quarantine_reason


def test_exports_load_and_a_csv_without_a_header_is_not_quoted(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.write_log("a.json", RECORDS)
    workspace.write_log("b.csv", CSV)
    workspace.write_log("date=2023-05-15/c.parquet", write_parquet(NESTED.drop(["date"])))
    workspace.write_log("d.csv", b"2023-05-15,jsmith\n")
    message = workspace.load_logs_expecting_error()
    assert "d.csv was quarantined: it has no header row" in message
    assert "jsmith" not in message
    assert workspace.count_rows() == 12
    assert workspace.run_query("SELECT sum(duplicate) AS n FROM files") == [{"n": 24}]


def test_the_output_of_partrec_query_loads(tmp_path):
    source, target = Workspace(tmp_path / "source"), Workspace(tmp_path / "target")
    source.write_log("a.json", RECORDS)
    source.load_logs()
    target.write_log("export.json", source.check_output("query", "FROM events", "--json").encode())
    target.load_logs()
    sql = "SELECT timestamp, searchText, relatedComponent_componentId FROM events ORDER BY 1"
    assert target.run_query(sql) == source.run_query(sql)
