import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.core.errors import DataError, SettingsError
from partrec.core.tabular import writers
from partrec.core.tabular.readers import open_table_reader
from partrec.core.tabular.writers import TableLayout, TableOutput

FORMULAS = [
    *("=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "\u00a0=1", '"=1', "＝1+1"),
    *("-5V+cmd|' /c calc'!A0", '=HYPERLINK("http://example.com")', "+SUM(1)", "-1*A1"),
]
PLAIN_TEXTS = [
    *("-55", "+5V", "+3V3", "-", "-0.5", "-55°C~+125°C", "+/-1%", "0603", "007", "a=b", "#N/A"),
    *("R1, R2", "10k; +/-1%", "two\nlines", '3.5" jack', "4.7µF", "name@example.com"),
]


def write_column(path, texts, separator=","):
    layout = TableLayout(pa.schema({"a": pa.string(), "b": pa.string()}), separator=separator)
    TableOutput(str(path)).write_rows(layout, [[text, "x"] for text in texts])


def read_csv(path, separator=","):
    text = path.read_bytes().decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


def test_csv_escapes_formulas_and_changes_no_other_text(tmp_path):
    write_column(tmp_path / "out.csv", FORMULAS + PLAIN_TEXTS)
    cells = [row[0] for row in read_csv(tmp_path / "out.csv")[1:]]
    assert cells[len(FORMULAS) :] == PLAIN_TEXTS
    for cell, formula in zip(cells, FORMULAS, strict=False):
        assert cell.startswith("'") and cell.replace("'", "") == formula.replace("'", "")


@pytest.mark.parametrize(("written", "assumed"), [",;", ";,", ",\t"])
def test_csv_has_no_formula_when_opened_with_another_separator(tmp_path, written, assumed):
    write_column(tmp_path / "out.csv", ["a;=1+1", "a,=1+1", "a\t=1+1", "a\n=1+1"], written)
    cells = [cell for row in read_csv(tmp_path / "out.csv", assumed) for cell in row]
    assert not [cell for cell in cells if cell.startswith("=")]


def test_a_workbook_stores_every_text_unchanged_and_as_text(tmp_path):
    texts = [text for text in FORMULAS + PLAIN_TEXTS if "\r" not in text] + ["bell\x07"]
    write_column(tmp_path / "out.XLSX", texts)
    with (tmp_path / "out.XLSX").open("rb") as file:
        assert {cell.data_type for cell in openpyxl.load_workbook(file).active["A"]} == {"s"}
    with open_table_reader(str(tmp_path / "out.XLSX"), ["a"]) as reader:
        assert [row[0] for row in reader.read_text_rows()] == texts


def test_parquet_gets_distinct_names_and_keeps_the_title_rows(tmp_path):
    layout = TableLayout(pa.schema([(name, pa.string()) for name in ("a", "a", "")]), [["Title"]])
    TableOutput(str(tmp_path / "out.parquet")).write_rows(layout, [["=1", "2", "3"]])
    table = pq.read_table(tmp_path / "out.parquet")
    assert table.to_pylist() == [{"a": "=1", "a (column 2)": "2", "(column 3)": "3"}]
    assert json.loads(table.schema.metadata[b"title_rows"]) == [["Title"]]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_a_failure_keeps_the_previous_file(tmp_path, name):
    def generate_texts():
        yield ["first"]
        raise DataError("second")

    (tmp_path / name).write_text("previous")
    with pytest.raises(DataError, match="second"):
        TableOutput(str(tmp_path / name)).write_rows(
            TableLayout(pa.schema({"a": pa.string()})), generate_texts()
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_a_workbook_rejects_what_excel_would_truncate(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "MAX_ROWS", 3)
    for texts in (["x"] * 3, ["x" * 32_768]):
        with pytest.raises(DataError, match="write .csv"):
            write_column(tmp_path / "out.xlsx", texts)


def test_an_unknown_extension_a_directory_and_the_input_are_rejected(tmp_path):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "directory.csv").mkdir()
    for name, message in {
        "out.xls": ".csv, .xlsx, .parquet",
        "link.csv": "overwrite the input",
        "directory.csv": "is a directory",
    }.items():
        with pytest.raises(SettingsError, match=message):
            TableOutput(str(tmp_path / name), str(source))
