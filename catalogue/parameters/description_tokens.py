"""Classifies one token of a description as a parameter, a package or neither."""

import re
from enum import IntFlag
from typing import NamedTuple

from .packages import parse_package
from .units import NO_UNIT
from .values import Quantity, format_quantity, parse_quantity, restore_milli_prefix


class Context(IntFlag):
    """What a description's other tokens state. It disambiguates tokens such as `10K`."""

    NONE = 0
    PERCENTAGE = 1
    POWER = 2
    RESISTOR = PERCENTAGE | POWER  # so `10K 1% 0.1W` needs no word such as RES
    CAPACITOR = 4
    REGULATOR = 8
    FUSE = 16
    LED = 32


class Token(NamedTuple):
    name: str
    text: str
    value: Quantity | str  # equal for tokens that mean the same
    required_context: Context = Context.NONE


PACKAGE = "Package"  # not a parameter: it applies where `style` is empty

_CONTEXT_WORDS = {
    **dict.fromkeys(["RES", "RESISTOR", "RESISTORS"], Context.RESISTOR),
    **dict.fromkeys(["CAP", "CAPACITOR", "CAPACITORS", "MLCC"], Context.CAPACITOR),
    **dict.fromkeys(["REG", "REGULATOR", "LDO"], Context.REGULATOR),
    **dict.fromkeys(["FUSE", "FUSES"], Context.FUSE),
    **dict.fromkeys(["LED", "LEDS", "WHITE"], Context.LED),
}
_UNIT_CONTEXTS = {"%": Context.PERCENTAGE, "W": Context.POWER}
_COLORS = "Red Green Blue Yellow Orange Amber White Purple Pink Infrared RGB".split()
_LABELS = {
    word: Token(name, label, label, context)
    for name, label, words, context in [
        *(("Color", color, color.upper(), Context.NONE) for color in _COLORS),
        ("Dielectric", "C0G", "C0G NP0 C0G/NP0 NP0/C0G", Context.NONE),
        ("Dielectric", "C0G", "COG NPO", Context.CAPACITOR),
        *(("Grade", f"AEC-{q}", f"AEC-{q} AEC{q}", Context.NONE) for q in ("Q100", "Q101", "Q200")),
        ("Polarity", "Unidirectional", "UNIDIRECTIONAL UNI-DIRECTIONAL UNIDIR", Context.NONE),
        ("Polarity", "Bidirectional", "BIDIRECTIONAL BI-DIRECTIONAL BIDIR", Context.NONE),
        ("Polarity", "Positive", "POS POSITIVE", Context.REGULATOR),
        ("Polarity", "Negative", "NEG NEGATIVE", Context.REGULATOR),
        ("Response Time", "Fast", "FAST FAST-ACTING FAST-BLOW QUICK", Context.FUSE),
        ("Response Time", "Slow", "SLOW SLOW-BLOW SLO-BLO TIME-LAG TIME-DELAY LAG", Context.FUSE),
    ]
    for word in words.split()
}
_UNIT_NAMES = {
    "F": "Capacitance",
    "Ω": "Resistance",
    "H": "Inductance",
    "V": "Voltage",
    "A": "Current",
    "W": "Power",
    "Hz": "Frequency",
    "%": "Tolerance",
    "ppm": "Frequency Tolerance",
    "ppm/°C": "Temperature Coefficient",
    "rad": "Total Ionizing Dose",
    "cd": "Luminous Intensity",
}
_DIELECTRIC = re.compile(r"[XYZ][5-8][RSTUVPL]|U2J")
_TRANSISTOR_TYPE = re.compile(r"(\d?)(NPN|PNP|[NP])")
_TRANSISTOR_TYPES = re.compile(
    r"(\d?(?:NPN|PNP)(?:/\d?(?:NPN|PNP))?)|(\d?[NP](?:/\d?[NP])?)-?CH(?:AN|ANNEL)?"
)
# Series and part numbers such as `74F`, `2512W` and `R12`, and `MOHM`, which is mega or milli.
_AMBIGUOUS_QUANTITY = re.compile(r"\d\d+[FfHh]|\d[Hh]|\d+a|0\d.*|\d{4,}A|[Rr]\d+|.*\dMOHMS?")
_RESISTANCE_CODE = re.compile(r"[\d.]+[kKM]\d*")
_CAPACITANCE_CODE = re.compile(r"[\d.]+[pnuµμ]\d*")
_WAVELENGTH = re.compile(r"\d{3,4}(?:~\d{3,4})?NM")
_COLOR_TEMPERATURE = re.compile(r"(?:\d{4}K?~)?\d{4,5}K")


def get_context(text: str, token: Token | None) -> Context:
    """The context that `text`, classified as `token`, gives to the rest of its description."""
    if token and isinstance(token.value, Quantity):
        return _UNIT_CONTEXTS.get(token.value.unit, Context.NONE)
    return _CONTEXT_WORDS.get(text.upper(), Context.NONE)


def classify_token(text: str) -> Token | None:
    upper = text.upper()
    if upper in _LABELS:
        return _LABELS[upper]
    if _DIELECTRIC.fullmatch(upper):
        return Token("Dielectric", upper, upper)
    if match := _TRANSISTOR_TYPES.fullmatch(upper):
        suffix = "-Channel" if match[2] else ""
        types = _TRANSISTOR_TYPE.findall(match[1] or match[2])
        polarity = " + ".join(f"{count} {name}{suffix}".strip() for count, name in types)
        return Token("Polarity", polarity, polarity)
    if package := parse_package(text):
        return Token(PACKAGE, package, package)
    text = restore_milli_prefix(text)
    if _AMBIGUOUS_QUANTITY.fullmatch(text) or not (quantity := parse_quantity(text)):
        return None
    return _classify_quantity(format_quantity(quantity) if "OHM" in upper else text, quantity)


def _classify_quantity(text: str, quantity: Quantity) -> Token | None:
    if _COLOR_TEMPERATURE.fullmatch(text):
        return Token("Color Temperature", text, quantity, Context.LED)
    if quantity.unit == NO_UNIT and _RESISTANCE_CODE.fullmatch(text):
        # An upper-case K or M may be a tolerance code, as in `104K 10%`.
        context = Context.PERCENTAGE if "k" in text else Context.RESISTOR
        return Token("Resistance", text, quantity._replace(unit="Ω"), context)
    if quantity.unit == NO_UNIT and _CAPACITANCE_CODE.fullmatch(text):
        return Token("Capacitance", text, quantity._replace(unit="F"), Context.CAPACITOR)
    name = _UNIT_NAMES.get(quantity.unit)
    if _WAVELENGTH.fullmatch(text.upper()):
        name = "Wavelength"
    elif name in ("Capacitance", "Inductance", "Resistance") and text.startswith(("±", "+/-")):
        name = "Tolerance"
    elif quantity.unit == "°C" and quantity.low < quantity.high:
        name = "Operating Temperature"
    elif name == "Resistance" and quantity.condition.endswith("Hz"):
        name = "Impedance"
    elif name == "Voltage" and quantity.condition == "AC":
        name = "Voltage (AC)"
    return Token(name, text, quantity) if name else None
