"""The first load migrates a format-1 warehouse, even if its logs were modified or deleted."""

import json
import os
import shutil
import signal

import pyarrow.parquet as pq

from partrec.core.events import VISITOR_FLAGS
from partrec.warehouse.integrity import find_corrupt_paths
from partrec.warehouse.store import Warehouse
from tests.pipeline.test_faults import LOAD, attempt, copy_workspace  # noqa: F401
from tests.warehouse.test_integrity import find_file, truncate_file

ID_QUERY = "SELECT eventId FROM events ORDER BY eventId"


def list_logs(site):
    return sorted(site.directory.glob("logs/*/*"))


def assert_migrated(site):
    warehouse = Warehouse(site.settings.paths.warehouse)
    manifest = warehouse.read_manifest()
    assert manifest.get_content_hashes().keys() == manifest.list_paths()
    assert not find_corrupt_paths(warehouse, manifest)
    for path in site.directory.glob("data/warehouse/manifests/*.json"):
        assert json.loads(path.read_bytes())["format"] == 2
    for path in site.directory.glob("data/warehouse/events/*/*.parquet"):
        assert set(VISITOR_FLAGS) <= set(pq.read_schema(path).names)


def test_new_columns_have_defaults_before_any_run(stored):
    condition = "sourceLine IS NULL AND NOT (isRobot OR hasSharedUserId OR hasSharedSessionId)"
    assert stored.count_rows(f"events WHERE {condition}") == stored.count_rows() > 0


def test_migration_keeps_the_events_of_deleted_and_trimmed_logs(stored):
    expected_ids = stored.run_query(ID_QUERY)
    deleted_log, trimmed_log, _ = list_logs(stored)
    deleted_log.unlink()
    trimmed_log.write_bytes(b"".join(trimmed_log.read_bytes().splitlines(keepends=True)[:100]))
    stored.load_logs()
    assert stored.run_query(ID_QUERY) == expected_ids
    assert_migrated(stored)


def test_truncated_format_1_shard_is_reported_and_rebuilt(stored):
    expected_ids = stored.run_query(ID_QUERY)
    truncate_file(path := find_file(stored, "events/*/*"))
    assert path.name in stored.run_command("query", "FROM events").err
    for log_path in list_logs(stored):
        os.utime(log_path)  # as after copying the workspace
    stored.load_logs()
    assert stored.run_query(ID_QUERY) == expected_ids


def test_next_run_completes_a_killed_migration(stored, attempt, tmp_path):  # noqa: F811
    shutil.rmtree(stored.directory / "logs/web-01")
    expected_ids = stored.run_query(ID_QUERY)
    status, write_count = attempt(copy_workspace(stored, tmp_path / "complete"), LOAD)
    assert status == 0
    for write_index in range(write_count // 3, write_count - 3, write_count // 6):
        site = copy_workspace(stored, tmp_path / str(write_index))
        assert attempt(site, LOAD, "kill", write_index)[0] == -signal.SIGKILL
        assert site.run_query(ID_QUERY) == expected_ids
        site.load_logs()
        assert site.run_query(ID_QUERY) == expected_ids
        assert_migrated(site)


def test_a_workspace_without_event_types_has_no_impressions(stored):
    assert [stored.count_rows(name) for name in ("impressions", "impression_positions")] == [0, 0]
