"""Builds the search index from the item store and the parameter index."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from ...core.arrays import invert_permutation
from ...core.mmap_arrays import save_arrays
from ...core.report import Report
from ..column_index import ColumnIndex
from ..columns import DESCRIPTION_COLUMN, ID_COLUMN, NUMBER_COLUMN, PARAMETERS_COLUMN
from ..field_index import MISSING_CODE
from ..item_store import ItemStore
from ..parameters.index import ParameterIndex
from ..parameters.values import Quantity, parse_quantity, parse_value, restore_milli_prefix
from .bitmaps import BitmapArray, split_into_bitmaps, to_bitmap, union_bitmaps
from .field_bitmaps import FieldBitmaps
from .index import BITMAP_COLUMNS, COMPLETE_BITMAP, DOCUMENTS_ARRAY, ROWS_ARRAY, WITHDRAWN_BITMAP
from .number_index import NumberIndex
from .term_index import TermIndex
from .term_keys import (
    Scope,
    is_main_parameter,
    list_family_keys,
    list_package_keys,
    list_style_keys,
    list_value_keys,
    list_word_keys,
)

INPUT_COLUMNS = (
    *(ID_COLUMN, NUMBER_COLUMN, DESCRIPTION_COLUMN, PARAMETERS_COLUMN, "style"),
    *BITMAP_COLUMNS,
)

_KEY_FUNCTIONS: dict[str, Callable[..., Iterable[str]]] = {
    "family": list_family_keys,
    "familyPath": lambda path: list_word_keys(path, Scope.PATH),
    "maker": lambda maker: list_word_keys(maker, Scope.MAKER),
    "nasaGroup": lambda group: list_word_keys(group, Scope.GROUP),
    "nasaSection": lambda section: list_word_keys(section, Scope.GROUP),
    "qualified": lambda is_qualified: list_word_keys("qualified") if is_qualified else (),
}


def write_search_index(
    directory: Path, store: ItemStore, parameter_index: ParameterIndex
) -> Report:
    rows = NumberIndex.save(
        directory, store.numbers.strings.to_arrow()[: store.described_item_count]
    )
    save_arrays(directory, {ROWS_ARRAY: rows, DOCUMENTS_ARRAY: invert_permutation(rows)})
    is_active = rows < store.active_item_count
    BitmapArray.save(directory, WITHDRAWN_BITMAP, [to_bitmap((~is_active).nonzero()[0])])

    is_complete = _mask_complete_rows(store, parameter_index).take(rows)
    BitmapArray.save(directory, COMPLETE_BITMAP, [to_bitmap(is_complete.nonzero()[0])])

    builder = _PostingsBuilder(rows, is_active)
    # In the order of SearchIndex's field ids.
    fields = [builder.add_column(store.columns[x], _KEY_FUNCTIONS[x]) for x in BITMAP_COLUMNS]
    fields.append(builder.add_column(parameter_index.styles, list_style_keys))
    fields += builder.add_parameters(parameter_index)
    builder.add_column(parameter_index.packages, list_package_keys)
    if DESCRIPTION_COLUMN in store.columns:
        builder.add_descriptions(store.columns[DESCRIPTION_COLUMN])
    FieldBitmaps.save(directory, fields, store.active_item_count)
    TermIndex.save(directory, builder.postings)
    return Report("", metrics={"search_terms": len(builder.postings)})


def _mask_complete_rows(store: ItemStore, parameter_index: ParameterIndex) -> np.ndarray:
    """The rows that have a maker, a family, and parameters or a description."""
    columns = store.columns
    mask = np.diff(parameter_index.set_offsets).astype(bool).take(parameter_index.row_sets)
    if DESCRIPTION_COLUMN in columns:
        mask |= columns[DESCRIPTION_COLUMN].codes != MISSING_CODE
    return (
        mask & (columns["maker"].codes != MISSING_CODE) & (columns["family"].codes != MISSING_CODE)
    )


class _PostingsBuilder:
    """Tokenizes each distinct text once. A key's `postings` are the documents of its texts."""

    def __init__(self, rows: np.ndarray, is_active: np.ndarray) -> None:
        self._documents = is_active.nonzero()[0].astype(np.uint32)
        self._rows = rows[self._documents]
        self.postings: dict[str, list[BitMap]] = defaultdict(list)

    def add_column(
        self, column: ColumnIndex, list_keys: Callable[..., Iterable[str]]
    ) -> dict[int, BitMap]:
        """Return the documents of each code."""
        codes = np.arange(column.code_count + 1)
        bitmaps = dict(enumerate(self._invert_sets(column.codes, codes, codes[:-1])))
        del bitmaps[MISSING_CODE]
        for code, documents in bitmaps.items():
            self._add_postings(list_keys(column.get_value(code)), documents)
        return bitmaps

    def add_parameters(self, index: ParameterIndex) -> Iterator[dict[int, BitMap]]:
        """Yield the documents of each code, for each parameter."""
        bitmaps = self._invert_sets(index.row_sets, index.set_offsets, index.set_entries)
        offsets, codes = index.name_offsets.tolist(), index.entry_codes.tolist()
        for name_id, (name, unit) in enumerate(zip(index.names, index.name_units, strict=True)):
            list_keys = partial(_list_parameter_keys, unit=unit, is_main=is_main_parameter(name))
            code_bitmaps = defaultdict(list)
            for entry in range(offsets[name_id], min(offsets[name_id + 1], len(bitmaps))):
                self._add_postings(list_keys(index, entry), bitmaps[entry])
                code_bitmaps[codes[entry]].append(bitmaps[entry])
            yield {code: union_bitmaps(operands) for code, operands in code_bitmaps.items()}

    def add_descriptions(self, column: ColumnIndex) -> None:
        texts = pa.concat_arrays([pa.array([""], pa.large_string()), column.get_dictionary()])
        word_lists = pc.utf8_split_whitespace(texts)
        words = word_lists.flatten().dictionary_encode()
        offsets, word_indices = word_lists.offsets.to_numpy(), words.indices.to_numpy()
        bitmaps = self._invert_sets(column.codes, offsets, word_indices)
        for word, documents in zip(words.dictionary.to_pylist(), bitmaps, strict=True):
            quantity = parse_quantity(restore_milli_prefix(word.strip("(),;")))
            if quantity and quantity.unit:
                self._add_postings(list_value_keys(quantity, is_main=False), documents)
            else:
                self._add_postings(list_word_keys(word), documents)

    def _add_postings(self, keys: Iterable[str], documents: BitMap) -> None:
        if documents:
            for key in keys:
                self.postings[key].append(documents)

    def _invert_sets(
        self, row_sets: np.ndarray, set_offsets: np.ndarray, set_elements: np.ndarray
    ) -> list[BitMap]:
        """The documents of each element up to the highest, where each row has a set of elements."""
        from scipy import sparse  # its transposition is a counting sort

        shape = len(set_offsets) - 1, int(set_elements.max(initial=0)) + 1
        sets = sparse.csr_matrix(
            (np.ones(len(set_elements), bool), set_elements, set_offsets), shape
        )
        matrix = sets[row_sets.take(self._rows)].tocsc()
        return split_into_bitmaps(self._documents[matrix.indices], matrix.indptr)


def _list_parameter_keys(
    index: ParameterIndex, entry: int, *, unit: str | None, is_main: bool
) -> set[str]:
    text, quantity = index.texts[entry], index.get_quantity(entry)
    is_list = index.is_list.item(entry)
    elements = parse_value(text, unit or "") if is_list else [quantity or text]
    keys = (
        set() if all(isinstance(x, Quantity) and x.unit for x in elements) else list_word_keys(text)
    )
    for element in elements:
        if isinstance(element, Quantity) and element.unit:
            keys |= list_value_keys(element, is_main=is_main)
    return keys
