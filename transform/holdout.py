"""Which interactions, and from what time which other events, are held out for the gate."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import mark_run_starts
from ..core.examples import EVAL, Histories
from ..core.tabular import preprocessing
from .settings import TransformSettings

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Holdout:
    """The split by time applies to any histories that include the latest `count` + 1 interactions.

    The other splits apply to all the histories together.
    """

    settings: TransformSettings
    count: int = 0  # the interactions that the split by time holds out

    @classmethod
    def create(cls, settings: TransformSettings, interaction_count: int) -> "Holdout":
        count = int(interaction_count * settings.test_percent / 100)
        return cls(settings, min(count, settings.max_test_rows))

    @classmethod
    def create_empty(cls, min_rows: int) -> "Holdout":
        return cls(TransformSettings(min_rows=min_rows))

    @property
    def is_by_time(self) -> bool:
        return self.settings.split == "time"

    def count_eval_rows(
        self, offsets: np.ndarray, times: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        """For each history in `offsets`, how many of its last interactions go to the eval split."""
        visitor_count = len(offsets) - 1
        if self.is_by_time:
            rows = _find_latest(times, positions, self.count)
            return np.bincount(offsets.searchsorted(rows, "right") - 1, minlength=visitor_count)
        if self.settings.split == "percent":
            return preprocessing.allocate_test_rows(np.diff(offsets), self.settings.test_percent)
        return np.full(visitor_count, self.settings.test_rows)

    def find_start_times(self, histories: Histories) -> np.ndarray:
        """int64 [visitors]: the time from which a visitor's events are held out."""
        times = np.full(len(histories.offsets) - 1, _NEVER)
        eval_indices = np.flatnonzero(histories.mark_splits(EVAL))
        visitors = histories.offsets.searchsorted(eval_indices, "right") - 1
        is_first = mark_run_starts(visitors)
        times[visitors[is_first]] = histories.times[eval_indices[is_first]]
        return np.full_like(times, times.min(initial=_NEVER)) if self.is_by_time else times


def _find_latest(times: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows. Rows with equal time and position are not separated."""
    if not count:
        return np.empty(0, np.int64)
    cutoff_time = np.partition(times, -count - 1)[-count - 1]
    is_later, is_at_cutoff = times > cutoff_time, times == cutoff_time
    cutoff_position = np.sort(positions[is_at_cutoff])[np.count_nonzero(is_later) - count - 1]
    return np.flatnonzero(is_later | (is_at_cutoff & (positions > cutoff_position)))
