import itertools
import json
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import functions_framework
import pytest
from google.cloud.aiplatform_v1 import PipelineServiceClient

from partrec.kubeflow import jobs
from partrec.kubeflow.trigger import packaging
from partrec.kubeflow.trigger.handler import RetryLaterError, Trigger
from tests.kubeflow.deployments import format_cloud_settings
from tests.workspaces import Workspace

OK, RETRY_LATER, SERVER_ERROR = 200, 429, 500


@pytest.fixture(scope="module")
def function_directory(tmp_path_factory, spec_options):
    """The packaged function, with a small pipeline that is faster to submit than partrec's."""
    site = Workspace(tmp_path_factory.mktemp("trigger"))
    site.write_settings(format_cloud_settings())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            packaging, "build_pipeline_job", partial(jobs.load_spec_job, spec_path=spec_options[1])
        )
        site.check_output("trigger", "--out", "function")
    return site.directory / "function"


@pytest.fixture
def deliver_event(function_directory, vertex, monkeypatch):
    """A function that posts an event as Eventarc does, and returns the HTTP status."""
    monkeypatch.setattr(sys, "path", sys.path[:])  # the framework appends the source directory
    app = functions_framework.create_app(
        "on_upload", str(function_directory / "main.py"), "cloudevent"
    )

    def post_event(event, event_type="finalized"):
        return (
            app.test_client()
            .post("/", headers=build_headers(event, event_type), json=event)
            .status_code
        )

    return post_event


@pytest.fixture
def upload_object(bucket):
    """A function that stores an object dated `minutes_ago`, and returns its event data."""

    def put_object(name, minutes_ago=0):
        uri = f"{bucket.uri}/{name}"
        bucket.put(uri, b"{}")
        stored = bucket.get_object(uri)
        stored.created = datetime.now(UTC) - timedelta(minutes=minutes_ago)
        timestamp = stored.created.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        generation = str(stored.generation)
        return {"bucket": "parts", "name": name, "generation": generation, "updated": timestamp}

    return put_object


def build_headers(event, event_type="finalized"):
    return {
        "ce-specversion": "1.0",
        "ce-id": uuid.uuid4().hex,
        "ce-type": f"google.cloud.storage.object.v1.{event_type}",
        "ce-source": f"//storage.googleapis.com/projects/_/buckets/{event['bucket']}",
        "ce-subject": f"objects/{event['name']}",
    }


def backdate_runs(vertex, minutes):
    for job in vertex.jobs.values():
        job.create_time -= timedelta(minutes=minutes)


def test_run_starts_after_the_quiet_period(
    site, spec_options, vertex, upload_object, deliver_event
):
    first, last = upload_object("logs/web1/15.json", 50), upload_object("logs/web2/15.json", 29)
    assert [deliver_event(first), deliver_event(last)] == [
        RETRY_LATER,
        RETRY_LATER,
    ] and not vertex.runs

    last = upload_object("logs/web2/15.json", 31)
    assert [deliver_event(first), deliver_event(last)] == [OK, OK]
    vertex.finish_runs()
    site.check_output("submit", *spec_options)
    triggered, submitted = vertex.runs
    assert triggered == submitted


def test_reordered_and_duplicate_events_start_one_run(vertex, upload_object, deliver_event):
    events = [upload_object(f"logs/web{n}.json", 40 + n) for n in range(3)]
    for order in itertools.permutations(events):
        vertex.jobs.clear()
        assert {deliver_event(event) for event in order} == {OK}
        vertex.finish_runs("failed")
        assert deliver_event(order[0]) == OK and len(vertex.runs) == 1


def test_each_day_starts_one_run_for_any_server_count(vertex, bucket, upload_object, deliver_event):
    bucket.page_size, bucket.empty_pages = 2, True
    for day, servers in enumerate([2, 5, 1]):
        minutes_ago = (3 - day) * 24 * 60
        events = [upload_object(f"logs/web{n}/{day}.json", minutes_ago - n) for n in range(servers)]
        previous_ids = set(vertex.jobs)
        assert {deliver_event(event) for event in events} == {OK}
        [job_id] = set(vertex.jobs) - previous_ids
        vertex.jobs[job_id].create_time -= timedelta(minutes=minutes_ago - 60)
        vertex.finish_runs()


def test_concurrent_events_start_one_run(vertex, google, upload_object, deliver_event, monkeypatch):
    events = [upload_object(f"logs/web{n}.json", 40 + n) for n in range(3)]
    barrier = threading.Barrier(len(events), timeout=60)
    create_job = PipelineServiceClient.create_pipeline_job

    def create_job_after_barrier(*arguments, **options):
        barrier.wait()
        return create_job(*arguments, **options)

    monkeypatch.setattr(PipelineServiceClient, "create_pipeline_job", create_job_after_barrier)
    with ThreadPoolExecutor(len(events)) as pool:
        assert set(pool.map(deliver_event, events)) == {OK}
    assert (len(google.get_requests("CreatePipelineJob")), len(vertex.runs)) == (3, 1)


def test_marker_starts_the_run_immediately(vertex, upload_object, deliver_event):
    log, marker = upload_object("logs/web1/15.json", 2), upload_object("logs/.done-15", 1)
    assert [deliver_event(marker), deliver_event(log), deliver_event(marker)] == [OK] * 3
    assert len(vertex.runs) == 1


def test_stale_marker_does_not_shorten_the_quiet_period(vertex, upload_object, deliver_event):
    upload_object("logs/.done", 24 * 60)
    assert deliver_event(upload_object("logs/web1/16.json")) == RETRY_LATER and not vertex.runs


@pytest.mark.parametrize(
    "name", ["logs/web2/15.json", "logs/web1/15.json"], ids=["late", "overwritten"]
)
def test_upload_during_a_run_starts_another_run_afterwards(
    vertex, upload_object, deliver_event, name
):
    deliver_event(upload_object("logs/web1/15.json", 120))
    backdate_runs(vertex, 80)
    late = upload_object(name, 40)
    assert deliver_event(late) == RETRY_LATER and len(vertex.runs) == 1
    vertex.finish_runs()
    assert deliver_event(late) == OK and len(vertex.runs) == 2


def test_continuous_uploads_start_a_run_after_the_max_delay(vertex, upload_object, deliver_event):
    upload_object("logs/latest.json")
    assert deliver_event(upload_object("logs/recent.json", 5 * 60)) == RETRY_LATER
    assert deliver_event(upload_object("logs/first.json", 6 * 60 + 1)) == OK
    assert len(vertex.runs) == 1


def test_other_objects_neither_start_nor_delay_a_run(vertex, google, upload_object, deliver_event):
    names = ["data/x.json", "logs-old/a.json", "logs/.a.json.tmp", "logs/.tmp/a.json", "logs/web1/"]
    log = upload_object("logs/a.json", 40)
    assert {deliver_event(upload_object(name)) for name in names} == {OK}
    assert deliver_event(log | {"bucket": "other"}) == deliver_event(log, "deleted") == OK
    assert not google.calls
    assert deliver_event(log) == OK and len(vertex.runs) == 1


@pytest.mark.parametrize("logs", ["gs://parts", "gs://parts/", "gs://parts/web/a.json"])
def test_logs_uri_can_be_a_bucket_or_one_file(site, spec_options, vertex, upload_object, logs):
    settings = site.settings
    trigger = Trigger(
        jobs.load_spec_job(settings, spec_options[1]), settings.gcp, logs, quiet_minutes=30
    )
    with pytest.raises(RetryLaterError):
        trigger.handle_upload(upload_object("web/a.json"))
    assert trigger.handle_upload(upload_object("web/a.json", 40)).startswith("Started")


@pytest.mark.parametrize(
    "part_name",
    [
        "gcloud/tmp/parallel_composite_uploads/see_gcloud_storage_cp_help_for_details/17_ab_0",
        "2851/gsutil/tmp/parallel_composite_uploads/for_details_see/gsutil_help_cp/ab_0",
    ],
    ids=["gcloud", "gsutil"],
)
def test_composite_upload_parts_neither_start_nor_delay_a_run(
    site, spec_options, vertex, upload_object, part_name
):
    settings = site.settings
    job = jobs.load_spec_job(settings, spec_options[1])
    trigger = Trigger(job, settings.gcp, "gs://parts", quiet_minutes=30)
    assert trigger.handle_upload(upload_object(part_name, 40)) == "The file is not a log."
    upload_object(part_name)
    assert trigger.handle_upload(upload_object("gcloud/tmp/a.json", 40)).startswith("Started")


def test_lost_response_creates_no_duplicate_run(vertex, upload_object, deliver_event):
    vertex.inject_failures("list runs", 429)
    vertex.inject_failures("create run", 503, after_handling=True)
    assert deliver_event(upload_object("logs/a.json", 40)) == OK and len(vertex.runs) == 1


def test_failure_causes_redelivery_and_logs_no_object_name(
    vertex, bucket, upload_object, deliver_event, capsys, caplog
):
    event = upload_object("logs/198.18.0.1.json", 40)
    bucket.fail_requests("list", 503)
    vertex.inject_failures("create run", 403)
    assert [deliver_event(event) for _ in range(3)] == [SERVER_ERROR, SERVER_ERROR, OK]
    assert len(vertex.runs) == 1
    message = "".join(capsys.readouterr()) + caplog.text
    assert "Could not list gs://parts/logs" in message and "198.18" not in message


def test_function_is_self_contained_and_needs_no_training_libraries(
    function_directory, vertex, upload_object
):
    event = upload_object("logs/a.json", 40)
    program = f"""
import sys
sys.modules.update(dict.fromkeys("tensorflow apache_beam kfp numpy pyarrow duckdb yaml".split()))
import functions_framework
client = functions_framework.create_app("on_upload", "main.py").test_client()
client.post("/", headers={build_headers(event)}, json={event})
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("partrec")))
"""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=function_directory, env=environment
    )
    message, files = output.decode().splitlines()
    assert message.startswith("Started") and len(vertex.runs) == 1
    assert all(file.startswith(str(function_directory)) for file in files.split())
    assert (
        "google-cloud-aiplatform==1.27.0"
        in (function_directory / "constraints.txt").read_text().split()
    )


def test_output_directory_can_be_rewritten_unless_it_has_other_files(site):
    site.write_settings(format_cloud_settings())
    for minutes in (30, 5):
        site.check_output("trigger", "--out", "function", "--quiet-minutes", minutes)
    config = json.loads((site.directory / "function/trigger.json").read_text())
    assert (config["quiet_minutes"], config["job"]["spec"]["pipelineInfo"]["name"]) == (
        5,
        "partrec",
    )
    assert "contains other files" in site.run_command("trigger", "--out", ".").err
    site.write_settings(format_cloud_settings(host="http://127.0.0.1:9"))
    assert "Vertex only" in site.run_command("trigger", "--out", "function").err
