import random

import numpy as np
import pyarrow as pa
import pytest

from partrec.catalogue.field_index import MISSING_CODE
from partrec.catalogue.filters import Predicate
from partrec.catalogue.item_store import ItemStore
from partrec.catalogue.parameters.builder import write_parameter_index
from partrec.catalogue.parameters.field import ParameterField
from partrec.catalogue.parameters.index import ParameterIndex
from tests.catalogue.stores import build_store


def build_index(directory, parts, withdrawn=()):
    """Return the index, and the row of each of `parts` and `withdrawn`."""
    rows = [
        {"componentId": f"C{number}", **part} for number, part in enumerate([*parts, *withdrawn])
    ]
    store_directory = build_store(directory, rows[: len(parts)], rows[len(parts) :])
    store = ItemStore(store_directory)
    index = ParameterIndex(store_directory / "parameters", store)
    return index, [store.find_rows(part["componentId"])[0] for part in rows]


DESCRIPTIONS = {
    "10nF 50V": ({"Capacitance": "10nF", "Voltage": "50V"}, None),
    "CAP CER 0.1UF 50V X7R 0603": (
        {"Capacitance": "0.1UF", "Voltage": "50V", "Dielectric": "X7R"},
        "0603",
    ),
    "Capacitor, 4,7 nF, 16 V, NP0, 0201 (0603 Metric)": (
        {"Capacitance": "4,7nF", "Voltage": "16V", "Dielectric": "C0G"},
        "0201",
    ),
    "RES SMD 1M OHM 1% 1/10W": ({"Resistance": "1MΩ", "Tolerance": "1%", "Power": "1/10W"}, None),
    "Resistor 4k7": ({"Resistance": "4k7"}, None),
    "4k7 1%": ({"Resistance": "4k7", "Tolerance": "1%"}, None),
    "10K 1% 0.1W": ({"Resistance": "10K", "Tolerance": "1%", "Power": "0.1W"}, None),
    "CAP 104K 10%": ({"Tolerance": "10%"}, None),
    "White 2800K~3100K": ({"Color": "White", "Color Temperature": "2800K~3100K"}, None),
    "FUSE 2A SLOW": ({"Current": "2A", "Response Time": "Slow"}, None),
    "DIODE FAST 1A": ({"Current": "1A"}, None),
    "EEPROM 4K 8SOIC": ({}, "SOIC-8"),
    "FIXED IND 10MH 85MA 400 MOHM": (
        {"Inductance": "10mH", "Current": "85mA", "Resistance": "400mΩ"},
        None,
    ),
    "3.9nH ±0.3nH": ({"Inductance": "3.9nH", "Tolerance": "±0.3nH"}, None),
    "90Ω @ 100MHz 80mΩ": ({"Impedance": "90Ω@100MHz", "Resistance": "80mΩ"}, None),
    "MOSFET 2N-CH 60 V 1 A SC70-6": (
        {"Polarity": "2 N-Channel", "Voltage": "60V", "Current": "1A"},
        "SOT-363",
    ),
    "TRANS PNP 2N3906": ({"Polarity": "PNP"}, None),
    "LED RED 625nm": ({"Color": "Red", "Wavelength": "625nm"}, None),
    "DRIVER 4.5-36V": ({"Voltage": "4.5-36V"}, None),
    "TVS DIODE 24V 50V": ({}, None),
    "FUSE 32VAC 63VDC": ({"Voltage (AC)": "32VAC", "Voltage": "63VDC"}, None),
    "74F 74HC595 1N4148 (COG) 1 W/RESET 10 POS": ({}, None),
    "100 krad(Si), -55°C to +125°C": (
        {"Total Ionizing Dose": "100krad", "Operating Temperature": "-55°C~+125°C"},
        None,
    ),
}


def test_unambiguous_values_in_descriptions_are_parameters(tmp_path):
    index, rows = build_index(tmp_path, [{"description": text} for text in DESCRIPTIONS])
    actual = [(index.get_parameters(row), index.get_package(row)) for row in rows]
    assert dict(zip(DESCRIPTIONS, actual, strict=True)) == DESCRIPTIONS


def test_listed_parameters_and_style_override_the_description(tmp_path):
    listed = {"Voltage Rating": "25V", "dielectric": "X5R", "Type": "npn"}
    part = {"description": "10nF 50V X7R NPN 0603", "style": "0805", "parameters": listed}
    index, [row] = build_index(tmp_path, [part])
    actual = {name.lower(): text for name, text in index.get_parameters(row).items()}
    assert actual == {
        "capacitance": "10nF",
        "dielectric": "X5R",
        "type": "npn",
        "voltage rating": "25V",
    }
    assert index.get_package(row) == "0805"


def test_a_package_parameter_applies_after_the_style_and_before_the_description(tmp_path):
    part = {"parameters": {"Package / Case": "0603 (1608 Metric)"}, "description": "chip 0402"}
    parts = [part | {"style": "0805"}, part, part | {"parameters": {"Package": "Tape & Reel"}}]
    index, rows = build_index(tmp_path, parts)
    assert list(map(index.get_package, rows)) == ["0805", "0603", "0402"]


def test_values_without_a_unit_take_the_unit_of_their_parameter(tmp_path):
    listed = {"Resistance": "4k7", "Capacitance (uF)": 10, "Vmax": 25, "Voltage (Vf)": "2"}
    index, [row, _] = build_index(
        tmp_path, [{"parameters": listed}, {"parameters": {"VMAX": "5V"}}]
    )
    assert [index.get_quantity(entry)[1:3] for entry in index.get_entries(row)] == [
        (1e-5, "F"),
        (4700, "Ω"),
        (25, "V"),
        (2, "V"),
    ]


def test_plain_numbers_take_no_unit_from_an_outlier_or_a_misleading_name(tmp_path):
    parts = [
        {"parameters": {"Channels": n, "Winding(s)": 1, "Q @ Frequency": 8}} for n in range(30)
    ]
    index, _ = build_index(tmp_path, [*parts, {"parameters": {"Channels": "1C"}}])
    assert index.name_units == ["", "", ""]


def test_any_json_value_is_read_and_a_malformed_cell_costs_only_its_own_parameters(tmp_path):
    cells = [
        '{"A": 1, "B": true, "C": null, "D": ["SPI", 2], "E": "-", "F": {"value": 5, "unit": "V"}}',
        '{"A": "1V"',
        "[1]",
        "[" * 100_000,
        None,
        '{"A": "2", "a": "3"}',
    ]
    store = ItemStore(build_store(tmp_path, [{"componentId": f"C{n}"} for n in range(len(cells))]))
    report = write_parameter_index(tmp_path / "index", store, pa.array(cells).dictionary_encode())
    index = ParameterIndex(tmp_path / "index", store)
    assert list(map(index.get_parameters, range(len(cells)))) == [
        {"A": "1", "B": "true", "D": "SPI, 2", "F": "5V"},
        *[{}] * 4,
        {"A": "2"},
    ]
    assert report.summary == "Parsed 5 parameter values of 2 parts; 20.0% stayed labels."
    assert report.metrics["malformed_parameter_cells"] == 3
    assert "3 parts" in report.notes[0]


@pytest.fixture(scope="module")
def random_parts(tmp_path_factory):
    rng = random.Random(0)
    parts = [
        {
            "parameters": {
                name: f"{rng.randrange(20)}V" for name in rng.sample("ABCDE", rng.randrange(5))
            }
        }
        for _ in range(300)
    ]
    return parts, *build_index(tmp_path_factory.mktemp("parts"), parts[:250], parts[250:])


@pytest.mark.parametrize("name", "ACE")
def test_codes_cover_withdrawn_rows_and_inverted_lists_do_not(random_parts, name):
    parts, index, rows = random_parts
    field = ParameterField(index, index.find_name(name))
    codes = field.get_codes(np.array(rows))
    assert list(map(field.get_value, codes)) == [part["parameters"].get(name) for part in parts]
    assert list(map(field.get_value, range(field.code_count))) == [
        None,
        *(f"{number}V" for number in range(20)),
    ]
    for ranges in ([range(3, 9), range(5, 12), range(15, 16)], [range(MISSING_CODE, 2)], []):
        for negated in (False, True):
            predicate = Predicate(field, ranges, negated=negated)
            expected = [any(code in span for span in ranges) != negated for code in codes]
            assert predicate.compute_mask(np.array(rows)).tolist() == expected
            active_rows = sorted(np.array(rows)[:250][expected[:250]])
            assert sorted(predicate.list_rows()) == active_rows
            assert predicate.match_count == len(active_rows)
