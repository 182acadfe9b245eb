"""Resolves a rule against the profiles of its kind, and encodes their values."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, get_args

import numpy as np

from ...core.arrays import concatenate_ranges, downcast_integers, factorize_keys
from ..item_store import ItemStore
from ..parameters.index import NO_ENTRY, ParameterIndex
from ..parameters.names import infer_name_unit
from ..parameters.values import Quantity, parse_value
from .aliases import AliasResolver
from .category_labels import find_category_labels
from .encoding import MISSING_RANK, RANK, ValueEncoder, encode_values
from .layout import PACKAGE_NAME, QUALIFIED_COLUMN, Criterion
from .patterns import match_patterns
from .rules import Presence, Rule, RuleSet

_PRESENCE_ORDER = get_args(Presence)
# An expected parameter may be omitted by both parts if fewer than this fraction of a kind state it.
_COMMON_FRACTION = 0.5
_MAX_UNNAMED_CRITERIA = 12


@dataclass
class EncodedCriterion:
    criterion: Criterion
    codes: np.ndarray  # [profiles], into the next three
    coordinates: np.ndarray  # [COORDINATE_COUNT, values]
    label_masks: np.ndarray
    value_ids: np.ndarray

    def compute_ranks(self) -> np.ndarray:
        """[profiles]: a sort key, which is MISSING_RANK for a value that is not stated."""
        return downcast_integers(self.coordinates[RANK].astype(np.int64))[self.codes]


def list_radiation_names(names: list[str], rule_set: RuleSet) -> list[str]:
    mask = match_patterns(names, rule_set.patterns["radiation_names"])
    return [name for name, is_match in zip(names, mask, strict=True) if is_match]


class CriteriaEncoder:
    def __init__(self, store: ItemStore, parameters: ParameterIndex, rule_set: RuleSet) -> None:
        self._store, self._parameters, self._rule_set = store, parameters, rule_set
        self._resolver = AliasResolver(parameters, rule_set.aliases)
        self._values = ValueEncoder(rule_set.synonyms)
        self._radiation_parameters = list_radiation_names(parameters.names, rule_set)
        is_ignored = match_patterns(parameters.names, rule_set.patterns["ignored_parameters"])
        self.ignored_name_ids = set(is_ignored.nonzero()[0].tolist())
        self.mission_columns = [
            QUALIFIED_COLUMN,
            *list_radiation_names(list(store.columns), rule_set),
        ]
        self._parse_entry = cache(partial(_parse_entry, parameters, self._values))

    def encode_rule(self, rule: Rule, sets: np.ndarray, rows: np.ndarray) -> list[EncodedCriterion]:
        """The package, then the other criteria, most important first.

        Profile i has the parameter set `sets[i]` and the listing of `rows[i]`.
        """
        package = Criterion(PACKAGE_NAME, "package", "equal", "required", must_be_stated=True)
        return [
            self._encode_column(package, rows),
            *self._encode_parameters(rule, sets, rows),
            *(
                self._encode_column(_create_mission_criterion(name, "column"), rows)
                for name in self.mission_columns
            ),
        ]

    def _encode_parameters(
        self, rule: Rule, sets: np.ndarray, rows: np.ndarray
    ) -> Iterator[EncodedCriterion]:
        criteria = [
            Criterion(name, "parameter", constraint.comparison, constraint.presence)
            for name, constraint in rule.constraints.items()
        ]
        criteria.sort(key=lambda c: (_PRESENCE_ORDER.index(c.presence), c.comparison != "equal"))
        criteria += [
            _create_mission_criterion(name, "parameter") for name in self._radiation_parameters
        ]
        has_required, lacks_expected = np.ones(len(sets), bool), False
        known_name_ids = {i for name in rule.ignored for i in self._resolver.find_name_ids(name)}
        for criterion in criteria:
            name, presence = criterion.name, criterion.presence
            name_ids = self._resolver.find_name_ids(name, rule.aliases.get(name, ()))
            known_name_ids.update(name_ids)
            value_ids = self._resolver.find_entries(name_ids, sets)
            if labels := self._rule_set.category_labels.get(name):
                criterion.category_labels = labels
                indices = find_category_labels(self._store, rows, labels)
                value_ids = np.where(value_ids == NO_ENTRY, NO_ENTRY - 1 - indices, value_ids)
            is_stated = value_ids != NO_ENTRY
            if presence == "required":
                criterion.must_be_stated = True
                has_required &= is_stated
            elif not is_stated.any():
                lacks_expected |= presence == "expected"
                continue
            elif presence == "expected":
                min_count = _COMMON_FRACTION * has_required.sum()
                criterion.must_be_stated = bool(is_stated[has_required].sum() >= min_count)
            yield self._encode_values(criterion, value_ids)
        if lacks_expected:  # the catalogue may state it under a name that is no alias
            for name_id in self._list_name_ids(sets, known_name_ids | self.ignored_name_ids):
                criterion = Criterion(
                    self._parameters.names[name_id], "parameter", "equal", "minor"
                )
                yield self._encode_values(criterion, self._resolver.find_entries([name_id], sets))

    def _list_name_ids(self, sets: np.ndarray, excluded_ids: set[int]) -> list[int]:
        """The parameters that occur in the most schemas of `sets`."""
        parameters = self._parameters
        sets = sets[factorize_keys(parameters.set_schemas[sets])[1]]
        starts, ends = parameters.set_offsets[sets], parameters.set_offsets[1:][sets]
        entries = parameters.set_entries[concatenate_ranges(starts.astype(int), ends.astype(int))]
        counts = Counter(
            i for i in parameters.entry_names[entries].tolist() if i not in excluded_ids
        )
        return [name_id for name_id, _ in counts.most_common(_MAX_UNNAMED_CRITERIA)]

    def _encode_values(self, criterion: Criterion, value_ids: np.ndarray) -> EncodedCriterion:
        codes, examples = factorize_keys(value_ids)
        values = [
            self._values.parse_text(label, parse_value)
            if (label := criterion.get_category_label(value_id))
            else self._parse_entry(value_id)
            for value_id in value_ids[examples].tolist()
        ]
        condition_comparison = self._rule_set.conditions.get(criterion.name)
        encoded = encode_values(values, criterion.comparison, condition_comparison)
        return EncodedCriterion(criterion, downcast_integers(codes), *encoded, value_ids[examples])

    def _encode_column(self, criterion: Criterion, rows: np.ndarray) -> EncodedCriterion:
        is_package = criterion.source == "package"
        column = self._parameters.packages if is_package else self._store.columns[criterion.name]
        codes, examples = factorize_keys(column.get_codes(rows))
        value_ids = column.get_codes(rows[examples])
        values: list[list[Quantity | str]] = []
        for value in map(column.get_value, value_ids.tolist()):
            if criterion.name == QUALIFIED_COLUMN:
                value = bool(value)
            if isinstance(value, str):
                values.append([value] if is_package else parse_value(value))
            else:
                values.append([] if value is None else [Quantity(float(value), float(value))])
        encoded = encode_values(values, criterion.comparison)
        return EncodedCriterion(criterion, downcast_integers(codes), *encoded, value_ids)


def mask_complete_profiles(criteria: list[EncodedCriterion]) -> np.ndarray:
    """A mask of the profiles that state the package and every parameter that a grade needs."""
    masks = [c.compute_ranks() != MISSING_RANK for c in criteria if c.criterion.must_be_stated]
    return np.all(masks, axis=0)


def _create_mission_criterion(name: str, source: Literal["parameter", "column"]) -> Criterion:
    return Criterion(name, source, "at_least", "optional", is_mission_critical=True)


def _parse_entry(
    parameters: ParameterIndex, encoder: ValueEncoder, entry: int
) -> list[Quantity | str]:
    if entry == NO_ENTRY:
        return []
    quantity = parameters.get_quantity(entry)
    if quantity and not parameters.is_list[entry]:
        return [quantity]
    name_id = parameters.entry_names.item(entry)
    name_unit = infer_name_unit(parameters.names[name_id], parameters.name_units[name_id])
    return encoder.parse_text(parameters.texts[entry], name_unit.parse_value)
