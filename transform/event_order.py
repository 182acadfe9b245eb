"""The order of a visitor's events."""

import numpy as np

from ..core.arrays import mark_run_starts
from .encoded_ids import NULL_CODE

LINE_BITS = 40  # of a log position; the higher bits are the rank of the log


def argsort_events(
    visitors: np.ndarray, times: np.ndarray, log_positions: np.ndarray, item_pairs: np.ndarray
) -> np.ndarray:
    """Order events by visitor, time and log position. Only equal events keep their stored order.

    A tie group is the events of one visitor at one time. It is in one span, so `log_positions`
    and the codes in `item_pairs` need only be comparable within a span.
    """
    time_order = np.argsort(times)
    keys = visitors[time_order].astype(np.int64) << 32 | np.arange(len(times))
    keys.sort()
    order = time_order[keys & 0xFFFFFFFF]
    starts_group = mark_run_starts(keys >> 32, times[order])
    tied_indices = np.flatnonzero(~(starts_group & np.roll(starts_group, -1)))
    groups = np.cumsum(starts_group[tied_indices])
    tied_events = order[tied_indices]
    tied_positions = log_positions[tied_events]
    group_logs = np.sort((groups << 32 | tied_positions >> LINE_BITS)[tied_positions != NULL_CODE])
    has_line_order = np.isin(groups, group_logs[~mark_run_starts(group_logs)] >> 32)

    # Where no two events of a group are in the same log, an event follows the one whose related
    # item is its original item.
    original, related = item_pairs[tied_events].astype(np.int64).T
    starts, ends = (groups << 32 | items + 1 for items in (original, related))
    follows = ~has_line_order & (original != NULL_CODE) & np.isin(starts, ends[~has_line_order])
    tie_order = np.lexsort((tied_events, related, original, tied_positions, follows, groups))
    order[tied_indices] = tied_events[tie_order]
    return order
