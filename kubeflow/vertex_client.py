"""The client for Vertex Pipelines.

It uses the SDK's generated clients. The SDK's high-level `PipelineJob` would create a missing
bucket and edit its IAM policy, and would only log a failure to do so.
"""

import json
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from google.api_core import exceptions as errors

from ..core.gcp.clients import GcpSettings, import_optional
from ..core.gcp.vertex import create_vertex_client, list_all_pages
from . import client
from .client import PipelineClient, PipelineJob, PipelineRun, RunState, Schedule

_TERMINAL_STATES: dict[str, RunState] = {
    "PIPELINE_STATE_SUCCEEDED": "succeeded",
    "PIPELINE_STATE_FAILED": "failed",
    "PIPELINE_STATE_CANCELLED": "cancelled",
}


class VertexClient(PipelineClient):
    def __init__(self, gcp: GcpSettings) -> None:
        self._gcp, self._parent = gcp, gcp.parent
        self._v1 = import_optional("google.cloud.aiplatform_v1")
        self._v1beta1 = import_optional("google.cloud.aiplatform_v1beta1")  # v1 has no schedules
        self._call_options = {"retry": None, "timeout": client.REQUEST_TIMEOUT_SECONDS}

    @cached_property
    def _job_client(self) -> Any:
        return create_vertex_client("Pipeline", self._gcp)

    @cached_property
    def _schedule_client(self) -> Any:
        return create_vertex_client("Schedule", self._gcp, "v1beta1")

    def list_runs(self, pipeline_name: str, since: datetime) -> list[PipelineRun]:
        jobs = list_all_pages(
            partial(self._job_client.list_pipeline_jobs, **self._call_options),
            "pipeline_jobs",
            parent=self._parent,
            filter=f'pipeline_name="{pipeline_name}" AND create_time>"{since:%Y-%m-%dT%H:%M:%SZ}"',
            read_mask={"paths": ["name", "state", "create_time"]},
        )
        return [self._parse_run(job) for job in jobs]

    def refresh_run(self, run: PipelineRun) -> PipelineRun:
        return self._get_run(run.id)

    def start_run(self, job: PipelineJob, run_name: str) -> PipelineRun:
        """Idempotent, because `run_name` is the job id, which Vertex requires to be unique."""
        with suppress(errors.NotFound):
            return self._get_run(run_name)
        request = self._build_request(self._v1, job, run_name)
        request.pipeline_job_id = run_name
        try:
            return self._parse_run(
                self._job_client.create_pipeline_job(request, **self._call_options)
            )
        except errors.AlreadyExists:
            return self._get_run(run_name)

    def list_schedules(self) -> list[Schedule]:
        list_page = partial(self._schedule_client.list_schedules, **self._call_options)
        return [
            _parse_schedule(schedule)
            for schedule in list_all_pages(list_page, "schedules", parent=self._parent)
        ]

    def create_schedule(
        self, job: PipelineJob, display_name: str, cron: str, timezone: str
    ) -> Schedule:
        schedule = self._v1beta1.Schedule(
            display_name=display_name,
            cron=f"TZ={timezone} {cron}",
            max_concurrent_run_count=1,  # required, but limits only concurrent starts
            create_pipeline_job_request=self._build_request(self._v1beta1, job, job.name),
        )
        create = self._schedule_client.create_schedule
        return _parse_schedule(create(parent=self._parent, schedule=schedule, **self._call_options))

    def set_paused(self, schedule: Schedule, paused: bool) -> None:
        if schedule.paused != paused:
            method = (
                self._schedule_client.pause_schedule
                if paused
                else self._schedule_client.resume_schedule
            )
            method(name=schedule.id, **self._call_options)

    def delete_schedule(self, schedule: Schedule) -> None:
        with suppress(errors.NotFound):
            operation = self._schedule_client.delete_schedule(
                name=schedule.id, **self._call_options
            )
            try:
                operation.result(timeout=client.REQUEST_TIMEOUT_SECONDS)
            except TimeoutError:
                raise errors.DeadlineExceeded("The deletion is still in progress") from None

    def _build_request(self, api: Any, job: PipelineJob, display_name: str) -> Any:
        fields = {
            "displayName": display_name,
            "pipelineSpec": job.spec,
            "runtimeConfig": {"gcsOutputDirectory": job.root, "parameterValues": job.parameters},
            "serviceAccount": job.service_account,
        }
        request = {"parent": self._parent, "pipelineJob": fields}
        return api.CreatePipelineJobRequest.from_json(json.dumps(request))

    def _get_run(self, job_id: str) -> PipelineRun:
        name = f"{self._parent}/pipelineJobs/{job_id}"
        return self._parse_run(self._job_client.get_pipeline_job(name=name, **self._call_options))

    def _parse_run(self, job: Any) -> PipelineRun:
        job_id = job.name.rpartition("/")[2]
        return PipelineRun(
            id=job_id,
            name=job_id,
            state=_TERMINAL_STATES.get(job.state.name, "running"),
            created=job.create_time,
            url=f"https://console.cloud.google.com/vertex-ai/locations/{self._gcp.region}"
            f"/pipelines/runs/{job_id}?project={self._gcp.project}",
            error=job.error.message,
        )


def _parse_schedule(schedule: Any) -> Schedule:
    return Schedule(
        id=schedule.name,
        display_name=schedule.display_name,
        cron=schedule.cron,
        paused=schedule.state.name == "PAUSED",
        pipeline_root=schedule.create_pipeline_job_request.pipeline_job.runtime_config.gcs_output_directory,
    )
