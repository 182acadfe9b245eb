import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from google.api_core import datetime_helpers, retry

from partrec.components.pusher import pusher
from partrec.components.steps import STEPS
from partrec.pipeline.config.settings import load_settings
from partrec.recommender.bundle.manifest import BUNDLE_FORMAT, BundleInfo, BundleManifest
from partrec.recommender.bundle.registry import Registry
from partrec.serving.vertex import calls, predictions
from tests.fakes.secrets import SECRET
from tests.fakes.vertex import PROJECT, REGION, FakeVertex
from tests.recommender.synthetic_catalogue import KEY, SyntheticCatalogue
from tests.serving.vertex.containers import StubContainer
from tests.workspaces import call_partrec


class FakeClock:
    """`sleep` advances the time without waiting."""

    def __init__(self):
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds

    def utcnow(self):
        return datetime(2023, 7, 1) + timedelta(seconds=self.seconds)


class EndpointWorkspace:
    """A workspace with an endpoint. `failure_modes` is keyed by version name or image URI."""

    def __init__(self, directory, bucket, vertex):
        self.directory, self.bucket, self.vertex, self.failure_modes = directory, bucket, vertex, {}
        self._sections = {
            "paths": {"data": f"{bucket.uri}/data", "secret": SECRET},
            "gcp": {"project": PROJECT},
            "endpoint": {
                "name": "parts",
                "image": f"{REGION}-docker.pkg.dev/{PROJECT}/partrec/serving:1",
                "service_account": f"serving@{PROJECT}.iam.gserviceaccount.com",
            },
        }
        self.update_settings()
        self.registry = Registry(self.settings.paths.registry)
        vertex.start_container = self._start_container
        bucket.put(f"{bucket.uri}/blessing/verdict.json", b'{"blessed": true}')

    def update_settings(self, section="endpoint", **values):
        self._sections.setdefault(section, {}).update(values)
        lines = [
            f"{name}.{key} = {json.dumps(value)}\n"
            for name, section in self._sections.items()
            for key, value in section.items()
        ]
        (self.directory / "partrec.toml").write_text("".join(lines))
        self.settings = load_settings(self.directory / "partrec.toml")

    def push(self, name, directory=None):
        """Run the Pusher on `directory`, or else on a stub bundle whose version is `name`."""
        bundle = f"{self.bucket.uri}/bundles/{name}"
        if directory:
            self.bucket.put_directory(directory, f"{bundle}/final")
        else:
            info = BundleInfo(name, KEY.fingerprint, datetime(2023, 5, 1, tzinfo=UTC), 1)
            self.bucket.put(f"{bundle}/final/model", name.encode())
            manifest = msgspec.json.encode(BundleManifest(BUNDLE_FORMAT, info, {"model": name}))
            self.bucket.put(f"{bundle}/final/bundle.json", manifest)
        sections = {key: getattr(self.settings, key) for key in STEPS["pusher"].settings}
        uris = {key: f"{self.bucket.uri}/{key}" for key in ("blessing", "pushed_model")}
        return pusher(bundle=bundle, **uris, **sections)

    def run_command(self, *arguments):
        return call_partrec(*arguments, cwd=self.directory)

    def assert_versions(self, *expected):
        """Assert that the registry and Vertex have exactly `expected`, and the last is live."""
        versions = self.get_vertex_versions()
        assert [v.version for v in self.registry.list_versions() if not v.rolled_back] == [
            *expected
        ]
        assert sorted(model.version_description for model in versions.values()) == sorted(expected)
        endpoint = self.vertex.endpoints["parts"]
        serving = [
            (model.version_description, endpoint.traffic_split[each.id], model.version_aliases)
            for each in endpoint.deployed_models
            for model in [versions[each.model_version_id]]
        ]
        assert serving == [(name, 100, ["default"]) for name in expected[-1:]]
        assert len(self.vertex.containers) == len(serving)

    def get_vertex_versions(self):
        return {number: each.model for number, each in self.vertex.models.get("parts", {}).items()}

    def _start_container(self, spec, environment):
        container = StubContainer(spec, environment)
        container.failure_mode = self.failure_modes.get(
            container.version
        ) or self.failure_modes.get(spec.image_uri)
        return container


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    for module in (calls, predictions, retry):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(datetime_helpers, "utcnow", clock.utcnow)
    return clock


@pytest.fixture
def vertex(google, bucket, clock):
    vertex = FakeVertex(google, bucket, StubContainer, clock)
    yield vertex
    vertex.stop()


@pytest.fixture
def workspace(tmp_path, bucket, vertex):
    return EndpointWorkspace(tmp_path, bucket, vertex)


@pytest.fixture(scope="session")
def small_catalogue():
    return SyntheticCatalogue.generate(item_count=300, visitor_count=40)


@pytest.fixture(scope="session")
def small_bundle(small_catalogue, tmp_path_factory):
    return small_catalogue.build_bundle(tmp_path_factory.mktemp("small"), exact_up_to=0)
