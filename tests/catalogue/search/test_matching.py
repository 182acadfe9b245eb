"""What a query finds, in which order, and how it is reported, in a catalogue with known answers."""

import random

import msgspec
import pytest

from partrec.catalogue.request_values import RequestError
from tests.catalogue.stores import build_recommender

MLCC = "Capacitors/Multilayer Ceramic Capacitors"
LDO = "Power/Voltage Regulators - Linear, Low Drop Out"


def create_part(name, number, path, style, maker="Acme", description=None, **parameters):
    return {
        "componentId": name,
        "componentNumber": number,
        "family": path.split("/")[-1],
        "familyPath": path,
        "style": style,
        "maker": maker,
        "description": description,
        "parameters": {key.replace("_", " "): value for key, value in parameters.items()},
    }


PARTS = [
    create_part("c100n", "CC0603KRX7R9BB104", MLCC, "0603", "YAGEO",
                Capacitance="100nF", Voltage_Rating="50V", Dielectric="X7R"),
    create_part("c100n_16", "CL10B104KO8NNNC", MLCC, "1608 Metric", "Samsung",
                Capacitance="0.1µF", Voltage_Rating="16V", Dielectric="X7R"),
    create_part("c10u", "GRM21BR61A106KE19L", MLCC, "0805", "Murata Electronics",
                Capacitance="10uF", Voltage_Rating="10V"),
    create_part("c22p", "GRM1555C1H220JA01D", MLCC, "0402", "Murata Electronics",
                Capacitance="22pF", Dielectric="NP0"),
    create_part("l10u", "DFE201210U-100M", "Magnetics/Power Inductors", "0805",
                "Murata Electronics", Inductance="10uH", Current_Rating="500mA"),
    create_part("r4k7", "RC0402FR-074K7L", "Resistors/Chip Resistors", "0402", "YAGEO",
                Resistance="4.7kΩ", Tolerance="±1%", Power="1/16W"),
    create_part("r22", "RC0402FR-0722RL", "Resistors/Chip Resistors", "0402", "YAGEO",
                Resistance="22Ω"),
    create_part("r10k", "CRCW060310K0FKEA", "Resistors/Chip Resistors", "0603", "Vishay Intertech",
                Resistance="10kΩ"),
    create_part("r10m", "WSL0805R0100FEA", "Resistors/Chip Resistors", "0805", "Vishay Intertech",
                Resistance="10mΩ"),
    create_part("r10meg", "CRCW080510M0FKEA", "Resistors/Chip Resistors", "0805",
                "Vishay Intertech", Resistance="10MΩ"),
    create_part("zener", "BZT52C3V3", "Diodes/Zener Diodes", "SOD-123", "onsemi",
                Zener_Voltage="3.3V", Impedance="10kΩ"),
    create_part("ldo", "TLV70033DDCR", LDO, "SOT-23-5", "Texas Instruments", Output_Voltage="3.3V"),
    create_part("ldo_rad", "TPS7H1101A-SP", LDO, "CFP-16", "Texas Instruments",
                Output_Voltage="3.3V", Total_Dose="100 krad"),
    create_part("ldo_1v8", "AMS1117-1.8", LDO, "SOT-223", Output_Voltage="1.8V", Input="3.3V~12V"),
    create_part("buck", "TPS54331", "Power/Buck Regulators", "SOIC-8") | {"nasaSection": "Linear"},
    create_part("crystal", "X322516MLB4SI", "Timing/Crystals", "SMD3225-4P", Frequency="16MHz"),
    create_part("oscillator", "SG-8018CG 16.0000M-TJHSA0", "Timing/Crystal Oscillators", "SMD",
                Frequency="16MHz"),
    create_part("nmos", "1N60", "Transistors/MOSFETs", "TO-236", Channel="N-Channel"),
    create_part("pmos", "AO3401A", "Transistors/MOSFETs", "SOT-23", Channel="P-Channel"),
    create_part("npn", "BC817", "Transistors/Transistors (NPN, PNP)", "SOT-323", Type="NPN"),
    create_part("pnp", "BC857", "Transistors/Transistors (NPN, PNP)", "SOT-323", Type="PNP"),
    create_part("tvs", "SMF5V0A", "Diodes/TVS", "SMF"),
    create_part("pot", "3314J", "Resistors/Variable Resistors", None, Resistance="10kΩ"),
    create_part("jumper", "ERJ-3GEY0R00V", "Resistors/Chip Resistors", "0603", Resistance="0Ω"),
    create_part("mcu", "STM32F103C8T6", "Microcontrollers", "LQFP-48(7x7)", "STMicroelectronics"),
    create_part("mcu_reel", "STM32F103C8T6TR", "Microcontrollers", "LQFP-48(7x7)",
                "STMicroelectronics"),
    create_part("mcu_clone", "STM32F103C8T6-A1", "Microcontrollers", "QFN-48"),
    create_part("mcu_board", "EVB-STM32F103C8T6", "Boards", None,
                description="Blue evaluation board with RS-485, 12V input"),
    create_part("opamp", "LM358DR", "Amplifiers/Operational Amplifiers", "SOIC-8",
                "Texas Instruments"),
    create_part("trimmer", "3296W-1-103LF", "Potentiometers", None, "BOURNS"),
    create_part("named_47k", "47K", "Boards", None),
    create_part("named_like_value", "22R-0402", "Boards", None),
    create_part("cyrillic", "К155ЛА3", "Logic", "DIP-14"),
    create_part("long", "SIT3372AI-1B2-33NC148.500000-REV-A-LONG-1", "Timing/Clocks", None),
    create_part("unnumbered", None, "Boards", None),
]  # fmt: skip
WITHDRAWN = [create_part("obsolete", "LM741CN/NOPB", "Amplifiers/Operational Amplifiers", "DIP-8")]
MCUS = ["mcu", "mcu_reel", "mcu_clone", "mcu_board"]


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    return build_recommender(tmp_path_factory.mktemp("search"), PARTS, WITHDRAWN)


def search(recommender, text):
    return [part.componentId for part in recommender.predict({"query": text, "k": 50}).components]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("STM32F103C8T6", MCUS),  # exact, packaging suffix, prefix, substring
        ("stm32-f103.c8t6", MCUS),
        ("stm32 f103 c8 t6", MCUS),
        ("STM32F1O3C8T6", MCUS),
        ("STM32F103C8T6TR", ["mcu_reel", "mcu"]),
        ("A03401A", ["pmos"]),
        ("LM358D", ["opamp"]),
        ("LM358DR-TR", ["opamp"]),
        ("LM 358 soic-8", ["opamp"]),
        ("1117", ["ldo_1v8"]),
        ("ams", ["ldo_1v8"]),
        ("SG-8018CG 16.0000M-TJHSA0", ["oscillator"]),
        ("SG-8018CG 16.0000M-TJHAS0", ["oscillator"]),
        ("SG-8081CG 16.0000M-TJHSA0", ["oscillator"]),
        ("TLV70O3DDCR", ["ldo"]),
        ("TLV7003E", ["ldo"]),  # a typo in a prefix
        ("TLV70033xxx", ["ldo"]),  # a placeholder for the variant
        ("1n60", ["nmos"]),  # not 1.6 nF
        ("3296W", ["trimmer"]),  # not a power
        ("47K", ["named_47k"]),
        ("22r-0402", ["named_like_value", "r22"]),
        ("к155-ла", ["cyrillic"]),
        ("SIT3372AI-1B2-33NC148.500000-REV-A-LONG-1", ["long"]),
        ("r10meg", ["r10meg"]),
        ("unnumbered", ["unnumbered"]),
        ("LM741CN/NOPB", []),
    ],
)
def test_part_numbers(recommender, text, expected):
    assert search(recommender, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.1uF 50V X7R 0603", ["c100n"]),
        ("0603 x7r 50 V 100 nF", ["c100n"]),
        ("100N/50V", ["c100n"]),
        ("100nF16V", ["c100n_16"]),
        ("4k7±1%", ["r4k7"]),
        ("ldo 1.8", ["ldo_1v8"]),
        ("100n-16V", ["c100n_16"]),
        ("100000pF 1608 metric", ["c100n", "c100n_16"]),
        ("4k7 R_0402_1005Metric", ["r4k7"]),
        ("4.7k", ["r4k7"]),  # not the part 47K
        ("4700 ohm 1% 62.5mW", ["r4k7"]),
        ("4700 Resistor_SMD:R_0402_1005Metric_Pad0.72x0.64mm_HandSolder", ["r4k7"]),
        ("4K7 RESC1005X40N", ["r4k7"]),
        ("22 R 0402", ["r22", "named_like_value"]),
        ("22 0402", ["r22"]),
        ("22 C0402", ["c22p", "r22"]),
        ("22P_0402 c0g", ["c22p"]),
        ("murata 10u 0805", ["c10u", "l10u"]),
        ("10u L_0805_2012Metric", ["l10u", "c10u"]),
        ("10u ind 500MA", ["l10u"]),
        ("10m 0805", ["r10m"]),
        ("10M 0805", ["r10meg"]),
        ("10k", ["r10k", "pot", "zener"]),
        ("pnp transistor", ["pnp"]),
        ("nmos mosfet", ["nmos"]),
        ("SMF5V0A D_SMF", ["tvs"]),
        ("STM32F103C8T6 Custom:Blue_Module", MCUS),
        ("STM32F103C8T6-B QFN-48", ["mcu_clone"]),
        ("zero ohm 0603", ["jumper"]),
        ("104 0603 capacitor", ["c100n", "c100n_16"]),
        ("103 0603 resistor", ["r10k"]),
        ("10k C_0603", ["r10k"]),
        ("rad hard ldo 3.3V", ["ldo_rad"]),
        ("3V3 LDOs", ["ldo", "ldo_rad", "ldo_1v8"]),
        ("LDOs", ["ldo_1v8", "ldo", "ldo_rad"]),  # not a regulator in the section Linear
        ("TI op amp", ["opamp"]),
        ("vish res 0603", ["r10k"]),
        ("ceramic capaciter samsung", ["c100n_16"]),
        ("xtal 16M", ["crystal", "oscillator"]),
        ("crystal 3225", ["crystal"]),
        ("n-channel mosfets in SOT 23", ["nmos"]),
        ("pfet", ["pmos"]),
        ("STM32F103 LQFP-48_7x7mm_P0.5mm", ["mcu", "mcu_reel"]),
        ("rs485 blue 12V", ["mcu_board"]),
    ],
)
def test_values_packages_and_words(recommender, text, expected):
    assert search(recommender, text) == expected
    assert recommender.predict({"query": text}).interpretation.unmatched == []


@pytest.mark.parametrize(
    ("text", "expected", "unmatched"),
    [
        ("10k qwxyz 0603", ["r10k"], ["qwxyz"]),
        ("100V 10uF", ["c10u"], ["100V"]),
        ("vishay 4k7", ["r4k7"], ["vishay"]),  # each matches, but never both
        ("0402 10uF", ["c10u"], ["0402"]),
        ("SOT-23 LM358", ["opamp"], ["SOT-23"]),
        ("zener 1V8", ["zener"], ["1V8"]),
        ("Texas Instruments zener", ["zener"], ["Texas Instruments"]),
        ("zener 1N6X", ["zener"], ["1N6X"]),  # one typo from 1N60, but too short to prevail
        ("qwxyz", [], ["qwxyz"]),
        ("*", [], ["*"]),
        ("10uF NOT murata", ["c10u"], ["NOT"]),
        ("10uF'; DROP TABLE parts --", ["c10u"], ["TABLE", "DROP", "parts", "--"]),
    ],
)
def test_unmatched_words_are_reported(recommender, text, expected, unmatched):
    assert search(recommender, text) == expected
    actual = recommender.predict({"query": text}).interpretation.unmatched
    assert sorted(actual) == sorted(unmatched)


def test_interpretation_and_explanation(recommender):
    prediction = recommender.predict({"query": "yag 0.1uF caps C_0603 x7r", "explain": True})
    assert [(term.text, term.kind, term.value) for term in prediction.interpretation.terms] == [
        ("yag", "maker", "yageo"),
        ("0.1uF", "value", "100nF"),
        ("caps", "kind", "capacitor"),
        ("C_0603", "package", "0603"),
        ("x7r", "word", "X7R"),
    ]
    assert (prediction.source, prediction.total) == ("search", 1)
    reasons = recommender.predict({"query": "STM32F103C8T6", "explain": True}).components
    assert [part.why.text for part in reasons] == [
        "Part number is STM32F103C8T6",
        "Part number is STM32F103C8T6 in other packaging",
        "Part number starts with STM32F103C8T6",
        "Part number contains STM32F103C8T6",
    ]
    [term] = recommender.predict({"query": "TLV70O3DDCR"}).interpretation.terms
    assert term.kind == "similar_part_number"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stm32f103c8t6", {"exact": ["mcu"], "suffix": ["mcu_reel"]}),
        ("LM-358-DR", {"punctuation": ["opamp"]}),
        ("A03401A", {"lookalike": ["pmos"]}),
        ("LM741CN", {"suffix": ["obsolete"]}),
        ("obsolete", {"id": ["obsolete"]}),
        ("STM32F103", {}),
        ("AMS1117-1.87", {}),  # 7 is a reel size only after a separator
        ("", {}),
    ],
)
def test_lookup_says_how_a_whole_number_matched(recommender, text, expected):
    catalogue = recommender.catalogue
    matches = catalogue.search_index.find_part_numbers(text)
    assert {match: catalogue.store.ids.strings.take(x) for match, x in matches.items()} == expected


def test_blank_query_matches_every_active_part(recommender):
    actual = search(recommender, " ")
    assert sorted(actual) == sorted(part["componentId"] for part in PARTS)
    # Parts with parameters or a description lead, by part number.
    assert actual[:2] == ["nmos", "pot"]
    assert actual.index("unnumbered") > actual.index("crystal")


def test_sort_by_part_number(recommender):
    def list_ids(**fields):
        return [part.componentId for part in recommender.predict(fields).components]

    expected = ["named_like_value", "named_47k", "mcu_board", "unnumbered"]
    assert list_ids(query="boards", sort="componentNumber") == expected
    assert list_ids(query="boards", sort="-componentNumber") == [*expected[2::-1], "unnumbered"]
    assert list_ids(query="boards", sort="-componentNumber", k=1, offset=1) == ["named_47k"]


def test_ldo_falls_back_to_regulators_if_the_catalogue_has_no_such_word(tmp_path):
    parts = [create_part("regulator", "RH117", "Voltage Regulators", None), PARTS[0]]
    assert search(build_recommender(tmp_path, parts), "ldo") == ["regulator"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("secret" * 50, "300 characters"), ("secret " * 25, "25 words"), ("1k;" * 49, "49 terms")],
)
def test_oversized_query_is_rejected_without_being_quoted(recommender, text, message):
    with pytest.raises(RequestError, match=message) as error:
        search(recommender, text)
    assert text[:3] not in str(error.value)


def test_random_text_gives_a_consistent_response(recommender):
    rng = random.Random(0)
    fragments = [
        *"0 1 10 4k7 .1 0603 uF R C_ L _ - / , ; : ( ) [ \" ' * % ± ~ @ \\".split(),
        *"µΩßİ½²٣电😀",
        *"SOT 23 mm Metric e99 rad hard and LM358 STM32 TR {} {0} %s cap N meg".split(),
        *[" "] * 12,
        *"\t\n\0\ud800\u200b\u3000",
    ]
    for _ in range(1500):
        text = "".join(rng.choices(fragments, k=rng.randint(1, 9)))
        prediction = recommender.predict({"query": text, "k": 50, "explain": True})
        ids = [part.componentId for part in prediction.components]
        scores = [part.score for part in prediction.components]
        assert prediction.total == len(set(ids)) == len(ids), text
        assert scores == sorted(scores, reverse=True), text
        assert ids or prediction.interpretation.unmatched, text
        assert msgspec.json.encode(prediction)
