"""IVF candidate generation: selects the vectors to re-rank with exact inner products.

Filters are evaluated on filter groups. A filter group is the members of one unique vector that
have the same value in every column. There are far fewer groups than items, and they are stored in
cell order. A filter on parameters, or on a newer catalogue, is evaluated on the items instead.
"""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from ...catalogue.column_index import ColumnIndex
from ...catalogue.columns import DESCRIPTION_COLUMN
from ...catalogue.filters import ItemFilter, Predicate
from ...core import storage
from ...core.arrays import HASH_MULTIPLIER, concatenate_ranges, factorize_keys, mark_run_starts
from ...core.item_indices import ItemRows, UniqueVectorIndices
from ...core.mmap_arrays import load_array, save_arrays
from .quantization import QuantizedCodes
from .unique_vectors import UniqueVectors

# Stored names. A prefix is followed by the name of a ColumnIndex.
SEARCH_PARAMETERS_FILE = "effort.json"
CELL_OFFSETS_ARRAY = "starts"
_GROUP_VECTORS_ARRAY = "variants"
_GROUP_CODES_PREFIX, _VALUE_BITMAPS_PREFIX = "codes-", "holding-"

TUNING_TOP_K = 16  # SearchParameters are tuned for recall at this k
_MIN_CANDIDATE_COUNT = 8000  # vectors to re-rank when the quantized codes are not used
_INITIAL_SCAN_SIZE = 1 << 14  # filter groups; each further chunk doubles the total
_LOOKUP_COST = 4  # of enumerating one matching item, in tests of a filter group
_MEMBER_TEST_COST = 8  # of testing one item, likewise
_RUN_SAMPLE_STRIDE = 16  # filter groups; a vector with twice as many is always a long run
_MIN_SAMPLE_DENSITY = 1 / 32
_MAX_BITMAP_CODE_COUNT = 8192  # a column with more codes has no value bitmaps
_KEY_BATCH_SIZE = 1 << 16  # items; a batch fits in the CPU cache


class SearchParameters(msgspec.Struct, rename={"nprobe": "probes", "rerank_count": "depth"}):
    """The numbers of cells to scan and of vectors to re-rank, and their recall in tuning."""

    nprobe: int
    rerank_count: int
    recall: float


class InvertedLists:
    def __init__(
        self, directory: Path, codes_directory: Path, unique_vectors: UniqueVectors
    ) -> None:
        self._unique_vectors = unique_vectors
        # [cells + 1], into the unique vectors.
        self._cell_offsets = load_array(directory, CELL_OFFSETS_ARRAY)
        # [filter groups], ascending: the unique vector of each.
        self._group_vectors = load_array(directory, _GROUP_VECTORS_ARRAY)
        self._group_offsets = self._group_vectors.searchsorted(self._cell_offsets.astype(np.int32))
        self._group_codes = _load_column_arrays(directory, _GROUP_CODES_PREFIX)  # [filter groups]
        # [codes, cells / 8]: one bit per cell, set if the cell has an item with the code.
        self._value_bitmaps = _load_column_arrays(directory, _VALUE_BITMAPS_PREFIX)
        parameters = storage.read_json(str(directory / SEARCH_PARAMETERS_FILE), SearchParameters)
        self._rerank_count = parameters.rerank_count
        self._quantized_codes = QuantizedCodes(codes_directory, self._cell_offsets)
        self._searcher = self._quantized_codes.create_searcher(parameters.nprobe)
        self._large_k_searcher = self._quantized_codes.create_searcher(4 * parameters.nprobe)

    @staticmethod
    def save(
        directory: Path,
        cell_offsets: np.ndarray,
        unique_vectors: UniqueVectors,
        columns: Mapping[str, ColumnIndex],
    ) -> None:
        # Nearly every item has its own description, which would make it its own filter group.
        columns = {name: columns[name] for name in columns if name != DESCRIPTION_COLUMN}
        rows = _find_group_representatives(unique_vectors, columns)
        group_vectors = unique_vectors.get_vector_indices(rows)
        save_arrays(
            directory, {CELL_OFFSETS_ARRAY: cell_offsets, _GROUP_VECTORS_ARRAY: group_vectors}
        )
        group_offsets = group_vectors.searchsorted(cell_offsets.astype(np.int32))
        group_cells = np.arange(len(cell_offsets) - 1).repeat(np.diff(group_offsets))
        for column in columns.values():
            codes = column.codes[rows]
            arrays = {_GROUP_CODES_PREFIX + column.name: codes}
            if (code_count := len(column.offsets) - 1) <= _MAX_BITMAP_CODE_COUNT:
                has_code = np.zeros((code_count, len(cell_offsets) - 1), bool)
                has_code[codes, group_cells] = True
                arrays[_VALUE_BITMAPS_PREFIX + column.name] = np.packbits(has_code, axis=1)
            save_arrays(directory, arrays)

    def find_candidates(
        self, query: np.ndarray, count: int, item_filter: ItemFilter | None
    ) -> UniqueVectorIndices:
        """At least `count` vectors that have a matching member, or all if there are fewer."""
        if item_filter is None and count <= 16 * TUNING_TOP_K:
            searcher = self._searcher if count <= 2 * TUNING_TOP_K else self._large_k_searcher
            indices = searcher.search(query, self._rerank_count + 3 * max(count - TUNING_TOP_K, 0))
            if indices[-1] >= 0:
                return UniqueVectorIndices(indices)
            if indices[count - 1] >= 0:
                return UniqueVectorIndices(indices[indices >= 0])
        limit = max(_MIN_CANDIDATE_COUNT, 20 * count)
        cells = self._rank_cells(query, item_filter)
        if item_filter is None:
            starts, ends = self._cell_offsets[cells], self._cell_offsets[cells + 1]
            return UniqueVectorIndices(_take_from_ranges(starts, ends, limit))
        matches = self._scan_cells(cells, limit, item_filter)
        return self._enumerate_matches(cells, limit, item_filter) if matches is None else matches

    def probe_cells(self, queries: np.ndarray, count: int) -> np.ndarray:
        """[queries, >= count]: vectors from the tuned number of cells, padded with -1."""
        count = max(count, self._rerank_count + TUNING_TOP_K * (count > TUNING_TOP_K))
        if len(queries) == 1:
            return self._searcher.search(queries[0], count)[None]
        return self._searcher.search_batch(queries, count)

    def sample_candidates(
        self, query: np.ndarray, count: int, item_filter: ItemFilter
    ) -> UniqueVectorIndices:
        """All vectors of the nearest cells in which the first member of some vector matches.

        Empty if matches are so sparse in those cells that the sample has probably missed others.
        """
        limit, cells = max(_MIN_CANDIDATE_COUNT, 20 * count), self._rank_cells(query, item_filter)
        starts, ends = self._cell_offsets[cells], self._cell_offsets[cells + 1]
        cumulative_sizes = np.cumsum(ends - starts)
        member_offsets = self._unique_vectors.member_offsets
        candidates, match_count, start = np.empty(0, np.int64), 0, 0
        while start < len(cells) and len(candidates) < limit:
            end = int(cumulative_sizes.searchsorted(cumulative_sizes[start] + limit)) + 1
            indices = concatenate_ranges(starts[start:end], ends[start:end])
            rows = ItemRows(self._unique_vectors.member_rows.take(member_offsets.take(indices)))
            matches = indices[item_filter.find_matches(rows)]
            hit_cells = np.unique(self._cell_offsets.searchsorted(matches, "right") - 1)
            vectors = concatenate_ranges(*self._cell_offsets.take([hit_cells, hit_cells + 1]))
            candidates, match_count = np.append(candidates, vectors), match_count + len(matches)
            start = end
        is_dense = match_count >= _MIN_SAMPLE_DENSITY * len(candidates)
        return UniqueVectorIndices(candidates if is_dense else candidates[:0])

    def _rank_cells(self, query: np.ndarray, item_filter: ItemFilter | None) -> np.ndarray:
        """The cells, nearest first, without those that the value bitmaps exclude."""
        cells = np.argsort(-(self._quantized_codes.centroids @ query))
        for predicate in self._list_indexed_predicates(item_filter) if item_filter else ():
            if (bitmaps := self._value_bitmaps.get(predicate.field.name)) is not None:
                has_match = np.unpackbits(np.bitwise_or.reduce(bitmaps[predicate.allowed_codes]))
                cells = cells[has_match.view(bool)[cells]]
        return cells

    def has_group_codes(self, item_filter: ItemFilter) -> bool:
        """Whether `item_filter` can be evaluated on filter groups rather than on items."""
        return 0 < len(self._list_indexed_predicates(item_filter)) == len(item_filter.predicates)

    def _list_indexed_predicates(self, item_filter: ItemFilter) -> list[Predicate]:
        return [
            predicate
            for predicate in (item_filter.predicates if item_filter.uses_indexed_columns else ())
            if isinstance(predicate.field, ColumnIndex)
            and predicate.field.name in self._group_codes
        ]

    def _scan_cells(
        self, cells: np.ndarray, limit: int, item_filter: ItemFilter
    ) -> UniqueVectorIndices | None:
        """The first `limit` matching vectors of `cells`; None if enumerating matches costs less."""
        offsets, find_matches = self._group_offsets, self._find_matching_groups
        max_scan_size = _LOOKUP_COST * item_filter.max_match_count
        if not self.has_group_codes(item_filter):
            max_scan_size //= _MEMBER_TEST_COST
            offsets = self._unique_vectors.member_offsets[self._cell_offsets]
            find_matches = self._find_matching_members
        starts, ends = offsets[cells], offsets[cells + 1]
        cumulative_sizes, matches = np.cumsum(ends - starts), self._group_vectors[:0]
        start, scan_size = 0, _INITIAL_SCAN_SIZE
        while start < len(cells) and len(matches) < limit:
            end = min(int(cumulative_sizes.searchsorted(scan_size)) + 1, len(cells))
            if cumulative_sizes[end - 1] > max_scan_size:
                return None
            indices = find_matches(starts[start:end], ends[start:end], item_filter)
            matches = np.append(matches, indices[mark_run_starts(indices)])
            start, scan_size = end, 2 * cumulative_sizes[end - 1]
        return UniqueVectorIndices(matches[:limit])

    def _find_matching_groups(
        self, starts: np.ndarray, ends: np.ndarray, item_filter: ItemFilter
    ) -> UniqueVectorIndices:
        """The vector of each matching filter group in the ranges `starts[i]:ends[i]`."""
        starts, ends = self._skip_matching_runs(starts, ends, item_filter)
        first, *others = item_filter.predicates
        codes = self._group_codes[first.field.name]
        slices = map(slice, starts.tolist(), ends.tolist())
        groups = first.compute_code_mask(np.concatenate([codes[s] for s in slices])).nonzero()[0]
        # Convert positions in the concatenation to group indices.
        cumulative_sizes = np.cumsum(ends - starts)
        match_counts = np.diff(groups.searchsorted(cumulative_sizes), prepend=0)
        groups += (ends - cumulative_sizes).repeat(match_counts)
        for predicate in others:
            groups = groups[self._compute_group_mask(groups, predicate)]
        return UniqueVectorIndices(self._group_vectors.take(groups))

    def _compute_group_mask(self, groups: np.ndarray, predicate: Predicate) -> np.ndarray:
        return predicate.compute_code_mask(self._group_codes[predicate.field.name].take(groups))

    def _skip_matching_runs(
        self, starts: np.ndarray, ends: np.ndarray, item_filter: ItemFilter
    ) -> tuple[np.ndarray, np.ndarray]:
        """Split the ranges to omit the other groups of each long run whose last group matches.

        A column such as `stock` gives one vector thousands of groups, and one match is enough.
        """
        first_groups, last_groups = self._long_runs
        run_starts, run_ends = first_groups.searchsorted(starts), first_groups.searchsorted(ends)
        runs = concatenate_ranges(run_starts, run_ends)
        range_indices = np.arange(len(starts)).repeat(run_ends - run_starts)
        for predicate in item_filter.predicates:
            mask = self._compute_group_mask(last_groups.take(runs), predicate)
            runs, range_indices = runs[mask], range_indices[mask]
        return (
            np.insert(starts, range_indices + 1, last_groups.take(runs)),
            np.insert(ends, range_indices, first_groups.take(runs)),
        )

    @cached_property
    def _long_runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last filter group of each vector that has many, ascending."""
        group_vectors = self._group_vectors
        samples = group_vectors[::_RUN_SAMPLE_STRIDE]
        vectors = samples[~mark_run_starts(samples)]
        vectors = vectors[mark_run_starts(vectors)]
        return group_vectors.searchsorted(vectors), group_vectors.searchsorted(vectors, "right") - 1

    def _find_matching_members(
        self, starts: np.ndarray, ends: np.ndarray, item_filter: ItemFilter
    ) -> UniqueVectorIndices:
        """The vector of each matching item in `member_rows[starts[i]:ends[i]]`."""
        rows = ItemRows(self._unique_vectors.member_rows[concatenate_ranges(starts, ends)])
        matching_rows = ItemRows(rows[item_filter.find_matches(rows)])
        return self._unique_vectors.get_vector_indices(matching_rows)

    def _enumerate_matches(
        self, cells: np.ndarray, limit: int, item_filter: ItemFilter
    ) -> UniqueVectorIndices:
        """List all matching vectors, and return the first `limit` in the order of `cells`."""
        is_match = np.zeros(self._unique_vectors.active_count, bool)
        is_match[self._unique_vectors.get_vector_indices(item_filter.list_rows())] = True
        matches = np.flatnonzero(is_match)
        if len(matches) > limit:
            offsets = matches.searchsorted(self._cell_offsets)
            matches = matches[_take_from_ranges(offsets[cells], offsets[cells + 1], limit)]
        return UniqueVectorIndices(matches)


def _load_column_arrays(directory: Path, prefix: str) -> dict[str, np.ndarray]:
    names = (path.stem for path in directory.glob(f"{prefix}*.npy"))
    return {name.removeprefix(prefix): load_array(directory, name) for name in names}


def _find_group_representatives(
    unique_vectors: UniqueVectors, columns: Mapping[str, ColumnIndex]
) -> ItemRows:
    """One item of each filter group, sorted by unique vector."""
    member_rows = unique_vectors.member_rows
    active_item_count = len(member_rows)
    keys = unique_vectors.item_vector_indices[:active_item_count].astype(np.uint64)
    for start in range(0, active_item_count, _KEY_BATCH_SIZE):
        batch = keys[start : start + _KEY_BATCH_SIZE]
        for column in columns.values():
            batch *= HASH_MULTIPLIER
            batch += column.codes[start : start + len(batch)]
    is_representative = np.zeros(active_item_count, bool)
    is_representative[factorize_keys(keys)[1]] = True
    return ItemRows(member_rows[is_representative[member_rows]])


def _take_from_ranges(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """The first `count` integers of the ranges `starts[i]:ends[i]`."""
    range_count = np.cumsum(ends - starts).searchsorted(count) + 1
    return concatenate_ranges(starts[:range_count], ends[:range_count])[:count]
