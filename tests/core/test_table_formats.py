import csv
import datetime as dt
import gzip
import io
import random
import zipfile

import openpyxl
import pyarrow.parquet as pq
import pytest

from partrec.catalogue.reader import convert_catalogue
from partrec.catalogue.settings import CatalogueSettings
from partrec.core.errors import DataError, SettingsError
from partrec.core.tabular import csv_reader, table_files, workbook_reader
from partrec.core.tabular.readers import RowError, open_table_reader
from partrec.core.tabular.table import open_table
from partrec.pipeline.config.settings import load_settings

TEXT = "componentId,maker,style\r\nP0,Müller,10µF ±10%\r\n"
PART = {"componentId": "P0", "maker": "Müller", "style": "10µF ±10%"}


def read_rows(path, expected=("id",)):
    with open_table_reader(str(path), expected) as sheet:
        batches = sheet.read_batches(range(len(sheet.headers)))
        return [
            list(row)
            for batch in batches
            for row in zip(*(column.to_pylist() for column in batch), strict=True)
        ]


def read_parts(path, **settings):
    output = path.with_name("output.parquet")
    convert_catalogue(str(path), str(output), CatalogueSettings(**settings))
    rows = pq.read_table(output).to_pylist()
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def create_workbook(**worksheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in worksheets.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    return workbook


@pytest.mark.parametrize("block_bytes", [7, 4096])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_rows_survive_a_round_trip_at_any_block_size(tmp_path, monkeypatch, block_bytes, quoting):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", block_bytes)
    generator = random.Random(0)
    values = ['2.4" TFT', '"', '""', "a,b", "two\nlines", "µ", "", "C:\\", '7"', "\r\n"]
    rows = [[f"P{index}", *generator.choices(values, k=2)] for index in range(100)]
    with (tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file, quoting=quoting).writerows([["id", "a", "b"], *rows])
    assert read_rows(tmp_path / "table.csv") == rows


@pytest.mark.parametrize(
    "body",
    [
        'P0,"TFT 2.4"",Acme\nP1,"0805",Borel\nP2,"0603",Corex\n',
        'P0,"TFT 2.4"",Acme\nP1,reel 7",Borel\n',
        'P0,"TFT 2.4"",Acme\nP1,0805,Borel\n',
        'P0,"TFT 2.4" wide",Acme\n',
        'P0,"TFT 2.4\\" wide",Acme\n',
        'P0, "TFT 2.4" wide", Acme\n',
        'P0,"TFT" 2.4,Acme\n',
        'P1,0805,Borel\nP0,Acme,"TFT 2',
        "P1,0805,Borel\nP0,TFT",
    ],
)
def test_a_misquoted_or_truncated_row_is_rejected_with_its_text(tmp_path, body):
    (tmp_path / "table.csv").write_text("id,style,maker\n" + body)
    with pytest.raises(RowError, match="TFT") as raised:
        read_rows(tmp_path / "table.csv")
    assert "TFT" not in raised.value.reason


@pytest.mark.parametrize("marker", ["", "\\N", "NULL", "(null)", "[NULL]", "<NA>", "#¡REF!"])
def test_a_single_null_marker_among_text_is_null(tmp_path, marker):
    (tmp_path / "table.csv").write_text(f"id,maker\n1,Acme\n2,{marker}\n3,Nexperia\n")
    with open_table(str(tmp_path / "table.csv"), ["id"]) as table:
        assert table.read_columns(["maker"])["maker"].to_pylist() == ["Acme", None, "Nexperia"]


def test_inch_marks_in_unquoted_cells_are_text(tmp_path):
    (tmp_path / "table.csv").write_text('id,style\nP0,7" reel\nP1,"a,b"\nP2,13"\n')
    assert read_rows(tmp_path / "table.csv") == [["P0", '7" reel'], ["P1", "a,b"], ["P2", '13"']]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv.gz", gzip.compress(TEXT.encode())[:-12]), ("a.csv", TEXT.encode()[:-6])],
)
def test_a_file_truncated_within_its_encoding_is_rejected(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match="(?i)truncated"):
        read_parts(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (TEXT.encode("cp1252"), "windows-1252"),
        (TEXT.encode("utf-16"), "utf-16"),
        (TEXT.encode("utf-16"), "utf-16-le"),
        (TEXT.replace("ü", "u\u0308").encode("utf-16-be"), "utf-16-be"),
    ],
)
def test_the_encoding_setting_is_named_and_applied(tmp_path, content, encoding):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(DataError, match="set catalogue.encoding"):
        read_parts(tmp_path / "a.csv")
    assert read_parts(tmp_path / "a.csv", encoding=encoding) == [PART]


@pytest.mark.parametrize("encoding", ["ansi-ish", "hex", ""])
def test_an_unknown_encoding_is_a_settings_error(tmp_path, encoding):
    with pytest.raises(SettingsError, match="catalogue.encoding cannot be"):
        read_parts(tmp_path / "a.csv", encoding=encoding)


def test_a_workbook_is_the_default_catalogue(tmp_path):
    workbook = create_workbook(
        Notes=[["Exported in May"]],
        Parts=[
            ["Stock list"],
            [],
            ["Component ID", "maker", "qualified", "tolerance", "price"],
            [805, "Müller", True, 0.07, 9.5],
            [],
            [12345678901, "None", False, "#N/A"],
        ],
    )
    workbook["Parts"]["A4"].number_format = "0000"
    workbook["Parts"]["D4"].number_format = "0%"
    workbook.save(tmp_path / "catalogue.xlsx")
    (tmp_path / "partrec.toml").write_text("")
    path = tmp_path / load_settings(tmp_path / "partrec.toml").paths.catalogue
    assert read_parts(path, extra_columns=("tolerance", "price")) == [
        {"componentId": "0805", "maker": "Müller", "qualified": True, "tolerance": 7, "price": 9.5},
        {"componentId": "12345678901", "maker": "None", "qualified": False},
    ]


def test_a_workbook_table_has_typed_columns(tmp_path):
    day, noon = dt.datetime(2023, 5, 1), dt.datetime(2023, 5, 1, 12)
    rows = [["id", "day", "time", "ok"], [1, day, noon, True, 0.1], [2, day, day, False]]
    create_workbook(Orders=rows).save(tmp_path / "a.xlsx")
    with open_table(str(tmp_path / "a.xlsx"), ["id"]) as table:
        assert table.read_columns(table.schema.names).to_pydict() == {
            "id": [1, 2],
            "day": [day.date()] * 2,
            "time": [noon, day],
            "ok": [True, False],
            "column_5": [0.1, None],
        }


def test_a_table_split_over_worksheets_is_rejected(tmp_path):
    create_workbook(A=[["id"], [1]], B=[["id"], [2]]).save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match=r"several worksheets .* \(A, B\)"):
        read_rows(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"</sheetData>", b"<", "corrupt"), (b'<row r="2"', b'<row r="2000000000"', "has over")],
)
def test_a_malformed_worksheet_is_rejected(tmp_path, monkeypatch, old, new, message):
    monkeypatch.setattr(workbook_reader, "MAX_ROWS", 1000)
    create_workbook(A=[["id"], [1]]).save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(DataError, match=message):
        read_rows(tmp_path / "a.xlsx")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.zip", "a.xlsx"])
def test_a_decompression_bomb_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr(table_files, "MIN_EXPANSION_LIMIT_BYTES", 1 << 20)
    content = (b'{"id": 1}' if "json" in name else b"id\n1") + b"\n" * (2 << 20)
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(content))
    else:
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/workbook.xml" if name == "a.xlsx" else "a.csv", content)
    with pytest.raises(DataError, match="100 times its size"), open_table(str(tmp_path / name)):
        pass
