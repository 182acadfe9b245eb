import random

import pytest

from partrec.catalogue.parameters.values import (
    Quantity,
    format_quantity,
    parse_quantity,
    parse_value,
    restore_milli_prefix,
)

MICRO_SIGN, GREEK_MU, OHM_SIGN, GREEK_OMEGA = "\u00b5", "\u03bc", "\u2126", "\u03a9"


@pytest.mark.parametrize(
    "texts, number, unit",
    [
        (f"0.1uF|100nF|100 nF|.1{MICRO_SIGN}F|0,1 {GREEK_MU}F|100NF|100000pF|1e-7F", 1e-7, "F"),
        (f"4.7k{OHM_SIGN}|4.7 k{GREEK_OMEGA}|4K7 ohm|4.7KOhms|4,700 Ohm|4700R", 4700, "Ω"),
        ("4R7|4r7|4.7Ω|4700mΩ|4.7R", 4.7, "Ω"),
        ("R47|0R47|470 mOhm", 0.47, "Ω"),
        ("0R|0Ω|0Ohms", 0, "Ω"),
        ("1mΩ|0R001", 1e-3, "Ω"),
        ("1MΩ|1 megohm|1M ohm", 1e6, "Ω"),
        ("10MHz|10MHZ|10mhz|10000kHz", 1e7, "Hz"),
        ("10mHz", 0.01, "Hz"),
        ("5pA|5PA|0.005nA", 5e-12, "A"),
        ("5kPa|5Kpa|50hPa", 5000, "Pa"),
        ("1MW", 1e6, "W"),
        ("1/16W|0.063W, 1/16W", 0.0625, "W"),
        ("1/8W|⅛ W|125mW|0,125W|0.125 Watt|0.125W, 1/8W", 0.125, "W"),
        ("±10%|10%|+/-10 %|-10%~+10%|＋－１０％", 10, "%"),
        ("±100ppm/℃|100 ppm/°C|100PPM/K", 100, "ppm/°C"),
        ("100 krad|100krad(Si)|100 kRad (Si)|0.1Mrad|1kGy|100 krad TID", 1e5, "rad"),
        ("3V3|3.3V|3,3 V|3.3VDC|3.3V DC|3300mV|3.3V (Max)|≤3.3V|DC 3.3V|Max 3.3V", 3.3, "V"),
        ("−40℃|-40°C|-40°F|-40 degC", -40, "°C"),
        ('2.54mm|100mil|0.1"|0.100" (2.54mm)', 0.00254, "m"),
        ("4u7H|4.7UH|4U7H", 4.7e-6, "H"),
        ("0.5V/us|500V/ms", 5e5, "V/s"),
        ("10u|10µ", 1e-5, ""),
        ("4k7|4K7|4.7k|4700", 4700, ""),
    ],
)
def test_spellings_of_a_quantity_are_equal(texts, number, unit):
    actual = {text: parse_quantity(text) for text in texts.split("|")}
    assert actual == dict.fromkeys(actual, Quantity(number, number, unit))


@pytest.mark.parametrize(
    "text, expected",
    [
        ("-55℃~+125℃", (-55, 125, "°C", "")),
        ("-55 to 125 °C", (-55, 125, "°C", "")),
        ("-55°C - 125°C", (-55, 125, "°C", "")),
        ("-40°C ~ 85°C (TA)", (-40, 85, "°C", "ta")),
        ("800mV..1.85V", (0.8, 1.85, "V", "")),
        ("173~207mcd", (0.173, 0.207, "cd", "")),
        ("20~20kHz", (20, 20_000, "Hz", "")),
        ("4.5-5.5V", (4.5, 5.5, "V", "")),
        ("-20%, +80%", (-20, 80, "%", "")),
        ("+80/-20%", (-20, 80, "%", "")),
        ("5Ω@10V", (5, 5, "Ω", "10V")),
        ("600 Ohm @ 0.1 GHz", (600, 600, "Ω", "100MHz")),
        ("3000hrs@105℃", (10_800_000, 10_800_000, "s", "105°C")),
        ("28mΩ@10V,5.8A", (0.028, 0.028, "Ω", "10V,5.8A")),
        ("600W@10/1000us", (600, 600, "W", "10/1000us")),
        ("250VAC", (250, 250, "V", "AC")),
        ("250V (AC)", (250, 250, "V", "AC")),
    ],
)
def test_ranges_and_conditions(text, expected):
    assert parse_value(text) == [expected]


@pytest.mark.parametrize(
    "text",
    "X7R 0603 R0603 1N4148 2N7002 1N34 74HC595 1x2P 10/1000us 5/12V 61000-4 1V~2A 1.2.3V 500MA "
    "1/0W NaNV 1e999V".split(),
)
def test_codes_and_ambiguous_texts_stay_labels(text):
    assert parse_value(text) == [text.casefold()]


@pytest.mark.parametrize(
    "text, unit, number",
    [("10m", "m", 10), ("10m", "Ω", 0.01), ("22P", "F", 22e-12), ("4R7", "H", 4.7e-6)],
)
def test_expected_unit_resolves_an_open_dimension(text, unit, number):
    assert parse_quantity(text, unit) == (number, number, unit, "")


@pytest.mark.parametrize("unit", "Ω F H V A W Hz s rad".split())
def test_no_prefixed_unit_is_mistaken_for_another_unit(unit):
    for prefix, exponent in zip("pnumk", (-12, -9, -6, -3, 3), strict=True):
        assert parse_quantity(f"1{prefix}{unit}")[1:3] == (float(f"1e{exponent}"), unit)


def test_a_stated_unit_overrides_the_expected_one():
    assert parse_quantity("10V", "F").unit == "V"


def test_only_free_text_reads_an_upper_case_m_as_milli():
    texts = ["500MA", "500MW", "10MH", "10MHZ", "1MΩ"]
    assert [parse_quantity(restore_milli_prefix(t)).low for t in texts] == [
        0.5,
        0.5,
        0.01,
        1e7,
        1e6,
    ]


def test_lists_and_placeholders():
    assert parse_value("1.8V, 3V~3.6V") == [(1.8, 1.8, "V", ""), (3, 3.6, "V", "")]
    assert parse_value("+5V, -5V") == [(5, 5, "V", ""), (-5, -5, "V", "")]
    assert parse_value("5Ω@10V,1A, 8Ω@4.5V,1A") == [(5, 5, "Ω", "10V,1A"), (8, 8, "Ω", "4.5V,1A")]
    assert parse_value("Surface Mount,Right Angle") == ["surfacemount", "rightangle"]
    assert (
        parse_value(" - ") == parse_value("N/A") == parse_value("") == parse_value("_, _ _") == []
    )


def test_format_chooses_the_prefix():
    texts = ["0.1uF", "4700 ohm", "1000V", "-55℃~+125℃", "5000mΩ@10V", "100mil", "0R"]
    assert [format_quantity(parse_quantity(text)) for text in texts] == (
        "100nF 4.7kΩ 1kV -55°C~125°C 5Ω@10V 2.54mm 0Ω".split()
    )


def test_format_avoids_a_mega_prefix_that_would_not_parse():
    texts = ["2000hrs", "1500kV", "2000km"]
    formatted = [format_quantity(parse_quantity(text)) for text in texts]
    assert formatted == ["7200ks", "1500kV", "2000km"]


def test_random_text_parses_and_quantities_survive_formatting():
    rng, quantity_count = random.Random(0), 0
    tokens = [*"0157.,/-+±~@() emMkKuµnpRVFAWΩ%℃T²٣\ud800\x00", "Hz", "ppm", " to ", "AC", "10"]
    for _ in range(20_000):
        text = rng.choice("124") + "".join(rng.choices(tokens, k=rng.randrange(7)))
        for element in parse_value(text):
            if isinstance(element, Quantity):
                quantity_count += 1
                assert element.low <= element.high
                number = element._replace(condition="")
                assert parse_quantity(format_quantity(number), number.unit) == number, text
    assert quantity_count > 5000


@pytest.mark.parametrize("unit", ["1", "1,", "(", "1~", " ", "1@1,", "\u0301\u0316"])
def test_a_very_long_text_is_parsed(unit):
    assert isinstance(parse_value("x" + unit * 20_000)[0], str)
