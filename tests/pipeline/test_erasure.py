import json
import shutil

import pytest

from partrec.samples.generate import BUSIEST_USER
from tests.leaks import find_leaks
from tests.workspaces import Workspace, make_events

PERSON = {"userId": "8841", "email": "Person@example.com"}


@pytest.mark.parametrize("arguments", [("--user", "8841"), ("--email", "person@EXAMPLE.com")])
def test_an_erased_person_is_removed_and_not_reloaded(site, arguments):
    person_events = [
        *make_events(2, sessionId="shared", user=None, refererURL="/s?q=secret-project"),
        *make_events(3, start=2, sessionId="shared", user=PERSON),
        *make_events(2, "2023-05-16", start=10, user={"userId": "8841"}),
        *make_events(1, "2023-05-17", start=15, user={"email": "person@example.com"}),
    ]
    other_events = make_events(2, start=20, sessionId="shared") + make_events(
        3, start=25, user=None
    )
    site.write_log("a.json", person_events + other_events)
    site.write_log("copy.json", person_events)
    site.load_logs()
    secrets = [
        site.key.pseudonymize("8841"),
        site.key.pseudonymize("person@example.com"),
        "secret-project",
    ]
    assert {secret for secret, _ in find_leaks(site.directory / "data", secrets)} == set(secrets)

    assert "Removed 8 events" in site.check_output("forget", *arguments)
    assert site.count_rows() == 5
    assert not find_leaks(site.directory / "data", secrets)

    site.write_log("again.json", person_events)
    site.write_log("a.json", person_events + other_events)
    site.load_logs()
    assert site.count_rows() == 5
    assert not find_leaks(site.directory / "data", secrets)
    assert (
        site.count_rows("files WHERE erased = 8 AND read = kept + duplicate + rejected + erased")
        == 3
    )


def test_a_served_history_is_removed(trained, tmp_path):
    site = Workspace(shutil.copytree(trained, tmp_path / "copy"))

    def get_response_source():
        response = json.loads(site.check_output("recommend", "--user", BUSIEST_USER, "--json"))
        return response["source"]

    assert get_response_source() == "model"
    assert "their history from 1 retained model" in site.check_output(
        "forget", "--user", BUSIEST_USER
    )
    assert get_response_source() == "popular"
    assert not find_leaks(site.directory / "data", [site.key.pseudonymize(BUSIEST_USER)])


def test_erasing_an_unknown_person_excludes_them_from_later_loads(site):
    output = site.check_output("forget", "--email", "person@example.com")
    assert "Removed 0 events" in output and "check the spelling" in output
    site.write_log("a.json", make_events(3, user=PERSON) + make_events(2, start=5))
    site.load_logs()
    assert site.count_rows() == 2
