"""Counts histories into tables that are sums over people.

The tables of disjoint sets of people add up, so a change to some people's histories is applied by
subtracting their previous tables and adding their new ones. Of each visitor, only the latest
MAX_VIEWS_PER_VISITOR interactions count, except in DAYS.
"""

from collections.abc import Mapping

import numpy as np

from ...core.arrays import factorize_keys, mark_run_ends, mark_run_starts
from ...core.examples import UNQUALIFIED, Histories
from ...core.hashing import mix_bits
from ...core.latest_day import DAY_MICROSECONDS
from ...core.people import encode_integers
from ...core.signals import NOT_CHOSEN
from ...core.sum_table import SumTable, join_keys
from .coviews import COUNT_SCALE, WINDOW_SIZE, compute_recent_mask, list_visitors
from .user_histories import MAX_STORED_VIEWS

Tables = dict[str, SumTable]

# The tables, and the high and low halves of their keys:
ITEMS = "items"  # item
PERIODS = "periods"  # item, and the day of a visitor's first view of it
DAYS = "days"  # day
PAIRS = "pairs"  # the lower item, the higher item
COMPARISONS = "comparisons"  # an item, and another that was compared with it
SEARCHES = "searches"  # the sum of the query's hash and the item; see `get_searched_items`

# An item is paired with this many on each side of it, so a long comparison takes linear time.
COMPARISON_WINDOW = 15
LOG_LENGTH_SCALE = 8  # the fixed-point scale of the column `log_lengths`


def count_histories(histories: Histories, people: np.ndarray) -> Tables:
    """`people` has each visitor's person: an int64 id, or NO_PERSON.

    `histories` must have all the visitors of each person, or none.
    """
    recent = histories.select_interactions(compute_recent_mask(histories.offsets))
    visitors, items = list_visitors(recent.offsets), recent.item_indices
    max_weights, is_first = compute_max_weights(visitors, items, recent.get_weights())
    first_weights = max_weights * is_first
    codes = encode_integers(people)
    has_other_visitors = (np.bincount(codes) > 1)[codes]
    views = people[visitors], has_other_visitors[visitors]
    return {
        ITEMS: _count_items(recent, visitors, first_weights, *views),
        PERIODS: _count_periods(items[is_first], recent.times[is_first]),
        DAYS: _count_days(histories),
        PAIRS: _count_pairs(*(a[is_first] for a in (visitors, items, first_weights, *views))),
        COMPARISONS: _count_comparisons(histories, people),
        SEARCHES: _count_searches(histories, people),
    }


def subtract_tables(minuend: Mapping[str, SumTable], subtrahend: Mapping[str, SumTable]) -> Tables:
    return {name: table + -subtrahend[name] for name, table in minuend.items()}


def compute_max_weights(
    visitors: np.ndarray, items: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each view, its visitor's highest weight for its item, and whether it is the first view.

    Only a first view is counted, and an order often comes with a later one.
    """
    keys = join_keys(visitors, items)
    order = keys.argsort(kind="stable")
    starts = np.flatnonzero(mark_run_starts(keys[order]))
    max_weights, is_first = np.empty(len(keys), np.int32), np.zeros(len(keys), bool)
    run_lengths = np.diff(starts, append=len(keys))
    max_weights[order] = np.maximum.reduceat(weights[order], starts).repeat(run_lengths)
    is_first[order[starts]] = True
    return max_weights, is_first


def _count_pairs(
    visitors: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    people: np.ndarray,
    has_other_visitors: np.ndarray,
) -> SumTable:
    """Each argument has an entry for each first view. `forward` is from the lower item."""
    gaps = range(1, WINDOW_SIZE + 1)
    starts_by_gap = [np.flatnonzero(visitors[:-gap] == visitors[gap:]) for gap in gaps]
    pair_gaps = np.repeat(gaps, list(map(len, starts_by_gap)))
    starts = np.concatenate(starts_by_gap)
    ends = starts + pair_gaps
    gap_weights = np.array([0, *(round(COUNT_SCALE * gap**-0.5) for gap in gaps)], np.int32)
    pair_weights = np.maximum(weights[starts], weights[ends]) * gap_weights[pair_gaps]
    first, second = items[starts], items[ends]
    keys = join_keys(np.minimum(first, second), np.maximum(first, second))
    forward = pair_weights * (first < second)
    is_counted = _mark_once_per_person(keys, people[starts], may_repeat=has_other_visitors[starts])
    return SumTable.aggregate(
        keys, {"forward": forward, "backward": pair_weights - forward, "people": is_counted}
    )


def get_searched_items(searches: SumTable) -> np.ndarray:
    """The item of each row of SEARCHES. Every row must have people."""
    return searches["item_sums"] // searches["people"]


def _count_items(
    recent: Histories,
    visitors: np.ndarray,
    first_weights: np.ndarray,
    people: np.ndarray,
    has_other_visitors: np.ndarray,
) -> SumTable:
    keys, is_first = join_keys(recent.item_indices), first_weights > 0
    is_trained = ~recent.mark_splits(UNQUALIFIED)
    trained_people = _mark_once_per_person(keys, people, is_first & is_trained, has_other_visitors)
    log_lengths = LOG_LENGTH_SCALE * np.log(np.bincount(visitors, is_first).take(visitors))
    columns = {
        "views": np.ones(len(keys), np.int32),
        "visitors": is_first.astype(np.int32),
        "visitor_weights": first_weights,
        "people": _mark_once_per_person(keys, people, is_first, has_other_visitors),
        "repeats": recent.repeat_counts.astype(np.int32),
        "entries": mark_run_starts(visitors).astype(np.int32),
        "log_lengths": np.rint(log_lengths).astype(np.int32) * is_first,  # in distinct items
        # Entries cancel exits, so that an item of one-view visits has none.
        "net_exits": mark_run_ends(visitors).astype(np.int32) - mark_run_starts(visitors),
        "trained_views": is_trained.astype(np.int32),
        "trained_people": trained_people,
        "person_sums": people * trained_people,  # the person, if there is only one
    }
    return SumTable.aggregate(keys, columns)


def _count_periods(items: np.ndarray, times: np.ndarray) -> SumTable:
    days = (times // DAY_MICROSECONDS).clip(0)
    columns = {"visitors": np.ones(len(items), np.int32), "seconds": times // 10**6}
    return SumTable.aggregate(join_keys(items, days), columns)


def _count_days(histories: Histories) -> SumTable:
    """A visitor's weight is that of their highest event type, on the day of their first view."""
    days = histories.times // DAY_MICROSECONDS
    starts = histories.offsets[:-1][np.diff(histories.offsets) > 0]
    visitor_weights = np.zeros(len(days), np.int64)
    visitor_weights[starts] = np.maximum.reduceat(histories.get_weights(), starts)
    columns = {
        "views": np.ones(len(days), np.int64),
        "unqualified_views": histories.mark_splits(UNQUALIFIED).astype(np.int64),
        "visitor_weights": visitor_weights,
    }
    return SumTable.aggregate(join_keys(days), columns)


def _count_comparisons(histories: Histories, people: np.ndarray) -> SumTable:
    table = histories.signals.comparisons
    comparisons, items, visitors, choices = (
        table[f"{name}_index"].to_numpy()
        for name in ("comparison", "component", "visitor", "choice_split")
    )
    rows = np.flatnonzero(mark_run_starts(comparisons, items))
    comparisons, firsts, seconds = comparisons[rows], [], []
    for gap in range(1, COMPARISON_WINDOW + 1):
        starts = np.flatnonzero(comparisons[:-gap] == comparisons[gap:])
        firsts.append(rows[starts])
        seconds.append(rows[starts + gap])
    sources, targets = np.concatenate(firsts + seconds), np.concatenate(seconds + firsts)
    is_distinct = items[sources] != items[targets]
    sources, targets = sources[is_distinct], targets[is_distinct]
    keys = join_keys(items[sources], items[targets])
    return SumTable.aggregate(
        keys, _mark_choices(keys, people[visitors[targets]], choices[targets])
    )


def _count_searches(histories: Histories, people: np.ndarray) -> SumTable:
    table = histories.signals.searches
    # Erasure subtracts a stored history, so that must contain the item of every counted search.
    ages = np.diff(histories.offsets)[table["visitor_index"]] - table["position"].to_numpy()
    hashes, items, visitors, choices = (
        table[name].to_numpy()[(ages > 0) & (ages <= MAX_STORED_VIEWS)]
        for name in ("query_hash", "component_index", "visitor_index", "choice_split_index")
    )
    keys = hashes + items
    columns = _mark_choices(keys, people[visitors], choices)
    item_sums = items.astype(np.int64) * columns["people"]
    return SumTable.aggregate(keys, columns | {"item_sums": item_sums})


def _mark_choices(
    keys: np.ndarray, people: np.ndarray, choice_splits: np.ndarray
) -> dict[str, np.ndarray]:
    return {
        "people": _mark_once_per_person(keys, people),
        "choosers": _mark_once_per_person(keys, people, choice_splits != NOT_CHOSEN),
    }


def _mark_once_per_person(
    keys: np.ndarray,
    people: np.ndarray,
    mask: np.ndarray | bool = True,
    may_repeat: np.ndarray | bool = True,
) -> np.ndarray:
    """int32: 1 in one of the rows in `mask` for each key and person, and 0 in the others.

    Rows outside `may_repeat` are known to be the only ones with their key and person.
    """
    is_counted = mask & (people >= 0)
    rows = np.flatnonzero(is_counted & may_repeat)
    _, indices = factorize_keys(mix_bits(keys[rows].view(np.uint64)) + people[rows].view(np.uint64))
    is_counted[rows] = False
    is_counted[rows[indices]] = True
    return is_counted.astype(np.int32)
