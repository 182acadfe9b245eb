"""Distinct event ids for identical records whose timestamps are too coarse to differ."""

import numpy as np

from ...core.hashing import mix_bits


class OccurrenceCounter:
    """Counts the digests of one file across batches, in 8 bytes for each record."""

    def __init__(self) -> None:
        self._sorted_runs: list[np.ndarray] = []

    def count_previous(self, digests: np.ndarray) -> np.ndarray:
        """For each digest, the number of equal ones before it, in this or previous calls."""
        order = np.argsort(digests, kind="stable")
        run = digests[order]
        sorted_counts = np.arange(len(run)) - np.searchsorted(run, run)
        for previous in self._sorted_runs:
            sorted_counts += np.searchsorted(previous, run, "right")
            sorted_counts -= np.searchsorted(previous, run, "left")
        # Merging runs of similar length keeps their number logarithmic.
        while self._sorted_runs and len(self._sorted_runs[-1]) <= 2 * len(run):
            run = np.sort(np.concatenate([self._sorted_runs.pop(), run]), kind="stable")
        self._sorted_runs.append(run)
        counts = np.empty_like(sorted_counts)
        counts[order] = sorted_counts
        return counts


def add_occurrence(digests: np.ndarray, previous_counts: np.ndarray) -> np.ndarray:
    """The first occurrence keeps its digest, because mix_bits(0) is 0. Stored ids depend on it."""
    return digests + mix_bits(previous_counts.astype(np.uint64))
