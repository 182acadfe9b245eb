"""Compares two arms' click rates, with error rates that hold however often the result is read.

An arm's click rate is a ratio of sums over visitors. Its logarithm is asymptotically normal, and
its variance V is estimated by the jackknife over visitors. Each interval is the confidence sequence
of the normal mixture with scale t (Robbins 1970; Johari et al. 2022), whose radius is

    sqrt(V (1 + V / t²) (log(1 + t² / V) + 2 log(1 / alpha)))
"""

import math
from dataclasses import dataclass
from enum import StrEnum

import msgspec
import numpy as np

ALPHA = 0.05
SAMPLE_RATIO_ALPHA = 0.001
# In each arm. With fewer, the normal approximation is unreliable.
MIN_VISITORS, MIN_CLICKING_VISITORS = 200, 30
_MIXTURE_SCALE = 0.1  # the intervals are tightest where a lift of about 10% becomes detectable
_SPLIT_PRIOR_COUNT = 100  # the concentration of the beta mixture around the configured split


class Verdict(StrEnum):
    TOO_LITTLE_DATA = "too_little_data"
    SAMPLE_RATIO_MISMATCH = "sample_ratio_mismatch"
    NO_CLEAR_DIFFERENCE = "no_clear_difference"
    TREATMENT_WINS = "treatment_wins"
    CONTROL_WINS = "control_wins"


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ArmSample:
    """`visitor_counts[i]` visitors each clicked `clicks[i]` of their `impressions[i]` > 0."""

    impressions: np.ndarray
    clicks: np.ndarray
    visitor_counts: np.ndarray

    @property
    def visitor_count(self) -> int:
        return int(self.visitor_counts.sum())

    @property
    def impression_count(self) -> int:
        return int(self.visitor_counts @ self.impressions)

    @property
    def click_count(self) -> int:
        return int(self.visitor_counts @ self.clicks)

    @property
    def is_sufficient(self) -> bool:
        clicking_count = self.visitor_counts[self.clicks > 0].sum()
        return self.visitor_count >= MIN_VISITORS and clicking_count >= MIN_CLICKING_VISITORS

    def estimate_log_rate(self) -> tuple[float, float]:
        """The logarithm of the click rate, and its variance. Requires `is_sufficient`.

        Unlike the delta method, the jackknife does not understate the variance when one visitor
        has a large fraction of the impressions.
        """
        click_count, impression_count = self.click_count, self.impression_count
        changes = np.log1p(-self.clicks / click_count)
        changes -= np.log1p(-self.impressions / impression_count)
        # One more click's variance keeps the result positive if all visitors have the same rate.
        variance = self.visitor_counts @ changes**2 + click_count**-2
        return math.log(click_count / impression_count), float(variance)


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    click_rates: tuple[Estimate | None, Estimate | None]  # of the control and the treatment
    lift: Estimate | None = None  # the treatment's rate / the control's rate - 1


def compare_arms(
    control: ArmSample, treatment: ArmSample, assigned_counts: tuple[int, int], percent: int
) -> Comparison:
    """`assigned_counts` has the visitors who were first seen in the control and the treatment."""
    control_log, treatment_log = (
        arm.estimate_log_rate() if arm.is_sufficient else None for arm in (control, treatment)
    )
    rates = (
        _estimate_rate(*control_log) if control_log else None,
        _estimate_rate(*treatment_log) if treatment_log else None,
    )
    if has_sample_ratio_mismatch(*assigned_counts, percent / 100):
        return Comparison(Verdict.SAMPLE_RATIO_MISMATCH, rates)
    if not (control_log and treatment_log):
        return Comparison(Verdict.TOO_LITTLE_DATA, rates)
    bounds = _compute_bounds(treatment_log[0] - control_log[0], treatment_log[1] + control_log[1])
    lift = Estimate(*map(math.expm1, bounds))
    if lift.low <= 0 <= lift.high:
        return Comparison(Verdict.NO_CLEAR_DIFFERENCE, rates, lift)
    return Comparison(Verdict.TREATMENT_WINS if lift.low > 0 else Verdict.CONTROL_WINS, rates, lift)


def has_sample_ratio_mismatch(control_count: int, treatment_count: int, fraction: float) -> bool:
    """Test whether visitors join the treatment with a probability other than `fraction`.

    The beta-binomial likelihood ratio is a martingale if they do not, so by Ville's inequality it
    ever reaches 1 / SAMPLE_RATIO_ALPHA with at most that probability (Lindon and Malek 2022).
    """
    prior = _SPLIT_PRIOR_COUNT * (1 - fraction), _SPLIT_PRIOR_COUNT * fraction
    mixture = _compute_log_beta(prior[0] + control_count, prior[1] + treatment_count)
    null = control_count * math.log1p(-fraction) + treatment_count * math.log(fraction)
    return mixture - _compute_log_beta(*prior) - null >= -math.log(SAMPLE_RATIO_ALPHA)


def _compute_log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _estimate_rate(log_rate: float, variance: float) -> Estimate:
    return Estimate(*(math.exp(min(bound, 0)) for bound in _compute_bounds(log_rate, variance)))


def _compute_bounds(value: float, variance: float) -> tuple[float, float, float]:
    """`value`, and the lower and upper bounds of its confidence sequence."""
    ratio = variance / _MIXTURE_SCALE**2
    radius = math.sqrt(variance * (1 + ratio) * (math.log1p(1 / ratio) - 2 * math.log(ALPHA)))
    return value, value - radius, value + radius
