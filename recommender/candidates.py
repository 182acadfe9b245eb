"""The batch of items that passes from retrieval through filtering to ranking."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.item_indices import ItemRow, ItemRows


@dataclass(slots=True)
class Candidates:
    """Distinct `rows` in retrieval order, and `scores[source][row]` from each source of a row.

    Lists and dicts, because a batch has tens of items and NumPy's overhead would dominate.
    """

    rows: list[ItemRow]
    scores: dict[str, dict[ItemRow, float]]

    @classmethod
    def from_arrays(cls, source: str, rows: ItemRows, scores: np.ndarray) -> "Candidates":
        row_list = rows.tolist()
        return cls(row_list, {source: dict(zip(row_list, scores.tolist(), strict=True))})

    @classmethod
    def merge(cls, batches: Sequence["Candidates"]) -> "Candidates":
        """The union of `batches`, which have different sources. Empty batches are dropped."""
        if len(batches) == 1:
            return batches[0]
        rows: list[ItemRow] = []
        scores: dict[str, dict[ItemRow, float]] = {}
        for batch in batches:
            if batch.rows:
                rows += batch.rows
                scores |= batch.scores
        return cls(list(dict.fromkeys(rows)), scores)
