"""A job's unit of work under every runner, and the file that holds its results."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ...core import storage, uris


@dataclass(frozen=True)
class Partition:
    """Tasks that one worker runs in sequence. Partitions exchange no data."""

    tasks: dict[int, Any]  # by index in the job
    read: Callable[[Any], Iterable[Any]]
    write: Callable[[Any], Any]
    combine: Callable[[Iterable[Any]], Any] | None
    results_uri: str  # a directory that the job's partitions share

    @property
    def results_file(self) -> str:
        return uris.join(self.results_uri, str(min(self.tasks)))

    def run(self, require_active_job: Callable[[], None] = lambda: None) -> None:
        """Run the tasks, calling `require_active_job` before each write.

        The results file is written last and atomically, so it describes exactly one attempt.
        """

        def generate_results() -> Iterator[tuple[int, Any]]:
            for index, task in self.tasks.items():
                for batch in self.read(task):
                    require_active_job()
                    yield index, self.write(batch)

        content = pickle.dumps(collect_results(generate_results(), self.combine))
        require_active_job()
        with storage.open_writer(self.results_file, durable=False) as file:
            file.write(content)

    def load_results(self) -> list[tuple[int, Any]]:
        return pickle.loads(storage.read_bytes(self.results_file))


def collect_results(
    results: Iterator[tuple[int, Any]], combine: Callable[[Iterable[Any]], Any] | None
) -> list[tuple[int, Any]]:
    """Sort pairs of a task index and a result, or reduce them to one pair as they arrive."""
    if combine is None:
        return sorted(results, key=lambda pair: pair[0])
    if (first := next(results, None)) is None:
        return []
    return [(first[0], combine(result for _, result in chain([first], results)))]
