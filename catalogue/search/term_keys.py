"""The keys of the term dictionary, as the builder derives them from the catalogue's texts."""

import re
import unicodedata
from enum import StrEnum

from ..parameters.values import Quantity


class Scope(StrEnum):
    """The first character of a key: where its term occurs. A phrase matches within one scope."""

    KIND = "k"  # a word that says what the family's parts are: `crystal` in Crystals
    FAMILY = "f"  # any word of the family: `crystal` in Crystal Oscillators
    PASSIVE = "x"  # a value of PASSIVE_KINDS, for a family of single fixed ones
    MAKER = "m"
    PATH = "p"  # a word of the family or of its ancestors
    GROUP = "g"  # a word of the NASA group or section
    WORD = "w"  # a word of the description, the style or a parameter's value
    PACKAGE = "s"
    OUTLINE = "o"  # a package without its variant or dimensions: QFN-24 for QFN-24-EP(4x4)
    MAIN_VALUE = "v"  # the value of a parameter that parts are selected by
    VALUE = "q"  # the value of any parameter, the above included


RADIATION_WORD = "radhard"  # indexed for every part that has a radiation rating
PASSIVE_KINDS = {"Ω": "resistor", "F": "capacitor", "H": "inductor"}  # by the unit of their value

_SPECIAL_PASSIVES = frozenset("variable adjustable potentiometer trimmer network array kit".split())
# The category Transistors (NPN/PNP) does not say which of the two a part is.
_OPPOSITES = ({"npn", "pnp"}, {"male", "female"}, {"ntc", "ptc"}, {"nchannel", "pchannel"})
_WORD = re.compile(r"[^\W_]+(?:(?<=\d)\.\d[^\W_]*)*")  # a decimal point is part of its word
_COMPOUND = re.compile(r"[^\W_]+(?:[-/.][^\W_]+)+")
_CLAUSE_SEPARATOR = re.compile(r"[,/()&]| - ")
_OUTLINE = re.compile(r"[A-Z]+-?\d+(?:-\d+(?![\dA-Za-z.]))?")
_SIZE_CODE = re.compile(r"(?<=[A-Za-z])\d{4}(?!\d)")
_MAX_WORD_LENGTH = 40
# Matches the whole normalized name, so that Input Capacitance and Impedance(Zzk) are incidental.
_MAIN_PARAMETER = re.compile(
    r"(nominal|rated|nom|max|maximum|total)?"
    r"(resistance|capacitance|inductance|frequency|tolerance|voltage|current|power|pitch"
    r"|(voltage|current|power)(rating|rated|output)|(output|zener)(voltage|current)"
    r"|voltagezener.*|drain(to)?sourcevoltage|collectoremitter(breakdown)?voltage"
    r"|(dc)?reverse(standoff)?voltage|voltagedcreverse|currentcontinuousdrain|holdcurrent"
    r"|(average)?rectifiedcurrent|memorysize|numberof(pins|positions)|impedancefrequency"
    r"|radiation.*|total(ionizing)?dose|tid)"
    r"(nom|nominal|max|dc|watts|ohms|fixed|minfixed|vdss|vds|vceo|vr|vz|vrwm|id|io|25c)?"
)


def list_words(text: str) -> list[str]:
    """The words of `text`, in lower case and in the singular."""
    return list(map(singularize_word, _WORD.findall(_normalize_text(text))))


def singularize_word(word: str) -> str:
    if len(word) <= 3 or not word.endswith("s") or word.endswith("ss") or not word.isalpha():
        return word
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("ches", "shes", "xes", "sses")) else word[:-1]


def list_word_keys(text: str, scope: Scope = Scope.WORD) -> set[str]:
    """The keys of `text` in `scope`. `RS-485` has rs, 485 and rs485."""
    text = _normalize_text(text)
    words = {*_WORD.findall(text), *("".join(_WORD.findall(x)) for x in _COMPOUND.findall(text))}
    words.update([*map(singularize_word, words)])  # plurals remain, to complete and display them
    if scope is not Scope.WORD:
        words.difference_update(*(pair for pair in _OPPOSITES if pair <= words))
    return {scope + word for word in words if len(word) <= _MAX_WORD_LENGTH}


def list_family_keys(family: str) -> set[str]:
    """A kind is a plural, or the last word of a clause."""
    keys = list_word_keys(family, Scope.FAMILY) | list_word_keys(family, Scope.PATH)
    for clause in _CLAUSE_SEPARATOR.split(_normalize_text(family)):
        words = _WORD.findall(clause)
        nouns = [word for word in words if singularize_word(word) != word] + words[-1:]
        keys.update(
            Scope.KIND + x for x in map(singularize_word, nouns) if Scope.FAMILY + x in keys
        )
    if _SPECIAL_PASSIVES.isdisjoint(words := list_words(family)):
        keys.update(Scope.PASSIVE + kind for kind in PASSIVE_KINDS.values() if kind in words)
    return keys


def list_style_keys(style: str) -> set[str]:
    """SMD3225-4P is also found by its size code."""
    return list_word_keys(" ".join([style, *_SIZE_CODE.findall(style)]))


def list_package_keys(package: str) -> set[str]:
    """`package` is a canonical name."""
    return {Scope.PACKAGE + package, Scope.OUTLINE + get_outline(package)}


def get_outline(package: str) -> str:
    match = _OUTLINE.match(package)
    return match[0] if match else package


def is_main_parameter(name: str) -> bool:
    return bool(_MAIN_PARAMETER.fullmatch("".join(_WORD.findall(_normalize_text(name)))))


def create_value_key(scope: Scope, quantity: Quantity) -> str:
    """The key ignores the condition of `quantity`."""
    return f"{scope}{quantity.low}~{quantity.high}{quantity.unit}"


def list_value_keys(quantity: Quantity, *, is_main: bool) -> set[str]:
    """A range is also found by each of its bounds, as an incidental value."""
    keys = {create_value_key(Scope.MAIN_VALUE if is_main else Scope.VALUE, quantity)}
    for bound in (quantity.low, quantity.high):
        keys.add(create_value_key(Scope.VALUE, quantity._replace(low=bound, high=bound)))
    keys.add(create_value_key(Scope.VALUE, quantity))
    if quantity.unit == "rad" and quantity.high > 0:
        keys.add(Scope.WORD + RADIATION_WORD)
    return keys


def _normalize_text(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()
