"""Parses parameter values, for catalogues, filters and search queries alike.

A value is a quantity (`100nF`, `±10%`, `5Ω@10V`), a range (`-55℃~+125℃`), a label (`X7R`), or a
list of these. Text longer than MAX_QUANTITY_LENGTH is a label, so parsing takes linear time.
"""

import math
import re
import unicodedata
from typing import Any, NamedTuple

import msgspec

from .units import NO_UNIT, PREFIXES, UPPER_CASE_PREFIXES, Unit, format_number, parse_unit

MAX_QUANTITY_LENGTH = 80
TOLERANCE_UNITS = frozenset({"%", "ppm", "ppm/°C"})

_PLACEHOLDERS = frozenset({"", "-", "--", "---", "/", "?", "n/a", "null", "nan", "tbd", "unknown"})
# Applied before NFKC normalization, which would turn º into o.
_CHARACTER_REPLACEMENTS = str.maketrans("−–—‐‑〜º˚⁄、", "-----~°°/,")
_NORMALIZATION_CHUNK = re.compile(r".{1,256}", re.DOTALL)
_PLUS_MINUS = re.compile(r"\+/?-")
_DECIMAL = r"(?:\d+(?:[.,]\d+)*|\.\d+)(?:[eE][+-]?\d{1,2})?"
_SCALAR = re.compile(
    rf"(?P<sign>[±+-]?) ?(?P<number>{_DECIMAL})(?:/(?P<divisor>[1-9]\d*))? ?(?P<unit>.*)", re.ASCII
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
# IEC 60062: the prefix or unit replaces the decimal point, as in 4k7, R47 and 3V3.
_RKM_CODE = re.compile(r"(\d{0,3})([pnuμmkKMGRrVvPNU])(\d{0,4}) ?(\D*)", re.ASCII)
_RANGE_SEPARATOR = re.compile(r"~|\.{2,3}|(?<= )(?:to|TO)(?= )")
# These also occur in lists and codes.
_WEAK_RANGE_SEPARATOR = re.compile(r"((?<=[^-eE])-|[/,](?= ?[+-]))")
_LIST_SEPARATOR = re.compile(r";|(?<!\d),|,(?!\d)")
_CURRENT_TYPE = re.compile(r"(?<=[VAva]) ?(?:\((?=..\)))?(AC|DC|ac|dc)(?:(?<=\(..)\))?")
_LIMIT_REMARK = re.compile(
    r"\((?:max|min|typ|si|sio2)\.?\)| (?:max|typ|tid)\b\.?|^(?:max\.?|typ\.?|dc|tid) ",
    re.IGNORECASE,
)
# Digi-Key states a power rating twice: rounded, and as a fraction.
_RESTATED_POWER = re.compile(r"(0?\.\d+) ?W, ?((\d+)/([1-9]\d*) ?W)", re.ASCII)
_MAX_ROUNDING_ERROR = 0.05  # relative; 1/32W is listed as 0.03W
_REMARK = re.compile(r"([^()]*[^() ]) ?\(([^()]+)\)")
_UPPER_CASE_MILLI = re.compile(r"(?<=\d)M(?=(?:[FHVAWS]|AH|CD|[VA][AD]C)(?:$|[@~]))")
_DIGIT = re.compile(r"\d")
_FRACTION_UNITS = [parse_unit(symbol) for symbol in (NO_UNIT, "W", "A", "inch")]
_FRACTION_DIVISORS = (2, 3, 4, 5, 6, 8, 10, 16, 20, 32)


class Quantity(NamedTuple):
    """A number (`low == high`) or a range, in the canonical `unit`.

    Equal quantities compare equal however they were written. `±10%` is its magnitude, 10 `%`.
    `unit` is NO_UNIT if the text states none, as in `10u`, `4k7` and `5`.
    """

    low: float
    high: float
    unit: str = NO_UNIT
    condition: str = ""  # the normalized text after `@`, or `AC`


def parse_quantity(text: str, expected_unit: str = NO_UNIT) -> Quantity | None:
    """Parse one quantity or range; None for a label or a list.

    A value without a unit takes `expected_unit`. A value with another unit keeps its own.
    """
    if len(text) > MAX_QUANTITY_LENGTH or not _DIGIT.search(text := normalize_characters(text)):
        return None
    text, _, condition = _remove_rounded_power(text).partition("@")
    if "@" in condition:
        return None
    conditions = ["AC"] if "AC" in map(str.upper, _CURRENT_TYPE.findall(text)) else []
    text = _LIMIT_REMARK.sub("", _CURRENT_TYPE.sub("", text)).strip()
    text, remark = match.groups() if (match := _REMARK.fullmatch(text)) else (text, "")
    if not (quantity := _parse_range(text, expected_unit)):
        return None
    if (conversion := _parse_range(remark, NO_UNIT)) and conversion.unit == quantity.unit:
        quantity, remark = conversion if quantity.unit == "m" else quantity, ""  # 0.1" (2.54mm)
    for part in filter(None, (remark, condition.strip(" ()"))):
        conditions += map(_normalize_condition, _LIST_SEPARATOR.split(part))
    return quantity._replace(condition=",".join(conditions)) if conditions else quantity


def restore_milli_prefix(token: str) -> str:
    """Rewrite `500MW` as `500mW`. For descriptions and queries, which are often upper case."""
    return _UPPER_CASE_MILLI.sub("m", token)


def parse_value(text: str, expected_unit: str = NO_UNIT) -> list[Quantity | str]:
    """The elements of `text`: quantities and normalized labels. Empty for a placeholder."""
    if quantity := parse_quantity(text, expected_unit):
        return [quantity]
    return [
        parse_quantity(element, expected_unit) or normalize_label(element)
        for element in _split_list(text)
        if not is_placeholder(element)
    ]


def is_placeholder(text: str) -> bool:
    """Whether `text` stands for a missing value, as `-` and `N/A` do."""
    return normalize_characters(text).strip("_ ").casefold() in _PLACEHOLDERS


def normalize_label(text: str) -> str:
    """The key by which labels and parameter names are compared: without case or spacing."""
    return "".join(normalize_characters(text).casefold().replace("_", "").split())


def format_quantity(quantity: Quantity) -> str:
    """The canonical text of `quantity`, which parses to an equal one: `100nF`, `5Ω@10V`."""
    low, high, unit, condition = quantity
    text = "~".join(format_number(bound, unit) for bound in dict.fromkeys((low, high)))
    if low < high and unit == NO_UNIT:  # in `1~4M`, the prefix would apply to both bounds
        text = f"{low:.10g}~{high:.10g}"
    return f"{text}@{condition}" if condition else text


def format_json(value: Any) -> str:
    """The text of a JSON value, which parses to the same quantity, range or list."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        return ", ".join(filter(None, map(format_json, value)))
    if isinstance(value, dict) and value.keys() - {"unit"} in ({"value"}, {"min", "max"}):
        bounds = (value[key] for key in ("value", "min", "max") if key in value)
        return "~".join(map(format_json, bounds)) + format_json(value.get("unit"))
    return msgspec.json.encode(value).decode()


def normalize_characters(text: str) -> str:
    """Unify the code points of µ, Ω, ℃, dashes and full-width forms, and collapse whitespace."""
    if not text.isascii():
        # In chunks, because normalization takes quadratic time on a run of combining marks.
        chunks = _NORMALIZATION_CHUNK.findall(text.translate(_CHARACTER_REPLACEMENTS))
        text = "".join(unicodedata.normalize("NFKC", chunk) for chunk in chunks)
        text = text.replace("⁄", "/")  # from ¼
    return " ".join(text.split())


def _remove_rounded_power(text: str) -> str:
    """Rewrite `0.063W, 1/16W` as `1/16W`."""
    if not (match := _RESTATED_POWER.fullmatch(text)):
        return text
    rounded, exact = float(match[1]), int(match[3]) / int(match[4])
    return match[2] if math.isclose(rounded, exact, rel_tol=_MAX_ROUNDING_ERROR) else text


def _normalize_condition(text: str) -> str:
    quantity = _parse_range(text.strip(), NO_UNIT)
    if quantity:
        return format_quantity(quantity)
    return "AC" if text == "AC" else normalize_label(text)


def _split_list(text: str) -> list[str]:
    """In `5Ω@10V,1A, 8Ω@4.5V,1A`, an element without `@` belongs to the preceding condition."""
    groups: list[list[str]] = []
    for element in _LIST_SEPARATOR.split(normalize_characters(text)):
        if groups and "@" in groups[-1][0] and "@" not in element:
            groups[-1].append(element)
        else:
            groups.append([element])
    return [",".join(group) for group in groups]


def _parse_range(text: str, expected_unit: str) -> Quantity | None:
    text = _PLUS_MINUS.sub("±", text).lstrip("≤≥<>= ")
    if scalar := _parse_scalar(text, expected_unit):
        return _create_quantity(scalar, scalar, expected_unit)
    bounds = _RANGE_SEPARATOR.split(text)
    separator = "~"
    if len(bounds) == 1 and len(bounds := _WEAK_RANGE_SEPARATOR.split(text, maxsplit=1)) == 3:
        separator = bounds.pop(1)
    if len(bounds) != 2:
        return None
    first, last = (_parse_scalar(bound.strip(), expected_unit) for bound in bounds)
    if not (first and last):
        return None
    # `173~207mcd` shares its prefix, and `20~20kHz` does not.
    if first[1] == Unit(NO_UNIT) and (first[0] < last[0] or last[1].scale <= 1):
        first = first[0], last[1]
    symbols = {first[1].symbol, last[1].symbol} - {NO_UNIT}
    if separator == "-":  # `61000-4` is a code, and `1-1/2W` a mixed number
        is_range = bool(symbols) and first[0] * first[1].scale < last[0] * last[1].scale
    else:  # `-20%, +80%` is a range, and `+5V, -5V` a list
        is_range = separator == "~" or bool(symbols & {"°C", *TOLERANCE_UNITS})
    if not is_range or len(symbols) > 1:
        return None
    return _create_quantity(first, last, next(iter(symbols), expected_unit))


def _create_quantity(
    first: tuple[float, Unit], last: tuple[float, Unit], default_unit: str
) -> Quantity:
    # Rounding makes 0.1 * 1e-6 equal 100 * 1e-9. Adding 0.0 removes the sign of -0.0.
    low, high = sorted(
        float(f"{number * unit.scale + unit.offset:.10g}") + 0.0 for number, unit in (first, last)
    )
    symbol = last[1].symbol or default_unit
    return Quantity(high if low == -high and symbol in TOLERANCE_UNITS else low, high, symbol)


def _parse_scalar(text: str, expected_unit: str) -> tuple[float, Unit] | None:
    match = _SCALAR.fullmatch(text)
    if not match or not (unit := parse_unit(match["unit"].replace(" ", ""), expected_unit)):
        return _parse_rkm_code(text, expected_unit)
    digits = match["number"]
    digits = digits.replace(",", "" if _THOUSANDS.fullmatch(digits) else ".")
    is_code = not match["unit"] and digits.isdecimal() and digits != str(int(digits))  # `0603`
    if digits.count(".") > 1 or is_code:
        return None
    number = float(digits)
    if divisor := int(match["divisor"] or 0):
        # `1/8W` is a fraction, but `10/1000us` and `5/12V` are pairs.
        if number >= divisor or divisor not in _FRACTION_DIVISORS or unit not in _FRACTION_UNITS:
            return None
        number /= divisor
    return -number if match["sign"] == "-" else number, unit


def _parse_rkm_code(text: str, expected_unit: str) -> tuple[float, Unit] | None:
    if not (match := _RKM_CODE.fullmatch(text)):
        return None
    integer, letter, fraction, suffix = match.groups()
    if not (unit := parse_unit(suffix)) or unit != Unit(unit.symbol):
        return None
    if letter in "Rr":
        # Inductors are marked in microhenries. R0603 is a footprint.
        unit = Unit("H", 1e-6) if expected_unit == "H" else Unit("Ω")
        is_valid = (bool(integer) or 2 <= len(fraction) <= 3) and not suffix
    elif letter in "Vv":
        unit, is_valid = Unit("V"), bool(integer) and len(fraction) == 1 and not suffix
    else:
        # 1N34 and 2N60 are part numbers.
        is_prefix = letter in PREFIXES or (unit.symbol or expected_unit) in ("F", "H")
        unit = Unit(unit.symbol, (PREFIXES | UPPER_CASE_PREFIXES)[letter])
        is_valid = is_prefix and bool(integer) and 1 <= len(fraction) <= 3
    return (float(f"{integer or 0}.{fraction or 0}"), unit) if is_valid else None
