"""The compiled spec under an orchestrator, whose tasks have only a bucket in common."""

import copy
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from partrec.components.steps import STEPS
from partrec.core import storage
from partrec.serving import Recommender
from tests.fakes.orchestrator import launch_in_subprocess
from tests.fakes.storage import FakeCloudStorage
from tests.pipeline.buckets import BucketWorkspace
from tests.serving.server_process import start_server_process
from tests.workspaces import make_events

MODEL_STEPS = ["transform", "trainer", "indexer", "evaluator", "pusher"]
RAW_IDENTIFIERS = ["u00003", "engineer3@example.com", "198.18.0.4", "visit-000003"]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """One full run with a subprocess per task, and the resulting bucket contents."""
    with FakeCloudStorage() as bucket:
        site = BucketWorkspace(tmp_path_factory.mktemp("site"), bucket)
        site.write_log("a.json", make_events(400))
        job = site.create_job(launch=launch_in_subprocess).run_successfully()
        return SimpleNamespace(job=job, buckets=bucket.buckets)


@pytest.fixture
def site(first_run, bucket, tmp_path):
    bucket.buckets = copy.deepcopy(first_run.buckets)
    return BucketWorkspace(tmp_path, bucket)


def get_model_step_statuses(site):
    steps = site.get_last_run_steps()
    return [steps[name]["status"] for name in MODEL_STEPS]


def test_containers_run_the_full_pipeline_and_the_next_run_finds_a_new_file(first_run, site):
    assert [len(attempts) for attempts in first_run.job.attempts.values()] == [1] * (len(STEPS) + 1)
    assert site.count_rows() == 400
    before = site.get_live_version()

    site.write_log("b.json", make_events(200, "2023-05-16"))
    job = site.create_job(launch=launch_in_subprocess).run_successfully()
    assert "200 records from 1 file" in job.attempts["example_gen"][0].out
    assert "from the live model" in job.attempts["trainer"][0].out
    assert site.count_rows() == 600
    assert site.get_live_version() != before
    assert [run["status"] for run in site.list_runs()] == ["succeeded"] * 2
    assert list(site.bucket.read_objects("gs://parts/restricted")) == ["gs://parts/restricted/key"]
    assert not site.find_leaked_secrets(RAW_IDENTIFIERS)
    assert [path.name for path in site.directory.iterdir()] == ["partrec.toml"]


def test_the_runs_page_gets_metrics_and_the_dashboard(first_run, site):
    report = first_run.job.artifacts["warehouse_loader"]["report"]
    assert report["type"]["schemaTitle"] == "system.Metrics"
    assert report["metadata"]["events"] == 400
    assert first_run.job.artifacts["evaluator"]["blessing"]["metadata"] == {"blessed": 1}
    page = first_run.job.artifacts["dashboard"]["dashboard"]
    assert page["type"]["schemaTitle"] == "system.HTML"
    assert site.bucket.get_object(page["uri"]).fields["contentType"] == "text/html"


def test_the_record_has_the_orchestrators_lineage(first_run, site):
    steps, model = site.get_last_run_steps(), first_run.job.artifacts["trainer"]["model"]["uri"]
    assert list(steps) == list(STEPS)
    assert steps["indexer"]["inputs"]["model"] == steps["trainer"]["outputs"]["model"] == model
    assert f"made  {model}" in site.check_output("runs", site.list_runs()[0]["id"])


def test_a_run_with_nothing_new_trains_nothing_and_downloads_no_model(first_run, site):
    before = site.bucket.read_objects("gs://parts/data/registry")
    for _ in range(2):
        job = site.create_job().run_successfully()
        assert get_model_step_statuses(site) == ["skipped"] * 5
    assert site.bucket.read_objects("gs://parts/data/registry") == before
    assert not [uri for uri in site.bucket.get_requests("download") if "/bundle/" in uri]
    original_uri, copy_uri = (
        each.artifacts["indexer"]["bundle"]["uri"] for each in (first_run.job, job)
    )
    assert storage.list_file_versions(original_uri) == storage.list_file_versions(copy_uri) != {}


@pytest.mark.parametrize("change", [{"cache": False}, {"image": "example/partrec:2"}])
def test_another_image_or_the_cache_parameter_runs_a_step_again(site, change):
    site.create_job(**change).run_successfully("transform")
    assert site.get_last_run_steps()["transform"]["status"] == "done"


def test_a_quarantined_file_fails_the_last_task_after_valid_data_is_loaded(site):
    site.write_log("valid.json", make_events(200, "2023-05-16"))
    site.bucket.put("gs://parts/logs/malformed.json", b"{not json\n" * 20)
    before = site.get_live_version()
    job = site.create_job()
    result = job.run()
    assert (result.code, "malformed.json was quarantined" in result.err) == (1, True)
    assert [len(attempts) for attempts in job.attempts.values()] == [1] * (len(STEPS) + 1)
    assert "malformed.json" in job.artifacts["example_validator"]["report"]["metadata"]["problems"]
    assert (site.count_rows(), site.list_runs()[0]["status"]) == (600, "failed")
    assert site.get_live_version() != before


def test_a_rejection_fails_the_last_task_and_is_not_retried(site):
    site.bucket.put("gs://parts/parts.csv", b"componentId\nnot\nthe\nviewed\nparts\n")
    site.write_settings('catalogue = "gs://parts/parts.csv"')
    before = site.get_live_version()
    job = site.create_job()
    result = job.run()
    assert (result.code, "was refused" in result.err) == (3, True), result.err
    assert [len(attempts) for attempts in job.attempts.values()] == [1] * (len(STEPS) + 1)
    assert (site.get_live_version(), site.list_runs()[0]["status"]) == (before, "refused")
    assert site.get_last_run_steps()["dashboard"]["status"] == "done"


def test_every_task_can_be_retried(site):
    """Each task fails once after writing its outputs, and is rerun once after succeeding."""
    site.write_log("b.json", make_events(200, "2023-05-16"))
    job = site.create_job()
    for name in STEPS:
        site.bucket.fail_requests("upload", 400, match=f"/{name}_7/report", after_handling=True)
        job.run_successfully(name)
        assert job.rerun_task(name).code == 0
        assert [bool(attempt.code) for attempt in job.attempts[name]] == [True, False, False]
    job.run_successfully()
    assert site.count_rows() == 600
    assert site.count_rows("files WHERE duplicate = 0") == 2
    assert [run["status"] for run in site.list_runs()] == ["succeeded"] * 2
    assert list(site.get_last_run_steps()) == list(STEPS)
    assert len(storage.list_directory(f"{site.settings.paths.registry}/bundles")) == 2


def test_a_late_run_does_not_replace_a_later_runs_model(site):
    site.write_log("b.json", make_events(200, "2023-05-16"))
    slow_job = site.create_job().run_successfully("evaluator")
    site.write_log("c.json", make_events(200, "2023-05-17"))
    site.create_job().run_successfully()
    latest_version = site.get_live_version()
    slow_job.run_successfully()
    assert site.get_live_version() == latest_version
    assert "later run" in slow_job.attempts["pusher"][0].out


def test_old_artifacts_are_pruned_from_the_pipeline_root(first_run, site):
    site.write_settings("[retention]\nartifact_days = 0")
    original_uri = first_run.job.artifacts["indexer"]["bundle"]["uri"]
    site.create_job().run_successfully()
    assert storage.exists(original_uri)
    site.create_job().run_successfully()
    assert not site.bucket.read_objects(original_uri.partition("/indexer")[0])
    assert get_model_step_statuses(site) == ["skipped"] * 5
    assert len(site.list_runs()) == 3


def test_forget_reaches_the_pipeline_root_and_stops_an_active_run(site):
    pseudonym = site.key.pseudonymize("u00003")
    site.write_log("b.json", make_events(200, "2023-05-16", start=400))
    job = site.create_job().run_successfully("trainer")
    assert site.find_leaked_secrets([pseudonym])
    # The Indexer has its inputs by then, and would restore the history.
    forget = [sys.executable, "-m", "partrec.cli", "forget", "--user", "u00003"]
    site.bucket.run_before(
        "upload", lambda: subprocess.run(forget, cwd=site.directory), match="/bundle/"
    )
    assert "`partrec forget` ran during run r000002" in job.run().err
    assert site.count_rows() == 595
    assert not site.find_leaked_secrets([pseudonym])


def test_staged_data_is_deleted_only_when_its_run_is_inactive(site):
    site.write_log("b.json", make_events(200, "2023-05-16"))
    site.create_job().run_successfully("example_gen")
    staging, [stalled, _] = site.settings.paths.staging, site.list_runs()
    site.load_logs()
    assert storage.list_files(staging)

    assert stalled["status"] == "running"
    stalled["updated"] = datetime.now(UTC) - timedelta(days=2)
    storage.write_json(f"{site.settings.paths.runs}/{stalled['id']}/run.json", stalled)
    assert site.list_runs()[1]["status"] == "interrupted"
    site.create_job().run_successfully("example_gen")
    assert not storage.list_files(staging)
    assert site.list_runs()[2]["status"] == "interrupted"


def test_local_commands_run_and_serve_the_same_workspace(site):
    site.write_log("b.json", make_events(200, "2023-05-16"))
    site.check_output("run")
    assert (site.count_rows(), len(site.list_runs())) == (600, 2)
    with start_server_process(
        "--config", str(site.directory / "partrec.toml"), "--port", "0"
    ) as client:
        response = client.post("/predict", json={"instances": [{"user_id": "u00003"}]})
    [prediction] = response.json()["predictions"]
    assert (prediction["source"], prediction["model_version"]) == ("model", site.get_live_version())
    assert Recommender.load(site.directory).info.version == site.get_live_version()
