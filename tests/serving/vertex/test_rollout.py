"""The Pusher and rollbacks, with the real Vertex client and a fake service."""

import json
from contextlib import suppress

import pytest
from google.cloud.aiplatform_v1 import DeployedModel
from grpc import StatusCode

from partrec.core import storage
from partrec.core.errors import ModelRejectedError, SettingsError
from partrec.core.gcp.clients import CloudError
from partrec.recommender.bundle.manifest import BundleManifest
from tests.fakes.rpc import RpcError
from tests.fakes.secrets import SECRET, FakeSecretManager
from tests.recommender.catalogue_versions import push_catalogue

TRANSIENT_CODES = (
    StatusCode.RESOURCE_EXHAUSTED,
    StatusCode.UNAVAILABLE,
    StatusCode.DEADLINE_EXCEEDED,
)
READ_METHODS = "GetEndpoint", "ListModelVersions", "GetOperation", "ListOperations", "Predict"
WRITE_METHODS = (
    *("CreateEndpoint", "UploadModel", "DeployModel", "UpdateEndpoint", "MergeVersionAliases"),
    *("UndeployModel", "DeleteModelVersion"),
)


def disconnect_after(vertex, method, call_number=1):
    """Reject every call after call `call_number` of `method`, as if the step had been killed."""
    calls = []

    def observe_call(called):
        if calls.count(method) >= call_number:
            raise RpcError(StatusCode.UNAUTHENTICATED, "Disconnected.")
        calls.append(called)

    vertex.observer = observe_call


def remove_observer(vertex):
    vertex.observer = lambda method: None


def run_before_next_call(vertex, method, action):
    def observe_call(called):
        if called == method:
            remove_observer(vertex)
            action()

    vertex.observer = observe_call


def test_push_uses_a_canary_and_ends_with_one_deployment(workspace, vertex, google, bucket):
    workspace.update_settings(machine_type="n1-highmem-4", min_replicas=2, max_replicas=5)
    workspace.push("a")
    workspace.assert_versions("a")
    assert workspace.push("b").summary == "version b is live on endpoint parts"
    workspace.assert_versions("a", "b")
    assert vertex.splits == [{"1": 100}, {"1": 90, "2": 10}, {"2": 100}]

    [deployed] = vertex.endpoints["parts"].deployed_models
    resources = deployed.dedicated_resources
    assert resources.machine_spec.machine_type == "n1-highmem-4"
    assert (resources.min_replica_count, resources.max_replica_count) == (2, 5)
    assert deployed.service_account == "serving@acme.iam.gserviceaccount.com"
    variables = {
        each.name: each.value for each in workspace.get_vertex_versions()["2"].container_spec.env
    }
    assert variables == {"PARTREC_KEY_FILE": f"secretmanager://{SECRET}"}
    assert json.loads(bucket.get("gs://parts/pushed_model/pushed.json")) == {
        "pushed_version": "b",
        "pushed_destination": "projects/acme/locations/us-central1/endpoints/parts",
    }

    google.calls.clear()
    workspace.push("b")
    assert {method for method, _ in google.calls} <= set(READ_METHODS)


def test_vertex_retains_the_same_versions_as_the_registry(workspace, vertex, bucket):
    workspace.update_settings(canary_percent=0)
    for name in "abcd":
        workspace.push(name)
    workspace.assert_versions("b", "c", "d")
    assert vertex.splits == [{number: 100} for number in "1234"]
    assert b"a" not in bucket.read_objects("gs://vertex-managed").values()


def test_rejected_model_is_not_uploaded(workspace, google, bucket):
    bucket.put("gs://parts/blessing/verdict.json", b'{"blessed": false}')
    with pytest.raises(ModelRejectedError):
        workspace.push("a")
    assert google.calls == []


@pytest.mark.parametrize(
    ("failure_mode", "message"),
    [
        ("exits", "Could not deploy version b: .*Out of memory"),
        ("fails", "A request failed"),
        ("fails once", "A request failed"),
        ("has no key", "needs the key"),
        ("is unavailable", "served no request"),
        ("is empty", "returned no recommendations"),
        ("is another", "responded as version another"),
        ("is silent", "did not return a prediction"),
    ],
)
def test_failing_deployment_gets_only_canary_traffic(workspace, vertex, failure_mode, message):
    workspace.update_settings(canary_minutes=1)
    workspace.push("a")
    workspace.failure_modes["b"] = failure_mode
    with pytest.raises(CloudError, match=message):
        workspace.push("b")
    workspace.assert_versions("a")
    assert all(split["1"] >= 90 for split in vertex.splits)


def test_failure_without_a_canary_restores_the_traffic_split(workspace, vertex):
    workspace.update_settings(canary_percent=0)
    workspace.push("a")
    workspace.failure_modes["b"] = "fails"
    with pytest.raises(CloudError):
        workspace.push("b")
    workspace.assert_versions("a")
    assert vertex.splits == [{"1": 100}, {"2": 100}, {"1": 100}]


@pytest.mark.parametrize("failure_mode", ["exits", "fails"])
def test_failed_first_push_leaves_no_version(workspace, failure_mode):
    workspace.failure_modes["a"] = failure_mode
    with pytest.raises(CloudError):
        workspace.push("a")
    workspace.assert_versions()
    workspace.push("b")
    workspace.assert_versions("b")


@pytest.mark.parametrize("command", [("endpoint", "--sync"), ("forget", "--user", "u1")])
def test_endpoint_keeps_serving_if_the_registry_is_deleted(workspace, vertex, google, command):
    FakeSecretManager(google).add_version()
    workspace.push("a")
    storage.remove(workspace.registry.uri)
    code, _, err = workspace.run_command(*command)
    assert (code, "version a was left serving" in err) == (1, True)
    workspace.failure_modes["b"] = "fails"
    with pytest.raises(CloudError, match="A request failed in [^;]*; see its logs.$"):
        workspace.push("b")
    assert json.loads(workspace.run_command("recommend", "--json").out)["model_version"] == "a"
    assert all(split["1"] >= 90 for split in vertex.splits)
    workspace.push("c")
    workspace.assert_versions("c")


@pytest.mark.parametrize("failure_mode", ["fails", "has no key"])
def test_failing_live_model_does_not_block_its_replacement(workspace, vertex, failure_mode):
    workspace.push("a")
    [container] = vertex.containers.values()
    container.failure_mode = failure_mode
    workspace.push("b")
    workspace.assert_versions("a", "b")


def test_registry_write_failure_reverts_the_endpoint(workspace, bucket):
    workspace.push("a")
    bucket.fail_requests("upload", 403, match="registry/states")
    with pytest.raises(PermissionError):
        workspace.push("b")
    workspace.assert_versions("a")


def test_interrupt_during_the_canary_reverts_the_endpoint(workspace, vertex, clock):
    workspace.update_settings(canary_minutes=5)
    workspace.push("a")

    def raise_interrupt(_):
        del clock.sleep
        raise KeyboardInterrupt

    run_before_next_call(vertex, "Predict", lambda: setattr(clock, "sleep", raise_interrupt))
    with pytest.raises(KeyboardInterrupt):
        workspace.push("b")
    workspace.assert_versions("a")


def test_new_image_or_machine_type_is_rolled_out_unless_it_fails(workspace, vertex):
    workspace.push("a")
    valid_image, failing_image = (
        workspace.settings.endpoint.image + suffix for suffix in ("-good", "-bad")
    )
    workspace.update_settings(image=valid_image)
    workspace.push("a")
    workspace.update_settings(machine_type="n1-highmem-8")
    workspace.push("a")
    workspace.update_settings(image=failing_image)
    workspace.failure_modes[failing_image] = "fails"
    with pytest.raises(CloudError):
        workspace.push("a")
    workspace.assert_versions("a")
    [deployed] = vertex.endpoints["parts"].deployed_models
    assert deployed.dedicated_resources.machine_spec.machine_type == "n1-highmem-8"
    assert workspace.get_vertex_versions()["2"].container_spec.image_uri == valid_image


@pytest.mark.parametrize("after_handling", [False, True])
def test_transient_errors_create_no_duplicates(workspace, vertex, google, after_handling):
    for name in "abcd":
        for method in (*READ_METHODS, *WRITE_METHODS):
            google.inject_failures(method, *TRANSIENT_CODES, after_handling=after_handling)
        workspace.push(name)
    workspace.assert_versions("b", "c", "d")
    assert list(workspace.get_vertex_versions()) == ["2", "3", "4"]
    assert len(google.get_requests("DeployModel")) == (4 if after_handling else 16)


def test_duplicates_are_deleted_if_operations_cannot_be_listed(workspace, vertex, google):
    workspace.push("a")
    google.inject_failures("ListOperations", *[StatusCode.UNIMPLEMENTED] * 100)
    for method in ("UploadModel", "DeployModel"):
        google.inject_failures(method, StatusCode.DEADLINE_EXCEEDED, after_handling=True)
    workspace.push("b")
    assert len(google.get_requests("UploadModel")) == len(google.get_requests("DeployModel")) == 3
    workspace.assert_versions("a", "b")


@pytest.mark.parametrize(
    ("method", "call_number"),
    [
        *((method, 1) for method in WRITE_METHODS[1:-1]),
        ("UpdateEndpoint", 2),
        ("Predict", 1),
    ],
)
def test_retry_completes_an_interrupted_push(workspace, vertex, google, method, call_number):
    workspace.push("a")
    disconnect_after(vertex, method, call_number)
    with pytest.raises(CloudError, match="partrec endpoint --sync"):
        workspace.push("b")
    remove_observer(vertex)
    workspace.push("b")
    workspace.assert_versions("a", "b")
    assert len(google.get_requests("UploadModel")) == len(google.get_requests("DeployModel")) == 2
    assert all(sum(split.values()) == 100 for split in vertex.splits)


@pytest.mark.parametrize(("method", "call_number"), [("DeployModel", 1), ("UpdateEndpoint", 2)])
def test_sync_reverts_an_interrupted_push(workspace, vertex, method, call_number):
    workspace.push("a")
    disconnect_after(vertex, method, call_number)
    with pytest.raises(CloudError):
        workspace.push("b")
    remove_observer(vertex)
    assert workspace.run_command("endpoint", "--sync").code == 0
    workspace.assert_versions("a")


def test_retry_that_fails_its_check_reverts_to_the_live_model(workspace, vertex):
    workspace.push("a")
    workspace.failure_modes["b"] = "fails"
    workspace.update_settings(canary_percent=0)
    disconnect_after(vertex, "UpdateEndpoint")
    with pytest.raises(CloudError, match="Reverting also failed"):
        workspace.push("b")
    remove_observer(vertex)
    with pytest.raises(CloudError, match="A request failed"):
        workspace.push("b")
    workspace.assert_versions("a")


def test_deployment_can_exceed_the_sdk_timeout(workspace, vertex):
    run_before_next_call(
        vertex, "DeployModel", lambda: setattr(vertex, "operation_seconds", 25 * 60)
    )
    workspace.push("a")
    workspace.assert_versions("a")


def test_sync_applies_a_concurrent_registry_change(workspace, vertex):
    for name in "abc":
        workspace.push(name)
    workspace.registry.rollback()
    run_before_next_call(vertex, "DeployModel", workspace.registry.rollback)
    assert workspace.run_command("endpoint", "--sync").code == 0
    workspace.assert_versions("a")


@pytest.mark.parametrize("method", WRITE_METHODS[1:-1])
@pytest.mark.parametrize("command", ["push", "rollback"])
def test_concurrent_commands_converge_on_the_live_model(workspace, vertex, clock, method, command):
    workspace.push("a")
    workspace.push("b")
    results = []

    def run_concurrent_command(_):
        del clock.sleep
        results.append(
            workspace.push("d") if command == "push" else workspace.run_command("rollback")
        )

    run_before_next_call(vertex, method, lambda: setattr(clock, "sleep", run_concurrent_command))
    with suppress(CloudError):
        workspace.push("c")
    active_versions = [
        each.version for each in workspace.registry.list_versions() if not each.rolled_back
    ]
    assert "d" in active_versions if command == "push" else results[0].code == 0
    workspace.assert_versions(*active_versions)
    assert all(sum(split.values()) == 100 for split in vertex.splits)


def test_rollback_redeploys_the_version_with_its_original_image(workspace, vertex, google):
    workspace.push("a")
    assert "no earlier model" in workspace.run_command("rollback").err
    workspace.update_settings(image=workspace.settings.endpoint.image + "-new")
    workspace.push("b")
    code, out, _ = workspace.run_command("rollback")
    assert (code, out.startswith("Version a, pushed")) == (0, True)
    workspace.assert_versions("a")
    assert vertex.splits[-2:] == [{"2": 100}, {"1": 100}]
    assert len(google.get_requests("UploadModel")) == 2


def test_rollback_that_cannot_deploy_changes_nothing(workspace):
    workspace.push("a")
    workspace.push("b")
    workspace.failure_modes["a"] = "exits"
    code, _, err = workspace.run_command("rollback")
    assert (code, "Could not deploy version a" in err) == (1, True)
    workspace.assert_versions("a", "b")


def test_endpoint_of_another_workspace_is_not_modified(workspace, google):
    workspace.push("a")
    google.calls.clear()
    workspace.update_settings("paths", data="gs://parts/staging")
    with pytest.raises(SettingsError, match="choose another endpoint.name"):
        workspace.push("b")
    assert workspace.run_command("endpoint", "--sync").code == 2
    assert {method for method, _ in google.calls} <= set(READ_METHODS)


def test_endpoint_with_another_model_is_not_modified(workspace, vertex, google):
    workspace.push("a")
    google.calls.clear()
    other = DeployedModel(id="7", model="projects/1/locations/us-central1/models/fraud")
    vertex.endpoints["parts"].deployed_models.append(other)
    with pytest.raises(SettingsError, match="serves model fraud"):
        workspace.push("b")
    assert {method for method, _ in google.calls} <= set(READ_METHODS)


@pytest.mark.parametrize(
    ("section", "values", "message"),
    [
        ("endpoint", {"image": ""}, "endpoint.image"),
        ("endpoint", {"service_account": ""}, "endpoint.service_account"),
        ("endpoint", {"min_replicas": 3}, "endpoint.max_replicas"),
        ("endpoint", {"name": "Parts_1"}, "endpoint.name"),
        ("gcp", {"project": ""}, "gcp.project"),
        ("paths", {"data": "data"}, "paths.data"),
        ("paths", {"secret": ""}, "paths.secret"),
    ],
)
def test_invalid_settings_are_rejected_before_any_request(
    workspace, google, section, values, message
):
    with pytest.raises(SettingsError, match=message):
        workspace.update_settings(section, **values)
        workspace.push("a")
    assert google.calls == []


def test_push_waits_for_the_first_traffic_split_to_take_effect(workspace, vertex):
    vertex.split_delay_seconds = 240
    workspace.push("a")
    workspace.assert_versions("a")
    assert vertex.splits == [{"1": 100}]


def test_rollback_deploys_the_latest_catalogue(
    workspace, vertex, small_catalogue, small_bundle, tmp_path
):
    name = BundleManifest.read(str(small_bundle)).info.version
    workspace.push(name, small_bundle)
    workspace.push("b")
    push_catalogue(workspace.registry, small_catalogue.catalogue[10:], tmp_path / "catalogue")
    assert workspace.run_command("rollback").code == 0
    workspace.assert_versions(name)
    [version] = workspace.get_vertex_versions().values()
    assert (
        BundleManifest.read(version.artifact_uri).info.active_item_count
        == len(small_catalogue.catalogue) - 10
    )
    assert workspace.run_command("endpoint").code == 0

    push_catalogue(workspace.registry, small_catalogue.catalogue[20:], tmp_path / "later")
    assert workspace.run_command("endpoint").code == 1
    assert workspace.run_command("endpoint", "--sync").code == 0
    [version] = workspace.get_vertex_versions().values()
    assert (
        BundleManifest.read(version.artifact_uri).info.active_item_count
        == len(small_catalogue.catalogue) - 20
    )
