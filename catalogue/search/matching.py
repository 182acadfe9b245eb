"""Reads a query term by term and as one part number, and decides which reading leads.

A part number can have spaces and look like a value or a package, so neither reading suffices.
"""

import re
from collections.abc import Set

from ..parameters.values import Quantity
from .number_matching import EXACT_MATCHES, PARTIAL_MATCHES, WHOLE_MATCHES
from .part_numbers import NumberMatch, normalize_number
from .query_parser import Token, parse_query
from .terms import Priority, Term, TermMatcher
from .tiers import Reading, TextMatches

_LITERAL_MATCHES = WHOLE_MATCHES | PARTIAL_MATCHES
_SMALL_NUMBER = re.compile(r"[1-9]?\d(?:\.\d\d?)?", re.ASCII)
_MIN_NUMBER_LENGTH = 7  # of a text that reads as a value, yet may be a part number
_MAX_PARTIAL_COUNT = 10  # fewer partial matches than this may be accidents of a typo


def match_text(matcher: TermMatcher, text: str) -> TextMatches:
    """`text` is not blank, and has no surrounding whitespace."""

    def read_as_number(matches: Set[NumberMatch]) -> Reading:
        levels = matcher.match_number(text, matches)
        return Reading.from_terms([Term(text, Priority.PART_NUMBER, levels)])

    tokens = _join_tokens(matcher, parse_query(text))
    if len(tokens) > 1:
        tokens = list(map(_read_small_number, tokens))
    reading = Reading.from_terms(matcher.match_tokens(tokens))
    number_matches = {term.levels[0].match for term in reading.terms} - {None}
    if tokens == [Token(text)] and not matcher.is_name(text):
        readings = [reading]  # its one term has every type of part number match already
    elif reading.unmatched or not number_matches <= _LITERAL_MATCHES:
        fallbacks = map(read_as_number, _list_fallback_matches(text, tokens))
        reading = next((other for other in fallbacks if other.documents), reading)
        readings = [reading]
    elif all(term.levels[0].match for term in reading.terms):
        readings = [read_as_number(_LITERAL_MATCHES), reading]
    elif number_matches:
        readings = [read_as_number(WHOLE_MATCHES), reading, read_as_number(PARTIAL_MATCHES)]
    else:
        leading, trailing = _list_accompanying_matches(text, tokens)
        readings = [read_as_number(leading), reading, read_as_number(trailing)]
    if _may_be_typo(readings[0]):
        readings.append(read_as_number({NumberMatch.TYPO}))
    return TextMatches(readings, reading)


def _list_fallback_matches(text: str, tokens: list[Token]) -> list[Set[NumberMatch]]:
    """What to try, in order, if the `tokens` of `text` do not all match as they were typed."""
    if _is_short_value(text, tokens):
        return [EXACT_MATCHES]
    if len(tokens) > 1 and not any(token.is_text for token in tokens):
        return [_LITERAL_MATCHES]  # 47uF 63V is no typo of the part 47UF-6V
    return [_LITERAL_MATCHES, {NumberMatch.TYPO}]


def _list_accompanying_matches(
    text: str, tokens: list[Token]
) -> tuple[Set[NumberMatch], Set[NumberMatch]]:
    """The matches that precede and that follow a complete reading without a part number."""
    if _is_short_value(text, tokens):
        return EXACT_MATCHES, set()
    if any(token.quantities for token in tokens):
        # Parts of 10uF in 0603 precede one whose number is 10UF-0603.
        return EXACT_MATCHES, WHOLE_MATCHES - EXACT_MATCHES
    # AMS is a maker and C3216 a footprint, but both also start part numbers.
    return WHOLE_MATCHES, {NumberMatch.PREFIX} if text.isalnum() and not text.isdecimal() else set()


def _is_short_value(text: str, tokens: list[Token]) -> bool:
    """Such a text matches a part number only exactly. Otherwise 4.7k would be the part 47K."""
    is_short = len(normalize_number(text)) < _MIN_NUMBER_LENGTH
    return is_short and len(tokens) == 1 and bool(tokens[0].quantities)


def _may_be_typo(reading: Reading) -> bool:
    """Whether the text is no part's number, and only a few numbers start with it or contain it."""
    return (
        len(reading.terms) == 1
        and reading.terms[0].levels[0].match in PARTIAL_MATCHES
        and not reading.unmatched
        and len(reading.documents) < _MAX_PARTIAL_COUNT
    )


def _join_tokens(matcher: TermMatcher, tokens: list[Token]) -> list[Token]:
    """Join the words of a maker's name, and those that start a part number, such as `LM 358`."""
    joined: list[Token] = []
    for token in tokens:
        if joined and _is_continuation(matcher, joined[-1], token):
            joined[-1] = Token(f"{joined[-1].text} {token.text}")
        else:
            joined.append(token)
    return joined


def _is_continuation(matcher: TermMatcher, previous: Token, token: Token) -> bool:
    if not all(
        x.is_text and not x.is_optional and normalize_number(x.text) for x in (previous, token)
    ):
        return False
    text = f"{previous.text} {token.text}"
    if not any(map(str.isdigit, text)):
        return matcher.is_maker(text)
    return not matcher.is_name(token.text) and matcher.numbers.has_prefix(text)


def _read_small_number(token: Token) -> Token:
    """Beside other terms, the 3.3 of `ldo 3.3` or the 8 of `header 8` is no part number."""
    if not (token.is_text and _SMALL_NUMBER.fullmatch(token.text)):
        return token
    number = float(token.text)
    return Token(token.text, [Quantity(number, number, unit) for unit in ("V", "pins")])
