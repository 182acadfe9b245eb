import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.core.tabular.table import open_table
from tests.workspaces import call_partrec


def run_prepare(directory, source, *options):
    return call_partrec("prepare", source, "out", "--group-by", "user", *options, cwd=directory)


def read_split(directory, split):
    return pq.read_table(directory / "out" / split).to_pylist()


@pytest.mark.parametrize(
    "values",
    [
        ["$9.50", "$10.00", "$1,120.00"],
        ["(120,00 €)", "9,50 €", "1.000,00 €"],
        ["9%", "10%", "100%"],
        [
            "Thu May 25 12:00:00 UTC 2023",
            "Fri May 26 12:00:00 UTC 2023",
            "Mon May 29 12:00:00 UTC 2023",
        ],
        [
            "2023-05-25 12:00:00.000000001",
            "2023-05-25 12:00:00.000000002",
            "2023-05-25 12:00:00.000000003",
        ],
    ],
)
def test_rows_are_ordered_by_value(tmp_path, values):
    rows = [f'u,"{values[index]}",{index}\n' for index in (2, 0, 1)]
    (tmp_path / "a.csv").write_text("user,value,rank\n" + "".join(rows))
    result = run_prepare(tmp_path, "a.csv", "--order-by", "value", "--last")
    assert not result.code, result.err
    assert pq.read_table(tmp_path / "out/test")["rank"].to_pylist() == [2]


@pytest.mark.parametrize("values", [["$9.50", "€10.00"], ["May 25 '23", "Jun 26 '23"]])
def test_text_that_would_sort_incorrectly_is_rejected(tmp_path, values):
    (tmp_path / "a.csv").write_text("user,value\n" + "".join(f"u,{value}\n" for value in values))
    assert "would sort incorrectly" in run_prepare(tmp_path, "a.csv", "--order-by", "value").err


def test_json_values_and_keys_are_unchanged(tmp_path):
    record = {
        "user": "u1",
        "order": "41",
        "code": "1E5",
        "Code": "true",
        "epoch": "1684000000.5",
        "it's": "NULL",
        "": 2**64 - 1,
        "nested": {"zip": "02134", "ZIP": 1.5, "items": [{"count": "7"}, None], "none": None},
    }
    empty = dict.fromkeys(record) | {"user": "u1"}
    (tmp_path / "a.jsonl").write_text(f"\ufeff{json.dumps(record)}\n{json.dumps(empty)}\n")
    assert not run_prepare(tmp_path, "a.jsonl", "--min-rows", 9).code
    assert read_split(tmp_path, "unqualified") == [record, empty]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5], [1.0, 2.5]),
        ([41, "A7"], ["41", "A7"]),
        ([True, 1], ["true", "1"]),
        ([10**25 + 1, 1], ["10000000000000000000000001", "1"]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([["a"], "bc"], ['["a"]', "bc"]),
        ([{}, {}], ["{}", "{}"]),
    ],
)
def test_late_json_value_of_another_type_is_preserved(tmp_path, values, expected):
    records = [{"a": values[0]}, *[{"padding": "x" * 120}] * 9000, {"a": values[1]}]
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1))
    with open_table(str(tmp_path / "a.json")) as table:
        assert table.row_count == len(records)
        assert table.read_columns(["a"])["a"].drop_null().to_pylist() == expected


def test_a_json_array_truncated_between_records_is_rejected(tmp_path):
    (tmp_path / "a.json").write_text('[{"user": 1},\n{"user": 2},\n')
    assert "line 3 is not valid JSON, or is truncated" in run_prepare(tmp_path, "a.json").err


def test_directory_partitions_are_columns(tmp_path):
    table = pa.table({"user": ["u", "v"], "year": [2022, 2023], "package": ["0805", None]})
    pq.write_to_dataset(table, tmp_path / "source", ["year", "package"])
    assert not run_prepare(tmp_path, "source").code
    assert read_split(tmp_path, "unqualified") == table.to_pylist()


@pytest.mark.parametrize("key", ["data", "result.rows"])
def test_the_records_key_is_named_and_applied(tmp_path, key):
    records = [{"user": "u", "lat": 40.4, "lon": -3.7}] * 6
    document = records
    for name in reversed(key.split(".")):
        document = {"count": 6, name: document}
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert f"set --records-key to {key}." in run_prepare(tmp_path, "a.json").err
    assert "no array under" in run_prepare(tmp_path, "a.json", "--records-key", "count").err
    assert not run_prepare(tmp_path, "a.json", "--records-key", key).code
    assert read_split(tmp_path, "train") == records[:5]
    assert "--records-key" in call_partrec("hotzones", "a.json", cwd=tmp_path).err
    assert not call_partrec("hotzones", "a.json", "--records-key", key, cwd=tmp_path).code


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("user,lat,lon\nMüller,1,2\n", "cp1252"),
        ('{"user": "Müller", "lat": 1, "lon": 2}', "utf-16"),
    ],
)
def test_the_encoding_option_is_named_and_applied(tmp_path, content, encoding):
    (tmp_path / "a.txt").write_text(content, encoding)
    assert "set --encoding" in run_prepare(tmp_path, "a.txt").err
    assert not run_prepare(tmp_path, "a.txt", "--encoding", encoding).code
    assert read_split(tmp_path, "unqualified") == [{"user": "Müller", "lat": 1, "lon": 2}]
    assert "set --encoding" in call_partrec("hotzones", "a.txt", cwd=tmp_path).err
    assert not call_partrec("hotzones", "a.txt", "--encoding", encoding, cwd=tmp_path).code


def test_query_preserves_large_sums_and_duplicate_names(tmp_path):
    query = f'SELECT 1 AS "user", sum({2**53 + 1}) AS total, 2 AS a, 3 AS a'
    assert not run_prepare(tmp_path, query).code
    assert list(read_split(tmp_path, "unqualified")[0].values()) == [1, 2**53 + 1, 2, 3]
    query = 'SELECT 1 AS "user", INTERVAL 1 DAY AS age'
    assert "'age' is an INTERVAL" in run_prepare(tmp_path, query, "--overwrite").err


def test_quoted_json_numbers_are_ordered_by_value_and_stay_text(tmp_path):
    records = [{"user": "u", "order": order} for order in ("9", "100", "", "10.5", None)]
    (tmp_path / "a.json").write_text(json.dumps(records))
    assert not run_prepare(tmp_path, "a.json", "--order-by", "order", "--last").code
    assert read_split(tmp_path, "test") == [records[1]]
