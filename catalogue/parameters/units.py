"""Unit symbols and SI prefixes as data sheets spell them, and their canonical units."""

import math
from functools import lru_cache
from typing import NamedTuple

NO_UNIT = ""


class Unit(NamedTuple):
    """`number * scale + offset` is the value in the canonical unit `symbol`."""

    symbol: str
    scale: float = 1.0
    offset: float = 0.0


PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3}
PREFIXES |= {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
# Upper-case text writes pico, nano and micro like this. Peta does not occur in data sheets.
UPPER_CASE_PREFIXES = {"P": 1e-12, "N": 1e-9, "U": 1e-6, "Μ": 1e-6}

# Canonical symbol: its other spellings. Each takes a prefix, and matches in any case.
_PREFIXED_SPELLINGS = {
    "Ω": "ohm ohms r",
    "F": "farad farads",
    "H": "henry",
    "V": "volt volts vdc vac vrms",
    "A": "amp amps adc aac arms",
    "W": "watt watts",
    "Hz": "",
    "s": "sec",
    "rad": "rads",
    "VA": "",
    "Ah": "",
    "Wh": "",
    "cd": "",
    "lm": "",
    "lx": "lux",
    "bit": "bits",
    "bit/s": "bps",
    "sps": "",
    "Vpp": "vp-p",
}
# These match only in this case, because `1N`, `5G` or `2C` usually means something else.
_CASE_SENSITIVE_UNITS = {
    **{symbol: Unit(symbol) for symbol in ("m", "g", "J", "C", "N", "S", "T")},
    "B": Unit("bit", 8),
    "b": Unit("bit"),
    **dict.fromkeys(["Byte", "Bytes", "byte", "bytes"], Unit("bit", 8)),
    **dict.fromkeys(["Pa", "pa"], Unit("Pa")),  # but pA is picoamperes
    **dict.fromkeys(["hPa", "hpa"], Unit("Pa", 100)),
    "Gs": Unit("T", 1e-4),  # gauss
    "bar": Unit("Pa", 1e5),
    "gf": Unit("N", 0.00980665),
    "Gy": Unit("rad", 100),
}
_UNPREFIXED_UNITS = {
    **{symbol.casefold(): Unit(symbol) for symbol in "% ppm °C ° dB dBm dBi AWG".split()},
    **{symbol.casefold(): Unit(symbol) for symbol in "%RH LSB rpm cycles".split()},
    **dict.fromkeys(["degc", "celsius"], Unit("°C")),
    **dict.fromkeys(["p", "pin", "pins", "pos"], Unit("pins")),
    **dict.fromkeys(["hr", "hrs", "hour", "hours"], Unit("s", 3600)),
    **dict.fromkeys(["year", "years"], Unit("s", 365.25 * 86400)),
    **dict.fromkeys(["in", "inch", '"'], Unit("m", 0.0254)),
    **dict.fromkeys(["mil", "mils"], Unit("m", 0.0000254)),
    "°f": Unit("°C", 5 / 9, -160 / 9),
    "deg": Unit("°"),
    "‰": Unit("%", 0.1),
    "thousandcycles": Unit("cycles", 1e3),
    "millioncycles": Unit("cycles", 1e6),
    "ppb": Unit("ppm", 1e-3),
    "times": Unit("cycles"),
    "min": Unit("s", 60),
    "mm": Unit("m", 1e-3),
    "cm": Unit("m", 1e-2),
    "mm2": Unit("m²", 1e-6),
    "√hz": Unit("√Hz"),
    "meg": Unit(NO_UNIT, 1e6),
    "megohm": Unit("Ω", 1e6),
    "megohms": Unit("Ω", 1e6),
}
_PREFIXED_UNITS = {
    spelling.casefold(): Unit(symbol)
    for symbol, spellings in _PREFIXED_SPELLINGS.items()
    for spelling in (symbol, *spellings.split())
}
# No component is rated in megaamperes, so `500MA` is a label rather than a huge quantity.
_NEVER_MEGA = frozenset({"F", "H", "V", "A", "s", "Ah", "cd"})
_NEVER_MILLI = frozenset({"Hz", "bit", "bit/s", "sps"})
_DENOMINATORS = {"K": Unit("°C"), "C": Unit("°C"), "S": Unit("s"), "uS": Unit("s", 1e-6)}
_FORMAT_PREFIXES = dict(zip(range(-5, 5), [*"fpnµm", "", *"kMGT"], strict=True))
_FORMATTED_WITH_PREFIX = {*_PREFIXED_SPELLINGS, *_CASE_SENSITIVE_UNITS, NO_UNIT}


@lru_cache(4096)
def parse_unit(text: str, expected_unit: str = NO_UNIT) -> Unit | None:
    """Parse NFKC-normalized `text`, such as `kΩ`, `ppm/°C` or a lone prefix. None if unknown."""
    if text == expected_unit or not text:
        return Unit(text)
    if expected_unit in ("F", "H") and text in UPPER_CASE_PREFIXES:
        return Unit(NO_UNIT, UPPER_CASE_PREFIXES[text])
    if expected_unit == "°C" and text == "C":
        return Unit("°C")
    if expected_unit == "s" and text.endswith("S"):
        return _parse_simple_unit(text[:-1] + "s")
    if text in PREFIXES and text not in "fT":
        return Unit(NO_UNIT, PREFIXES[text])
    numerator, slash, denominator = text.partition("/")
    if not slash:
        return _parse_simple_unit(text)
    top = _parse_simple_unit(numerator)
    bottom = _DENOMINATORS.get(denominator) or _parse_simple_unit(denominator)
    if top and bottom and top.symbol and bottom.symbol:
        return Unit(f"{top.symbol}/{bottom.symbol}", top.scale / bottom.scale)
    return None


def _parse_simple_unit(text: str) -> Unit | None:
    if text == "h":
        return _UNPREFIXED_UNITS["hour"]
    if unit := _UNPREFIXED_UNITS.get(text.casefold()) or _find_prefixed_unit(text):
        return unit
    prefix, symbol = text[:1], text[1:]
    scale = PREFIXES.get(prefix) or UPPER_CASE_PREFIXES.get(prefix)
    is_second = symbol == "S" and prefix in "pnPNUM"  # but `10mS` is millisiemens
    unit = Unit("s") if is_second else _find_prefixed_unit(symbol)
    if not (scale and unit):
        return None
    if prefix == "M" and unit.symbol in _NEVER_MEGA:
        return None
    if prefix == "m" and unit.symbol in _NEVER_MILLI and symbol.islower():
        scale = PREFIXES["M"]  # `16mhz`
    return Unit(unit.symbol, unit.scale * scale)


def _find_prefixed_unit(text: str) -> Unit | None:
    return _CASE_SENSITIVE_UNITS.get(text) or _PREFIXED_UNITS.get(text.casefold())


def format_number(number: float, unit: str) -> str:
    """`number`, which is in the canonical `unit`, with the SI prefix that suits it: `100nF`."""
    if not number or unit not in _FORMATTED_WITH_PREFIX:
        return f"{number:.10g}{unit}"
    exponent = min(max(math.floor(math.log10(abs(number)) / 3), -5), 4)
    if unit == NO_UNIT:
        exponent = min(max(exponent, -4), 3)  # a lone `f` or `T` would be a unit
    if exponent == 2 and (unit in _NEVER_MEGA or unit == "m"):
        exponent = 1  # `Ms` is no unit, and `Mm` is a spelling of millimetres
    if unit in ("m", NO_UNIT) and 1e-3 <= abs(number) < 1e3:
        exponent = -1 if unit else 0  # a lone `m` would be ambiguous
    return f"{number / 1000.0**exponent:.10g}{_FORMAT_PREFIXES[exponent]}{unit}"
