"""partrec as installed by the script `run`, under a path with a space. Use `make test-wheel`."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from partrec.samples.generate import BUSIEST_USER

INSTALLATION = Path(os.environ["INSTALLATION"])
_USER_MODULES = ("pipeline.py", "trainer/__init__.py", "core.py", "components/__init__.py")


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def run_partrec(*arguments, cwd):
    command = [INSTALLATION / "environment/bin/partrec", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def check_output(*arguments, cwd):
    result = run_partrec(*arguments, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def packaged():
    """The wheel's files, except its metadata."""
    [wheel] = INSTALLATION.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".dist-info" not in name}


@pytest.fixture(scope="module")
def demo():
    """The workspace of `partrec demo`, run beside user modules named like partrec's packages."""
    project = INSTALLATION / "my project"
    for name in _USER_MODULES:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("raise SystemExit('partrec imported a module of its user')")
    check_output("demo", cwd=project)
    return project / "partrec-demo"


def test_the_wheel_adds_one_top_level_name(packaged):
    assert {name.partition("/")[0] for name in packaged} == {"partrec"}


def test_the_wheel_contains_every_file_of_every_package(packaged):
    markers = [*INSTALLATION.glob("source/*/py.typed"), *INSTALLATION.glob("source/*/__init__.py")]
    packages = {path.parent for path in markers if path.parent.name != "benchmarks"}
    expected = {
        f"partrec/{package.name}/{name}" for package in packages for name in read_files(package)
    }
    assert packaged.keys() == expected


def test_a_git_url_installs_the_same_files(packaged):
    installed = read_files(INSTALLATION / "from-git/partrec")
    assert {f"partrec/{name}": content for name, content in installed.items()} == packaged


def test_the_demo_creates_a_model_and_a_dashboard(demo):
    response = json.loads(check_output("recommend", "--user", BUSIEST_USER, "--json", cwd=demo))
    assert (response["source"], len(response["components"])) == ("model", 10)
    assert "plotly.js" in (demo / "data/dashboard/index.html").read_text()


def test_an_isolated_step_finds_the_command(demo):
    check_output("run", "--isolated", "--until", "example_gen", cwd=demo)


def test_hot_zones_need_no_extra(demo):
    check_output("hotzones", cwd=demo)


@pytest.mark.parametrize("command", ["endpoint", "recommend"])
def test_a_cloud_command_says_how_to_install_the_extra(command, tmp_path):
    (tmp_path / "partrec.toml").write_text(
        """
        paths = {data = "gs://parts-data", secret = "projects/parts/secrets/key"}
        gcp = {project = "parts"}
        endpoint = {name = "parts", image = "parts:1", service_account = "a@example.com"}
        """
    )
    result = run_partrec(command, cwd=tmp_path)
    assert result.returncode == 2, result.stderr
    assert 'pip install "partrec[gcp]"' in result.stderr
