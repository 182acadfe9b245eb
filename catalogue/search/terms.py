"""Looks up a query's tokens. A term is a token with the documents that match it, by strength."""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from pyroaring import BitMap
from rapidfuzz import process
from rapidfuzz.distance import OSA

from ..parameters.packages import normalize_package
from ..parameters.values import format_quantity
from ..response_types import TermKind
from .bitmaps import union_bitmaps
from .footprints import DESIGNATORS
from .number_index import TRIGRAM_LENGTH
from .number_matching import PARTIAL_MATCHES, TYPO_MATCHES, WHOLE_MATCHES, NumberMatcher
from .part_numbers import NumberMatch, normalize_number
from .query_parser import Token
from .synonyms import BROADER_TERMS, SYNONYMS
from .term_index import TermIndex
from .term_keys import (
    PASSIVE_KINDS,
    Scope,
    create_value_key,
    get_outline,
    list_words,
    singularize_word,
)

_SIZE_CODE = re.compile(r"\d{4}")
_NUMBER_LIKE_VALUE = re.compile(r"(?!\d+$)[^. ]{4,}")
_MIN_COMPLETED_LENGTH = 3
_MIN_CORRECTED_LENGTH = _MIN_DISTINCTIVE_LENGTH = 5
_NAME_SCOPES = (Scope.PATH, Scope.MAKER, Scope.GROUP)
_WORD_SCOPES: dict[Scope, tuple[TermKind, str]] = {
    Scope.KIND: ("kind", "family is"),
    Scope.FAMILY: ("kind", "family has"),
    Scope.MAKER: ("maker", "maker has"),
    Scope.PATH: ("kind", "category has"),
    Scope.GROUP: ("kind", "NASA group or section has"),
    Scope.WORD: ("word", "mentions"),
}
_NUMBER_MATCHES: dict[NumberMatch, tuple[TermKind, str]] = {
    NumberMatch.ID: ("id", "id is {}"),
    NumberMatch.EXACT: ("part_number", "part number is {}"),
    NumberMatch.PUNCTUATION: ("part_number", "part number is {} with other punctuation"),
    NumberMatch.LOOKALIKE: ("part_number", "part number is {} with O and 0 exchanged"),
    NumberMatch.SUFFIX: ("part_number", "part number is {} in other packaging"),
    NumberMatch.PREFIX: ("part_number", "part number starts with {}"),
    NumberMatch.SUBSTRING: ("part_number", "part number contains {}"),
    NumberMatch.TYPO: ("similar_part_number", "part number is one typo from {}"),
    NumberMatch.TYPO_PREFIX: ("similar_part_number", "part number starts one typo from {}"),
    NumberMatch.STEM: ("similar_part_number", "part number starts like {}"),
}


class Priority(IntEnum):
    """Of two terms that no part matches together, the one with the lower value is retained."""

    PART_NUMBER = 0
    MAIN_VALUE = 1  # a resistance, capacitance or inductance
    UNCERTAIN_NUMBER = 2  # short, a substring, or not as typed
    KIND = 3
    PACKAGE = 4
    VALUE = 5
    MAKER = 6
    WORD = 7
    OPTIONAL = 8


class Level(NamedTuple):
    """One way in which a term matches."""

    kind: TermKind
    value: str
    description: str
    documents: BitMap
    match: NumberMatch | None = None  # if the term matches as a part number


@dataclass(slots=True)
class Term:
    text: str
    priority: Priority
    levels: list[Level]  # strongest first, and none empty; their documents may overlap
    preferred: BitMap | None = None  # these documents match more strongly, by one level

    def __post_init__(self) -> None:
        self.levels = [level for level in self.levels if level.documents]


class TermMatcher:
    def __init__(self, terms: TermIndex, numbers: NumberMatcher, withdrawn: BitMap) -> None:
        self._terms, self.numbers, self._withdrawn = terms, numbers, withdrawn

    def match_tokens(self, tokens: list[Token]) -> list[Term]:
        """A footprint's other fields are ignored beside a part number, which they could exclude."""
        terms = [self._match_token(x, len(tokens) == 1) for x in tokens if not x.is_optional]
        if any(term.priority is Priority.PART_NUMBER for term in terms):
            return terms
        optional_texts = (token.text for token in tokens if token.is_optional)
        return terms + [
            Term(text, Priority.OPTIONAL, self._match_text(text).levels) for text in optional_texts
        ]

    def _match_token(self, token: Token, is_alone: bool) -> Term:
        if token.is_text:
            term = self._match_text(token.text)
            return term if term.levels else self._match_inexactly(token.text, is_alone)
        term = self._match_value(token) if token.quantities else self._match_footprint(token)
        if token.quantities and _SIZE_CODE.fullmatch(token.text):  # as in `crystal 3225`
            return Term(token.text, term.priority, term.levels + self._match_words(token.text))
        if term.levels or (token.quantities and not _NUMBER_LIKE_VALUE.fullmatch(token.text)):
            return term
        # No part has this value or package, so it may be a piece of a part number: 3296W.
        levels = self._match_text(token.text).levels
        return Term(token.text, Priority.WORD, levels)

    def match_number(self, text: str, requested: Set[NumberMatch]) -> list[Level]:
        """A level for each `requested` type of match that an active part has."""
        levels = []
        for match, all_documents in self.numbers.find_matches(text, requested):
            if documents := all_documents - self._withdrawn:
                kind, template = _NUMBER_MATCHES[match]
                value = text if kind == "id" else normalize_number(text).decode()
                levels.append(Level(kind, value, template.format(text), documents, match))
        return levels

    def is_name(self, text: str) -> bool:
        """Whether `text` names a kind of part or a maker."""
        word = "".join(list_words(text))
        return word in SYNONYMS or any(scope + word in self._terms for scope in _NAME_SCOPES)

    def is_maker(self, text: str) -> bool:
        """Whether the words of `text` are together in a maker's name, and in no category."""
        words, find = list_words(text), self._terms.find_documents
        in_maker = find(_list_phrase_keys(Scope.MAKER, words))
        return bool(in_maker) and not find(_list_phrase_keys(Scope.PATH, words))

    def _match_value(self, token: Token) -> Term:
        main_levels, incidental_levels = [], []
        for quantity in token.quantities:
            value = format_quantity(quantity)
            main = self._terms.find_documents([create_value_key(Scope.MAIN_VALUE, quantity)])
            if main and (kind := PASSIVE_KINDS.get(quantity.unit)):
                documents = main & self._terms.find_documents([Scope.PASSIVE + kind])
                main_levels.append(Level("value", value, f"{value} {kind}", documents))
            main_levels.append(Level("value", value, f"rated {value}", main))
            documents = self._terms.find_documents([create_value_key(Scope.VALUE, quantity)])
            incidental_levels.append(Level("value", value, f"mentions {value}", documents))
        is_main = token.quantities[0].unit in PASSIVE_KINDS
        priority = Priority.MAIN_VALUE if is_main else Priority.VALUE
        return Term(token.text, priority, main_levels + incidental_levels)

    def _match_footprint(self, token: Token) -> Term:
        """A designator only orders the results: designers put resistors on C_0402 too."""
        kind = DESIGNATORS[token.designator][1] if token.designator else None
        if not token.package:
            return Term(token.text, Priority.WORD, self._match_words(kind or ""))
        preferred = self._terms.find_documents([Scope.PATH + kind]) if kind else None
        return Term(token.text, Priority.PACKAGE, self._match_package(token.package), preferred)

    def _match_package(self, package: str) -> list[Level]:
        outline, find = get_outline(package), self._terms.find_documents
        return [
            Level("package", package, f"package is {package}", find([Scope.PACKAGE + package])),
            Level(
                "package", outline, f"package is like {outline}", find([Scope.OUTLINE + outline])
            ),
        ]

    def _match_text(self, text: str) -> Term:
        length = len(normalize_number(text))
        has_digit = any(map(str.isdigit, text))
        words = self._match_words(text)
        if words and words[0].kind != "word" and not has_digit:
            priority = {"maker": Priority.MAKER, "kind": Priority.KIND}[words[0].kind]
            return Term(text, priority, words)
        if (package := normalize_package(text)) and Scope.PACKAGE + package in self._terms:
            words = self._match_package(package) + words
        is_word = bool(words) and not has_digit
        if not words and not has_digit:
            words = self._complete_word(text)
        whole = self.match_number(text, WHOLE_MATCHES)
        partial = self.match_number(text, {NumberMatch.PREFIX} if is_word else PARTIAL_MATCHES)
        is_distinctive = has_digit and length >= _MIN_DISTINCTIVE_LENGTH
        if is_distinctive and (numbers := whole + partial):
            is_substring = numbers[0].match is NumberMatch.SUBSTRING
            priority = Priority.UNCERTAIN_NUMBER if is_substring else Priority.PART_NUMBER
            return Term(text, priority, numbers + words)
        is_number = has_digit and not words and length > TRIGRAM_LENGTH
        priority = Priority.UNCERTAIN_NUMBER if is_number else Priority.WORD
        return Term(text, priority, whole + words + partial)

    def _match_inexactly(self, text: str, is_alone: bool) -> Term:
        """Beside other terms, the stem may agree with them where no correction does."""
        has_digit = any(map(str.isdigit, text))
        if not has_digit and (levels := self._correct_word(text)):
            return Term(text, Priority.WORD, levels)
        levels = self.match_number(text, TYPO_MATCHES)
        if not (levels and is_alone):
            levels += self.match_number(text, {NumberMatch.STEM})
        is_number = has_digit and len(normalize_number(text)) > _MIN_DISTINCTIVE_LENGTH
        return Term(text, Priority.UNCERTAIN_NUMBER if is_number else Priority.WORD, levels)

    def _match_words(self, text: str) -> list[Level]:
        """`N-channel` matches the word nchannel, and the two words n and channel."""
        words = list_words(text)
        name = "".join(words)
        if name in SYNONYMS:
            levels = self._match_phrases(SYNONYMS[name])
            return levels or self._match_phrases(BROADER_TERMS.get(name, {}))
        phrases = {text if name.isalpha() else text.upper(): [name]}
        if len(words) > 1 and name.isalpha():
            phrases = {name: [name], text: words}
        return self._match_phrases(phrases)

    def _match_phrases(self, phrases: Mapping[str, list[str]]) -> list[Level]:
        """A level for each scope in which a document has all the words of one of `phrases`."""
        levels: list[Level] = []
        for scope, (kind, verb) in _WORD_SCOPES.items():
            matches = {
                phrase: documents
                for phrase, words in phrases.items()
                if (documents := self._terms.find_documents(_list_phrase_keys(scope, words)))
            }
            if matches:
                description = f"{verb} {' or '.join(matches)}"
                documents = union_bitmaps(matches.values())
                levels.append(Level(kind, next(iter(matches)), description, documents))
        return levels

    def _complete_word(self, text: str) -> list[Level]:
        """Match the makers and kinds that start with `text`."""
        prefix = "".join(list_words(text))
        is_long = len(prefix) >= _MIN_COMPLETED_LENGTH
        return self._match_names(self._list_names(prefix) if is_long else [])

    def _correct_word(self, text: str) -> list[Level]:
        """Match the makers and kinds that are one typo from `text`, after its first letter."""
        word = "".join(list_words(text))
        names = self._list_names(word[0]) if len(word) >= _MIN_CORRECTED_LENGTH else []
        matches = process.extract(word, names, scorer=OSA.distance, score_cutoff=1)
        return self._match_names(name for name, _, _ in matches)

    def _list_names(self, prefix: str) -> list[str]:
        keys = (key for scope in _NAME_SCOPES for key in self._terms.list_keys(scope + prefix))
        return sorted({key[1:] for key in keys})

    def _match_names(self, names: Iterable[str]) -> list[Level]:
        longest_names = {singularize_word(name): name for name in sorted(names, key=len)}
        return self._match_phrases({name: [word] for word, name in longest_names.items()})


def _list_phrase_keys(scope: Scope, words: list[str]) -> list[str]:
    """Only the last word of a phrase is the kind: ceramic capacitor."""
    modifier_scope = Scope.FAMILY if scope is Scope.KIND else scope
    return [modifier_scope + word for word in words[:-1]] + [scope + word for word in words[-1:]]
