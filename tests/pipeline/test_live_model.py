"""The live model as a declared input: its lineage, and its deletion after resolution."""

import json
import shutil
from pathlib import Path

import pytest

from partrec.components.live_model import LiveModel
from partrec.components.steps import STEPS
from partrec.core import storage
from partrec.recommender.bundle.registry import Registry
from tests.pipeline.buckets import BucketWorkspace
from tests.workspaces import Workspace, make_events, resolve_live_model


@pytest.fixture
def site(trained, tmp_path):
    return Workspace(shutil.copytree(trained, tmp_path / "site"))


def run_step(site, name, live_model):
    """Run step `name` on `live_model` and the latest run's other artifacts."""
    artifacts = {
        artifact: Path(site.settings.paths.runs, path)
        for artifact, path in site.get_last_run_steps()[name]["inputs"].items()
    }
    artifacts |= {output: site.directory / "out" / output for output in STEPS[name].outputs}
    artifacts["live_model"] = live_model
    flags = [argument for flag, uri in artifacts.items() for argument in (f"--{flag}", uri)]
    return site.run_command("step", name, *flags, "--config", "partrec.toml")


def test_run_record_names_the_live_model_and_a_push_does_not_cause_retraining(tmp_path):
    site = Workspace(tmp_path)
    site.write_log("a.json", make_events(400))
    catalogue = "componentId\n" + "".join(f"{number:04d}\n" for number in range(23))
    (site.directory / "catalogue.csv").write_text(catalogue)
    site.check_output("run")
    assert site.get_last_run_steps()["resolver"]["report"]["summary"] == "no live model"
    version = json.loads(site.check_output("recommend", "--json"))["model_version"]
    site.check_output("run")
    steps = site.get_last_run_steps()
    assert steps["resolver"]["report"]["fingerprints"] == {"live_model": version}
    assert version in steps["resolver"]["report"]["summary"]
    for name in ("trainer", "indexer", "evaluator"):
        assert steps[name]["inputs"]["live_model"] == steps["resolver"]["outputs"]["live_model"]
        assert steps[name]["status"] == "skipped"

    live = LiveModel.read(str(site.get_artifact_path("resolver", "live_model")))
    registry = Registry(site.settings.paths.registry)
    assert (live.bundle.uri, live.bundle.version) == (registry.get_live_uri(), version)
    assert live.catalogue_uri == registry.get_catalogue_uri(registry.get_catalogue())


def test_steps_use_the_resolved_model_and_not_the_registry(site, tmp_path):
    LiveModel().write(str(tmp_path))
    assert "from scratch" in run_step(site, "trainer", tmp_path).out
    assert "no live model" in run_step(site, "evaluator", tmp_path).out


@pytest.mark.parametrize("step", ["trainer", "evaluator"])
@pytest.mark.parametrize("deleted_path", ["", "/factors/own.npy"], ids=["complete", "in progress"])
def test_deletion_after_resolution_fails_the_step(site, tmp_path, step, deleted_path):
    site.write_settings("[gate]\nreplace_unreadable_live = true")
    live_model = resolve_live_model(site.settings.paths, tmp_path / "live")
    bundle = LiveModel.read(live_model).bundle
    storage.remove(bundle.uri + deleted_path)
    result = run_step(site, step, live_model)
    assert result.code == 1
    assert bundle.version in result.err and "start a new run" in result.err
    assert not (site.directory / "out" / "blessing").exists()


def test_a_bundle_that_was_missing_at_resolution_is_replaced(site):
    storage.remove(Registry(site.settings.paths.registry).get_live_uri())
    site.write_settings("[gate]\nreplace_unreadable_live = true")
    assert "from scratch" in site.check_output("run", "--no-cache")
    assert json.loads(site.check_output("recommend", "--json"))["components"]


def test_indexer_rebuilds_a_catalogue_that_was_deleted_after_resolution(site, tmp_path):
    live_model = resolve_live_model(site.settings.paths, tmp_path / "live")
    Registry(site.settings.paths.registry).remove_catalogue()
    assert not storage.exists(LiveModel.read(live_model).catalogue_uri)
    result = run_step(site, "indexer", live_model)
    assert result.code == 0, result.err
    assert result.out.endswith(site.get_last_run_steps()["indexer"]["report"]["summary"] + "\n")


def test_a_concurrent_push_that_deletes_the_resolved_bundle_fails_the_run(bucket, tmp_path):
    site = BucketWorkspace(tmp_path, bucket)
    site.write_settings(
        "[resources]\nretries = 0\n[registry]\nkeep = 2\n[gate]\ntolerance_percent = 100"
    )
    site.write_log("a.json", make_events(400))
    site.create_job().run_successfully()
    site.write_log("b.json", make_events(200, "2023-05-16"))
    slow_job = site.create_job().run_successfully("transform")
    for day in ("2023-05-17", "2023-05-18"):
        site.write_log(f"{day}.json", make_events(200, day))
        site.check_output("run")
    version = site.get_live_version()
    assert "deleted during this run" in slow_job.run().err
    assert site.get_live_version() == version
