"""Tombstones exclude erased people from later loads, rebuilds and restored backups."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from partrec.core.settings import Paths
from partrec.ingest.erasure.tombstones import Tombstones, TombstoneStore
from partrec.warehouse.manifest import WarehouseManifest
from tests.leaks import find_leaks
from tests.pipeline.buckets import BucketWorkspace
from tests.pipeline.test_shared_ids import PERSON, store_format_1_tombstones
from tests.workspaces import make_events

SEARCH = "secret-project"
ANONYMOUS = make_events(3, user=None, refererURL=f"/s?q={SEARCH}")
SIGNED_IN = make_events(2, "2023-05-16", start=3, user=PERSON)
OTHERS = make_events(5, start=10) + make_events(5, start=20, user=None)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_a_rebuilt_warehouse_excludes_the_person(site, is_format_1):
    site.write_log("a.json", OTHERS)
    site.load_logs()
    if is_format_1:
        store_format_1_tombstones(site, ["8841"], [])
        assert "no new logs" in site.load_logs()
    else:
        site.check_output("forget", "--user", "8841")
    shutil.rmtree(site.directory / "data")
    site.write_log("b.json", ANONYMOUS + SIGNED_IN)
    site.load_logs()
    assert site.count_rows() == len(OTHERS)


@pytest.mark.parametrize(
    "runs",
    [
        [[ANONYMOUS + SIGNED_IN + OTHERS]],
        [[ANONYMOUS + OTHERS, SIGNED_IN]],
        [[ANONYMOUS + OTHERS], [SIGNED_IN]],
        [[SIGNED_IN + OTHERS], [ANONYMOUS]],
    ],
    ids=["same file", "other file", "already stored", "read later"],
)
def test_anonymous_events_before_a_later_sign_in_are_erased(site, runs):
    site.check_output("forget", "--user", "8841")
    for run_index, logs in enumerate(runs):
        for log_index, records in enumerate(logs):
            site.write_log(f"{run_index}-{log_index}.json", records)
        site.load_logs()
    assert site.count_rows() == len(OTHERS)
    assert not find_leaks(site.directory / "data", [SEARCH, site.key.pseudonymize("visit-000000")])
    assert site.run_query("SELECT sum(erased) AS n FROM files") == [{"n": 5}]


def test_the_person_is_erased_again_from_a_restored_backup(site, tmp_path):
    site.write_log("a.json", ANONYMOUS + SIGNED_IN + OTHERS)
    site.load_logs()
    backup = shutil.copytree(site.directory / "data", tmp_path / "backup")
    site.check_output("forget", "--user", "8841")
    shutil.rmtree(site.directory / "data")
    shutil.copytree(backup, site.directory / "data")
    site.load_logs()
    assert site.count_rows() == len(OTHERS)


def test_a_slow_run_applies_linked_ids_from_a_concurrent_run(bucket, tmp_path):
    site = BucketWorkspace(tmp_path, bucket)
    site.check_output("forget", "--user", "8841")
    site.write_log("a.json", ANONYMOUS + OTHERS)
    slow_job = site.create_job().run_successfully("example_validator")
    site.write_log("b.json", SIGNED_IN)
    site.create_job().run_successfully("warehouse_loader")
    slow_job.run_successfully("warehouse_loader")
    assert site.count_rows() == len(OTHERS)


@pytest.mark.parametrize("is_remote", [False, True])
def test_concurrent_writers_lose_no_tombstone(bucket, tmp_path, is_remote):
    store = TombstoneStore(Paths(restricted=bucket.uri if is_remote else str(tmp_path)), "key")
    hashes = [2**64 - number for number in range(1, 13)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda value: store.add(Tombstones(frozenset([value]))), hashes))
    assert store.load(WarehouseManifest()).identities == set(hashes)


def test_corrupt_tombstones_fail_the_run_and_unmanaged_files_do_not(site):
    site.check_output("forget", "--user", "8841")
    site.write_log("a.json", SIGNED_IN + OTHERS)
    [path] = site.directory.glob("restricted/tombstones/*")
    content = path.read_bytes()
    path.with_suffix(".json.bak").write_text("unmanaged")
    path.write_bytes(content.replace(b'"linked_ids":[]', b'"linked_ids":[1]'))
    assert f"{path} is corrupt; restore it" in site.load_logs_expecting_error()
    path.write_bytes(content)
    site.load_logs()
    assert site.count_rows() == len(OTHERS)


def test_a_new_key_does_not_cancel_an_erasure_silently(site):
    site.check_output("forget", "--user", "8841")
    shutil.rmtree(site.directory / "data")
    (site.directory / "restricted/key").unlink()
    site.check_output("init")
    site.write_log("a.json", SIGNED_IN)
    assert "restore the original key" in site.load_logs_expecting_error()
