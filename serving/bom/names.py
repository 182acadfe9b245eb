"""Decides whether two spellings are one part number, one package or one maker."""

import re

from ...catalogue.parameters.packages import parse_package

# A separator between two digits is significant: 1-1734-5 is not 11734-5. So is any decimal point.
_OPTIONAL_SEPARATORS = re.compile(r"(?<![\d\s_/‐-―-])[\s_/‐-―-]+|[\s_/‐-―-]+(?![\d\s_/‐-―-])")
_SEPARATORS = re.compile(r"[\s_/‐-―-]+")
# Trades, legal forms and locations, which many makers' names contain.
_GENERIC_MAKER_WORDS = frozenset(
    """advanced american analog beijing china co components corp corporation devices dongguan elec
    electric electronic electronics general guangdong guangzhou hangzhou hong inc international
    japan jiangsu kong ltd micro microelectronics nanjing ningbo nippon power semi semicon
    semiconductor shanghai shenzhen silicon suzhou taiwan tech technologies technology the wuxi
    zhejiang""".split()
)
_MIN_ABBREVIATION_LENGTH = 2
_PACKAGE_DETAILS = re.compile(r"-EP|\(.*")  # which catalogues and footprints often omit


def create_number_key(number: str) -> str:
    """Ignore the case of a part number, and the separators that cannot change its meaning."""
    return _SEPARATORS.sub("-", _OPTIONAL_SEPARATORS.sub("", number.upper()))


def is_other_package(package: str | None, style: str | None) -> bool:
    """Whether the canonical `package` and a part's `style` are both standard, and differ."""
    actual = parse_package(style or "")
    return (
        bool(package and actual)
        and len({_PACKAGE_DETAILS.sub("", name or "") for name in (package, actual)}) > 1
    )


def is_same_maker(first: str, second: str) -> bool:
    """True for `TI` and `Texas Instruments`, and for `Vishay Dale` and `Vishay Intertech`."""
    first_words, second_words = (
        re.findall(r"[^\W_]+", name.casefold()) for name in (first, second)
    )
    return _is_name_of(first_words, second_words) or _is_name_of(second_words, first_words)


def _is_name_of(name_words: list[str], words: list[str]) -> bool:
    """Whether `words` have the name's first distinctive word, or the name abbreviates them."""
    brand = next((word for word in name_words if word not in _GENERIC_MAKER_WORDS), "")
    if len(brand) >= _MIN_ABBREVIATION_LENGTH and brand in words:
        return True
    name, initials = "".join(name_words), "".join(word[0] for word in words)
    return len(name) >= _MIN_ABBREVIATION_LENGTH and (
        "".join(words).startswith(name) or initials.startswith(name)
    )
