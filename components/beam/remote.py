"""Passes a job to workers on other machines, through a file in restricted storage.

A task may name a log, and a log's name may be personal data. So the job graph, which a scheduler
logs and shows, holds only the file's URI and the partitions' indices.
"""

import pickle
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import version

import cloudpickle

from ...core import storage, uris
from ...core.errors import PartrecError, SettingsError, describe_failure
from .partitions import Partition

# Read on import, because a worker keeps running its old code after an upgrade.
PARTREC_VERSION = version("partrec")
WORKER_ERROR_PREFIX = "On worker "


@dataclass(frozen=True)
class StagedJob:
    driver_version: str
    partitions_file: str
    marker_file: str  # in the results directory
    logs_uri: str  # empty if the workers' access to it is not checked


@contextmanager
def stage_job(
    partitions: list[Partition], temp_uri: str, logs_uri: str = ""
) -> Iterator[StagedJob]:
    """Write the job under `temp_uri`. Deleting that on exit stops any attempt that still runs."""
    job = StagedJob(
        PARTREC_VERSION,
        uris.join(temp_uri, "partitions"),
        uris.join(partitions[0].results_uri, "marker"),
        logs_uri if logs_uri and has_content(logs_uri) else "",
    )
    try:
        storage.write_bytes(job.marker_file, b"")
        storage.write_bytes(job.partitions_file, cloudpickle.dumps(partitions))
        yield job
    finally:
        storage.remove(temp_uri)


def run_staged_partition(index: int, job: StagedJob) -> None:
    """The function that a worker runs. Its errors are logged, so they are redacted."""
    try:
        require_version(job.driver_version)
        _require_active_job(job)
        partition = _load_partitions(job)[index]
        # A runner also repeats the finished tasks of a worker that it has lost.
        if not storage.exists(partition.results_file):
            partition.run(partial(_require_active_job, job))
        return
    except Exception as error:
        redacted_error = redact_error(error)
    raise redacted_error  # outside the handler, so that the original is not its __context__


def redact_error(error: Exception) -> PartrecError:
    """Keep the traceback, but no text that may quote a log or its name."""
    if isinstance(error, PartrecError):
        redacted_error = error
    elif isinstance(error, OSError):
        cause = error.strerror or type(error).__name__
        redacted_error = PartrecError(
            f"A file could not be read or written ({cause}); check its access to storage."
        )
    else:
        redacted_error = PartrecError(describe_failure(error))
    redacted_error.args = (f"{WORKER_ERROR_PREFIX}{socket.gethostname()}: {redacted_error}",)
    redacted_error.__cause__ = redacted_error.__context__ = None
    return redacted_error.with_traceback(error.__traceback__)


def require_version(driver_version: str) -> None:
    if driver_version != PARTREC_VERSION:
        raise SettingsError(
            f"It runs partrec {PARTREC_VERSION}; install {driver_version} and restart it."
        )


def has_content(uri: str) -> bool:
    """False for an empty directory too, such as a mount point with nothing mounted."""
    return storage.is_file(uri) or bool(storage.list_directory(uri))


def require_content(uri: str, setting: str) -> None:
    if not has_content(uri):
        raise SettingsError(
            f"It does not see the driver's files in {setting}; give every worker access to that "
            "storage, under the same path."
        )


def _require_active_job(job: StagedJob) -> None:
    """A worker without the shared storage would otherwise write raw events to its own disk."""
    require_content(job.partitions_file, "paths.restricted")
    require_content(job.marker_file, "paths.data")


@lru_cache(maxsize=1)
def _load_partitions(job: StagedJob) -> list[Partition]:
    if job.logs_uri:  # otherwise each log would be quarantined as unreadable
        require_content(job.logs_uri, "paths.logs")
    return pickle.loads(storage.read_bytes(job.partitions_file))
