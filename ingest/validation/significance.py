"""Significance tests that distinguish a change in the data from sampling noise."""

from math import log, sqrt

_SIGNIFICANCE_LEVEL = 1e-4
# The design effect: the events of one visit have correlated locations, devices and parts.
_EVENTS_PER_VISIT = 5


def is_significantly_below(count: int, total: int, fraction: float) -> bool:
    """Whether `count / total` is below `fraction` at _SIGNIFICANCE_LEVEL, by the Chernoff bound."""
    if count >= fraction * total:
        return False
    if fraction >= 1:
        return True
    observed = count / total
    divergence = (1 - observed) * log((1 - observed) / (1 - fraction))
    if observed:
        divergence += observed * log(observed / fraction)
    return total * divergence > -log(_SIGNIFICANCE_LEVEL)


def compute_sampling_margin(first_size: int, second_size: int) -> float:
    """Return 3 standard errors of the difference of two samples' proportions, at p = 0.5."""
    return 3 * sqrt(0.25 * _EVENTS_PER_VISIT * (1 / first_size + 1 / second_size))
