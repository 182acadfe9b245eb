"""Late, duplicated, modified and malformed logs: the warehouse contains each event once."""

import functools
import gzip
import http.server
import json
import os
import threading

import fsspec
import pytest

from partrec.core.errors import DataError
from partrec.core.events import EVENT_FIELDS
from partrec.warehouse.store import Warehouse
from tests.workspaces import encode_json_lines, make_events

BEAM_MULTIPROCESSING_OPTIONS = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
FILE_COUNTS_SQL = "SELECT file, read, kept, duplicate, rejected FROM files ORDER BY file, read"


def query_file_counts(site):
    return [tuple(row.values()) for row in site.run_query(FILE_COUNTS_SQL)]


def count_events_by_day(site):
    rows = site.run_query("SELECT date, count(*) AS n FROM events GROUP BY 1")
    return {row["date"]: row["n"] for row in rows}


def test_searches_and_components_views_select_their_events(site):
    site.write_log(
        "a.json",
        make_events(3)
        + make_events(2, start=3, searchId="")
        + make_events(1, start=5, relatedComponent=None),
    )
    site.load_logs()
    assert [site.count_rows(table) for table in ("events", "searches", "components")] == [6, 4, 5]


def test_file_counters_cover_every_record(site):
    site.write_log(
        "a.json", encode_json_lines(make_events(20)) + b"oops\n" + encode_json_lines(make_events(2))
    )
    site.write_log("b.json.gz", gzip.compress(json.dumps(make_events(10, start=15)).encode()))
    site.load_logs()
    assert query_file_counts(site) == [("a.json", 23, 20, 2, 1), ("b.json.gz", 10, 5, 5, 0)]
    assert site.run_query("FROM rejects") == [
        {"file": "a.json", "line": 21, "reason": "not a JSON object"}
    ]
    assert site.count_rows() == 25


def test_only_a_late_file_is_read_and_it_is_partitioned_by_event_date(site):
    site.write_log("web-1/2023-05-15.json", make_events(10))
    site.load_logs()
    site.write_log("web-2/2023-05-16.json", make_events(4, "2023-05-02") + make_events(3, start=8))
    site.load_logs()
    assert site.get_last_run_steps()["example_gen"]["report"]["metrics"] == {
        "files": 1,
        "read": 7,
        "rejected": 0,
    }
    assert count_events_by_day(site) == {"2023-05-02": 4, "2023-05-15": 11}


def test_a_corrected_file_replaces_its_events_but_not_copies_from_another_file(site):
    site.write_log("a.json", make_events(10))
    site.load_logs()
    site.write_log("b.json", make_events(2))
    site.load_logs()
    site.write_log(
        "a.json", make_events(1) + make_events(2, start=1, origin="menu") + make_events(7, start=3)
    )
    site.load_logs()
    rows = site.run_query(
        "SELECT searchId, origin FROM events WHERE searchId < 'search-3' ORDER BY ALL"
    )
    assert [tuple(row.values()) for row in rows] == [
        ("search-0", "search"),
        ("search-1", "menu"),
        ("search-1", "search"),
        ("search-2", "menu"),
    ]
    assert query_file_counts(site) == [("a.json", 10, 10, 0, 0), ("b.json", 2, 1, 1, 0)]


def test_a_file_that_was_still_being_written_is_counted_again(site):
    content = encode_json_lines(make_events(30))
    site.write_log("a.json", content[: len(content) // 2])
    site.load_logs()
    assert site.count_rows("rejects") == 1
    site.write_log("a.json", content)
    site.load_logs()
    assert query_file_counts(site) == [("a.json", 30, 30, 0, 0)]
    assert site.count_rows("rejects") == 0


def test_a_truncated_gzip_is_partially_loaded_and_fails_the_run_once(site):
    content = gzip.compress(encode_json_lines(make_events(300)))
    site.write_log("a.json.gz", content[: len(content) // 2])
    message = site.load_logs_expecting_error()
    assert 0 < site.count_rows() < 300
    assert f"a.json.gz is truncated, so only its first {site.count_rows()} records" in message
    site.load_logs()
    site.write_log("a.json.gz", content)
    site.load_logs()
    assert query_file_counts(site) == [("a.json.gz", 300, 300, 0, 0)]


def test_reusing_a_name_or_deleting_the_logs_loses_no_previous_day(site):
    site.write_log(
        "access.json", make_events(10, "2023-05-15") + make_events(1, "2023-05-16", start=50)
    )
    site.load_logs()
    path = site.write_log(
        "access.json", make_events(1, "2023-05-15", start=50) + make_events(10, "2023-05-16")
    )
    site.load_logs()
    path.unlink()
    site.load_logs()
    assert count_events_by_day(site) == {"2023-05-15": 11, "2023-05-16": 11}


def test_rotation_within_a_day_loses_nothing(site):
    site.write_log("access.json", make_events(20) + make_events(1, start=21))
    site.load_logs()
    site.write_log("access.json", make_events(1, start=20) + make_events(10, start=22))
    site.load_logs()
    assert site.count_rows() == 32


def test_changed_settings_apply_to_a_renamed_or_compressed_log(site):
    renamed_log = site.write_log("a.json", make_events(10, target={"componentId": "7"}))
    compressed_log = site.write_log("b.json", make_events(10, "2023-05-16"))
    site.load_logs()
    renamed_log.rename(f"{renamed_log}.1")
    site.write_log("b.json.gz", gzip.compress(compressed_log.read_bytes()))
    compressed_log.unlink()
    site.load_logs()
    mapping = '[logs]\nfields = { originalComponent = "target" }'
    site.write_settings(f'{mapping}\n[privacy]\npseudonymize = ["geoIp_city"]')
    site.load_logs()
    assert site.count_rows() == site.count_rows("events WHERE geoIp_city != 'München'") == 20


def test_a_field_removed_from_privacy_keep_is_deleted(site):
    site.write_log("a.json", make_events(20, phone="555-0100"))
    site.write_settings('[privacy]\nkeep = ["phone"]')
    site.load_logs()
    site.write_settings("")
    site.load_logs()
    assert [row.get("phone") for row in site.read_stored_events()] == [None] * 20


def test_touching_a_file_does_not_repeat_later_steps(site):
    path = site.write_log("a.json", make_events(50))
    site.check_output("run", "--until", "transform")
    os.utime(path, (0, 0))
    site.check_output("run", "--until", "transform")
    assert site.get_last_run_steps()["transform"]["status"] == "skipped"


def test_too_many_rejects_quarantine_a_file_until_it_is_corrected(site):
    site.write_log("good.json", make_events(10))
    site.write_log("bad.json", encode_json_lines(make_events(10, start=10)) + b"{oops\n" * 6)
    message = site.load_logs_expecting_error()
    assert "bad.json was quarantined: 6 of 16 records were rejected" in message
    assert "line 11" in message
    assert (site.count_rows(), site.count_rows("rejects")) == (10, 6)
    assert "bad.json is still quarantined" in site.load_logs()
    site.write_log("bad.json", make_events(16, start=10))
    site.load_logs()
    assert (site.count_rows(), site.count_rows("files WHERE held IS NOT NULL")) == (26, 0)


def test_a_malformed_replacement_retains_the_previous_events(site):
    site.write_log("a.json", make_events(10))
    site.load_logs()
    site.write_log("a.json", b"<html>Forbidden</html>")
    site.load_logs_expecting_error()
    assert site.count_rows() == 10


def test_an_unreadable_file_is_retried(site, monkeypatch):
    def raise_permission_error(uri):
        raise PermissionError(13, "Permission denied")

    site.write_log("a.json", make_events(10))
    with monkeypatch.context() as patch:
        patch.setattr("partrec.ingest.logs.formats.detection.read_members", raise_permission_error)
        assert "Permission denied" in site.load_logs_expecting_error()
    site.load_logs()
    assert query_file_counts(site) == [("a.json", 10, 10, 0, 0)]


def test_a_dangling_symlink_does_not_block_other_files(site):
    site.write_log("a.json", make_events(10))
    (site.directory / "logs" / "latest.json").symlink_to("gone.json")
    site.load_logs()
    assert site.count_rows() == 10


def test_changed_settings_apply_to_loaded_logs(site):
    site.write_log("a.json", make_events(10, "01/05/2023", campaign="spring"))
    assert "logs.date_order" in site.load_logs_expecting_error()
    site.write_settings('[logs]\ndate_order = "month_first"')
    assert "privacy.keep or privacy.pseudonymize: campaign" in site.load_logs()
    site.write_settings('[logs]\ndate_order = "day_first"\n[privacy]\nkeep = ["campaign"]')
    site.load_logs()
    rows = site.run_query("SELECT date, campaign, count(*) AS n FROM events GROUP BY ALL")
    assert rows == [{"date": "2023-05-01", "campaign": "spring", "n": 10}]


def test_an_invalid_catalogue_retains_the_previous_one_and_events_still_load(site):
    (site.directory / "catalogue.csv").write_text("componentId,maker\n0805,Vishay\n")
    site.write_log("a.json", make_events(5))
    site.load_logs()
    (site.directory / "catalogue.csv").write_text("nothing,useful\n1,2\n")
    site.write_log("b.json", make_events(5, start=5))
    assert "previous catalogue stays" in site.load_logs_expecting_error()
    assert site.run_query("SELECT componentId FROM catalogue") == [{"componentId": "0805"}]
    assert site.count_rows() == 10


@pytest.fixture
def web_server(tmp_path):
    class SilentHandler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    handler = functools.partial(SilentHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("path", "count"), [("logs/", 3005), ("logs/web-1/a.json", 3000)])
def test_logs_can_come_from_a_web_server(site, web_server, path, count):
    site.write_log("web-1/a.json", make_events(3000))
    site.write_log("b.json.gz", gzip.compress(encode_json_lines(make_events(5, start=3000))))
    site.write_settings(f'[paths]\nlogs = "{web_server}/{path}"')
    site.load_logs()
    assert site.count_rows() == count
    assert "no new logs" in site.load_logs()


@pytest.mark.parametrize("setting", ["logs", "catalogue", "module"])
def test_a_missing_url_is_reported_without_its_credentials(site, setting):
    site.write_log("a.json", make_events(5))
    site.write_settings(f'[paths]\n{setting} = "memory://me:s3cret@parts/none?signature=s3cret"')
    assert " memory://parts/none; " in site.load_logs_expecting_error()
    assert "s3cret" not in site.check_output("runs", "--json")


def test_logs_and_data_can_be_in_a_bucket(site, tmp_path):
    bucket = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(
        f"{bucket}/logs/web-1/a.json", encode_json_lines(make_events(50))
    )
    site.write_settings(f'[paths]\nlogs = "{bucket}/logs"\ndata = "{bucket}/data"')
    site.check_output("run", "--until", "transform")
    assert site.count_rows() == 50
    assert "no new logs" in site.load_logs()
    assert not (site.directory / "data").exists()


@pytest.mark.parametrize("beam", ["workers = 2", f"options = {BEAM_MULTIPROCESSING_OPTIONS}"])
def test_several_processes_give_the_same_warehouse_as_one(site, monkeypatch, beam):
    site.write_log("a.json", make_events(40))
    site.write_log("b.json", make_events(40, "2023-05-16") + make_events(5))
    site.write_settings('[paths]\ndata = "one"')
    site.load_logs()
    expected = site.read_stored_events()
    monkeypatch.setattr("partrec.components.beam.job.MIN_EVENTS_FOR_MULTIPROCESSING", 0)
    monkeypatch.setattr("partrec.ingest.logs.file_groups.MAX_GROUP_BYTES", 0)
    site.write_settings(f"[beam]\n{beam}")
    site.load_logs()
    assert site.read_stored_events() == expected


def test_the_second_of_two_concurrent_writers_is_rejected(site):
    warehouse = Warehouse(site.settings.paths.warehouse)
    first, second = warehouse.read_manifest(), warehouse.read_manifest()
    warehouse.publish_manifest(first)
    with pytest.raises(DataError, match="Another run"):
        warehouse.publish_manifest(second)


def test_an_unsupported_format_version_is_rejected(site):
    warehouse = Warehouse(site.settings.paths.warehouse)
    manifest = warehouse.read_manifest()
    manifest.format += 1
    warehouse.publish_manifest(manifest)
    assert "upgrade partrec" in site.run_command("query", "FROM events").err


def test_a_corrupt_manifest_is_reported_by_path(site):
    site.write_log("a.json", make_events(5))
    site.load_logs()
    (site.directory / "data/warehouse/manifests/00000001.json").write_bytes(b"")
    message = site.load_logs_expecting_error()
    assert message.startswith("The warehouse manifest ") and "00000001.json is corrupt" in message


def test_a_field_added_by_a_release_is_backfilled_from_the_remaining_logs(site, monkeypatch):
    common_events = make_events(3, "2023-05-16", campaign=7)
    deleted_log = site.write_log("a.json", make_events(5, campaign="winter") + common_events)
    site.write_log("b.json", common_events)
    site.load_logs()
    deleted_log.unlink()
    monkeypatch.setattr("partrec.components.example_gen.ADDED_FIELDS", ("campaign",))
    monkeypatch.setitem(EVENT_FIELDS, "campaign", EVENT_FIELDS["origin"])
    site.load_logs()
    assert site.run_query("SELECT campaign, count(*) AS n FROM events GROUP BY 1 ORDER BY 2") == [
        {"campaign": "7", "n": 3},
        {"campaign": None, "n": 5},
    ]


def test_searches_without_text_suggest_logs_search_parameter(site):
    site.write_log(
        "a.json", make_events(19, refererURL="/find?term=relay") + make_events(1, start=19)
    )
    output = site.load_logs()
    assert (
        "searchText is empty in 95% of the searches" in output and "logs.search_parameter" in output
    )
    site.write_settings('[logs]\nsearch_parameter = "term"')
    assert "searchText" not in site.load_logs()
    assert site.count_rows("searches WHERE searchText = 'relay'") == 19
    site.write_settings('[privacy]\npseudonymize = ["refererURL"]')
    assert "searchText" not in site.load_logs()
