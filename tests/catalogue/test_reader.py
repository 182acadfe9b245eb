import gzip
from decimal import Decimal

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.catalogue.reader import convert_catalogue
from partrec.catalogue.settings import CatalogueSettings
from partrec.core.errors import DataError, SettingsError
from partrec.core.events import COMPONENT_FIELDS
from partrec.core.tabular import csv_reader

CLEAN = 'componentId,maker,qualified,krad\n0805,Würth,true,1500.5\n12,"Crane, Inc",false,\n'
PARTS = [
    {"componentId": "0805", "maker": "Würth", "qualified": True, "krad": 1500.5},
    {"componentId": "12", "maker": "Crane, Inc", "qualified": False},
]
CSV_VARIANTS = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": "Parts, by componentId\nExported;May\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n12", "\n\n  \n,,,\n12") + ",,\n",
    "totals": CLEAN + "Total,,,1500.5\n",
    "units": CLEAN.replace("krad\n", "krad\n,,,(Si)\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "decomposed": CLEAN.replace("ü", "u\u0308").replace(", ", ",\xa0"),
    "header words": CLEAN.replace("componentId,maker", " Component ID,MAKER "),
    "thousands": CLEAN.replace("1500.5", '"1,500.5"'),
    "exponent": CLEAN.replace("1500.5", "1.5005E+03"),
    "no value": CLEAN.replace("false,", "false,#N/A"),
    "spaced": 'componentId, maker, qualified, krad\n0805, Würth,1, 1500.5\n12, "Crane, Inc", 0, \n',
    "tabs": "krad\tcomponentId\tmaker\tqualified\n1500.5\t0805\tWürth\tY\n\t12\tCrane, Inc\tN\n",
    "semicolons": "sep=;\ncomponentId;maker;qualified;krad\n"
    "0805;Würth;YES;1.500,5\n12;Crane, Inc;No;\n",
}


@pytest.fixture
def convert(tmp_path):
    """Convert text, bytes, an Arrow table or a URI; return the non-null values and the report."""

    def convert_content(content=None, uri=None, **settings):
        source, target = tmp_path / "catalogue", tmp_path / "out.parquet"
        if isinstance(content, pa.Table):
            pq.write_table(content, source)
        elif content is not None:
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        report = convert_catalogue(uri or str(source), str(target), CatalogueSettings(**settings))
        table = pq.read_table(target)
        assert table.schema.types[:10] == list(COMPONENT_FIELDS.values())
        rows = [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]
        return rows, report

    return convert_content


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_every_csv_variant_converts_to_the_same_parts(convert, variant):
    assert convert(CSV_VARIANTS[variant], extra_columns=("krad",))[0] == PARTS


def test_a_url_and_gzip_are_read(convert):
    with fsspec.open("memory://parts/catalogue.csv.gz", "wb") as file:
        file.write(gzip.compress(CLEAN.encode()))
    assert convert(uri="memory://parts/catalogue.csv.gz", extra_columns=("krad",))[0] == PARTS


def test_headers_are_mapped_and_missing_fields_are_reported(convert):
    columns = {"componentId": "sku", "maker": "Brand", "krad": "TID (krad)"}
    text = "Stock list\nSKU,brand,TID (krad),maker\nA1,KEMET,30,x\n"
    rows, report = convert(text, columns=columns, extra_columns=("krad",))
    assert rows == [{"componentId": "A1", "maker": "KEMET", "krad": 30.0}]
    assert "no column for componentNumber, style, family, familyPath" in report.notes[0]


@pytest.mark.parametrize(
    "content",
    [
        pa.table({"componentId": [12, 12_345_678_901]}),
        pa.table({"componentId": [12.0, float("nan"), 12_345_678_901.0]}),
        pa.table({"componentId": [Decimal("12.00"), Decimal("12345678901.00")]}),
        pa.table({"componentId": pa.array(["12", " 12345678901"]).dictionary_encode()}),
        "componentId\n12.0\n12345678901.0\n",
    ],
)
def test_an_id_is_the_same_as_a_number_or_as_text(convert, content):
    assert convert(content)[0] == [{"componentId": "12"}, {"componentId": "12345678901"}]


def test_similar_ids_remain_distinct(convert):
    ids = ["0805", "805", "805.0", "NA", "null", "a", "A"]
    rows, _ = convert("\n".join(["componentId", *ids]))
    assert [row["componentId"] for row in rows] == ids


def test_row_counts_add_up_across_batches(convert, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 64)
    lines = [f"{row % 70},maker {row}" for row in range(100)] + [",orphan", ",", ",orphan"]
    rows, report = convert("\n".join(["componentId,maker", *lines]))
    assert rows == [{"componentId": str(row), "maker": f"maker {row}"} for row in range(70)]
    assert report.metrics == {
        "catalogue_rows": 102,
        "catalogue_parts": 70,
        "catalogue_duplicates": 30,
        "catalogue_rows_without_id": 2,
    }


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,000", "50"], [1000.0, 50.0]),
        (["3.300", "+5", "-.5"], [3.3, 5.0, -0.5]),
        (["0,5", "1,250"], [0.5, 1.25]),
        (["\N{MINUS SIGN}55", "125"], [-55.0, 125.0]),
        (["1\u202f234,5", "１２"], [1234.5, 12.0]),
        (["0805", "1206"], ["0805", "1206"]),
        (["1206", "SOT-23"], ["1206", "SOT-23"]),
    ],
)
def test_an_extra_column_is_entirely_numeric_or_entirely_text(convert, texts, expected):
    text = "componentId,x\n" + "".join(f'{row},"{cell}"\n' for row, cell in enumerate(texts))
    assert [row["x"] for row in convert(text, extra_columns=("x",))[0]] == expected


def test_invalid_values_become_null_and_are_reported(convert):
    lines = ["componentId,qualified,krad", "0,pending,about 50"] + [
        f"{n},no,{n}" for n in range(1, 9)
    ]
    rows, report = convert("\n".join(lines), extra_columns=("krad",))
    assert rows[:2] == [{"componentId": "0"}, {"componentId": "1", "qualified": False, "krad": 1}]
    assert report.notes[:2] == [
        "Left qualified empty for 1 part: 'pending' is not yes or no.",
        "Left krad empty for 1 part: 'about 50' is not a number like the others.",
    ]


def test_a_value_may_contain_a_line_break_or_an_inch_mark(convert):
    rows, _ = convert('componentId,style\n1,"two\nlines"\n2,7" reel\n3,x\n')
    assert [row["style"] for row in rows] == ["two\nlines", '7" reel', "x"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file at"),
        ("", "is empty"),
        ("componentId,krad\n", "lists no part"),
        ("sku,krad\n1,2\n", "no column 'componentId', only 'sku, krad'"),
        ("componentId,maker\n1,2\n", "no column 'krad'"),
        ("componentId,krad,krad\n1,2,3\n", "2 columns named 'krad'"),
        ("componentId,krad\n1,2\n3\n", "row '3' has 1"),
        ('componentId, "krad"\n1,2\n3,4,5\n', "row '3,4,5' has 3"),
        ('componentId,krad,note\n1,2,"open\n3,4,x\n5,6,y\n', "row '1,2,.open' has a quote"),
        ("componentId;krad\n1;1.000\n", "'1.000' in column 'krad'"),
        ("componentId,krad\n1.23457E+11,2\n", "export the ids as text"),
        (pa.table({"componentId": [2.0**60], "krad": [1]}), "export the ids as text"),
        (pa.table({"componentId": [1], "krad": [[1]]}), "single values"),
        (CLEAN.encode("cp1252"), "save it as CSV UTF-8"),
        (b"componentId,krad\n" + b"1,2\n" * 30_000 + b"\xfc,3\n", "save it as CSV UTF-8"),
        (b"componentId,krad\n1," + b"9" * 9_000_000 + b"\n2,3\n", "over 4 MB"),
        (b"PAR1 and no more", "cannot be read"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_invalid_or_ambiguous_file_is_rejected_with_its_cause(
    convert, tmp_path, content, message
):
    with pytest.raises(DataError, match=message):
        convert(content, extra_columns=("krad",))
    assert not (tmp_path / "out.parquet").exists()


def test_invalid_settings_are_named(convert):
    with pytest.raises(SettingsError, match="add it to catalogue.extra.* did you mean 'maker'"):
        convert(CLEAN, columns={"makr": "Brand"})
    with pytest.raises(SettingsError, match="maker is always read"):
        convert(CLEAN, extra_columns=("maker",))
