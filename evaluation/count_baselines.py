"""Baselines that need no training: popularity and co-views, counted from given histories."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.examples import Histories
from ..core.item_indices import ViewedIndices
from ..recommender.model.counts import Counts
from ..recommender.model.coview_selection import build_coviews
from .examples import EvalExample
from .ranking import Ranking


class CountBaselines:
    """`histories` index `item_ids`, and `people` has one entry for each visitor."""

    def __init__(
        self, histories: Histories, item_ids: pa.ChunkedArray, people: np.ndarray, min_people: int
    ) -> None:
        self._item_ids = item_ids
        counts = Counts.from_histories(histories, people, len(item_ids))
        self._fractions = counts.compute_visitor_fractions()
        self._ascending_fractions = np.sort(self._fractions)
        self._coviews = build_coviews(counts, min_people)

    def rank_examples(self, examples: list[EvalExample], k: int) -> dict[str, Ranking]:
        """Each baseline's ranking. As for a model, ties rank above the target."""
        ids = [item_id for example in examples for item_id in (*example.history, example.target)]
        indices = np.asarray(pc.index_in(pa.array(ids), value_set=self._item_ids.combine_chunks()))
        ends = np.cumsum([len(example.history) + 1 for example in examples])
        windows = np.split(indices, ends[:-1])
        rankings = {}
        for name, rank_target in (
            ("co-views", self._rank_by_coviews),
            ("popularity", self._rank_by_popularity),
        ):
            ranks = np.array([rank_target(window[:-1], window[-1]) for window in windows], float)
            rankings[name] = Ranking(np.where(ranks <= k, ranks, np.inf), [], True)
        return rankings

    def _rank_by_popularity(self, history: np.ndarray, target: int) -> float:
        fractions = self._fractions
        lower_count = self._ascending_fractions.searchsorted(fractions[target])
        viewed_count = (fractions[np.unique(history)] >= fractions[target]).sum()
        return len(fractions) - lower_count - viewed_count

    def _rank_by_coviews(self, history: np.ndarray, target: int) -> float:
        neighbours, scores = self._coviews.score_history(ViewedIndices(history))
        target_scores = scores[neighbours == target]
        if not len(target_scores):
            return np.inf
        return (scores[~np.isin(neighbours, history)] >= target_scores[0]).sum()
