import re

import pytest
from tensorflow_metadata.proto.v0 import anomalies_pb2

from tests.workspaces import Workspace, make_component, make_events


@pytest.fixture
def site(site):
    """A workspace with one valid day of logs from two servers."""
    site.write_log("web-1/2023-05-15.json", make_events(300))
    site.write_log("web-2/2023-05-15.json", make_events(300, start=300))
    site.load_logs()
    return site


def write_next_day(site, records, server="web-1"):
    site.write_log(f"{server}/2023-05-16.json", records)


def read_anomalies(site):
    file = site.get_artifact_path("example_validator", "anomalies") / "Split-all" / "SchemaDiff.pb"
    return anomalies_pb2.Anomalies.FromString(file.read_bytes())


DAY = "2023-05-16"
VIOLATIONS = {
    "sessionId is missing from 100%": make_events(20, DAY, sessionId=None),
    "origin is missing from 50%": make_events(50, DAY, origin="") + make_events(50, DAY, start=50),
    "100% of searchPosition has the wrong type": make_events(20, DAY, searchPosition="top"),
    "100% of origin has the wrong type": make_events(20, DAY, origin={"kind": "search"}),
}


@pytest.mark.parametrize("cause", VIOLATIONS)
def test_a_violation_quarantines_only_that_file_until_it_is_accepted(site, cause):
    write_next_day(site, VIOLATIONS[cause])
    write_next_day(site, make_events(10, DAY, start=500), "web-2")
    message = site.load_logs_expecting_error()
    assert f"web-1/2023-05-16.json was quarantined: {cause}" in message
    assert "partrec schema --accept" in message
    assert len(read_anomalies(site).anomaly_info) == 1
    assert site.count_rows() == 610

    site.write_log("web-1/2023-05-17.json", make_events(10, "2023-05-17"))
    site.load_logs()
    assert site.count_rows() == 620
    assert f"Quarantined: web-1/2023-05-16.json: {cause}" in site.check_output("schema")

    assert cause in site.check_output("schema", "--accept")
    site.load_logs()
    assert site.count_rows() == 620 + len(VIOLATIONS[cause])
    assert "quarantined" not in site.check_output("schema").lower()


def test_a_renamed_key_is_reported_and_both_names_can_be_mapped(site):
    site.write_settings('[logs]\nfields = { sessionId = "sid" }')
    site.write_log(
        "old.json", make_events(20, "2023-05-14", sessionId=None, sid="s-1", campaign="spring")
    )
    site.load_logs()
    write_next_day(
        site, make_events(20, DAY, sessionId=None, origin=None, visit="s-1", campaign="spring")
    )
    result = site.run_command("run", "--until", "warehouse_loader")
    assert "it has no sessionId, origin; if a key was renamed (visit), list both" in result.err
    assert "privacy.pseudonymize: visit\n" in result.out
    site.write_settings('[logs]\nfields = { sessionId = ["sid", "visit"] }')
    write_next_day(site, make_events(20, DAY, sessionId=None, visit="s-1"))
    site.load_logs()
    assert site.count_rows(f"events WHERE sessionId = '{site.key.pseudonymize('s-1')}'") == 40


def test_a_field_gets_constraints_when_new_settings_fill_it(tmp_path):
    site = Workspace(tmp_path / "unmapped")
    site.write_log("a.json", make_events(100, sessionId=None, sid="s-1"))
    site.load_logs()
    assert "Empty when the schema was inferred: sessionId" in site.check_output("schema")
    site.write_settings('[logs]\nfields = { sessionId = "sid" }')
    assert "now also checks sessionId\n" in site.load_logs()
    assert re.search("^sessionId +text +>= 80%", site.check_output("schema"), re.MULTILINE)
    site.write_log("b.json", make_events(20, DAY, sessionId=None))
    assert "sessionId is missing from 100%" in site.load_logs_expecting_error()


def test_new_settings_or_a_newly_filled_field_do_not_change_an_edited_schema(site):
    schema = site.directory / "data" / "schema.pbtxt"
    edited_text = "# mine\n" + schema.read_text().replace("min_fraction: 0.8", "min_fraction: 0")
    schema.write_text(edited_text)
    site.write_settings('[logs]\nsearch_parameter = "term"')
    site.load_logs()
    write_next_day(site, make_events(100, DAY, originalComponent=make_component(1)))
    site.load_logs()
    assert schema.read_text() == edited_text


def test_accept_lists_the_files_quarantined_for_other_reasons(site):
    write_next_day(site, b"<html>Forbidden</html>")
    site.load_logs_expecting_error()
    assert "not by the schema: web-1/2023-05-16.json" in site.check_output("schema", "--accept")


def test_a_low_traffic_day_and_a_new_maker_are_not_anomalies(site):
    new_maker = {"relatedComponent": make_component(1) | {"maker": "Newcomer"}}
    write_next_day(
        site,
        make_events(4, DAY, geoIp={"city": "Toulouse"}, **new_maker) + make_events(4, DAY, start=4),
    )
    write_next_day(site, make_events(2, DAY, start=9, user=None), "web-2")
    site.load_logs()
    assert not read_anomalies(site).anomaly_info
    assert not site.get_last_run_steps()["example_validator"]["report"].get("notes")


def test_drift_is_reported_and_every_measurement_stored(site):
    write_next_day(site, make_events(150, DAY, origin="mail") + make_events(150, DAY, start=150))
    assert "drift: origin = 'mail' went from 0% to 50%" in site.load_logs()
    anomalies = read_anomalies(site)
    values = {
        info.path.step[0]: info.drift_measurements[0].value for info in anomalies.drift_skew_info
    }
    assert (values["origin"], values["geoIp_city"]) == (0.5, 0)
    assert list(anomalies.anomaly_info) == ["origin"]
    assert site.count_rows() == 900


def test_a_stale_server_is_reported(site):
    write_next_day(site, make_events(100, DAY))
    assert "server web-2 has no logs after 2023-05-15" in site.load_logs()


def test_the_users_edit_of_the_schema_is_enforced(site):
    edit = 'feature { name: "geoIp_regionName" type: BYTES presence { min_fraction: 1 } }'
    (site.directory / "data" / "schema.pbtxt").write_text(edit)
    write_next_day(site, make_events(3, DAY))
    assert "geoIp_regionName is missing" in site.load_logs_expecting_error()


@pytest.mark.parametrize(
    ("feature", "cause"),
    [
        ('name: "orgin" type: BYTES', "the closest name is origin"),
        ('name: "origin" type: INT', "always stored as BYTES"),
        (
            'name: "origin" type: BYTES string_domain { value: "a" }',
            "cannot check the string_domain",
        ),
        ('name: "searchPosition" type: INT drift_comparator { infinity_norm {} }', "text field"),
        ("name origin", "correct it"),
    ],
)
def test_an_invalid_or_unsupported_constraint_is_an_error(site, feature, cause):
    (site.directory / "data" / "schema.pbtxt").write_text(f"feature {{ {feature} }}")
    assert cause in site.load_logs_expecting_error()
