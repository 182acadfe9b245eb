import json
import shutil
import stat
from urllib.parse import quote

import pytest

from partrec.core.pseudonyms import Key
from tests.leaks import find_leaks
from tests.workspaces import Workspace, encode_json_lines, make_event, make_events

IP, IPV6, EMAIL = "203.0.113.77", "2001:db8:85a3::8a2e:370:7334", "planted.address@example.org"
USER, SESSION, JSESSION = "planted-user-31", "planted-session-59", "PLANTEDJSESSION26"
OTHER_IP, OTHER_EMAIL, PHONE = "198.51.100.23", "someone.else@example.net", "555-0199-planted"
SECRETS = [IP, IPV6, EMAIL, USER, SESSION, JSESSION, OTHER_IP, OTHER_EMAIL, PHONE]
PERSON = {
    "ip": IP,
    "sessionId": SESSION,
    "jsessionId": JSESSION,
    "user": {"userId": USER, "email": EMAIL},
}


def create_log_with_secrets():
    overrides = [{"refererURL": f"https://parts.example/s;jsessionid={JSESSION}?q=relay"}]
    for secret in (IP, IPV6, EMAIL, USER, SESSION, JSESSION, OTHER_IP, OTHER_EMAIL):
        overrides += [
            {"refererURL": f"https://parts.example/search?q=about+{quote(secret, safe='')}"},
            {"refererURL": f"https://parts.example/{secret}/page?x={quote(quote(secret))}"},
            {"origin": f"mail {secret}", "application": {"quality": secret}},
            {"searchId": f"{secret}/1", "searchPosition": secret},
            {"time": secret, "byVisitor": {secret: 1}},
            {"date": secret},
        ]
    # 20 seconds apart, since a robot's events would give this user no history.
    records = [
        make_event(20 * index, phone=PHONE, **PERSON) | override
        for index, override in enumerate(overrides)
    ]
    truncated = json.dumps(make_event(0, **PERSON)).encode()[:-5]
    return (
        encode_json_lines(records + make_events(900, start=100))
        + truncated
        + f"\n{EMAIL} {IP}\n".encode()
    )


def test_find_leaks_detects_the_secrets_in_staging(site):
    site.write_log("a.json", create_log_with_secrets())
    site.check_output("run", "--until", "example_gen")
    leaked_secrets = {secret for secret, _ in find_leaks(site.directory / "restricted", SECRETS)}
    assert leaked_secrets == set(SECRETS) - {PHONE}
    assert not find_leaks(site.directory / "data", SECRETS)


def test_no_run_writes_or_prints_personal_data(site, monkeypatch):
    def raise_error(*arguments):
        raise ValueError(f"cannot handle {EMAIL}")

    site.write_log(f"{OTHER_IP}/2023-05-15.json", create_log_with_secrets())
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="cannot handle"):
        patch.setattr(Key, "encrypt_blocks", raise_error)
        site.run_command("run")
    assert not list((site.directory / "restricted" / "staging").glob("*"))

    output = site.check_output("run")
    site.write_log("broken.json", f"{IP} {EMAIL} {SESSION}\n".encode() * 20)
    site.write_log("ambiguous.json", make_events(20, "01/05/2023", **PERSON))
    site.write_log("changed.json", make_events(20, "2023-05-16", searchPosition=EMAIL, **PERSON))
    output += (
        site.load_logs_expecting_error()
        + site.check_output("schema")
        + site.check_output("runs", "--json")
    )
    output += site.check_output("recommend", "--user", USER, "--json")
    site.check_output("compile", "--out", "data/pipeline.yaml")
    (site.directory / "data" / "output.txt").write_text(output)

    assert '"source":"model"' in output
    key = (site.directory / "restricted" / "key").read_text().strip()
    assert not find_leaks(site.directory / "data", [*SECRETS, key])
    assert not list((site.directory / "restricted").glob("staging/*"))
    assert {path.name for path in site.directory.iterdir()} == {
        "partrec.toml",
        "logs",
        "restricted",
        "data",
    }


def test_only_the_owner_can_read_the_key(site):
    modes = [
        stat.S_IMODE((site.directory / name).stat().st_mode)
        for name in ("restricted", "restricted/key")
    ]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("command", [["run"], ["recommend"], ["forget", "--user", "1"]])
def test_a_different_key_is_rejected(trained, tmp_path, command):
    site = Workspace(shutil.copytree(trained, tmp_path / "copy"))
    fingerprint = site.key.fingerprint
    (site.directory / "restricted" / "key").unlink()
    site.check_output("init")
    assert "There is no key" in site.run_command(*command).err
    Key.create(site.settings.paths.key)
    result = site.run_command(*command)
    assert result.code
    assert f"was made with key {fingerprint}" in result.err
