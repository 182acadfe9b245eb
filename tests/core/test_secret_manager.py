import base64
import json
import shutil
import sys

import pytest
from grpc import StatusCode

from partrec.core.errors import PartrecError
from partrec.core.gcp import secret_manager
from partrec.core.gcp.clients import INSTALL_HINT
from partrec.core.pseudonyms import Key
from partrec.core.settings import Paths
from partrec.samples.generate import BUSIEST_USER
from partrec.serving import Recommender
from tests.fakes.secrets import SECRET, FakeSecretManager
from tests.leaks import find_leaks
from tests.workspaces import Workspace, make_events

URI = Paths(secret=SECRET).key
SETTINGS = f'[paths]\nsecret = "{SECRET}"\n'
ACCESS = "AccessSecretVersion"
FIRST_KEY, SECOND_KEY = bytes(range(32)), bytes(32)


@pytest.fixture
def secrets(google):
    return FakeSecretManager(google)


def test_the_latest_version_is_read_unless_one_is_named(secrets):
    for secret in (FIRST_KEY, SECOND_KEY):
        secrets.add_version(SECRET, base64.encodebytes(secret))
    assert Key.load(URI).secret == SECOND_KEY
    assert Key.load(f"{URI}/versions/1").secret == FIRST_KEY


def test_transient_failures_and_timeouts_are_retried(secrets, google, monkeypatch):
    monkeypatch.setattr(secret_manager, "ATTEMPT_TIMEOUT_SECONDS", 0.3)
    secrets.add_version()
    google.inject_failures(ACCESS, StatusCode.RESOURCE_EXHAUSTED, StatusCode.UNAVAILABLE)
    google.inject_failures(
        ACCESS, StatusCode.PERMISSION_DENIED, delay=1.5
    )  # fatal, unless the attempt times out first
    assert Key.load(URI).secret == FIRST_KEY


@pytest.mark.parametrize(
    ("versions", "failures", "cause"),
    [
        ([], [], "There is no key at secretmanager://projects/acme"),
        ([b""], [], "is not 32 bytes in base64"),
        ([base64.b64encode(FIRST_KEY)[:-4]], [], "is not 32 bytes in base64"),
        ([FIRST_KEY], [], "is not 32 bytes in base64"),
        ([None], [], "DISABLED"),
        ([], [StatusCode.PERMISSION_DENIED], "grant roles/secretmanager.secretAccessor"),
        ([], [StatusCode.UNAVAILABLE] * 100, f"Could not read the secret {SECRET}: 503"),
    ],
)
def test_an_invalid_or_inaccessible_key_is_rejected(
    secrets, google, monkeypatch, versions, failures, cause
):
    monkeypatch.setattr(secret_manager, "TOTAL_TIMEOUT_SECONDS", 0.2)
    secrets.versions[SECRET] = versions
    google.inject_failures(ACCESS, *failures)
    with pytest.raises(PartrecError, match=cause):
        Key.load(URI)


def test_a_key_is_created_once_even_if_a_response_is_lost(secrets, google):
    google.inject_failures("CreateSecret", StatusCode.UNAVAILABLE, after_handling=True)
    Key.create(URI)
    fingerprint = Key.load(URI).fingerprint
    with pytest.raises(FileExistsError):
        Key.create(URI)
    assert Key.load(URI).fingerprint == fingerprint


def test_init_fills_an_empty_secret_and_the_key_is_written_nowhere(
    secrets, google, partrec, tmp_path
):
    secrets.versions[SECRET] = []
    (tmp_path / "partrec.toml").write_text(SETTINGS)
    output = partrec("init", cwd=tmp_path).out
    assert URI in output
    assert not google.get_requests("CreateSecret")

    site = Workspace(tmp_path)
    [payload] = secrets.versions[SECRET]
    site.write_log("a.json", make_events(10))
    output += site.load_logs()
    site.check_output("compile", "--out", "pipeline.yaml")
    (tmp_path / "output.txt").write_text(output)
    key = Key(base64.b64decode(payload))
    assert site.count_rows(f"events WHERE user_userId = '{key.pseudonymize('u00000')}'") == 5
    assert not find_leaks(tmp_path, [payload.decode().strip(), key.secret.hex()])

    secrets.add_version()
    assert f"was made with key {key.fingerprint}" in site.load_logs_expecting_error()


def test_a_key_moved_to_a_secret_still_identifies_and_erases_users(secrets, trained, tmp_path):
    site = Workspace(shutil.copytree(trained, tmp_path / "copy"))
    file = site.directory / "restricted" / "key"
    secrets.add_version(SECRET, file.read_bytes())
    file.unlink()
    site.write_settings(SETTINGS)
    assert Recommender.load(site.directory).predict({"user_id": BUSIEST_USER}).source == "model"
    site.check_output("forget", "--user", BUSIEST_USER)
    response = json.loads(site.check_output("recommend", "--user", BUSIEST_USER, "--json"))
    assert response["source"] == "popular"


def test_an_invalid_name_or_a_missing_extra_is_reported(site, monkeypatch):
    site.write_settings('[paths]\nsecret = "partrec-key"')
    assert "projects/" in site.run_command("recommend").err
    site.write_settings(SETTINGS)
    monkeypatch.setitem(sys.modules, "google.cloud.secretmanager_v1", None)
    assert INSTALL_HINT in site.run_command("recommend").err
