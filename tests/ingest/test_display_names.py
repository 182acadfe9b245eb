import json
import re

import pytest

from partrec.core.pseudonyms import Key
from partrec.ingest.logs.discovery import find_sources
from partrec.ingest.privacy.display_names import redact_file_name, redact_server_name
from tests.ingest.reading import read_log
from tests.workspaces import Workspace, encode_json_lines, make_event, make_events

KEY = Key(bytes(32))


@pytest.mark.parametrize(
    "path",
    [
        "jane.doe@example.com.json",
        "jane.doe@example.zip",
        "jane.log.doe@example.com.log.1",
        "jane@mail.json.example.org.gz",
        "jane%40example.com-2023-05-25.csv",
        "jane\N{FULLWIDTH COMMERCIAL AT}example.com/access.log",
        "jane.20230525.doe@example.com.json",
        "ip-203-0-113-77.log",
        "203.0.113.77",
        "203.0.113.77.2023-05-25.log.gz",
        "access.log.203.0.113.77",
        "2023-05-25-203-0-113-77.json",
        "users/jane77/a.json",
        "userId=jane/a.parquet",
    ],
)
def test_names_contain_no_part_of_an_address(path):
    for name in redact_file_name(path, KEY), redact_server_name(path, KEY):
        assert not re.search("jane|doe|example|203|113|77", name)


def test_redacted_servers_stay_distinct_and_keep_their_names_across_days():
    for template in "ip-203-0-113-{}.{}.log", "{1}-jane{0}@example.com.json", "{1}/10.0.0.{0}.gz":
        first, second = (
            [redact_server_name(template.format(host, day), KEY) for host in range(1, 255)]
            for day in ("2023-05-25", "2023-05-26")
        )
        assert first == second
        assert len(set(first)) == 254


def test_a_redacted_name_keeps_its_extension_and_depends_on_the_key():
    name = redact_file_name("jane@example.com.json.gz", KEY)
    assert re.fullmatch(r"\[email]~[A-Za-z]{8}\.json\.gz", name)
    assert name != redact_file_name("jane@example.com.json.gz", Key(bytes(range(32))))
    assert name == redact_file_name(name, KEY)


@pytest.mark.parametrize(
    ("server", "paths"),
    [
        ("access", "access.log|access.log.1|access.log.12.gz|access.log-20230525.zst"),
        ("access", "access.log.2023-05-25-10|access.log-20230525-1685011280|access (1).csv"),
        ("access", "access-2023-05-25.0.log.gz|access-2023052510.json|access.2023-05-25T10.log"),
        ("access_log", "access_log|access_log.1|access_log.2.bz2|access_log-20230525"),
        ("web", "2023/05/25/10/web.json|web-2023-05-25-10-41-20.log"),
        ("web.1", "web.1.log|web.1.log.2"),
        ("web-2", "web-2.json|2023-05-25/web-2.json|web-2-2023-05-25.json"),
        ("export", "export/part-00017-c000.snappy.parquet|export-000000000012.csv.gz"),
    ],
)
def test_rotated_files_belong_to_one_server(server, paths):
    assert {redact_server_name(path, KEY) for path in paths.split("|")} == {server}


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("@timestamp", "@timestamp"),
        ("@example.com", "*"),
        ("jane_doe@example.com", "[email]"),
        ("jane%40example.com", "[email]"),
        ("cart-J_SMITH", "cart-*"),
        ("cart-j&#95;smith", "cart-*"),
        ("abc_" * 15 + " " + "jane_doe_" * 5 + "@example.com", "abc_" * 15 + " [email]"),
    ],
)
def test_unknown_field_names_are_redacted(key, expected):
    assert read_log(
        encode_json_lines([make_event(0, user={"userId": "j_smith"}) | {key: 1}])
    ).unknown_fields == {expected}


def test_an_id_in_a_file_name_appears_in_no_report(tmp_path):
    workspace = Workspace(tmp_path)
    records = [*make_events(3, user={"userId": "CUST-55555"}), {"origin": "no date"}]
    workspace.write_log("export_cust-55555_20230515.json", records)
    workspace.write_log("web-20230515.json", make_events(3, start=5, user={"userId": "20230515"}))
    output = workspace.load_logs() + json.dumps(
        files := workspace.run_query("FROM files ORDER BY file")
    )
    assert "cust-55555" not in output.lower()
    assert files[1]["file"] == "web-20230515.json"


def test_parts_of_a_composite_upload_are_not_logs(tmp_path):
    for path in (
        "a.json",
        "gcloud/tmp/parallel_composite_uploads/see_gcloud_storage_cp_help_for_details/17_ab_0",
        "2851/gsutil/tmp/parallel_composite_uploads/for_details_see/gsutil_help_cp/ab_0",
    ):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("{}")
    assert [source.path for source in find_sources(str(tmp_path))] == ["a.json"]


def test_a_file_name_need_not_be_utf8(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.write_log("m\udcfcnchen.json", make_events(3))
    workspace.load_logs()
    assert workspace.count_rows() == 3
