"""Identifies searches that mean the same, without storing their text."""

import hashlib
import re
import unicodedata
from functools import lru_cache

from ..core.pseudonyms import Key
from .parameters.units import NO_UNIT
from .parameters.values import format_quantity, parse_quantity

_SEPARATORS = re.compile(r"[;\s]+|(?<!\d),|,(?!\d)")
# A number and a word without digits, which may be its unit: `100 nF`.
_SPACED_QUANTITY = re.compile(r"(?<!\S)(±?[\d.,/]+) ([^\s\d]+)(?!\S)")


class QueryHasher:
    """Without the key, a hash cannot be used to confirm a guess at the text."""

    def __init__(self, key: Key) -> None:
        self._keyed_hash = hashlib.blake2s(key=key.secret, person=b"search", digest_size=8)

    def hash_query(self, text: str) -> int:
        """Return a signed 64-bit hash of the normalized `text`."""
        keyed_hash = self._keyed_hash.copy()
        keyed_hash.update(normalize_query(text).encode(errors="replace"))
        return int.from_bytes(keyed_hash.digest(), signed=True)


def normalize_query(text: str) -> str:
    """The distinct words of `text`, sorted and case-folded, with quantities in canonical form."""
    text = " ".join(_SEPARATORS.sub(" ", unicodedata.normalize("NFKC", text)).split())
    words = _SPACED_QUANTITY.sub(_join_quantity, text).split()
    return " ".join(sorted(set(map(_normalize_word, words))))


def _join_quantity(match: re.Match[str]) -> str:
    quantity = parse_quantity(joined := match[1] + match[2])
    return joined if quantity and quantity.unit != NO_UNIT else match[0]


@lru_cache(maxsize=1 << 14)
def _normalize_word(word: str) -> str:
    quantity = None if word[0].isalpha() else parse_quantity(word)
    return format_quantity(quantity) if quantity else word.casefold()
