import tempfile

import pytest

from tests.cluster.clusters import Cluster
from tests.cluster.hosts import ADDRESSES, create_network


@pytest.fixture(scope="session", autouse=True)
def _network(tmp_path_factory):
    temp_directory = str(tmp_path_factory.mktemp("temp"))  # each host mounts its own over it
    with pytest.MonkeyPatch.context() as monkeypatch, create_network():
        monkeypatch.setenv("TEST_HOST_ADDRESSES", " ".join(ADDRESSES.values()))
        monkeypatch.setenv("TMPDIR", temp_directory)
        monkeypatch.setattr(tempfile, "tempdir", temp_directory)
        monkeypatch.setattr("partrec.ingest.logs.file_groups.MAX_GROUP_BYTES", 0)  # a task per log
        yield


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Two workers, each of which its Dask nanny restarts."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_scheduler()
        cluster.start_workers(2)
        yield cluster


@pytest.fixture
def empty_cluster(tmp_path_factory):
    """A scheduler without workers, which the test may break."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_scheduler()
        yield cluster
