import random
import re
from pathlib import Path

import pytest

from partrec.catalogue.alternatives.builder import write_alternatives_index
from partrec.catalogue.alternatives.rules import read_rules
from partrec.catalogue.alternatives.settings import AlternativesSettings
from partrec.catalogue.index_segments import IndexOptions
from partrec.catalogue.item_store import PARAMETERS_DIRECTORY, ItemStore
from partrec.catalogue.parameters.index import ParameterIndex
from partrec.core.errors import SettingsError
from tests.catalogue.alternatives.parts import create_capacitor, create_part, get_matches
from tests.catalogue.stores import build_recommender, build_store

MANUAL = (Path(__file__).parents[3] / "docs/alternatives.md").read_text()
[EXAMPLE] = re.findall(r"```ini\n(.*?)```", MANUAL, re.DOTALL)


def write_rules(directory, content):
    path = directory / "mine.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def list_grades(directory, content, parts):
    """For each original, whose id ends in 0, the grades of its alternatives by id."""
    options = IndexOptions(AlternativesSettings(rules=write_rules(directory, content)))
    recommender = build_recommender(directory, parts, options=options)
    originals = [part["componentId"] for part in parts if part["componentId"].endswith("0")]
    matches = (get_matches(recommender, original) for original in originals)
    return {part_id: grade for match in matches for part_id, (grade, _) in match.items()}


def test_the_example_in_the_manual_extends_and_overrides(tmp_path):
    relay = {"Coil Voltage": "5V", "Contact Form": "SPDT", "Contact Current": "2A"}
    resistor = {"Widerstandswert": "1kΩ", "Tolerance": "5%", "Power": "1W", "Type": "Thick film"}
    parts = [
        create_part("K0", "Signal Relays", relay),
        create_part("K1", "Signal Relays", relay | {"Contact Current": "5A"}),
        create_part("K2", "Signal Relays", relay | {"Coil Voltage": "12V"}),
        create_part("R0", "Widerstand", resistor),
        create_part("R1", "Resistors", resistor | {"Type": "Thin film", "Power": "2W"}),
        create_part("R2", "Resistors", resistor | {"Tolerance": "1%"}),
    ]
    grades = list_grades(tmp_path, EXAMPLE, parts)
    assert grades == {"K1": "upgrade", "K2": "similar", "R1": "upgrade", "R2": "similar"}


def test_a_replaced_rule_keeps_only_qualification(tmp_path):
    content = "[rules.ceramic_capacitor]\nreplace = true\nequal = ['Capacitance']"
    parts = [
        create_capacitor("C0", qualified=True),
        create_capacitor("C1", {"Voltage Rating": "4V"}, qualified=True),
        create_capacitor("C2", qualified=False),
    ]
    assert list_grades(tmp_path, content, parts) == {"C1": "equivalent", "C2": "similar"}


def test_the_fingerprint_follows_the_meaning(tmp_path):
    fingerprint = read_rules(write_rules(tmp_path, EXAMPLE)).fingerprint
    saved_on_windows = "\ufeff" + EXAMPLE.replace("\n", "\r\n")
    assert read_rules(write_rules(tmp_path, saved_on_windows)).fingerprint == fingerprint
    assert (
        read_rules(write_rules(tmp_path, EXAMPLE.replace("Coil", "Drive"))).fingerprint
        != fingerprint
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[rules.resistor", "is not valid UTF-8 TOML"),
        ("[rule.resistor]", "unknown table `rule`; did you mean `rules`?"),
        ("[rules.resistor]\nat_lest = ['Power']", "rules.resistor has the unknown key `at_lest`"),
        ("[rules.resistor]\nequal = 'Power'", "rules.resistor.equal is invalid: Expected `array`"),
        ("[rules.resistor]\nmatch = ['(']", "rules.resistor.match is invalid"),
        ("[rules.resistor]\nmatch = ['a)(b']", "rules.resistor.match is invalid"),
        ("[rules.resistor]\nignore = ['Powr']", "`Powr`; did you mean `Power`?"),
        ("[rules.resistor]\noptional = ['Colour']", "rules.resistor.optional has the unknown"),
        ("[rules.resistor]\nequal = ['A']\nat_most = ['A']", "`A`, which is also in `equal`"),
        ("[rules.resistors]\nequal = ['Power']", "rules.resistors.match is missing"),
        ("[rules.relay]\nmatch = ['relay']", "rules.relay compares no parameter"),
        ("[rules.a]\nmatch = ['a']\nbase = 'diod'", "rules.a.base has the unknown rule `diod`"),
        ("[rules.diode]\nbase = 'sic_diode'", "its own base"),
        ("[rules.'']\nmatch = ['a']\nequal = ['A']", "has an empty name"),
        pytest.param(
            "".join(f"rules.r{n}.base = 'r{n + 1}'\n" for n in range(1100)),
            "rules.r10.base is in a chain of over 10 bases",
            id="a long chain",
        ),
        ("[conditions]\nESR = 'lower'", "conditions.ESR is invalid"),
        ("[patterns]\nradiation = ['x']", "did you mean `radiation_names`?"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(SettingsError, match=re.escape(message)) as error:
        read_rules(path := write_rules(tmp_path, content))
    assert str(error.value).startswith(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match="There is no file .*absent.toml"):
        read_rules(str(tmp_path / "absent.toml"))


@pytest.mark.parametrize(
    "content",
    [
        "[rules.diode]\nignore = ['Recovery Time', 'Type', 'Configuration']",
        "[rules.capacitor]\nreplace = true\nequal = ['Capacitance']",
    ],
)
def test_a_parameter_may_be_dropped_although_subkinds_mention_it(tmp_path, content):
    rules = read_rules(write_rules(tmp_path, content)).rules
    names = {*rules["switching_diode"].constraints, *rules["film_capacitor"].constraints}
    assert not {"Recovery Time", "Dielectric"} <= names


def test_a_corrupted_file_is_read_or_rejected(tmp_path):
    rng, outcomes = random.Random(0), set()
    tokens = re.findall(rb"\w+|.", EXAMPLE.encode(), re.DOTALL)
    replacements = [*tokens, b"", b"\xff", b"\0", b"true", b"1", b"{}", b"[]", b"base", b"\\", b"*"]
    for _ in range(200):
        mutated = list(tokens)
        for _ in range(rng.randint(1, 2)):
            mutated[rng.randrange(len(mutated))] = rng.choice(replacements)
        path = write_rules(tmp_path, b"".join(mutated))
        try:
            outcomes.add("resistor" in read_rules(path).rules)
        except SettingsError as error:
            outcomes.add(str(error)[: len(path)])
    assert outcomes == {True, path}


def test_a_rule_or_a_parameter_that_applies_to_no_part_is_reported(tmp_path):
    content = "[rules.relay]\nmatch = ['relay']\nat_least = ['Voltage Ratin']"
    directory = build_store(tmp_path, [create_capacitor("C0")])
    store = ItemStore(directory)
    parameters = ParameterIndex(directory / PARAMETERS_DIRECTORY, store)
    rules = read_rules(write_rules(tmp_path, content))
    assert write_alternatives_index(tmp_path / "index", store, parameters, rules).notes == [
        "rules.relay matches no part.",
        "rules.relay names `Voltage Ratin`, which no part states; did you mean `Voltage Rating`?",
    ]
