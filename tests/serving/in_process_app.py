"""Runs the HTTP application in this process."""

from contextlib import contextmanager

from starlette.testclient import TestClient

from partrec.serving.app import create_app
from partrec.serving.settings import ServerSettings
from tests.polling import wait_until
from tests.recommender.synthetic_catalogue import KEY


@contextmanager
def start_app(source, temp_directory, **settings):
    app = create_app(
        str(source), KEY, ServerSettings(poll_seconds=0.02, **settings), temp_directory
    )
    with TestClient(app) as client:
        wait_until(lambda: client.get("/health").status_code == 200)
        yield client


def post_instances(client, *instances, path="/predict"):
    return client.post(path, json={"instances": instances})
