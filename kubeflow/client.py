"""The client interface that Vertex Pipelines and Kubeflow Pipelines both implement."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeVar

import msgspec

from ..core.digest import compute_digest
from ..core.gcp.clients import create_retry_policy, translate_api_errors

T = TypeVar("T")

REQUEST_TIMEOUT_SECONDS = 30.0
RETRY_TIMEOUT_SECONDS = 120.0
# Older runs are ignored: if the service still reports one as running, that state is stale.
_MAX_RUN_AGE = timedelta(days=14)

RunState = Literal["running", "succeeded", "failed", "cancelled"]


class PipelineJob(msgspec.Struct, frozen=True):
    """A compiled pipeline `spec`, the URI prefix `root` of its artifacts, and its identity.

    The field names are stored in trigger.json.
    """

    spec: dict[str, Any]
    root: str
    service_account: str

    @property
    def name(self) -> str:
        return self.spec["pipelineInfo"]["name"]

    @property
    def declared_parameters(self) -> dict[str, dict[str, Any]]:
        return self.spec["root"].get("inputDefinitions", {}).get("parameters", {})

    @property
    def parameters(self) -> dict[str, Any]:
        """The default values. They are sent with a run so that its page shows them."""
        return {
            name: parameter["defaultValue"]
            for name, parameter in self.declared_parameters.items()
            if "defaultValue" in parameter
        }

    def compute_fingerprint(self, *extra_values: str) -> str:
        # The iteration order of a protobuf map differs between processes.
        spec = json.dumps(self.spec, sort_keys=True)
        return compute_digest(spec, self.root, self.service_account, *extra_values)[:8]


class PipelineRun(msgspec.Struct, frozen=True):
    id: str  # assigned by the service
    name: str  # assigned by partrec, unless a schedule started the run
    state: RunState
    created: datetime
    url: str
    error: str = ""


class Schedule(msgspec.Struct, frozen=True):
    id: str
    display_name: str
    cron: str
    paused: bool
    pipeline_root: str


class PipelineClient(ABC):
    """Methods do not retry, and raise google.api_core's exceptions.

    Create requests are not idempotent: one whose response was lost may have taken effect.
    """

    @abstractmethod
    def list_runs(self, pipeline_name: str, since: datetime) -> list[PipelineRun]:
        """List the runs created after `since`, including scheduled ones."""

    @abstractmethod
    def refresh_run(self, run: PipelineRun) -> PipelineRun:
        """Fetch the current state of `run`."""

    @abstractmethod
    def start_run(self, job: PipelineJob, run_name: str) -> PipelineRun:
        """Start a run without overriding the caching option of any step."""

    @abstractmethod
    def list_schedules(self) -> list[Schedule]:
        """List all schedules, including those that partrec did not create."""

    @abstractmethod
    def create_schedule(
        self, job: PipelineJob, display_name: str, cron: str, timezone: str
    ) -> Schedule:
        """Create a schedule that does not backfill missed runs. `cron` has five fields."""

    @abstractmethod
    def set_paused(self, schedule: Schedule, paused: bool) -> None:
        """Pause or resume `schedule`. Idempotent."""

    @abstractmethod
    def delete_schedule(self, schedule: Schedule) -> None:
        """Delete `schedule`. Idempotent."""

    def list_recent_runs(self, pipeline_name: str) -> list[PipelineRun]:
        return self.list_runs(pipeline_name, datetime.now(UTC) - _MAX_RUN_AGE)

    def check_access(self) -> None:
        """Raise unless the service is reachable and the caller is allowed to list runs."""
        with translate_api_errors("list pipeline runs"):
            self.list_recent_runs("partrec")


def retry_action(action: str, attempt: Callable[[], T]) -> T:
    """Call `attempt`, retrying on transient errors. `action` describes it in the error message.

    `attempt` must be idempotent, so it has to check for a resource before creating it.
    """
    with translate_api_errors(action):
        return create_retry_policy(RETRY_TIMEOUT_SECONDS)(attempt)()
