"""The images, as `make test-images` builds them."""

import pytest

from tests.images.buildah import Image, call_buildah
from tests.serving.vertex.conftest import clock, vertex, workspace  # noqa: F401


@pytest.fixture(scope="session")
def pipeline_image():
    return Image("pipeline")


@pytest.fixture(scope="session")
def serving_image():
    return Image("serving")


@pytest.fixture(scope="module", autouse=True)
def _remove_containers():
    yield
    call_buildah("rm", "--all")
