"""One request of each kind for the `trained` workspace, and a comparison through an endpoint."""

from pathlib import Path

from google.cloud import aiplatform

from partrec.recommender.bundle.registry import Registry
from partrec.samples.generate import BUSIEST_USER
from partrec.serving import Recommender
from partrec.serving.vertex.predictions import convert_predictions
from tests.fakes.secrets import SECRET
from tests.fakes.vertex import PROJECT, REGION
from tests.predictions import remove_ids
from tests.workspaces import Workspace

_PARTS = [str(1_000_000 + index) for index in range(8)]

SAMPLE_INSTANCES = [
    {"explain": True, **instance}
    for instance in (
        {},
        {"user_id": BUSIEST_USER, "max_per": {"family": 2}},
        {"history": _PARTS[:3], "filter": {"qualified": True}},
        {"viewed_with": _PARTS[0]},
        {"similar_to": _PARTS[0]},
        {"query": "100nF", "facets": ["maker", "Voltage Rating"], "sort": "-Voltage Rating"},
        {"query": "capacitr", "filter": {"Voltage Rating": {"min": "25V"}}},
        {"candidates": _PARTS, "user_id": BUSIEST_USER, "facets": ["family"]},
    )
]


def deploy_trained_model(workspace, secrets, trained):
    """Push the live model of `trained` to the endpoint of `workspace`, and return its client."""
    paths = Workspace(trained).settings.paths
    secrets.add_version(SECRET, Path(paths.key).read_bytes())
    workspace.push("trained", Registry(paths.registry).get_live_uri())
    return aiplatform.Endpoint("parts", project=PROJECT, location=REGION)


def assert_predictions_equal_local_ones(endpoint, trained):
    model = Recommender.load(trained)
    actual = convert_predictions(endpoint.predict(SAMPLE_INSTANCES).predictions)
    assert remove_ids(actual) == remove_ids([*map(model.predict, SAMPLE_INSTANCES)])
    assert all(prediction.components for prediction in actual)
    assert {prediction.source for prediction in actual} == {"model", "popular", "search"}
    assert any(prediction.components[0].match for prediction in actual)
