"""`export` and `forget --dry-run` select what `forget` removes, and change nothing."""

import json
import shutil

import pytest

from tests.workspaces import Workspace, make_events

PERSON = {"userId": "account-8841", "email": "person@example.com"}


@pytest.fixture(scope="module")
def trained_site(tmp_path_factory):
    site = Workspace(tmp_path_factory.mktemp("export"))
    person_events = [
        *make_events(2, start=500, user=None, refererURL="/s?q=secret+project"),
        *make_events(3, start=502, user=PERSON),
        *make_events(2, start=600, user={"userId": "second-account", "email": PERSON["email"]}),
    ]
    colleague_events = make_events(1, start=700, sessionId="visit-000100")
    site.write_log(
        "a.json", person_events[::-1] + colleague_events + make_events(400, "2023-05-16")
    )
    site.write_log("copy.json", person_events)
    site.check_output("run")
    return site


def read_files(site):
    return {path: path.read_bytes() for path in site.directory.rglob("*") if path.is_file()}


def export_person(site, *arguments):
    return json.loads(site.check_output("export", *arguments))


def test_an_export_has_the_persons_events_and_history_only(trained_site):
    files = read_files(trained_site)
    export = export_person(trained_site, "--user", PERSON["userId"])
    assert read_files(trained_site) == files
    assert [event["searchId"] for event in export["events"]] == [
        f"search-{number}" for number in range(500, 505)
    ]
    first = export["events"][0]
    assert (first["timestamp"], first["searchText"]) == ("2023-05-15T00:08:20Z", "secret project")
    [model] = export["models"]
    assert model["histories"] == [["0017", "0018", "0019", "0020", "0021"]]
    assert export["erased"] is False
    assert not any(value in json.dumps(export) for value in PERSON.values())


def test_an_address_covers_its_accounts_and_the_file_is_private(trained_site, tmp_path):
    path = tmp_path / "person.json"
    trained_site.check_output("export", "--email", "Person@example.com", "--out", path)
    export = json.loads(path.read_text())
    assert [export[f"{name}_count"] for name in ("account", "session", "event")] == [2, 2, 7]
    assert len(export["models"][0]["histories"]) == 2
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_dry_run_counts_what_forget_then_removes(trained_site, tmp_path):
    site = Workspace(shutil.copytree(trained_site.directory, tmp_path / "copy"))
    files, arguments = read_files(site), ("--user", PERSON["userId"])
    preview = site.check_output("forget", *arguments, "--dry-run")
    assert read_files(site) == files
    for output in (preview, site.check_output("forget", *arguments)):
        assert "1 account, 1 session and 5 events" in output
        assert "history from 1 retained model" in output
    export = export_person(site, *arguments)
    assert (export["erased"], export["events"], export["models"][0]["histories"]) == (True, [], [])
    assert site.count_rows() == 403


def test_an_unknown_person_has_an_empty_export(site):
    export = export_person(site, "--user", "8841")
    assert (export["erased"], export["events"], export["models"]) == (False, [], [])
    assert site.run_command("export", "--user", " ").code == 2


def test_a_corrupt_live_model_is_reported(trained_site, tmp_path):
    site = Workspace(shutil.copytree(trained_site.directory, tmp_path / "copy"))
    arguments = ("--user", PERSON["userId"])
    [model] = export_person(site, *arguments)["models"]
    next(site.directory.glob("data/registry/bundles/*/users/parts.npy")).write_bytes(b"corrupt")
    assert f"corrupt model {model['version']}" in site.run_command("export", *arguments).err
    assert "Would delete corrupt model" in site.run_command("forget", *arguments, "--dry-run").err
    result = site.run_command("forget", *arguments)
    assert result.code == 0
    assert f"model {model['version']}. No model is live" in result.err


def test_a_corrupt_day_file_fails_an_export_but_not_forget(trained_site, tmp_path):
    site = Workspace(shutil.copytree(trained_site.directory, tmp_path / "copy"))
    arguments = ("--user", PERSON["userId"])
    path = next(site.directory.glob("data/warehouse/events/date=2023-05-15/*"))
    path.write_bytes(path.read_bytes()[:100])
    result = site.run_command("export", *arguments)
    assert (result.code, str(path) in result.err) == (1, True)
    assert "1 corrupt warehouse file" in site.run_command("forget", *arguments, "--dry-run").err
    result = site.run_command("forget", *arguments)
    assert (result.code, str(path) in result.err, path.exists()) == (0, True, False)
    site.load_logs()
    assert site.count_rows() == 403
