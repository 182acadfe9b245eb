"""The whole pipeline gives the same results on a cluster as on one machine."""

import base64
import shutil
from pathlib import Path

import distributed
import numpy as np
import pyarrow.parquet as pq
import pytest

from partrec.components.beam.job import BeamJob, map_tasks
from partrec.components.steps import STEPS
from partrec.core.errors import PartrecError
from partrec.recommender.bundle.registry import Registry
from partrec.samples.generate import generate
from tests.cluster.hosts import count_network_bytes
from tests.leaks import find_leaks
from tests.transform.test_incremental import read_outputs
from tests.workspaces import Workspace, make_events

BEAM_STEPS = {name for name, step in STEPS.items() if "beam" in step.settings}
SERVER = "203.0.113.77"
MODULE = """
def preprocessing_fn(events):
    return events.filter(events["eventId"].to_numpy() % 10 > 0)
"""


def copy_site(source, directory, runner):
    shutil.copytree(source.directory, directory, ignore=shutil.ignore_patterns("data"))
    site = Workspace(directory)
    site.write_settings(f'[paths]\nmodule = "hooks.py"\n[beam]\nrunner = "{runner}"')
    return site


@pytest.fixture(scope="module")
def local_site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    logs = generate(directory, parts=600, events=6_000, days=6, servers=2)
    site = Workspace(directory)
    site.write_log(f"{SERVER}/duplicates.json", logs[0].read_bytes() + b"not JSON\n")
    (directory / "hooks.py").write_text(MODULE)
    site.write_settings('[paths]\nmodule = "hooks.py"')
    site.check_output("run")
    return site


@pytest.fixture(autouse=True)
def _use_small_partitions(monkeypatch):
    """Not for `local_site`, whose wider scope creates it first."""
    monkeypatch.setattr("partrec.transform.totals.PARTITION_EVENTS", 2_000)


def read_arrays(directory):
    return {file.name: np.load(file).tobytes() for file in directory.glob("*.npy")}


def read_results(site):
    bundle = Path(Registry(site.settings.paths.registry).get_live_uri())
    steps = site.get_last_run_steps()
    results = {
        "events": site.read_stored_events(),
        "rejects": site.count_rows("rejects"),
        "reports": {name: steps[name]["report"]["summary"] for name in BEAM_STEPS},
        "examples": read_outputs(site.get_artifact_path("transform", "examples").parent),
        "coviews": read_arrays(bundle / "coviews"),
        "popularity": read_arrays(bundle / "popularity"),
    }
    assert all(results.values())
    return results


def get_step_name(event):
    [name] = BEAM_STEPS.intersection(Path(event["job"]).parts)
    return name


def filter_events(cluster, site, event):
    return [each for each in cluster.read_events(event) if str(site.directory) in each["job"]]


def test_results_equal_those_of_a_local_run(cluster, local_site, tmp_path):
    site = copy_site(local_site, tmp_path / "site", cluster.address)
    site.check_output("run")
    assert read_results(site) == read_results(local_site)
    finished = filter_events(cluster, site, "finished")
    assert set(map(get_step_name, finished)) == BEAM_STEPS
    assert {event["host"] for event in finished} == {"worker-1", "worker-2"}

    with distributed.Client(cluster.address) as client:
        history = client.run_on_scheduler(
            lambda dask_scheduler: repr(dask_scheduler.transition_log)
        )
    assert finished[0]["dask_key"].split("'")[1] in history
    key = site.key.secret
    for secret in (SERVER, "duplicates.json", key.hex(), base64.b64encode(key).decode()):
        assert secret not in history + cluster.read_logs()
    assert "Tests may not reach" not in cluster.read_logs()


def test_results_are_equal_after_a_worker_is_killed_in_every_job(cluster, local_site, tmp_path):
    site = copy_site(local_site, tmp_path / "site", cluster.address)
    (cluster.directory / "kill").touch()
    try:
        site.check_output("run")
    finally:
        (cluster.directory / "kill").unlink()
    cluster.wait_for_restarts()

    killed, finished = (filter_events(cluster, site, event) for event in ("killed", "finished"))
    assert set(map(get_step_name, killed)) == BEAM_STEPS
    assert {event["job"] for event in killed} == {event["job"] for event in finished}
    assert list(map(get_step_name, killed)).count("transform") == 4
    finished_keys = [event["dask_key"] for event in finished]
    assert all(finished_keys.count(event["dask_key"]) == 1 for event in killed)
    assert read_results(site) == read_results(local_site)

    assert not list(Path(site.settings.paths.staging).iterdir())
    warehouses = (Path(each.settings.paths.warehouse) for each in (site, local_site))
    assert len({len(list(directory.rglob("*.parquet*"))) for directory in warehouses}) == 1
    assert not list(Path(site.settings.paths.aggregates).rglob(".*"))  # temporary files
    assert not find_leaks(site.directory / "data", [SERVER])


def test_each_task_is_a_separate_dask_task(cluster, site):
    site.write_settings(f'[beam]\nrunner = "{cluster.address}"')
    tasks = [(number, 1) for number in range(201)]
    results = map_tasks(bytes, tasks, site.settings.paths.runs, site.settings.beam)
    assert results == [bytes(number) for number in range(201)]
    assert len({event["dask_key"] for event in filter_events(cluster, site, "finished")}) == 201


def test_batches_and_results_do_not_cross_the_network(cluster, site):
    site.write_settings(f'[beam]\nrunner = "{cluster.address}"')
    job = BeamJob(lambda seed: [np.random.default_rng(seed).bytes(4 << 20)], bytes)
    previous_count = count_network_bytes()
    results = job.run([(1, 1), (2, 1)], site.settings.paths.runs, site.settings.beam)
    assert list(map(len, results)) == [4 << 20] * 2
    assert 0 < count_network_bytes() - previous_count < 1 << 20


def test_relative_paths_are_resolved_on_the_driver(cluster, site):
    site.write_settings(f'[beam]\nrunner = "{cluster.address}"')
    site.write_log("a.json", make_events(40))
    arguments = ("--staged", "staged", "--paths", "{}", "--config", "partrec.toml")
    site.check_output("step", "example_gen", *arguments)
    site.check_output("step", "deidentify", *arguments, "--events", "events")
    assert pq.read_table(site.directory / "events/Split-all").num_rows == 40


@pytest.mark.parametrize(
    ("function", "message"),
    [(int, "Unexpected ValueError"), (open, "No such file or directory")],
    ids=["content", "name"],
)
def test_a_workers_error_does_not_quote_its_task(cluster, site, function, message):
    site.write_settings(f'[beam]\nrunner = "{cluster.address}"')
    with pytest.raises(PartrecError, match=f"On worker .*{message}") as error:
        BeamJob(str.split, function).run(
            [(SERVER, 1)], site.settings.paths.runs, site.settings.beam
        )
    logs = cluster.read_logs()
    assert message in logs
    assert SERVER not in logs + str(error.value)
