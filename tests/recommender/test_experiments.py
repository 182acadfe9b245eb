"""Assignment, the two kinds of treatment, and an experiment's life in the registry."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from partrec.catalogue.index_segments import IndexOptions
from partrec.catalogue.query_hashing import QueryHasher
from partrec.catalogue.requirement_settings import RequirementRule, RequirementSettings
from partrec.core.errors import BundleError, SettingsError
from partrec.core.experiments import Experiment
from partrec.core.mmap_arrays import save_arrays
from partrec.evaluation.baselines import LIVE, load_baseline
from partrec.recommender.bundle.experiments import start_experiment, stop_experiment
from partrec.recommender.bundle.manifest import BundleManifest
from partrec.recommender.bundle.registry import ModelLocation, ModelNotFoundError, Registry
from partrec.recommender.bundle.reindexing import reindex_live_model
from partrec.recommender.model.choice_table import ChoiceTable, SearchChoices
from partrec.recommender.model.user_histories import UserHistories, build_application_arrays
from partrec.serving import Recommender
from tests.catalogue.alternatives.parts import create_capacitor
from tests.catalogue.stores import build_store
from tests.experiments import find_session_id, get_arm, list_ids, read_version
from tests.predictions import remove_ids
from tests.recommender.catalogue_versions import push_catalogue
from tests.recommender.synthetic_catalogue import KEY, USERS

EXPERIMENT = Experiment(7, None, 50, "salt", datetime(2023, 6, 1, tzinfo=UTC))
EVERYONE = msgspec.structs.replace(EXPERIMENT, percent=100)
TREATED = {"session_id": "any"}


@pytest.fixture
def registry(tmp_path, bundle, later_bundles):
    registry = Registry(str(tmp_path / "registry"))
    for directory in (bundle, later_bundles[0]):
        registry.push(directory)
    return registry


def list_versions(registry):
    return [version.version for version in registry.list_versions()]


def test_assignment_never_changes():
    assert "".join(EXPERIMENT.assign_arm(f"s{n}") for n in range(20)) == "bbbaaaabbaabbabaaaba"


def test_assignment_follows_the_split_and_is_independent_between_experiments():
    first, second = (
        np.array([experiment.assign_arm(str(n)) == "b" for n in range(20_000)])
        for experiment in (
            msgspec.structs.replace(EXPERIMENT, percent=10),
            msgspec.structs.replace(EXPERIMENT, salt="other"),
        )
    )
    assert first.mean() == pytest.approx(0.1, abs=0.007)
    assert second[first].mean() == pytest.approx(0.5, abs=0.035)


def test_the_pseudonym_decides_before_the_session_and_neither_is_outside(exact):
    model = exact.with_experiment(EXPERIMENT)
    for user in (*USERS, "unknown"):
        pseudonym = KEY.pseudonymize(user)
        predictions = [
            *(model.predict({"user_id": user, "session_id": n}) for n in range(8)),
            *model.predict_many([{"user_id": pseudonym}], pseudonymized=True),
        ]
        assert set(map(get_arm, predictions)) == {"7" + EXPERIMENT.assign_arm(pseudonym)}
    assert get_arm(model.predict({"session_id": 12})) == "7" + EXPERIMENT.assign_arm("12")
    assert get_arm(model.predict({})) == get_arm(model.predict({"session_id": ""})) == ""


@pytest.mark.parametrize("live_index", [0, 1])
def test_each_arm_answers_as_its_model_alone(synthetic, exact, later_bundles, live_index):
    models = exact, Recommender.load(later_bundles[0], KEY)
    arms = {"a": models[live_index], "b": models[1 - live_index]}
    model = arms["a"].with_experiment(EXPERIMENT, arms["b"])
    instances = [{"history": synthetic.get_history_ids(n), "session_id": f"s{n}"} for n in range(9)]
    for instance, batched in zip(instances, model.predict_many(instances), strict=True):
        arm = EXPERIMENT.assign_arm(instance["session_id"])
        expected = arms[arm].predict(instance)
        assert remove_ids(model.predict(instance)) == remove_ids(expected)
        assert list_ids(batched) == list_ids(expected)
        assert batched.recommendation_id.startswith(f"{arms[arm].model_version}.h.7{arm}.")


def test_popularity_ignores_the_history_but_obeys_the_request(synthetic, exact):
    model, history = exact.with_experiment(EVERYONE), synthetic.get_history_ids(0)
    restrictions = {"filter": {"qualified": True}, "max_per": {"maker": 2}, "explain": True}
    for fields, excluded in (
        ({"history": history}, history),
        ({"user_id": USERS[0]}, history),
        ({"viewed_with": history[0]}, history[:1]),
    ):
        expected = exact.predict(restrictions | {"exclude": excluded})
        assert remove_ids(model.predict(TREATED | restrictions | fields)) == remove_ids(expected)
    for fields in ({"query": "capacitor"}, {"candidates": synthetic.ids[:50].tolist()}):
        expected, personal = list_ids(exact.predict(fields)), fields | {"history": history}
        assert list_ids(model.predict(TREATED | personal)) == expected
        assert list_ids(exact.predict(personal)) != expected
    assert model.predict(TREATED | {"viewed_with": "no such part"}).components == []


def test_popularity_ignores_search_choices(exact, tmp_path):
    request = {"query": "ceramic capacitor"}
    expected = list_ids(exact.predict(request))
    rows = np.int32(exact.catalogue.find_rows(expected[-1]))
    keys = np.array([QueryHasher(KEY).hash_query(request["query"])])
    ChoiceTable.build(keys, rows, np.int32([1]), np.int32([0]), 1).save(tmp_path)
    bundle = replace(exact.bundle, search_choices=SearchChoices(tmp_path, KEY))
    model = Recommender(exact.catalogue, bundle, KEY).with_experiment(EVERYONE)
    assert list_ids(model.predict(request))[0] == expected[-1]
    assert list_ids(model.predict(TREATED | request)) == expected


def test_popularity_orders_alternatives_within_their_grades(synthetic, exact, bundle, tmp_path):
    popular, original = list_ids(exact.predict({"k": 2}))
    equivalent, compared = sorted(
        {*synthetic.ids.tolist()} - {*synthetic.components["componentId"].to_pylist()}
    )[:2]
    parts = [
        *map(create_capacitor, (original, equivalent)),
        *(create_capacitor(each, {"Voltage Rating": "1kV"}) for each in (popular, compared)),
    ]
    live = Recommender.load_from(ModelLocation(str(bundle), str(build_store(tmp_path, parts))), KEY)
    rows = np.array([*map(live.catalogue.find_rows, (original, compared)), [1], [0]])
    bundle = replace(live.bundle, comparisons=ChoiceTable.build(*rows, 1))
    model = Recommender(live.catalogue, bundle, KEY).with_experiment(EVERYONE)
    request = {"similar_to": original}
    assert list_ids(model.predict(request)) == [equivalent, compared, popular]
    assert list_ids(model.predict(TREATED | request)) == [equivalent, popular, compared]
    assert list_ids(model.predict(TREATED | request | {"min_grade": "equivalent"})) == [equivalent]


def test_both_treatments_apply_the_live_models_requirements(synthetic, bundle, tmp_path):
    parts = [
        create_capacitor(each, {"Voltage Rating": f"{25 * index}V"})
        for index, each in enumerate(synthetic.ids[-3:].tolist(), 1)
    ]
    rules = {"radiationMinimum": RequirementRule("Voltage Rating", "at_least", "V")}
    options = IndexOptions(requirements=RequirementSettings(rules))
    location = ModelLocation(str(bundle), str(build_store(tmp_path, parts, options=options)))
    earlier = Recommender.load_from(location, KEY)
    users = shutil.copytree(bundle / "users", tmp_path / "users")
    save_arrays(users, build_application_arrays(pa.array(['{"radiationMinimum": 75}'] * 3)))
    live = Recommender(earlier.catalogue, replace(earlier.bundle, users=UserHistories(users)), KEY)
    request = {"user_id": USERS[0], "include_viewed": True}
    assert len(earlier.predict(request).components) == 3
    for treatment in (None, earlier):
        prediction = live.with_experiment(EVERYONE, treatment).predict(request)
        assert (get_arm(prediction), list_ids(prediction)) == ("7b", [synthetic.ids[-1]])


def test_clearing_rollbacks_allows_the_treatment_to_be_pushed_again(
    registry, bundle, later_bundles, monkeypatch
):
    monkeypatch.setattr("partrec.recommender.bundle.registry.read_training_id", read_version)
    treatment = later_bundles[0]
    registry.rollback()
    start_experiment(registry, read_version(treatment), 20)
    assert registry.was_rolled_back(str(treatment))
    registry.clear_rollbacks()
    assert not registry.was_rolled_back(str(treatment))
    assert registry.read_state().live_version.version == read_version(bundle)
    registry.push(treatment)
    registry.rollback()
    assert registry.was_rolled_back(str(treatment))


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_the_treatment_is_retained_until_the_experiment_stops(
    registry, bundle, later_bundles, is_rolled_back
):
    first, second, third = map(read_version, (bundle, *later_bundles))
    pinned, other = (second, bundle) if is_rolled_back else (first, later_bundles[0])
    if is_rolled_back:
        registry.rollback()
    experiment = start_experiment(registry, pinned, 20)
    registry.clear_rollbacks()
    registry.push(later_bundles[1], keep=2)
    assert list_versions(registry) == [first, second, third]
    model = Recommender.load(registry.uri)
    for arm, version in (("a", third), ("b", pinned)):
        prediction = model.predict({"session_id": find_session_id(experiment, arm)})
        assert (get_arm(prediction), prediction.model_version) == (f"1{arm}", version)
    assert load_baseline(LIVE, registry.get_live_uri(), KEY.fingerprint).model.experiment is None

    stop_experiment(registry)
    assert get_arm(Recommender.load(registry.uri).predict(TREATED)) == ""
    registry.push(other, keep=2)
    assert list_versions(registry) == [third, read_version(other)]
    assert start_experiment(registry, "popularity", 50).number == 2


def test_only_a_rollback_of_the_treatment_stops_the_experiment(registry, later_bundles):
    registry.push(later_bundles[1])
    experiment = start_experiment(registry, "previous", 50)
    assert registry.rollback().version == experiment.treatment_version
    assert registry.read_state().running_experiment == experiment
    registry.rollback()
    assert registry.read_state().experiments[0].stopped
    assert Recommender.load(registry.uri).experiment is None


def test_both_arms_follow_the_catalogue(synthetic, registry, tmp_path):
    experiment = start_experiment(registry, "previous", 50)
    push_catalogue(registry, synthetic.catalogue[:40], tmp_path / "catalogue")
    for needs_reindexing in (True, False):
        model = Recommender.load(registry.uri)
        for arm in "ab":
            fields = {"session_id": find_session_id(experiment, arm), "k": 100}
            assert sorted(list_ids(model.predict(fields))) == sorted(synthetic.ids[:40])
        assert reindex_live_model(registry) is needs_reindexing
    manifest = BundleManifest.read(registry.find_treatment().location.bundle_uri)
    assert manifest.catalogue_version == registry.get_catalogue().version


def test_a_corrupt_treatment_is_reported_and_erasure_stops_its_experiment(registry):
    start_experiment(registry, "previous", 50)
    Path(registry.find_treatment().location.bundle_uri, "bundle.json").unlink()
    with pytest.raises(BundleError, match="partrec experiment stop"):
        Recommender.load(registry.uri)
    registry.erase_users([KEY.pseudonymize(USERS[0])])
    assert Recommender.load(registry.uri).experiment is None


def test_a_version_with_a_lower_min_people_is_not_served(registry, later_bundles, tmp_path):
    pinned = start_experiment(registry, "previous", 50).treatment_version
    stricter = shutil.copytree(later_bundles[1], tmp_path / "stricter")
    (stricter / "factors/provenance.json").write_text('{"min_people": 5}')
    registry.push(stricter)
    assert registry.read_state().running_experiment is None
    with pytest.raises(SettingsError, match="lower privacy.min_people"):
        start_experiment(registry, pinned, 50)


def test_invalid_commands_change_nothing(registry, bundle, tmp_path):
    with pytest.raises(ModelNotFoundError, match="no model"):
        start_experiment(Registry(str(tmp_path / "empty")), "popularity", 50)
    with pytest.raises(SettingsError, match=f"choose from popularity, .*{read_version(bundle)}"):
        start_experiment(registry, "yesterday", 50)
    for percent in (0, 100):
        with pytest.raises(SettingsError, match="1 to 99"):
            start_experiment(registry, "popularity", percent)
    with pytest.raises(SettingsError, match="No experiment is running"):
        stop_experiment(registry)
    experiment = start_experiment(registry, "popularity", 50)
    with pytest.raises(SettingsError, match="Experiment 1 is running"):
        start_experiment(registry, "previous", 50)
    assert registry.read_state().experiments == [experiment]


def test_a_catalogue_that_outlives_every_model_is_served_without_the_experiment(registry, tmp_path):
    registry.push_catalogue(str(build_store(tmp_path, [create_capacitor("a")])), "signature")
    experiment = start_experiment(registry, "popularity", 50)
    for version in registry.list_versions():
        Path(registry.get_bundle_uri(version), "bundle.json").unlink()
    assert len(registry.erase_users([KEY.pseudonymize(USERS[0])]).removed_versions) == 2
    instance = {"similar_to": "a", "session_id": find_session_id(experiment, "b")}
    assert get_arm(Recommender.load(registry.uri).predict(instance)) == ""
