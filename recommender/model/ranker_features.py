"""The ranker's candidates and features. The Trainer and the server both call these functions.

No feature depends on a time, which requests do not have, or on the value of an id.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import concatenate_ranges, mark_run_starts
from ...core.item_indices import IdEmbeddingIndices
from ...core.top_k import select_top_k
from .coviews import RECENCY_WEIGHTS, CoViews
from .embeddings import ModelWeights, compute_row_norms, normalize_rows
from .features import FEATURE_SPECS

CANDIDATE_COUNT = 112  # including the history's items
MAX_VIEW_COUNT = 50  # the latest views, with immediate repeats, that the return features count
NOT_COVIEWED = -1  # the viewed index of an item that the co-view matrix lacks

STATISTIC_NAMES = (
    *("visitors", "trend", "short_trend", "long_trend"),
    *("return_rate", "repeat_rate", "exit_rate", "entry_rate"),
    *("visitor_history_length", "neighbour_count", "pair_rate"),
)
_ATTRIBUTE_COLUMNS = ("maker", "family", "familyPath", "style", "componentNumber")
# Each is a [history, candidates] matrix, which _POOLING_NAMES reduce over the history.
_PAIR_NAMES = (
    *("context_cosine", "reverse_cosine", "reverse_context", "id_cosine"),
    *("coview", "forward_count", "backward_count"),
    *(f"same_{column}" for column in _ATTRIBUTE_COLUMNS),
    "same_item",
)
_POOLING_NAMES = ("last", "decayed", "max")
_CANDIDATE_NAMES = (
    *("first_stage", "cosine", "coview_sum", "gap_to_first", "gap_to_tenth"),
    *("feedback_cosine", "two_hop_coview", "view_count", "is_second_last"),
    *("id_norm", "context_norm"),
)
_QUERY_NAMES = (
    *("history_length", "has_one_view", "distinct_fraction", "repeat_fraction", "ends_in_repeat"),
    *("last_visitors", "mean_visitors"),
)
# Part of the stored format: a bundle's ranker is valid only for these features, in this order.
FEATURE_NAMES = (
    *_CANDIDATE_NAMES,
    *STATISTIC_NAMES,
    *(f"{pair}.{pooling}" for pooling in _POOLING_NAMES for pair in _PAIR_NAMES),
    *_QUERY_NAMES,
)

_DECAY = 0.6  # per view, as in PCTM
_COVIEW_SCALE, _TWO_HOP_SCALE = 20, 100  # bring typical values to log1p's non-linear range
_TWO_HOP_WIDTH = 16  # only a candidate's nearest neighbours are followed
_FEEDBACK_COUNT, _FEEDBACK_SHARPNESS = 20, 5
# [columns, attribute features]: sums the matches of a column's features, such as its path levels.
_ATTRIBUTE_GROUPS = np.array(
    [[spec.column == column for spec in FEATURE_SPECS] for column in _ATTRIBUTE_COLUMNS], np.float32
)
_HISTORY_DECAYS = _DECAY ** np.arange(MAX_VIEW_COUNT, dtype=np.float32)
# By the number of co-viewed history items up to and including a view.
_COVIEW_WEIGHTS = np.pad(RECENCY_WEIGHTS, (1, MAX_VIEW_COUNT))

ScoredRows = tuple[np.ndarray, np.ndarray]


class Items(NamedTuple):
    """Parallel arrays with one entry per item."""

    rows: np.ndarray  # any distinct numbering; it is only tested for equality
    id_indices: IdEmbeddingIndices
    attribute_indices: np.ndarray  # [items, features]
    viewed_indices: np.ndarray  # into the co-view matrix, or NOT_COVIEWED
    vectors: np.ndarray  # [items, dimensions]


def select_history(weights: ModelWeights, views: np.ndarray) -> np.ndarray:
    """The first stage's input among `views`: the latest ones, without immediate repeats."""
    return views[mark_run_starts(views)][: max(weights.history_length, len(RECENCY_WEIGHTS))]


def select_candidates(history_rows: np.ndarray, *sources: ScoredRows) -> np.ndarray:
    """The distinct `history_rows`, then the best other rows of `sources`, up to CANDIDATE_COUNT.

    A row in several sources has the score of the first.
    """
    rows = np.concatenate([history_rows, *(rows for rows, _ in sources)])
    history_scores = np.full(len(history_rows), np.inf, np.float32)
    scores = np.concatenate([history_scores, *(scores for _, scores in sources)])
    order = rows.argsort(kind="stable")
    positions = order[mark_run_starts(rows.take(order))]
    return select_top_k(rows.take(positions), scores.take(positions), CANDIDATE_COUNT)[0]


def compute_features(
    weights: ModelWeights,
    item_statistics: np.ndarray,
    coviews: CoViews,
    query_vector: np.ndarray,
    views: np.ndarray,
    candidates: Items,
) -> np.ndarray:
    """float32 [candidates, FEATURE_NAMES]. Column 0 is the first-stage score.

    `views` has the rows of the latest MAX_VIEW_COUNT views, latest first. `candidates` are those
    that `select_candidates` returned for `select_history(weights, views)`.
    """
    rows, vectors = candidates.rows, candidates.vectors
    is_new_view = mark_run_starts(views)
    is_same_item = select_history(weights, views)[:, None] == rows
    history = is_same_item.argmax(axis=1)  # positions among the candidates, latest first
    distinct_count = len(set(history.tolist()))

    pairs = np.empty((len(_PAIR_NAMES), len(history), len(rows)), np.float32)
    id_norms, context_norms = _compare_embeddings(weights, candidates, history, pairs[:4])
    coview_sums, two_hop_sums = _compare_coviews(coviews, candidates, history, pairs[4:7])
    _compare_attributes(candidates.attribute_indices, history, pairs[7:-1])
    pairs[-1] = is_same_item

    cosines = vectors @ query_vector
    scores = cosines + coview_sums
    # Pseudo-relevance feedback from the best candidates that are not in the history.
    start = min(distinct_count, len(rows) - 1)
    top_scores = scores[start : start + _FEEDBACK_COUNT]
    feedback_weights = np.exp(_FEEDBACK_SHARPNESS * (top_scores - top_scores[0]))
    feedback = feedback_weights @ vectors[start : start + _FEEDBACK_COUNT] / feedback_weights.sum()
    statistics = item_statistics.take(candidates.id_indices, axis=0).T
    history_visitors = statistics[0, history].tolist()
    run_count = np.count_nonzero(is_new_view)

    features = np.empty((len(FEATURE_NAMES), len(rows)), np.float32)
    features[: len(_CANDIDATE_NAMES)] = (
        scores,
        cosines,
        np.log1p(_COVIEW_SCALE * coview_sums),
        scores - top_scores[0],
        scores - top_scores[:10][-1],
        vectors @ feedback,
        np.log1p(_TWO_HOP_SCALE * two_hop_sums),
        np.sqrt(np.add.reduce(views[:, None] == rows, dtype=np.float32)),
        pairs[-1, 1] if len(history) > 1 else np.zeros(len(rows), np.float32),
        np.log(id_norms),
        context_norms,
    )
    np.concatenate(
        [statistics, pairs[:, 0], _HISTORY_DECAYS[: len(history)] @ pairs, pairs.max(axis=1)],
        out=features[len(_CANDIDATE_NAMES) : -len(_QUERY_NAMES)],
    )
    features[-len(_QUERY_NAMES) :].T[:] = (
        np.log(run_count),
        run_count == 1,
        distinct_count / len(history),
        1 - run_count / len(views),
        len(views) > 1 and not is_new_view[1],
        history_visitors[0],
        sum(history_visitors) / len(history),
    )
    return features.T


def _compare_embeddings(
    weights: ModelWeights, candidates: Items, history: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Write how well each view predicts each candidate, the reverse, and their id similarity.

    Returns the L2 norms of the candidates' id embeddings and context embeddings.
    """
    id_indices, vectors = candidates.id_indices, candidates.vectors
    contexts = weights.compute_item_contexts(
        IdEmbeddingIndices(id_indices.take(history)), candidates.attribute_indices[history]
    )
    targets = vectors.take(history, axis=0)
    if len(weights.projection):
        contexts, targets = contexts @ weights.projection, targets @ weights.projection.T
    id_embeddings = weights.id_embeddings.take(id_indices, axis=0).astype(np.float32)
    context_embeddings = weights.context_embeddings.take(id_indices, axis=0).astype(np.float32)
    queries = normalize_rows(np.concatenate([contexts, targets]))
    np.matmul(queries, vectors.T, out=out[:2].reshape(len(queries), -1))
    np.matmul(queries[len(history) :], context_embeddings.T, out=out[2])
    id_norms = compute_row_norms(id_embeddings)
    id_embeddings /= id_norms[:, None]
    np.matmul(id_embeddings.take(history, axis=0), id_embeddings.T, out=out[3])
    return id_norms, compute_row_norms(context_embeddings)


def _compare_attributes(
    attribute_indices: np.ndarray, history: np.ndarray, out: np.ndarray
) -> None:
    """Write the number of attribute values that each pair shares, by column."""
    values = attribute_indices.T.astype(np.int32, order="C")
    history_values = values.take(history, axis=1)
    history_values[history_values == 0] = -1  # missing values never match
    matches = (history_values[:, :, None] == values[:, None]).astype(np.float32)
    np.matmul(_ATTRIBUTE_GROUPS, matches.reshape(len(values), -1), out=out.reshape(len(out), -1))


def _compare_coviews(
    coviews: CoViews, candidates: Items, history: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Write each pair's log similarity and log directed counts.

    Returns each candidate's co-view term, and the same over paths through one other item.
    """
    out[:] = 0
    indices = candidates.viewed_indices
    is_coviewed = indices != NOT_COVIEWED
    starts = coviews.offsets.take(indices)
    ends = np.where(is_coviewed, coviews.offsets.take(indices + 1), starts)
    history_starts, history_ends = starts.take(history), ends.take(history)
    if not len(entries := concatenate_ranges(history_starts, history_ends)):
        return np.zeros(len(indices), np.float32), np.zeros(len(indices), np.float32)
    entry_views = np.arange(len(history)).repeat(history_ends - history_starts)
    neighbours, similarities = (
        coviews.neighbour_indices.take(entries),
        coviews.similarities.take(entries),
    )
    view_weights = _COVIEW_WEIGHTS.take(is_coviewed.take(history).cumsum())

    order = indices.argsort()
    matched, positions = find_matches(indices.take(order), neighbours)
    cells = entry_views.take(matched), order.take(positions)
    out[0][cells] = similarities.take(matched)
    coview_sums = view_weights @ out[0]
    out[0] *= _COVIEW_SCALE
    out[1][cells], out[2][cells] = coviews.directed_counts.take(entries.take(matched), axis=0).T
    np.log1p(out, out=out)

    order = neighbours.argsort(kind="stable")
    neighbours = neighbours.take(order)
    run_starts = mark_run_starts(neighbours).nonzero()[0]
    first_hops = (similarities * view_weights.take(entry_views)).take(order)
    first_hops = np.add.reduceat(first_hops, run_starts)
    ends = np.minimum(ends, starts + _TWO_HOP_WIDTH)
    entries = concatenate_ranges(starts, ends)
    matched, positions = find_matches(
        neighbours.take(run_starts), coviews.neighbour_indices.take(entries)
    )
    paths = first_hops.take(positions) * coviews.similarities.take(entries.take(matched))
    entry_candidates = np.arange(len(indices)).repeat(ends - starts)
    return coview_sums, np.bincount(entry_candidates.take(matched), paths, len(indices))


def find_matches(sorted_keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the `values` that are in `sorted_keys`, and their positions there."""
    if not len(sorted_keys):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    positions = sorted_keys.searchsorted(values.astype(sorted_keys.dtype, copy=False))
    matched = (sorted_keys.take(positions, mode="clip") == values).nonzero()[0]
    return matched, positions.take(matched)
