import json
import sys

import pytest
import yaml
from google.cloud import aiplatform

from partrec.core.gcp.clients import CloudError
from partrec.kubeflow import client, jobs, runs
from tests.fakes.kfp_host import SIGN_IN_PAGE, FakeKfpHost
from tests.fakes.rest import DISCONNECT
from tests.kubeflow.deployments import ACCOUNT, IMAGE, ROOT, format_cloud_settings, write_small_spec


def replace_in_settings(site, old, new):
    site.write_settings((site.directory / "partrec.toml").read_text().replace(old, new))


def get_caching_by_task(job):
    tasks = job.spec["root"]["dag"]["tasks"].values()
    return {task["taskInfo"]["name"]: "enableCache" in task["cachingOptions"] for task in tasks}


def run_expecting_error(site, *arguments, code=2):
    result = site.run_command(*arguments)
    assert (result.code, result.err.count("\n")) == (code, 1), result.err
    return result.err


def test_service_receives_the_compiled_pipeline(site, service):
    replace_in_settings(site, "[orchestrator]", "[transform]\nmin_rows = 7\n[orchestrator]")
    assert site.check_output("submit").startswith("Started partrec-")

    [run] = service.runs
    site.check_output("compile", "--out", "spec.yaml", "--image", IMAGE)
    assert run.spec == yaml.safe_load((site.directory / "spec.yaml").read_text())
    assert (run.root, run.service_account) == (ROOT, ACCOUNT)
    assert json.loads(run.parameters["transform"])["min_rows"] == 7
    assert get_caching_by_task(run)["example-gen"] is False


def test_caching_option_of_each_step_is_preserved(site, service, spec_options):
    site.check_output("schedule", "create", "--cron", "0 3 * * *", *spec_options)
    site.check_output("submit", *spec_options)
    for job in (*service.runs, *service.schedules):
        assert get_caching_by_task(job) == {"count": False, "count-2": True}


def test_vertex_request_matches_the_sdk(site, vertex, spec_options, bucket):
    site.check_output("submit", *spec_options)
    aiplatform.PipelineJob(
        "zones",
        str(spec_options[1]),
        pipeline_root=ROOT,
        parameter_values={"source": "gs://parts/table.csv", "min_count": 5},
        project="parts",
        location="europe-west1",
    ).submit(service_account=ACCOUNT)
    actual, expected = vertex.runs
    assert actual == expected


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_kubeflow_request_matches_the_sdk(site, kubeflow, spec_options):
    from kfp import Client

    site.check_output("submit", *spec_options)
    [experiment] = kubeflow.experiments
    Client(kubeflow.url, namespace="any").run_pipeline(
        experiment,
        "zones",
        str(spec_options[1]),
        {"source": "gs://parts/table.csv", "min_count": 5},
        pipeline_root=ROOT,
        service_account=ACCOUNT,
    )
    actual, expected = kubeflow.runs
    assert actual == expected


def test_resubmit_reuses_an_active_run_but_not_a_finished_one(site, service, spec_options):
    url = site.check_output("submit", *spec_options).split()[-1]
    output = site.check_output("submit", *spec_options)
    assert "is already" in output and output.endswith(f"\n{url}\n")
    assert len(service.runs) == 1
    service.finish_runs("failed")
    assert url not in site.check_output("submit", *spec_options)
    assert len(service.runs) == 2


def test_active_run_with_other_settings_is_an_error(site, service, spec_options):
    site.check_output("submit", *spec_options)
    changed = write_small_spec(site.directory / "changed.json", source="gs://parts/other.csv")
    assert "Another run of zones" in run_expecting_error(site, "submit", "--spec", changed, code=1)
    site.check_output(
        "submit", "--spec", write_small_spec(site.directory / "other.yaml", name="other")
    )
    assert [run.spec["pipelineInfo"]["name"] for run in service.runs] == ["zones", "other"]


def test_active_scheduled_run_is_detected_on_the_last_page(site, service, spec_options):
    site.check_output("schedule", "create", "--cron", "0 3 * * *", *spec_options)
    for _ in range(4):
        service.fire_schedules()
    service.finish_runs()
    if isinstance(service, FakeKfpHost):
        next(iter(service.stored_runs.values()))["state"] = "RUNNING"
    else:
        next(iter(service.jobs.values())).state = "PIPELINE_STATE_RUNNING"
    service.page_size, service.empty_pages = 1, True
    assert "Another run of zones" in run_expecting_error(site, "submit", *spec_options, code=1)
    assert len(service.runs) == 4


@pytest.mark.parametrize("after_handling", [False, True])
def test_transient_errors_create_no_duplicate_run(site, service, spec_options, after_handling):
    service.inject_failures("list runs", 429, 503)
    service.inject_failures("create run", 429, 503, after_handling=after_handling)
    assert site.check_output("submit", *spec_options).startswith("Started")
    assert len(service.runs) == 1


def test_request_timeout_creates_no_duplicate_run(site, service, spec_options, timeout_delay):
    service.inject_failures("create run", 503, after_handling=True, delay=timeout_delay)
    assert site.check_output("submit", *spec_options).startswith("Started")
    assert len(service.runs) == 1


def test_disconnects_create_no_duplicate_experiment_or_run(site, kubeflow, spec_options):
    kubeflow.inject_failures("create experiment", DISCONNECT, after_handling=True)
    kubeflow.inject_failures("create run", 502)
    kubeflow.inject_failures("create run", DISCONNECT, after_handling=True)
    site.check_output("submit", *spec_options)
    assert len(kubeflow.experiments) == len(kubeflow.runs) == 1


def test_vertex_start_run_is_idempotent_before_the_run_is_listed(site, vertex, spec_options):
    job, pipeline_client = jobs.load_spec_job(site.settings, spec_options[1]), jobs.create_client(
        site.settings
    )
    vertex.unlisted_ids = {"zones-1"}
    assert pipeline_client.start_run(job, "zones-1") == pipeline_client.start_run(job, "zones-1")
    assert not pipeline_client.list_recent_runs("zones") and len(vertex.runs) == 1


def test_outage_is_reported_in_one_line(site, service, spec_options, monkeypatch):
    monkeypatch.setattr(client, "RETRY_TIMEOUT_SECONDS", 0.05)
    service.inject_failures("create run", *[503] * 1000)
    assert run_expecting_error(site, "submit", *spec_options, code=1).startswith(
        "Could not start a run: 503"
    )
    assert not service.runs


def test_permission_error_is_not_retried(site, service, spec_options):
    service.inject_failures("create run", 403)
    message = run_expecting_error(site, "submit", *spec_options, code=1)
    assert "403" in message
    assert not service.runs


@pytest.mark.parametrize(
    "state, message",
    [("succeeded", None), ("failed", r"failed \(trainer ran out\)"), ("cancelled", "cancelled")],
)
def test_wait_for_run_reports_the_terminal_state(site, service, spec_options, state, message):
    pipeline_client = jobs.create_client(site.settings)
    run, _ = runs.submit_run(pipeline_client, jobs.load_spec_job(site.settings, spec_options[1]))
    service.inject_failures("get run", 503, 429)
    service.finish_runs(state, "trainer\nran out." if state == "failed" else "")
    if message:
        with pytest.raises(CloudError, match=message):
            runs.wait_for_run(pipeline_client, run)
    else:
        runs.wait_for_run(pipeline_client, run)
    assert (run.state, pipeline_client.refresh_run(run).state) == ("running", state)


def test_submit_with_wait_fails_when_the_run_fails(site, kubeflow, spec_options, monkeypatch):
    monkeypatch.setattr(runs.time, "sleep", lambda _: kubeflow.finish_runs("failed"))
    assert "failed; its steps' logs are at" in run_expecting_error(
        site, "submit", "--wait", *spec_options, code=1
    )


def test_multi_user_host_receives_the_namespace_and_token(
    site, kubeflow, spec_options, monkeypatch
):
    kubeflow.namespace, kubeflow.token = "analysts", "t0ken"
    site.write_settings(format_cloud_settings(host=kubeflow.url, namespace="analysts"))
    assert "KF_PIPELINES_SA_TOKEN_PATH" in run_expecting_error(
        site, "submit", *spec_options, code=1
    )

    (site.directory / "token").write_text("t0ken\n")
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(site.directory / "token"))
    site.check_output("submit", *spec_options)
    site.check_output("schedule", "create", "--cron", "0 3 * * *", *spec_options)
    assert len(kubeflow.runs) == len(kubeflow.schedules) == 1


def test_sign_in_page_is_not_parsed_as_an_empty_response(site, kubeflow):
    kubeflow.inject_failures("list schedules", SIGN_IN_PAGE)
    assert "returned a web page" in run_expecting_error(site, "schedule", "list", code=1)


def test_wrong_path_and_unreachable_host_are_reported(site, spec_options):
    with FakeKfpHost() as host:
        site.write_settings(format_cloud_settings(host=host.url.removesuffix("/pipeline")))
        assert "ends in /pipeline" in run_expecting_error(site, "submit", *spec_options, code=1)
    assert "Connection refused" in run_expecting_error(site, "submit", *spec_options, code=1)


def test_error_for_a_local_workspace_lists_every_missing_setting(site):
    (site.directory / "catalogue.csv").touch()
    message = run_expecting_error(site, "submit")
    for setting in (
        "paths.logs, paths.catalogue, paths.restricted, paths.data",
        "orchestrator.image",
        "orchestrator.pipeline_root",
        "gcp.project",
        "orchestrator.service_account",
    ):
        assert setting in message


@pytest.mark.parametrize(
    "old, new, expected_message",
    [
        ("[paths]", '[paths]\nmodule = "model.py"', "in paths.module, since"),
        ("gs://parts/logs", "https://logs.example/15.json?signature=1", "paths.logs may contain"),
        ("gs://parts/logs", "file:///var/log", "in paths.logs, since"),
        ("[orchestrator]", '[orchestrator]\npipeline_root = "minio://x"', "pipeline_root"),
        ("[orchestrator]", '[orchestrator]\nname = "My Shop"', "orchestrator.name"),
        ("[orchestrator]", '[endpoint]\nname = "shop"\n[orchestrator]', "endpoint."),
    ],
)
def test_invalid_remote_settings_are_rejected_before_any_request(
    site, vertex, google, old, new, expected_message
):
    replace_in_settings(site, old, new)
    assert expected_message in run_expecting_error(site, "submit")
    assert not google.calls


def test_spec_with_local_paths_is_rejected(site, vertex):
    site.write_settings("")
    site.check_output("compile", "--out", "local.yaml")
    site.write_settings(format_cloud_settings())
    message = run_expecting_error(site, "submit", "--spec", "local.yaml")
    assert "paths.logs" in message and "the image in local.yaml" in message


@pytest.mark.parametrize("content", [b"", b"[1]", b"a: [", b"kind: Workflow", b"\xff\0", b"words"])
def test_invalid_spec_file_is_rejected(site, vertex, content):
    (site.directory / "spec.yaml").write_bytes(content)
    assert "is not a pipeline spec" in run_expecting_error(site, "submit", "--spec", "spec.yaml")


def test_parameter_without_a_default_is_rejected(site, vertex, spec_options):
    spec = yaml.safe_load(spec_options[1].read_text())
    spec["root"]["inputDefinitions"]["parameters"]["min_count"] = {
        "parameterType": "NUMBER_INTEGER"
    }
    (site.directory / "spec.json").write_text(json.dumps(spec))
    assert "no value for min_count" in run_expecting_error(site, "submit", "--spec", "spec.json")


@pytest.mark.parametrize("command", ["submit", "schedule list", "trigger --out function"])
def test_missing_gcp_extra_gives_an_install_hint(site, monkeypatch, command):
    site.write_settings(format_cloud_settings())
    for module in ("google.cloud.aiplatform_v1", "functions_framework"):
        monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install "partrec[gcp]"' in run_expecting_error(site, *command.split())
