"""Support counts: the number of distinct people per item or attribute value."""

import numpy as np

# The `min_people` of a format-1 model, which was built without a minimum.
NO_MINIMUM = 0


def count_people(people: np.ndarray, items: np.ndarray, item_count: int) -> np.ndarray:
    """int32 [item_count]: distinct people per item, where `people[i]` viewed `items[i]`."""
    distinct_items = _deduplicate_per_person(people, items, item_count)
    return np.bincount(distinct_items, minlength=item_count).astype(np.int32)


def count_attribute_people(
    people: np.ndarray, items: np.ndarray, attribute_indices: np.ndarray, row_count: int
) -> np.ndarray:
    """int32 [row_count]: distinct people per attribute index.

    `people[i]` viewed `items[i]`, and `attribute_indices` is [item count, features].
    """
    counts = np.zeros(row_count, np.int32)
    for feature_indices in attribute_indices.T:
        if feature_indices.any():
            counts += count_people(people, feature_indices[items], row_count)
    return counts


def _deduplicate_per_person(people: np.ndarray, keys: np.ndarray, key_count: int) -> np.ndarray:
    """Each key, once per person. A negative person is unidentified and is not counted."""
    from scipy import sparse

    if people.min(initial=0) < 0:
        people, keys = people[people >= 0], keys[people >= 0]
    # Converting to CSR merges duplicates by sorting short rows, not the full array.
    shape = people.max(initial=0) + 1, key_count
    return sparse.csr_matrix((np.ones(len(keys), bool), (people, keys)), shape).indices
