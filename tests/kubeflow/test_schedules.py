import json
import os
import subprocess
import sys

import pytest

from partrec.kubeflow import jobs
from tests.kubeflow.deployments import ACCOUNT, ROOT, format_cloud_settings, write_small_spec

DAILY, TWICE_A_YEAR = "0 3 * * *", "0 4 1 1,7 *"


@pytest.fixture
def create_schedule(site, spec_options):
    return lambda *options, cron=DAILY: site.run_command(
        "schedule", "create", "--cron", cron, *spec_options, *options
    )


def list_schedules(site):
    rows = json.loads(site.check_output("schedule", "list", "--json"))
    return [(row["name"], row["state"], row["cron"].removeprefix("TZ=UTC ")) for row in rows]


def test_schedule_and_submit_send_the_same_job(site, service, create_schedule, spec_options):
    create_schedule()
    site.check_output("submit", *spec_options)
    assert service.schedules == service.runs
    assert service.schedules[0][2:] == (ROOT, ACCOUNT)


def test_create_pause_resume_and_delete_are_idempotent(site, service, create_schedule):
    assert site.check_output("schedule", "list").startswith("There are no schedules")
    assert "was created" in create_schedule().out
    ids = set(service.stored_schedules)
    assert "was unchanged" in create_schedule().out
    assert set(service.stored_schedules) == ids

    for command, state, run_count in [("pause", "paused", 0), ("resume", "active", 1)]:
        for _ in range(2):
            site.check_output("schedule", command, "zones")
        service.fire_schedules()
        assert (list_schedules(site), len(service.runs)) == ([("zones", state, DAILY)], run_count)

    assert site.check_output("schedule", "delete", "zones").startswith("Deleted")
    assert site.check_output("schedule", "delete", "zones").startswith("There is no schedule")
    assert site.run_command("schedule", "pause", "zones").code == 2
    assert not service.schedules


def test_change_replaces_the_schedule_and_preserves_its_paused_state(
    site, service, create_schedule
):
    create_schedule()
    site.check_output("schedule", "pause", "zones")
    assert "still paused" in create_schedule(cron=TWICE_A_YEAR).out
    changed = write_small_spec(site.directory / "changed.yaml", source="gs://parts/other.csv")
    assert "was replaced" in create_schedule("--spec", changed, cron=TWICE_A_YEAR).out
    assert list_schedules(site) == [("zones", "paused", TWICE_A_YEAR)]
    assert service.schedules[0].parameters["source"] == "gs://parts/other.csv"


def test_rejected_change_preserves_the_old_schedule(site, service, create_schedule):
    create_schedule()
    result = create_schedule(cron="0 25 * * *")
    assert result.code == 1 and "cron expression is not valid" in result.err
    assert list_schedules(site) == [("zones", "active", DAILY)]


def test_rerun_completes_an_interrupted_replacement(site, service, create_schedule):
    create_schedule()
    service.inject_failures("delete schedule", 403)
    assert create_schedule(cron=TWICE_A_YEAR).code == 1
    assert len(service.schedules) == 2
    create_schedule(cron=TWICE_A_YEAR)
    assert list_schedules(site) == [("zones", "active", TWICE_A_YEAR)]


@pytest.mark.parametrize("after_handling", [False, True])
def test_transient_errors_create_no_duplicate_schedule(
    site, service, create_schedule, after_handling
):
    for action in (
        "list schedules",
        "create schedule",
        "pause schedule",
        "resume schedule",
        "delete schedule",
    ):
        service.inject_failures(action, 429, 503, after_handling=after_handling)
    assert "was created" in create_schedule().out
    site.check_output("schedule", "pause", "zones")
    assert "was replaced" in create_schedule(cron=TWICE_A_YEAR).out
    site.check_output("schedule", "resume", "zones")
    assert list_schedules(site) == [("zones", "active", TWICE_A_YEAR)]
    service.inject_failures("delete schedule", 503, after_handling=after_handling)
    assert site.check_output("schedule", "delete", "zones").startswith("Deleted")
    assert not service.schedules


def test_request_timeout_creates_no_duplicate_schedule(service, create_schedule, timeout_delay):
    service.inject_failures("create schedule", 503, after_handling=True, delay=timeout_delay)
    assert create_schedule().code == 0
    assert len(service.schedules) == 1


def test_listing_is_paginated_and_ignores_foreign_schedules(
    site, service, create_schedule, spec_options
):
    client, job = jobs.create_client(site.settings), jobs.load_spec_job(
        site.settings, spec_options[1]
    )
    client.create_schedule(job, "zones", DAILY, "UTC")
    create_schedule()
    create_schedule("--spec", write_small_spec(site.directory / "other.yaml", name="zones-east"))
    service.page_size, service.empty_pages = 1, True
    assert "was unchanged" in create_schedule().out
    site.check_output("schedule", "delete", "zones")
    assert list_schedules(site) == [("zones-east", "active", DAILY)]
    assert len(service.schedules) == 2


def test_schedule_of_another_workspace_is_not_replaced(site, service, create_schedule):
    create_schedule()
    settings = (site.directory / "partrec.toml").read_text()
    site.write_settings(settings.replace("gs://parts/data", "gs://staging/data"))
    assert "another workspace's" in create_schedule().err
    assert [schedule.root for schedule in service.schedules] == [ROOT]


def test_kubeflow_schedule_has_a_seconds_field_and_no_overlap_or_backfill(
    kubeflow, create_schedule
):
    assert "in UTC" in create_schedule("--timezone", "Europe/Berlin").err
    create_schedule(cron=" 30  3 * * MON-FRI")
    [schedule] = kubeflow.stored_schedules.values()
    assert schedule["trigger"] == {"cron_schedule": {"cron": "0 30 3 * * MON-FRI"}}
    assert (schedule["max_concurrency"], schedule["no_catchup"]) == (1, True)


def test_vertex_schedule_has_the_time_zone_and_no_backfill(site, vertex, google, create_schedule):
    create_schedule("--timezone", "Europe/Berlin")
    for command in ("pause", "resume"):
        site.check_output("schedule", command, "zones")
    [schedule] = vertex.stored_schedules.values()
    assert schedule.cron == "TZ=Europe/Berlin 0 3 * * *" and not schedule.allow_queueing
    assert [request.catch_up for request in google.get_requests("ResumeSchedule")] == [False]


@pytest.mark.parametrize("cron", ["0 0 3 * * *", "@daily", "", "TZ=UTC 0 3 * *"])
def test_cron_without_five_valid_fields_is_rejected(create_schedule, cron):
    result = create_schedule(cron=cron)
    assert result.code == 2 and '"0 3 * * *"' in result.err


def test_schedule_fingerprint_is_stable_across_processes(site, kubeflow):
    """Also checks that Kubeflow does not need the gcp extra."""
    site.write_settings(format_cloud_settings(host=kubeflow.url, service_account="", name="shop"))
    site.check_output("schedule", "create", "--cron", DAILY)
    program = (
        "import sys; sys.modules['google.cloud.aiplatform'] = None; import partrec.cli.__main__"
    )
    command = [sys.executable, "-c", program, "schedule", "create", "--cron", DAILY]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    assert b"was unchanged" in subprocess.check_output(command, cwd=site.directory, env=environment)
    assert site.check_output("schedule", "pause") == "The schedule shop is paused.\n"
