import pytest

from partrec.serving.bom.matching import LineMatcher
from partrec.serving.bom.names import create_number_key, is_same_maker
from partrec.serving.bom.passives import parse_passive
from partrec.serving.bom.reader import StatedPart
from tests.catalogue.stores import build_recommender
from tests.serving.small_catalogue import PARTS, WITHDRAWN


@pytest.fixture(scope="module")
def matcher(tmp_path_factory):
    return LineMatcher(build_recommender(tmp_path_factory.mktemp("store"), PARTS, WITHDRAWN))


def state_number(number, maker="", **fields):
    return StatedPart(numbers=((number, maker),), **fields)


def state_value(value, footprint, reference_prefix="", **fields):
    return StatedPart(
        values=(value,), footprint=footprint, reference_prefix=reference_prefix, **fields
    )


@pytest.mark.parametrize(
    ("stated", "component_id", "method"),
    [
        (StatedPart(ids=("0805",)), "0805", "id"),
        (state_number("STM32F072CBT6TR", ids=("U3",)), "U3", "id"),
        (state_number("stm32f072cbt6", ids=("497-14645-ND",)), "U3", "part number"),
        (state_number("RC0603FR 0710KL"), "R1", "part number"),
        (state_number("LM358DR", "TI"), "U1", "part number and maker"),
        (state_number("LM358DR", "ON Semiconductor"), "U2", "part number and maker"),
        (
            StatedPart(numbers=(("NE5532DR", ""), ("LM358DR", "onsemi"))),
            "U2",
            "part number and maker",
        ),
        (StatedPart(unspecified_numbers=(("U3", ""),)), "U3", "id"),
        (state_number("GRM188R71E104KA01D", "Murata"), "C9", "part number and maker"),
        (
            state_value("STM32F072CBT6", "Package_QFP:LQFP-48_7x7mm_P0.5mm"),
            "U3",
            "value as part number",
        ),
        (state_value("10K", "R_0603_1608Metric"), "R1", "value and footprint"),
        (state_value("1u", "0603", "C"), "C4", "value and footprint"),
        (state_value("0.1uF/50V X7R", "C_0603_1608Metric"), "C3", "value and footprint"),
    ],
)
def test_a_line_that_states_one_part_is_matched(matcher, stated, component_id, method):
    result = matcher.match_line(stated)
    assert (result.status, result.method, result.note) == ("matched", method, "")
    assert result.match.part.componentId == component_id
    assert result.match.is_withdrawn == (component_id == "C9")


@pytest.mark.parametrize(
    ("stated", "status", "suggested_ids"),
    [
        (state_number("LM358DR"), "ambiguous", {"U1", "U2"}),
        (state_number("STM32F072CBT6", ids=("U1",)), "ambiguous", {"U1", "U3"}),
        (state_value("100n", "0603", "C"), "ambiguous", {"C1", "C2", "C3"}),
        (state_number("LM358DR", "Diodes Incorporated"), "unmatched", {"U1", "U2"}),
        (state_number("STM32F072CB"), "unmatched", {"U3", "U6"}),
        (state_number("STM32F073CBT6"), "unmatched", {"U3", "U6"}),
        (state_number("SMAJ50A"), "unmatched", {"D1"}),
        (state_number("1718264"), "unmatched", {"0805"}),
        (state_value("STM32F072CBT6", "QFN-48"), "ambiguous", {"U3", "U6"}),
        (state_value("TL074", "SOIC-14"), "ambiguous", {"U5"}),
        (state_value("10k", "0603", "R", numbers=(("ERJ-3EKF1002V", ""),)), "unmatched", {"R1"}),
        (state_value("10k", "0603", "R", ids=("C25804",)), "unmatched", {"R1"}),
        (StatedPart(unspecified_numbers=(("0805", ""),)), "unmatched", None),
        (state_value("10k 0.1%", "0603", "R"), "unmatched", None),
        (state_value("10k antisulfur", "0603", "R"), "unmatched", None),
        (state_value("10k", "0402", "R"), "unmatched", None),
        (state_value("10k", "", "R"), "unmatched", None),
        (state_value("10k", "0603", "TH"), "unmatched", None),
        (state_value("word " * 40, ""), "unmatched", set()),
        (StatedPart(reference_prefix="H"), "unmatched", set()),
    ],
)
def test_an_ambiguous_line_gets_only_suggestions(matcher, stated, status, suggested_ids):
    result = matcher.match_line(stated)
    assert (result.status, result.match) == (status, None)
    assert result.note
    if suggested_ids is not None:
        assert {part.componentId for part in result.suggestions} == suggested_ids


def test_a_value_that_contradicts_the_id_is_noted(matcher):
    result = matcher.match_line(state_value("4k7", "0603", "R", ids=("R1",)))
    assert result.status == "matched"
    assert result.note == "The line's value is 4.7kΩ, but the part is 10kΩ."


def test_a_footprint_that_contradicts_the_id_is_noted(matcher):
    result = matcher.match_line(state_value("10k", "R_0402_1005Metric", ids=("R1",)))
    assert result.status == "matched"
    assert result.note == "The line's package is 0402, but the part's is 0603."


@pytest.mark.parametrize(
    ("stated", "query"),
    [
        (state_value("0", "R_0402_1005Metric"), "0Ω 0402 resistor"),
        (state_value("20 R 0402", "R 0402"), "20Ω 0402 resistor"),
        (state_value("4,7 kOhm 1%", "R0805"), "4.7kΩ 1% 0805 resistor"),
        (state_value("100 nF,1/8W", "0603"), "100nF 1/8W 0603 capacitor"),
        (state_value("39n", "Inductor_SMD:L_0402_1005Metric"), "39nH 0402 inductor"),
        (state_value("1MH 500MA", "1210", "L"), "1mH 500mA 1210 inductor"),
        (state_value("1M", "0603", "R"), "1MΩ 0603 resistor"),
        (state_value("10k", "0603"), None),
        (state_value("10uF", "0603", "R"), None),
        (state_value("600R", "L_0603_1608Metric", "FB"), None),
    ],
)
def test_a_value_takes_its_unit_from_the_reference_or_footprint(stated, query):
    passive = parse_passive(stated)
    assert (passive and passive.format_query()) == query


def test_only_separators_between_digits_are_significant():
    assert create_number_key("lm1117 mpx-3.3/nopb") == "LM1117MPX3.3NOPB"
    assert create_number_key("1 - 1734–5") == "1-1734-5"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("ST", "STMicroelectronics", True),
        ("Vishay Dale", "Vishay Intertech", True),
        ("Analog Devices Inc./Maxim Integrated", "Maxim", True),
        ("Murata Electronics", "Samsung Electronics", False),
        ("Taiwan Semiconductor", "ON Semiconductor", False),
        ("Micro Commercial Co", "Microchip Tech", False),
        ("Shenzhen Sunlord", "Shenzhen Fuman Elec", False),
        ("Texas Instruments", "", False),
    ],
)
def test_makers_are_compared_by_their_distinctive_words(first, second, expected):
    assert is_same_maker(first, second) == is_same_maker(second, first) == expected
