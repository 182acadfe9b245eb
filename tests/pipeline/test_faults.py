"""Whatever stops a run, readers see the old state or the new, and the next run completes it."""

import json
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.workspaces import Workspace, make_events

LOAD = ["run", "--until", "warehouse_loader"]


@pytest.fixture(scope="module")
def attempt():
    command = [sys.executable, Path(__file__).with_name("faults.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def run(site, arguments, fault=None, change_number=0):
            print(
                json.dumps([str(site.directory), arguments, fault, change_number]),
                file=process.stdin,
                flush=True,
            )
            return json.loads(process.stdout.readline())

        yield run


@pytest.fixture(scope="module")
def pending_site(tmp_path_factory):
    """A live model, and then a new, a corrected and an overlapping file that no run has read."""
    site = Workspace(tmp_path_factory.mktemp("pending"))
    site.write_log("a.json", make_events(300))
    site.write_log("b.json", make_events(100, start=250))
    site.check_output("run")
    site.write_log("a.json", make_events(280, start=10))
    site.write_log("c.json", make_events(200, "2023-05-16") + make_events(10))
    return site


def copy_workspace(site, directory):
    return Workspace(shutil.copytree(site.directory, directory))


def read_state(site):
    return site.read_stored_events(), site.run_query(
        "SELECT * EXCLUDE (sourceId) FROM files ORDER BY ALL"
    )


def sample_change_numbers(change_count, count, seed):
    """A seeded random change number in each of `count` equal intervals of `change_count`."""
    rng = random.Random(seed)
    return {1 + int((interval + rng.random()) * change_count / count) for interval in range(count)}


@pytest.mark.parametrize(("fault", "count"), [("kill", 24), ("full disk", 8)])
def test_next_run_completes_a_load_that_failed(attempt, pending_site, tmp_path, fault, count):
    reference_site = copy_workspace(pending_site, tmp_path / "undisturbed")
    _, change_count = attempt(reference_site, LOAD)
    before, after = read_state(pending_site), read_state(reference_site)
    seen = set()
    for change_number in sample_change_numbers(change_count - 3, count, fault):
        site = copy_workspace(pending_site, tmp_path / str(change_number))
        status, _ = attempt(site, LOAD, fault, change_number)
        if fault == "kill":
            assert status == -signal.SIGKILL
        else:
            output = Path(f"{site.directory}.log").read_text()
            assert (status, "No space left" in output, "Traceback" in output) == (1, True, False)
        seen.add([before, after].index(read_state(site)))
        site.load_logs()
        assert read_state(site) == after
        assert not list(site.directory.glob("restricted/staging/*"))
        assert '"running"' not in site.check_output("runs", "--json")
    assert seen == {0, 1}


def test_a_model_is_served_whenever_a_run_is_killed(attempt, pending_site, tmp_path):
    def get_live_version(site):
        return json.loads(site.check_output("recommend", "--json"))["model_version"]

    reference_site = copy_workspace(pending_site, tmp_path / "undisturbed")
    site = copy_workspace(pending_site, tmp_path / "site")
    status, _ = attempt(reference_site, ["run"])
    assert status == 0
    assert get_live_version(reference_site) != get_live_version(pending_site)
    # Finished steps are skipped, so increasing change numbers reach every step.
    rng, change_number = random.Random(0), 60
    while attempt(site, ["run"], "kill", change_number)[0]:
        assert get_live_version(site) in (
            get_live_version(pending_site),
            get_live_version(reference_site),
        )
        change_number += rng.randrange(15, 40)
        assert change_number < 2000
    assert (read_state(site), get_live_version(site)) == (
        read_state(reference_site),
        get_live_version(reference_site),
    )


def test_an_erasure_that_was_killed_can_be_repeated(attempt, pending_site, tmp_path):
    forget = ["forget", "--email", "engineer3@example.com"]
    reference_site = copy_workspace(pending_site, tmp_path / "undisturbed")
    _, change_count = attempt(reference_site, forget)
    for change_number in sample_change_numbers(change_count, 6, "forget"):
        site = copy_workspace(pending_site, tmp_path / str(change_number))
        assert attempt(site, forget, "kill", change_number)[0] == -signal.SIGKILL
        site.check_output(*forget)
        assert read_state(site) == read_state(reference_site) != read_state(pending_site)
        assert "popular" in site.check_output("recommend", "--user", "u00003", "--json")


def test_concurrent_runs_are_serialized(pending_site, tmp_path):
    reference_site = copy_workspace(pending_site, tmp_path / "undisturbed")
    site = copy_workspace(pending_site, tmp_path / "site")
    reference_site.load_logs()
    command = [sys.executable, "-m", "partrec.cli", *LOAD]
    runs = [subprocess.Popen(command, cwd=site.directory, stdout=subprocess.PIPE) for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert sorted(b"no new logs" in output for output in outputs) == [False, True]
    assert read_state(site) == read_state(reference_site)
