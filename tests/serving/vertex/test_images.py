"""The properties of the container images that need no build. tests/images builds them."""

import subprocess
import tomllib
from functools import partial
from importlib.metadata import version

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from partrec.core.gcp.clients import CloudError
from partrec.samples.generate import BUSIEST_USER
from tests.fakes.secrets import SECRET, FakeSecretManager
from tests.serving.vertex import images
from tests.serving.vertex.containers import SubprocessContainer
from tests.serving.vertex.sample_requests import (
    assert_predictions_equal_local_ones,
    deploy_trained_model,
)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return images.install_serving(tmp_path_factory.mktemp("serving"))


@pytest.fixture
def secrets(workspace, vertex, google, environment):
    """The fake Secret Manager. Also makes FakeVertex run the serving image's command and ENV."""
    variables = images.read_environment("serving")
    variables["PATH"] = variables["PATH"].replace("/opt/partrec", str(environment))
    variables |= images.get_redirection_variables()

    def start_process(arguments, vertex_variables, **options):
        command = [*images.read_entry_point("serving"), *arguments]
        return subprocess.Popen(command, env=variables | vertex_variables, **options)

    vertex.start_container = partial(SubprocessContainer, start_process)
    return FakeSecretManager(google)


def test_serving_requirements_cover_every_kind_of_request(workspace, vertex, secrets, trained):
    workspace.update_settings("server", max_k=20, host="localhost")
    assert_predictions_equal_local_ones(deploy_trained_model(workspace, secrets, trained), trained)
    assert "`k` is limited to 20" in workspace.run_command("recommend", "--k", 21).err

    [container] = vertex.containers.values()
    vertex.stop()
    assert container.process.returncode == 0
    assert "Listening on http://0.0.0.0:" in container.log
    assert BUSIEST_USER not in container.log


def test_deployment_fails_with_the_wrong_key(workspace, secrets, small_bundle):
    secrets.add_version(SECRET, b"A" * 43 + b"=")
    with pytest.raises(CloudError, match="Could not deploy.*restore the original key"):
        workspace.push("a", small_bundle)
    workspace.assert_versions()


def test_serving_environment_has_no_training_libraries(environment):
    names = ["tensorflow", "apache_beam", "kfp", "duckdb", "scipy", "google.cloud.aiplatform"]
    script = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
    command = [environment / "bin/python", "-c", script, *names, "faiss"]
    assert subprocess.check_output(command, cwd=environment, text=True).split() == ["faiss"]


def test_lock_file_pins_every_serving_distribution():
    locked = map(Requirement, images.read_lines("requirements/lock.txt"))
    assert images.resolve_serving_distributions().keys() <= {
        canonicalize_name(r.name) for r in locked
    }


def test_only_the_pipeline_image_runs_as_root():
    assert int(images.read_instructions("pipeline", "USER")[-1]) == 0  # for Kubeflow's launcher
    assert int(images.read_instructions("serving", "USER")[-1]) > 0


@pytest.mark.parametrize("image", ["pipeline", "serving"])
def test_image_is_built_from_the_lock_file(image):
    installs = [line for line in images.read_instructions(image, "RUN") if "pip install" in line]
    assert "requirements/lock.txt" in installs[0]
    assert all("--no-deps" in line for line in installs[1:])
    assert not any("AIP_" in line for line in images.read_instructions(image, "ENV"))
    build = yaml.safe_load((images.ROOT / "deploy/cloudbuild.yaml").read_text())
    [step] = [step for step in build["steps"] if f"deploy/{image}.Dockerfile" in step["args"]]
    assert step["args"][-2] in build["images"]


def test_pipeline_entry_point_is_the_boot_program_of_the_locked_beam_version():
    copied = f"--from=apache/beam_python3.11_sdk:{version('apache-beam')} /opt/apache/beam "
    assert any(line.startswith(copied) for line in images.read_instructions("pipeline", "COPY"))
    assert images.read_entry_point("pipeline") == ["/opt/apache/beam/boot"]


def test_build_context_has_the_packages_and_no_workspace():
    project = tomllib.loads((images.ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["setuptools"]["package-dir"].values()
    assert {*images.list_build_context()} == {
        *packages,
        "README.md",
        "pyproject.toml",
        "requirements",
    }
