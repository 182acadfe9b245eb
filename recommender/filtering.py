"""The filter stage: removes the candidates that a response may not contain.

Column predicates (catalogue/filters.py) are not applied here. They are pushed down to the
retrievers, because a selective one would otherwise remove every candidate.
"""

from itertools import compress, filterfalse

import numpy as np

from ..catalogue.served_catalogue import ServedCatalogue
from ..core.item_indices import ItemRow, ItemRows
from .candidates import Candidates


def remove_excluded(candidates: Candidates, excluded_rows: set[ItemRow]) -> Candidates:
    rows = list(filterfalse(excluded_rows.__contains__, candidates.rows))
    return Candidates(rows, candidates.scores)


def remove_withdrawn(candidates: Candidates, catalogue: ServedCatalogue) -> Candidates:
    is_active = catalogue.is_active(ItemRows(np.array(candidates.rows, np.int32)))
    return Candidates(list(compress(candidates.rows, is_active.tolist())), candidates.scores)
