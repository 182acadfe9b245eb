"""Grades profiles by the rule of their kind."""

from typing import NamedTuple

import numpy as np

from ..response_types import Difference
from .comparator import SIMILAR, UPGRADE, Comparator
from .differences import describe_criterion, list_parameter_differences
from .encoding import (
    CLASS,
    CONDITION_BOUND,
    FIRST_BOUND,
    LOG_MAGNITUDE,
    MISSING_RANK,
    RANK,
    SECOND_BOUND,
)
from .layout import AlternativesArrays, Criterion, RuleLayout


class _Costs(NamedTuple):
    """What a criterion adds to the distance."""

    worse: float  # up to twice this, the more the values differ
    missing: float  # only the original states it
    additional: float  # only the alternative states it


_KEY_COSTS = _Costs(8192, 16384, 0.25)
_PACKAGE_COSTS = _Costs(768, 1024, 0.25)
_PRESENCE_COSTS = {
    "required": _Costs(256, 256, 0.002),
    "expected": _Costs(128, 64, 0.25),
    "optional": _Costs(8, 8, 0.002),
    "minor": _Costs(0.5, 0.5, 0.002),
}
_BETTER_COST = 0.02
_OTHER_STYLE_COST = 48  # if the original names no package
_OTHER_CONDITION_FACTOR = 0.25  # for a number that is no worse, under another test condition
_ALL_CRITERIA = slice(None)
_MAX_CANDIDATE_COUNT = 512  # a larger bucket is narrowed, one criterion at a time


class RuleTables:
    """The arrays of one rule that do not depend on the original part."""

    def __init__(self, layout: RuleLayout, codes: np.ndarray, profiles: range) -> None:
        self.criteria, self._first_profile = layout.criteria, profiles.start
        shape = len(self.criteria), len(profiles)
        self._codes = codes[layout.code_offset :][: shape[0] * shape[1]].reshape(shape)
        # Column vectors, with one element for each criterion.
        self._value_offsets = np.array([[c.value_offset] for c in self.criteria])
        self.is_optional = np.array([[c.presence in ("optional", "minor")] for c in self.criteria])
        self.must_be_stated = np.array([[c.must_be_stated] for c in self.criteria])
        costs = np.array([[_get_costs(criterion)] for criterion in self.criteria], np.float32)
        self.costs = _Costs(*costs.transpose(2, 0, 1))

    def get_values(self, profiles: np.ndarray, criteria: slice = _ALL_CRITERIA) -> np.ndarray:
        """[criteria, profiles], into the arrays of values."""
        codes = self._codes[criteria].take(profiles - self._first_profile, axis=1)
        return codes + self._value_offsets[criteria]


def _get_costs(criterion: Criterion) -> _Costs:
    if criterion.is_key:
        return _PACKAGE_COSTS if criterion.source == "package" else _KEY_COSTS
    return _PRESENCE_COSTS["required" if criterion.is_mission_critical else criterion.presence]


class RuleComparator(Comparator):
    search_radius = 48

    def __init__(self, index: AlternativesArrays, row: int, tables: RuleTables) -> None:
        super().__init__(index, row)
        self._tables = tables
        self._values = tables.get_values(np.array([self.profile]))
        self._original = index.coordinates.take(self._values, axis=1)
        self._label_masks = index.label_masks.take(self._values)
        self._is_stated = self._original[RANK] != MISSING_RANK
        self._is_lacking = tables.must_be_stated & ~self._is_stated  # these rule out any grade
        self._is_compared = self._is_stated | ~tables.is_optional
        self.can_grade = not self._is_lacking.any()

    def select_candidates(self, bucket: range) -> np.ndarray:
        profiles = np.arange(bucket.start, bucket.stop)
        if len(profiles) <= _MAX_CANDIDATE_COUNT:
            return profiles
        for position, criterion in enumerate(self._tables.criteria):
            if self._is_stated[position] and not criterion.is_key:
                criteria = slice(position, position + 1)
                _, _, is_no_worse = self._compare_values(profiles, criteria)
                profiles = profiles[is_no_worse[0]]
                if len(profiles) <= _MAX_CANDIDATE_COUNT:
                    return profiles
        if self.can_grade:
            return profiles
        start = max(int(profiles.searchsorted(self.profile)) - _MAX_CANDIDATE_COUNT // 2, 0)
        return profiles[start:][:_MAX_CANDIDATE_COUNT]

    def compare_profiles(self, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        original, costs = self._original, self._tables.costs
        coordinates, is_within_bounds, is_no_worse = self._compare_values(profiles, _ALL_CRITERIA)
        differs = coordinates[RANK] != original[RANK]
        factors = 2 - 1 / (1 + np.abs(coordinates[LOG_MAGNITUDE] - original[LOG_MAGNITUDE]))
        terms = np.where(is_within_bounds, np.float32(_OTHER_CONDITION_FACTOR), factors)
        terms = np.where(is_no_worse, factors * _BETTER_COST, terms * costs.worse)
        terms = np.where(coordinates[RANK] == MISSING_RANK, costs.missing, terms)
        terms = np.where(self._is_stated, terms, costs.additional) * differs
        distances = self._compare_listings(profiles, _OTHER_STYLE_COST) + terms.sum(axis=0)
        if not self.can_grade:
            return np.full(len(profiles), SIMILAR), distances
        differs &= self._is_compared
        is_similar = (differs & ~is_no_worse).any(axis=0)
        return np.where(is_similar, SIMILAR, differs.any(axis=0) * UPGRADE), distances

    def _compare_values(
        self, profiles: np.ndarray, criteria: slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coordinates, whether the numbers are no worse, and whether the whole value is."""
        values, original = self._tables.get_values(profiles, criteria), self._original[:, criteria]
        coordinates = self._index.coordinates.take(values, axis=1)
        is_within_bounds = coordinates[FIRST_BOUND] >= original[FIRST_BOUND]
        is_within_bounds &= coordinates[SECOND_BOUND] >= original[SECOND_BOUND]
        if (label_masks := self._label_masks[criteria]).any():
            is_within_bounds &= self._index.label_masks.take(values) & label_masks == label_masks
        is_no_worse = is_within_bounds & (coordinates[CLASS] == original[CLASS])
        is_no_worse &= coordinates[CONDITION_BOUND] >= original[CONDITION_BOUND]
        return coordinates, is_within_bounds, is_no_worse

    def list_differences(self, rows: list[int], grades: list[int]) -> list[list[Difference]]:
        """A graded part omits what only one of the two states, since its rule allows that."""
        index, criteria = self._index, self._tables.criteria
        values = self._tables.get_values(index.row_profiles.take(rows))
        differs = index.coordinates[RANK].take(values) != self._original[RANK]
        is_similar = np.array(grades) == SIMILAR
        is_listed = (differs & (self._is_compared | is_similar)) | self._is_lacking
        value_ids = index.value_ids.take(values).T.tolist()
        original_ids = index.value_ids.take(self._values).ravel().tolist()
        differences: list[dict[str, Difference]] = [{} for _ in rows]
        for position, column in np.argwhere(is_listed.T).tolist():
            difference = describe_criterion(
                index,
                criteria[column],
                (self._row, rows[position]),
                (original_ids[column], value_ids[position][column]),
            )
            differences[position].setdefault(difference.name, difference)
        columns = [i for i, criterion in enumerate(criteria) if criterion.source == "parameter"]
        entries = {ids[column] for ids in (original_ids, *value_ids) for column in columns}
        name_ids = {index.parameters.entry_names.item(entry) for entry in entries if entry >= 0}
        others = list_parameter_differences(
            index.parameters, self._row, rows, name_ids | index.ignored_name_ids
        )
        return [
            [*by_name.values(), *(d for d in unnamed if grade == SIMILAR or d.original and d.value)]
            for by_name, unnamed, grade in zip(differences, others, grades, strict=True)
        ]
