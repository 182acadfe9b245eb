import datetime as dt
import gzip
import json
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from partrec.core.tabular import csv_reader
from partrec.core.tabular.preprocessing import SPLITS
from partrec.core.tabular.table import spool_query_result
from partrec.transform import prepare, splitting
from tests.workspaces import call_partrec, make_events

ROWS = [("a", 10), ("b", 1), ("a", 9), ("c", 5), ("a", 100), ("c", 4), ("a", 2), ("c", 6)]
CSV = "user,step\n" + "".join(f"{user},{step}\n" for user, step in ROWS)
EXPECTED = {
    "train": [("a", 10), ("a", 100), ("c", 6)],
    "test": [("a", 9), ("c", 5), ("c", 4), ("a", 2)],
    "unqualified": [("b", 1)],
}
BY_STEP = ("--group-by", "user", "--order-by", "step", "--test-rows", 2)


@pytest.fixture
def run(tmp_path):
    def run_prepare(content, *options, name="table.csv"):
        if isinstance(content, pa.Table):
            pq.write_table(content, tmp_path / name, version="2.6")
        elif content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return call_partrec("prepare", name, "out", *options, cwd=tmp_path)

    return run_prepare


def read_splits(output_directory):
    directories = (
        output_directory / split for split in SPLITS if (output_directory / split).exists()
    )
    return {
        directory.name: [tuple(row.values()) for row in pq.read_table(directory).to_pylist()]
        for directory in directories
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CSV),
        ("t.csv", "\ufeffExport\r\n\r\n" + CSV.replace(",", ";").replace("\n", "\r\n") + ";\r\n"),
        ("t.csv", CSV.replace("user,step", "User,STEP").replace("\n", ",\n")),
        ("t.csv.gz", gzip.compress(CSV.encode())),
        ("t.jsonl", "".join(json.dumps({"user": w, "step": s}) + "\n" for w, s in ROWS)),
        ("t.json", json.dumps([{"user": w, "step": s} for w, s in ROWS], indent=1)),
        ("t.parquet", pa.table(dict(zip(["user", "step"], zip(*ROWS, strict=True), strict=True)))),
    ],
)
def test_every_table_format_gives_the_same_splits(run, tmp_path, name, content):
    result = run(content, *BY_STEP, name=name)
    assert "3 train, 4 test, 1 unqualified" in result.out, result.err
    assert read_splits(tmp_path / "out") == EXPECTED


def test_space_after_a_separator_is_stripped(run, tmp_path):
    run("step, user\n1, a\n", *BY_STEP)
    assert read_splits(tmp_path / "out") == {"unqualified": [(1, "a")]}


def test_zipped_table_is_read(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("table.txt", CSV)
    run(None, *BY_STEP, name="t.zip")
    assert read_splits(tmp_path / "out") == EXPECTED


def test_query_reads_files_or_the_warehouse(run, tmp_path, site):
    (tmp_path / "t.csv").write_text(CSV)
    run(None, *BY_STEP, name="SELECT * FROM 't.csv'")
    assert read_splits(tmp_path / "out") == EXPECTED
    site.write_log("a.json", make_events(11))
    site.load_logs()
    output = site.check_output("prepare", "FROM components", "out", "--group-by", "sessionId")
    assert "8 train, 2 test, 1 unqualified" in output
    assert "nothing" in site.run_command("prepare", "FROM nothing", "new", "--group-by", "a").err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--order-by", "step", "--last"), [("a", 100), ("c", 6)]),
        (("--order-by", "step", "--test-percent", 50, "--min-rows", 4), [("a", 9), ("a", 2)]),
        ((), [("a", 10), ("c", 5)]),
    ],
)
def test_split_options_select_the_test_rows(run, tmp_path, options, expected):
    run(CSV, "--group-by", "user", *options)
    assert read_splits(tmp_path / "out")["test"] == expected


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "", None]), st.sampled_from([1, 2, 3, None]))),
    st.integers(1, 4),
    st.integers(0, 3),
    st.booleans(),
)
def test_splits_agree_with_a_reference_implementation(rows, min_rows, test_rows, last):
    def get_sort_key(index):
        step, sign = rows[index][1], -1 if last else 1
        return step is None, sign * (step or 0), sign * index

    expected = []
    for index, (user, _) in enumerate(rows):
        group = sorted((n for n, row in enumerate(rows) if row[0] == user), key=get_sort_key)
        split = "test" if index in group[:test_rows] else "train"
        expected.append("unqualified" if len(group) < min_rows else split)
    schema = pa.schema({"user": pa.string(), "step": pa.int64()})
    source = pa.Table.from_pylist([{"user": w, "step": s} for w, s in rows], schema)
    with pytest.MonkeyPatch.context() as patch, spool_query_result(source.to_reader(3)) as table:
        patch.setattr(splitting, "SORT_BATCH_ROWS", 2)
        rule = splitting.SplitRule("user", "step", min_rows, test_rows, None, last)
        assert [SPLITS[split] for split in splitting.split_rows(table, rule)] == expected


def test_column_types_are_preserved(run, tmp_path):
    table = pa.table(
        {
            "user": pa.array(["x", "x"]).dictionary_encode(),
            "step": pa.array([1_000_000_002, 1_000_000_001], pa.timestamp("ns", "Europe/Madrid")),
            "price": [Decimal("1.10"), None],
            "small": pa.array([1, 2], pa.uint32()),
            "tags": [["a"], []],
            "note": ["", None],
            "nothing": [None, None],
        }
    )
    assert not run(table, "--group-by", "user", "--order-by", "step", name="t.parquet").code
    assert pq.read_table(tmp_path / "out/train").equals(table[:1])
    assert pq.read_table(tmp_path / "out/test").equals(table[1:])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["test", "train"]


def test_each_partition_value_gets_a_distinct_directory(run, tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "CHUNK_BYTES", 1)
    values = [
        "a/b",
        "..",
        ".",
        "_x",
        "",
        None,
        "(null)",
        "NULL",
        "a=b",
        "0805",
        "805",
        "é",
        "%2F",
        "/",
    ]
    values += ["x" * 300, "x" * 301, " ", "a\nb"]
    table = pa.table({"category": values * 2, "user": [1] * 2 * len(values)})
    run(
        table,
        "--group-by",
        "user",
        "--test-rows",
        0,
        "--partition-by",
        "category",
        name="t.parquet",
    )
    directories = list((tmp_path / "out/train").iterdir())
    actual = [pq.read_table(directory)["category"].to_pylist() for directory in directories]
    assert sorted(actual, key=repr) == sorted(([value] * 2 for value in values), key=repr)
    assert len(pq.read_table(tmp_path / "out/train")) == len(table)


def test_empty_bytes_get_a_partition_directory(run, tmp_path):
    table = pa.table({"category": [b"", b"\xff"], "user": [1, 1]})
    run(
        table,
        "--group-by",
        "user",
        "--test-rows",
        0,
        "--partition-by",
        "CATEGORY",
        name="t.parquet",
    )
    assert {path.name for path in (tmp_path / "out/train").iterdir()} == {"(empty)", "%FF"}


def test_directory_without_parquet_files_is_named_in_the_error(run, tmp_path):
    (tmp_path / "exports").mkdir()
    assert "exports holds no .parquet file" in run(None, *BY_STEP, name="exports").err


DAY = dt.date(2023, 5, 1)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["0805", "12"], ["0805", "12"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["1", "NA", " 3 "], [1, None, 3]),
        (["NA", "NA"], ["NA", "NA"]),
        (["NA", "7"], [None, 7]),
        (["1", "", "2.5"], [1.0, None, 2.5]),
        (["1", "2", "x"], ["1", "2", "x"]),
        (["1,5", "1.000,25"], [1.5, 1000.25]),
        (["1.500", "0.25"], [1.5, 0.25]),
        (["TRUE", "false"], [True, False]),
        (["2023-05-01", ""], [DAY, None]),
        (["01/05/2023", "25/05/2023"], [DAY, DAY.replace(day=25)]),
        (["5/1/2023", "5/25/2023"], [DAY, DAY.replace(day=25)]),
        (["1 May 2023 2:30 PM"], [dt.datetime(2023, 5, 1, 14, 30)]),
        (["2023-05-01T02:00:00+02:00"], [dt.datetime(2023, 5, 1, tzinfo=dt.UTC)]),
    ],
)
def test_csv_column_type_is_inferred_from_all_rows(run, tmp_path, monkeypatch, texts, values):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 64)  # a batch for each row or two
    content = "user;value;padding\n" + "".join(f"1.0;{text};{'p' * 28}\n" for text in texts)
    result = run(content, "--group-by", "user", "--min-rows", 9)
    assert not result.code, result.err
    rows = read_splits(tmp_path / "out")["unqualified"]
    assert [(row[0], row[1], type(row[1])) for row in rows] == [("1.0", v, type(v)) for v in values]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,step\na,01/05/2023\n", "day or the month first"),
        ("user;step\na;1.234\n", "thousands or decimals"),
        ("user,step\na,10\na,9\na,soon\n", "would sort incorrectly"),
        ("user,step\na,1/5/23\n", "four-digit year"),
        ("user,steps\na,1\n", "did you mean 'steps'"),
        ("user,step\na,1,2\n", "has 3"),
        ('{"user": "a", "step": [1]}', "single values"),
        ('{"user": "a", "step": 1}\n{"user', "cannot be read"),
        (b"PAR1 cut short", "cannot be read"),
        ("", "is empty"),
        (None, "no table at"),
    ],
)
def test_ambiguous_or_invalid_table_is_rejected_with_the_cause(run, tmp_path, content, message):
    result = run(content, *BY_STEP)
    assert result.code
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_date_order_option_resolves_ambiguous_dates(run, tmp_path):
    run("user,step\na,01/05/2023\n", *BY_STEP, "--date-order", "day_first")
    assert read_splits(tmp_path / "out") == {"unqualified": [("a", DAY)]}


def test_cleaning_options_drop_columns_and_nullify_empty_text(run, tmp_path):
    table = pa.table(
        {"user": [1] * 3, "rare": ["", None, "x"], "note": ["", "a", "b"], "Temp": [0] * 3}
    )
    options = "--drop", "temp*", "--max-missing-percent", 50, "--empty-to-null"
    result = run(table, "--group-by", "user", *options, name="t.parquet")
    assert "Dropped Temp: unwanted.\nDropped rare: 67% missing." in result.out
    assert read_splits(tmp_path / "out") == {"train": [(1, "a"), (1, "b")], "test": [(1, None)]}


def test_existing_splits_are_replaced_only_with_overwrite(run, tmp_path):
    run(CSV, *BY_STEP)
    assert "--overwrite" in run("user,step\nz,1\n", *BY_STEP).err
    assert run("user,step\nz,1,2\n", *BY_STEP, "--overwrite").code
    assert read_splits(tmp_path / "out") == EXPECTED
    run("user,step\nz,1\n", *BY_STEP, "--overwrite")
    assert read_splits(tmp_path / "out") == {"unqualified": [("z", 1)]}
