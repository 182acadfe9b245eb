"""Lists the alternatives to one part, best first.

The search starts with the part's bucket and its neighbours in both profile orders, and widens only
while the caller asks for more. No step depends on how many it asks for, so pages are consistent.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ...core.item_indices import CatalogueRows
from ..filters import Predicate, find_matching_positions
from .comparator import SIMILAR, ParameterComparator
from .index import AlternativesIndex
from .neighbourhood import GROWTH_FACTOR, Neighbourhood

# Popularity orders the rows within a batch, so the first one has many more rows than a page.
_GRADED_BATCH_SIZE, _SIMILAR_BATCH_SIZE = 4096, 256
_MAX_RELATED_PROFILES = 1024


class Batch(NamedTuple):
    grade: int  # an index into GRADES
    rows: np.ndarray
    distances: np.ndarray


class Preferences(Protocol):
    """What visitors prefer. It orders graded parts, and similar parts at an equal distance."""

    rows: np.ndarray  # the active rows that visitors associate with the original

    def score_rows(self, rows: np.ndarray) -> np.ndarray:
        """Higher is better. `self.rows` score above all others."""


class AlternativesSearch:
    """For the part in `row`, whose own row is among the results if it is active."""

    def __init__(
        self, index: AlternativesIndex, row: int, preferences: Preferences | None = None
    ) -> None:
        self._index, self._row, self._preferences = index, row, preferences
        self.comparator = index.create_comparator(row)
        self._neighbourhood = Neighbourhood(
            index, self.comparator.profile, self.comparator.search_radius
        )

    def iterate_batches(self, predicates: Sequence[Predicate], min_grade: int) -> Iterator[Batch]:
        """`predicates` are sorted by selectivity."""
        if min_grade < SIMILAR and not self.comparator.can_grade:
            return
        profiles, grades, distances = self._nearest_profiles
        ends = grades.searchsorted(np.arange(min_grade + 1), "right").tolist()
        for grade, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if start == end:
                continue
            is_split = grade < SIMILAR and self._index.stock_column is not None
            for in_stock in (True, False) if is_split else (None,):
                yield from self._iterate_rows(
                    grade, profiles[start:end], distances[start:end], predicates, in_stock
                )
        if min_grade == SIMILAR:
            for chunk in self._neighbourhood.iterate_remainder(profiles, predicates):
                profiles, _, distances = self._sort_profiles(chunk)
                yield from self._iterate_rows(SIMILAR, profiles, distances, predicates, None)
            yield from self._iterate_related_kinds(predicates)

    def _iterate_related_kinds(self, predicates: Sequence[Predicate]) -> Iterator[Batch]:
        """No order locates the nearest parts of another kind, so large kinds are skipped."""
        kinds = self._index.list_related_kinds(self.comparator.profile)
        if kinds := [kind for kind in kinds if len(kind) <= _MAX_RELATED_PROFILES]:
            profiles = np.concatenate([np.arange(kind.start, kind.stop) for kind in kinds])
            _, distances = ParameterComparator(self._index, self._row).compare_profiles(profiles)
            order = np.argsort(distances, kind="stable")
            yield from self._iterate_rows(
                SIMILAR, profiles[order], distances[order], predicates, None
            )

    @cached_property
    def _nearest_profiles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        bucket = self._index.find_bucket_profiles(self.comparator.profile)
        candidates = self.comparator.select_candidates(bucket)
        return self._sort_profiles(np.unique(self._neighbourhood.list_nearest(candidates, bucket)))

    def _sort_profiles(self, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`profiles` in order, with their grades and distances."""
        grades, distances = self.comparator.compare_profiles(profiles)
        order = np.lexsort((distances, grades))
        return profiles.take(order), grades.take(order), distances.take(order)

    def _iterate_rows(
        self,
        grade: int,
        profiles: np.ndarray,
        distances: np.ndarray,
        predicates: Sequence[Predicate],
        in_stock: bool | None,
    ) -> Iterator[Batch]:
        """The eligible rows of `profiles`, which are in order of distance."""
        for rows, row_distances in self._expand_profiles(grade, profiles, distances):
            if in_stock is not None:
                mask = self._index.mask_in_stock(rows) == in_stock
                rows, row_distances = rows[mask], row_distances[mask]
            if predicates:
                positions = find_matching_positions(predicates, CatalogueRows(rows))
                rows, row_distances = rows[positions], row_distances[positions]
            if self._preferences and len(rows) > 1:
                keys = -self._preferences.score_rows(rows), row_distances
                order = np.lexsort(keys if grade == SIMILAR else keys[::-1])
                rows, row_distances = rows[order], row_distances[order]
            yield Batch(grade, rows, row_distances)

    def _expand_profiles(
        self, grade: int, profiles: np.ndarray, distances: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of rows and their distances. The first has the preferred rows that may lead."""
        index = self._index
        size = _SIMILAR_BATCH_SIZE if grade == SIMILAR else _GRADED_BATCH_SIZE
        leading_rows = None
        for positions, owners in _split_ranges(*index.get_row_ranges(profiles), size):
            rows = index.profile_rows.take(positions)
            if leading_rows is not None:
                mask = np.isin(rows, leading_rows, invert=True)
                rows, owners = rows[mask], owners[mask]
            elif len(rows) == size and self._preferences and len(self._preferences.rows):
                # Among similar parts, preference only breaks ties.
                max_distance = distances[owners[-1]] if grade == SIMILAR else np.inf
                end = distances.searchsorted(max_distance, "right")
                leading_rows, leading_owners = self._find_preferred_rows(profiles[:end])
                rows, indices = np.unique(np.append(rows, leading_rows), return_index=True)
                owners = np.append(owners, leading_owners)[indices]
            yield rows, distances.take(owners)

    def _find_preferred_rows(self, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The preferred rows that belong to `profiles`, and the index of each one's profile."""
        assert self._preferences is not None
        rows = self._preferences.rows
        indices, owners = np.equal.outer(self._index.row_profiles.take(rows), profiles).nonzero()
        return rows[indices], owners


def _split_ranges(
    starts: np.ndarray, ends: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The integers of the ranges in growing batches, with the index of each one's range."""
    totals = (ends - starts).cumsum()
    start, total = 0, totals.item(-1)
    while start < total:
        indices = np.arange(start, min(start + size, total))
        owners = totals.searchsorted(indices, "right")
        yield indices + (ends - totals).take(owners), owners
        start, size = start + size, size * GROWTH_FACTOR
