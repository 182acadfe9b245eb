"""Judges an alternative by the catalogue's raw text. Shares no code or data with partrec."""

import math
import re
from dataclasses import dataclass
from functools import cache

EQUAL, AT_LEAST, AT_MOST, COVERS = "=", ">=", "<=", "covers"
PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_NUMBER = re.compile(r"([+-]?\d*\.?\d+) ?([pnumkKMG](?=[FHVAWΩs]|Oh))?")
_TEMPERATURE = {"Operating Temperature": COVERS, "Operating Junction Temperature Range": COVERS}

# By a pattern of the family, the first that matches. The first parameter is the part's value.
RULES: dict[str, dict[str, str]] = {
    "^(chip|through hole|current sense) resistor|^resistor network|tube resistance": {
        "Resistance": EQUAL,
        "Power(Watts)": AT_LEAST,
        "Tolerance": AT_MOST,
        "Temperature Coefficient": AT_MOST,
        "Voltage-Supply(Max)": AT_LEAST,
        "Number of Resistors": EQUAL,
    },
    "^(?!feed|trimmer|switched).*capacitor": {
        "Capacitance": EQUAL,
        "Voltage Rating": AT_LEAST,
        "Tolerance": AT_MOST,
        "Temperature Coefficient": EQUAL,
        "Polarity type": EQUAL,
        "Ratings": EQUAL,
        "Voltage(AC)": AT_LEAST,
        "Equivalent Series Resistance(ESR)": AT_MOST,
        "Ripple Current": AT_LEAST,
        "Diameter": EQUAL,
        "Pin Spacing": EQUAL,
    },
    "^(?!accessories).*inductors": {
        "Inductance": EQUAL,
        "Current Rating": AT_LEAST,
        "Tolerance": AT_MOST,
        "Current - Saturation(Isat)": AT_LEAST,
        "DC Resistance(DCR)": AT_MOST,
    },
    "ferrite beads": {
        "Impedance @ Frequency": EQUAL,
        "Current Rating": AT_LEAST,
        "DC Resistance(DCR)": AT_MOST,
    },
    "^crystals$|resonators": {
        "Frequency": EQUAL,
        "Normal temperature Frequency Tolerance": AT_MOST,
        "Frequency Stability": AT_MOST,
        "Load Capacitance": EQUAL,
    },
    "oscillators": {
        "Frequency": EQUAL,
        "Frequency Stability": AT_MOST,
        "Output Type": EQUAL,
        "Voltage - Supply": COVERS,
    },
    "zener": {
        "Zener Voltage(Nom)": EQUAL,
        "Pd - Power Dissipation": AT_LEAST,
        "Tolerance": AT_MOST,
        "Diode Configuration": EQUAL,
    },
    "tvs|esd protection": {
        "Reverse Stand-Off Voltage (Vrwm)": EQUAL,
        "Clamping Voltage": AT_MOST,
        "Peak Pulse Power Dissipation (Ppp)": AT_LEAST,
        "Polarity": EQUAL,
    },
    "^led indication|light emitting|^rgb leds$|led emitters|uvled": {
        "Illumination Color": EQUAL,
        "Color Temperature": EQUAL,
        "Diode Configuration": EQUAL,
    },
    "^(?!laser|photo).*(diode|rectifier)": {
        "Voltage - DC Reverse(Vr)": AT_LEAST,
        "Current - Rectified": AT_LEAST,
        "Voltage - Forward(Vf@If)": AT_MOST,
        "Reverse Recovery Time (trr)": AT_MOST,
        "Diode Configuration": EQUAL,
    },
    "bjt|darlington transistors|digital transistors": {
        "Collector - Emitter Voltage VCEO": AT_LEAST,
        "Current - Collector(Ic)": AT_LEAST,
        "Pd - Power Dissipation": AT_LEAST,
        "type": EQUAL,
        "Input Resistor": EQUAL,
    },
    "mosfet": {
        "Drain to Source Voltage": AT_LEAST,
        "Current - Continuous Drain(Id)": AT_LEAST,
        "RDS(on)": AT_MOST,
        "Pd - Power Dissipation": AT_LEAST,
        "Type": EQUAL,
        "Number": EQUAL,
    },
    "resettable fuses": {"Hold Current": EQUAL, "Voltage - Max": AT_LEAST, "Trip Current": AT_MOST},
    "^(automotive |disposable )?fuses": {
        "Current Rating": EQUAL,
        "Voltage Rating (DC)": AT_LEAST,
        "Interrupt Rating": AT_LEAST,
    },
    "ldo": {
        "Output Voltage": EQUAL,
        "Output Current": AT_LEAST,
        "Voltage - Supply": AT_LEAST,
        "Output Configuration": EQUAL,
        "Output Type": EQUAL,
    },
}
_SAME_LABELS = {"np0": "c0g", "standalone": "1independent", "discretediode": "1independent"}
_SAME_LABELS |= {"1n-channel": "n-channel", "1p-channel": "p-channel"}
_SAME_PACKAGES = {
    alias: names.split()[0]
    for names in (
        "sot23 sot233 to236 to2363 to236ab,sot235 sot25 sot753 sc74a,sot236 sot26 sot457 sc74,"
        "sot323 sot3233 sc70 sc703,sot363 sot3636 sc706 sc88,sot353 sc705 sc88a,sot89 sot893,"
        "sot223 sot2233 sot2234 to261,sma do214ac,smb do214aa,smc do214ab,do35 do204ah,"
        "do41 do204al,do15 do204ac,sod323 sc76,sod523 sc79,to252 to2522 to2523 dpak,"
        "to263 to2632 to2633 to263ab d2pak,to220 to2203 to220ab to220ab3,to247 to2473,"
        "minimelf ll34 sod80,cased7343 cased734331(mm),to92 to923,soic8 sop8 so8,sc59 sc593,"
        "to220f to220f3 to220fp to220fp3 ito220ab ito220ab3,to251 to2513 ipak"
    ).split(",")
    for alias in names.split()
}


@dataclass(frozen=True)
class Part:
    family: str
    style: str
    parameters: dict[str, str]

    def get_value(self, name: str) -> str | None:
        key = _simplify(name)
        values = (v for n, v in self.parameters.items() if _simplify(n) == key and v != "-")
        value = next(values, None)
        if value is None and key == "type" and self.get_value("Number") in ("1 NPN", "1 PNP"):
            return str(self.get_value("Number")).removeprefix("1 ")
        return value


@cache
def find_rule(family: str) -> dict[str, str] | None:
    matches = (rule for pattern, rule in RULES.items() if re.search(pattern, family.lower()))
    return next((rule | _TEMPERATURE for rule in matches), None)


def list_violations(original: Part, alternative: Part) -> list[str]:
    """The package, and the parameters that `original` states and `alternative` does not meet."""
    violations = [] if _is_same_package(original.style, alternative.style) else ["style"]
    for name, comparison in (find_rule(original.family) or {}).items():
        if expected := original.get_value(name):
            actual = alternative.get_value(name)
            if actual is None and comparison == COVERS:  # the two names of the temperature range
                actual = next(filter(None, map(alternative.get_value, _TEMPERATURE)), None)
            if actual is None or not _is_met(expected, actual, comparison):
                violations.append(name)
    return violations


@cache
def parse_numbers(text: str) -> list[float]:
    """The numbers before any test condition, in base units."""
    if fraction := re.fullmatch(r"(\d)/(\d+)W", text):
        return [int(fraction[1]) / int(fraction[2])]
    matches = _NUMBER.findall(text.partition("@")[0])
    scale = 1e-3 if text.endswith("ppb") else 1
    return [float(number) * PREFIXES.get(prefix, 1) * scale for number, prefix in matches]


@cache
def _is_met(expected_text: str, actual_text: str, comparison: str) -> bool:
    expected, actual = parse_numbers(expected_text), parse_numbers(actual_text)
    if _to_labels(expected_text) == _to_labels(actual_text):
        return True
    if not (expected and actual):
        return False
    if comparison == EQUAL:
        is_number = re.fullmatch(r"[\d.]+ ?\w{0,3}(@.*)?", expected_text) is not None
        conditions = {text.partition("@")[2] for text in (expected_text, actual_text)}
        return is_number and len(conditions) == 1 and math.isclose(*expected[:1], *actual[:1])
    if comparison == COVERS:
        return min(actual) <= min(expected) and max(actual) >= max(expected)
    if expected_text.endswith("%") != actual_text.endswith("%"):  # ±5% and ±0.25pF
        return False
    ratio = max(map(abs, actual)) / (max(map(abs, expected)) or math.ulp(0))
    return math.isclose(ratio, 1) or (ratio > 1) == (comparison == AT_LEAST)


def _to_labels(text: str) -> set[str]:
    labels = ("".join(label.lower().split()) for label in text.split(","))
    return {_SAME_LABELS.get(label, label) for label in labels}


def _is_same_package(first: str, second: str) -> bool:
    return not _list_package_names(first).isdisjoint(_list_package_names(second))


@cache
def _list_package_names(style: str) -> set[str]:
    """`SMA(DO-214AC)` has two names, and `-` has none. `QFN-8(3x3)` has one."""
    names = [style] if re.search(r"\([\d.]+x|\(mm", style) else re.split(r"[()]", style)
    keys = (re.sub(r"[-_ ]|(?<=-\d)l$", "", name.lower()) for name in names)
    keys = (re.sub(r"^(dip\d+)2\.54mm$", r"\1", key) for key in keys)  # the standard pitch
    return {_SAME_PACKAGES.get(key, key) for key in keys if key}


@cache
def _simplify(name: str) -> str:
    return name.lower().replace(" ", "")
