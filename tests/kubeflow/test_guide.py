"""The deployment guide's settings and commands, and the settings that Terraform writes."""

import re
import shlex
from pathlib import Path
from string import Template

import typer

from partrec.cli.main import app
from partrec.kubeflow.jobs import build_pipeline_job
from tests.fakes.secrets import SECRET, FakeSecretManager

REPOSITORY = Path(__file__).parents[2]
GUIDE = (REPOSITORY / "docs/deployment.md").read_text()
VERTEX_SETTINGS, KUBEFLOW_SETTINGS = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
BUCKETS = ("logs", "restricted", "data")


def render_terraform_settings(deidentifier, runner):
    return Template((REPOSITORY / "deploy/terraform/partrec.toml.tftpl").read_text()).substitute(
        {name: f"gs://acme-partrec-{name}" for name in BUCKETS},
        project="acme",
        region="us-central1",
        secret=SECRET,
        dataset="partrec",
        repository="us-central1-docker.pkg.dev/acme/partrec",
        pipeline_account="partrec-pipeline@acme.iam.gserviceaccount.com",
        serving_account="partrec-serving@acme.iam.gserviceaccount.com",
        deidentifier=deidentifier,
        runner=runner,
    )


def test_guide_settings_equal_terraform_output():
    assert render_terraform_settings("local", "DirectRunner") == VERTEX_SETTINGS


def test_init_adds_a_version_to_the_empty_secret_and_the_job_builds(site, google, bucket):
    secrets = FakeSecretManager(google)
    secrets.versions[SECRET] = []
    for name in BUCKETS:
        bucket.add_bucket(f"acme-partrec-{name}")
    site.write_settings(VERTEX_SETTINGS)
    site.check_output("init")
    assert len(secrets.versions[SECRET]) == 1 and not bucket.read_objects()
    assert build_pipeline_job(site.settings).root == "gs://acme-partrec-data/pipelines"


def test_terraform_settings_configure_dlp_and_dataflow(site):
    site.write_settings(render_terraform_settings("dlp", "DataflowRunner"))
    parameters = build_pipeline_job(site.settings).parameters
    assert '"deidentifier":"dlp"' in parameters["privacy"]
    assert "--service_account_email=partrec-pipeline@acme" in parameters["beam"]


def test_kubeflow_settings_need_no_project(site):
    site.write_settings(KUBEFLOW_SETTINGS)
    assert build_pipeline_job(site.settings).service_account == "default-editor"


def test_guide_commands_parse():
    lines = re.findall(r"^partrec (.*)", "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.S)), re.M)
    assert lines
    for line in lines:
        command, arguments = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("partrec", arguments)  # raises at an unknown or a missing option
