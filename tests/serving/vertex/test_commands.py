"""`recommend`, `endpoint` and erasure, with real bundles on FakeVertex."""

import json
import sys
from dataclasses import replace

import pyarrow as pa
import pytest
from grpc import StatusCode

from partrec.recommender.bundle.manifest import BundleManifest
from tests.fakes.secrets import FakeSecretManager
from tests.predictions import remove_ids
from tests.recommender.synthetic_catalogue import KEY, USERS
from tests.serving.vertex.containers import InProcessContainer, StubContainer


def test_endpoint_prediction_matches_the_local_model(
    workspace, vertex, google, small_catalogue, tmp_path
):
    catalogue = small_catalogue.catalogue.append_column("krad", pa.array(range(300)))
    FakeSecretManager(google).add_version()
    vertex.start_container = InProcessContainer
    workspace.push(
        "a", replace(small_catalogue, catalogue=catalogue).build_bundle(tmp_path / "bundle")
    )
    arguments = ["recommend", "--json", "--explain", "--user", USERS[2], "--k", 3]
    arguments += ["--filter", "krad=20..280", "--filter", "qualified=no", "--max-per", "maker=2"]
    google.calls.clear()
    google.inject_failures("Predict", StatusCode.RESOURCE_EXHAUSTED, StatusCode.UNAVAILABLE)
    workspace.bucket.calls.clear()

    prediction = json.loads(workspace.run_command(*arguments).out)
    assert {method for method, _ in google.calls} == {"Predict"}
    assert all(uri.endswith(".json") for uri in workspace.bucket.get_requests("download"))
    assert (prediction["source"], len(prediction["components"])) == ("model", 3)
    expected = json.loads(workspace.run_command(*arguments, "--local").out)
    assert remove_ids(prediction) == remove_ids(expected)
    assert len(google.get_requests("Predict")) == 3

    # Vertex returns `total` and the facets' counts as doubles.
    arguments = ["search", "", "--json", "--facet", "maker"]
    actual, expected = (workspace.run_command(*arguments, *x).out for x in ([], ["--local"]))
    assert remove_ids(json.loads(actual)) == remove_ids(json.loads(expected))
    assert repr(json.loads(actual)["total"]) == "300"

    code, _, err = workspace.run_command("recommend", "--k", 5000)
    assert (code, "`k` is limited to 1,000" in err) == (2, True)


def test_commands_report_that_nothing_is_deployed(workspace):
    code, _, err = workspace.run_command("recommend")
    assert (code, "`partrec run`" in err) == (1, True)
    code, out, _ = workspace.run_command("endpoint")
    assert (code, "Nothing is deployed" in out) == (0, True)
    workspace.update_settings(name="")
    assert "set endpoint.name" in workspace.run_command("endpoint").err


@pytest.mark.parametrize("command", ["recommend", "rollback", "endpoint"])
def test_missing_gcp_extra_gives_an_install_hint(workspace, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "google.cloud.aiplatform_v1", None)
    code, _, err = workspace.run_command(command)
    assert (code, "[gcp]" in err) == (2, True)


def test_drift_from_the_registry_is_reported_and_sync_resolves_it(workspace):
    workspace.push("a")
    workspace.push("b")
    workspace.registry.rollback()
    code, out, err = workspace.run_command("endpoint")
    assert (code, out.splitlines()[-1].split()) == (1, ["b", "2", "100%", "n1-standard-2"])
    assert "--sync" in err
    assert workspace.run_command("endpoint", "--sync").code == 0
    workspace.assert_versions("a")


def test_erasure_removes_the_user_from_every_copy_on_vertex(
    workspace, vertex, google, bucket, small_catalogue, small_bundle, tmp_path
):
    later_bundle = small_catalogue.replace_weights(
        id_embeddings=small_catalogue.weights.id_embeddings * 2
    ).build_bundle(tmp_path / "later")
    previous_version, live_version = (
        BundleManifest.read(str(each)).info.version for each in (small_bundle, later_bundle)
    )
    workspace.push("a", small_bundle)
    workspace.push("b", later_bundle)
    pseudonym = KEY.pseudonymize(USERS[0])
    FakeSecretManager(google).add_version()

    def count_copies():
        return sum(
            pseudonym.encode() in data for data in bucket.read_objects("gs://vertex").values()
        )

    assert count_copies() == 2
    vertex.start_container = lambda *arguments: StubContainer(*arguments, failure_mode="exits")
    code, _, err = workspace.run_command("forget", "--user", USERS[0])
    assert (code, "Could not deploy" in err) == (1, True)
    assert count_copies() == 1  # the deployed version

    vertex.start_container = InProcessContainer
    assert workspace.run_command("forget", "--user", USERS[0]).code == 0
    assert count_copies() == 0
    assert all(sum(split.values()) == 100 for split in vertex.splits)
    for version in (live_version, previous_version):
        predictions = [
            json.loads(workspace.run_command("recommend", "--json", "--user", user).out)
            for user in USERS[:2]
        ]
        assert [prediction["source"] for prediction in predictions] == ["popular", "model"]
        assert predictions[0]["model_version"] == version
        workspace.run_command("rollback")
    workspace.assert_versions(previous_version)
    assert count_copies() == 0
