import subprocess
import sys

import pytest

from tests.workspaces import make_events


def assert_one_line_error(result, *fragments):
    assert result.code
    assert result.err.count("\n") == 1, result.err
    assert all(fragment in result.err for fragment in fragments), result.err


def test_init_preserves_existing_files(site):
    site.write_settings("[transform]\nmin_rows = 3")
    log = site.write_log("a.json", make_events(1))
    key = site.key.fingerprint
    assert "nothing was changed" in site.check_output("init")
    assert (site.settings.transform.min_rows, site.key.fingerprint, log.exists()) == (3, key, True)


def test_init_prints_the_paths_in_the_settings(partrec, tmp_path):
    (tmp_path / "partrec.toml").write_text('[paths]\nlogs = "gs://acme/logs"')
    assert "Put the logs in gs://acme/logs, and name any" in partrec("init", cwd=tmp_path).out
    assert "run `partrec run` in other." in partrec("init", "other", cwd=tmp_path).out
    (tmp_path / "other" / "partrec.toml").unlink()
    assert "key" not in partrec("init", "other", cwd=tmp_path).out


def test_outside_a_workspace_the_error_suggests_init(partrec, tmp_path):
    assert_one_line_error(partrec("run", cwd=tmp_path), "partrec init")


def test_config_names_a_workspace_from_anywhere(partrec, trained, tmp_path):
    config = trained / "partrec.toml"
    assert (
        "6000"
        in partrec("query", "SELECT count(*) FROM events", "--config", config, cwd=tmp_path).out
    )


@pytest.mark.parametrize(
    ("command", "fragments"),
    [
        (["run"], ["no logs", "run again"]),
        (["run", "--until", "loader"], ["did you mean warehouse_loader"]),
        (["recommend"], ["no model", "partrec run"]),
        (["serve", "--port", "0"], ["no model", "partrec run"]),
        (["query", "FROM events"], ["empty", "partrec run"]),
        (["schema"], ["no schema", "partrec run"]),
        (["runs", "nope"], ["no run nope"]),
        (["forget"], ["--user"]),
        (["compile", "--out", "spec.txt"], [".yaml"]),
        (["demo", "."], ["not empty"]),
    ],
)
def test_an_empty_workspace_gets_the_cause_and_the_next_step(site, command, fragments):
    assert_one_line_error(site.run_command(*command), *fragments)


@pytest.mark.parametrize(
    ("records", "fragments"),
    [
        (make_events(3), ["Too few"]),
        (make_events(30, relatedComponent=None), ["nothing to train on"]),
    ],
)
def test_insufficient_training_data_is_a_one_line_error(site, records, fragments):
    site.write_log("a.json", records)
    assert_one_line_error(site.run_command("run"), *fragments)
    assert site.count_rows() == len(records)
    assert "failed" in site.check_output("runs")


def test_query_prints_tables_and_json(site):
    site.write_log("a.json", make_events(1, refererURL="/s?q=%1B%5B2J%5Bred%5D"))
    site.load_logs()
    assert site.check_output("query", "SELECT searchText FROM searches").endswith(
        "\n\\x1b[2J[red]\n"
    )
    sql = """SELECT timestamp, time, sum(searchPosition) AS total, 1.5 AS d, 'nan'::DOUBLE AS n
        FROM events GROUP BY ALL"""
    expected = {
        "timestamp": "2023-05-15T00:00:00Z",
        "time": "00:00:00",
        "total": 1,
        "d": 1.5,
        "n": None,
    }
    assert site.run_query(sql) == [expected]
    assert "searches" in site.run_command("query", "FROM searchs").err


@pytest.mark.parametrize(
    ("command", "forbidden_modules"),
    [
        (["--help"], "pyarrow numpy fsspec"),
        (["runs"], "pyarrow numpy fsspec kfp"),
        (["query", "SELECT count(*) FROM events"], "fsspec kfp pyarrow.parquet"),
        (["recommend"], "tensorflow apache_beam kfp"),
    ],
)
def test_commands_import_only_what_they_need(trained, command, forbidden_modules):
    program = [sys.executable, "-X", "importtime", "-m", "partrec.cli", *command]
    imports = subprocess.run(
        program, cwd=trained, capture_output=True, text=True, check=True
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in imported
    assert not imported & set(forbidden_modules.split())


def test_the_demo_shows_a_search_alternatives_and_recommendations(partrec, tmp_path, monkeypatch):
    from partrec.samples import generate

    generate_sample = generate.generate
    monkeypatch.setattr(
        generate,
        "generate",
        lambda directory, **options: generate_sample(
            directory, parts=200, events=1500, days=3, **options
        ),
    )
    result = partrec("demo", cwd=tmp_path)
    assert result.code == 0, result.err
    for expected in ("Read as: ", "differences", " → ", "mission requirements (", "at least"):
        assert expected in result.out
    assert "most viewed" not in result.out
    page = tmp_path / "partrec-demo" / "data" / "dashboard" / "index.html"
    assert str(page) in result.out and page.exists()


def test_the_tests_cannot_reach_other_hosts():
    # Only the audit event that a connection would raise: nothing is sent.
    with pytest.raises(ConnectionRefusedError, match="may not reach"):
        sys.audit("socket.connect", None, ("192.0.2.1", 443))
