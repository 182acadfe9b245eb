"""What needs no cluster. tests/cluster has the rest."""

import shutil
import sys

import pytest

from partrec.components.beam.job import BeamJob, map_tasks
from partrec.components.beam.partitions import Partition
from partrec.components.beam.remote import run_staged_partition, stage_job
from partrec.components.beam.settings import BeamSettings
from partrec.core.errors import SettingsError

TASKS = [(3, 1), (0, 5), (1, 9), (2, 0)]


@pytest.mark.parametrize("options", [(), ("--direct_num_workers=1",)], ids=["one", "several"])
def test_results_are_in_task_order_whatever_the_partitions(tmp_path, options):
    arguments = (str(tmp_path), BeamSettings(options=options))
    assert map_tasks(lambda number: -number, TASKS, *arguments) == [-3, 0, -1, -2]
    assert BeamJob(range, str).run(TASKS, *arguments) == [*"012001"]
    assert BeamJob(range, str, "".join).run(TASKS, *arguments) == ["012001"]
    assert BeamJob(range, str, "".join).run([(0, 0)], *arguments) == []
    assert not list(tmp_path.iterdir())


def test_a_remote_attempt_stops_writing_when_its_staging_is_cleared(tmp_path):
    def read(task):
        yield tmp_path / "before"
        shutil.rmtree(tmp_path / "staging")
        yield tmp_path / "after"

    partition = Partition({0: None}, read, lambda path: path.touch(), None, str(tmp_path / "data"))
    with stage_job([partition], str(tmp_path / "staging")) as job, pytest.raises(SettingsError):
        run_staged_partition(0, job)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["before", "data"]


@pytest.mark.parametrize(
    "runner", ["FlinkRunner", "DaskRunner", "host:8786", "tcp://host", "tcp://host:99999", ""]
)
def test_an_unsupported_runner_is_rejected(site, runner):
    site.write_settings(f'[beam]\nrunner = "{runner}"')
    with pytest.raises(SettingsError, match="use DirectRunner, DataflowRunner, or a Dask"):
        _ = site.settings


def test_dask_rejects_beam_options(site):
    site.write_settings('[beam]\nrunner = "tcp://127.0.0.1:9"\noptions = ["--num_workers=2"]')
    with pytest.raises(SettingsError, match="remove beam.options"):
        _ = site.settings


def test_a_missing_dask_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    site.write_settings('[beam]\nrunner = "tcp://127.0.0.1:9"')
    site.write_log("a.json", b"{}")
    assert 'pip install "partrec[dask]"' in site.load_logs_expecting_error()
    assert 'pip install "partrec[dask]"' in site.run_command("doctor").out
