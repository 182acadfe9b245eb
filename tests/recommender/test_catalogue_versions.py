"""A model served with a catalogue that is newer than the one that it indexed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from partrec.catalogue.string_index import StringIndex
from partrec.core import storage
from partrec.core.errors import BundleError
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.bundle.reindexing import reindex_live_model
from partrec.serving import Recommender
from partrec.serving.metrics import Metrics
from partrec.serving.model_watcher import ModelWatcher
from tests.recommender.catalogue_versions import push_catalogue
from tests.recommender.synthetic_catalogue import KEY, USERS

ADDED_COUNT = 100


def get_ids(prediction):
    return [component.componentId for component in prediction.components]


def update_catalogue(catalogue, withdrawn_fraction):
    """Withdraws random parts and inverts `qualified`, which the model does not read."""
    retained = np.random.default_rng(0).random(len(catalogue)) >= withdrawn_fraction
    index = catalogue.schema.get_field_index("qualified")
    return catalogue.set_column(index, "qualified", pc.invert(catalogue[index])).filter(retained)


def create_instances(synthetic):
    maker = synthetic.catalogue["maker"][0].as_py()
    queries = [
        {},
        {"user_id": USERS[0]},
        *({"history": synthetic.get_history_ids(visitor)} for visitor in range(3, 8)),
        {"viewed_with": synthetic.get_history_ids(9)[0]},
        {"similar_to": synthetic.get_history_ids(9)[0]},
    ]
    options = [
        {},
        {"filter": {"qualified": True}},
        {"filter": {"qualified": False, "maker": maker}},
        {"max_per": {"qualified": 3}},
    ]
    return [query | option for query in queries for option in options]


def assert_same_results(actual_model, expected_model, instances):
    for instance in instances:
        actual, expected = (model.predict(instance) for model in (actual_model, expected_model))
        assert actual.model_version == expected.model_version
        assert actual.unknown == expected.unknown
        assert get_ids(actual) == get_ids(expected), instance
        for pair in zip(actual.components, expected.components, strict=True):
            assert pair[0].score == pytest.approx(pair[1].score, abs=1e-5)
            assert pair[0].qualified == pair[1].qualified


@pytest.fixture
def registry(tmp_path):
    return Registry(str(tmp_path / "registry"))


@pytest.mark.parametrize("withdrawn_fraction", [0, 0.3, 0.995])
def test_a_newer_catalogue_gives_the_results_of_a_bundle_built_for_it(
    synthetic, registry, tmp_path, withdrawn_fraction
):
    updated = update_catalogue(synthetic.catalogue, withdrawn_fraction)
    registry.push(synthetic.build_bundle(tmp_path / "old"))
    push_catalogue(registry, updated, tmp_path / "catalogue")
    expected = Recommender.load(
        replace(synthetic, catalogue=updated).build_bundle(tmp_path / "new"), KEY
    )
    assert_same_results(Recommender.load(registry.uri, KEY), expected, create_instances(synthetic))


@pytest.mark.parametrize("withdrawn_fraction", [0.3, 0.995])
def test_an_approximate_index_returns_only_parts_that_the_newer_catalogue_allows(
    synthetic, registry, tmp_path, withdrawn_fraction
):
    updated = update_catalogue(synthetic.catalogue, withdrawn_fraction)
    registry.push(synthetic.build_bundle(tmp_path / "old", exact_up_to=0))
    push_catalogue(registry, updated, tmp_path / "catalogue")
    model = Recommender.load(registry.uri)
    qualified = updated.filter(updated["qualified"])
    for visitor in range(20):
        history = synthetic.get_history_ids(visitor)
        for table, conditions in ((updated, {}), (qualified, {"qualified": True})):
            eligible = set(table["componentId"].to_pylist()).difference(history)
            ids = get_ids(model.predict({"history": history, "filter": conditions}))
            assert set(ids) <= eligible
            assert len(set(ids)) == min(10, len(eligible))


def test_reindexing_adds_new_parts_under_the_same_version(synthetic, registry, tmp_path):
    unviewed = pc.invert(
        pc.is_in(synthetic.catalogue["componentId"], synthetic.components["componentId"])
    )
    added = synthetic.catalogue.filter(unviewed)["componentId"][:ADDED_COUNT]
    old = synthetic.catalogue.filter(pc.invert(pc.is_in(synthetic.catalogue["componentId"], added)))
    updated = update_catalogue(synthetic.catalogue, 0.3)
    registry.push(replace(synthetic, catalogue=old).build_bundle(tmp_path / "old"))
    push_catalogue(registry, updated, tmp_path / "catalogue")
    recommended = Recommender.load(registry.uri).predict({"k": 3000}).components
    old_ids, updated_ids = (set(table["componentId"].to_pylist()) for table in (old, updated))
    assert {part.componentId for part in recommended} == old_ids & updated_ids

    assert reindex_live_model(registry)
    assert not reindex_live_model(registry)
    expected = Recommender.load(
        replace(synthetic, catalogue=updated).build_bundle(tmp_path / "new"), KEY
    )
    actual = Recommender.load(registry.get_live_uri(), KEY)
    assert actual.info == expected.info
    assert_same_results(actual, expected, create_instances(synthetic))
    assert len(storage.list_directory(f"{registry.uri}/bundles")) == 1


def test_corrupt_catalogue_fails_the_load(synthetic, bundle, registry, tmp_path):
    registry.push(bundle)
    push_catalogue(registry, synthetic.catalogue[1:], tmp_path / "catalogue")
    storage.write_bytes(f"{registry.get_catalogue_uri(registry.get_catalogue())}/parts.json", b"")
    with pytest.raises(BundleError, match="parts.json is missing or altered.*partrec run"):
        Recommender.load(registry.uri)


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_watcher_applies_a_withdrawal(synthetic, bundle, tmp_path, scheme):
    registry = Registry(f"{scheme}{tmp_path}/registry")
    registry.push(bundle)
    watcher = ModelWatcher(registry.uri, KEY, tmp_path, Metrics())
    watcher.refresh_model()
    first, *others = get_ids(watcher.current.predict({}))
    retained = pc.not_equal(synthetic.catalogue["componentId"], first)
    push_catalogue(registry, synthetic.catalogue.filter(retained), tmp_path / "catalogue")
    watcher.refresh_model()
    assert get_ids(watcher.current.predict({"k": 9})) == others
    storage.remove(registry.uri)


def test_a_server_stops_using_histories_when_erasure_deletes_its_bundle(bundle, registry, tmp_path):
    registry.push(bundle)
    watcher = ModelWatcher(registry.uri, KEY, tmp_path, Metrics())
    watcher.refresh_model()
    assert watcher.current.predict({"user_id": USERS[0]}).source == "model"
    storage.write_bytes(f"{registry.get_live_uri()}/users/parts.npy", b"corrupt")
    assert registry.erase_users([KEY.pseudonymize(USERS[0])]).removed_versions
    with pytest.raises(Exception, match="no model"):
        watcher.refresh_model()
    prediction = watcher.current.predict({"user_id": USERS[0]})
    assert (prediction.source, prediction.unknown) == ("popular", [USERS[0]])


def test_match_rows_resolves_hash_collisions(tmp_path):
    ids = np.arange(400_000).astype(str)  # about 19 pairs share 32 bits of their hash
    order = np.random.default_rng(0).permutation(len(ids))[:390_000]
    StringIndex.save(tmp_path, "old", pa.array(ids))
    StringIndex.save(tmp_path, "new", pa.array(ids[order]))
    expected = np.full(len(ids), -1)
    expected[order] = np.arange(len(order))
    actual = StringIndex(tmp_path, "new").match_rows(StringIndex(tmp_path, "old"), len(ids))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("field", ["similar_to", "viewed_with"])
def test_unknown_anchor_returns_no_parts(exact, field):
    prediction = exact.predict({field: "no such part", "user_id": USERS[0]})
    assert (prediction.components, prediction.unknown) == ([], ["no such part"])


@pytest.mark.parametrize("field", ["similar_to", "viewed_with", "history"])
def test_no_reason_claims_views_of_an_unviewed_part(synthetic, exact, field):
    viewed = set(synthetic.components["componentId"].to_pylist())
    claim_count = 0
    for part in synthetic.ids[::40].tolist():
        instance = {field: [part] if field == "history" else part, "explain": True, "k": 100}
        for component in exact.predict(instance).components:
            if component.why.kind in ("viewed_part", "viewed_together"):
                claim_count += 1
                assert {part, component.componentId} <= viewed
            else:
                assert "view" not in component.why.text
    assert claim_count
