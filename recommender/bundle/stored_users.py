"""Reads and removes individual users in the files of `UserHistories`, through a BundleEditor."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...catalogue.string_index import KEYS_SUFFIX, ROW_MASK
from ...core.arrays import counts_to_offsets
from ...core.item_indices import ItemRows
from ...core.mmap_arrays import StringArray
from ..model.features import find_one_based_indices
from ..model.user_histories import NO_APPLICATION, UserArray, build_application_arrays
from .bundle import USERS_DIRECTORY
from .editor import BundleEditor

_VIEWED_ARRAYS = UserArray.OFFSETS, UserArray.ITEM_ROWS
_COMPARED_ARRAYS = UserArray.COMPARED_OFFSETS, UserArray.COMPARED_ROWS


class StoredUser(NamedTuple):
    viewed_rows: ItemRows  # oldest first
    compared_rows: ItemRows
    application: str  # a JSON object


def read_users(editor: BundleEditor, pseudonyms: Sequence[str]) -> list[StoredUser]:
    """Those of `pseudonyms` that the bundle stores, in its order."""
    stored_pseudonyms = editor.read_strings(USERS_DIRECTORY, UserArray.PSEUDONYMS)
    if not len(users := np.flatnonzero(_mark_users(stored_pseudonyms, pseudonyms))):
        return []

    def read_rows(names: tuple[str, str]) -> list[ItemRows]:
        offsets, rows = (editor.read_array(USERS_DIRECTORY, name) for name in names)
        return [ItemRows(rows[offsets[user] : offsets[user + 1]]) for user in users]

    histories = read_rows(_VIEWED_ARRAYS)
    if not _has_signals(editor):
        return [StoredUser(rows, ItemRows(rows[:0]), NO_APPLICATION) for rows in histories]
    applications = _read_applications(editor).take(users).to_pylist()
    return list(map(StoredUser, histories, read_rows(_COMPARED_ARRAYS), applications))


def remove_users(editor: BundleEditor, pseudonyms: Sequence[str]) -> list[StoredUser]:
    """Rewrite the files without `pseudonyms`, and return the removed users."""
    if not (removed_users := read_users(editor, pseudonyms)):
        return []
    read_array = partial(editor.read_array, USERS_DIRECTORY)
    stored_pseudonyms = editor.read_strings(USERS_DIRECTORY, UserArray.PSEUDONYMS)
    keep_mask = ~_mark_users(stored_pseudonyms, pseudonyms)

    def select_rows(offsets_name: str, rows_name: str) -> dict[str, np.ndarray]:
        lengths = np.diff(read_array(offsets_name))
        return {
            offsets_name: counts_to_offsets(lengths[keep_mask]),
            rows_name: read_array(rows_name)[keep_mask.repeat(lengths)],
        }

    keys_name, row_mask = UserArray.PSEUDONYMS + KEYS_SUFFIX, np.uint64(ROW_MASK)
    keys = read_array(keys_name)
    keys = keys[keep_mask[keys & row_mask]]
    new_user_indices = (np.cumsum(keep_mask) - 1).astype(np.uint64)
    users = np.flatnonzero(keep_mask)
    arrays = {
        keys_name: keys & ~row_mask | new_user_indices[keys & row_mask],
        **StringArray.build_arrays(UserArray.PSEUDONYMS, stored_pseudonyms.take(users)),
        **select_rows(*_VIEWED_ARRAYS),
    }
    if _has_signals(editor):
        arrays |= select_rows(*_COMPARED_ARRAYS)
        arrays |= build_application_arrays(_read_applications(editor).take(users))
    editor.write_arrays(USERS_DIRECTORY, arrays)
    return removed_users


def _mark_users(stored_pseudonyms: pa.Array, pseudonyms: Sequence[str]) -> np.ndarray:
    selected = pa.array(pseudonyms, stored_pseudonyms.type)
    return find_one_based_indices(stored_pseudonyms, selected) > 0


def _has_signals(editor: BundleEditor) -> bool:
    """False for format 1."""
    return editor.has_array(USERS_DIRECTORY, UserArray.APPLICATION_CODES)


def _read_applications(editor: BundleEditor) -> pa.Array:
    codes = editor.read_array(USERS_DIRECTORY, UserArray.APPLICATION_CODES)
    return editor.read_strings(USERS_DIRECTORY, UserArray.APPLICATIONS).take(codes)
