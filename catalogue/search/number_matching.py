"""Classifies the ways in which a text matches part numbers, withdrawn ones included."""

from collections import defaultdict
from collections.abc import Set

import numpy as np
from pyroaring import BitMap

from ..item_store import ItemStore
from .number_index import TRIGRAM_LENGTH, NumberIndex
from .part_numbers import (
    SUFFIX_KEYS,
    NumberMatch,
    create_key,
    list_corrections,
    normalize_number,
    remove_packaging_suffix,
)

NumberMatches = list[tuple[NumberMatch, BitMap]]  # strongest first; the bitmaps may overlap

EXACT_MATCHES = frozenset({NumberMatch.ID, NumberMatch.EXACT})
WHOLE_MATCHES = EXACT_MATCHES | {NumberMatch.PUNCTUATION, NumberMatch.LOOKALIKE, NumberMatch.SUFFIX}
PARTIAL_MATCHES = frozenset({NumberMatch.PREFIX, NumberMatch.SUBSTRING})
TYPO_MATCHES = frozenset({NumberMatch.TYPO, NumberMatch.TYPO_PREFIX})

# A shorter text is within one typo of too many part numbers for that to be evidence.
_MIN_TYPO_LENGTH = 4
_MIN_ALPHABETIC_TYPO_LENGTH = _MIN_TYPO_PREFIX_LENGTH = 6
_MIN_STEM_LENGTH = 5
_MAX_CLASSIFIED_COUNT = 1000  # more parts than this share only a placeholder, such as TBD


class NumberMatcher:
    """`rows` maps documents to catalogue rows, and `documents` is its inverse."""

    def __init__(
        self, index: NumberIndex, store: ItemStore, rows: np.ndarray, documents: np.ndarray
    ) -> None:
        self._index, self._store, self._rows, self._documents = index, store, rows, documents

    def has_prefix(self, text: str) -> bool:
        return bool(self._index.find_prefix_range(create_key(text)))

    def find_matches(self, text: str, requested: Set[NumberMatch]) -> NumberMatches:
        """The non-empty matches of `text` that are of a `requested` type."""
        key = create_key(text)
        matches: NumberMatches = []
        if NumberMatch.ID in requested:
            matches += self._match_id(text)
        if key and requested & (WHOLE_MATCHES - {NumberMatch.ID}):
            matches += self._match_whole(text, key)
        if key and NumberMatch.PREFIX in requested:
            matches.append((NumberMatch.PREFIX, BitMap(self._index.find_prefix_range(key))))
        if NumberMatch.SUBSTRING in requested and len(key) >= TRIGRAM_LENGTH and key.isascii():
            matches.append((NumberMatch.SUBSTRING, self._index.find_substring(key)))
        if NumberMatch.TYPO in requested:
            matches += self._match_typos(text, key)
        if NumberMatch.STEM in requested:
            matches += self._match_stem(text, key)
        return [
            (match, documents) for match, documents in matches if documents and match in requested
        ]

    def _match_id(self, text: str) -> NumberMatches:
        rows = self._store.ids.find_rows(text) or self._store.ids.find_rows(text.upper())
        documents = [self._documents.item(row) for row in rows if row < len(self._documents)]
        return [(NumberMatch.ID, BitMap(documents))]

    def _match_whole(self, text: str, key: bytes) -> NumberMatches:
        keys = {key, create_key(remove_packaging_suffix(text)) or key}
        if not self._index.find_prefix_range(min(keys)):
            return []
        candidates, _ = self._index.find_keys([x + suffix for x in keys for suffix in SUFFIX_KEYS])
        matches: dict[NumberMatch, BitMap] = defaultdict(BitMap)
        numbers, normalized = self._store.numbers.strings, normalize_number(text)
        for document in candidates[:_MAX_CLASSIFIED_COUNT]:
            number = numbers[self._rows.item(document)]
            if number.upper() == text.upper():
                matches[NumberMatch.EXACT].add(document)
            elif normalize_number(number) == normalized:
                matches[NumberMatch.PUNCTUATION].add(document)
            elif create_key(number) == key:
                matches[NumberMatch.LOOKALIKE].add(document)
            elif keys & {create_key(number), create_key(remove_packaging_suffix(number))}:
                matches[NumberMatch.SUFFIX].add(document)
        return [(match, matches[match]) for match in NumberMatch if match in matches]

    def _match_typos(self, text: str, key: bytes) -> NumberMatches:
        """The part numbers that are one typo from `text`, and then those that start so."""
        has_digit = any(map(str.isdigit, text))
        if len(key) < (_MIN_TYPO_LENGTH if has_digit else _MIN_ALPHABETIC_TYPO_LENGTH):
            return []
        # The text before the typo is the start of a key.
        corrections = list_corrections(key, self._index.measure_common_prefix(key))
        (likely, likely_prefixed), (other, other_prefixed) = map(self._index.find_keys, corrections)
        matches = [(NumberMatch.TYPO, likely), (NumberMatch.TYPO, other)]
        if has_digit and len(key) >= _MIN_TYPO_PREFIX_LENGTH:
            matches.append((NumberMatch.TYPO_PREFIX, likely_prefixed | other_prefixed))
        return matches

    def _match_stem(self, text: str, key: bytes) -> NumberMatches:
        """The part numbers that share the longest prefix with `text`, if that is half of it."""
        stem = key[: self._index.measure_common_prefix(key)]
        is_word = normalize_number(text)[: len(stem)].isalpha()
        if is_word or len(stem) < max(_MIN_STEM_LENGTH, len(key) / 2):
            return []
        return [(NumberMatch.STEM, BitMap(self._index.find_prefix_range(stem)))]
