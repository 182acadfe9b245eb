"""Splits search text into values, packages and other tokens. It has no operators or quoting."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from ..parameters.packages import parse_package
from ..parameters.units import NO_UNIT
from ..parameters.values import Quantity, parse_quantity, restore_milli_prefix
from ..request_values import RequestError
from .footprints import DESIGNATORS, parse_footprint
from .synonyms import STOP_WORDS, SYNONYMS
from .term_keys import list_words

MAX_QUERY_LENGTH = 256  # characters
MAX_QUERY_WORDS = 24
MAX_TOKENS = 2 * MAX_QUERY_WORDS  # a footprint or `10uF/25V` has several
_CACHE_SIZE = 1024

_FIELD_SEPARATOR = re.compile(r"[_;|()\[\]\"']|(?<!\d)[,/]|[,/](?!\d)|(?<=\d{4})[,/]")
_ENCLOSING_PUNCTUATION = "\"'“”‘’,;:!?*"
# These separate the values in 10uF-25V and 10uF25V, but not the fields of SMF5V0A.
_VALUE_BOUNDARY = re.compile(r"-|(?<=.)(?=±)|(?<=[FHVWΩ%])(?=\d)")
_NUMBER = re.compile(r"\d*[.,]?\d+")
_ZERO = re.compile(r"^zero(?=[ -]?ohm)-?", re.IGNORECASE)
_UNITLESS = re.compile(r"\d*[.,]?\d+ ?([a-zµμ]|meg)?\d*", re.IGNORECASE)
_NOT_A_VALUE = re.compile(r"0\d.*")  # 0805W8
_JEDEC_NUMBER = re.compile(r"\d(?:N\d+|n\d\d+)")  # 4N35 is an optocoupler, but 4n7 a capacitance
_CHIP_PACKAGE = re.compile(r"\d{4,5}")
# After a number, these are designators or initials more often than units.
_NOT_A_UNIT = frozenset("b c d g j l n p s t in".split())
# What a number without a unit measures, most likely first, by its prefix.
_IMPLIED_UNITS = {
    **dict.fromkeys([*"pnuµμPNU"], ("F", "H")),
    **dict.fromkeys([*"kKMG", "meg", "Meg", "MEG"], ("Ω", "Hz")),
    **dict.fromkeys([*"rR"], ("Ω", "H")),
    "m": ("Ω", "H", "F"),
}
# Two digits of the E12 series and an exponent: 104 is 100 nF or 100 kΩ.
_MARKING_CODE = re.compile(r"(?:10|12|15|18|22|27|33|39|47|56|68|82)[1-7]")
_E96_VALUES = frozenset(
    "102 105 107 121 124 127 154 182 187 221 226 274 332 392 475 562 681 825".split()
)


@dataclass(slots=True)
class Token:
    """A value if it has `quantities`, a package if it has `package`, and otherwise plain text."""

    text: str
    quantities: list[Quantity] = field(default_factory=list)  # readings, most likely first
    package: str | None = None  # canonical
    designator: str | None = None  # of a footprint: a key of DESIGNATORS
    is_optional: bool = False  # a field of a footprint's name

    @property
    def is_text(self) -> bool:
        return not (self.quantities or self.package or self.designator)


def check_query_limits(text: str) -> None:
    """The messages do not quote `text`, so that it cannot reach a log."""
    if len(text) > MAX_QUERY_LENGTH:
        raise RequestError(
            f"`query` has {len(text):,} characters; the limit is {MAX_QUERY_LENGTH}."
        )
    if (word_count := len(text.split())) > MAX_QUERY_WORDS:
        raise RequestError(f"`query` has {word_count} words; the limit is {MAX_QUERY_WORDS}.")


def parse_query(text: str) -> list[Token]:
    """Raises RequestError if `text` exceeds a limit."""
    check_query_limits(text)
    tokens = [token for word in _join_words(text.split()) for token in _parse_word(word)]
    if len(tokens) > MAX_TOKENS:
        raise RequestError(f"`query` has {len(tokens)} terms; the limit is {MAX_TOKENS}.")
    unit = _infer_unit(tokens)
    for token in tokens:
        if token.is_text and not token.is_optional:
            token.quantities = _parse_value(token.text, unit)
    return [token for token in tokens if token.text.lower() not in STOP_WORDS] or tokens


def _join_words(words: list[str]) -> list[str]:
    """Join the pairs that are one term: `100 nF`, `SOT 23`, `R 0402`, `rad hard`."""
    joined: list[str] = []
    for word in words:
        word = word.strip(_ENCLOSING_PUNCTUATION) or word
        if joined and _is_one_term(joined[-1], word):
            joined[-1] += " " + word
        else:
            joined.append(word)
    return joined


def _is_one_term(first: str, second: str) -> bool:
    pair = f"{first} {second}"
    if _ZERO.match(pair):
        return " " not in first
    if first[0].isalpha():
        return (
            "".join(list_words(pair)) in SYNONYMS
            or (len(first) == 1 and first.upper() in DESIGNATORS and bool(parse_package(second)))
            or (second.isdecimal() and not parse_package(second) and bool(parse_package(pair)))
        )
    if second.lower() == "metric":
        return bool(parse_package(pair))
    has_unit = not any(map(str.isdigit, second)) and second.lower() not in _NOT_A_UNIT
    return has_unit and bool(_UNITLESS.fullmatch(first) and _parse_value(pair, None))


def _parse_word(word: str) -> list[Token]:
    """Values are left as text, because their unit depends on the other tokens."""
    if footprint := parse_footprint(word):
        package, designator, remainder = footprint
        tokens = [Token(word, [], package, designator)] if package or designator else []
        tokens += [Token(text, is_optional=not _parse_value(text, None)) for text in remainder]
        return tokens or [Token(word)]
    units = {values[0].unit for text in word.split("-") if (values := _parse_value(text, None))}
    if len(units) < 2 and _parse_value(word, None):  # 3V-5V is a range, but 100n-16V is not
        return [Token(word)]
    fields = [text for text in _FIELD_SEPARATOR.split(word) if text]
    if fields == [word] or not any(map(_is_value_or_package, fields)):
        fields = word.split("-") if word[0].isalpha() else _VALUE_BOUNDARY.split(word)
        if len(fields) == 1 or not all(map(_is_value_or_package, fields)):
            return [Token(word)]
    return [token for text in fields for token in _parse_word(text)]


def _is_value_or_package(text: str) -> bool:
    return bool(_parse_value(text, None) or parse_package(text))


def _infer_unit(tokens: list[Token]) -> str | None:
    """The unit that a footprint or a kind implies; NO_UNIT for a chip package alone."""
    designators = [token.designator for token in tokens if token.designator] + [
        "".join(list_words(token.text)).upper() for token in tokens if len(token.text) > 2
    ]
    if units := [DESIGNATORS[name][0] for name in designators if name in DESIGNATORS]:
        return units[0] or None
    return NO_UNIT if any(_CHIP_PACKAGE.fullmatch(t.package or "") for t in tokens) else None


@lru_cache(_CACHE_SIZE)  # each word is tried several times, and different queries share values
def _parse_value(text: str, implied_unit: str | None) -> list[Quantity]:
    """The readings of `text`. A bare number is a value only if there is an `implied_unit`.

    Callers must not modify the result.
    """
    if _NOT_A_VALUE.fullmatch(text) or (implied_unit is None and _JEDEC_NUMBER.fullmatch(text)):
        return []
    text = _ZERO.sub("0", text)
    if _NUMBER.fullmatch(text):
        return [] if implied_unit is None else _parse_bare_number(text, implied_unit)
    match = _UNITLESS.fullmatch(text)
    if not (units := _IMPLIED_UNITS.get(match[1]) if match else None):
        quantity = parse_quantity(restore_milli_prefix(text))
        return [quantity] if quantity and quantity.unit else []
    readings = [
        parse_quantity(text, unit) for unit in sorted(units, key=lambda u: u != implied_unit)
    ]
    if not implied_unit:
        readings.append(parse_quantity(text.upper() if text.endswith("p") else text))  # 8P is pins
    return list(dict.fromkeys(quantity for quantity in readings if quantity and quantity.unit))


def _parse_bare_number(text: str, implied_unit: str) -> list[Quantity]:
    if not (resistance := parse_quantity(text, "Ω")):
        return []
    if implied_unit == "Hz":
        return _parse_value(text + "MHz", None)
    marking = f"{text[:2]}e{text[2]}" if _MARKING_CODE.fullmatch(text) else None
    if implied_unit == "F":  # 22 is in picofarads, and 0.1 in microfarads
        texts = [f"{marking or text}{'u' if resistance.low < 1 else 'p'}F", text]
    elif implied_unit == "H":
        texts = [text + "uH", text]
    else:
        texts = [text, marking] if marking and text not in _E96_VALUES else [text]
    unit = implied_unit if implied_unit == "A" else "Ω"
    return [quantity for x in texts if (quantity := parse_quantity(x, unit))]
