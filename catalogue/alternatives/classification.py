"""Assigns each part the rule of its kind.

The family and its path select a rule. The description and the parameters do so only if the family
is empty, generic or broad; otherwise they can only narrow the rule to one that is based on it.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa

from ...core.arrays import factorize_keys
from ..columns import DESCRIPTION_COLUMN
from ..filters import PATH_COLUMN
from ..item_store import ItemStore
from ..parameters.index import NO_ENTRY, ParameterIndex
from .aliases import AliasResolver
from .patterns import match_patterns
from .rules import Rule, RuleSet

# Other kinds are indices into `RuleSet.rules`.
NO_RULE = -1  # the family names a kind that has no rule
UNKNOWN_KIND = -2  # nothing names the kind

_LEVEL_SEPARATOR = re.compile(r"[/>|\\]")
# A level such as "TVS, Fuse, Board Level Protection" does not say which of them a part is.
_ENUMERATION = re.compile(r"[,&_]| and ", re.IGNORECASE)
_TYPE_PARAMETER = "Type"
_Test = Callable[[Rule, np.ndarray], np.ndarray]  # a mask of the rows that are of the rule's kind


def classify_parts(store: ItemStore, parameters: ParameterIndex, rule_set: RuleSet) -> np.ndarray:
    """The kind of each active and withdrawn row."""
    families, paths = store.columns["family"], store.columns[PATH_COLUMN]
    categories, rows = factorize_keys(families.codes.astype(np.int64) << 32 | paths.codes)
    levels = list(map(_list_levels, families.get_values(rows), paths.get_values(rows)))
    kinds = np.array(_classify_categories(levels, rule_set), np.int16)[categories]
    names = [category_levels[0] if category_levels else "" for category_levels in levels]
    is_broad = match_patterns(names, rule_set.patterns["broad_families"])
    classifier = _PartClassifier(store, parameters, rule_set, kinds)
    classifier.reconsider_kinds(np.flatnonzero(is_broad[categories]))
    classifier.assign_subkinds("", UNKNOWN_KIND)
    return kinds


def _list_levels(family: str | None, path: str | None) -> list[str]:
    """The names of a part's category, most specific first."""
    levels = [level.strip() for level in _LEVEL_SEPARATOR.split(path or "") if level.strip()]
    if family and family not in levels:
        levels.append(family)
    return [
        level
        for depth, level in enumerate(reversed(levels))
        if not depth or level == family or not _ENUMERATION.search(level)
    ]


def _classify_categories(categories: list[list[str]], rule_set: RuleSet) -> list[int]:
    texts = list(dict.fromkeys(level for levels in categories for level in levels))
    text_array = pa.array(texts, pa.string())

    @cache
    def find_matches(*patterns: str) -> set[str]:
        return {texts[index] for index in match_patterns(text_array, patterns).nonzero()[0]}

    def find_rule(base: str, levels: list[str], all_levels: list[str]) -> str | None:
        for name, rule in rule_set.rules.items():
            is_match = rule.base == base and not find_matches(*rule.match).isdisjoint(levels)
            if is_match and find_matches(*rule.exclude).isdisjoint(all_levels):
                return find_rule(name, all_levels, all_levels) or name
        return None

    def classify(levels: list[str]) -> int:
        generic_levels = find_matches(*rule_set.patterns["generic_families"])
        for level in levels:
            name = find_rule("", [level], levels)
            is_excluded = level in find_matches(*rule_set.patterns["excluded_kinds"])
            if name and not (is_excluded and rule_set.rules[name].is_built_in):
                return kind_by_name[name]
            if is_excluded:
                return NO_RULE
        return UNKNOWN_KIND if generic_levels.issuperset(levels[:1]) else NO_RULE

    kind_by_name = {name: kind for kind, name in enumerate(rule_set.rules)}
    return list(map(classify, categories))


class _PartClassifier:
    """Updates `kinds` from the description and the parameters of each part."""

    def __init__(
        self, store: ItemStore, parameters: ParameterIndex, rule_set: RuleSet, kinds: np.ndarray
    ) -> None:
        self._descriptions = store.columns.get(DESCRIPTION_COLUMN)
        self._parameters, self._rule_set, self._kinds = parameters, rule_set, kinds
        self._resolver = AliasResolver(parameters, rule_set.aliases)

    def reconsider_kinds(self, rows: np.ndarray) -> None:
        """For `rows` of a broad family: "Diodes" may contain LEDs and photodiodes."""
        tests = self._match_description, self._match_type, self._match_signature
        rows = self._assign_kinds("", rows, tests)
        for kind, rule in enumerate(self._rule_set.rules.values()):
            if len(members := rows[self._kinds[rows] == kind]):
                self._kinds[members[self._match_texts(rule.exclude, members)]] = NO_RULE

    def assign_subkinds(self, base: str, base_kind: int) -> None:
        subkinds = self._list_subkinds(base)
        if subkinds and len(rows := np.flatnonzero(self._kinds == base_kind)):
            type_tests = [self._match_type] if base else []
            self._assign_kinds(
                base, rows, [self._match_description, *type_tests, self._match_signature]
            )
        for kind, name in subkinds.items():
            self.assign_subkinds(name, kind)

    def _list_subkinds(self, base: str) -> dict[int, str]:
        rules = enumerate(self._rule_set.rules.items())
        return {kind: name for kind, (name, rule) in rules if rule.base == base}

    def _assign_kinds(self, base: str, rows: np.ndarray, tests: Sequence[_Test]) -> np.ndarray:
        """Give `rows` the first subkind of `base` that passes a test. Return the other rows."""
        for test, (kind, name) in product(tests, self._list_subkinds(base).items()):
            if not len(rows):
                break
            rule = self._rule_set.rules[name]
            mask = test(rule, rows)
            is_excludable = rule.is_built_in and not base and test != self._match_signature
            exclude = rule.exclude + self._rule_set.patterns["excluded_kinds"] * is_excludable
            mask[mask] = ~self._match_texts(exclude, rows[mask])
            self._kinds[rows[mask]] = kind
            rows = rows[~mask]
        return rows

    def _match_texts(self, patterns: list[str], rows: np.ndarray) -> np.ndarray:
        """A mask of the `rows` whose description or type matches any of `patterns`."""
        if not (patterns and len(rows)):
            return np.zeros(len(rows), bool)
        type_mask = self._match_parameter(_TYPE_PARAMETER, patterns, rows)
        return type_mask | self._search_descriptions(patterns, rows)

    def _search_descriptions(self, patterns: list[str], rows: np.ndarray) -> np.ndarray:
        if self._descriptions is None:
            return np.zeros(len(rows), bool)
        texts = self._descriptions.get_dictionary_array(rows).dictionary_decode()
        return match_patterns(texts, patterns)

    def _match_description(self, rule: Rule, rows: np.ndarray) -> np.ndarray:
        return self._search_descriptions(rule.match, rows)

    def _match_type(self, rule: Rule, rows: np.ndarray) -> np.ndarray:
        return self._match_parameter(_TYPE_PARAMETER, rule.match, rows)

    def _match_signature(self, rule: Rule, rows: np.ndarray) -> np.ndarray:
        mask = np.zeros(len(rows), bool)
        for signature in rule.implied_by:
            positions = np.arange(len(rows))
            for name, condition in signature.items():
                patterns = [condition] if isinstance(condition, str) else None
                matches = self._match_parameter(name, patterns, rows[positions])
                positions = positions[~matches if condition is False else matches]
            mask[positions] = True
        return mask

    def _match_parameter(
        self, name: str, patterns: list[str] | None, rows: np.ndarray
    ) -> np.ndarray:
        """A mask of the `rows` that state `name`, with a value that matches any `patterns`."""
        name_ids = self._resolver.find_name_ids(name)
        entries = self._resolver.find_entries(name_ids, self._parameters.row_sets[rows])
        mask = entries != NO_ENTRY
        if patterns is not None:
            codes, examples = factorize_keys(entries[mask])
            texts = self._parameters.texts.take(entries[mask][examples].tolist())
            mask[mask] = match_patterns(texts, patterns)[codes]
        return mask
