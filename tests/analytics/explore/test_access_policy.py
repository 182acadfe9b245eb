"""When `partrec serve` enables the parts site."""

from pathlib import Path

import pytest
from starlette.testclient import TestClient

from partrec.cli.main import main
from partrec.serving import server
from partrec.serving.app import create_app
from tests.serving.vertex.images import resolve_serving_distributions

SERVING_DOCKERFILE = Path(__file__).parents[3] / "deploy/serving.Dockerfile"
PATHS = ("/", "/explore/page.js", "/explore/catalogue")


@pytest.fixture
def serve(bundle, tmp_path, monkeypatch, capsys):
    """Runs the command without opening a port. Returns whether the page is enabled, or stderr."""
    statuses = []

    def serve_in_process(source, key, settings, announce, extension):
        announce("http://here")
        client = TestClient(create_app(source, key, settings, tmp_path, extension))
        statuses[:] = [client.get(path).status_code for path in PATHS]

    def serve(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["serve", "--model", str(bundle), *arguments])
        out, err = capsys.readouterr()
        if exit_info.value.code:
            return err
        announced = "in a browser at http://here/" in out
        assert statuses == ([200, 200, 503] if announced else [404] * 3)
        return announced

    monkeypatch.setattr(server, "run_server", serve_in_process)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    return serve


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_page_is_enabled_by_default_on_loopback(serve, host):
    assert serve("--host", host) is True
    assert serve("--host", host, "--no-explore") is False


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_page_requires_flag_on_other_hosts(serve, host):
    assert serve("--host", host) is False
    assert serve("--host", host, "--explore") is True


def test_host_from_settings_file_disables_page(serve, tmp_path):
    settings = tmp_path / "partrec.toml"
    settings.write_text('[server]\nhost = "0.0.0.0"\n')
    (tmp_path / "restricted").mkdir()
    (tmp_path / "restricted/key").write_text("A" * 43 + "=")
    assert serve("--config", str(settings)) is False


@pytest.mark.parametrize("variable", ["AIP_HTTP_PORT", "AIP_MODE"])
def test_page_is_disabled_on_vertex(serve, monkeypatch, variable):
    monkeypatch.setenv(variable, "0")
    assert serve("--host", "127.0.0.1") is False
    assert f"{variable} is set; remove --explore" in serve("--explore")


def test_page_is_disabled_in_serving_image(serve, monkeypatch):
    assert "plotly" not in resolve_serving_distributions()
    assert "PARTREC_SERVING_IMAGE=1" in SERVING_DOCKERFILE.read_text().split()
    monkeypatch.setenv("PARTREC_SERVING_IMAGE", "1")
    assert serve() is False
    assert "this is the serving image" in serve("--explore")
