"""Runs Transform's tasks as a Beam job, or in threads where a job would cost more than it saves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..transform.totals import PARTITION_EVENTS, ThreadRunner
from .beam.job import map_tasks
from .beam.settings import BeamSettings


@dataclass(frozen=True)
class BeamTaskRunner:
    settings: BeamSettings
    temp_uri: str

    @property
    def prefers_workers(self) -> bool:
        """A running cluster starts a job at once, while Dataflow takes minutes."""
        return not (self.settings.uses_direct_runner or self.settings.uses_dataflow)

    def run_tasks(
        self, function: Callable[[Any], Any], tasks: Sequence[Any], event_count: int
    ) -> list[Any]:
        if event_count <= PARTITION_EVENTS and not self.prefers_workers:
            return ThreadRunner().run_tasks(function, tasks, event_count)
        weighted_tasks = [(task, event_count // len(tasks)) for task in tasks]
        return map_tasks(function, weighted_tasks, self.temp_uri, self.settings)
