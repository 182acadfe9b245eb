"""A traffic split is not sticky, so one deployment serves both arms."""

import json
from datetime import UTC, datetime
from functools import partial

import pytest

from partrec.core import storage
from partrec.recommender.bundle.manifest import BUNDLE_FORMAT, BundleInfo, BundleManifest
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.bundle.resolution import list_models
from partrec.serving.vertex.predictions import PredictionClient
from tests.experiments import find_session_id, get_arm, list_ids, read_version
from tests.recommender.catalogue_versions import push_catalogue
from tests.recommender.synthetic_catalogue import KEY, USERS, SyntheticCatalogue
from tests.serving.vertex.containers import InProcessContainer, StubContainer


class ExperimentStubContainer(StubContainer):
    """Answers with the arm and the version that its copy of the release assigns."""

    def __init__(self, spec, environment, ignores_experiments=False):
        uri = environment["AIP_STORAGE_URI"]
        super().__init__(spec, {"AIP_STORAGE_URI": list_models(uri)[0].bundle_uri})
        self._treatment = None if ignores_experiments else Registry(uri).find_treatment()

    def post(self, route, body):
        [prediction] = json.loads(super().post(route, body)[1])["predictions"]
        field = ""
        if self._treatment and (session_id := json.loads(body)["instances"][0].get("session_id")):
            experiment, location = self._treatment
            field = experiment.format_arm(arm := experiment.assign_arm(session_id))
            if location and arm == "b":
                prediction["model_version"] = read_version(location.bundle_uri)
        prediction["recommendation_id"] = f".h.{field}.."
        return 200, json.dumps({"predictions": [prediction]}).encode()


def write_stub_bundle(directory):
    storage.write_bytes(str(directory / "factors/provenance.json"), b"{}")
    info = BundleInfo(directory.name, KEY.fingerprint, datetime(2023, 5, 1, tzinfo=UTC), 1)
    checksums = {"factors/provenance.json": directory.name}
    BundleManifest(BUNDLE_FORMAT, info, checksums).write(str(directory))
    return directory


@pytest.fixture(scope="module")
def second_bundle(tmp_path_factory):
    dataset = SyntheticCatalogue.generate(item_count=300, visitor_count=40, seed=1)
    return dataset.build_bundle(tmp_path_factory.mktemp("second"))


def predict(workspace, **instance):
    return PredictionClient(workspace.settings.gcp, workspace.settings.endpoint).predict(instance)


def predict_arms(workspace):
    experiment = workspace.registry.read_state().experiments[-1]
    assert len(workspace.vertex.endpoints["parts"].deployed_models) == 1
    assert workspace.run_command("endpoint").code == 0
    return [predict(workspace, session_id=find_session_id(experiment, arm)) for arm in "ab"]


def describe_arms(workspace):
    return [(get_arm(each), each.model_version) for each in predict_arms(workspace)]


def test_one_deployment_has_both_arms_through_a_push_an_erasure_and_a_withdrawal(
    workspace, vertex, small_catalogue, small_bundle, second_bundle, tmp_path
):
    vertex.start_container = InProcessContainer
    first, second = map(read_version, (small_bundle, second_bundle))
    workspace.push(first, small_bundle)
    assert workspace.run_command("experiment", "start", first, "--percent", 99).code == 0
    workspace.push(second, second_bundle)
    assert describe_arms(workspace) == [("1a", second), ("1b", first)]
    assert len(storage.list_directory(f"{workspace.registry.uri}/bundles")) == 2

    experiment = workspace.registry.read_state().running_experiment
    user = next(each for each in USERS if experiment.assign_arm(KEY.pseudonymize(each)) == "b")
    assert predict(workspace, user_id=user).unknown == []
    previous_ids = {*workspace.get_vertex_versions()}
    workspace.registry.erase_users([KEY.pseudonymize(user)])
    push_catalogue(workspace.registry, small_catalogue.catalogue[:8], tmp_path / "catalogue")
    assert workspace.run_command("endpoint", "--sync").code == 0
    assert predict(workspace, user_id=user).unknown == [user]
    assert previous_ids.isdisjoint(workspace.get_vertex_versions())
    for prediction in predict_arms(workspace):
        assert sorted(list_ids(prediction)) == sorted(small_catalogue.ids[:8])


def test_rollbacks_and_stop(workspace, vertex, tmp_path):
    vertex.start_container = ExperimentStubContainer
    for name in "abc":
        workspace.push(name, write_stub_bundle(tmp_path / name))
    assert workspace.run_command("experiment", "start", "previous").code == 0
    assert describe_arms(workspace) == [("1a", "c"), ("1b", "b")]
    assert "Both arms" in workspace.run_command("rollback").out
    assert describe_arms(workspace) == [("1a", "b"), ("1b", "b")]
    assert "Experiment 1 has stopped" in workspace.run_command("rollback").out
    assert describe_arms(workspace) == [("", "a")] * 2
    assert workspace.run_command("experiment", "start", "popularity").code == 0
    assert describe_arms(workspace) == [("2a", "a"), ("2b", "a")]
    assert workspace.run_command("experiment", "stop").code == 0
    assert describe_arms(workspace) == [("", "a")] * 2
    workspace.assert_versions("a")


def test_an_experiment_that_the_container_ignores_is_stopped(workspace, vertex):
    vertex.start_container = partial(ExperimentStubContainer, ignores_experiments=True)
    workspace.push("a")
    result = workspace.run_command("experiment", "start")
    assert result.code == 1 and "did not serve the treatment" in result.err
    assert workspace.registry.read_state().running_experiment is None
    workspace.assert_versions("a")
