import base64
import bz2
import contextlib
import re
import sys
import zlib

import pytest
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner, DataflowRuntimeException
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
from apitools.base.py.exceptions import HttpError

from partrec.components.beam.job import BeamJob
from partrec.components.beam.partitions import Partition
from partrec.components.beam.settings import BeamSettings
from partrec.components.steps import STEPS
from partrec.core.errors import PartrecError, SettingsError
from partrec.core.gcp.clients import INSTALL_HINT, GcpSettings
from partrec.core.settings import Paths
from partrec.pipeline.config.orchestrator import OrchestratorSettings
from partrec.pipeline.config.settings import Settings, add_beam_options
from tests.fakes.dataflow import intercept_dataflow_jobs
from tests.fakes.dlp import FakeDlp
from tests.fakes.secrets import SECRET, FakeSecretManager
from tests.workspaces import encode_json_lines, make_events

IMAGE = "europe-west1-docker.pkg.dev/acme/partrec/pipeline:1"
ACCOUNT = "pipeline@acme.iam.gserviceaccount.com"
PATHS = Paths("gs://parts/logs", restricted="gs://parts/restricted", data="gs://parts/data")
SETTINGS = f"""
[paths]
logs = "{PATHS.logs}"
restricted = "{PATHS.restricted}"
data = "{PATHS.data}"
secret = "{SECRET}"
[privacy]
deidentifier = "dlp"
[beam]
runner = "DataflowRunner"
[gcp]
project = "acme"
region = "europe-west1"
[orchestrator]
image = "{IMAGE}"
service_account = "{ACCOUNT}"
"""
SERVER = "203.0.113.77"


def create_beam_settings(*options, paths=PATHS, project="acme", image=IMAGE):
    beam = BeamSettings("DataflowRunner", options=options)
    gcp, orchestrator = GcpSettings(project), OrchestratorSettings(image=image)
    return add_beam_options(Settings(paths, beam=beam, gcp=gcp, orchestrator=orchestrator)).beam


@pytest.fixture
def dry_runs(monkeypatch):
    """The jobs. As on Dataflow, each task may have two attempts and repeat after it finishes."""
    run_partition = Partition.run

    def run_twice(partition, *arguments):
        for _ in range(2):
            run_partition(partition, *arguments)

    monkeypatch.setattr(Partition, "run", run_twice)
    return intercept_dataflow_jobs(monkeypatch, EmbeddedPythonEnvironment.default(), 1)


def extract_payload(job):
    """The bytes sent to Dataflow, and the decompressed functions and values in them."""
    payload = job.proto_pipeline.SerializeToString() + job.json().encode()
    payload += repr(job.options.get_all_options()).encode()
    unpacked = [payload]
    for text in re.findall(rb"(?:QlpoO|eN)[A-Za-z0-9+/]+", payload):
        for unpack in (bz2.BZ2Decompressor(), zlib.decompressobj()):
            with contextlib.suppress(OSError, ValueError, zlib.error):
                unpacked.append(unpack.decompress(base64.b64decode(text[: len(text) // 4 * 4])))
    return b"".join(unpacked)


def test_every_beam_step_passes_a_dry_run_and_its_graph_executes(dry_runs, bucket, google, site):
    FakeSecretManager(google).add_version()
    FakeDlp(google)
    site.write_settings(SETTINGS)
    bucket.put(
        f"{PATHS.logs}/{SERVER}/a.json",
        encode_json_lines(make_events(30) + make_events(10, "2023-05-16")),
    )
    assert "40 loaded; 40 events in all" in site.load_logs()

    steps = [step for step in STEPS.values() if "beam" in step.settings][:4]
    key = site.key.secret
    for job, step in zip(dry_runs, steps, strict=True):
        options = job.options.get_all_options()
        assert options["job_name"].startswith(f"partrec-{step.outputs[0]}-")
        assert (options["project"], options["region"]) == ("acme", "europe-west1")
        assert (options["sdk_location"], options["service_account_email"]) == ("container", ACCOUNT)
        assert "use_runner_v2" in options["experiments"]
        for location in (options["temp_location"], options["staging_location"]):
            assert location.startswith(f"{PATHS.staging}/dataflow/")
        [environment] = job.proto_pipeline.components.environments.values()
        assert IMAGE.encode() in environment.payload
        payload = extract_payload(job)
        assert (
            b"partrec.components.beam.remote" in payload
        ), "the search must cover pickled functions"
        for secret in (key, base64.b64encode(key), key.hex().encode(), SERVER.encode()):
            assert secret not in payload

    assert not bucket.read_objects(PATHS.staging)
    written = {uri for uri in bucket.get_requests("upload") if "/events/Split-all/" in uri}
    assert (len(written), len(written & bucket.read_objects().keys())) == (4, 2)


def test_tasks_bound_the_worker_count(dry_runs, bucket):
    beam = create_beam_settings("--machine_type=n2-standard-4")
    job = BeamJob(range, str)
    assert sorted(job.run([(1, 0), (2, 0), (2, 0)], PATHS.runs, beam)) == [*"00011"]
    assert job.run([(0, 0)], PATHS.runs, beam) == job.run([], PATHS.runs, beam) == []
    options = [job.options.get_all_options() for job in dry_runs]
    assert [(o["num_workers"], o["max_num_workers"]) for o in options] == [(2, 2), (1, 1)]
    assert options[0]["machine_type"] == "n2-standard-4"
    # Without a shuffle after it, Dataflow would read every task on the worker that lists them.
    transforms = dry_runs[0].proto_pipeline.components.transforms.values()
    assert any(re.fullmatch("Tasks/.*GroupByKey", step.unique_name) for step in transforms)


def test_a_job_that_did_not_run_is_not_treated_as_empty(dry_runs, bucket):
    with pytest.raises(SettingsError, match="left no results"):
        BeamJob(range, str).run([(1, 0)], PATHS.runs, create_beam_settings("--dry_run=true"))


@pytest.mark.parametrize("job", [BeamJob(int, str), BeamJob(str.split, int)], ids=["read", "write"])
def test_a_workers_error_does_not_quote_the_data(dry_runs, bucket, job):
    with pytest.raises(
        PartrecError, match=r"partrec-runs-\w+ failed. On worker \S+ Unexpected ValueError.$"
    ):
        job.run([(SERVER, 0)], PATHS.runs, create_beam_settings())
    assert SERVER not in dry_runs[-1]
    assert not bucket.read_objects()


class FailingJobResult:
    cancelled = False

    def __init__(self, failure):
        self._failure = failure

    def wait_until_finish(self):
        raise self._failure

    def cancel(self):
        self.cancelled = True


@pytest.mark.parametrize(
    ("failure", "error_type", "cause"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, None),
        (HttpError({"status": "403"}, "", ""), PartrecError, "403 .* roles/dataflow.developer"),
        (
            DataflowRuntimeException("State:\nCANCELLED", None),
            PartrecError,
            "State: CANCELLED; see",
        ),
    ],
)
def test_a_job_is_cancelled_if_interrupted_and_errors_are_translated(
    bucket, monkeypatch, failure, error_type, cause
):
    result = FailingJobResult(failure)
    monkeypatch.setattr(DataflowRunner, "run_pipeline", lambda *_: result)
    with pytest.raises(error_type, match=cause):
        BeamJob(range, str).run([(1, 0)], PATHS.runs, create_beam_settings())
    assert result.cancelled == (error_type is KeyboardInterrupt)
    assert not bucket.read_objects()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (lambda: create_beam_settings(paths=Paths(data=PATHS.data)), "set paths.logs to a gs://"),
        (
            lambda: create_beam_settings(project="", image=""),
            "set gcp.project and orchestrator.image",
        ),
        (lambda: create_beam_settings(project="Acme Inc"), "Invalid Project ID"),
        (lambda: create_beam_settings("--temp_location=/tmp"), "needs a gs:// temp_location"),
        (lambda: create_beam_settings("--machine_typo=n2"), "did you mean --machine_type"),
        (lambda: create_beam_settings("--job_name=Daily"), "Invalid job_name"),
        (lambda: create_beam_settings("--runner=FlinkRunner"), "set beam.runner"),
        (lambda: BeamSettings("dataflow"), "set gcp.project"),
    ],
)
def test_settings_that_would_fail_late_or_silently_are_rejected(dry_runs, bucket, settings, cause):
    with pytest.raises(SettingsError, match=cause):
        BeamJob(range, str).run([(1, 0)], PATHS.runs, settings())
    assert not dry_runs


def test_a_local_artifact_or_a_missing_extra_is_named(bucket, tmp_path, monkeypatch):
    with pytest.raises(SettingsError, match="cannot write to a local path"):
        BeamJob(range, str).run([(1, 0)], str(tmp_path), create_beam_settings())
    monkeypatch.setitem(sys.modules, "apache_beam.runners.dataflow.internal.apiclient", None)
    with pytest.raises(SettingsError, match=re.escape(INSTALL_HINT)):
        BeamJob(range, str).run([(1, 0)], PATHS.runs, create_beam_settings())
