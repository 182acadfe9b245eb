"""Reads a parameter's value from the name of a category, such as NPN from `Transistors, NPN`."""

import re

import numpy as np

from ...core.arrays import factorize_keys
from ..filters import PATH_COLUMN
from ..item_store import ItemStore
from .patterns import match_patterns

NO_LABEL = -1


def find_category_labels(store: ItemStore, rows: np.ndarray, labels: list[str]) -> np.ndarray:
    """For each of `rows`, the index of the only label in its family, or else in its path."""
    patterns = [rf"\b{'.?'.join(map(re.escape, re.split('[ -]', label)))}\b" for label in labels]
    indices = np.full(len(rows), NO_LABEL)
    for column in (store.columns["family"], store.columns[PATH_COLUMN]):
        codes, examples = factorize_keys(column.get_codes(rows))
        texts = [text or "" for text in column.get_values(rows[examples])]
        matches = np.array([match_patterns(texts, [pattern]) for pattern in patterns])
        text_indices = np.where(matches.sum(axis=0) == 1, matches.argmax(axis=0), NO_LABEL)
        indices = np.where(indices == NO_LABEL, text_indices[codes], indices)
    return indices
