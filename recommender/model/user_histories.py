"""What is stored about signed-in users, by pseudonym. Anonymous sessions are never stored."""

from enum import StrEnum
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...catalogue.string_index import StringIndex
from ...core.item_indices import ItemRow, ItemRows
from ...core.mmap_arrays import StringArray, load_array, save_arrays

MAX_STORED_VIEWS = 1000  # per user
NO_APPLICATION = "{}"


class UserArray(StrEnum):
    """Stored names. Format 1 has only the first three."""

    PSEUDONYMS = "pseudonyms"  # a StringIndex of [users]
    OFFSETS = "offsets"  # [users + 1], into ITEM_ROWS
    ITEM_ROWS = "parts"
    COMPARED_OFFSETS = "compared_offsets"  # [users + 1], into COMPARED_ROWS
    COMPARED_ROWS = "compared_parts"  # distinct for each user; only erasure and export read them
    APPLICATION_CODES = "application_codes"  # [users], into APPLICATIONS
    APPLICATIONS = "applications"  # a StringArray of distinct JSON objects


class UserHistories:
    def __init__(self, directory: Path) -> None:
        self.pseudonyms = StringIndex(directory, UserArray.PSEUDONYMS)
        self._offsets = load_array(directory, UserArray.OFFSETS)
        self._item_rows = load_array(directory, UserArray.ITEM_ROWS)
        self._applications: StringArray | None = None
        if (directory / f"{UserArray.APPLICATION_CODES}.npy").exists():
            self._application_codes = load_array(directory, UserArray.APPLICATION_CODES)
            self._applications = StringArray(directory, UserArray.APPLICATIONS)

    @staticmethod
    def save(directory: Path, pseudonyms: pa.Array, offsets: np.ndarray, rows: ItemRows) -> None:
        """User i viewed `rows[offsets[i]:offsets[i + 1]]`, oldest first."""
        StringIndex.save(directory, UserArray.PSEUDONYMS, pseudonyms)
        save_arrays(directory, {UserArray.OFFSETS: offsets, UserArray.ITEM_ROWS: rows})

    def get_history(self, pseudonym: str) -> list[ItemRow] | None:
        """The user's views, oldest first, or None for an unknown `pseudonym`."""
        for user in self.pseudonyms.find_rows(pseudonym):
            return self._item_rows[self._offsets[user] : self._offsets[user + 1]].tolist()
        return None

    def get_application(self, pseudonym: str) -> str:
        """The `application` object of the user's latest event that had one, as JSON."""
        if self._applications is not None:
            for user in self.pseudonyms.find_rows(pseudonym):
                return self._applications[self._application_codes.item(user)]
        return NO_APPLICATION


def build_application_arrays(applications: pa.Array) -> dict[str, np.ndarray]:
    """The arrays that store one JSON object for each user, by stored name."""
    encoded = applications.dictionary_encode()
    return {
        UserArray.APPLICATION_CODES: encoded.indices.to_numpy(),
        **StringArray.build_arrays(UserArray.APPLICATIONS, encoded.dictionary),
    }
