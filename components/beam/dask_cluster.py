"""Beam's Dask runner: job submission, timeouts and error translation."""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...core.errors import PartrecError, SettingsError
from ...core.pseudonyms import Key
from ...core.settings import Paths
from . import remote
from .partitions import Partition
from .settings import BeamSettings

# The runner puts several elements of a longer Create into one Dask task.
_MAX_ELEMENTS_PER_CREATE = 100
_POLL_SECONDS = 1


class ClusterError(PartrecError):
    """The Dask cluster is unreachable or cannot run the job."""


def run_partitions(partitions: list[Partition], settings: BeamSettings) -> None:
    """Run each partition as one Dask task.

    The runner keeps every transform's output in the cluster's memory and gathers it on one worker.
    So reading and writing are a single transform, which returns nothing.
    """
    if not (temp_location := settings.get_option("temp_location")):
        raise SettingsError(
            "Dask needs a directory in paths.restricted; add --temp_location=URI to beam.options."
        )
    _check_each_worker(settings)  # a worker exits if it receives a task that it cannot unpickle
    import apache_beam as beam
    from apache_beam.runners.dask.dask_runner import DaskRunner

    # The runner passes every option to distributed.Client, which rejects Beam's own.
    arguments = [
        f"--dask_client_address={settings.runner}",
        f"--dask_connection_timeout={settings.timeout_seconds}",
    ]
    pipeline = beam.Pipeline(DaskRunner(), argv=arguments)
    temp_uri = f"{temp_location}-{uuid.uuid4().hex}"
    with remote.stage_job(partitions, temp_uri, settings.get_option("logs_location")) as job:
        for start in range(0, len(partitions), _MAX_ELEMENTS_PER_CREATE):
            indices = range(len(partitions))[start : start + _MAX_ELEMENTS_PER_CREATE]
            elements = pipeline | f"Tasks{start}" >> beam.Create(indices, reshuffle=False)
            _ = elements | f"Run{start}" >> beam.Map(remote.run_staged_partition, job)
        with _translate_connection_errors(settings):
            result = pipeline.run(test_runner_api=False)
        with result.client:  # closing it cancels the tasks that have not started
            _wait_for_futures(result.client, result.futures, settings)


def check_workers(settings: BeamSettings, paths: Paths) -> int:
    """Check each worker's version and access to `paths` and the key, and return their count."""
    directories = {
        f"paths.{name}": uri
        for name in ("logs", "restricted", "data")
        if remote.has_content(uri := getattr(paths, name))
    }
    check = partial(_require_access, directories, paths.key, Key.load(paths.key).fingerprint)
    if not (worker_count := _check_each_worker(settings, check)):
        raise _create_no_workers_error(settings)
    return worker_count


def _require_access(directories: dict[str, str], key_uri: str, key_fingerprint: str) -> None:
    for setting, uri in directories.items():
        remote.require_content(uri, setting)
    Key.load(key_uri).require_fingerprint(key_fingerprint, "workspace")


def _check_each_worker(settings: BeamSettings, *checks: Callable[[], None]) -> int:
    """Check the partrec version and call `checks` on each worker. Return how many responded."""
    distributed = _import_distributed()
    checks = (partial(remote.require_version, remote.PARTREC_VERSION), *checks)
    timeout = settings.timeout_seconds
    with _translate_connection_errors(settings):
        client = distributed.Client(settings.runner, timeout=timeout)
    with client:
        try:
            responses = client.run(_run_checks, checks, on_error="return", callback_timeout=timeout)
        except OSError:  # one unresponsive worker must not fail a job
            return 0
    errors = [error for error in responses.values() if not isinstance(error, OSError)]
    if error := next(filter(None, errors), None):
        raise _translate_task_error(error)
    return len(errors)


def _run_checks(checks: Iterable[Callable[[], None]]) -> PartrecError | None:
    try:
        for check in checks:
            check()
    except Exception as error:
        return remote.redact_error(error)
    return None


def _import_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise SettingsError(
            'A Dask cluster needs partrec\'s dask extra; run `pip install "partrec[dask]"`.'
        ) from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs what it raises
    return distributed


def _wait_for_futures(client: Any, futures: list[Any], settings: BeamSettings) -> None:
    """Beam's `wait_until_finish` would wait forever for a worker or an unresponsive scheduler."""
    distributed = _import_distributed()
    deadline = time.monotonic() + settings.timeout_seconds
    while futures:
        try:
            done, futures = distributed.wait(futures, _POLL_SECONDS, "FIRST_COMPLETED")
        except TimeoutError:
            done = []
        except CancelledError:
            raise _create_lost_scheduler_error(settings) from None
        for future in done:
            if future.status == "error":
                raise _translate_task_error(future.exception())
        if done or _count_workers(client, settings):
            deadline = time.monotonic() + settings.timeout_seconds
        elif time.monotonic() > deadline:
            raise _create_no_workers_error(settings)


def _count_workers(client: Any, settings: BeamSettings) -> int:
    try:
        return len(client.nthreads(callback_timeout=settings.timeout_seconds))
    except OSError:
        raise _create_lost_scheduler_error(settings) from None


@contextmanager
def _translate_connection_errors(settings: BeamSettings) -> Iterator[None]:
    is_tls = settings.runner.startswith("tls://")
    try:
        yield
    except (OSError, TypeError) as error:
        if isinstance(error, TypeError) and not is_tls:  # Dask's error for missing certificates
            raise
        hint = ", and the certificates in Dask's configuration" if is_tls else ""
        raise ClusterError(
            f"Could not connect to the Dask scheduler at {settings.runner}; check that it is "
            f"running and that beam.runner is its address{hint}."
        ) from None


def _translate_task_error(error: Exception) -> PartrecError:
    if isinstance(error, PartrecError):
        return error
    if isinstance(error, _import_distributed().KilledWorker):
        return ClusterError(
            "A task's Dask workers were killed repeatedly, perhaps for lack of memory; give each "
            "thread 2 GB or more, and run again."
        )
    return ClusterError(
        f"The Dask cluster could not load partrec's code ({type(error).__name__}); install "
        f"partrec[dask] {remote.PARTREC_VERSION} on the scheduler and on every worker."
    )


def _create_no_workers_error(settings: BeamSettings) -> ClusterError:
    return ClusterError(
        "The Dask cluster has no workers that respond; "
        f"start some with `dask worker {settings.runner}`."
    )


def _create_lost_scheduler_error(settings: BeamSettings) -> ClusterError:
    return ClusterError(
        f"The connection to the Dask scheduler at {settings.runner} was lost during a job; "
        "restore the cluster and run again."
    )
