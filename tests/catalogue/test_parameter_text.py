"""Every form of `parameters` converts to the same JSON objects."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.catalogue.part_files import PartFiles
from partrec.catalogue.reader import convert_catalogue
from partrec.catalogue.settings import CatalogueSettings
from partrec.core.errors import DataError, SettingsError

IDS = ["a", "b", "c"]
EXPECTED = {"a": {"C": "10µF", 'Size "L"': "5"}, "b": None, "c": {"C": "1nF"}}
OBJECTS = [{"C": "10µF", 'Size "L"': 5}, None, {"C": "1nF", 'Size "L"': None}]
PAIRS = [[("C", "10µF"), ('Size "L"', "5")], [], [("C", "1nF"), ("V", None)]]
PAIR_TYPE = pa.struct({"name": pa.string(), "value": pa.string()})
TEXTS = [json.dumps(value or {}) for value in EXPECTED.values()]


@pytest.fixture
def convert(tmp_path):
    """Return the parameters by id as the index builder gets them, and the reader's report."""

    def convert_content(content, **settings):
        source, target = tmp_path / "catalogue", tmp_path / "out.parquet"
        if isinstance(content, dict):
            pq.write_table(pa.table({"componentId": IDS} | content), source)
        elif isinstance(content, str):
            source.write_text(content)
        else:
            content.save(source)
        report = convert_catalogue(str(source), str(target), CatalogueSettings(**settings))
        parts = PartFiles(target)
        ids = parts.read_column("componentId").take(parts.order).to_pylist()
        objects = [text and json.loads(text) for text in parts.read_parameters().to_pylist()]
        return dict(zip(ids, objects, strict=True)), report

    return convert_content


@pytest.mark.parametrize(
    "column",
    [
        pytest.param(pa.array(TEXTS), id="text"),
        pytest.param(pa.array(TEXTS, pa.large_string()), id="large text"),
        pytest.param(pa.array(TEXTS).dictionary_encode(), id="dictionary"),
        pytest.param(pa.array(TEXTS).cast(pa.binary()), id="binary"),
        pytest.param([f" {json.dumps(v, indent=1)}\n" for v in EXPECTED.values()], id="indented"),
        pytest.param([str(value) for value in EXPECTED.values()], id="written by pandas"),
        pytest.param(pa.array(OBJECTS), id="struct"),
        pytest.param(pa.array(PAIRS, pa.map_(pa.string(), pa.string())), id="map"),
        pytest.param(pa.array(PAIRS, pa.list_(PAIR_TYPE)), id="list of pairs"),
    ],
)
def test_every_parquet_form_gives_the_same_parameters(convert, column):
    parameters, report = convert({"parameters": column})
    assert parameters == EXPECTED
    assert not [note for note in report.notes if "parameters" in note]


def test_csv_and_workbook_headers_match_in_any_case(convert):
    rows = [("Component ID", "Parameters"), *zip(IDS, TEXTS, strict=True)]
    lines = [",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows]
    assert convert("\n".join(lines))[0] == EXPECTED
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    assert convert(workbook)[0] == EXPECTED


def test_plain_columns_are_parameters_and_override_the_object(convert):
    table = {"Cap": ["10µF", "#N/A", " 1nF"], 'Size "L"': [5.0, None, None]}
    settings = {"parameter_columns": ("C", 'Size "L"'), "columns": {"C": "Cap"}}
    assert convert(table, **settings)[0] == EXPECTED
    table["parameters"] = ['{"C": "1F", "V": "5V"}', '{"V": "6V"}', None]
    assert convert(table, **settings)[0] == EXPECTED | {
        "a": EXPECTED["a"] | {"V": "5V"},
        "b": {"V": "6V"},
    }


@pytest.mark.parametrize("as_text", [False, True])
def test_nested_objects_are_flattened(convert, as_text):
    nested = {
        "Input": {"Voltage": {"min": 3, "max": 5, "unit": "V"}},
        "Output": {"Voltage": {"value": 1.8, "unit": "V"}, "Type": "Fixed"},
    }
    column = [json.dumps(nested) if as_text else nested, None, None]
    expected = {"Voltage": "3V~5V", "Output Voltage": "1.8V", "Type": "Fixed"}
    assert convert({"parameters": column})[0] == {"a": expected, "b": None, "c": None}


def test_text_that_is_no_object_is_counted(convert):
    parameters, report = convert({"parameters": ['{"C": "10', "10uF, 5V", "n/a"]})
    assert parameters == dict.fromkeys(IDS)
    assert report.notes[0].startswith('Left parameters empty for 2 parts: \'{"C": "10\' is not')


def test_invalid_parameter_columns_are_named(convert):
    with pytest.raises(DataError, match="no column 'Voltage'"):
        convert({}, parameter_columns=("Voltage",))
    with pytest.raises(SettingsError, match="remove parameters from catalogue.extra_columns"):
        convert({}, parameter_columns=("V",), extra_columns=("parameters",))
