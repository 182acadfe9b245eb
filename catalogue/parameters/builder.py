"""Writes the parameter index. Each distinct JSON object, text and token is parsed once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from ...core import storage
from ...core.arrays import factorize_keys
from ...core.mmap_arrays import StringArray, save_arrays
from ...core.report import Report, format_count, format_list
from ..columns import DESCRIPTION_COLUMN, PARAMETERS_COLUMN
from ..fields import STYLE_COLUMN
from ..item_store import ItemStore
from .descriptions import parse_descriptions
from .entries import Pair, Parameter, parse_parameters
from .entry_arrays import (
    compute_code_arrays,
    compute_entry_arrays,
    compute_override_keys,
    list_unit_symbols,
)
from .json_cells import create_pair_ids, decode_cells
from .layout import LABEL_UNIT, METADATA_FILE, ParameterMetadata
from .listed_packages import merge_listed_packages
from .package_columns import save_package_columns
from .sets import (
    compute_schema_arrays,
    compute_set_arrays,
    create_entry_matrix,
    deduplicate_rows,
    merge_described,
)

INPUT_COLUMNS = (PARAMETERS_COLUMN, DESCRIPTION_COLUMN, STYLE_COLUMN)

_MAX_REPORTED_IDS = 3


def write_parameter_index(
    directory: Path, store: ItemStore, parameters: pa.DictionaryArray
) -> Report:
    """`parameters` has a JSON object or null for each active and withdrawn row of `store`."""
    pair_ids = create_pair_ids()
    # Index 0 is for the rows without a cell or a description, as code 0 is.
    row_cells = parameters.indices.cast(pa.int32()).fill_null(-1).to_numpy() + 1
    listed, malformed_cells = decode_cells(parameters.dictionary, pair_ids)
    listed = listed._replace(offsets=np.append(0, listed.offsets))
    row_descriptions, descriptions = _read_column(store, DESCRIPTION_COLUMN)
    described, described_packages = parse_descriptions(descriptions, pair_ids)

    frequencies = sum(
        np.bincount(lists.pair_ids, minlength=len(pair_ids)) for lists in (listed, described)
    )
    parsed = parse_parameters([Pair(*pair) for pair in pair_ids], np.asarray(frequencies).tolist())
    unit_symbols = list_unit_symbols(parsed)
    arrays = compute_entry_arrays(parsed, {unit: i for i, unit in enumerate(unit_symbols)})
    pair_entries, entry_names = _map_pairs_to_entries(parsed, len(pair_ids)), arrays["entry_names"]

    row_sets, sets = _combine_sets(
        row_cells,
        create_entry_matrix(listed, pair_entries, entry_names),
        row_descriptions,
        create_entry_matrix(described, pair_entries, entry_names),
        entry_names,
        compute_override_keys(parsed),
    )
    del listed, described
    arrays |= compute_set_arrays(sets, row_sets, store.active_item_count)
    arrays |= compute_schema_arrays(sets, entry_names, len(parsed))
    arrays |= compute_code_arrays(arrays, store.active_item_count)
    save_arrays(directory, arrays)
    _save_texts(directory, parsed)
    row_styles, styles = _read_column(store, STYLE_COLUMN)
    save_package_columns(
        directory,
        row_styles,
        styles.to_pylist(),
        merge_listed_packages(described_packages.take(row_descriptions), parsed, sets, row_sets),
        store.active_item_count,
    )
    metadata = ParameterMetadata(
        [parameter.name for parameter in parsed],
        [parameter.key for parameter in parsed],
        [parameter.unit for parameter in parsed],
        unit_symbols,
    )
    storage.write_json(str(directory / METADATA_FILE), metadata)
    is_malformed = np.isin(row_cells[: store.active_item_count] - 1, malformed_cells)
    return _create_report(store, arrays, np.flatnonzero(is_malformed))


def _read_column(store: ItemStore, name: str) -> tuple[np.ndarray, pa.Array]:
    """The code of each row in the text column `name`, and the text of each code."""
    missing = pa.array([""], pa.large_string())
    column = store.columns.get(name)
    if column is None or column.column_type != "text":
        return np.zeros(store.described_item_count, np.uint8), missing
    return column.codes, pa.concat_arrays([missing, column.get_dictionary()])


def _map_pairs_to_entries(parameters: Sequence[Parameter], pair_count: int) -> np.ndarray:
    pair_entries = [-1] * pair_count
    entries = (entry for parameter in parameters for entry in parameter.entries)
    for entry_id, entry in enumerate(entries):
        for pair_id in entry.pair_ids:
            pair_entries[pair_id] = entry_id
    return np.array(pair_entries, np.int32)


def _combine_sets(
    row_cells: np.ndarray,
    listed: csr_matrix,
    row_descriptions: np.ndarray,
    described: csr_matrix,
    entry_names: np.ndarray,
    override_keys: np.ndarray,
) -> tuple[np.ndarray, csr_matrix]:
    """Return the set of each row, and the entries of each set."""
    entries = np.arange(listed.shape[1])
    if described.nnz:
        description_sets, described = deduplicate_rows(described, entries)
        row_described = description_sets.take(row_descriptions)
        combinations, rows = factorize_keys(row_cells.astype(np.int64) << 32 | row_described)
        listed, described = listed[row_cells[rows]], described[row_described[rows]]
        listed = merge_described(listed, described, entry_names, override_keys)
        row_cells = combinations
    cell_sets, sets = deduplicate_rows(listed, entries)
    return cell_sets.take(row_cells), sets


def _save_texts(directory: Path, parameters: Sequence[Parameter]) -> None:
    entries = [entry for parameter in parameters for entry in parameter.entries]
    texts = [entry.text for entry in entries]
    conditions = [getattr(entry.elements[0], "condition", "") for entry in entries]
    StringArray.save(directory, "texts", pa.array(texts, pa.large_string()))
    StringArray.save(directory, "conditions", pa.array(conditions, pa.large_string()))


def _create_report(
    store: ItemStore, arrays: dict[str, np.ndarray], malformed_rows: np.ndarray
) -> Report:
    row_counts = np.diff(arrays["entry_row_offsets"])
    value_count = int(row_counts.sum())
    label_fraction = row_counts[arrays["units"] == LABEL_UNIT].sum() / max(value_count, 1)
    part_count = int(np.diff(arrays["set_row_offsets"])[np.diff(arrays["set_offsets"]) > 0].sum())
    summary = "No part has parameters."
    if part_count:
        summary = (
            f"Parsed {format_count(value_count, 'parameter value')} of "
            f"{format_count(part_count, 'part')}; {label_fraction:.1%} stayed labels."
        )
    notes = []
    if len(malformed_rows):
        ids = format_list(store.ids.strings.take(malformed_rows.tolist()), _MAX_REPORTED_IDS)
        notes.append(
            f"Ignored `parameters` of {format_count(len(malformed_rows), 'part')} ({ids}), "
            "where it is not a JSON object."
        )
    metrics = {
        "parts_with_parameters": part_count,
        "parameter_values": value_count,
        "label_fraction": float(label_fraction),
        "malformed_parameter_cells": len(malformed_rows),
    }
    return Report(summary, notes, metrics=metrics)
