"""The serving commands, on a workspace whose model is built from the synthetic catalogue."""

import base64
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from partrec.core.errors import SettingsError
from partrec.recommender.bundle.manifest import BundleManifest
from partrec.recommender.bundle.registry import Registry
from partrec.serving import Recommender
from partrec.serving.server import run_server
from partrec.serving.settings import ServerSettings
from tests.polling import wait_until
from tests.predictions import remove_ids
from tests.recommender.catalogue_versions import push_catalogue
from tests.recommender.synthetic_catalogue import KEY, USERS
from tests.serving.server_process import start_server_process
from tests.workspaces import call_partrec


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """The empty registry of a workspace, which is the current directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "partrec.toml").write_text("[server]\npoll_seconds = 0.02\n")
    (tmp_path / "restricted").mkdir()
    (tmp_path / "restricted/key").write_bytes(base64.b64encode(bytes(range(32))))
    return Registry(str(tmp_path / "data/registry"))


def run_command(*arguments):
    return call_partrec(*arguments, cwd=".")


@pytest.mark.parametrize("command", [["recommend"], ["serve"], ["rollback"]])
def test_missing_model_gives_a_one_line_hint(registry, command):
    code, out, err = run_command(*command)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert "`partrec run`" in err


def test_recommend_matches_the_python_api(registry, synthetic, bundle):
    registry.push(bundle)
    history, makers = synthetic.get_history_ids(3), ["Vishay", "Microchip"]
    expected = Recommender.load().predict(
        {
            "history": history,
            "k": 4,
            "filter": {"qualified": True, "maker": makers, "radiationTolerance": {"min": 50}},
            "max_per": {"family": 1},
            "explain": True,
        }
    )
    arguments = ["recommend", "--history", ", ".join(history), "--k=4", "--max-per=family=1"]
    for condition in (
        "qualified=Yes",
        "maker=Vishay",
        "maker=Microchip",
        "radiationTolerance=50..",
    ):
        arguments += ["--filter", condition]
    actual = json.loads(run_command(*arguments, "--explain", "--json").out)
    assert remove_ids(actual) == remove_ids(expected)
    lines = run_command(*arguments, "--explain").out.splitlines()[2:]
    assert [line.split()[0] for line in lines] == [c.componentId for c in expected.components]
    assert len(lines) == 4 and lines[0].endswith(expected.components[0].why.text)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--filter=qualified=maybe", "must be true or false"),
        ("--filter=Vishay", "takes COLUMN=VALUE"),
        ("--filter=stock>=1", "as NAME=MIN..MAX"),
        ("--max-per=family=two", "as in family=2"),
        ("--max-per=family=0", "as in family=2"),
        ("--max-per=family", "as in family=2"),
    ],
)
def test_error_for_an_invalid_option_shows_its_format(registry, bundle, option, expected_message):
    registry.push(bundle)
    result = run_command("recommend", option)
    assert result.code == 2
    assert expected_message in result.err


@pytest.mark.parametrize("data", ["out", "~/out", "{home}/out", "file://{home}/out"])
def test_python_api_and_commands_resolve_the_same_registry(
    registry, bundle, exact, tmp_path, monkeypatch, data
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "partrec.toml").write_text(f'[paths]\ndata = "{data.format(home=tmp_path)}"\n')
    Registry(str(tmp_path / "out/registry")).push(bundle)
    assert json.loads(run_command("recommend", "--json").out)["model_version"] == exact.info.version
    monkeypatch.chdir("/")
    assert Recommender.load(tmp_path).info.version == exact.info.version


def test_batch_predicts_each_row_and_pseudonymizes_user_ids(registry, synthetic, bundle, exact):
    registry.push(bundle)
    history, part = synthetic.get_history_ids(8), synthetic.ids[0]
    rows = [f"{USERS[0]};;", ";;", f";{', '.join(history)};", f";;{part}", "unknown-user;;"]
    with open("in.csv", "w") as file:
        file.write("\n".join(["Exported list", "User ID;History;Similar to", *rows]))
    assert run_command("batch", "--input", "in.csv", "--out", "out.parquet", "--k", 3).code == 0

    table = pq.read_table("out.parquet").to_pydict()
    instances = [{"user_id": USERS[0]}, {"history": history}, {"similar_to": part}, {}]
    expected = [
        c.componentId
        for instance in instances
        for c in exact.predict(instance | {"k": 3}).components
    ]
    assert table["componentId"] == expected
    assert table["instance"][::3] == [0, 1, 2, 3]
    assert table["user"][::3] == [
        KEY.pseudonymize(USERS[0]),
        None,
        None,
        KEY.pseudonymize("unknown-user"),
    ]
    assert "unknown-user" not in str(table)

    pq.write_table(pa.table({"user_id": [12], "history": [[int(part)]]}), "in.parquet")
    run_command(
        "batch", "--input", "in.parquet", "--out", "out.parquet", "--keep-user-ids", "--k", 1
    )
    (row,) = pq.read_table("out.parquet").to_pylist()
    top_component = exact.predict({"history": [part]}).components[0]
    assert (row["user"], row["componentId"]) == ("12", top_component.componentId)


def test_a_bill_is_matched_with_a_model_and_a_newer_catalogue(
    registry, synthetic, bundle, tmp_path
):
    registry.push(bundle)
    push_catalogue(registry, synthetic.catalogue.slice(1000), tmp_path / "newer")
    parts = synthetic.catalogue.slice(2000, 3)
    pq.write_table(parts.select(["componentNumber", "maker"]), "bill.parquet")
    assert run_command("bom", "bill.parquet", "--out", "out.parquet").code == 0
    table = pq.read_table("out.parquet")
    assert table["Matched id"].to_pylist() == parts["componentId"].to_pylist()
    assert set(table["Alternative 1 grade"].to_pylist()) == {"similar"}  # there are no parameters


def test_batch_covers_all_users_or_all_parts(registry, synthetic, bundle):
    registry.push(bundle)
    run_command("batch", "--all-users", "--out", "users.parquet", "--k", 1)
    users = pq.read_table("users.parquet").to_pydict()
    assert (set(users["user"]), set(users["source"])) == (
        {*map(KEY.pseudonymize, USERS)},
        {"model"},
    )
    run_command("batch", "--all-parts", "--out", "parts.parquet", "--k", 1)
    assert sorted(pq.read_table("parts.parquet")["part"].to_pylist()) == sorted(synthetic.ids)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_no_request_fails_across_a_push_and_a_rollback(registry, bundle, later_bundles, workers):
    old_version, new_version = (
        BundleManifest.read(str(each)).info.version for each in (bundle, later_bundles[0])
    )
    registry.push(bundle)
    versions, stop = [], threading.Event()
    arguments = "--port=0", "--workers", workers
    with start_server_process(*arguments) as client, ThreadPoolExecutor() as pool:

        def send_requests():
            while not stop.wait(0.005):
                response = client.post("/predict", json={"instances": [{"user_id": USERS[0]}]})
                assert response.status_code == 200
                versions.append(response.json()["predictions"][0]["model_version"])

        futures = [pool.submit(send_requests) for _ in range(4)]
        try:
            wait_until(lambda: versions[-20:] == [old_version] * 20)
            registry.push(later_bundles[0])
            wait_until(lambda: versions[-20:] == [new_version] * 20)
            assert old_version in run_command("rollback").out
            wait_until(lambda: versions[-20:] == [old_version] * 20)
        finally:
            stop.set()
        for each in futures:
            each.result()
        expected_metric = f'partrec_requests_total{{status="200"}} {len(versions)}.0'
        assert expected_metric in client.get("/metrics").text


def test_workers_do_not_share_a_port_with_another_server(bundle, monkeypatch):
    monkeypatch.setattr("os.environ", dict(os.environ))  # it limits the libraries' threads
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        settings = ServerSettings(port=listener.getsockname()[1], workers=2)
        with pytest.raises(SettingsError, match="choose another --port"):
            run_server(str(bundle), None, settings, on_listening=pytest.fail)


def test_server_is_configured_by_vertex_environment_variables(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    routes = {"AIP_HEALTH_ROUTE": "/up", "AIP_PREDICT_ROUTE": "/up:predict"}
    with start_server_process(
        "--host=127.0.0.1", AIP_HTTP_PORT="0", AIP_STORAGE_URI=str(bundle), **routes
    ) as client:
        assert client.base_url.port != 8080
        assert client.get("/up").status_code == 200
        assert client.post("/up:predict", json={"instances": [{}]}).status_code == 200
