"""The rank stage: combines the sources' scores into one score per item, and sorts by it."""

from collections.abc import Iterable, Mapping

from ..core.item_indices import ItemRow
from .candidates import Candidates

# Final scores by row, in rank order.
Ranking = dict[ItemRow, float]


def rank_candidates(candidates: Candidates, count: int) -> Ranking:
    """The top `count` candidates.

    An item from several sources gets the score of the last, in the order of
    `MODEL_RETRIEVER_TYPES`: a co-view score replaces the ANN score, which it includes or exceeds.
    """
    rows = candidates.rows
    if len(candidates.scores) == 1:  # already in rank order
        [scores] = candidates.scores.values()
    else:
        scores = {}
        for source_scores in candidates.scores.values():
            scores |= source_scores
        rows = sort_by_score(rows, scores)
    return {row: scores[row] for row in rows[:count]}


def sort_by_score(rows: Iterable[ItemRow], scores: Mapping[ItemRow, float]) -> list[ItemRow]:
    """By descending score, then by ascending row."""
    ordered_rows = sorted(rows)
    ordered_rows.sort(key=scores.__getitem__, reverse=True)  # stable, also in reverse
    return ordered_rows
