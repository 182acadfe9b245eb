"""The read-write-combine Beam job that the steps share."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

from ...core import storage, uris
from ...core.concurrency import map_in_threads
from ...core.errors import SettingsError
from . import dask_cluster, dataflow, direct
from .partitions import Partition, collect_results
from .settings import BeamSettings

Task = TypeVar("Task")
Batch = TypeVar("Batch")
Result = TypeVar("Result")

# Below this many events, starting worker processes costs more time than it saves.
MIN_EVENTS_FOR_MULTIPROCESSING = 150_000
_MAX_CONCURRENT_READS = 8


@dataclass(frozen=True)
class BeamJob(Generic[Task, Batch, Result]):
    """On a worker, `read` turns a task into Arrow batches and `write` consumes each batch.

    A runner may repeat a task, so `write` must use unique file names or write equal content. Only
    one attempt's results are returned. Tasks exchange data only through storage, between jobs.
    """

    read: Callable[[Task], Iterable[Batch]]
    write: Callable[[Batch], Result]
    combine: Callable[[Iterable[Result]], Result] | None = None

    def run(
        self, tasks: Sequence[tuple[Task, int]], temp_uri: str, settings: BeamSettings
    ) -> list[Result]:
        """`tasks` holds pairs of a task and its estimated event count.

        The results must be small. They return through files under `temp_uri`, in the order of
        `tasks`. With `combine` there is at most one.
        """
        settings.require_supported_runner()
        if not tasks:
            return []
        results_uri = uris.join(temp_uri, f"results-{uuid.uuid4().hex}")
        partitions = [
            Partition(
                {index: tasks[index][0] for index in indices},
                self.read,
                self.write,
                self.combine,
                results_uri,
            )
            for indices in _partition_tasks([event_count for _, event_count in tasks], settings)
        ]
        try:
            if settings.uses_dask:
                dask_cluster.run_partitions(partitions, settings)
            elif settings.uses_dataflow:
                dataflow.run_partitions(partitions, settings, temp_uri.rpartition("/")[2])
            else:
                direct.run_partitions(partitions, settings)
            results = map_in_threads(_load_results, partitions, _MAX_CONCURRENT_READS)
            return [
                value for _, value in collect_results(chain.from_iterable(results), self.combine)
            ]
        finally:
            storage.remove(results_uri)


def map_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[tuple[Task, int]],
    temp_uri: str,
    settings: BeamSettings,
) -> list[Result]:
    """Return `function` of each task, in order. The other parameters are as in `BeamJob.run`."""
    return BeamJob(_wrap_task, function).run(tasks, temp_uri, settings)


def _wrap_task(task: Task) -> list[Task]:
    return [task]


def _partition_tasks(event_counts: list[int], settings: BeamSettings) -> list[list[int]]:
    """Return the task indices of each partition."""
    indices = list(range(len(event_counts)))
    if not direct.uses_process_pool(settings):  # the runner balances the load
        return [[index] for index in indices]
    if sum(event_counts) < MIN_EVENTS_FOR_MULTIPROCESSING:
        return [indices]
    partitions: list[list[int]] = [[] for _ in range(min(settings.workers, len(indices)))]
    loads = [0] * len(partitions)
    for index in sorted(indices, key=lambda index: -event_counts[index]):
        min_load_index = loads.index(min(loads))
        partitions[min_load_index].append(index)
        loads[min_load_index] += max(event_counts[index], 1)
    return partitions


def _load_results(partition: Partition) -> list[tuple[int, Any]]:
    try:
        return partition.load_results()
    except FileNotFoundError:  # as after --dry_run; the logs must not be recorded as empty
        raise SettingsError(
            "The Beam job left no results; check that beam.options let it run and that its "
            "workers can write to paths.data."
        ) from None
