"""Redaction of personal data from one text value."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ...core.recommendation_ids import RECOMMENDATION_ID_PATTERN
from .field_policies import DISTINCTIVE_ID_LENGTH, NAME_POLICY, TOKEN_PATTERN, FieldPolicy
from .ip_addresses import IP_PREFILTER, find_ambiguous_ips, find_definite_ips, find_ips_in_name
from .phone_numbers import PHONE_PREFILTER, find_phone_numbers
from .text_normalization import UNDECODABLE, NormalizedText, Span, normalize_text

EMAIL_MARKER, IP_MARKER, ID_MARKER, PHONE_MARKER = MARKERS = "[email]", "[ip]", "[id]", "[phone]"

# A bytes.translate table: ASCII other than letters and digits becomes a space.
SEPARATORS_AS_SPACES = bytes(
    byte if byte >= 0x80 or chr(byte).isalnum() else ord(" ") for byte in range(256)
)

_SECRET_NAMES = (
    r"\w*sess(?:ion|(?:ion)?[_-]?id)|sess|[su]id"
    r"|(?:user|customer|account|member)(?:[_-]?(?:id|name))?"
    r"|login|e?-?mail|\w*token|password"
)
_PROFILE_DIRECTORIES = r"(?:user|customer|account|profile|member)s?"
_LIKELY_ID_PREFILTER = rf"[0-9a-f]{{24}}|(?:{_SECRET_NAMES})=|/{_PROFILE_DIRECTORIES}/"

# Each pattern starts only at the edge of a run of its characters, which keeps the search linear.
_EMAIL = re.compile(r"(?<![\w.'+-])\+*+([\w.'+-]++)@(?:[\w-]++\.)+[^\W\d_][\w-]+")
# The second alternative is a password with an escaped delimiter.
_USERINFO = re.compile(r"(?:://|^//)([^/?#\s]*@|[^/?#\s:@\[]*+:(?!\d*+(?:[/?#]|$))[^\s@]{0,128}+@)")
_SECRET_NAME = re.compile(rf"(?<![^\W_])(?:{_SECRET_NAMES})$")
_TOKEN, _OWN_TOKEN = re.compile(TOKEN_PATTERN), re.compile(RECOMMENDATION_ID_PATTERN)
_VALUE = re.compile(r"[^&;#?\s]+")
_PROFILE_PATH = re.compile(rf"/{_PROFILE_DIRECTORIES}/((?=[\w.-]*\d)[\w.-]+)")
_LONG_HEX = re.compile(r"(?<![^\W_])(?=\d*[a-f])[0-9a-f]{24,}+(?![^\W_])")
_PLUS_AS_SPACE = re.compile(r"(?<![=+])\+")
_HAS_PHONE_DIGITS = re.compile(r"\d(?:[ +./()-]{0,3}\d){6}")
_HAS_IP_SEPARATORS = re.compile(r":[0-9a-f]{0,4}:|[0-9a-f](?:[._-][0-9a-f]{0,4}){3}")
_MIN_OPAQUE_ID_LENGTH = 12
_MAX_PRODUCT_CODE_LENGTH = 64

Replacement = tuple[int, int, str]


class EventValues(NamedTuple):
    """The normalized values of the event that a text belongs to."""

    ids: tuple[str, ...] = ()
    ip: str = ""
    product_codes: tuple[str, ...] = ()  # exempt from the ambiguous rules


def build_prefilters(policy: FieldPolicy) -> list[str]:
    """Return RE2 patterns for normalized text.

    Without `EventValues`, `redact_text` changes a text only if one of them matches, or
    if it is not the token that `policy` expects.
    """
    pattern = f"@|{IP_PREFILTER}|{UNDECODABLE[1:]}"
    if policy.redact_phone_numbers:
        pattern += f"|{PHONE_PREFILTER}"
    # As one pattern, the two rules for hexadecimal digits would multiply the states of the DFA.
    return [pattern, _LIKELY_ID_PREFILTER] if policy.redacts_likely_ids else [pattern]


def redact_name(text: str, ids: Iterable[str] = ()) -> str:
    """Redact the name of a file or a field. `ids` are raw values that are known to be personal."""
    normalized = NormalizedText(text)
    event = EventValues(ids=tuple(map(normalize_text, ids)))
    replacements = list(_find_personal_data(normalized, NAME_POLICY, event))
    for span in find_ips_in_name(normalized.text):
        replacements.append((*normalized.get_source_span(*span), IP_MARKER))
    return _apply_replacements(text, replacements)


def redact_text(text: str, policy: FieldPolicy, event: EventValues) -> str:
    """Replace personal data in `text` with `MARKERS`. Other characters are unchanged."""
    if policy.is_token and (match := _OWN_TOKEN.fullmatch(text)):
        # The model version is exempt, because its date might equal a numeric user id.
        prefix, suffix = text[: match.end(2)], text[match.end(2) :]
        return prefix + redact_text(suffix, policy, event)
    return _apply_replacements(text, _find_personal_data(NormalizedText(text), policy, event))


def _find_personal_data(
    normalized: NormalizedText, policy: FieldPolicy, event: EventValues
) -> Iterator[Replacement]:
    """Spans of `normalized.source`, each with its marker. They may overlap."""
    text = normalized.text
    if text == UNDECODABLE or (policy.is_token and not _TOKEN.fullmatch(normalized.source)):
        yield 0, len(normalized.source), ID_MARKER
        return
    if "@" in text:
        yield from _find_emails_and_userinfo(normalized)
    definite = [(span, IP_MARKER) for span in _find_occurrences(text, event.ip)] if event.ip else []
    ambiguous = []
    if _HAS_IP_SEPARATORS.search(text):
        definite += [(span, IP_MARKER) for span in find_definite_ips(text)]
        if policy.redact_ambiguous_ips:
            ambiguous += [(span, IP_MARKER) for span in find_ambiguous_ips(text)]
    for id_ in event.ids:
        if _is_opaque_id(id_):
            definite += [(span, ID_MARKER) for span in _find_occurrences(text, id_)]
        elif len(id_) >= policy.min_id_length and not policy.is_product_data:
            ambiguous += [(span, ID_MARKER) for span in _find_occurrences(text, id_)]
    if policy.redacts_likely_ids:
        definite += [(span, ID_MARKER) for span in _find_likely_ids(text)]
    for span, marker in definite:
        yield *normalized.get_source_span(*span), marker
    for span, marker in ambiguous:
        if not _is_within_product_code(text, span, event):
            yield *normalized.get_source_span(*span), marker
    if policy.redact_phone_numbers and _HAS_PHONE_DIGITS.search(text):
        if policy.urls == "whole_value" and "+" in normalized.source:
            normalized = NormalizedText(_PLUS_AS_SPACE.sub(" ", normalized.source))
        for span in find_phone_numbers(normalized.text):
            if not _is_within_product_code(normalized.text, span, event):
                yield *normalized.get_source_span(*span), PHONE_MARKER


def _apply_replacements(text: str, replacements: Iterable[Replacement]) -> str:
    """Overlapping spans are merged, and take the marker of the first."""
    chunks: list[str] = []
    position = 0
    for start, end, marker in sorted(replacements, key=lambda span: (span[0], -span[1])):
        if start >= position:
            chunks += text[position:start], marker
        position = max(position, end)
    return "".join([*chunks, text[position:]])


def _find_occurrences(text: str, value: str) -> Iterator[Span]:
    """Where `value` is not part of a longer word. Any separator in it matches any other."""
    if not (value_tokens := _replace_separators(value).strip()):
        return
    joiners = "" if len(value) >= DISTINCTIVE_ID_LENGTH else "_.-"
    padded, pattern = f" {_replace_separators(text)} ", f" {value_tokens} "
    start = padded.find(pattern)
    while start >= 0:
        end = start + len(value_tokens)
        neighbors = text[max(start - 1, 0) : start] + text[end : end + 1]
        if not any(character in joiners for character in neighbors):
            yield start, end
        start = padded.find(pattern, end + 1)


def _replace_separators(text: str) -> str:
    return text.encode().translate(SEPARATORS_AS_SPACES).decode()


def _is_opaque_id(id_: str) -> bool:
    """Whether `id_` is too specific to equal a word or a part number by chance."""
    is_alphanumeric = re.search(r"\d", id_) and re.search("[a-z]", id_)
    return len(id_) >= (DISTINCTIVE_ID_LENGTH if is_alphanumeric else _MIN_OPAQUE_ID_LENGTH)


def _is_within_product_code(text: str, span: Span, event: EventValues) -> bool:
    start, end = span
    return any(
        text.find(code, max(end - len(code), 0), start + len(code)) >= 0
        for code in event.product_codes
        if end - start <= len(code) <= _MAX_PRODUCT_CODE_LENGTH
    )


def _find_emails_and_userinfo(normalized: NormalizedText) -> Iterator[Replacement]:
    text = normalized.text
    userinfo_ends = set()
    for userinfo in _USERINFO.finditer(text):
        userinfo_ends.add(userinfo.end())
        yield *normalized.get_source_span(*userinfo.span(1)), ""
    position = 0
    while match := _EMAIL.search(text, position):
        position = match.end(1) + 1  # the domain may be the local part of another address
        if position not in userinfo_ends:
            start, end = normalized.get_source_span(match.start(1), match.end())
            # Before an escaped +, a bare + is a space. Otherwise it may belong to the address.
            escaped_plus = normalized.source[start:end].replace("%2b", "%2B").find("%2B")
            if escaped_plus >= 0:
                start = max(start, normalized.source.rfind("+", start, start + escaped_plus) + 1)
            yield start, end, EMAIL_MARKER


def _find_likely_ids(text: str) -> Iterator[Span]:
    position = 0
    while position := text.find("=", position) + 1:
        if _ends_in_secret_name(text[max(0, position - 17) : position - 1]) and (
            value := _VALUE.match(text, position)
        ):
            yield value.span()
            position = value.end()
    yield from (match.span(1) for match in _PROFILE_PATH.finditer(text))
    yield from (match.span() for match in _LONG_HEX.finditer(text))


@lru_cache(maxsize=4096)
def _ends_in_secret_name(text: str) -> bool:
    return bool(_SECRET_NAME.search(text))
