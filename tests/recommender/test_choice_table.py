from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from partrec.core.people import NO_PERSON
from partrec.core.signals import NOT_CHOSEN, SEARCH_SCHEMA, Signals
from partrec.recommender.model.choice_table import MAX_ITEMS_PER_KEY, ChoiceTable
from partrec.recommender.model.counting import SEARCHES, count_histories, get_searched_items
from tests.examples import create_histories


def build_search_choices(keys, rows, people, is_chosen, min_people):
    """Visitor i searches for `keys[i]` and opens `rows[i]`."""
    zeros, choices = np.zeros(len(keys), int), np.where(is_chosen, 0, NOT_CHOSEN)
    columns = [np.arange(len(keys)), zeros, keys, zeros, rows, choices]
    searches = pa.table(columns, SEARCH_SCHEMA.names).cast(SEARCH_SCHEMA)
    signals = replace(Signals.create_empty(), searches=searches)
    table = count_histories(create_histories(rows[:, None], signals=signals), people)[SEARCHES]
    items = get_searched_items(table)
    return ChoiceTable.build(
        table.keys - items, items, table["people"], table["choosers"], min_people
    )


@pytest.mark.parametrize("min_people", [2, 3, 5])
def test_scores_equal_plain_counts_of_people(min_people):
    rng = np.random.default_rng(0)
    keys = rng.choice([-(2**62), -100, 7, 2**63 - 1], 300)
    rows, people = rng.integers(12, size=300), rng.integers(NO_PERSON, 9, size=300)
    is_chosen = rng.random(300) < 0.5
    table = build_search_choices(keys, rows, people, is_chosen, min_people)

    def count_people(mask):
        count = len(set(people[mask]) - {NO_PERSON})
        return count if count >= min_people else 0

    for key in [*set(keys.tolist()), 8]:
        masks = [(keys == key) & (rows == row) for row in range(12)]
        scores = [count_people(mask) + 2 * count_people(mask & is_chosen) for mask in masks]
        expected = [(row, score) for row, score in enumerate(scores) if score]
        assert list(zip(*table.get_choices(key), strict=True)) == expected


def test_a_key_retains_its_best_entries():
    rows = np.arange(MAX_ITEMS_PER_KEY + 20)
    table = ChoiceTable.build(0 * rows, rows, 0 * rows + 2, 2 * (rows >= 20), min_people=2)
    assert table.get_choices(0)[0].tolist() == list(range(20, MAX_ITEMS_PER_KEY + 20))
