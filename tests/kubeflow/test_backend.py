"""The compiled spec under the constraints of the open-source Kubeflow Pipelines backend."""

from tests.fakes.orchestrator import launch_in_process
from tests.pipeline.buckets import BucketWorkspace
from tests.workspaces import CommandResult, make_events


def test_failed_step_is_not_retried_and_the_next_run_loads_its_events(bucket, tmp_path):
    def fail_statistics_gen(command, directory):
        if "statistics_gen" in command:
            return CommandResult(137, "", "The pod was evicted.")
        return launch_in_process(command, directory)

    site = BucketWorkspace(tmp_path, bucket)
    site.write_log("a.json", make_events(50))
    job = site.create_job(launch=fail_statistics_gen, backend="kubeflow")
    assert job.run().code == 137
    assert len(job.attempts["statistics_gen"]) == 1

    site.create_job(backend="kubeflow").run_successfully(until="warehouse_loader")
    assert site.count_rows() == 50
