"""The order of equal matches, with a model."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from partrec.catalogue.query_hashing import QueryHasher
from partrec.recommender import search_order
from partrec.recommender.model.choice_table import ChoiceTable, SearchChoices
from partrec.serving import Recommender
from tests.recommender.synthetic_catalogue import KEY


def list_ids(recommender, **fields):
    return [part.componentId for part in recommender.predict({"k": 3000, **fields}).components]


@pytest.fixture(params=[2048, 8])
def _either_path(request, monkeypatch):
    """With the lower limit, most tiers count as too large to rank in full."""
    monkeypatch.setattr(search_order, "_MAX_RANKED_COUNT", request.param)
    monkeypatch.setattr(search_order, "_HEAD_SIZE", min(request.param * 4, 512))


@pytest.mark.usefixtures("_either_path")
def test_popularity_orders_equal_matches(exact, synthetic):
    visitor_counts = Counter(
        part_id for visitor in range(300) for part_id in synthetic.get_history_ids(visitor)
    )
    prediction = exact.predict({"query": "capacitor", "k": 3000})
    keys = [(part.score, visitor_counts[part.componentId]) for part in prediction.components]
    assert keys == sorted(keys, reverse=True)
    assert keys[0][1] > 1
    assert keys[-1][1] == 0


def test_history_orders_equal_matches_and_excludes_nothing(exact, synthetic):
    history = synthetic.get_history_ids(5)
    family = synthetic.items_by_id[history[-1]]["family"]
    fields = {"query": "", "filter": {"family": family}}
    actual = list_ids(exact, **fields, history=history)
    assert sorted(actual) == sorted(list_ids(exact, **fields))
    assert history[-1] in actual
    scores = dict(zip(synthetic.ids, synthetic.compute_expected_scores(5), strict=True))
    unviewed = [scores[part_id] for part_id in actual[:100] if part_id not in history]
    assert np.all(np.diff(unviewed) < 1e-3)


def test_history_never_outranks_a_stronger_match(exact, synthetic):
    history = synthetic.get_history_ids(5)
    text = synthetic.items_by_id[history[-1]]["componentNumber"][:3] + " 0603"
    for query in (text, "resistor", "5V"):
        plain = exact.predict({"query": query, "k": 3000}).components
        personal = exact.predict({"query": query, "k": 3000, "history": history}).components
        assert [part.score for part in personal] == [part.score for part in plain]
        assert {(x.componentId, x.score) for x in personal} == {
            (x.componentId, x.score) for x in plain
        }


def test_earlier_choices_precede_popularity(exact, tmp_path):
    popular = list_ids(exact, query="ceramic capacitor")
    chosen_rows = [exact.catalogue.find_rows(part_id)[0] for part_id in popular[-2:]]
    rows = np.int32(chosen_rows)
    keys = np.full(2, QueryHasher(KEY).hash_query("ceramic capacitor"))
    ChoiceTable.build(keys, rows, np.int32([2, 3]), np.int32([0, 0]), 2).save(tmp_path)
    bundle = replace(exact.bundle, search_choices=SearchChoices(tmp_path, KEY))
    recommender = Recommender(exact.catalogue, bundle, KEY)
    assert list_ids(recommender, query="Ceramic Capacitor") == [*popular[:-3:-1], *popular[:-2]]
    parts = recommender.predict({"query": "ceramic capacitor", "explain": True, "k": 3}).components
    assert [x.why.kind for x in parts] == ["chosen_after_search"] * 2 + ["text_match"]


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize("fields", [{}, {"sort": "-qualified"}, {"max_per": {"maker": 9}}])
def test_pages_neither_repeat_nor_skip(recommender, synthetic, has_history, fields):
    history = synthetic.get_history_ids(7) if has_history else []
    fields = {"query": "capacitor", "history": history, **fields}
    expected = list_ids(recommender, **fields)
    offsets = range(0, len(expected) + 37, 37)
    pages = [list_ids(recommender, **fields, offset=offset, k=37) for offset in offsets]
    assert [part_id for page in pages for part_id in page] == expected
    assert len(set(expected)) == len(expected) > 74
