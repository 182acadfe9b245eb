import json
import shutil
import sys
import threading
from contextlib import ExitStack

import fsspec
import pytest
from google.auth import exceptions
from google.oauth2.credentials import Credentials
from grpc import StatusCode

from partrec.core.gcp.clients import INSTALL_HINT
from partrec.core.pseudonyms import Key
from partrec.kubeflow.doctor import checks, resources, workspace
from partrec.warehouse.manifest import WarehouseManifest
from partrec.warehouse.store import Warehouse
from tests.fakes.bigquery import FakeBigQuery
from tests.fakes.dlp import FakeDlp
from tests.fakes.kfp_host import FakeKfpHost
from tests.fakes.pipelines import FakeVertexPipelines
from tests.fakes.resources import FakeResourceApis
from tests.fakes.secrets import SECRET, FakeSecretManager
from tests.fakes.vertex import FakeVertex
from tests.workspaces import Workspace

REPOSITORY = "us-central1-docker.pkg.dev/acme/partrec"
ACCOUNT = "pipeline@acme.iam.gserviceaccount.com"
PACKAGES = "artifactregistry/v1/projects/acme/locations/us-central1/repositories/partrec/packages"
PROJECT_PATH = "cloudresourcemanager/v1/projects/acme"
ACCOUNT_PATH = f"iam/v1/projects/-/serviceAccounts/{ACCOUNT}"
IMAGE_PATH = f"{PACKAGES}/pipeline/tags/1"
JOBS_PATH = "dataflow/v1b3/projects/acme/locations/us-central1/jobs"
UNIFORM_ACCESS = {"uniformBucketLevelAccess": {"enabled": True}}

BUCKETS = {f"paths.{name}": f"gs://{name}/site" for name in ("logs", "restricted", "data")}
BASE = {**BUCKETS, "paths.secret": SECRET, "gcp.project": "acme"}
DLP = {"privacy.deidentifier": "dlp"}
DATASET = {"bigquery.dataset": "partrec"}
VERTEX = {"orchestrator.image": f"{REPOSITORY}/pipeline:1", "orchestrator.service_account": ACCOUNT}
DATAFLOW = {**VERTEX, "beam.runner": "DataflowRunner"}
ENDPOINT = {
    "endpoint.name": "parts",
    "endpoint.image": f"{REPOSITORY}/small/serving@sha256:abc",
    "endpoint.service_account": ACCOUNT,
}


def run_doctor(site, settings=None):
    """Return (status, detail) by check name, and assert that the exit code is consistent."""
    if settings is not None:
        site.write_settings(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        )
    result = site.run_command("doctor", "--json")
    assert result.out, result.err
    results = {each["check"]: (each["status"], each["detail"]) for each in json.loads(result.out)}
    assert result.code == any(status == "failed" for status, _ in results.values())
    return results


def assert_only_problem(results, check, status, expected_detail):
    problems = {name: each for name, each in results.items() if each[0] in ("warning", "failed")}
    assert [(name, each[0]) for name, each in problems.items()] == [(check, status)], problems
    assert expected_detail in problems[check][1]


@pytest.fixture
def trained_site(trained, tmp_path):
    return Workspace(shutil.copytree(trained, tmp_path / "copy"))


def test_local_workspace_needs_no_credentials_and_is_not_modified(site, monkeypatch):
    monkeypatch.setattr("google.auth.default", raise_missing_credentials)
    before = sorted(site.directory.rglob("*"))
    lines = site.check_output("doctor").splitlines()
    assert [line.split()[1] for line in lines[:-2]] == (
        "settings logs restricted data key warehouse model".split()
    )
    assert lines[1].startswith("warning  logs        There are no logs in")
    assert lines[-1] == "6 ok, 1 warning."
    assert sorted(site.directory.rglob("*")) == before


def test_missing_or_mismatched_key_is_reported(trained_site):
    assert {status for status, _ in run_doctor(trained_site).values()} == {"ok"}
    (trained_site.directory / "restricted" / "key").unlink()
    results = run_doctor(trained_site)
    assert_only_problem(results, "key", "failed", "There is no key")
    assert results["model"] == ("skipped", "until key passes")
    Key.create(trained_site.settings.paths.key)
    results = run_doctor(trained_site)
    for check in ("warehouse", "model"):
        assert f"The {check} was made with key" in results[check][1]


@pytest.mark.parametrize(
    ("settings", "check", "expected_detail"),
    [
        ({"paths.data": "logs/out"}, "settings", "would read its output files as logs"),
        ({"paths.data": "."}, "settings", "paths.logs is inside paths.data"),
        ({"privacy.pseudonymize": ["searchPosition"]}, "settings", "takes text fields"),
        ({"paths.catalogue": "parts.csv"}, "catalogue", "correct paths.catalogue"),
        ({"paths.data": "partrec.toml/data"}, "data", "not a writable directory"),
    ],
)
def test_invalid_settings_are_reported(site, settings, check, expected_detail):
    site.write_log("a.json", b"{}")
    assert_only_problem(run_doctor(site, settings), check, "failed", expected_detail)


@pytest.mark.parametrize(
    ("content", "settings", "expected_detail"),
    [
        ("sku,maker\n1,Vishay\n", {}, "no column 'componentId', only 'sku, maker'"),
        ("componentId\n1\n", {"catalogue.extra_columns": ["krad"]}, "no column 'krad'"),
        ("componentId\n1\n", {"catalogue.columns.mker": "Brand"}, "did you mean 'maker'"),
        ("", {}, "The catalogue is empty"),
    ],
)
def test_missing_catalogue_columns_are_reported(site, content, settings, expected_detail):
    site.write_log("a.json", b"{}")
    (site.directory / "catalogue.csv").write_text(content)
    assert_only_problem(run_doctor(site, settings), "catalogue columns", "failed", expected_detail)


def test_world_readable_restricted_directory_is_reported(site):
    site.write_log("a.json", b"{}")
    (site.directory / "restricted").chmod(0o755)
    assert_only_problem(run_doctor(site), "restricted", "failed", "chmod 700")


class FakeProject:
    """A correctly configured project."""

    def __init__(self, google, storage, bigquery, resource_apis):
        self.google, self.storage, self.bigquery = google, storage, bigquery
        self.resources, self.buckets = resource_apis, storage.buckets
        self.secrets, self.dlp = FakeSecretManager(google), FakeDlp(google)
        FakeVertexPipelines(google)
        FakeVertex(google, storage, None, None)
        self.secrets.add_version()
        for name in ("logs", "restricted", "data"):
            storage.add_bucket(name, iamConfiguration=UNIFORM_ACCESS)
        storage.put("gs://logs/site/a.json", b"{}")
        bigquery.add_dataset("acme.partrec")
        self.resources.responses |= {
            PROJECT_PATH: {"lifecycleState": "ACTIVE"},
            ACCOUNT_PATH: {"email": ACCOUNT},
            IMAGE_PATH: {"name": "1"},
            f"{PACKAGES}/small%2Fserving/versions/sha256:abc": {"name": "sha256:abc"},
            JOBS_PATH: {},
        }

    def add_binding(self, bucket, member):
        self.buckets[bucket].bindings.append({"role": "roles/storage.admin", "members": [member]})


@pytest.fixture
def cloud(google, bucket, monkeypatch):
    monkeypatch.setattr("tests.fakes.pipelines.PARENT", "projects/acme/locations/us-central1")
    with ExitStack() as stack:
        resource_apis = stack.enter_context(FakeResourceApis())
        monkeypatch.setattr(resources, "API_URL_TEMPLATE", resource_apis.url_template)
        yield FakeProject(google, bucket, stack.enter_context(FakeBigQuery(bucket)), resource_apis)


def test_valid_project_passes_every_check_and_is_not_modified(cloud, site):
    cloud.resources.failure_statuses = [429, 503]
    files = cloud.storage.read_objects()
    results = run_doctor(site, BASE | DLP | DATASET | DATAFLOW | ENDPOINT)
    assert {name: each for name, each in results.items() if each[0] != "ok"} == {}
    assert results.keys() > {
        *("gcp extra", "credentials", "project", "gs://logs", "logs privacy", "key", "DLP"),
        *("dataset", "Dataflow", "endpoint", "submission", "Vertex"),
        *("pipeline image", "pipeline account", "serving image", "serving account"),
    }
    assert cloud.storage.read_objects() == files
    assert set(cloud.bigquery.calls) == {"datasets.get", "tables.get"}
    assert {method for method, _ in cloud.google.calls} == {
        *("AccessSecretVersion", "DeidentifyContent", "GetEndpoint", "ListPipelineJobs")
    }


def test_unused_services_are_not_checked(cloud, site):
    results = run_doctor(site, {"paths.secret": SECRET, "gcp.project": "acme"})
    assert list(results) == [
        *("settings", "gcp extra", "credentials", "logs", "restricted", "data"),
        *("key", "warehouse", "model"),
    ]
    assert not cloud.storage.calls


def test_remote_catalogue_is_downloaded_unless_it_is_too_large(cloud, site, monkeypatch):
    uri = "gs://data/parts.csv"
    cloud.storage.put(uri, b"sku,Maker\n1,Vishay\n")
    settings = BASE | {"paths.catalogue": uri, "catalogue.columns.componentId": "sku"}
    assert run_doctor(site, settings)["catalogue columns"] == ("ok", "componentId, maker")
    monkeypatch.setattr(workspace, "MAX_DOWNLOAD_BYTES", 10)
    assert_only_problem(run_doctor(site), "catalogue columns", "warning", "too large to download")
    assert cloud.storage.get_requests("download") == [uri]


@pytest.mark.parametrize(("dataset", "data"), [("US", "US-CENTRAL1"), ("EU", "EUROPE-WEST1")])
def test_dataset_can_be_in_a_multi_region_that_contains_the_bucket(cloud, site, dataset, data):
    cloud.bigquery.add_dataset("acme.partrec", location=dataset)
    cloud.buckets["data"].fields["location"] = data
    assert run_doctor(site, BASE | DATASET)["dataset"] == ("ok", f"partrec, in {dataset.lower()}")


def store_other_pseudonym_sample(_):
    Warehouse("gs://data/site/warehouse").publish_manifest(
        WarehouseManifest(pseudonym_sample="other")
    )


def deny_method(method):
    return lambda cloud: cloud.google.inject_failures(method, StatusCode.PERMISSION_DENIED)


def set_response(name, response):
    return lambda cloud: cloud.resources.responses.update({name: response})


def set_bucket_fields(name, **fields):
    return lambda cloud: cloud.buckets[name].fields.update(fields)


def deny_bucket_permission(name, permission):
    return lambda cloud: cloud.buckets[name].denied.add(permission)


def set_dataset_fields(**fields):
    return lambda cloud: cloud.bigquery.add_dataset("acme.partrec", **fields)


MISCONFIGURATIONS = [
    ({**DLP, "gcp.project": ""}, None, "project", "failed", "set gcp.project"),
    (
        DLP,
        set_response(PROJECT_PATH, {"lifecycleState": "DELETE_REQUESTED"}),
        "project",
        "failed",
        "no active",
    ),
    (DLP, set_response(PROJECT_PATH, 403), "project", "warning", "or you lack permission"),
    (
        {},
        lambda cloud: cloud.buckets.pop("data"),
        "gs://data",
        "failed",
        "There is no bucket gs://data",
    ),
    ({}, set_bucket_fields("logs", location="EU"), "gs://logs", "warning", "bucket is in eu"),
    (
        {},
        deny_bucket_permission("data", "storage.objects.delete"),
        "data",
        "failed",
        "roles/storage.objectAdmin",
    ),
    (
        VERTEX,
        deny_bucket_permission("logs", "storage.objects.get"),
        "logs",
        "warning",
        "use a service account",
    ),
    (
        {},
        lambda cloud: cloud.add_binding("logs", "allUsers"),
        "logs privacy",
        "failed",
        "open to allUsers",
    ),
    (
        {},
        lambda cloud: cloud.add_binding("logs", "projectViewer:acme"),
        "logs privacy",
        "warning",
        "viewers",
    ),
    ({}, set_bucket_fields("logs", iamConfiguration={}), "logs privacy", "warning", "uniform"),
    (
        {},
        set_bucket_fields("data", versioning={"enabled": True}),
        "data privacy",
        "warning",
        "erased",
    ),
    (
        {},
        deny_bucket_permission("logs", "storage.buckets.getIamPolicy"),
        "logs privacy",
        "warning",
        "inspect",
    ),
    (
        {"paths.restricted": "gs://data/raw"},
        None,
        "restricted privacy",
        "warning",
        "another bucket",
    ),
    ({}, lambda cloud: cloud.secrets.versions.clear(), "key", "failed", "partrec init"),
    ({}, deny_method("AccessSecretVersion"), "key", "failed", "roles/secretmanager.secretAccessor"),
    (VERTEX, deny_method("AccessSecretVersion"), "key", "warning", "use a service account"),
    (DLP, deny_method("DeidentifyContent"), "DLP", "failed", "roles/dlp.user"),
    (DLP, store_other_pseudonym_sample, "DLP", "failed", "set privacy.deidentifier back"),
    (
        DATASET,
        lambda cloud: cloud.bigquery.datasets.clear(),
        "dataset",
        "warning",
        "no dataset partrec",
    ),
    (
        DATASET,
        lambda cloud: cloud.bigquery.denied_operations.add("datasets.get"),
        "dataset",
        "failed",
        "dataEditor",
    ),
    (
        DATASET,
        set_dataset_fields(location="EU"),
        "dataset",
        "failed",
        "into eu from a bucket in us-",
    ),
    (
        DATASET,
        set_dataset_fields(defaultPartitionExpirationMs="5"),
        "dataset",
        "warning",
        "will expire",
    ),
    ({**DATASET, "paths.data": "data"}, None, "dataset", "failed", "set paths.data to gs://"),
    ({**DATAFLOW, "beam.options": ["--zome=b"]}, None, "Dataflow", "failed", "no option --zome"),
    (DATAFLOW, set_response(JOBS_PATH, 403), "Dataflow", "warning", "roles/dataflow.developer"),
    ({**ENDPOINT, "endpoint.image": ""}, None, "endpoint", "failed", "needs endpoint.image"),
    (ENDPOINT, deny_method("GetEndpoint"), "endpoint", "failed", "grant roles/aiplatform.user"),
    ({**VERTEX, "paths.module": "partrec.toml"}, None, "submission", "failed", "paths.module"),
    (VERTEX, deny_method("ListPipelineJobs"), "Vertex", "failed", "grant roles/aiplatform.user"),
    (VERTEX, set_response(IMAGE_PATH, 404), "pipeline image", "failed", "There is no image"),
    ({**VERTEX, "orchestrator.image": "x/y:1"}, None, "pipeline image", "warning", "Registry"),
    (VERTEX, set_response(ACCOUNT_PATH, 404), "pipeline account", "failed", "no service account"),
    (
        VERTEX,
        set_response(ACCOUNT_PATH, {"disabled": True}),
        "pipeline account",
        "failed",
        "disabled",
    ),
    (
        VERTEX,
        lambda cloud: cloud.resources.denied_permissions.add("iam.serviceAccounts.actAs"),
        "pipeline account",
        "failed",
        "act as",
    ),
]


@pytest.mark.parametrize(
    ("settings", "break_cloud", "check", "status", "expected_detail"), MISCONFIGURATIONS
)
def test_each_misconfiguration_is_reported_once(
    cloud, site, settings, break_cloud, check, status, expected_detail
):
    if break_cloud:
        break_cloud(cloud)
    assert_only_problem(run_doctor(site, BASE | settings), check, status, expected_detail)


def test_kubeflow_host_is_checked_instead_of_vertex(cloud, site):
    with FakeKfpHost() as host:
        settings = BASE | VERTEX | {"orchestrator.host": host.url}
        results = run_doctor(site, settings)
        assert results["Kubeflow"][0] == "ok"
        assert not results.keys() & {"Vertex", "project", "pipeline account"}
        settings["orchestrator.host"] += "/wrong"
        assert_only_problem(
            run_doctor(site, settings), "Kubeflow", "failed", "correct orchestrator.host"
        )


def test_missing_gcp_extra_gives_an_install_hint(cloud, site, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.dlp_v2", None)
    assert_only_problem(run_doctor(site, BASE | DLP), "gcp extra", "failed", INSTALL_HINT)


def raise_missing_credentials(*_, **__):
    raise exceptions.DefaultCredentialsError


@pytest.mark.parametrize(
    "default", [raise_missing_credentials, lambda *_: (Credentials(None), None)]
)
def test_no_service_is_called_without_valid_credentials(cloud, site, monkeypatch, default):
    monkeypatch.setattr("google.auth.default", default)
    results = run_doctor(site, BASE | DLP | DATASET | VERTEX)
    assert_only_problem(results, "credentials", "failed", "gcloud auth application-default login")
    assert not cloud.google.calls + cloud.storage.calls + cloud.bigquery.calls


def test_check_that_hangs_or_raises_does_not_stop_the_others(monkeypatch):
    monkeypatch.setattr(checks, "CHECK_TIMEOUT_SECONDS", 0.5)
    released = threading.Event()
    plan = {"hangs": released.wait, "breaks": lambda: int("198.18.0.1"), "works": lambda: "fine"}
    results = list(checks.run_checks(checks.Check(*each) for each in plan.items()))
    released.set()
    assert results[0].detail.startswith("Timed out")
    assert [(each.status, each.detail) for each in results[1:]] == [
        ("failed", "Unexpected ValueError."),
        ("ok", "fine"),
    ]


def test_password_and_signature_in_a_url_are_redacted(site):
    fsspec.filesystem("memory").pipe(
        "memory://me:hidden@host/parts.csv?sig=hidden", b"componentId\n1"
    )
    for name in ("parts", "missing"):
        site.write_settings(f'paths.catalogue = "memory://me:hidden@host/{name}.csv?sig=hidden"')
        _, out, err = site.run_command("doctor")
        assert f"memory://host/{name}.csv" in out
        assert "hidden" not in out + err
