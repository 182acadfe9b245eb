"""Runs scenario.py once in the interpreter that TFX_PYTHON names. `make test-tfx` sets that."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from partrec.core.events import EVENT_FIELDS
from partrec.samples.generate import generate
from partrec.transform.tfrecord_writer import write_records
from partrec.warehouse.shards import read_shard
from tests.workspaces import Workspace, encode_json_lines

TEST_DIRECTORY = Path(__file__).parent
SAMPLE_SIZE = {"parts": 600, "events": 6_000, "days": 6, "servers": 2}
REMOTE_SETTINGS = """
[paths]
logs = "gs://parts/logs"
restricted = "gs://parts/restricted"
data = "gs://parts/data"

[orchestrator]
name = "parts"
image = "registry.example/partrec:7"

[resources]
cpus = { trainer = 8 }
accelerator = "NVIDIA_TESLA_T4"
"""


@pytest.fixture(scope="session")
def directory(tmp_path_factory):
    """The scenario's input: workspaces, an anomalous log, and two loads' events as TFRecords."""
    directory = tmp_path_factory.mktemp("tfx")
    generate(directory / "site", **SAMPLE_SIZE)
    Workspace(directory / "site")
    (directory / "remote.toml").write_text(REMOTE_SETTINGS)
    anomalous_log = _generate_anomalous_log(directory / "next-day")
    (directory / "anomalous.json").write_bytes(anomalous_log)

    page = shutil.copytree(directory / "site", directory / "blocked") / "data/dashboard/index.html"
    page.mkdir(parents=True)  # so that the Dashboard step cannot write it

    site_copy = Workspace(shutil.copytree(directory / "site", directory / "copy"))
    site_copy.load_logs()
    _export_events(site_copy, directory / "events" / "Split-first")
    site_copy.write_log("anomalous.json", anomalous_log)
    site_copy.load_logs_expecting_error()
    _export_events(site_copy, directory / "events" / "Split-anomalous")
    return directory


def _generate_anomalous_log(temp_directory):
    """One field is mostly missing, one is gone, and one has drifted."""
    logs = generate(temp_directory, **SAMPLE_SIZE, only_days=[7, 8], catalogue=None)
    events = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    for number, event in enumerate(events):
        event["device"]["os"] = "Plan 9"
        del event["geoIp"]["regionName"]
        if number % 10:
            del event["origin"]
    return encode_json_lines(events)


def _export_events(site, output_directory):
    shards = site.get_artifact_path("deidentify", "events").rglob("*.parquet")
    write_records(
        (read_shard(str(shard), list(EVENT_FIELDS)) for shard in shards), output_directory
    )


@pytest.fixture(scope="session")
def outcome(directory):
    python = os.environ.get("TFX_PYTHON") or pytest.fail("Run these with `make test-tfx`.")
    source = shutil.copytree(TEST_DIRECTORY.parents[1] / "tfx_bridge", directory / "source")
    install = "install --quiet --no-deps --no-index --no-build-isolation --ignore-requires-python"
    pip = [sys.executable, "-m", "pip", *install.split(), "--target", directory / "bridge", source]
    subprocess.run(pip, check=True)
    path = os.pathsep.join([str(directory / "bridge"), os.environ["PYTHONPATH"]])
    partrec = Path(sys.executable).with_name("partrec")
    subprocess.run(
        [python, TEST_DIRECTORY / "scenario.py", directory, partrec],
        env=os.environ | {"PYTHONPATH": path},
        check=True,
        timeout=3_000,
    )
    return json.loads((directory / "outcome.json").read_text())


@pytest.fixture
def first(outcome):
    """The nodes of the first run, in which TFX's standard components consume our artifacts."""
    return outcome["first"]["nodes"]


@pytest.fixture
def second(outcome):
    """The nodes of the run that read the anomalous log."""
    return outcome["second"]["nodes"]
