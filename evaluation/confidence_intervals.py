"""Cluster-robust confidence intervals. A visitor's examples are correlated, and form one cluster.

`values` and `visitor_indices` have one entry per example.
"""

import math

import numpy as np
from scipy.special import stdtrit

from .results import Estimate

# With fewer clusters, the variance estimate is too unreliable to reject a model.
MIN_VISITORS = 20
_REPORTED_QUANTILE = 0.975  # two-sided 95%


def estimate_proportion(values: np.ndarray, visitor_indices: np.ndarray) -> Estimate:
    """The mean of `values` in [0, 1], with a 95% Wilson interval.

    The effective sample size is the number of Bernoulli trials with the same standard error.
    Unlike a Wald interval, this stays within [0, 1] and has a positive width at a mean of 0.
    """
    mean, standard_error, cluster_count = _compute_mean_and_error(values, visitor_indices)
    if cluster_count < 2:
        return Estimate(mean, 0.0, 1.0)
    effective_size = (
        mean * (1 - mean) / standard_error**2 if standard_error > 1e-12 else cluster_count
    )
    shrinkage = float(stdtrit(cluster_count - 1, _REPORTED_QUANTILE)) ** 2 / effective_size
    centre = mean + shrinkage / 2
    half_width = math.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4)
    low, high = ((centre + sign * half_width) / (1 + shrinkage) for sign in (-1, 1))
    return _clip_estimate(mean, low, high)


def estimate_difference(
    values: np.ndarray, visitor_indices: np.ndarray, confidence: float
) -> Estimate | None:
    """The mean of the paired differences in `values`, with one-sided bounds at `confidence`.

    Returns None for fewer than MIN_VISITORS visitors.
    """
    mean, standard_error, cluster_count = _compute_mean_and_error(values, visitor_indices)
    if cluster_count < MIN_VISITORS:
        return None
    half_width = float(stdtrit(cluster_count - 1, confidence)) * standard_error
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_coverage(
    recommended_ids: list[list[str]], visitor_indices: np.ndarray, item_count: int
) -> Estimate:
    """Distinct `recommended_ids` / `item_count`, with a 95% jackknife interval over visitors."""
    clusters = np.unique(visitor_indices, return_inverse=True)[1]
    cluster_count = int(clusters.max()) + 1
    multiple_clusters = cluster_count  # a sentinel that is no cluster's index
    cluster_by_item: dict[str, int] = {}
    for cluster, item_ids in zip(clusters.tolist(), recommended_ids, strict=True):
        for item_id in item_ids:
            if cluster_by_item.setdefault(item_id, cluster) != cluster:
                cluster_by_item[item_id] = multiple_clusters
    coverage = len(cluster_by_item) / item_count
    if cluster_count < 2:
        return Estimate(coverage, 0.0, 1.0)
    # Leaving a cluster out removes the items that were recommended only to it.
    exclusive_counts = np.bincount(list(cluster_by_item.values()), minlength=cluster_count)
    variance = (cluster_count - 1) * exclusive_counts[:cluster_count].var()
    standard_error = math.sqrt(variance) / item_count
    half_width = float(stdtrit(cluster_count - 1, _REPORTED_QUANTILE)) * standard_error
    return _clip_estimate(coverage, coverage - half_width, coverage + half_width)


def _compute_mean_and_error(
    values: np.ndarray, visitor_indices: np.ndarray
) -> tuple[float, float, int]:
    """Returns the mean, its cluster-robust standard error, and the number of clusters."""
    mean = float(values.mean())
    residuals = np.bincount(np.unique(visitor_indices, return_inverse=True)[1], values - mean)
    cluster_count = len(residuals)
    variance = (residuals**2).sum() * cluster_count / max(cluster_count - 1, 1)
    return mean, math.sqrt(variance) / len(values), cluster_count


def _clip_estimate(value: float, low: float, high: float) -> Estimate:
    return Estimate(value, max(0.0, min(low, value)), min(1.0, max(high, value)))
