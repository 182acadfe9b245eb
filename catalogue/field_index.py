"""The interface that columns and parameters share, for `filter`, `sort`, `facets` and `max_per`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from ..core.item_indices import CatalogueRows
from .response_types import Value

MISSING_CODE = 0  # value i has code i + 1


class FieldIndex(ABC):
    """Gives each catalogue row a code. Codes follow the sort order of the values."""

    name: str
    offsets: np.ndarray  # [code count + 1]: the number of active rows that have a lower code

    @property
    def code_count(self) -> int:
        return len(self.offsets) - 1

    @abstractmethod
    def get_codes(self, rows: np.ndarray) -> np.ndarray:
        """The code of each of `rows`, which may be active or withdrawn."""

    @abstractmethod
    def get_code(self, row: int) -> int:
        """`get_codes` for one row."""

    @abstractmethod
    def get_value(self, code: int) -> Value | None:
        """The value to display for `code`, or None for MISSING_CODE."""

    @abstractmethod
    def list_rows(self, code_ranges: Iterable[range]) -> CatalogueRows:
        """The active rows whose code is in one of the disjoint `code_ranges`, grouped by code."""
