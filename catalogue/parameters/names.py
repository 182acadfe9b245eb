"""The unit that a parameter's name implies, for values that state none, such as `4k7` and `10`."""

import re
from typing import NamedTuple

from .units import NO_UNIT, parse_unit
from .values import Quantity, normalize_characters, parse_value

# Neither the plural in `Winding(s)` nor the ambient temperature `(Ta)` is a unit.
_BRACKETED_SUFFIX = re.compile(r"[(\[](?!(?<=\w\()s\)|T[aA])([^()\[\]]{1,12})[)\]]\s*$")
_UNITLESS_NUMBER = re.compile(r"[\d\s.,~±+-]*\d")
# The last of these words in a name decides: a `Resistance Tolerance` is a percentage.
_UNIT_WORDS = {
    "Ω": "resistance impedance esr dcr",
    "F": "capacitance",
    "H": "inductance",
    "V": "voltage",
    "A": "current",
    "W": "power",
    "Hz": "frequency",
    "%": "tolerance",
    "°C": "temperature",
    "m": "length distance",
    "rad": "dose tid",
    NO_UNIT: "coefficient gain ratio stability factor number count",
}
_WORD_UNITS = {word: unit for unit, words in _UNIT_WORDS.items() for word in words.split()}


class NameUnit(NamedTuple):
    unit: str  # canonical
    suffix: str = ""  # appended to unitless numbers, from a name such as `Capacitance (uF)`

    def parse_value(self, text: str) -> list[Quantity | str]:
        if self.suffix and _UNITLESS_NUMBER.fullmatch(text.strip()):
            elements = parse_value(text + self.suffix, self.unit)
            if isinstance(elements[0], Quantity):
                return elements
        return parse_value(text, self.unit)


def infer_name_unit(name: str, value_unit: str | None) -> NameUnit:
    """`value_unit` is the most frequent unit that the parameter's values state."""
    name = normalize_characters(name.partition("@")[0])  # `Q @ Frequency` is no frequency
    words = [word for word in re.findall("[a-z]+", name.lower()) if word in _WORD_UNITS]
    word_unit = _WORD_UNITS[words[-1]] if words else NO_UNIT
    match = _BRACKETED_SUFFIX.search(name)
    unit = parse_unit(match[1].strip(), value_unit or word_unit) if match else None
    # In `Forward Voltage (Vf)` and `Peak Current (Pa)`, the brackets contain a symbol, not a unit.
    if match and unit and unit.symbol and unit.symbol == (value_unit or word_unit or unit.symbol):
        return NameUnit(unit.symbol, match[1].strip())
    return NameUnit(value_unit or word_unit)
