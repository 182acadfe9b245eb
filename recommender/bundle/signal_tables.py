"""Renumbers the bundle's comparisons and search choices."""

from pathlib import Path

import numpy as np

from ...core.item_indices import ItemRows
from ...core.mmap_arrays import load_array, save_arrays
from ..model.choice_table import COMPARISONS_DIRECTORY, SEARCH_CHOICES_DIRECTORY, ChoiceTable
from ..model.user_histories import UserArray
from .bundle import USERS_DIRECTORY


def list_signal_rows(directory: Path) -> ItemRows:
    """The rows that `renumber_signal_tables` needs for the bundle in `directory`, with repeats."""
    if not (directory / COMPARISONS_DIRECTORY).exists():  # format 1
        return ItemRows(np.empty(0, np.int32))
    comparisons = ChoiceTable.load(directory / COMPARISONS_DIRECTORY)
    search_rows = ChoiceTable.load(directory / SEARCH_CHOICES_DIRECTORY).rows
    compared_rows = load_array(directory / USERS_DIRECTORY, UserArray.COMPARED_ROWS)
    return ItemRows(
        np.concatenate([comparisons.keys, comparisons.rows, search_rows, compared_rows])
    )


def renumber_signal_tables(source: Path, target: Path, new_rows: ItemRows) -> None:
    """Write the tables of the bundle `source` to `target`, where row r is `new_rows[r]`.

    `target` already has a copy of USERS_DIRECTORY.
    """
    if not (source / COMPARISONS_DIRECTORY).exists():  # format 1
        return
    for name in (COMPARISONS_DIRECTORY, SEARCH_CHOICES_DIRECTORY):
        table = ChoiceTable.load(source / name)
        keys = new_rows[table.keys] if name == COMPARISONS_DIRECTORY else table.keys
        table.replace_indices(keys, ItemRows(new_rows[table.rows])).save(target / name)
    compared_rows = load_array(source / USERS_DIRECTORY, UserArray.COMPARED_ROWS)
    save_arrays(target / USERS_DIRECTORY, {UserArray.COMPARED_ROWS: new_rows[compared_rows]})
