"""Subtracts erased people from a bundle's comparisons and search choices."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...core.item_indices import ItemRows
from ..model.choice_table import COMPARISONS_DIRECTORY, SEARCH_CHOICES_DIRECTORY, ChoiceTable
from .editor import BundleEditor


def subtract_from_choice_tables(
    editor: BundleEditor,
    histories: Sequence[ItemRows],
    compared_rows: Sequence[ItemRows],
    min_people: int,
) -> None:
    """Each sequence has one array for each erased account or anonymous visit.

    A bundle does not record who searched for what, so a history is subtracted from every search
    that led to one of its items.
    """
    for directory, row_sets in (
        (COMPARISONS_DIRECTORY, compared_rows),
        (SEARCH_CHOICES_DIRECTORY, histories),
    ):
        if not editor.has_array(directory, "keys"):  # format 1
            continue
        table = ChoiceTable.assemble(partial(editor.read_array, directory))
        counts = np.zeros(len(table.rows), np.int32)
        for rows in row_sets:
            is_match = np.isin(table.rows, rows)
            if directory == COMPARISONS_DIRECTORY:
                is_match &= np.isin(table.keys, rows)
            counts += is_match
        if counts.any():
            editor.write_arrays(directory, vars(table.subtract_people(counts, min_people)))
