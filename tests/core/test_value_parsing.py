import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.analytics.hotzones import column_parsing
from partrec.catalogue.reader import convert_catalogue
from partrec.catalogue.request_values import RequestError
from partrec.catalogue.settings import CatalogueSettings
from partrec.cli.filter_options import parse_condition
from partrec.core.tabular import value_parsing
from partrec.core.tabular.table import open_table
from partrec.ingest.logs import json_values

NUMBERS = {
    "1234.5": 1234.5,
    "1,234.5": 1234.5,
    "1.234,5": 1234.5,
    "1 234,5": 1234.5,
    "1\u202f234,5": 1234.5,
    "1'234.5": 1234.5,
    "1’234.5": 1234.5,
    "12,34,567.5": 1234567.5,
    "1.5E+03": 1500,
    "1,5E-01": 0.15,
    "−2.5": -2.5,
    "(1,234.50)": -1234.5,
    "12,50-": -12.5,
    "$9.50": 9.5,
    "-$9.50": -9.5,
    "$-9.50": -9.5,
    "($9.50)": -9.5,
    "$ (9.50)": -9.5,
    "$ -": 0,
    "US$9.50": 9.5,
    "R$ 9,50": 9.5,
    "-9,50\xa0€": -9.5,
    "9,50 Kč": 9.5,
    "9,50 kr.": 9.5,
    "EUR 9,50": 9.5,
    "9.50 USD": 9.5,
    "Fr. 12.–": 12,
    "12.5%": 12.5,
    "12,5 %": 12.5,
}
MISSING = ["\\N", "NULL", "#N/A", "#NV", "#¡DIV/0!", "#Н/Д", "<NA>", "NaN", "NA", "None", "-"]


def write_column(path, texts):
    rows = [f'P{index},"{text}"\n' for index, text in enumerate(texts)]
    path.write_text("componentId,value\n" + "".join(rows))
    return str(path)


def read_as_catalogue(directory, texts, field="value"):
    extra_columns = ("value",) if field == "value" else ()
    settings = CatalogueSettings(columns={field: "value"}, extra_columns=extra_columns)
    output = directory / "output.parquet"
    convert_catalogue(write_column(directory / "table.csv", texts), str(output), settings)
    return pq.read_table(output)[field].to_pylist()


def read_as_table(directory, texts):
    with open_table(write_column(directory / "table.csv", texts), ["value"]) as table:
        return table.read_columns(["value"])["value"].to_pylist()


@pytest.mark.parametrize(("text", "expected"), NUMBERS.items())
def test_every_reader_parses_a_number_identically(tmp_path, text, expected):
    texts, numbers = [text, *MISSING], [expected, *[None] * len(MISSING)]
    assert read_as_catalogue(tmp_path, texts) == numbers
    assert read_as_table(tmp_path, texts) == numbers
    logged, is_mistyped = json_values.to_type(pa.array(texts), pa.float64())
    assert logged.to_pylist() == numbers
    assert not is_mistyped.any()
    assert column_parsing.parse_numbers(pa.array(texts))[0] == expected
    assert parse_condition("price", f"..{text}", {"price": "number"}) == {"max": expected}


@pytest.mark.parametrize(
    "text",
    [
        "SOT 23",
        "CAD100",
        "10²",
        "1,2,3",
        "1 234,567.8",
        "$5%",
        "--5",
        "(5",
        "5-5",
        "1e999",
        "$",
        "e",
    ],
)
def test_text_is_not_a_number(text):
    for decimal_mark in (None, ".", ","):
        assert value_parsing.parse_numbers(pa.array([text]), decimal_mark).to_pylist() == [None]


def test_an_isolated_ambiguous_number_is_rejected():
    logged, is_mistyped = json_values.to_type(pa.array(["1,234", "1.234"]), pa.float64())
    assert (logged.to_pylist(), is_mistyped.tolist()) == ([None, 1.234], [True, False])
    with pytest.raises(RequestError, match="not '1,234'"):
        parse_condition("price", "1,234", {"price": "number"})


@pytest.mark.parametrize(
    ("texts", "is_inferred"),
    [
        (["TRUE", "False"], True),
        (["WAHR", "FALSCH"], True),
        (["VRAI", "FAUX"], True),
        (["ИСТИНА", "ЛОЖЬ"], True),
        (["t", "f"], True),
        (["-1", "0"], False),
        (["1.0", "0,00"], False),
        (["Y", "N"], False),
        (["Sí", "No"], False),
    ],
)
def test_every_reader_parses_a_boolean_identically(tmp_path, texts, is_inferred):
    assert [parse_condition("a", text, {"a": "flag"}) for text in texts] == [True, False]
    texts, expected = [*texts, "\\N"], [True, False, None]
    assert read_as_catalogue(tmp_path, texts, "qualified") == expected
    assert json_values.to_type(pa.array(texts), pa.bool_())[0].to_pylist() == expected
    assert (read_as_table(tmp_path, texts)[0] is True) == is_inferred


@pytest.mark.parametrize(
    "texts",
    [
        ["NA", "NA"],
        ["NA", "NO", "SI"],
        ["None", "Null", "Nan"],
        ["Nan"],
        ["0805", "1206"],
        ["1E5", "2E3"],
        ["+34600123456", "+1 202 555 100"],
        ["9,007,199,254,740,993"],
        ["#4", "#6"],
        ["$5", "€5"],
        ["f", "f"],
    ],
)
def test_text_that_resembles_another_type_stays_text(tmp_path, texts):
    assert read_as_catalogue(tmp_path, texts) == texts
    assert read_as_table(tmp_path, texts) == texts
    assert column_parsing.mask_non_empty(pa.array(texts)).all()


def test_null_markers_in_a_text_column_are_not_names(tmp_path):
    texts = ["None", "\\N", "NULL", "#N/A"]
    assert read_as_catalogue(tmp_path, texts, "maker") == ["None", None, None, None]
    assert read_as_table(tmp_path, [*texts, "N/A"]) == ["None", None, None, None, "N/A"]
    assert column_parsing.mask_non_empty(pa.array([*texts, "n/a"])).tolist() == [True, *[False] * 4]
    assert column_parsing.parse_categories(pa.array(texts))[0] == ["None"]
    identifiers = json_values.nullify_missing_ids(pa.array(["NA", "0805", "\\N", "-", "Undefined"]))
    assert identifiers.to_pylist() == ["NA", "0805", None, None, None]


def test_an_amount_in_a_minority_currency_is_null(tmp_path):
    texts = ["€7", "$1", "$2", "$3", "$4", "5"]
    assert read_as_catalogue(tmp_path, texts) == [None, 1, 2, 3, 4, 5]
