"""The second stage: the ranker re-scores the first stage's best items and the history's items.

They are selected before any filter or exclusion, and every other item follows them in first-stage
order. A visitor therefore has one total order, of which every response is a subsequence.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..core.item_indices import ItemRow, ItemRows
from ..core.top_k import select_top_k
from .bundle.bundle import Bundle
from .model.ranker import TEMPERATURE
from .model.ranker_features import (
    CANDIDATE_COUNT,
    MAX_VIEW_COUNT,
    NOT_COVIEWED,
    Items,
    compute_features,
    find_matches,
    select_candidates,
    select_history,
)
from .query import Query

_TAIL_MARGIN = 1e-3  # prevents a tie between the last re-scored item and the first of the others


@dataclass(frozen=True)
class RerankedItems:
    rows: ItemRows  # by descending score
    scores: np.ndarray
    max_tail_score: float  # only the history's items can score lower
    min_first_stage_score: float

    def compute_tail_scores(self, first_stage_scores: np.ndarray) -> np.ndarray:
        """The final scores of items that are not in `rows`."""
        # An approximate index may have missed an item that belonged in `rows`.
        return np.minimum(first_stage_scores - self.min_first_stage_score, 0) + self.max_tail_score


def rerank_items(query: Query, only_rows: ItemRows | None = None) -> RerankedItems | None:
    """None if the model has no ranker or no signal, or would re-score none of `only_rows`."""
    bundle, vector = query.bundle, query.vector
    if not (bundle and vector is not None and (ranker := bundle.weights.ranker)):
        return None
    views = _list_latest_views(bundle, query.viewed_rows)
    history = select_history(bundle.weights, views)
    nearest = bundle.index.search_shortlist(vector, CANDIDATE_COUNT, query.precomputed_scores)
    rows = ItemRows(select_candidates(history, score_coviewed_items(query), nearest))
    if only_rows is not None and not len(find_matches(np.sort(rows), only_rows)[0]):
        return None
    candidates = _describe_items(bundle, rows)
    features = compute_features(
        bundle.weights, ranker.item_statistics, bundle.coviews, vector, views, candidates
    )
    scores = ranker.compute_scores(features)
    unviewed = slice(min(len(set(history.tolist())), len(rows) - 1), None)
    is_oov = candidates.id_indices[unviewed] == 0
    _correct_oov_scores(bundle, scores[unviewed], features[unviewed, 0], is_oov)
    return RerankedItems(
        *select_top_k(rows, scores, len(rows)),
        float(scores[unviewed].min()) - _TAIL_MARGIN,
        float(features[-1, 0]),
    )


def score_coviewed_items(query: Query) -> tuple[ItemRows, np.ndarray]:
    """The ascending co-view neighbours of the history, and their first-stage scores."""
    bundle = query.require_bundle()
    assert query.vector is not None
    neighbours, coview_scores = bundle.coviews.score_history(query.viewed_indices)
    rows = bundle.get_viewed_rows(neighbours)
    return rows, bundle.index.score_items(query.vector, rows) + coview_scores


def _correct_oov_scores(
    bundle: Bundle, scores: np.ndarray, first_stage_scores: np.ndarray, is_oov: np.ndarray
) -> None:
    """Lower `scores` in place for the items without an id embedding.

    If the logs had few of them, the ranker extrapolates, so none may gain more than another item.
    """
    if 0 < np.count_nonzero(is_oov) < len(is_oov):
        max_gain = (scores - first_stage_scores)[~is_oov].max()
        np.minimum(scores, first_stage_scores + max_gain, out=scores, where=is_oov)
    scores[is_oov] -= _compute_oov_penalty(bundle)


def _compute_oov_penalty(bundle: Bundle) -> float:
    """The prior correction for items without an id embedding.

    The ranker saw only those that the logs mention. Their probability is in fact shared with all
    the unviewed items of the catalogue, which have the same features.
    """
    embedded_count = len(bundle.weights.component_ids)
    logged_count = max(bundle.weights.provenance.logged_item_count - embedded_count, 1)
    served_count = max(bundle.items.active_item_count - embedded_count, logged_count)
    return TEMPERATURE * math.log(served_count / logged_count)


def _list_latest_views(bundle: Bundle, viewed_rows: list[ItemRow]) -> np.ndarray:
    """Latest first, without the items that only a newer catalogue has."""
    rows = np.array(viewed_rows, np.int32)[::-1]
    return rows[rows < len(bundle.items.ids.strings)][:MAX_VIEW_COUNT]


def _describe_items(bundle: Bundle, rows: ItemRows) -> Items:
    index, viewed_rows = bundle.index, bundle.viewed_rows
    vector_indices = index.unique_vectors.get_vector_indices(rows)
    viewed_indices = np.full(len(rows), NOT_COVIEWED, np.int32)
    matched, positions = find_matches(viewed_rows, rows)
    viewed_indices[matched] = positions
    return Items(
        rows,
        *index.unique_vectors.get_embedding_indices(vector_indices),
        viewed_indices,
        index.get_vectors(vector_indices),
    )
