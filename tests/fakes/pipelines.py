"""A fake of Vertex Pipelines and its schedules, on the `google` fixture. It runs no steps."""

import itertools
import re
import zoneinfo
from datetime import UTC, datetime
from typing import NamedTuple

from google.cloud import aiplatform_v1 as v1
from google.cloud import aiplatform_v1beta1 as v1beta1
from google.protobuf import empty_pb2, json_format
from grpc import StatusCode
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec

from tests.fakes.rpc import RpcError, create_done_operation, get_resource, require_argument

PARENT = "projects/parts/locations/europe-west1"
_CANONICAL_PARENT = PARENT.replace("parts", "4711")  # responses use the project number
_GRPC_CODES = {429: StatusCode.RESOURCE_EXHAUSTED, 503: StatusCode.UNAVAILABLE}
_GRPC_CODES |= {403: StatusCode.PERMISSION_DENIED}
_METHODS = {
    "list runs": "ListPipelineJobs",
    "get run": "GetPipelineJob",
    "create run": "CreatePipelineJob",
    "list schedules": "ListSchedules",
    "create schedule": "CreateSchedule",
    "pause schedule": "PauseSchedule",
    "resume schedule": "ResumeSchedule",
    "delete schedule": "DeleteSchedule",
}
_TERMINAL_STATES = {"succeeded": "SUCCEEDED", "failed": "FAILED", "cancelled": "CANCELLED"}
_CRON_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))


class ReceivedJob(NamedTuple):
    """The job that a run or a schedule would execute."""

    spec: dict
    parameters: dict
    root: str
    service_account: str


def is_valid_spec(spec):
    try:
        parsed = json_format.ParseDict(spec, PipelineSpec())
    except json_format.ParseError:
        return False
    has_valid_name = re.fullmatch(r"[a-z0-9][a-z0-9-]{0,127}", parsed.pipeline_info.name)
    return bool(has_valid_name) and parsed.schema_version == "2.1.0"


def is_valid_cron(fields):
    """Check the field count and the range of each number; other syntax is not validated."""
    return len(fields) == 5 and all(
        low <= int(number) <= high
        for field, (low, high) in zip(fields, _CRON_RANGES, strict=True)
        for number in re.findall(r"(?<![/\d])\d+", field)
    )


class FakeVertexPipelines:
    def __init__(self, google):
        self.jobs = {}  # by id, oldest first
        self.stored_schedules = {}  # by name
        self.page_size = 100
        self.empty_pages = False  # whether an empty page precedes each page of a listing
        self.unlisted_ids = set()  # jobs that listings omit, as with eventual consistency
        self._google = google
        self._id_counter = itertools.count(1)
        jobs = "google.cloud.aiplatform.v1.PipelineService"
        schedules = "google.cloud.aiplatform.v1beta1.ScheduleService"
        for service, api, method, handler in (
            (jobs, v1, "CreatePipelineJob", self._create_job),
            (jobs, v1, "GetPipelineJob", self._get_job),
            (jobs, v1, "ListPipelineJobs", self._list_jobs),
            (schedules, v1beta1, "CreateSchedule", self._create_schedule),
            (schedules, v1beta1, "ListSchedules", self._list_schedules),
            (schedules, v1beta1, "PauseSchedule", self._pause_schedule),
            (schedules, v1beta1, "ResumeSchedule", self._resume_schedule),
            (schedules, v1beta1, "DeleteSchedule", self._delete_schedule),
        ):
            google.add_handler(service, method, getattr(api, f"{method}Request"), handler)

    @property
    def runs(self):
        return [_parse_job(job) for job in self.jobs.values()]

    @property
    def schedules(self):
        requests = (each.create_pipeline_job_request for each in self.stored_schedules.values())
        return [_parse_job(request.pipeline_job) for request in requests]

    def inject_failures(self, action, *statuses, **options):
        """Take HTTP `statuses`, and the options of `FakeGrpcServer.inject_failures`."""
        self._google.inject_failures(
            _METHODS[action], *(_GRPC_CODES[status] for status in statuses), **options
        )

    def finish_runs(self, state="succeeded", error=""):
        for job in self.jobs.values():
            job.state = f"PIPELINE_STATE_{_TERMINAL_STATES[state]}"
            job.error = {"message": error}

    def fire_schedules(self):
        """Start a run for each active schedule, even if other runs are in progress."""
        for schedule in self.stored_schedules.values():
            if schedule.state.name == "ACTIVE":
                request = schedule.create_pipeline_job_request
                serialized = v1beta1.CreatePipelineJobRequest.serialize(request)
                self._create_job(v1.CreatePipelineJobRequest.deserialize(serialized))

    def _create_job(self, request):
        _check_job(request)
        job_id = request.pipeline_job_id or f"scheduled-{next(self._id_counter)}"
        require_argument(
            re.fullmatch(r"[a-z][a-z0-9-]{0,126}", job_id), "The job's id is not valid."
        )
        if job_id in self.jobs:
            raise RpcError(StatusCode.ALREADY_EXISTS, f"{job_id} exists.")
        self.jobs[job_id] = job = request.pipeline_job
        job.name = f"{_CANONICAL_PARENT}/pipelineJobs/{job_id}"
        job.state, job.create_time = "PIPELINE_STATE_PENDING", datetime.now(UTC)
        return job

    def _get_job(self, request):
        return get_resource(self.jobs, request.name.removeprefix(f"{PARENT}/pipelineJobs/"))

    def _list_jobs(self, request):
        _check_parent(request)
        filter_match = re.fullmatch(r'pipeline_name="(.*)" AND create_time>"(.*Z)"', request.filter)
        require_argument(filter_match, "The fake does not support this filter.")
        matches = []
        for job_id, job in reversed(self.jobs.items()):
            if (
                job.pipeline_spec["pipelineInfo"]["name"] == filter_match[1]
                and job.create_time > datetime.fromisoformat(filter_match[2])
                and job_id not in self.unlisted_ids
            ):
                matches.append(v1.PipelineJob())
                request.read_mask.MergeMessage(*map(v1.PipelineJob.pb, (job, matches[-1])))
        page, token = self._paginate(matches, request.page_token)
        return v1.ListPipelineJobsResponse(pipeline_jobs=page, next_page_token=token)

    def _create_schedule(self, request):
        schedule = request.schedule
        _check_parent(request)
        _check_job(schedule.create_pipeline_job_request)
        require_argument(0 < len(schedule.display_name) <= 128, "The display name is not valid.")
        require_argument(
            schedule.max_concurrent_run_count > 0, "max_concurrent_run_count is required."
        )
        zone, cron = re.fullmatch(r"(?:(?:CRON_)?TZ=(\S+) )?(.*)", schedule.cron).groups("UTC")
        require_argument(
            zone == "UTC" or zone in zoneinfo.available_timezones(), "Unknown time zone."
        )
        require_argument(is_valid_cron(cron.split()), "The cron expression is not valid.")
        schedule.name, schedule.state = (
            f"{_CANONICAL_PARENT}/schedules/{next(self._id_counter)}",
            "ACTIVE",
        )
        self.stored_schedules[schedule.name] = schedule
        return schedule

    def _list_schedules(self, request):
        _check_parent(request)
        page, token = self._paginate(
            list(reversed(self.stored_schedules.values())), request.page_token
        )
        return v1beta1.ListSchedulesResponse(schedules=page, next_page_token=token)

    def _pause_schedule(self, request):
        return self._change_state(request.name, "ACTIVE", "PAUSED")

    def _resume_schedule(self, request):
        return self._change_state(request.name, "PAUSED", "ACTIVE")

    def _change_state(self, name, old_state, new_state):
        schedule = get_resource(self.stored_schedules, name)
        if schedule.state.name != old_state:
            raise RpcError(StatusCode.FAILED_PRECONDITION, f"The schedule is not {old_state}.")
        schedule.state = new_state
        return empty_pb2.Empty()

    def _delete_schedule(self, request):
        del self.stored_schedules[get_resource(self.stored_schedules, request.name).name]
        return create_done_operation(empty_pb2.Empty())

    def _paginate(self, items, token):
        start, end = int(token or 0), int(token or 0) + self.page_size
        if self.empty_pages and not token.startswith("+"):
            return [], f"+{start}"
        return items[start:end], str(end) if end < len(items) else ""


def _parse_job(job):
    fields = json_format.MessageToDict(type(job).pb(job))
    config = fields["runtimeConfig"]
    return ReceivedJob(
        fields["pipelineSpec"],
        config.get("parameterValues", {}),
        config.get("gcsOutputDirectory", ""),
        job.service_account,
    )


def _check_job(request):
    _check_parent(request)
    job = _parse_job(request.pipeline_job)
    require_argument(is_valid_spec(job.spec), "The pipeline spec is not valid.")
    require_argument(job.root.startswith("gs://"), "gcs_output_directory must be in Cloud Storage.")
    require_argument(len(request.pipeline_job.display_name) <= 128, "The display name is too long.")
    declared = job.spec["root"].get("inputDefinitions", {}).get("parameters", {})
    require_argument(job.parameters.keys() <= declared.keys(), "A parameter is not declared.")


def _check_parent(request):
    require_argument(request.parent == PARENT, f"The parent is not {PARENT}.")
