"""A daily load does the same storage operations after a short history as after a long one."""

from collections import Counter

import pytest

from partrec.core.storage.local import LocalLocation
from partrec.warehouse import integrity, store
from partrec.warehouse.engines import open_engine
from partrec.warehouse.manifest import compute_day_fingerprints
from tests.warehouse.histories import extend_history
from tests.workspaces import Workspace, make_events

DAY, NEXT_DAY = "2023-05-15", "2023-05-16"
LOCAL_OPERATIONS = ("open", "exists", "list_names", "list_files", "remove")


def create_history(directory, day_count, data_uri="data"):
    site = Workspace(directory)
    site.write_settings(f'paths.data = "{data_uri}"\nretention.run_days = 365')
    site.write_log(f"web/{DAY}.json", make_events(10, DAY))
    site.load_logs()
    extend_history(site.settings.paths, day_count, server_count=2)
    site.write_log(f"web/{NEXT_DAY}.json", make_events(10, NEXT_DAY))
    return site


def load_and_open_engine(site):
    assert "10 loaded" in site.load_logs()
    settings = site.settings
    manifest = store.Warehouse(settings.paths.warehouse).read_manifest()
    with open_engine(settings.paths, settings.gcp, settings.bigquery, manifest) as engine:
        assert len(engine.run_query("FROM files")) == len(manifest.files)


def count_calls(patch, counts, owner, name):
    function = getattr(owner, name)

    def count_call(*arguments):
        counts[name] += 1
        return function(*arguments)

    patch.setattr(owner, name, count_call)


def test_local_operations_do_not_grow_with_the_history(tmp_path, monkeypatch):
    monkeypatch.setattr(integrity, "SCRUB_FILE_COUNT", 4)
    results = []
    for day_count in (7, 60):
        site, counts = create_history(tmp_path / str(day_count), day_count), Counter()
        with pytest.MonkeyPatch.context() as patch:
            for name in LOCAL_OPERATIONS:
                count_calls(patch, counts, LocalLocation, name)
            count_calls(patch, counts, store, "decode_manifest")
            load_and_open_engine(site)
        results.append(counts)
    assert results[0] == results[1]
    assert results[1]["decode_manifest"] == 3  # ExampleGen, the loader, and this test


def test_bucket_requests_do_not_grow_with_the_history(tmp_path, bucket):
    results = []
    for day_count in (6, 18):
        site = create_history(tmp_path / str(day_count), day_count, f"{bucket.uri}/{day_count}")
        bucket.calls.clear()
        load_and_open_engine(site)
        results.append(Counter(call.operation for call in bucket.calls))
    assert results[0] == results[1]


def test_a_fingerprint_changes_only_with_the_events_of_its_day(site):
    warehouse = store.Warehouse(site.settings.paths.warehouse)
    site.write_log("a.json", make_events(10, DAY))
    site.load_logs()
    first = compute_day_fingerprints(warehouse.read_manifest())
    site.write_log("b.json", make_events(3, DAY) + make_events(10, NEXT_DAY))  # 3 duplicates
    site.load_logs()
    second = compute_day_fingerprints(warehouse.read_manifest())
    site.write_log("late.json", make_events(1, DAY, start=50))
    site.load_logs()
    third = compute_day_fingerprints(warehouse.read_manifest())
    assert first[DAY] == second[DAY] != third[DAY]
    assert second[NEXT_DAY] == third[NEXT_DAY]
