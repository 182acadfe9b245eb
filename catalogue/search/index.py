"""The search index of a catalogue version: matches text, and filters and counts the matches."""

from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from pyroaring import BitMap

from ...core.item_indices import CatalogueRows
from ...core.mmap_arrays import load_array
from ..field_index import MISSING_CODE, FieldIndex
from ..filters import Predicate, group_codes, sort_by_selectivity
from ..item_store import ItemStore
from ..parameters.field import ParameterField
from ..parameters.index import ParameterIndex
from .bitmaps import BitmapArray, to_array, to_bitmap
from .facets import CodeCounts, Facet, count_row_codes
from .field_bitmaps import FieldBitmaps
from .matching import match_text
from .number_index import NumberIndex
from .number_matching import WHOLE_MATCHES, NumberMatcher
from .part_numbers import NumberMatch
from .query_parser import check_query_limits
from .term_index import TermIndex
from .terms import TermMatcher
from .tiers import Reading, TextMatches

# The columns that have FieldBitmaps. `style` and the parameters follow them.
BITMAP_COLUMNS = ("family", "familyPath", "maker", "nasaGroup", "nasaSection", "qualified")
ROWS_ARRAY, DOCUMENTS_ARRAY = "rows", "documents"
WITHDRAWN_BITMAP, COMPLETE_BITMAP = "withdrawn", "complete"

_MAX_SCANNED_COUNT = 1 << 13  # reading the code of this many rows is as quick as using bitmaps
_MAX_COUNTED_COUNT = 1 << 16  # the same for facets, which need many bitmaps
# A filter on an extra column, such as stock, has no stored bitmap. Large ones are cached.
_MIN_CACHED_COUNT = 1 << 17
_FILTER_CACHE_SIZE = 16
_OVERFETCH_FACTOR = 256
INDEX_VERSION = 5


class SearchIndex:
    """`directory` is the one that `write_search_index` wrote. See bitmaps.py for documents."""

    def __init__(self, directory: Path, store: ItemStore, parameter_index: ParameterIndex) -> None:
        self._rows = load_array(directory, ROWS_ARRAY)  # by document
        self._documents = load_array(directory, DOCUMENTS_ARRAY)  # by row
        withdrawn = BitmapArray(directory, WITHDRAWN_BITMAP)[0]
        self._active = BitMap(range(len(self._rows))) - withdrawn
        self._complete = BitmapArray(directory, COMPLETE_BITMAP)[0]
        self._number_index = NumberIndex(directory)
        self._numbers = NumberMatcher(self._number_index, store, self._rows, self._documents)
        self._matcher = TermMatcher(TermIndex(directory), self._numbers, withdrawn)
        self._field_bitmaps = FieldBitmaps(directory)
        columns = [*map(store.columns.__getitem__, BITMAP_COLUMNS), parameter_index.styles]
        self._field_ids: dict[FieldIndex, int] = {x: index for index, x in enumerate(columns)}
        # Caching a bound method would form a reference cycle and delay unmapping the files.
        self._list_cached = lru_cache(_FILTER_CACHE_SIZE)(partial(_list_documents, self._documents))

    def match_text(self, text: str) -> TextMatches:
        """Blank `text` matches every active part. Raises RequestError if `text` exceeds a limit."""
        check_query_limits(text)
        if not text.strip():
            reading = Reading([], self._active, [])
            return TextMatches([reading], reading)
        return match_text(self._matcher, text.strip().encode(errors="replace").decode())

    def find_part_numbers(self, text: str) -> dict[NumberMatch, CatalogueRows]:
        """The rows, withdrawn ones too, whose id or whole part number is `text`, strongest first.

        The keys range from ID to SUFFIX, and none has an empty value.
        """
        matches = self._numbers.find_matches(
            text.strip().encode(errors="replace").decode(), WHOLE_MATCHES
        )
        return {match: self.get_rows(to_array(documents)) for match, documents in matches}

    def get_rows(self, documents: np.ndarray) -> CatalogueRows:
        return CatalogueRows(self._rows.take(documents))

    def get_documents(self, rows: CatalogueRows) -> np.ndarray:
        return self._documents.take(rows)

    def list_in_default_order(self, documents: BitMap, count: int) -> list[int]:
        """The first `count`: parts with a complete record, then the others, each by part number."""
        # The first few documents usually suffice, and intersecting millions takes much longer.
        first = list((documents[: count * _OVERFETCH_FACTOR] & self._complete)[:count])
        if len(first) < count:
            first = list((documents & self._complete)[:count])
        if len(first) < min(count, len(documents)):
            first += (documents - self._complete)[: count - len(first)]
        return first

    def list_by_number(self, documents: BitMap, count: int, *, is_descending: bool) -> list[int]:
        """The first `count` by normalized part number. Parts without one come last."""
        unnumbered = documents & self._number_index.find_keys([b""])[0]
        numbered = documents - unnumbered
        if is_descending:
            first = list(numbered[max(len(numbered) - count, 0) :])[::-1]
        else:
            first = list(numbered[:count])
        return first + list(unnumbered[: count - len(first)])

    def filter_documents(self, documents: BitMap, predicates: Iterable[Predicate]) -> BitMap:
        for predicate in sort_by_selectivity(predicates):
            documents = self._apply_predicate(documents, predicate)
        return documents

    def count_codes(self, facet: Facet, documents: BitMap) -> CodeCounts:
        """Exact counts among the active `documents`, of at least the codes that `facet` needs."""
        field = facet.field
        if len(documents) == len(self._active):
            return np.arange(field.code_count), np.diff(field.offsets).astype(np.int64)
        field_id = self._find_field_id(field)
        if field_id is not None and len(documents) > _MAX_SCANNED_COUNT:
            documents = documents & self._field_bitmaps.find_documents_with_value(field_id)
        if field_id is None or len(documents) <= _MAX_COUNTED_COUNT:
            return count_row_codes(field, self.get_rows(to_array(documents)))
        frequent, is_complete = self._field_bitmaps.count_frequent_codes(field_id, documents)
        if not is_complete:
            documents = documents & self._field_bitmaps.find_rare_documents(field_id)
        elif len(uncounted := facet.list_uncounted_codes(frequent)):
            documents = self._apply_predicate(documents, Predicate(field, group_codes(uncounted)))
        else:
            return frequent
        codes, counts = count_row_codes(field, self.get_rows(to_array(documents)))
        return np.append(frequent[0], codes), np.append(frequent[1], counts)

    def _find_field_id(self, field: FieldIndex) -> int | None:
        if isinstance(field, ParameterField):
            return len(self._field_ids) + field.name_id
        return self._field_ids.get(field)

    def _apply_predicate(self, documents: BitMap, predicate: Predicate) -> BitMap:
        field, code_ranges = predicate.field, tuple(predicate.code_ranges)
        if len(documents) <= _MAX_SCANNED_COUNT:
            return self._scan_documents(documents, predicate)
        field_id = self._find_field_id(field)
        allows_missing = any(MISSING_CODE in codes for codes in code_ranges)
        is_majority = predicate.match_count * 2 > len(self._active)
        if is_majority if field_id is None else allows_missing:
            complement = Predicate(field, code_ranges, negated=True)
            return documents - self._apply_predicate(documents, complement)
        cost = min(len(documents), predicate.match_count)
        if cost > _MAX_SCANNED_COUNT and field_id is not None:
            return self._apply_field_bitmaps(documents, predicate, field_id)
        if cost > _MIN_CACHED_COUNT:
            return documents & self._list_cached(field, code_ranges)
        if cost < len(documents):
            return documents & _list_documents(self._documents, field, code_ranges)
        return self._scan_documents(documents, predicate)

    def _apply_field_bitmaps(
        self, documents: BitMap, predicate: Predicate, field_id: int
    ) -> BitMap:
        """`predicate` rejects missing values."""
        bitmaps, offsets = self._field_bitmaps, predicate.field.offsets
        if predicate.match_count == offsets[-1] - offsets[MISSING_CODE + 1]:
            return documents & bitmaps.find_documents_with_value(field_id)
        codes = bitmaps.get_frequent_codes(field_id)
        is_allowed = predicate.compute_code_mask(codes)
        matches = documents & bitmaps.find_frequent_documents(field_id, is_allowed)
        allowed_codes = codes[is_allowed]
        if (offsets[allowed_codes + 1] - offsets[allowed_codes]).sum() < predicate.match_count:
            rare = documents & bitmaps.find_rare_documents(field_id)
            matches = matches | self._scan_documents(rare, predicate)
        return matches

    def _scan_documents(self, documents: BitMap, predicate: Predicate) -> BitMap:
        candidates = to_array(documents)
        return to_bitmap(candidates[predicate.compute_mask(self.get_rows(candidates))])


def _list_documents(
    row_documents: np.ndarray, field: FieldIndex, code_ranges: tuple[range, ...]
) -> BitMap:
    return to_bitmap(row_documents.take(field.list_rows(code_ranges)))
