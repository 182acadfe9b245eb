import os
import runpy
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from partrec.samples.generate import generate
from tests.workspaces import Workspace, call_partrec

pytest_plugins = ["tests.recommender.fixtures"]

_OFFLINE = Path(__file__).parent / "offline"
runpy.run_path(str(_OFFLINE / "sitecustomize.py"))
os.environ.update(
    PYTHONPATH=str(_OFFLINE),
    NO_GCE_CHECK="true",
    TF_CPP_MIN_LOG_LEVEL="3",
    # Otherwise each subprocess would compile partrec again, if the environment sets it.
    PYTHONDONTWRITEBYTECODE="",
    # Idle threads that spin would take the CPU from the other pytest-xdist worker.
    OMP_WAIT_POLICY="passive",
    OPENBLAS_THREAD_TIMEOUT="4",
    # glibc retains freed memory, so that large temporary buffers cause no page faults.
    MALLOC_TOP_PAD_=str(128 << 20),
    # gRPC bypasses Python's sockets, so proxy its non-loopback traffic to a closed local port.
    grpc_proxy="http://127.0.0.1:9",
    no_grpc_proxy="localhost,127.0.0.1",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    BIGQUERY_EMULATOR_HOST="http://127.0.0.1:9",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _shorten_retry_delay(monkeypatch):
    monkeypatch.setattr("partrec.core.gcp.clients.INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture(scope="session")
def partrec():
    """Calls the command line in this process: partrec("run", cwd=directory).code == 0"""
    return call_partrec


@pytest.fixture
def site(tmp_path):
    """A new workspace without logs."""
    return Workspace(tmp_path / "site")


@pytest.fixture
def google(monkeypatch):
    """Google's gRPC services, without any methods until a fake registers them."""
    from tests.fakes.rpc import FakeGrpcServer

    services = FakeGrpcServer()
    monkeypatch.setenv("FAKE_GRPC_ADDRESS", services.address)
    yield services
    services.stop()


@pytest.fixture
def bucket():
    """Cloud Storage, with one empty bucket at `bucket.uri`."""
    from tests.fakes.storage import FakeCloudStorage

    with FakeCloudStorage() as storage:
        yield storage


@pytest.fixture
def bigquery(bucket):
    """BigQuery, with no dataset yet."""
    from tests.fakes.bigquery import FakeBigQuery

    with FakeBigQuery(bucket) as service:
        yield service


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The directory of a small sample workspace after one full run. Copy it before changing it."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (
        base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    ) / "trained"
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            generate(directory, parts=600, events=6_000, days=6, servers=2)
            Workspace(directory).check_output("run")
    return directory
