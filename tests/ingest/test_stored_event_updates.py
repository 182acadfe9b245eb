"""Visitor flags, privacy settings and retention apply to events that are already stored."""

import base64
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from partrec.core import storage
from partrec.warehouse.store import Warehouse
from tests.workspaces import encode_json_lines, make_event, make_events


def list_files_containing(site, text):
    def read_text(path):
        if path.suffix == ".parquet":
            return str(pq.ParquetFile(path).read().to_pydict())
        return path.read_bytes().decode(errors="replace")

    paths = (path for path in (site.directory / "data").rglob("*") if path.is_file())
    return [path for path in paths if text in read_text(path)]


def list_values(site, column):
    return [
        row[column] for row in site.run_query(f"SELECT DISTINCT {column} FROM events ORDER BY 1")
    ]


def get_fingerprint(site):
    return site.get_last_run_steps()["warehouse_loader"]["report"]["fingerprints"]["snapshot"]


def format_day(age_days):
    return (datetime.now(UTC).date() - timedelta(age_days)).isoformat()


def test_flags_are_computed_per_day_and_rewrite_only_the_shards_that_change(site):
    def create_guest_events(start):
        user = {"userId": "kiosk-7", "email": "kiosk@example.com"}
        return [make_event(5 * n, user=user) for n in range(start, start + 15)]

    def list_shard_paths():
        return {
            shard.path for shard in Warehouse(site.settings.paths.warehouse).read_manifest().shards
        }

    site.write_log("others.json", make_events(10, start=5000))
    site.load_logs()
    unaffected_paths = list_shard_paths()
    site.write_log("a.json", create_guest_events(0))
    site.load_logs()
    assert site.count_rows("events WHERE hasSharedUserId") == 0
    site.write_log("b.json", create_guest_events(15))
    site.load_logs()
    assert site.count_rows("events WHERE hasSharedUserId") == 30
    assert unaffected_paths < list_shard_paths()


@pytest.fixture
def site_without_logs(site):
    """Has a privacy.keep field in first copies, duplicates, statistics and two versions."""
    site.write_settings('[privacy]\nkeep = ["company"]\nurl_parameters = ["owner"]')
    records = make_events(20, company="Orbital Widgets", refererURL="/find?q=relay&owner=Roebuck")
    for name in ("a.json", "copy.json"):
        path = site.write_log(name, records)
        site.load_logs()
    path.unlink()
    path.with_name("a.json").unlink()
    site.check_output("dashboard", "--out", "out")
    return site


def test_pseudonymize_is_applied_to_stored_days_once(site_without_logs):
    site = site_without_logs
    fingerprint = get_fingerprint(site)
    assert list_files_containing(site, "Orbital Widgets")
    site.write_settings('[privacy]\npseudonymize = ["company"]\nurl_parameters = ["owner"]')
    site.load_logs()
    assert list_values(site, "company") == [site.key.pseudonymize("Orbital Widgets")]
    assert list_files_containing(site, "Orbital Widgets") == []
    assert get_fingerprint(site) != fingerprint
    for section in ('keep = ["company"]', 'pseudonymize = ["company"]'):
        site.write_settings(f"[privacy]\n{section}")
        site.load_logs()
    assert list_values(site, "company") == [site.key.pseudonymize("Orbital Widgets")]


def test_unlisted_fields_and_url_parameters_are_removed_from_stored_days(site_without_logs):
    site = site_without_logs
    assert list_files_containing(site, "Roebuck")
    site.write_settings("")
    site.load_logs()
    assert list_values(site, "company") == [None]
    assert list_values(site, "searchText") == ["relay"]
    assert list_files_containing(site, "Orbital Widgets") == []
    assert list_files_containing(site, "Roebuck") == []


def test_pseudonymizing_the_url_removes_its_search_text(site_without_logs):
    site_without_logs.write_settings('[privacy]\npseudonymize = ["refererURL"]')
    site_without_logs.load_logs()
    assert list_files_containing(site_without_logs, "relay") == []


def test_clear_value_shaped_like_a_pseudonym_is_pseudonymized(site):
    token = base64.b64encode(bytes(range(32))).decode()
    site.write_settings('[privacy]\nkeep = ["token"]')
    path = site.write_log("a.json", make_events(5, token=token))
    site.load_logs()
    path.unlink()
    site.write_settings('[privacy]\npseudonymize = ["token"]')
    site.load_logs()
    assert list_values(site, "token") == [site.key.pseudonymize(token)]


def test_next_run_completes_an_interrupted_purge(site_without_logs, monkeypatch):
    site, remove = site_without_logs, storage.remove

    def fail_in_warehouse(uri):
        if "/warehouse/" in uri:
            raise OSError("interrupted")
        remove(uri)

    site.write_settings("")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "remove", fail_in_warehouse)
        site.load_logs_expecting_error()
    assert list_files_containing(site, "Orbital Widgets")
    site.load_logs()
    assert list_files_containing(site, "Orbital Widgets") == []


def test_retention_deletes_old_events_and_does_not_reload_them(site):
    old_records = make_events(10, format_day(31), origin="old-banner")
    old_log = site.write_log("old.json", encode_json_lines(old_records) + b"oops\n")
    site.write_log("copy.json", old_records[:4] + make_events(5, format_day(30)))
    site.write_log("new.json", encode_json_lines(make_events(20, format_day(1))) + b"oops\n")
    site.load_logs()
    site.check_output("dashboard", "--out", "out")
    assert site.count_rows() == 35
    fingerprint = get_fingerprint(site)

    site.write_settings("[retention]\nevent_days = 30")
    assert "deleted 10 stored events" in site.load_logs()
    assert get_fingerprint(site) != fingerprint
    assert list_files_containing(site, "old-banner") == []
    old_log.touch()
    for _ in range(2):
        assert site.run_query("SELECT file, kept, duplicate, expired FROM files ORDER BY file") == [
            {"file": "copy.json", "kept": 5, "duplicate": 0, "expired": 4},
            {"file": "new.json", "kept": 20, "duplicate": 0, "expired": 0},
            {"file": "old.json", "kept": 0, "duplicate": 0, "expired": 10},
        ]
        assert site.run_query("SELECT file FROM rejects") == [{"file": "new.json"}]
        assert site.count_rows("reject_lines") == 1
        site.load_logs()
    assert site.count_rows() == 25
    assert ".parquet" not in {path.suffix for path in list_files_containing(site, "old-banner")}
