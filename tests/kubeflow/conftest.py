import pytest

from partrec.kubeflow import client, runs
from tests.fakes.kfp_host import FakeKfpHost
from tests.fakes.pipelines import FakeVertexPipelines
from tests.kubeflow.deployments import format_cloud_settings, write_small_spec


@pytest.fixture(autouse=True)
def _disable_poll_delay(monkeypatch):
    monkeypatch.setattr(runs, "POLL_SECONDS", 0)


@pytest.fixture
def timeout_delay(monkeypatch):
    """Shortens the request timeout, and returns a delay in seconds that exceeds it."""
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_SECONDS", 0.3)
    return 0.5


@pytest.fixture
def vertex(google, site):
    site.write_settings(format_cloud_settings())
    return FakeVertexPipelines(google)


@pytest.fixture
def kubeflow(site):
    with FakeKfpHost() as host:
        site.write_settings(format_cloud_settings(host=host.url))
        yield host


@pytest.fixture(params=["vertex", "kubeflow"])
def service(request):
    """Each fake pipeline service, with `site` configured for it."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def spec_options(tmp_path_factory):
    """CLI options that select a two-step pipeline named zones. Only its second step is cached."""
    return "--spec", write_small_spec(tmp_path_factory.mktemp("spec") / "zones.yaml")
