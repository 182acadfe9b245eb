"""Submits a pipeline run and waits for it to finish."""

import secrets
import time
from datetime import UTC, datetime
from functools import partial

from ..core.gcp.clients import CloudError
from .client import PipelineClient, PipelineJob, PipelineRun, retry_action

POLL_SECONDS = 20.0


def submit_run(client: PipelineClient, job: PipelineJob) -> tuple[PipelineRun, bool]:
    """Start a run unless one is in progress. Return the run and whether this call started it."""
    fingerprint = job.compute_fingerprint()
    run_name = f"{job.name}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}-{fingerprint}"

    def find_or_start_run() -> PipelineRun:
        runs = client.list_recent_runs(job.name)
        # `run_name` exists if the response to a previous attempt was lost.
        existing = [run for run in runs if run.name == run_name]
        existing = existing or [run for run in runs if run.state == "running"]
        return existing[0] if existing else client.start_run(job, run_name)

    run = retry_action("start a run", find_or_start_run)
    if not run.name.endswith(fingerprint):
        raise CloudError(
            f"Another run of {job.name}, scheduled or with other settings, is in progress; "
            f"submit again when it has finished, or cancel it at {run.url}"
        )
    return run, run.name == run_name


def wait_for_run(client: PipelineClient, run: PipelineRun) -> None:
    """Poll until `run` finishes. Raise CloudError unless it succeeded."""
    while run.state == "running":
        time.sleep(POLL_SECONDS)
        action = f"poll run {run.name}, which was not cancelled"
        run = retry_action(action, partial(client.refresh_run, run))
    if run.state != "succeeded":
        outcome = "failed" if run.state == "failed" else "was cancelled"
        cause = f" ({' '.join(run.error.split()).rstrip('.')})" if run.error else ""
        raise CloudError(f"Run {run.name} {outcome}{cause}; its steps' logs are at {run.url}")
