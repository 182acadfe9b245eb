from collections import defaultdict

import numpy as np
import pytest

from partrec.core.event_types import EventType
from partrec.recommender.model import coview_selection
from partrec.recommender.model.counts import Counts
from partrec.recommender.model.coviews import (
    BACKWARD_WEIGHT,
    MAX_NEIGHBOURS,
    RECENCY_WEIGHTS,
    WINDOW_SIZE,
    CoViews,
)
from tests.examples import create_histories

GAP_2_WEIGHT = 91 / 128  # 2 ** -0.5, rounded


def build_coviews(histories, item_count, times=None, people=None, min_people=1, **fields):
    people = np.int64(people or range(len(histories)))
    counts = Counts.from_histories(create_histories(histories, times, **fields), people, item_count)
    return coview_selection.build_coviews(counts, min_people)


def get_similarities(coviews, item):
    return dict(zip(*(array.tolist() for array in coviews.get_neighbours(item)), strict=True))


def test_similarities_match_the_formula(tmp_path):
    build_coviews([[0, 1, 2], [0, 1], [3]], 5).save(tmp_path)
    coviews = CoViews.load(tmp_path)
    assert get_similarities(coviews, 0) == pytest.approx(
        {1: 2 / 3**0.85, 2: GAP_2_WEIGHT / 3**0.5 / 2**0.35}
    )
    assert get_similarities(coviews, 1) == pytest.approx(
        {0: BACKWARD_WEIGHT * 2 / 3**0.85, 2: 1 / 3**0.5 / 2**0.35}
    )
    assert get_similarities(coviews, 3) == get_similarities(coviews, 4) == {}


def test_recently_viewed_item_has_a_higher_similarity():
    # Five half-lives apart, the two visits weigh 2/33 and 64/33.
    similarities = get_similarities(
        build_coviews([[0, 1], [0, 2]], 3, times=[0, 0, 10**12, 10**12]), 0
    )
    assert similarities[2] / similarities[1] == pytest.approx(((64 / 33 + 3) / (2 / 33 + 3)) ** 0.5)


def test_history_score_is_the_recency_weighted_sum():
    coviews = build_coviews([[0, 2], [1, 2], [1, 3]], 4)
    latest_weight, previous_weight = RECENCY_WEIGHTS[:2]
    items, scores = coviews.score_history(np.array([0, 1]))
    assert items.tolist() == [2, 3]
    expected = [
        (latest_weight / 3**0.5 + previous_weight / 2**0.5) / 3**0.35,
        latest_weight / 3**0.5 / 2**0.35,
    ]
    assert scores == pytest.approx(expected)
    assert coviews.score_history(np.array([], int))[0].size == 0


def test_only_the_top_neighbours_are_retained_in_descending_order():
    histories = [[0, item] for item in range(1, 80) for _ in range(item)]
    assert build_coviews(histories, 80).get_neighbours(0)[0].tolist() == list(
        range(79, 79 - MAX_NEIGHBOURS, -1)
    )


def test_repeated_pair_counts_once_per_visitor():
    assert get_similarities(build_coviews([[0, 1] * 50_000], 2), 0) == get_similarities(
        build_coviews([[0, 1]], 2), 0
    )


@pytest.mark.parametrize("min_people", [2, 3, 100])
def test_minimum_retains_exactly_the_pairs_with_enough_distinct_people(min_people):
    rng = np.random.default_rng(0)
    histories = [rng.integers(40, size=rng.integers(1, 12)).tolist() for _ in range(90)]
    people = (7 * rng.integers(-1, 12, len(histories))).clip(-1).tolist()
    pair_people = defaultdict(set)
    for person, history in zip(people, histories, strict=True):
        items = list(dict.fromkeys(history)) if person >= 0 else []
        for index, item in enumerate(items):
            for other in items[index + 1 : index + 1 + WINDOW_SIZE]:
                pair_people[item, other].add(person)
                pair_people[other, item].add(person)
    expected = {pair: len(p) for pair, p in pair_people.items() if len(p) >= min_people}

    coviews = build_coviews(histories, 40, people=people, min_people=min_people)
    pairs = list(
        zip(coviews.get_sources().tolist(), coviews.neighbour_indices.tolist(), strict=True)
    )
    assert dict(zip(pairs, coviews.pair_people.tolist(), strict=True)) == expected
    unfiltered = build_coviews(histories, 40)
    assert coviews.similarities.tolist() == [get_similarities(unfiltered, a)[b] for a, b in pairs]


def test_future_timestamp_does_not_change_the_trend_of_other_items():
    histories, times = [[0, 1]] * 50 + [[0, 2]] * 50, np.arange(200) * 60 * 10**6
    expected = get_similarities(build_coviews(histories, 4, times.tolist()), 0)
    actual = get_similarities(
        build_coviews([*histories, [3]], 4, [*times.tolist(), 50 * 3600 * 10**6]), 0
    )
    assert actual == pytest.approx(expected, rel=0.02)


def test_pair_counts_are_directed_and_weighted_by_downloads_and_orders():
    # The first visitor orders item 1 on returning to it.
    types = np.int8([0, 0, 0, EventType.ORDER, 0, 0])
    coviews = build_coviews([[0, 1, 2, 1], [1, 0]], 3, event_types=types)
    assert coviews.get_neighbours(0)[0].tolist() == [1, 2]
    np.testing.assert_allclose(coviews.directed_counts[:2], [[4, 1], [GAP_2_WEIGHT, 0]])
