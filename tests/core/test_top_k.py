import numpy as np
import pytest

from partrec.core.top_k import select_top_k_with_ties


@pytest.mark.parametrize("length", [3, 100, 1283, 20_011])
@pytest.mark.parametrize("distinct_count", [1, 50, 10**6])
def test_selection_is_the_top_k_scores_and_their_ties(length, distinct_count):
    rng = np.random.default_rng(length)
    scores = rng.integers(distinct_count, size=length).astype(np.float32)
    for ordered_scores in (scores, np.sort(scores), np.sort(scores)[::-1]):
        threshold = np.sort(ordered_scores)[-min(10, length)]
        assert (
            select_top_k_with_ties(ordered_scores, 10).tolist()
            == np.flatnonzero(ordered_scores >= threshold).tolist()
        )


@pytest.mark.parametrize("index", [0, 7777, 20_010])
def test_nan_score_is_selected(index):
    scores = np.random.default_rng(0).random(20_011, np.float32)
    scores[index] = np.nan
    assert index in select_top_k_with_ties(scores, 10)
