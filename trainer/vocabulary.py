"""Selects the attribute values that get an embedding."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..recommender.model.features import (
    FEATURE_SPECS,
    MAX_VOCABULARY_SIZE,
    PART_NUMBER_COLUMN,
    FeatureVocabulary,
    extract_feature_values,
)
from .interactions import Interactions

MIN_ITEMS_PER_VALUE = 2  # a value of one item is redundant with that item's id embedding
MIN_ITEMS_PER_PREFIX = 5  # part number prefixes coincide by chance, and each enlarges the index
MIN_AGREEMENT = 0.01
_NULL_CODE = -1


def build_attribute_vocabulary(
    items: pa.Table, interactions: Interactions, previous: FeatureVocabulary | None
) -> FeatureVocabulary:
    """The values that several items have. Those in `previous` retain their indices if all fit."""
    tables = []
    for feature_index, (values, value_indices) in enumerate(extract_feature_values(items)):
        encoded = values.dictionary_encode()
        codes = encoded.indices.fill_null(_NULL_CODE).to_numpy()[value_indices]
        counts = np.bincount(codes[codes != _NULL_CODE], minlength=len(encoded.dictionary))
        keep_mask = counts >= MIN_ITEMS_PER_VALUE
        if FEATURE_SPECS[feature_index].column == PART_NUMBER_COLUMN:
            # Where part numbers are arbitrary, their embeddings would only add noise.
            is_predictive = compute_agreement(codes, interactions) >= MIN_AGREEMENT
            keep_mask = (counts >= MIN_ITEMS_PER_PREFIX) & is_predictive
        feature_indices = np.full(len(counts), feature_index, np.int8)
        table = pa.table({"slot": feature_indices, "value": encoded.dictionary, "count": counts})
        tables.append(table.filter(keep_mask))
    ranked = pa.concat_tables(tables).sort_by([("count", "descending")])
    selected = FeatureVocabulary(ranked[:MAX_VOCABULARY_SIZE].drop(["count"]))
    if previous is None:
        return selected
    added = selected.table.filter(pc.invert(pc.is_in(selected.keys, value_set=previous.keys)))
    extended = FeatureVocabulary(pa.concat_tables([previous.table, added]))
    return extended if len(extended) <= MAX_VOCABULARY_SIZE else selected


def compute_agreement(codes: np.ndarray, interactions: Interactions) -> float:
    """P(consecutive items have the same code), minus that probability for independent items.

    `codes` has one entry per item. Pairs with a null code are ignored.
    """
    positions = interactions.find_target_positions()
    previous_codes = codes[interactions.item_indices[positions - 1]]
    next_codes = codes[interactions.item_indices[positions]]
    is_valid = (previous_codes != _NULL_CODE) & (next_codes != _NULL_CODE)
    if not is_valid.any():
        return 0.0
    frequencies = np.bincount(next_codes[is_valid]) / is_valid.sum()
    observed = np.mean(previous_codes[is_valid] == next_codes[is_valid])
    return float(observed - frequencies @ frequencies)
