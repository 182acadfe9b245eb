"""The Cloud Function's handler: starts a run on Vertex after a day's logs have been uploaded.

Events can be late, duplicated or out of order, and the number of uploading servers is unknown. So
the handler is stateless: on each event it decides from the bucket listing and the list of runs.
It debounces by rejecting an event, which is then redelivered later.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from google.api_core.exceptions import GoogleAPIError

from ...core.gcp.clients import CloudError, GcpSettings, import_optional
from ...core.log_names import is_log_name
from ..client import REQUEST_TIMEOUT_SECONDS, PipelineJob, retry_action
from ..vertex_client import VertexClient

MARKER_PREFIX = ".done"  # hidden, so the pipeline does not read it as a log
# Continuous uploads must not delay the run until the events expire, after 24 hours.
MAX_DELAY = timedelta(hours=6)


class RetryLaterError(Exception):
    """The event must be redelivered later."""


class Trigger(msgspec.Struct, frozen=True):
    """The function's configuration. The field names are stored in trigger.json."""

    job: PipelineJob
    gcp: GcpSettings
    logs: str
    quiet_minutes: int

    def handle_upload(self, upload: dict[str, Any]) -> str:
        """Handle a finalized object, and return a log message.

        An object's name may contain personal data, so no message includes it.
        """
        if not self._is_watched(upload["bucket"], upload["name"]):
            return "The file is not a log."
        upload_time = datetime.fromisoformat(upload["updated"])
        vertex = VertexClient(self.gcp)
        runs = retry_action("list the runs", lambda: vertex.list_recent_runs(self.job.name))
        # Failed runs count too: the same logs would fail again, and the next upload starts a run.
        if later_runs := [run for run in runs if run.created > upload_time]:
            return f"Run {later_runs[0].name} started after the file was uploaded."
        if active_runs := [run for run in runs if run.state == "running"]:
            raise RetryLaterError(f"Run {active_runs[0].name} is still in progress.")

        last_upload_time, is_marker = max(self._list_uploads(), default=(upload_time, False))
        last_upload_time, now = max(last_upload_time, upload_time), datetime.now(UTC)
        is_quiet = now - last_upload_time >= timedelta(minutes=self.quiet_minutes)
        if not (is_quiet or is_marker or now - upload_time >= MAX_DELAY):
            raise RetryLaterError(
                f"The last upload was less than {self.quiet_minutes} minutes ago."
            )
        # Concurrent invocations compute the same name, so together they start one run.
        name = f"{self.job.name}-logs-{last_upload_time:%Y%m%d-%H%M%S-%f}"
        run = retry_action("start a run", lambda: vertex.start_run(self.job, name))
        return f"Started {run.url}"

    @property
    def _logs_location(self) -> tuple[str, str]:
        bucket, _, path = self.logs.removeprefix("gs://").partition("/")
        return bucket, path.rstrip("/")

    def _is_watched(self, bucket: str, name: str) -> bool:
        """Return whether the object is a marker or a file that ExampleGen would read."""
        logs_bucket, path = self._logs_location
        is_under_path = not path or name == path or name.startswith(f"{path}/")
        if bucket != logs_bucket or not is_under_path:
            return False
        if name == path:  # `logs` names one file
            return True
        # A marker is valid in any directory in which a log is.
        directory, _, file_name = name.removeprefix(path).rpartition("/")
        if file_name.startswith(MARKER_PREFIX):
            file_name = file_name.removeprefix(".")
        return is_log_name(f"{directory}/{file_name}".lstrip("/"))

    def _list_uploads(self) -> list[tuple[datetime, bool]]:
        """Return (upload time, is_marker) for each watched object."""
        bucket, path = self._logs_location
        client = import_optional("google.cloud.storage").Client(self.gcp.project)
        fields = "items(name,updated),nextPageToken"
        try:
            return [
                (blob.updated, blob.name.rpartition("/")[2].startswith(MARKER_PREFIX))
                for blob in client.list_blobs(
                    bucket, prefix=path, fields=fields, timeout=REQUEST_TIMEOUT_SECONDS, retry=None
                )
                if self._is_watched(bucket, blob.name)
            ]
        except (GoogleAPIError, OSError) as error:
            # The error's message contains the page token, which encodes an object's name.
            raise CloudError(
                f"Could not list {self.logs} ({type(error).__name__}); "
                "the function's service account needs storage.objects.list there."
            ) from None
