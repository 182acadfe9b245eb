import math

import numpy as np
import pytest

from benchmarks.experiments import (
    PLANTED_LIFT,
    STATED_VISITOR_COUNT,
    Scenario,
    simulate_experiments,
)
from partrec.analytics.experiments.statistics import (
    ArmSample,
    Verdict,
    compare_arms,
    has_sample_ratio_mismatch,
)


def create_sample(*groups):
    """Each group is (impressions, clicks, visitor count)."""
    return ArmSample(*np.array(groups).T)


def compare_samples(control, treatment):
    return compare_arms(control, treatment, (control.visitor_count, treatment.visitor_count), 50)


def test_independent_impressions_give_the_binomial_variance():
    log_rate, variance = create_sample((1, 1, 1000), (1, 0, 9000)).estimate_log_rate()
    assert log_rate == pytest.approx(math.log(0.1))
    assert variance == pytest.approx(0.9 / 1000, rel=0.003)


def test_the_lift_has_the_bounds_at_which_the_mixture_likelihood_ratio_is_20():
    arms = [create_sample((1, 1, clicks), (1, 0, 10_000 - clicks)) for clicks in (1000, 1200)]
    comparison = compare_samples(*arms)
    assert comparison.verdict is Verdict.TREATMENT_WINS
    assert compare_samples(*reversed(arms)).verdict is Verdict.CONTROL_WINS
    assert comparison.lift.value == pytest.approx(0.2)
    variance = sum(arm.estimate_log_rate()[1] for arm in arms)
    for bound in (comparison.lift.low, comparison.lift.high):
        error = math.log(1.2 / (1 + bound))
        densities = [
            math.exp(-(error**2) / (2 * v)) / v**0.5 for v in (variance + 0.01, variance)
        ]
        assert densities[0] / densities[1] == pytest.approx(20)


def test_repeating_every_visitors_impressions_adds_no_evidence():
    once, repeated = (
        compare_samples(*(create_sample((n, n, c), (n, 0, 1000 - c)) for c in (100, 120)))
        for n in (1, 50)
    )
    assert once.verdict is repeated.verdict is Verdict.NO_CLEAR_DIFFERENCE
    assert repeated.lift.low == pytest.approx(once.lift.low, abs=0.005)


@pytest.mark.parametrize("clicks", [0, 100_000])
def test_one_extreme_visitor_decides_nothing(clicks):
    groups = (1, 1, 500), (1, 0, 4500)
    treatment = create_sample(*groups, (100_000, clicks, 1))
    assert compare_samples(create_sample(*groups), treatment).verdict is Verdict.NO_CLEAR_DIFFERENCE


@pytest.mark.parametrize(
    "groups", [[(5, 1, 199)], [(5, 5, 29), (5, 0, 171)], [(5, 0, 200)]], ids=str
)
def test_few_visitors_or_clicks_are_too_little_data(groups):
    comparison = compare_samples(create_sample((5, 1, 200)), create_sample(*groups))
    assert comparison.verdict is Verdict.TOO_LITTLE_DATA
    assert comparison.lift is comparison.click_rates[1] is None
    assert comparison.click_rates[0].value == pytest.approx(0.2)


def test_a_click_rate_is_at_most_one():
    arm = create_sample((2, 2, 300))
    rate = compare_samples(arm, arm).click_rates[0]
    assert rate.low < rate.value == rate.high == 1


@pytest.mark.parametrize(
    ("counts", "fraction", "expected"),
    [
        ((0, 0), 0.5, False),
        ((5100, 4900), 0.5, False),
        ((5300, 4700), 0.5, True),
        ((100, 0), 0.5, True),
        ((9000, 1000), 0.1, False),
        ((1000, 9000), 0.1, True),
    ],
)
def test_sample_ratio(counts, fraction, expected):
    assert has_sample_ratio_mismatch(*counts, fraction) is expected


def test_daily_reading_of_identical_arms_rarely_finds_a_winner():
    outcomes = simulate_experiments(Scenario(3000), 200, seed=0)
    assert outcomes.any_win <= 0.05 and outcomes.mismatch <= 0.01
    assert outcomes.naive_win > 0.3


def test_a_planted_lift_is_found_at_the_stated_size():
    scenario = Scenario(STATED_VISITOR_COUNT, lift=PLANTED_LIFT)
    assert simulate_experiments(scenario, 10, seed=0).found_lift >= 0.8
