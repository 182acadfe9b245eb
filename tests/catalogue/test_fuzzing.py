"""Mutated input to the value parser, the query parser and the rules reader."""

import json
import math
import random
from collections import Counter

from partrec.catalogue.alternatives.settings import AlternativesSettings
from partrec.catalogue.index_segments import IndexOptions
from partrec.catalogue.parameters.packages import normalize_package
from partrec.catalogue.parameters.values import Quantity, parse_value
from partrec.catalogue.request_values import RequestError
from partrec.catalogue.search.query_parser import MAX_TOKENS, parse_query
from partrec.core.errors import SettingsError
from tests.catalogue.stores import build_recommender
from tests.fuzzing import generate_text
from tests.serving.small_catalogue import PARTS

RULE_NAMES = ["capacitor", "ceramic_capacitor", "diode", "a", "x.y", ""]
PARAMETER_NAMES = ["Capacitance", "capacitance", "Tolerance", "Type", "qualified", "-", "max", "\0"]
PATTERNS = [".", "cap", "^$", "a*", r"\b", r"\C", "(?P<n>c)", "(?-i)C", "|", r"\Qa"]


def generate_rule(rng):
    names = rng.sample(PARAMETER_NAMES, 3)
    optional_lines = [
        f"base = '{rng.choice(RULE_NAMES)}'",
        "replace = true",
        f"exclude = ['{rng.choice(PATTERNS)}']",
        f"{rng.choice(['expected', 'optional', 'minor'])} = {json.dumps(names[:1])}",
        f"implied_by = [{{{json.dumps(names[1])} = {json.dumps(rng.choice([False, *PATTERNS]))}}}]",
        f"aliases = {{{json.dumps(names[0])} = {json.dumps(names[1:])}}}",
    ]
    lines = [
        f"[rules.'{rng.choice(RULE_NAMES)}']",
        f"match = ['{rng.choice(PATTERNS)}']",
        f"{rng.choice(['equal', 'at_least', 'at_most', 'covers'])} = {json.dumps(names)}",
    ]
    return "\n".join(lines + rng.sample(optional_lines, 2))


def test_a_value_has_finite_quantities_and_no_empty_label():
    rng, element_types = random.Random(0), set()
    for _ in range(3000):
        text = generate_text(rng)
        assert normalize_package(text) != "", text
        for element in parse_value(text, rng.choice(["", "F", "Ω", "°C", "s", "H"])):
            element_types.add(type(element))
            if isinstance(element, Quantity):
                assert -math.inf < element.low <= element.high < math.inf, text
            else:
                assert element, text
    assert element_types == {Quantity, str}


def test_a_query_is_parsed_or_exceeds_a_limit():
    rng = random.Random(0)
    for _ in range(2000):
        text = generate_text(rng)
        try:
            tokens = parse_query(text)
        except RequestError as error:
            assert "the limit is" in str(error), text
        else:
            assert bool(text.split()) <= len(tokens) <= MAX_TOKENS, text


def test_rules_are_rejected_or_can_be_applied(tmp_path):
    rng, outcomes, path = random.Random(0), Counter(), tmp_path / "rules.toml"
    for index in range(10):
        path.write_text(generate_rule(rng))
        try:
            options = IndexOptions(AlternativesSettings(rules=str(path)))
        except SettingsError as error:
            outcomes[str(error)[: len(str(path))]] += 1
        else:
            recommender = build_recommender(tmp_path / str(index), PARTS, options=options)
            outcomes[recommender.predict({"similar_to": "C1", "explain": True}).source] += 1
    assert outcomes.keys() == {str(path), "model"}
