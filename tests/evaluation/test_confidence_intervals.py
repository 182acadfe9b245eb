import math

import numpy as np
import pytest

from partrec.evaluation import confidence_intervals
from partrec.evaluation.ranking import Ranking, compute_rank


def test_metrics_equal_their_formulas():
    ranking = Ranking(np.array([1, 3, np.inf]), [], True)
    assert ranking.recall.tolist() == [1, 1, 0]
    assert ranking.ndcg.tolist() == [1, 0.5, 0]
    assert ranking.mrr.tolist() == [1, 1 / 3, 0]


@pytest.mark.parametrize(
    ("scores", "expected_rank"),
    [
        ({"t": 0.9, "a": 0.5}, 1),
        ({"a": 0.9, "t": 0.5, "b": 0.5, "c": 0.5, "d": 0.1}, 4),
        ({"t": 0.9, "a": math.nan}, 2),
        ({"t": math.nan, "a": 0.5}, math.inf),
        ({"a": 0.5}, math.inf),
    ],
)
def test_ties_and_nan_rank_above_the_target(scores, expected_rank):
    assert compute_rank("t", scores) == expected_rank


def test_independent_examples_get_the_wilson_interval():
    estimate = confidence_intervals.estimate_proportion(np.arange(1000) < 100, np.arange(1000))
    assert (estimate.low, estimate.value, estimate.high) == pytest.approx(
        (0.0829, 0.1, 0.1202), abs=1e-4
    )


def test_interval_has_positive_width_without_hits():
    estimate = confidence_intervals.estimate_proportion(np.zeros(100), np.arange(100))
    assert (estimate.low, estimate.high) == pytest.approx((0, 0.038), abs=1e-3)


def test_duplicate_examples_of_a_visitor_do_not_narrow_the_interval():
    values, visitors = np.random.default_rng(0).random(50), np.arange(50)
    once = confidence_intervals.estimate_difference(values, visitors, 0.99)
    repeated = confidence_intervals.estimate_difference(values.repeat(9), visitors.repeat(9), 0.99)
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


def test_intervals_have_nominal_coverage_on_clustered_examples():
    rng = np.random.default_rng(1)
    covered_count = rejected_count = 0
    for _ in range(1000):
        visitors = np.repeat(np.arange(150), np.minimum(rng.geometric(0.25, 150), 20))
        hits, baseline_hits = (
            rng.random((2, len(visitors))) < rng.beta(0.4, 1.6, (2, 150))[:, visitors]
        )
        estimate = confidence_intervals.estimate_proportion(hits, visitors)
        covered_count += estimate.low < 0.2 < estimate.high
        rejected_count += (
            confidence_intervals.estimate_difference(
                1.0 * hits - baseline_hits, visitors, 0.99
            ).high
            < 0
        )
    assert 930 <= covered_count <= 970
    assert 3 <= rejected_count <= 20


def test_too_few_visitors_give_no_estimate_of_the_difference():
    assert confidence_intervals.estimate_difference(-np.ones(500), np.arange(500) % 5, 0.99) is None


def test_coverage_counts_distinct_items():
    recommended_ids = [["a", "b"], ["b", "c"], ["c", "d"]]
    estimate = confidence_intervals.estimate_coverage(
        recommended_ids, np.array([7, 7, 9]), item_count=100
    )
    assert estimate.value == 0.04
    # Leaving out a visitor loses 2 items or 1: a jackknife error of 0.5, times Student's 12.706.
    assert estimate.high == pytest.approx(0.04 + 12.706 * 0.5 / 100, abs=1e-5)
