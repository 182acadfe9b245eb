"""Lists the profiles of a kind by their proximity to one of them, in both sort orders."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...core.arrays import concatenate_ranges
from ...core.item_indices import CatalogueRows
from ..filters import Predicate, find_matching_positions, list_matching_rows
from .index import AlternativesIndex

GROWTH_FACTOR = 4
# Beyond these, one pass over the kind or over the matches of the filter is cheaper than more rings.
_MAX_RING_RADIUS, _MAX_RING_ROWS = 4096, 65_536
_FIRST_CHUNK_SIZE = 1024


class Neighbourhood:
    def __init__(self, index: AlternativesIndex, profile: int, radius: int) -> None:
        self._index, self._profile, self._radius = index, profile, radius
        self._rank: int = index.value_ranks.item(profile)
        self._bounds = index.find_kind_profiles(profile)

    def list_nearest(self, candidates: np.ndarray, bucket: range) -> np.ndarray:
        """The `candidates` of `bucket`, and the profiles within the radius. Not distinct."""
        chunks = [candidates, self._list_neighbours(0, self._radius)]
        if len(candidates):  # next to the bucket are the nearest values in the same package
            chunks += [self._list_ring(end, 0, self._radius) for end in (bucket.start, bucket.stop)]
        return np.concatenate(chunks)

    def iterate_remainder(
        self, listed_profiles: np.ndarray, predicates: Sequence[Predicate]
    ) -> Iterator[np.ndarray]:
        """Disjoint chunks of the kind's other profiles that have a row matching `predicates`."""
        for chunk in self._iterate_chunks(predicates):
            if len(chunk) and len(profiles := np.setdiff1d(chunk, listed_profiles)):
                yield profiles
                listed_profiles = np.append(listed_profiles, profiles)

    def _iterate_chunks(self, predicates: Sequence[Predicate]) -> Iterator[np.ndarray]:
        index, radius = self._index, self._radius
        match_count = predicates[0].match_count if predicates else len(index.profile_rows)
        while radius < len(self._bounds):
            inner_radius, radius = radius, radius * GROWTH_FACTOR
            starts, ends = index.get_row_ranges(self._list_neighbours(inner_radius, radius))
            if radius > _MAX_RING_RADIUS or (ends - starts).sum() > min(
                _MAX_RING_ROWS, match_count
            ):
                yield from self._split_by_rank(self._list_matches(predicates, match_count))
                return
            rows = index.profile_rows.take(concatenate_ranges(starts, ends))
            yield from self._split_by_rank(self._filter_rows(rows, predicates))

    def _list_matches(self, predicates: Sequence[Predicate], match_count: int) -> np.ndarray:
        """The profile of each matching row of the kind, from the shorter of two lists."""
        index, bounds = self._index, self._bounds
        offsets = index.profile_row_offsets
        rows = index.profile_rows[offsets[bounds.start] : offsets[bounds.stop]]
        if len(rows) <= match_count:
            return self._filter_rows(rows, predicates)
        profiles = index.row_profiles.take(list_matching_rows(predicates))
        return profiles[(profiles >= bounds.start) & (profiles < bounds.stop)]

    def _filter_rows(self, rows: np.ndarray, predicates: Sequence[Predicate]) -> np.ndarray:
        """The profile of each of `rows` that matches."""
        if predicates:
            rows = rows[find_matching_positions(predicates, CatalogueRows(rows))]
        return self._index.row_profiles.take(rows)

    def _split_by_rank(self, profiles: np.ndarray) -> Iterator[np.ndarray]:
        """Growing chunks of `profiles`, nearest first in the value order."""
        size = _FIRST_CHUNK_SIZE
        gaps = np.abs(self._index.value_ranks.take(profiles) - self._rank)
        while len(profiles) > size:
            mask = gaps <= np.partition(gaps, size)[size]
            yield profiles[mask]
            profiles, gaps, size = profiles[~mask], gaps[~mask], size * GROWTH_FACTOR
        yield profiles

    def _list_neighbours(self, inner_radius: int, radius: int) -> np.ndarray:
        ranks = self._list_ring(self._rank, inner_radius, radius)
        profiles = self._list_ring(self._profile, inner_radius, radius)
        return np.append(profiles, self._index.value_order.take(ranks))

    def _list_ring(self, center: int, inner_radius: int, radius: int) -> np.ndarray:
        """The kind's positions that are within `radius` of `center`, but not `inner_radius`."""
        before = np.arange(max(center - radius, self._bounds.start), center - inner_radius)
        after = np.arange(center + inner_radius, min(center + radius, self._bounds.stop))
        return np.append(before, after)
