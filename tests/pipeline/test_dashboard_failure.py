"""A failure in the Dashboard step fails the run, but does not block a blessed model."""

import json
import signal

import pytest

from partrec.core.errors import PartrecError
from partrec.pipeline.local.executors import execute_in_process, execute_in_subprocess
from partrec.pipeline.local.runner import run_pipeline
from tests.fakes.orchestrator import launch_in_process
from tests.pipeline.buckets import BucketWorkspace
from tests.workspaces import CommandResult, make_events


def get_step_statuses(site):
    steps = site.get_last_run_steps()
    return steps["pusher"]["status"], steps["dashboard"]["status"]


def assert_model_is_live(site):
    version = json.loads(site.check_output("recommend", "--json"))["model_version"]
    assert version in site.get_last_run_steps()["pusher"]["report"]["summary"]


def test_local_run_pushes_and_exits_1_if_the_dashboard_cannot_be_written(site):
    site.write_log("a.json", make_events(400))
    page = site.directory / "data" / "dashboard" / "index.html"
    page.mkdir(parents=True)
    result = site.run_command("run")
    assert (result.code, "Step dashboard failed" in result.err) == (1, True)
    assert get_step_statuses(site) == ("done", "failed")
    assert "Step dashboard failed" in site.check_output("runs")
    assert_model_is_live(site)

    page.rmdir()
    site.check_output("run")
    assert get_step_statuses(site) == ("skipped", "done")


def test_local_run_pushes_if_the_dashboard_process_is_killed(site):
    def execute(command):
        if command[2] == "dashboard":
            execute_in_subprocess(["sh", "-c", "kill -KILL $$"])
        else:
            execute_in_process(command)

    site.write_log("a.json", make_events(400))
    with pytest.raises(PartrecError, match="Step dashboard failed.* killed by signal 9"):
        run_pipeline(site.settings, executor=execute)
    assert_model_is_live(site)


def test_local_run_builds_the_dashboard_if_the_push_fails(site):
    def execute(command):
        if command[2] == "pusher":
            raise PartrecError("The deployment failed.")
        execute_in_process(command)

    site.write_log("a.json", make_events(400))
    with pytest.raises(PartrecError, match="^The deployment failed.$"):
        run_pipeline(site.settings, executor=execute)
    assert get_step_statuses(site) == ("failed", "done")


@pytest.mark.parametrize("failure", ["error", "kill"])
def test_orchestrated_run_pushes_and_fails_if_the_dashboard_task_fails(bucket, tmp_path, failure):
    def launch(command, directory):
        if failure == "kill" and command[2] == "dashboard":
            return CommandResult(-signal.SIGKILL, "", "")
        return launch_in_process(command, directory)

    site = BucketWorkspace(tmp_path, bucket)
    site.write_settings("[resources]\nretries = 0")
    site.write_log("a.json", make_events(400))
    if failure == "error":
        bucket.fail_requests("upload", 400, match="data/dashboard/index.html")
    job = site.create_job(launch=launch)
    assert job.run().code == (1 if failure == "error" else -signal.SIGKILL)
    assert list(job.attempts)[-1] == "dashboard"
    assert site.list_runs()[0]["status"] == ("failed" if failure == "error" else "running")
    assert_model_is_live(site)
