"""Runs that share a bucket and no lock, interleaved at the critical points."""

import pytest

from partrec.core import storage
from partrec.warehouse.manifest import StoredCatalogue, WarehouseManifest
from partrec.warehouse.store import ConcurrentWriteError, Warehouse, create_unique_path
from tests.pipeline.buckets import BucketWorkspace
from tests.workspaces import make_events

VALIDATOR, LOADER = "example_validator", "warehouse_loader"


@pytest.fixture
def site(bucket, tmp_path):
    site = BucketWorkspace(tmp_path, bucket)
    site.write_settings("[resources]\nretries = 0")
    site.write_log("a.json", make_events(40))
    return site


def test_a_run_that_loses_the_race_to_publish_builds_on_the_winner(site):
    slow_job = site.create_job().run_successfully(VALIDATOR)
    site.write_log("b.json", make_events(30, "2023-05-16"))
    fast_job = site.create_job().run_successfully(VALIDATOR)
    site.bucket.run_before("upload", lambda: fast_job.run_successfully(LOADER), match="manifests/")
    slow_job.run_successfully(LOADER)
    assert (site.count_rows(), site.count_rows("files WHERE duplicate = 0")) == (70, 2)
    assert "no new logs" in site.load_logs()


def test_two_runs_can_both_find_that_a_file_was_renamed(site):
    site.load_logs()
    storage.copy_file("gs://parts/logs/a.json", "gs://parts/logs/old/a.json")
    storage.remove("gs://parts/logs/a.json")
    for job in [site.create_job().run_successfully(VALIDATOR) for _ in range(2)]:
        job.run_successfully(LOADER)
    assert site.run_query("SELECT file, kept FROM files") == [{"file": "old/a.json", "kept": 40}]


def test_a_slow_run_does_not_undo_a_correction(site):
    slow_job = site.create_job().run_successfully(VALIDATOR)
    site.write_log("a.json", make_events(35))
    site.create_job().run_successfully(LOADER)
    assert "another version of a.json" in slow_job.run(LOADER).err
    assert site.count_rows() == 35


def test_events_read_before_an_erasure_are_not_loaded(site):
    def run_step(name, **artifacts):
        flags = [argument for flag, uri in artifacts.items() for argument in (f"--{flag}", uri)]
        return site.run_command("step", name, *flags, "--config", "partrec.toml")

    # Standalone steps, so that there is no run record for `forget` to act on.
    run_step("example_gen", staged="staged")
    run_step("deidentify", staged="staged", events="events")
    run_step("statistics_gen", events="events", statistics="statistics")
    site.check_output("forget", "--user", "u00003")
    result = run_step(
        LOADER, events="events", statistics="statistics", anomalies="events", snapshot="s"
    )
    assert "`partrec forget` ran" in result.err
    site.load_logs()
    assert site.count_rows() == 35


def test_the_first_schema_to_be_stored_applies_to_both_runs(site):
    slow_job = site.create_job().run_successfully("statistics_gen")
    site.write_log("a.json", make_events(40, device=None))
    fast_job = site.create_job().run_successfully("statistics_gen")
    site.bucket.run_before(
        "upload", lambda: fast_job.run_successfully("schema_gen"), match="data/schema.pbtxt"
    )
    slow_job.run_successfully("schema_gen")
    assert "as before" in slow_job.attempts["schema_gen"][0].out
    uris = [job.artifacts["schema_gen"]["schema"]["uri"] for job in (slow_job, fast_job)]
    assert len({site.bucket.get(f"{uri}/schema.pbtxt") for uri in (*uris, "gs://parts/data")}) == 1


def test_a_schema_that_is_relaxed_during_a_run_releases_the_file_in_the_next(site):
    site.load_logs()
    site.write_log("b.json", make_events(200, "2023-05-16", device=None))
    job = site.create_job().run_successfully("schema_gen")
    site.bucket.put(site.settings.paths.schema, b"")
    job.run_successfully(LOADER)
    assert site.count_rows() == 40
    site.load_logs()
    assert site.count_rows() == 240


def test_a_version_number_that_was_deleted_cannot_be_used_again(bucket):
    warehouse = Warehouse(f"{bucket.uri}/warehouse")

    def publish_catalogue(manifest):
        path = create_unique_path("catalogue", manifest.version + 1)
        storage.write_bytes(warehouse.get_uri(path), b"parts")
        manifest.catalogue = StoredCatalogue(path, "")
        warehouse.publish_manifest(manifest)

    publish_catalogue(WarehouseManifest())
    for _ in range(2):
        warehouse.publish_manifest(warehouse.read_manifest())
    with pytest.raises(ConcurrentWriteError):
        publish_catalogue(WarehouseManifest())
    assert storage.exists(warehouse.get_uri(warehouse.read_manifest().catalogue.path))
