"""The pipeline image as the worker of a Beam job that this process launches."""

import shlex
import shutil
from contextlib import ExitStack

from apache_beam.transforms.environments import SubprocessSDKEnvironment

from tests.components.test_dataflow import PATHS, SETTINGS
from tests.fakes.dataflow import intercept_dataflow_jobs
from tests.fakes.dlp import FakeDlp
from tests.fakes.secrets import FakeSecretManager
from tests.images.buildah import ContainerProcess
from tests.workspaces import Workspace, encode_json_lines, make_events

EVENTS = make_events(30) + make_events(10, "2023-05-16")
# What Beam's boot program gets from the runner, and sets for the SDK harness.
HARNESS_VARIABLES = (
    "WORKER_ID PIPELINE_OPTIONS CONTROL_API_SERVICE_DESCRIPTOR LOGGING_API_SERVICE_DESCRIPTOR"
)
SCHEDULER_ADDRESS = "tcp://127.0.0.1:8786"  # the tests have a network namespace of their own


def test_the_entry_point_runs_the_graphs_that_dataflow_would_get(
    pipeline_image, site, bucket, google, monkeypatch
):
    """The workers reach Cloud Storage, Secret Manager and DLP with the image's clients."""
    FakeSecretManager(google).add_version()
    dlp = FakeDlp(google)
    buildah, run, *options = pipeline_image.create_container()
    variables = [f'"--env={name}=${name}"' for name in HARNESS_VARIABLES.split()]
    command = [buildah, run, *variables, shlex.join([*options, *pipeline_image.entry_point])]
    environment = SubprocessSDKEnvironment.from_command_string(" ".join(command))
    jobs = intercept_dataflow_jobs(monkeypatch, environment, bundle_repeat=0)

    site.write_settings(SETTINGS)
    bucket.put(f"{PATHS.logs}/a.json", encode_json_lines(EVENTS))
    site.load_logs()
    assert jobs and "u00003" in dlp.hashed_values
    assert site.count_rows() == len(EVENTS)
    assert site.count_rows(f"events WHERE user_userId = '{site.key.pseudonymize('u00003')}'") == 5


def test_the_image_runs_a_dask_scheduler_and_worker(pipeline_image, site):
    site.write_log("a.json", EVENTS)
    local_site = Workspace(shutil.copytree(site.directory, site.directory.with_name("local")))
    local_site.load_logs()

    site.write_settings(f'[beam]\nrunner = "{SCHEDULER_ADDRESS}"\ntimeout_seconds = 120')
    options = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    with ExitStack() as stack:
        for arguments, mounts in (
            (["scheduler"], []),
            (["worker", SCHEDULER_ADDRESS, "--nthreads=1"], [site.directory]),
        ):
            prefix = pipeline_image.create_container(mounts)
            process = stack.enter_context(ContainerProcess([*prefix, "dask", *arguments, *options]))
            stack.callback(process.terminate)
        site.load_logs()
    assert site.read_stored_events() == local_site.read_stored_events()
    assert site.count_rows() == len(EVENTS)
