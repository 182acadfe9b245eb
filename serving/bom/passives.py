"""Generic resistors, capacitors and inductors, which a bill states by value and footprint."""

import re
from dataclasses import dataclass

from ...catalogue.parameters.packages import normalize_package, parse_package
from ...catalogue.parameters.units import NO_UNIT
from ...catalogue.parameters.values import (
    Quantity,
    format_quantity,
    normalize_label,
    parse_quantity,
    parse_value,
    restore_milli_prefix,
)
from ...catalogue.response_types import Component
from ...catalogue.search.footprints import DESIGNATORS
from ...catalogue.search.term_keys import PASSIVE_KINDS
from .reader import StatedPart

_PRINCIPAL_PARAMETERS = {"Ω": "resistance", "F": "capacitance", "H": "inductance"}
_WORD_SEPARATOR = re.compile(r"[\s_;]+|(?<!\d)[,/]|[,/](?!\d)")
_FILLER_WORDS = frozenset("r c l res cap resistor capacitor inductor unpolarized smd".split())


@dataclass(frozen=True)
class PassiveSpecification:
    value: Quantity
    package: str | None
    ratings: tuple[str, ...]  # further words of the value, such as 50V and X7R

    def format_query(self) -> str:
        kind = PASSIVE_KINDS[self.value.unit]
        words = (format_quantity(self.value), *self.ratings, self.package, kind)
        return " ".join(filter(None, words))

    def is_met_by(self, part: Component) -> bool:
        """Whether the catalogue states every value of the specification for `part`."""
        described_packages = map(parse_package, _WORD_SEPARATOR.split(part.description or ""))
        style = normalize_package(part.style or "")
        has_package = self.package and self.package in ([style] if style else described_packages)
        if not has_package or self.value not in self.list_principal_values(part):
            return False
        texts = [*(part.parameters or {}).values(), *(part.maker or "").split()]
        stated_values = {value for text in texts for value in parse_value(text)}
        stated_values.update(map(normalize_label, re.findall(r"\w+", part.family or "")))
        return all(stated_values.issuperset(parse_value(rating)) for rating in self.ratings)

    def list_principal_values(self, part: Component) -> list[Quantity]:
        """The resistances, capacitances or inductances of `part`, without test conditions."""
        unit = self.value.unit
        return [
            quantity._replace(condition="")
            for name, text in (part.parameters or {}).items()
            if normalize_label(name).startswith(_PRINCIPAL_PARAMETERS[unit])
            and (quantity := parse_quantity(text, unit))
            and quantity.unit == unit
        ]


def parse_passive(stated: StatedPart) -> PassiveSpecification | None:
    """None unless a value starts with a resistance, capacitance or inductance.

    A value without a unit, such as `47n`, takes it from the reference or from the footprint.
    """
    footprint = stated.parse_footprint()
    designator = stated.reference_prefix or (footprint and footprint.designator)
    unit, noun = DESIGNATORS.get(designator or "", (NO_UNIT, ""))
    if designator and PASSIVE_KINDS.get(unit) != noun:
        return None  # such as a thermistor, a ferrite bead or a resistor network
    for text in stated.values:
        first, *words = map(restore_milli_prefix, _WORD_SEPARATOR.split(text))
        if words and words[0].isalpha() and parse_quantity(first + words[0], unit):
            first += words.pop(0)  # as in `10 kOhm`
        value = parse_quantity(first, unit)
        if value and value.unit in PASSIVE_KINDS and unit in (NO_UNIT, value.unit):
            package = stated.package or normalize_package(stated.footprint)
            return PassiveSpecification(value, package, _list_ratings(words, package))
    return None


def _list_ratings(words: list[str], package: str | None) -> tuple[str, ...]:
    return tuple(
        word
        for word in words
        if word and word.lower() not in _FILLER_WORDS and normalize_package(word) != package
    )
