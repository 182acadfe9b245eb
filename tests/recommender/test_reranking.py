"""The second stage in the request path, with random ranker weights."""

from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from partrec.recommender import reranking
from partrec.recommender.api import Instance
from partrec.recommender.bundle.erasure import copy_bundle_without_users
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.bundle.reindexing import reindex_live_model
from partrec.recommender.model.ranker import TEMPERATURE, RankerWeights
from partrec.recommender.model.ranker_features import (
    CANDIDATE_COUNT,
    FEATURE_NAMES,
    STATISTIC_NAMES,
    compute_features,
)
from partrec.recommender.query import build_query
from partrec.serving import Recommender
from partrec.trainer.dataset import Dataset
from partrec.trainer.interactions import Interactions
from partrec.trainer.ranker_examples import FirstStage
from tests.examples import create_histories, create_visitors
from tests.recommender.catalogue_versions import push_catalogue
from tests.recommender.synthetic_catalogue import KEY, USERS, SyntheticCatalogue

ITEM_COUNT = 600


@pytest.fixture(scope="module")
def site():
    site = SyntheticCatalogue.generate(ITEM_COUNT, visitor_count=200)
    rng, feature_count = np.random.default_rng(0), len(FEATURE_NAMES)
    shapes = [
        (len(site.components) + 1, len(STATISTIC_NAMES)),
        *[feature_count] * 2,
        (feature_count, 8),
        *[8] * 2,
        feature_count,
    ]
    ranker = RankerWeights(*(rng.standard_normal(shape, np.float32) / 3 for shape in shapes))
    return replace(site, weights=site.weights.with_ranker(ranker))


@pytest.fixture(scope="module")
def bundle_directory(site, tmp_path_factory):
    return site.build_bundle(tmp_path_factory.mktemp("reranking"))


@pytest.fixture(scope="module")
def reranker(bundle_directory):
    return Recommender.load(bundle_directory, KEY)


def predict_ids(recommender, **fields):
    return [component.componentId for component in recommender.predict(fields).components]


def capture_features(monkeypatch, recommender, history):
    """The server's features for `history`, by candidate id."""
    captured = {}

    def record_features(*arguments):
        features = compute_features(*arguments)
        ids = (recommender.bundle.items.ids.strings[row] for row in arguments[-1].rows.tolist())
        captured.update(zip(ids, features, strict=True))
        return features

    monkeypatch.setattr(reranking, "compute_features", record_features)
    recommender.predict({"history": history})
    return captured


def test_ranker_reorders_only_the_best_items_of_the_first_stage(site, reranker):
    history = site.get_history_ids(7)
    scores = site.compute_expected_scores(7)
    first_stage_ids = site.ids[np.argsort(-scores, kind="stable")[: -len(history)]].tolist()
    components = reranker.predict({"history": history, "k": 1000}).components
    ids, count = [component.componentId for component in components], CANDIDATE_COUNT - len(history)
    assert ids[:count] != first_stage_ids[:count]
    assert set(ids[:count]) == set(first_stage_ids[:count])
    assert sorted(ids) == sorted(first_stage_ids)
    score_by_id = dict(zip(site.ids, scores, strict=True))
    assert (np.diff([score_by_id[item] for item in ids[count:]]) < 1e-6).all()
    assert (np.diff([component.score for component in components]) <= 0).all()


@pytest.mark.parametrize("include_viewed", [False, True])
@pytest.mark.parametrize("visitor", [3, 7, 50])
def test_every_response_is_a_subsequence_of_one_order(site, reranker, visitor, include_viewed):
    history, items = site.get_history_ids(visitor), site.items_by_id
    order = predict_ids(reranker, history=history, include_viewed=True, k=1000)
    assert len(set(order)) == ITEM_COUNT
    order = [item for item in order if include_viewed or item not in history]

    def predict(**fields):
        return predict_ids(reranker, history=history, include_viewed=include_viewed, **fields)

    assert [item for start in range(0, 175, 35) for item in predict(offset=start, k=35)] == (
        order[:175]
    )
    assert predict(exclude=order[:100:2], k=80) == (order[1:100:2] + order[100:])[:80]
    qualified = [item for item in order if items[item]["qualified"]]
    assert predict(filter={"qualified": True}, k=90) == qualified[:90]
    maker_counts, diverse = Counter(), []
    for item in order:
        maker_counts[maker := items[item]["maker"]] += 1
        if maker_counts[maker] <= 2:
            diverse.append(item)
    assert predict(max_per={"maker": 2}, k=20) == diverse[:20]


def test_candidates_follow_the_order_of_recommendations(site, reranker):
    history = site.get_history_ids(7)
    order = predict_ids(reranker, history=history, include_viewed=True, k=1000)
    selected = {
        *history,
        *(item for item in order[::5] if item in site.weights.component_ids.to_pylist()),
    }
    assert predict_ids(reranker, history=history, candidates=sorted(selected)) == [
        item for item in order if item in selected
    ]


def test_unviewed_items_share_the_probability_of_the_logged_items_without_an_embedding(
    site, reranker
):
    bundle, embedded_ids = reranker.bundle, set(site.components["componentId"].to_pylist())
    other_count = ITEM_COUNT - len(embedded_ids)

    def predict_scores(logged_count):
        provenance = msgspec.structs.replace(
            bundle.weights.provenance, logged_item_count=len(embedded_ids) + logged_count
        )
        changed = replace(bundle, weights=replace(bundle.weights, provenance=provenance))
        instance = Instance(history=site.get_history_ids(7))
        reranked = reranking.rerank_items(build_query(bundle.catalogue, changed, instance, None))
        return dict(zip(bundle.items.ids.strings.take(reranked.rows), reranked.scores, strict=True))

    all_logged, few_logged = predict_scores(other_count), predict_scores(5)
    assert all_logged.keys() - embedded_ids
    for item, score in all_logged.items():
        ratio = np.exp((few_logged[item] - score) / TEMPERATURE)
        assert ratio == pytest.approx(1 if item in embedded_ids else 5 / other_count, rel=1e-3)


def test_extrapolation_does_not_lift_unviewed_items_above_the_others(site, reranker):
    weights, feature_count = reranker.bundle.weights, len(FEATURE_NAMES)
    statistics = np.ones_like(weights.ranker.item_statistics)
    statistics[0] = 0
    ranker = weights.ranker._replace(
        item_statistics=statistics,
        feature_scales=np.ones(feature_count, np.float32),
        output_kernel=weights.ranker.output_kernel * 0,
        linear_kernel=-100
        * np.eye(feature_count, dtype=np.float32)[FEATURE_NAMES.index("visitors")],
    )
    bundle = replace(reranker.bundle, weights=weights.with_ranker(ranker))
    query = build_query(bundle.catalogue, bundle, Instance(history=site.get_history_ids(7)), None)
    id_indices, _ = bundle.get_embedding_indices(reranking.rerank_items(query).rows)
    assert id_indices[:10].all()
    assert not id_indices.all()


def test_features_describe_the_history_and_its_coviews(site, reranker, monkeypatch):
    first, second = site.get_history_ids(7)[:2]
    features = capture_features(monkeypatch, reranker, [first, second, second])
    last, earlier = (dict(zip(FEATURE_NAMES, features[i], strict=True)) for i in (second, first))
    first_index, second_index = site.histories[7][:2]
    forward_count = sum(
        gap**-0.5
        for history in site.histories
        if {first_index, second_index} <= set(history)
        and (gap := history.index(second_index) - history.index(first_index)) > 0
    )
    assert last["forward_count.max"] == pytest.approx(np.log1p(forward_count))
    assert earlier["backward_count.last"] == pytest.approx(np.log1p(forward_count))
    assert (last["same_item.last"], earlier["same_item.last"]) == (1, 0)
    assert (last["is_second_last"], earlier["is_second_last"]) == (0, 1)
    assert (last["view_count"], earlier["view_count"]) == pytest.approx((2**0.5, 1))
    assert (last["ends_in_repeat"], last["repeat_fraction"]) == pytest.approx((1, 1 / 3))
    for item, values in features.items():
        is_same = site.items_by_id[item]["maker"] == site.items_by_id[second]["maker"]
        assert values[FEATURE_NAMES.index("same_maker.last")] == is_same


def test_trainer_and_server_compute_the_same_features(site, tmp_path, monkeypatch):
    site = replace(site, catalogue=site.components)
    recommender = Recommender.load(site.build_bundle(tmp_path).with_name("candidate"), KEY)
    sequences = [site.histories[0][:3], *site.histories[1:]]  # the train split

    visitors = create_visitors(list(map(str, range(len(sequences)))), [False] * len(sequences))
    dataset = Dataset.from_histories(
        create_histories(sequences), site.components, visitors, min_people=1
    )
    monkeypatch.setattr("partrec.trainer.dataset.MIN_ID_EMBEDDING_INTERACTIONS", 1)
    statistics = site.weights.ranker.item_statistics
    first_stage = FirstStage(dataset, site.weights, statistics, dataset.interactions)
    history = create_histories([site.histories[7][:4]], repeat_counts=np.uint8([0, 2, 0, 0]))
    request = Interactions.from_histories(history)
    examples = first_stage.build_examples(request, np.array([3]))

    ids = site.get_history_ids(7)
    served = capture_features(monkeypatch, recommender, [ids[0], *[ids[1]] * 3, ids[2]])
    assert list(served)[examples.targets[0]] == ids[3]
    # The history's items come first, in the order of their rows, which the two number differently.
    expected = np.array(list(served.values()))[3:]
    np.testing.assert_allclose(examples.features[0].T[3:], expected, atol=1e-3, rtol=1e-3)


def test_viewed_part_is_explained_as_viewed_before(site, reranker):
    history = site.get_history_ids(7)
    request = {"history": history, "include_viewed": True, "explain": True, "k": 1000}
    components = reranker.predict(request).components
    assert {c.componentId for c in components if c.why.kind == "viewed_before"} == set(history)


def test_erasure_keeps_the_ranker_aligned_with_the_remaining_entries(
    reranker, bundle_directory, tmp_path
):
    pseudonyms = list(map(KEY.pseudonymize, USERS))
    copy_bundle_without_users(pseudonyms, str(bundle_directory), str(tmp_path / "erased"))

    def list_entries(bundle):
        coviews, weights = bundle.coviews, bundle.weights
        pairs = bundle.viewed_rows[np.c_[coviews.get_sources(), coviews.neighbour_indices]]
        statistics = weights.ranker.item_statistics[1:].tolist()
        return (
            set(map(tuple, np.c_[pairs, coviews.directed_counts].tolist())),
            set(zip(weights.component_ids.to_pylist(), map(tuple, statistics), strict=True)),
        )

    erased = Recommender.load(tmp_path / "erased", KEY).bundle
    (pairs, items), (all_pairs, all_items) = list_entries(erased), list_entries(reranker.bundle)
    assert pairs < all_pairs
    assert items <= all_items
    mask = np.arange(len(items)) % 2 == 0
    selected = erased.weights.select_embeddings(mask, np.ones(len(erased.weights.vocabulary), bool))
    assert list_entries(replace(erased, weights=selected))[1] < items


def test_newer_catalogue_withdraws_items_and_reindexing_keeps_the_scores(
    site, reranker, bundle_directory, tmp_path
):
    registry, history = Registry(str(tmp_path / "registry")), site.get_history_ids(7)
    registry.push(bundle_directory)
    order = predict_ids(reranker, history=history, k=6)
    reversed_rows = [row for row in range(ITEM_COUNT)[::-1] if site.ids[row] != order[0]]
    push_catalogue(registry, site.catalogue.take(reversed_rows), tmp_path / "catalogue")
    assert predict_ids(Recommender.load(registry.uri), history=history, k=5) == order[1:]

    assert reindex_live_model(registry)
    rebuilt = replace(site, catalogue=site.catalogue.take(reversed_rows))
    expected = Recommender.load(rebuilt.build_bundle(tmp_path / "rebuilt"))
    assert predict_ids(Recommender.load(registry.uri), history=history, k=50) == predict_ids(
        expected, history=history, k=50
    )
