"""The order of runs, corrupt records, and the status of a run that was killed."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from partrec.core import storage
from partrec.core.report import Report
from partrec.pipeline.runs.records import RunRecord, RunStore, StepRecord
from partrec.pipeline.runs.tracking import RunTracker
from tests.pipeline.buckets import ROOT, BucketWorkspace
from tests.workspaces import make_events

HOLD_LOCK = """
import sys
from pathlib import Path
from partrec.pipeline.config.settings import load_settings
from partrec.pipeline.runs.tracking import RunTracker
from partrec.pipeline.workspace import lock_workspace

paths = load_settings(Path("partrec.toml")).paths
with lock_workspace(paths) as lock:
    print(RunTracker.start_run(paths, lock).record.id, flush=True)
    sys.stdin.read()
"""


def create_step(name, summary=""):
    return StepRecord(name, "done", "key", {}, {"report": f"{name}/report"}, Report(summary))


def list_statuses(site):
    return [run["status"] for run in json.loads(site.check_output("runs", "--json"))]


def test_runs_are_ordered_by_counter_after_format_1_runs(site):
    paths, now = site.settings.paths, datetime.now(UTC)
    runs = RunStore(paths.runs)
    for run_id in ("20990101-000000-001", "20230101-000000-001"):
        steps = [create_step("pusher", run_id)]
        runs.save(RunRecord(run_id, now, "succeeded", steps=steps, format=1))
    first, second = runs.create_record("", 0), runs.create_record("", 0)
    second.started = first.started - timedelta(days=400)
    second.steps = [create_step("pusher", "second")]
    runs.save(second)

    listed_ids = [run["id"] for run in json.loads(site.check_output("runs", "--json"))]
    assert listed_ids == ["r000002", "r000001", "20990101-000000-001", "20230101-000000-001"]
    assert runs.find_latest_result("pusher").report.summary == "second"
    assert RunTracker(paths, first).skip_if_superseded(create_step("pusher"))
    assert not RunTracker(paths, second).skip_if_superseded(create_step("pusher"))


def test_the_counter_passes_six_digits_in_order(tmp_path):
    runs = RunStore(str(tmp_path))
    runs.save(RunRecord("r999999", datetime.now(UTC)))
    runs.create_record("", 0)
    assert [record.id for record in runs.read_valid_records()] == ["r1000000", "r999999"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_concurrent_starts_get_distinct_numbers(tmp_path, bucket, is_remote):
    runs = RunStore(f"{bucket.uri}/runs" if is_remote else str(tmp_path))
    with ThreadPoolExecutor(6) as executor:
        run_ids = sorted(executor.map(lambda _: runs.create_record("", 0).id, range(6)))
    assert run_ids == [f"r00000{number}" for number in range(1, 7)]


def test_pruning_never_frees_the_latest_number(site):
    site.write_settings("[retention]\nrun_days = 0")
    for _ in range(3):
        site.load_logs_expecting_error()
    assert RunStore(site.settings.paths.runs).list_ids() == ["r000002", "r000003"]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"example_gen", b"example\xffgen"),
        lambda content: content.replace(b'"report": "r0', b'"rePort": "r0'),
        lambda content: content.replace(b'"id": "r000001"', b'"id": "../warehouse"'),
        lambda content: content.replace(b'Z"', b'"'),
    ],
    ids=["truncated", "invalid UTF-8", "no report", "other id", "no time zone"],
)
def test_a_corrupt_record_is_reported_and_blocks_nothing(site, corrupt):
    site.write_log("a.json", make_events(10))
    site.load_logs()
    path = Path(site.settings.paths.runs, "r000001", "run.json")
    path.write_bytes(corrupt(path.read_bytes()))

    assert list_statuses(site) == ["corrupt"]
    assert f"{path} is corrupt" in site.check_output("runs")
    result = site.run_command("runs", "r000001")
    assert (result.code, "restore it from a backup" in result.err) == (1, True)
    assert f"{path} is corrupt" in site.load_logs()
    assert [entry.name for entry in path.parent.iterdir()] == ["run.json"]
    assert "Removed 5 events" in site.check_output("forget", "--user", "u00001")
    path.unlink()
    assert list_statuses(site) == ["succeeded"]


def test_forget_clears_the_pipeline_root_despite_a_corrupt_record(bucket, tmp_path):
    site = BucketWorkspace(tmp_path, bucket)
    site.write_log("a.json", make_events(10))
    site.create_job().run_successfully("deidentify")
    assert bucket.read_objects(ROOT)
    storage.write_bytes(f"{site.settings.paths.runs}/r000001/run.json", b'{"id": "r0')
    site.check_output("forget", "--user", "u00001")
    assert not site.find_leaked_secrets([site.key.pseudonymize("u00001")])


def test_unrelated_files_are_ignored_and_retained(site):
    site.write_log("a.json", make_events(10))
    site.load_logs()
    names = ["notes.txt", "r000001/run.json.bak", "r000001.bak/run.json", "r000002"]
    unrelated_paths = [Path(site.settings.paths.runs, name) for name in names]
    for path in unrelated_paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("unrelated")
    site.load_logs()
    site.check_output("forget", "--user", "u00001")
    assert list_statuses(site) == ["succeeded"] * 2
    assert all(path.exists() for path in unrelated_paths)


def test_a_killed_run_is_interrupted_once_the_lock_is_free(site):
    command = [sys.executable, "-c", HOLD_LOCK]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=site.directory, text=True, **pipes) as process:
        run_id = process.stdout.readline().strip()
        assert list_statuses(site) == ["running"]
        process.kill()
    assert list_statuses(site) == ["interrupted"]
    assert f"Run {run_id}: interrupted" in site.check_output("runs", run_id)


@pytest.mark.parametrize(
    ("age_hours", "expected"), [(23, "running"), (25, "interrupted"), (-25, "interrupted")]
)
def test_an_orchestrated_run_is_interrupted_after_a_day(site, age_hours, expected):
    record = RunRecord("r000001", datetime.now(UTC) - timedelta(hours=age_hours))
    storage.write_json(f"{site.settings.paths.runs}/r000001/run.json", record)
    assert list_statuses(site) == [expected]
