import gc
import json
import logging
import threading
import tracemalloc
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

from partrec.core import storage
from partrec.recommender.bundle.manifest import BundleManifest
from partrec.recommender.bundle.registry import Registry
from partrec.serving import Instance, Recommender
from partrec.serving.app import create_app
from partrec.serving.settings import ServerSettings
from tests.fakes.tf_serving import parse_model_status
from tests.polling import wait_until
from tests.predictions import remove_ids
from tests.recommender.synthetic_catalogue import KEY, USERS
from tests.serving.in_process_app import post_instances, start_app


@pytest.fixture(scope="module")
def client(bundle, tmp_path_factory):
    with start_app(bundle, tmp_path_factory.mktemp("server")) as client:
        yield client


def test_every_platform_route_matches_the_python_api(
    synthetic, bundle, exact, tmp_path, monkeypatch
):
    route = "/v1/endpoints/7/deployedModels/9"
    monkeypatch.setenv("AIP_HEALTH_ROUTE", route)
    monkeypatch.setenv("AIP_PREDICT_ROUTE", f"{route}:predict")
    instances = [
        {"user_id": USERS[0], "explain": True},
        {"history": synthetic.get_history_ids(5)},
        {},
    ]
    expected = remove_ids([*map(exact.predict, instances)])
    version, model = exact.info.version, "/v1/models/partrec"
    with start_app(bundle, tmp_path) as client:
        for prefix in (route, model, f"{model}/versions/{version}"):
            response = post_instances(client, *instances, path=f"{prefix}:predict")
            assert remove_ids(response.json()) == {"predictions": expected}
            assert client.get(prefix).status_code == 200
        assert client.get("/v1/models").json() == {"models": ["partrec"]}
        assert client.get(model).json().items() >= {"name": "partrec", "ready": True}.items()
        for path in ("/v1/models/other:predict", f"{model}/versions/1:predict", "/nowhere"):
            response = post_instances(client, {}, path=path)
            assert (response.status_code, list(response.json())) == (404, ["error"])


def test_typed_tf_serving_client_parses_the_status_and_predicts_with_its_version(client):
    model_path = "/v1/models/partrec"
    response = parse_model_status(client.get(model_path).text, ignore_unknown_fields=True)
    [version_status] = response.model_version_status
    assert version_status.state == version_status.AVAILABLE
    assert version_status.HasField("status") and version_status.status.error_code == 0

    version_path = f"{model_path}/versions/{version_status.version}"
    assert parse_model_status(client.get(version_path).text) == response
    versioned = post_instances(client, {}, path=f"{version_path}:predict").json()
    assert remove_ids(versioned) == remove_ids(post_instances(client, {}).json())
    assert client.get(f"{model_path}/versions/{version_status.version + 1}").status_code == 404


def test_health_reports_the_model_and_catalogue_versions(client, exact):
    assert client.get("/health").json() == {
        "status": "ok",
        "model_version": exact.info.version,
        "catalogue_version": exact.bundle.catalogue.version or None,
    }


def test_doubles_nulls_parameters_and_columnar_inputs_are_equivalent_to_rows(client, synthetic):
    part = synthetic.get_history_ids(5)[0]
    (expected,) = remove_ids(
        post_instances(client, {"history": [part], "k": 5}).json()["predictions"]
    )
    for body in (
        {"instances": [{"history": [float(part)], "k": 5.0, "filter": None}]},
        {"instances": [{"history": [part]}], "parameters": {"k": 5}, "signature_name": "any"},
    ):
        assert remove_ids(client.post("/predict", json=body).json()) == {"predictions": [expected]}
    response = client.post("/predict", json={"inputs": {"history": [[part]], "k": [5]}})
    assert remove_ids(response.json()) == {
        "outputs": {name: [value] for name, value in expected.items()}
    }


@pytest.mark.parametrize(
    "body, expected_message",
    [
        (b"", "JSON"),
        (b'{"instances": [{"user_id": "\xff"}]}', "JSON"),
        (b'{"instances": [{"filter": {"maker": ' + b"[" * 100_000, "nested"),
        ({}, "`instances`"),
        ([], "object"),
        ({"instance": []}, "`instance`"),
        ({"instances": ["1626"]}, "`instances[0]`"),
        ({"instances": [{}, {"k": 0}]}, "instances[1]: Expected `int` >= 1 - at `k`"),
        ({"instances": [{"k": 2.5}]}, "`k`"),
        ({"instances": [{"k": True}]}, "`k`"),
        ({"instances": [{"k": 1001}]}, "`k` is limited to 1,000"),
        ({"instances": [{"userId": "1"}]}, "`userId`"),
        ({"instances": [{"user_id": 2.0**60}]}, "`user_id`"),
        ({"instances": [{"history": [["1"]]}]}, "`history[0]`"),
        ({"instances": [{"history": ["1"] * 1001}]}, "`history` is limited"),
        ({"instances": [{"exclude": ["1"] * 1001}]}, "`exclude` is limited"),
        ({"instances": [{"filter": {"maker": ["1"] * 1001}}]}, "`filter.maker` is limited"),
        ({"instances": [{}, {"filter": {"colour": "red"}}]}, "instances[1]: There is no column"),
        ({"instances": [{}] * 1001}, "`instances` is limited"),
        ({"instances": [{"k": 1000}] * 101}, "The sum of `k` and `offset` is limited"),
        ({"instances": [{"k": 600, "max_per": {"maker": 1}}] * 2}, "`max_per` is limited"),
        ({"instances": [{}] * 101, "parameters": {"filter": {"maker": [1] * 1000}}}, "`filter`"),
        ({"inputs": {"k": [1], "history": []}}, "`inputs`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_for_a_malformed_request_names_the_field(client, body, expected_message):
    response = client.post(
        "/predict", content=body if isinstance(body, bytes) else json.dumps(body)
    )
    assert response.status_code == 400
    assert expected_message in response.json()["error"]


def test_oversized_body_is_rejected_with_or_without_content_length(client):
    for content in (b" " * 1_500_001, iter([b" " * 800_000] * 2)):
        assert client.post("/predict", content=content).status_code == 413


def test_openapi_document_has_the_fields_and_limits(client):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert schemas["Instance"]["properties"]["k"]["anyOf"][0]["maximum"] == 1000
    component = post_instances(client, {"explain": True}).json()["predictions"][0]["components"][0]
    assert {"componentId", "why"} < set(component) < set(schemas["Component"]["properties"])
    assert "/predict" in document["paths"]


def test_requests_are_counted_and_never_logged(bundle, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    with start_app(bundle, tmp_path) as client:
        post_instances(client, {"user_id": USERS[0]}, {"user_id": "secret"})
        post_instances(client, {"secret": 1})
        monkeypatch.setattr(Recommender, "predict", lambda _, instance: {}[instance.user_id])
        assert post_instances(client, {"user_id": "secret"}).status_code == 500
        metrics = client.get("/metrics").text
    for status in (200, 400, 500):
        assert f'partrec_requests_total{{status="{status}"}} 1.0' in metrics
    assert 'partrec_predictions_total{source="popular"} 1.0' in metrics
    assert "KeyError" in caplog.text
    assert not any(value in caplog.text + metrics for value in ("secret", USERS[0]))


def test_slow_request_blocks_neither_health_checks_nor_small_requests(
    bundle, tmp_path, monkeypatch
):
    started, release, predict = threading.Event(), threading.Event(), Recommender.predict

    def block_if_large(self, instance):
        if instance.page_size > 500:
            started.set()
            assert release.wait(30)
        return predict(self, instance)

    monkeypatch.setattr(Recommender, "predict", block_if_large)
    with start_app(bundle, tmp_path, max_waiting=1) as client, ThreadPoolExecutor() as pool:
        slow_response = pool.submit(post_instances, client, {"k": 1000})
        assert started.wait(30)
        assert client.get("/health").status_code == post_instances(client, {}).status_code == 200
        assert post_instances(client, {"k": 1000}).status_code == 429
        assert not slow_response.done()
        release.set()
        assert slow_response.result().status_code == 200


def test_status_is_503_until_the_model_is_loaded(bundle, tmp_path):
    registry = Registry(str(tmp_path / "registry"))
    settings = ServerSettings(poll_seconds=0.02)
    with TestClient(create_app(registry.uri, KEY, settings, tmp_path)) as client:
        assert client.get("/health").status_code == post_instances(client, {}).status_code == 503
        registry.push(bundle)
        wait_until(lambda: client.get("/health").status_code == 200)


@pytest.mark.parametrize("is_remote", [False, True])
def test_corrupt_version_is_skipped_and_an_erasure_still_applies(
    bundle, later_bundles, exact, tmp_path, is_remote
):
    registry = Registry(f"memory://{uuid.uuid4()}" if is_remote else str(tmp_path / "registry"))
    registry.push(bundle)
    corrupt_bundle = str(tmp_path / "corrupt")
    storage.copy_directory(str(later_bundles[0]), corrupt_bundle)
    # An erasure neither reads nor rewrites this file, so the bundle stays corrupt after one.
    storage.write_bytes(f"{corrupt_bundle}/index/cells/effort.json", b"invalid")

    def get_prediction(client):
        return post_instances(client, {"user_id": USERS[0]}).json()["predictions"][0]

    with start_app(registry.uri, tmp_path) as client:
        registry.push(corrupt_bundle)
        wait_until(lambda: 'outcome="refused"' in client.get("/metrics").text)
        assert get_prediction(client)["model_version"] == exact.info.version
        registry.erase_users([KEY.pseudonymize(USERS[0])])
        wait_until(lambda: get_prediction(client)["source"] == "popular")
    with start_app(registry.uri, tmp_path) as restarted:
        assert get_prediction(restarted)["model_version"] == exact.info.version
        registry.push(later_bundles[1])
        latest_version = BundleManifest.read(str(later_bundles[1])).info.version
        wait_until(lambda: get_prediction(restarted)["model_version"] == latest_version)
    storage.remove(registry.uri)


def test_released_model_is_unmapped_without_garbage_collection(synthetic, later_bundles):
    gc.disable()
    try:
        model = Recommender.load(later_bundles[0])
        model.predict(
            {
                "history": synthetic.get_history_ids(0),
                "filter": {"qualified": True},
                "explain": True,
            }
        )
        arrays = [
            model.columns["maker"].rows,
            model.bundle.index.unique_vectors.member_rows,
            model.weights.id_embeddings,
        ]
        references = [*map(weakref.ref, arrays)]
        del model, arrays
        assert [array() is None for array in references] == [True] * 3
    finally:
        gc.enable()


_ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3)
    | st.dictionaries(st.sampled_from(["min", "max"]), inner),
    max_leaves=4,
)
_COLUMNS = st.sampled_from(["maker", "familyPath", "qualified", "radiationTolerance"])


@settings(max_examples=200)
@given(
    st.sampled_from(Instance.__struct_fields__), _ANY_JSON | st.dictionaries(_COLUMNS, _ANY_JSON)
)
def test_arbitrary_field_values_cause_no_server_error(client, field, value):
    assert post_instances(client, {field: value}, {"filter": value}).status_code in (200, 400)


def test_distinct_requests_leak_no_memory(synthetic, approximate):
    def predict_range(first):
        for index in range(first, first + 500):
            item_filter = {"radiationTolerance": {"min": index / 100}}
            history = [synthetic.ids[index], f"unknown-{index}"]
            approximate.predict({"user_id": index, "history": history, "filter": item_filter})

    tracemalloc.start()
    try:
        predict_range(0)
        before = tracemalloc.get_traced_memory()[0]
        predict_range(500)
        assert (
            tracemalloc.get_traced_memory()[0] - before < 500 * 40
        )  # under one string per request
    finally:
        tracemalloc.stop()
