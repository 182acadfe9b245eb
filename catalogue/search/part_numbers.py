"""The keys by which part numbers are compared, their packaging suffixes, and their typos."""

import re
import string
import unicodedata
from enum import StrEnum

MAX_KEY_LENGTH = 32  # longer part numbers are compared on this many letters and digits
KEY_ALPHABET = (string.digits + string.ascii_uppercase.replace("O", "")).encode()

_UPPER_CASE = bytes(range(256)).upper()
_UPPER_CASE_WITHOUT_O = _UPPER_CASE.replace(b"O", b"0")
_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_KEY_CHARACTERS = [bytes([code]) for code in KEY_ALPHABET]

# Reels, tubes and lead-free marks. These are suffixes with or without a separator.
_WORD_SUFFIXES = (
    "TR T&R T/R REEL REEL7 REEL13 RL7 TAPE BULK TRAY TUBE PBF TRPBF TRLPBF NOPB".split()
)
# Without a separator these could be the end of a value or a variant code.
_SEPARATED_SUFFIXES = (
    "T R RL R7 CT ND CT-ND TR-ND DKR-ND LF TP TU TB 7 13 7-F 13-F 115 118 135 215 235 518".split()
)
# The R of LM358DR follows a package code, which follows the digits. That of 100R is a unit.
_REEL_LETTERS = ["R", "T"]
# The first two lookbehinds keep a run of punctuation from taking quadratic time.
_SUFFIX = re.compile(
    r"(?:(?<!\W)\W*(?:{})|(?<![\W_])[\W_]+(?:{})"
    r"|(?:(?<=\d[A-Z])|(?<=\d[A-Z]{{2}})|(?<=\d[A-Z]{{3}}))(?:{}))\W*$".format(
        *map("|".join, (_WORD_SUFFIXES, _SEPARATED_SUFFIXES, _REEL_LETTERS))
    ),
    re.IGNORECASE,
)


class NumberMatch(StrEnum):
    """How a text matches a part number, strongest first."""

    ID = "id"  # the text is the componentId
    EXACT = "exact"  # in any case
    PUNCTUATION = "punctuation"  # the same letters and digits
    LOOKALIKE = "lookalike"  # the same, but for an O in place of a 0, or the reverse
    SUFFIX = "suffix"  # the same, but for a packaging suffix on either side
    PREFIX = "prefix"
    SUBSTRING = "substring"
    TYPO = "typo"
    TYPO_PREFIX = "typo_prefix"
    STEM = "stem"  # only the start of the text matches


def normalize_number(text: str, table: bytes = _UPPER_CASE) -> bytes:
    """The letters and digits of `text`, in upper case."""
    if not text.isascii():
        text = _NON_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", text)).upper()
    return text.encode().translate(table, _PUNCTUATION)


def create_key(text: str) -> bytes:
    """As `normalize_number`, with 0 for O."""
    return normalize_number(text, _UPPER_CASE_WITHOUT_O)


def remove_packaging_suffix(text: str) -> str:
    return _SUFFIX.sub("", text, count=1) or text


SUFFIX_KEYS = sorted({b"", *map(create_key, _WORD_SUFFIXES + _SEPARATED_SUFFIXES + _REEL_LETTERS)})


def list_corrections(key: bytes, max_position: int) -> tuple[list[bytes], list[bytes]]:
    """The keys of which `key` is a typo at or before `max_position`: likely ones, then the others.

    A character can be omitted or transposed in one way, but replaced or inserted in 35 ways. So
    a key that the first kind of typo explains is much more likely to be the intended one.
    """
    likely: list[bytes] = []
    unlikely: list[bytes] = []
    for position in range(min(max_position + 1, len(key))):
        head, character, tail = key[:position], key[position : position + 1], key[position + 1 :]
        heads = [head + other for other in _KEY_CHARACTERS]
        remainder = character + tail
        likely += [start + remainder for start in heads]
        likely.append(head + tail[:1] + character + tail[1:])
        unlikely += [start + tail for start in heads]
        unlikely.append(head + tail)
    return likely, unlikely
