"""Finds the parameters of a catalogue that a name in a rule stands for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from ..parameters.index import NO_ENTRY, ParameterIndex

_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{3})(?=[A-Z])")
# Distributors add or omit these words, and mean the same parameter.
_QUALIFIERS = frozenset(
    "max maximum typ typical nom nominal rated rating value to of "
    "ohm ohms watts amps volts v a w ma pf nf uf uh nh mhz".split()
)


class AliasResolver:
    def __init__(self, parameters: ParameterIndex, aliases: Mapping[str, list[str]]) -> None:
        self._parameters, self._aliases = parameters, aliases
        self._name_ids: defaultdict[tuple[bool, frozenset[str]], list[int]] = defaultdict(list)
        for name_id, name in enumerate(parameters.names):
            for is_exact in (True, False):
                self._name_ids[is_exact, _split_words(name, is_exact)].append(name_id)

    def find_name_ids(self, name: str, rule_aliases: Sequence[str] = ()) -> list[int]:
        """The parameters that may hold the value of `name`, in order of precedence."""
        name_ids = (
            name_id
            for names in ([name, *self._aliases.get(name, ())], rule_aliases)
            for is_exact in (True, False)
            for alias in names
            for name_id in self._name_ids.get((is_exact, _split_words(alias, is_exact)), ())
        )
        return list(dict.fromkeys(name_ids))

    def find_entries(self, name_ids: Sequence[int], sets: np.ndarray) -> np.ndarray:
        """The entry of the first of `name_ids` that each of `sets` has, or NO_ENTRY."""
        entries = np.full(len(sets), NO_ENTRY, np.int32)
        pending = np.arange(len(sets))
        for name_id in name_ids:
            entries[pending] = self._parameters.find_set_entries(name_id, sets[pending])
            pending = pending[entries[pending] == NO_ENTRY]
        return entries


@lru_cache(4096)
def _split_words(name: str, is_exact: bool) -> frozenset[str]:
    words = frozenset(_WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name).casefold()))
    return words if is_exact else words - _QUALIFIERS or words
