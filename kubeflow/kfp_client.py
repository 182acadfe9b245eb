"""The client for a Kubeflow Pipelines 2 host.

It uses the generated APIs of `kfp.Client`, whose high-level methods print and have no timeout.
"""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import Any

import kfp
import kfp_server_api as models
import urllib3.exceptions as transport
from google.api_core import exceptions as errors

from ..core.errors import SettingsError
from ..core.gcp.clients import CloudError
from . import client
from .client import PipelineClient, PipelineJob, PipelineRun, RunState, Schedule

_TOKEN_PATH_VARIABLE = kfp.client.KF_PIPELINES_SA_TOKEN_ENV
_AUTHENTICATION_HINT = (
    f"check orchestrator.namespace, and set {_TOKEN_PATH_VARIABLE} to a file with a valid token"
)
_PAGE_SIZE = 50
_TERMINAL_STATES: dict[str, RunState] = {
    "SUCCEEDED": "succeeded",
    "SKIPPED": "succeeded",
    "FAILED": "failed",
    "CANCELING": "cancelled",
    "CANCELED": "cancelled",
}


class KfpClient(PipelineClient):
    """Groups each pipeline's runs in an experiment that has the pipeline's name."""

    def __init__(self, url: str, namespace: str) -> None:
        self._url, self._namespace = url.rstrip("/"), namespace or None
        token = (
            os.environ.get(_TOKEN_PATH_VARIABLE)
            and kfp.client.ServiceAccountTokenVolumeCredentials()
        )
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            # This namespace is never sent. Without one, the constructor blocks on a request.
            self._client = kfp.Client(self._url, namespace="unused", credentials=token)

    def list_runs(self, pipeline_name: str, since: datetime) -> list[PipelineRun]:
        if not (experiment_id := self._find_experiment(pipeline_name)):
            return []
        query = {"experiment_id": experiment_id, "sort_by": "created_at desc"}
        resources = self._list_resources(self._client.runs.list_runs, "runs", **query)
        # A run that the host cannot deserialize is listed with only its id and an error.
        runs = (self._parse_run(run) for run in resources if "created_at" in run)
        return list(takewhile(lambda run: run.created > since, runs))

    def refresh_run(self, run: PipelineRun) -> PipelineRun:
        return self._parse_run(self._call_api(self._client.runs.get_run, run.id))

    def start_run(self, job: PipelineJob, run_name: str) -> PipelineRun:
        body = models.V2beta1Run(display_name=run_name, **self._build_job_fields(job))
        return self._parse_run(self._call_api(self._client.runs.create_run, body))

    def list_schedules(self) -> list[Schedule]:
        recurring_runs = self._list_resources(
            self._client.recurring_runs.list_recurring_runs, "recurringRuns"
        )
        return [_parse_schedule(recurring_run) for recurring_run in recurring_runs]

    def create_schedule(
        self, job: PipelineJob, display_name: str, cron: str, timezone: str
    ) -> Schedule:
        if timezone != "UTC":
            raise SettingsError(
                f"Kubeflow does not support --timezone {timezone}; write --cron in UTC."
            )
        body = models.V2beta1RecurringRun(
            display_name=display_name,
            # Kubeflow's first field is seconds. It accepts five fields, but misinterprets them.
            trigger=models.V2beta1Trigger(models.V2beta1CronSchedule(cron=f"0 {cron}")),
            mode=models.RecurringRunMode.ENABLE,
            max_concurrency=1,
            no_catchup=True,
            **self._build_job_fields(job),
        )
        return _parse_schedule(
            self._call_api(self._client.recurring_runs.create_recurring_run, body)
        )

    def set_paused(self, schedule: Schedule, paused: bool) -> None:
        # Sent regardless of `schedule.paused`, because the listed status can be stale.
        api = self._client.recurring_runs
        self._call_api(
            api.disable_recurring_run if paused else api.enable_recurring_run, schedule.id
        )

    def delete_schedule(self, schedule: Schedule) -> None:
        with suppress(errors.NotFound):
            self._call_api(self._client.recurring_runs.delete_recurring_run, schedule.id)

    def _build_job_fields(self, job: PipelineJob) -> dict[str, Any]:
        """Build the fields that a run and a recurring run have in common."""
        return {
            "experiment_id": self._find_experiment(job.name) or self._create_experiment(job.name),
            "pipeline_spec": job.spec,
            "runtime_config": models.V2beta1RuntimeConfig(job.parameters, job.root),
            "service_account": job.service_account or None,
        }

    def _find_experiment(self, name: str) -> str | None:
        predicate = {"key": "display_name", "operation": "EQUALS", "stringValue": name}
        query = json.dumps({"predicates": [predicate]})
        experiments = self._list_resources(
            self._client.experiments.list_experiments, "experiments", filter=query
        )
        return next((experiment["experiment_id"] for experiment in experiments), None)

    def _create_experiment(self, name: str) -> str:
        body = models.V2beta1Experiment(display_name=name, namespace=self._namespace)
        return self._call_api(self._client.experiments.create_experiment, body)["experiment_id"]

    def _list_resources(self, method: Any, field: str, **query: str) -> Iterator[dict[str, Any]]:
        list_options = {"namespace": self._namespace, "page_size": _PAGE_SIZE}
        token = None
        while True:
            try:
                page = self._call_api(method, page_token=token, **list_options, **query)
            except errors.NotFound:
                raise CloudError(
                    f"There is no Kubeflow Pipelines 2 at {self._url}; correct orchestrator.host, "
                    "which ends in /pipeline on a full Kubeflow."
                ) from None
            yield from page.get(field, [])
            if not (token := page.get("next_page_token")):
                return

    def _call_api(self, method: Any, *arguments: Any, **query: Any) -> dict[str, Any]:
        timeouts = (client.REQUEST_TIMEOUT_SECONDS, client.REQUEST_TIMEOUT_SECONDS)
        try:
            # Parsed here, because the SDK would treat a sign-in page as an empty response.
            response = method(
                *arguments, **query, _request_timeout=timeouts, _preload_content=False
            )
            return json.loads(response.data)
        except json.JSONDecodeError:
            raise CloudError(
                f"{self._url} returned a web page instead of JSON; {_AUTHENTICATION_HINT}."
            ) from None
        except models.ApiException as error:
            raise self._translate_error(error) from None
        except transport.HTTPError as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, transport.NewConnectionError | transport.SSLError):
                reason = str(cause).rpartition(">: ")[2]
                raise CloudError(
                    f"Could not reach {self._url} ({reason}); check orchestrator.host."
                ) from None
            raise errors.ServiceUnavailable(f"{self._url} did not respond") from None

    def _translate_error(self, error: Any) -> Exception:
        if error.status in (401, 403):
            return CloudError(
                f"{self._url} denied access ({error.status}); {_AUTHENTICATION_HINT}."
            )
        message = error.reason
        with suppress(ValueError, KeyError, TypeError):  # a proxy's error page is not JSON
            message = json.loads(error.body)["message"]
        # An ingress returns 502 while the server restarts, so treat it as retryable.
        return errors.from_http_status(503 if error.status == 502 else error.status, message)

    def _parse_run(self, run: dict[str, Any]) -> PipelineRun:
        return PipelineRun(
            id=run["run_id"],
            name=run["display_name"],
            state=_TERMINAL_STATES.get(run.get("state", ""), "running"),
            created=datetime.fromisoformat(run["created_at"]),
            url=f"{self._url}/#/runs/details/{run['run_id']}",
            error=run.get("error", {}).get("message", ""),
        )


def _parse_schedule(schedule: dict[str, Any]) -> Schedule:
    cron = schedule.get("trigger", {}).get("cron_schedule", {}).get("cron", "")
    return Schedule(
        id=schedule["recurring_run_id"],
        display_name=schedule.get("display_name", ""),
        cron=cron.removeprefix("0 "),
        paused=schedule.get("mode", schedule.get("status")) in ("DISABLE", "DISABLED"),
        pipeline_root=schedule.get("runtime_config", {}).get("pipeline_root", ""),
    )
