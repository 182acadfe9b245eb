"""Terraform's settings, with BigQuery, DLP, Secret Manager and the endpoint all in use."""

import json

from partrec.kubeflow.jobs import build_pipeline_job
from tests.fakes.dlp import FakeDlp
from tests.fakes.orchestrator import FakeJob
from tests.fakes.secrets import FakeSecretManager
from tests.kubeflow.test_guide import BUCKETS, render_terraform_settings
from tests.serving.vertex.containers import InProcessContainer
from tests.workspaces import encode_json_lines, make_events


def test_pipeline_deploys_a_model_and_erasure_updates_the_endpoint(
    site, google, bucket, bigquery, vertex
):
    logs, restricted, _ = (bucket.add_bucket(f"acme-partrec-{name}") for name in BUCKETS)
    bucket.put(f"{logs}/a.json", encode_json_lines(make_events(400)))
    bucket.buckets["acme-partrec-logs"].denied = {
        "storage.objects.create",
        "storage.objects.delete",
    }
    FakeSecretManager(google).add_version()
    dlp, vertex.start_container = FakeDlp(google), InProcessContainer
    site.write_settings(render_terraform_settings("dlp", "DirectRunner"))

    def get_source():
        return json.loads(site.check_output("recommend", "--json", "--user", "u00003"))["source"]

    job = build_pipeline_job(site.settings)
    FakeJob(job.spec, job.root).run_successfully()
    assert "u00003" in dlp.hashed_values and bigquery.loaded_partitions
    assert (site.count_rows(), get_source()) == (400, "model")
    assert not bucket.read_objects(restricted)

    site.check_output("forget", "--user", "u00003")
    assert (site.count_rows(), get_source()) == (395, "popular")
    site.check_output("endpoint")
