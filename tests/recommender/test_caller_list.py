"""`candidates`, with a model that has no ranker. test_reranking.py has the other case."""

from collections import Counter

import numpy as np


def predict_ids(recommender, **fields):
    return [component.componentId for component in recommender.predict(fields).components]


def test_history_orders_the_candidates_by_cosine_plus_coviews(synthetic, exact):
    scores = synthetic.compute_expected_scores(7)
    viewed_ids = synthetic.components["componentId"].to_pylist()
    rows = np.flatnonzero(np.isin(synthetic.ids, viewed_ids) & np.isfinite(scores))[:1000]
    components = exact.predict(
        {"history": synthetic.get_history_ids(7), "candidates": synthetic.ids[rows].tolist()}
    ).components
    actual = {component.componentId: component.score for component in components}
    np.testing.assert_allclose([actual[i] for i in synthetic.ids[rows]], scores[rows], atol=1e-4)
    assert list(actual.values()) == sorted(actual.values(), reverse=True)


def test_each_candidate_returns_once_and_unknown_ones_are_listed(synthetic, exact):
    history, others = synthetic.get_history_ids(7), synthetic.ids[-900:].tolist()
    candidates = [*history, *others, history[0], "no such part"]
    prediction = exact.predict({"history": history, "candidates": candidates, "explain": True})
    assert sorted(c.componentId for c in prediction.components) == sorted({*history, *others})
    assert (prediction.unknown, prediction.total) == (["no such part"], len({*history, *others}))
    kinds = {c.componentId: c.why.kind for c in prediction.components}
    assert {item for item, kind in kinds.items() if kind == "viewed_before"} == set(history)


def test_without_a_visitor_popularity_orders_and_ties_keep_the_callers_order(synthetic, exact):
    counts = Counter(item for v in range(300) for item in synthetic.get_history_ids(v))
    candidates = np.random.default_rng(0).permutation(synthetic.ids)[:300].tolist()
    assert predict_ids(exact, candidates=candidates) == sorted(candidates, key=lambda i: -counts[i])


def test_items_with_equal_vectors_keep_the_callers_order(synthetic, exact):
    vectors = exact.bundle.index.unique_vectors
    largest = np.bincount(vectors.item_vector_indices).argmax()
    rows = np.flatnonzero(vectors.item_vector_indices == largest).tolist()
    candidates = [exact.bundle.items.ids.strings[row] for row in rows]
    assert len(candidates) > 2
    for order in (candidates, candidates[::-1]):
        assert predict_ids(exact, history=synthetic.get_history_ids(7), candidates=order) == order


def test_filter_sort_paging_and_facets_apply_to_the_candidates(synthetic, exact):
    items, candidates = synthetic.items_by_id, synthetic.ids[::20].tolist()
    request = {"history": synthetic.get_history_ids(7), "candidates": candidates}
    excluded, *order = (i for i in predict_ids(exact, **request) if items[i]["qualified"])
    request |= {"filter": {"qualified": True}, "exclude": [excluded], "offset": 3, "k": 20}
    assert predict_ids(exact, **request) == order[3:23]
    assert predict_ids(exact, **request, sort="maker") == (
        sorted(order, key=lambda item: items[item]["maker"].casefold())[3:23]
    )
    prediction = exact.predict(request | {"facets": ["maker"]})
    assert prediction.total == len(order)
    assert {facet.value: facet.count for facet in prediction.facets["maker"]} == Counter(
        items[item]["maker"] for item in order
    )
