import pytest

from tests.catalogue.alternatives.parts import (
    MLCC,
    create_capacitor,
    create_part,
    get_matches,
    list_ids,
)
from tests.catalogue.stores import build_recommender

TEMPERATURE = "Operating Temperature"
ORIGINALS = {
    "Ceramic Capacitors": MLCC | {TEMPERATURE: "-55℃~+125℃"},
    "Aluminum Electrolytic Capacitors": {
        "Capacitance": "100uF",
        "Voltage Rating": "25V",
        "Tolerance": "-10%~+50%",
        "Lifetime": "2000hrs@105℃",
    },
    "Mica Capacitors": {"Capacitance": "5pF", "Voltage Rating": "50V", "Tolerance": "±0.5pF"},
    "Film Capacitors": {"Capacitance": "1nF", "Voltage Rating": "700V, 2kV", "Dielectric": "PP"},
    "Chip Resistors": {"Resistance": "4.7kΩ", "Tolerance": "±1%", "Power(Watts)": "125mW"},
    "Ferrite Beads": {"Impedance @ Frequency": "600Ω@100MHz", "Current Rating": "1A"},
    "Power Inductors": {"Inductance": "10uH", "Current Rating": "2A", "DC Resistance": "50mΩ"},
    "Crystals": {"Frequency": "25MHz", "Load Capacitance": "18pF", "Frequency Tolerance": "±20ppm"},
    "Oscillators": {"Frequency": "25MHz", "Voltage - Supply": "3.3V", "Output": "HCMOS, TTL"},
    "Schottky Diodes": {
        "Voltage - DC Reverse(Vr)": "40V",
        "Current - Rectified": "1A",
        "Voltage - Forward(Vf@If)": "550mV@1A",
    },
    "Zener Diodes": {"Zener Voltage": "5.1V", "Power": "500mW"},
    "TVS": {"Vrwm": "5V", "Clamping Voltage": "9.2V", "Polarity": "Unidirectional"},
    "Bipolar (BJT)": {"type": "NPN", "Vceo": "40V", "Collector Current": "200mA"},
    "MOSFETs": {"Type": "P-Channel", "Vds": "-30V", "Id": "-4A", "RDS(on)": "50mΩ@-4.5V"},
    "Fuses": {"Current Rating": "2A", "Voltage Rating (DC)": "63V"},
    "LEDs": {"Color": "Red", "Luminous Intensity": "100mcd"},
    "LDO Regulators": {
        "Output Voltage": "3.3V",
        "Output Current": "300mA",
        "Input Voltage": "2.5V~5.5V",
        "Features": "Enable, Thermal Shutdown",
        "Total Ionizing Dose": "100 krad",
    },
    "Op Amps": {"Gain Bandwidth": "1MHz", "Channels": "2"},
}
# The family of an original, how a candidate differs from it, and the candidate's grade.
CASES = [
    ("Ceramic Capacitors", {"Capacitance": "10000 nF", "Tolerance": "10%"}, "equivalent"),
    ("Ceramic Capacitors", {"Voltage Rating": None, "Voltage - Rated": "25 V"}, "equivalent"),
    ("Ceramic Capacitors", {"ESR": "5mΩ"}, "equivalent"),
    ("Ceramic Capacitors", {"Voltage Rating": "50V"}, "upgrade"),
    ("Ceramic Capacitors", {TEMPERATURE: "-55℃~+150℃"}, "upgrade"),
    ("Ceramic Capacitors", {TEMPERATURE: "-40℃~+150℃"}, "similar"),
    ("Ceramic Capacitors", {TEMPERATURE: None}, "similar"),
    ("Ceramic Capacitors", {"Voltage Rating": "50V", "Tolerance": "±20%"}, "similar"),
    ("Ceramic Capacitors", {"Voltage Rating": "50VAC"}, "similar"),
    ("Ceramic Capacitors", {"Voltage Rating": "-"}, "similar"),
    ("Ceramic Capacitors", {"Capacitance": "100uF"}, "similar"),
    ("Ceramic Capacitors", {"Dielectric": "Y5V"}, "similar"),
    ("Aluminum Electrolytic Capacitors", {"Tolerance": "±10%"}, "upgrade"),
    ("Aluminum Electrolytic Capacitors", {"Tolerance": "±20%"}, "similar"),
    ("Aluminum Electrolytic Capacitors", {"Lifetime": "2000hrs@125℃"}, "upgrade"),
    ("Aluminum Electrolytic Capacitors", {"Lifetime": "5000hrs@85℃"}, "similar"),
    ("Mica Capacitors", {"Tolerance": "±0.1pF"}, "upgrade"),
    ("Mica Capacitors", {"Tolerance": "±0.1%"}, "similar"),
    ("Film Capacitors", {"Voltage Rating": "2000V, 700V"}, "equivalent"),
    ("Film Capacitors", {"Voltage Rating": "800V, 1kV"}, "similar"),
    ("Chip Resistors", {"Resistance": "4k7", "Power(Watts)": "1/8W"}, "equivalent"),
    ("Chip Resistors", {"Tolerance": "±0.1%"}, "upgrade"),
    ("Chip Resistors", {"Resistance": "4.7MΩ"}, "similar"),
    ("Ferrite Beads", {"Current Rating": "2A"}, "upgrade"),
    ("Ferrite Beads", {"Impedance @ Frequency": "600Ω@1GHz"}, "similar"),
    ("Power Inductors", {"DC Resistance": "40mΩ"}, "upgrade"),
    ("Power Inductors", {"Current Rating": "3A", "DC Resistance": "60mΩ"}, "similar"),
    ("Crystals", {"Frequency Tolerance": "±10ppm"}, "upgrade"),
    ("Crystals", {"Load Capacitance": "12pF"}, "similar"),
    ("Crystals", {"Frequency": "25.000001MHz"}, "similar"),
    ("Oscillators", {"Output": "TTL, HCMOS"}, "equivalent"),
    ("Oscillators", {"Voltage - Supply": "1.8V~3.6V"}, "upgrade"),
    ("Oscillators", {"Voltage - Supply": "5V"}, "similar"),
    ("Schottky Diodes", {"Voltage - Forward(Vf@If)": "550mV@3A"}, "upgrade"),
    ("Schottky Diodes", {"Voltage - Forward(Vf@If)": "400mV@100mA"}, "similar"),
    ("Schottky Diodes", {"Diode Configuration": "1 Pair Common Anode"}, "similar"),
    ("Zener Diodes", {"Power": "1W"}, "upgrade"),
    ("Zener Diodes", {"Zener Voltage": "5.6V"}, "similar"),
    ("TVS", {"Clamping Voltage": "8V"}, "upgrade"),
    ("TVS", {"Polarity": "Bidirectional"}, "similar"),
    ("Bipolar (BJT)", {"Vceo": "60V"}, "upgrade"),
    ("Bipolar (BJT)", {"type": "PNP"}, "similar"),
    ("MOSFETs", {"Vds": "30V", "Id": "4A", "RDS(on)": "50mΩ@4.5V"}, "equivalent"),
    ("MOSFETs", {"Vds": "-60V"}, "upgrade"),
    ("MOSFETs", {"Vds": "-20V"}, "similar"),
    ("MOSFETs", {"RDS(on)": "40mΩ@-10V"}, "similar"),
    ("MOSFETs", {"RDS(on)": "40mOhm @ 6A, 4.5V"}, "upgrade"),
    ("MOSFETs", {"Type": "N-Channel"}, "similar"),
    ("Fuses", {"Voltage Rating (DC)": "125V"}, "upgrade"),
    ("Fuses", {"Voltage Rating (DC)": None, "Voltage Rating (AC)": "125V"}, "similar"),
    ("Fuses", {"Current Rating": "3A"}, "similar"),
    ("LEDs", {"Luminous Intensity": "200mcd"}, "upgrade"),
    ("LEDs", {"Color": "Green"}, "similar"),
    ("LDO Regulators", {"Features": "Soft Start, Thermal Shutdown, Enable"}, "upgrade"),
    ("LDO Regulators", {"Features": "Soft Start, Enable"}, "similar"),
    ("LDO Regulators", {"Input Voltage": "2.5V~12V"}, "upgrade"),
    ("LDO Regulators", {"Input Voltage": "4.5V~12V"}, "similar"),
    ("LDO Regulators", {"Output Voltage": "-3.3V"}, "similar"),
    ("LDO Regulators", {"Total Ionizing Dose": "1 Mrad"}, "upgrade"),
    ("LDO Regulators", {"Total Ionizing Dose": "50 krad"}, "similar"),
    ("LDO Regulators", {"Total Ionizing Dose": None}, "similar"),
    ("Op Amps", {}, "similar"),
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    parts = [create_part(family, family, parameters) for family, parameters in ORIGINALS.items()]
    parts += [
        create_part(f"case-{index}", family, ORIGINALS[family] | changes)
        for index, (family, changes, _) in enumerate(CASES)
    ]
    return build_recommender(tmp_path_factory.mktemp("grades"), parts)


@pytest.mark.parametrize("family", ORIGINALS)
def test_each_candidate_of_the_kind_has_its_grade(served, family):
    matches = get_matches(served, family)
    cases = {f"case-{index}": case for index, case in enumerate(CASES) if case[0] == family}
    assert set(list(matches)[: len(cases)]) == cases.keys()
    assert [(family, c[1], matches[part_id][0]) for part_id, c in cases.items()] == [
        *cases.values()
    ]


def test_differences_name_what_differs_or_is_not_stated(tmp_path):
    parts = [
        create_capacitor("original", style="0603"),
        create_capacitor("metric", style="1608 metric"),
        create_capacitor("better", {"Voltage Rating": "50 V"}, style="0603"),
        create_capacitor("unstated", {"Tolerance": None, "Finish": "Tin"}, style="0603"),
        create_capacitor("larger", style="1206"),
        create_capacitor("no package", style="-"),
        create_capacitor("other value", {"Capacitance": "22uF"}, style="0603"),
    ]
    assert list(get_matches(build_recommender(tmp_path, parts), "original").items()) == [
        ("metric", ("equivalent", {})),
        ("better", ("upgrade", {"Voltage Rating": ("25V", "50 V")})),
        ("unstated", ("similar", {"Tolerance": ("±10%", None), "Finish": (None, "Tin")})),
        ("no package", ("similar", {"Package": ("0603", None)})),
        ("larger", ("similar", {"Package": ("0603", "1206")})),
        ("other value", ("similar", {"Capacitance": ("10uF", "22uF")})),
    ]


@pytest.mark.parametrize(
    ("changes", "style", "name"),
    [
        ({"Voltage Rating": None}, "0805", "Voltage Rating"),
        ({"Dielectric": None}, "0805", "Dielectric"),
        ({}, "-", "Package"),
    ],
)
def test_a_value_that_both_parts_omit_is_no_match(tmp_path, changes, style, name):
    parts = [create_capacitor(part_id, changes, style=style) for part_id in ("a", "b")]
    parts += [create_capacitor(f"complete-{index}") for index in range(3)]
    recommender = build_recommender(tmp_path, parts)
    assert next(iter(get_matches(recommender, "a").items())) == (
        "b",
        ("similar", {name: (None, None)}),
    )
    assert list_ids(recommender, "a", min_grade="upgrade") == []


def test_qualification_and_radiation_are_never_lower(tmp_path):
    levels = {
        "original": (True, 100),
        "same": (True, 100),
        "harder": (True, 300),
        "softer": (True, 50),
        "unrated": (True, None),
        "commercial": (False, 100),
    }
    parts = [
        create_capacitor(part_id, qualified=qualified, radiationTolerance=dose)
        for part_id, (qualified, dose) in levels.items()
    ]
    recommender = build_recommender(tmp_path, parts)
    assert get_matches(recommender, "original") == {
        "same": ("equivalent", {}),
        "harder": ("upgrade", {"radiationTolerance": (100, 300)}),
        "softer": ("similar", {"radiationTolerance": (100, 50)}),
        "unrated": ("similar", {"radiationTolerance": (100, None)}),
        "commercial": ("similar", {"qualified": (True, False)}),
    }
    assert get_matches(recommender, "commercial")["same"] == (
        "upgrade",
        {"qualified": (False, True)},
    )


def test_descriptions_alone_are_graded(tmp_path):
    descriptions = {
        "original": "MOSFET P-CH 30V 4A SOT23",
        "better": "MOSFET P-CH 40V 4A SOT23",
        "opposite": "MOSFET N-CH 30V 4A SOT23",
        "weaker": "MOSFET P-CH 30V 630MA SOT23",
        "diode": "DIODE SCHOTTKY 30V 4A SOT23",
    }
    parts = [{"componentId": key, "description": text} for key, text in descriptions.items()]
    assert list(get_matches(build_recommender(tmp_path, parts), "original").items()) == [
        ("better", ("upgrade", {"Voltage": ("30V", "40V")})),
        ("weaker", ("similar", {"Current": ("4A", "630mA")})),
        ("opposite", ("similar", {"Polarity": ("P-Channel", "N-Channel")})),
    ]


def test_a_kind_without_a_rule_gets_its_nearest_parts(tmp_path):
    header = {"Pins": "10", "Pitch": "2.54mm"}
    parts = [
        create_part("original", "Pin Headers", header),
        create_part("twin", "Pin Headers", header),
        create_part("near", "Pin Headers", header | {"Pins": "12"}),
        create_part("far", "Pin Headers", header | {"Pins": "40"}),
        create_part("socket", "Sockets", header),
    ]
    assert list(get_matches(build_recommender(tmp_path, parts), "original").items()) == [
        ("twin", ("similar", {})),
        ("near", ("similar", {"Pins": ("10", "12")})),
        ("far", ("similar", {"Pins": ("10", "40")})),
    ]


def test_a_family_can_state_the_polarity(tmp_path):
    ratings = {"Vceo": "40V", "Ic": "200mA"}
    parts = [
        create_part("original", "Transistor, NPN", ratings),
        create_part("twin", "Bipolar Transistors", ratings | {"Type": "NPN"}),
        create_part("better", "NPN Transistors", ratings | {"Vceo": "60V"}),
        create_part("opposite", "Transistor, PNP", ratings),
    ]
    assert list(get_matches(build_recommender(tmp_path, parts), "original").items()) == [
        ("twin", ("equivalent", {})),
        ("better", ("upgrade", {"Vceo": ("40V", "60V")})),
        ("opposite", ("similar", {"Polarity": ("NPN", "PNP")})),
    ]


def test_parameters_under_unknown_names_are_not_overlooked(tmp_path):
    diode = {"Vrwm": "5V", "Richtung": "uni", "Packaging": "Reel"}
    parts = [
        create_part("diode", "TVS", diode),
        create_part("on tape", "TVS", diode | {"Packaging": "Cut tape"}),
        create_part("bidirectional", "TVS", diode | {"Richtung": "bi"}),
        create_capacitor("capacitor", {"Termination": "Standard"}),
        create_capacitor("flexible", {"Termination": "Soft"}),
    ]
    recommender = build_recommender(tmp_path, parts)
    # No diode states a polarity, which the rule expects. The capacitors state all that it does.
    assert get_matches(recommender, "diode") == {
        "on tape": ("equivalent", {}),
        "bidirectional": ("similar", {"Richtung": ("uni", "bi")}),
    }
    assert get_matches(recommender, "capacitor") == {
        "flexible": ("equivalent", {"Termination": ("Standard", "Soft")})
    }
