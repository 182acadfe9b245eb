import json
import shutil
import sys
import time
import traceback
from collections import Counter

import pytest
from google.auth.credentials import AnonymousCredentials
from grpc import StatusCode

from partrec.core.gcp.clients import INSTALL_HINT, CloudError, GcpSettings
from partrec.core.pseudonyms import SAMPLE_TEXT, Key
from partrec.ingest.privacy import dlp as dlp_module
from partrec.ingest.privacy.dlp import DlpHasher, split_into_requests
from partrec.samples.generate import BUSIEST_USER
from tests.fakes.dlp import MAX_CELLS, MAX_REQUEST_BYTES, FakeDlp, UserCredentials
from tests.fakes.rpc import RpcError
from tests.leaks import find_leaks
from tests.workspaces import Workspace, make_event, make_events

KEY = Key(bytes(range(32)))
GCP = GcpSettings("acme", "europe-west1")
SETTINGS = '[privacy]\ndeidentifier = "dlp"\n[gcp]\nproject = "acme"\n'
METHOD = "DeidentifyContent"
VALUES = [b"ann@example.com", b"bob@example.com", b"198.18.0.1"]
OTHER_ENCODING = b"\x02"

parametrize_encoding = pytest.mark.parametrize(
    "suffix", [b"", OTHER_ENCODING], ids=["same encoding", "other encoding"]
)


@pytest.fixture
def fake_dlp(google):
    return FakeDlp(google)


def test_each_distinct_value_is_sent_once_to_the_region(fake_dlp, google):
    dlp = DlpHasher(KEY, GCP)
    assert dlp.pseudonymize_all([b"1-206-555-0123"] * 2) == 2 * [
        b"9nHBW4cTso2VJFKI2i5n25sj63TQiCQ/JghmyigCxa0="
    ]
    assert dlp.pseudonymize_all([b"a", b"1-206-555-0123"]) == KEY.pseudonymize_all(
        [b"a", b"1-206-555-0123"]
    )
    assert dlp.pseudonymize_all([b"a"]) == KEY.pseudonymize_all([b"a"])
    assert dlp.pseudonymize_all([]) == []
    assert fake_dlp.hashed_values == [SAMPLE_TEXT, "1-206-555-0123", "a"]
    requests = google.get_requests(METHOD)
    assert [request.parent for request in requests] == ["projects/acme/locations/europe-west1"] * 3
    assert "throw_error" in requests[0].deidentify_config.transformation_error_handling


def test_values_are_split_among_requests_that_are_nearly_full(fake_dlp, google):
    values = [f"{number}{'é' * 1000}".encode() for number in range(600)]
    assert DlpHasher(KEY, GCP).pseudonymize_all(values) == KEY.pseudonymize_all(values)
    sizes = [len(request.item.table.rows) for request in google.get_requests(METHOD)]
    assert sizes == [1, 241, 241, 118]


@pytest.mark.parametrize("length", [5, 130, 20_000, 489_976])
def test_full_requests_are_within_the_size_limit(fake_dlp, google, length):
    values = [b"%0*d" % (length, index) for index in range(600_000 // (length + 20) + 1)]
    assert DlpHasher(KEY, GCP).pseudonymize_all(values) == KEY.pseudonymize_all(values)
    sizes = [type(request).pb(request).ByteSize() for request in google.get_requests(METHOD)]
    assert len(sizes) == 1 + 2
    assert MAX_REQUEST_BYTES / 2 < max(sizes) <= MAX_REQUEST_BYTES


def test_a_request_of_the_shortest_values_is_within_the_cell_limit():
    assert 2 * len(next(split_into_requests([b"x"] * MAX_CELLS))) <= MAX_CELLS


def test_empty_and_oversized_values_are_hashed_locally(fake_dlp):
    values = [b"", b"x" * 600_000, b"a"]
    assert DlpHasher(KEY, GCP).pseudonymize_all(values) == KEY.pseudonymize_all(values)
    assert fake_dlp.hashed_values == [SAMPLE_TEXT, "a"]


def test_cache_size_is_bounded(fake_dlp, monkeypatch):
    monkeypatch.setattr(dlp_module, "MAX_CACHE_SIZE", 2)
    dlp = DlpHasher(KEY, GCP)
    assert (
        dlp.pseudonymize_all(VALUES) == dlp.pseudonymize_all(VALUES) == KEY.pseudonymize_all(VALUES)
    )
    assert len(fake_dlp.hashed_values) == 1 + 2 * len(VALUES)


def test_transient_errors_are_retried_with_exponential_backoff(fake_dlp, google, monkeypatch):
    dlp = DlpHasher(KEY, GCP)
    max_delays = []
    monkeypatch.setattr("random.uniform", lambda _, max_delay: max_delays.append(max_delay) or 0)
    google.inject_failures(METHOD, *[StatusCode.RESOURCE_EXHAUSTED] * 3, StatusCode.UNAVAILABLE)
    assert dlp.pseudonymize_all(VALUES) == KEY.pseudonymize_all(VALUES)
    assert len(google.get_requests(METHOD)) == 1 + 5
    assert max_delays[:4] == [max_delays[0] * 2**attempt for attempt in range(4)]


def test_a_timed_out_request_is_retried_with_a_new_timeout(fake_dlp, google, monkeypatch):
    monkeypatch.setattr(dlp_module, "ATTEMPT_TIMEOUT_SECONDS", 0.3)
    # Not retryable, so the test fails if the first attempt does not time out.
    google.inject_failures(METHOD, StatusCode.PERMISSION_DENIED, delay=1.5)
    fake_dlp.corrupt_response = lambda *_: time.sleep(0.05)
    assert DlpHasher(KEY, GCP, timeout_seconds=15).pseudonym_sample == KEY.pseudonym_sample


def test_persistent_quota_errors_are_reported_with_a_hint(fake_dlp, google):
    google.inject_failures(METHOD, *[StatusCode.RESOURCE_EXHAUSTED] * 100)
    with pytest.raises(CloudError, match="RESOURCE_EXHAUSTED; raise the project's DLP quota"):
        DlpHasher(KEY, GCP, timeout_seconds=1.0)


@pytest.mark.parametrize(
    ("credentials", "expected_project"),
    [
        (UserCredentials(None), "acme"),
        (UserCredentials(None, quota_project_id="billing"), "billing"),
        (AnonymousCredentials(), None),  # like a service account, which needs no quota project
    ],
    ids=["user", "user with a quota project", "other"],
)
def test_user_credentials_get_a_quota_project(fake_dlp, monkeypatch, credentials, expected_project):
    fake_dlp.quota_projects = {expected_project}
    fake_dlp.sign_in(monkeypatch, credentials)
    assert DlpHasher(KEY, GCP).pseudonymize_all(VALUES) == KEY.pseudonymize_all(VALUES)
    assert fake_dlp.billed_project == expected_project


def test_missing_permission_on_the_quota_project_is_reported(fake_dlp, monkeypatch):
    fake_dlp.sign_in(monkeypatch, UserCredentials(None))
    with pytest.raises(
        CloudError, match="PERMISSION_DENIED; grant roles/serviceusage.* quota proj"
    ):
        DlpHasher(KEY, GCP)


def echo_value(request_table, response_table):
    response_table.rows[1].CopyFrom(request_table.rows[1])


def mask_value(request_table, response_table):
    response_table.rows[1].values[1].string_value = (
        "***" + request_table.rows[1].values[1].string_value[3:]
    )


def duplicate_pseudonym(request_table, response_table):
    response_table.rows[1].values[1].CopyFrom(response_table.rows[0].values[1])


def raise_error_with_value(request_table, response_table):
    raise RpcError(StatusCode.INVALID_ARGUMENT, f"Cannot transform {request_table.rows[1]}")


@parametrize_encoding
@pytest.mark.parametrize(
    ("corrupt_response", "cause"),
    [
        (lambda _, table: table.Clear(), "shape is not 3 x 2"),
        (lambda _, table: table.rows.pop(), "shape is not 3 x 2"),
        (lambda _, table: table.rows[1].values.pop(), "shape is not 3 x 2"),
        (lambda _, table: table.rows.reverse(), "out of order"),
        (lambda _, table: table.rows[1].values[1].Clear(), "malformed or duplicate"),
        (mask_value, "malformed or duplicate"),
        (duplicate_pseudonym, "malformed or duplicate"),
        (echo_value, "a value unchanged"),
        (raise_error_with_value, "INVALID_ARGUMENT"),
    ],
)
def test_an_invalid_response_raises_without_quoting_a_value(
    fake_dlp, suffix, corrupt_response, cause
):
    fake_dlp.suffix = suffix
    dlp = DlpHasher(KEY, GCP)
    fake_dlp.corrupt_response = corrupt_response
    with pytest.raises(CloudError, match=cause) as exception_info:
        dlp.pseudonymize_all(VALUES)
    assert "example.com" not in "".join(traceback.format_exception(exception_info.value))


def test_a_pseudonym_that_does_not_match_the_key_is_rejected(fake_dlp):
    dlp = DlpHasher(KEY, GCP)
    fake_dlp.suffix = OTHER_ENCODING
    with pytest.raises(CloudError, match="do not match the key"):
        dlp.pseudonymize_all(VALUES)


def test_dlp_and_local_hashing_are_interchangeable(fake_dlp, site, tmp_path):
    site.write_log("a.json", make_events(30))
    site.write_log("b.json", make_events(30, "2023-05-16"))  # the same visitors
    local = Workspace(shutil.copytree(site.directory, tmp_path / "local"))
    local.load_logs()
    assert not fake_dlp.hashed_values
    site.write_settings(SETTINGS)
    site.load_logs()
    assert site.read_stored_events() == local.read_stored_events()
    assert Counter(Counter(fake_dlp.hashed_values).values()) == {1: 1 + 5 * 6}

    site.write_settings("")
    site.write_log("c.json", make_events(5, "2023-05-17"))
    assert "5 records from 1 file" in site.load_logs()


def test_an_unhashed_value_fails_the_load_and_a_rerun_succeeds(fake_dlp, site):
    def echo_personal_value(request_table, response_table):
        if len(request_table.rows) > 1:  # not the request for SAMPLE_TEXT
            echo_value(request_table, response_table)

    fake_dlp.corrupt_response = echo_personal_value
    site.write_settings(SETTINGS)
    site.write_log("a.json", make_events(30))
    output = site.load_logs_expecting_error()
    assert "Cloud DLP returned a value unchanged" in output
    personal_values = [value for value in fake_dlp.hashed_values if value != SAMPLE_TEXT]
    assert not any(value in output for value in personal_values)
    assert not find_leaks(site.directory / "data", personal_values)
    fake_dlp.corrupt_response = lambda *_: None
    site.load_logs()
    assert site.count_rows() == 30


def test_erasure_works_if_dlp_uses_another_encoding(fake_dlp, site):
    fake_dlp.suffix = OTHER_ENCODING
    site.write_settings(SETTINGS)
    site.write_log("a.json", [*make_events(30), make_event(4, time="23:00:00", user={})])
    site.load_logs()
    stored = site.run_query("SELECT user_userId, ip FROM events ORDER BY timestamp LIMIT 1")
    ip = site.key.pseudonymize("198.18.0.1" + OTHER_ENCODING.decode())
    assert stored == [{"user_userId": site.key.pseudonymize("u00000"), "ip": ip}]

    site.check_output("forget", "--email", "Engineer0@example.com")
    site.check_output("forget", "--user", "u00001")
    assert site.count_rows() == 20
    site.write_log("b.json", [make_event(0, "2023-05-16", user={}), make_event(20, "2023-05-16")])
    site.write_settings("")
    assert "set privacy.deidentifier back" in site.load_logs_expecting_error()
    site.write_settings(SETTINGS)
    site.load_logs()
    assert site.count_rows() == 21


def test_the_server_finds_a_user_whom_dlp_has_hashed(fake_dlp, trained, tmp_path):
    """The same events and key give the same snapshot, so the trained model still applies."""
    site = Workspace(shutil.copytree(trained, tmp_path / "copy"))
    sql = "SELECT DISTINCT user_userId FROM events ORDER BY 1"
    expected_rows = site.run_query(sql)
    shutil.rmtree(site.settings.paths.warehouse)
    site.write_settings(SETTINGS)
    site.load_logs()
    assert BUSIEST_USER in fake_dlp.hashed_values
    assert site.run_query(sql) == expected_rows
    response = json.loads(site.check_output("recommend", "--user", BUSIEST_USER, "--json"))
    assert (response["source"], response["unknown"]) == ("model", [])


def test_a_missing_project_or_extra_is_reported(site, monkeypatch):
    site.write_log("a.json", make_events(5))
    site.write_settings('[privacy]\ndeidentifier = "dlp"')
    assert "set gcp.project" in site.load_logs_expecting_error()
    site.write_settings(SETTINGS)
    monkeypatch.setitem(sys.modules, "google.cloud.dlp_v2", None)
    assert INSTALL_HINT in site.load_logs_expecting_error()
