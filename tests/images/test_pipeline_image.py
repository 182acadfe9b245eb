"""The compiled spec, with each task in a new container and only a mounted directory in common."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

from partrec.components.steps import STEPS
from partrec.pipeline.dag import compile_spec
from partrec.serving import Recommender
from tests.fakes.orchestrator import FakeJob
from tests.predictions import remove_ids
from tests.serving.vertex.sample_requests import SAMPLE_INSTANCES
from tests.workspaces import Workspace

LAUNCHER = Path(__file__).with_name("launcher.py")
IMPORT_SCRIPT = """
import importlib, importlib.metadata
files = [file for file in importlib.metadata.files("partrec") if file.match("[!_]*.py")]
for file in files:
    importlib.import_module(".".join(file.with_suffix("").parts))
print(len(files))
"""


@pytest.fixture(scope="module")
def mounted_site(trained, tmp_path_factory):
    """The logs, catalogue and key of `trained`, and nothing that was derived from them."""
    directory = tmp_path_factory.mktemp("mounted") / "site"
    shutil.copytree(trained, directory, ignore=shutil.ignore_patterns("data"))
    return Workspace(directory)


@pytest.fixture(scope="module")
def job(pipeline_image, mounted_site):
    def launch_in_container(command, task_directory):
        # The last task has no outputs, and so no executor input.
        executor_input = dict(pairwise(command)).get("--executor_input")
        launcher = ["python", LAUNCHER, executor_input] if executor_input else []
        mounts = [mounted_site.directory, task_directory, LAUNCHER]
        return pipeline_image.run_command(*launcher, *command, mounts=mounts)

    spec = compile_spec(mounted_site.settings, pipeline_image.tag)
    root = f"{mounted_site.settings.paths.data}/pipelines"
    return FakeJob(spec, root, launch_in_container, backend="kubeflow").run_successfully()


def test_every_task_succeeds_in_the_launchers_directories(job, mounted_site):
    assert list(job.attempts) == [*STEPS, "outcome"]
    [run] = json.loads(mounted_site.check_output("runs", "--json"))
    assert run["status"] == "succeeded"
    assert Path(job.artifacts["trainer"]["model"]["uri"]).parent.stat().st_mode & 0o777 == 0o644
    assert "plotly.js" in Path(job.artifacts["dashboard"]["dashboard"]["uri"]).read_text()


def test_the_warehouse_equals_that_of_a_local_run(job, mounted_site, trained):
    events = mounted_site.read_stored_events()
    assert len(events) > 5_000
    assert events == Workspace(trained).read_stored_events()


def test_the_predictions_equal_those_of_a_local_run(job, mounted_site, trained):
    actual, expected = (
        Recommender.load(directory).predict_many(SAMPLE_INSTANCES)
        for directory in (mounted_site.directory, trained)
    )
    assert all(prediction.components for prediction in expected)
    assert remove_ids(actual) == remove_ids(expected)


def test_every_module_imports(pipeline_image):
    """Covers the system libraries of the modules that the run above does not use."""
    result = pipeline_image.run_command("python", "-c", IMPORT_SCRIPT)
    assert result.code == 0, result.err
    assert int(result.out) > 100
