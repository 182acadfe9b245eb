"""Vertex's client against the serving image, which FakeVertex starts with Vertex's variables."""

import json
import shutil
from functools import partial
from types import SimpleNamespace

import pytest
from google.api_core.exceptions import InvalidArgument

from partrec.samples.generate import BUSIEST_USER
from partrec.serving import Recommender
from tests.fakes.secrets import FakeSecretManager
from tests.polling import wait_until
from tests.predictions import remove_ids
from tests.serving.vertex.containers import SubprocessContainer
from tests.serving.vertex.sample_requests import (
    SAMPLE_INSTANCES,
    assert_predictions_equal_local_ones,
    deploy_trained_model,
)


def test_the_vertex_client_gets_the_local_predictions(
    serving_image, workspace, vertex, google, trained
):
    vertex.start_container = partial(SubprocessContainer, serving_image.start_entry_point)
    endpoint = deploy_trained_model(workspace, FakeSecretManager(google), trained)
    assert_predictions_equal_local_ones(endpoint, trained)
    with pytest.raises(InvalidArgument, match="did you mean `maker`"):
        endpoint.predict([{"filter": {"makr": "Vishay"}}])

    [container] = vertex.containers.values()
    vertex.stop()
    assert container.process.returncode == 0, container.log
    assert "Listening on http://0.0.0.0:" in container.log
    assert "WARNING" not in container.log and BUSIEST_USER not in container.log


def test_the_keys_owner_can_serve_a_read_only_registry(serving_image, trained, tmp_path):
    """The `docker run` command of docs/serving.md, by a user that the image does not have."""
    key_file = shutil.copy(trained / "restricted/key", tmp_path)
    shutil.chown(key_file, 4321)
    mounts = [f"--volume={trained}/data/registry:/registry:ro", f"--volume={key_file}:/key:ro"]
    start_process = partial(serving_image.start_entry_point, options=["--user=4321", *mounts])
    spec = SimpleNamespace(command=[], args=["--model=/registry", "--key=/key", "--workers=2"])
    container = SubprocessContainer(start_process, spec, {})
    try:
        wait_until(lambda: container.is_healthy("/health"))
        status, body = container.post("/predict", json.dumps({"instances": SAMPLE_INSTANCES}))
    finally:
        container.stop()
    assert status == 200, body
    expected = [*map(Recommender.load(trained).predict, SAMPLE_INSTANCES)]
    assert remove_ids(json.loads(body)["predictions"]) == remove_ids(expected)


def test_the_user_is_not_root_and_cannot_change_the_installation(serving_image):
    result = serving_image.run_command("sh", "-c", "id --user; find /opt -writable ! -type l")
    assert result == (0, "10001\n", "")
