"""The explain stage: attributes each result to the history item that added most to its score.

That is the first-stage score, which is a sum over the history and which the ranker only adjusts.
"""

import numpy as np

from ..catalogue.response_types import Reason
from ..core.item_indices import ItemRow
from .bundle.bundle import Bundle
from .model.features import PART_NUMBER_COLUMN
from .query import Query, RequestKind

_UNRANKED_TEXT = "Eligible, with too few views to rank"


def explain_results(query: Query, rows: list[ItemRow]) -> list[Reason]:
    if (bundle := query.bundle) is None:
        return [Reason("popular", _UNRANKED_TEXT) for _ in rows]
    if query.vector is None:
        popular_rows = set(bundle.get_viewed_rows(bundle.find_viewed_indices(rows)).tolist())
        texts = (_UNRANKED_TEXT, "Among the most viewed")
        return [Reason("popular", texts[row in popular_rows]) for row in rows]
    item_count = len(bundle.items.ids.strings)  # later rows are only in a newer catalogue
    reasons = {row: Reason("popular", _UNRANKED_TEXT) for row in rows if row >= item_count}
    if query.anchor_row is None:
        for row in set(rows).intersection(query.viewed_rows):
            reasons[row] = Reason("viewed_before", "Viewed before")
    if predicted_rows := [row for row in rows if row not in reasons]:
        reasons.update(zip(predicted_rows, _attribute_scores(query, predicted_rows), strict=True))
    return [reasons[row] for row in rows]


def _attribute_scores(query: Query, rows: list[ItemRow]) -> list[Reason]:
    bundle = query.require_bundle()
    assert query.vector is not None
    weights = bundle.weights
    if query.user_pseudonym and not len(weights.recency_weights):
        return [Reason("user", "Suits this user's tastes") for _ in rows]
    coview_scores = _compute_coview_scores(bundle, query, rows)
    contexts = weights.compute_context_vectors(*bundle.get_embedding_indices(query.history_rows))
    contexts /= np.linalg.norm(contexts.sum(axis=0)) or 1
    item_vectors = weights.compute_item_vectors(*bundle.get_embedding_indices(rows))
    contributions = coview_scores.copy()
    contributions[:, -len(contexts) :] += item_vectors @ contexts.T
    # The caller's list, unlike a retriever's, may have items that the history counts against.
    related_mask = (contributions.sum(axis=1) > 0) | (query.kind is not RequestKind.SORTING)
    return [
        _create_reason(bundle, query.vector, row, query.history_rows[index], scores[index] > 0)
        if is_related
        else Reason("attributes", "Listed in `candidates`, and unrelated to the viewed parts")
        for row, index, scores, is_related in zip(
            rows, contributions.argmax(axis=1), coview_scores, related_mask, strict=True
        )
    ]


def _compute_coview_scores(bundle: Bundle, query: Query, rows: list[ItemRow]) -> np.ndarray:
    """float32 [rows, history_rows]: each history item's co-view term in each result's score."""
    coview_scores = np.zeros((len(rows), len(query.history_rows)), np.float32)
    if not query.instance.similar_to:
        is_viewed = np.isin(query.history_rows, bundle.get_viewed_rows(query.viewed_indices))
        latest_first = np.flatnonzero(is_viewed)[::-1]
        view_scores = bundle.coviews.score_each_view(query.viewed_indices)
        for index, (neighbours, scores) in zip(latest_first, view_scores, strict=False):
            neighbour_rows = bundle.get_viewed_rows(neighbours)
            coview_scores[:, index] = np.equal.outer(rows, neighbour_rows) @ scores
    return coview_scores


def _create_reason(
    bundle: Bundle, query_vector: np.ndarray, row: ItemRow, history_row: ItemRow, is_coviewed: bool
) -> Reason:
    name = bundle.items.get_display_name(history_row)
    component_id = bundle.items.ids.strings[history_row]
    if is_coviewed:
        return Reason("viewed_together", f"Often viewed with {name}", component_id)
    weights = bundle.weights
    (id_index, _), (attributes, other_attributes) = bundle.get_embedding_indices([row, history_row])
    shared_indices = attributes[(attributes == other_attributes) & (attributes > 0)]
    attribute_scores = weights.attribute_embeddings[shared_indices] @ query_vector
    # The model can have learned a direct association only if both items have interactions.
    are_both_viewed = len(bundle.find_viewed_indices([row, history_row])) == 2
    if len(shared_indices) and (
        not (id_index and are_both_viewed)
        or attribute_scores.max() >= weights.id_embeddings[id_index] @ query_vector
    ):
        column, value = weights.vocabulary.get_entry(int(shared_indices[attribute_scores.argmax()]))
        prefix = "Part number starts like" if column == PART_NUMBER_COLUMN else f"Same {column} as"
        return Reason("shared_attribute", f"{prefix} {name}: {value}", component_id, column, value)
    if are_both_viewed:
        return Reason("viewed_part", f"Interests those who view {name}", component_id)
    return Reason("attributes", f"Predicted from its attributes and those of {name}", component_id)
