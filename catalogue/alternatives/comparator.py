"""Compares profiles with the original part: a grade and a distance for each."""

from abc import ABC, abstractmethod
from typing import get_args

import numpy as np

from ...core.arrays import concatenate_ranges
from ..field_index import MISSING_CODE
from ..response_types import Difference, Grade
from .differences import list_all_differences
from .layout import QUALIFIED_COLUMN, AlternativesArrays

GRADES: tuple[Grade, ...] = get_args(Grade)
EQUIVALENT, UPGRADE, SIMILAR = range(len(GRADES))

# Terms of the distance. The first two are less than any other, and put a duplicate first.
_OTHER_SET_COST, _OTHER_LISTING_COST = 0.001, 0.0005
# Without a rule, a differing parameter costs between 1 and 2.
_MISSING_COST, _ADDITIONAL_COST, _OTHER_PACKAGE_COST, _UNQUALIFIED_COST = 2, 0.05, 3, 2


class Comparator(ABC):
    """Compares with the part in `row`."""

    can_grade = False  # whether any grade above `similar` is possible
    search_radius: int  # the number of profiles on each side that a search starts with

    def __init__(self, index: AlternativesArrays, row: int) -> None:
        self._index, self._row = index, row
        self.profile: int = index.row_profiles.item(row)

    @abstractmethod
    def compare_profiles(self, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The grades and the distances of `profiles`, which are of the original's kind."""

    @abstractmethod
    def list_differences(self, rows: list[int], grades: list[int]) -> list[list[Difference]]:
        """The differences of each of `rows`, which are of the original's kind."""

    def select_candidates(self, bucket: range) -> np.ndarray:
        """The profiles of the original's `bucket` to compare at once, with every graded one."""
        return np.empty(0, np.int64)

    def _compare_listings(self, profiles: np.ndarray, style_cost: float) -> np.ndarray:
        """Tie-breaking costs, plus `style_cost` for another style if there is no package."""
        index, sets = self._index, self._index.profile_sets
        listings = index.profile_listings.take(profiles)
        costs = (listings != index.profile_listings[self.profile]) * _OTHER_LISTING_COST
        costs += (sets.take(profiles) != sets[self.profile]) * _OTHER_SET_COST
        if index.parameters.packages.get_code(self._row) == MISSING_CODE:
            styles = index.store.columns["style"]  # such as "Through hole"
            codes = styles.get_codes(index.listing_rows.take(listings))
            costs += (codes != styles.get_code(self._row)) * style_cost
        return costs


class ParameterComparator(Comparator):
    """For a kind without a rule. Every parameter counts alike."""

    search_radius = 192

    def compare_profiles(self, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index = self._index
        rows = index.listing_rows.take(index.profile_listings.take(profiles))
        packages, qualified = index.parameters.packages, index.store.columns[QUALIFIED_COLUMN]
        distances = self._compare_parameters(profiles) + self._compare_listings(profiles, 1)
        is_other_package = packages.get_codes(rows) != packages.get_code(self._row)
        distances += is_other_package * _OTHER_PACKAGE_COST
        if qualified.get_value(code := qualified.get_code(self._row)):
            distances += (qualified.get_codes(rows) != code) * _UNQUALIFIED_COST
        return np.full(len(profiles), SIMILAR), distances

    def list_differences(self, rows: list[int], grades: list[int]) -> list[list[Difference]]:
        return list_all_differences(self._index, self._row, rows)

    def _compare_parameters(self, profiles: np.ndarray) -> np.ndarray:
        parameters = self._index.parameters
        sets, original = self._index.profile_sets.take(profiles), parameters.get_entries(self._row)
        starts = parameters.set_offsets.take(sets).astype(np.int64)
        ends = parameters.set_offsets[1:].take(sets).astype(np.int64)
        if not len(original):
            return (ends - starts) * _ADDITIONAL_COST
        entries = parameters.set_entries.take(concatenate_ranges(starts, ends))
        names, original_names = map(parameters.entry_names.take, (entries, original))
        counterparts = original.take(original_names.searchsorted(names), mode="clip")
        numbers, original_numbers = map(parameters.highs.take, (entries, counterparts))
        with np.errstate(invalid="ignore"):  # labels are NaN, which `fmin` ignores
            sums = np.abs(numbers) + np.abs(original_numbers)
            gaps = np.fmin(np.abs(numbers - original_numbers) / sums, 0.99)
        codes, original_codes = map(parameters.entry_codes.take, (entries, counterparts))
        costs = np.where(
            parameters.entry_names.take(counterparts) == names,
            (codes != original_codes) * (1 + gaps) - _MISSING_COST,
            _ADDITIONAL_COST,
        )
        owners = np.arange(len(sets)).repeat(ends - starts)
        return np.bincount(owners, costs, len(sets)) + _MISSING_COST * len(original)
