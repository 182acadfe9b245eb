"""A run's record and step cache, shared by the local runner and the orchestrators' tasks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from ...analytics.dashboard.run_failure import publish_run_failure
from ...components.steps import STEPS, UNKEYED_ARTIFACTS
from ...core import storage, uris
from ...core.digest import compute_digest
from ...core.errors import DataError, ModelRejectedError, PartrecError, describe_failure
from ...core.plugins import Plugins
from ...core.report import Report
from ...core.settings import Paths
from ...recommender.bundle.registry import Registry
from ...warehouse.store import Warehouse, count_erased_ids
from ..workspace import DIRECTORY_LOCK
from .aggregates import remove_stale_aggregates
from .failures import find_unresolved_failure
from .records import REPORT, RunRecord, RunStore, Status, StepRecord
from .retention import remove_purged_artifacts

# Not recorded: they say where a run's resources are, and may contain credentials.
_LOCATION_SECTIONS = {"paths", "beam", "gcp", "bigquery", "endpoint"}
_STATUS_BY_ERROR: dict[type, Status] = {
    ModelRejectedError: "refused",
    KeyboardInterrupt: "interrupted",
}


class RunTracker:
    def __init__(self, paths: Paths, record: RunRecord) -> None:
        self.store, self.record, self._paths = RunStore(paths.runs), record, paths

    @classmethod
    def start_run(cls, paths: Paths, lock_name: str = "") -> "RunTracker":
        return cls(
            paths,
            RunStore(paths.runs).create_record(lock_name, _count_tombstones(paths, lock_name)),
        )

    def save(self) -> None:
        self.store.save(self.record)

    def resume_run(self) -> None:
        self.store.remove_pruned_marker(self.record)
        self.record.resume()

    def add_step(
        self, name: str, image: str, sections: dict[str, str], outputs: dict[str, str]
    ) -> StepRecord:
        """Append a step. Its inputs are the previous steps' outputs of the same names."""
        inputs, identities = {}, {}
        for producer in self.record.steps:
            for artifact in producer.outputs.keys() & STEPS[name].inputs:
                inputs[artifact] = producer.outputs[artifact]
                if artifact not in UNKEYED_ARTIFACTS:
                    identities[artifact] = producer.get_output_identity(artifact)
            for artifact in producer.outputs.keys() & STEPS[name].cache_dependencies:
                identities[artifact] = producer.get_output_identity(artifact)
        settings = [sections[section] for section in STEPS[name].settings]
        for section in set(STEPS[name].settings) - _LOCATION_SECTIONS:
            self.record.settings[section] = _decode_settings(sections[section])
        plugin_digest = Plugins.read(self._paths.module).digest
        key = compute_digest(image, settings, sorted(identities.items()), plugin_digest)
        step = StepRecord(name, "running", key, dict(sorted(inputs.items())), outputs, Report(""))
        self.record.steps.append(step)
        return step

    def find_cached_result(self, step: StepRecord) -> StepRecord | None:
        """The step's latest result, if it has the same cache key and its outputs still exist."""
        latest = self.store.find_latest_result(step.name) if STEPS[step.name].is_cacheable else None
        if not (latest and latest.key == step.key and latest.report.reusable):
            return None
        if latest.outputs.keys() != step.outputs.keys():
            return None
        outputs = map(self.store.resolve_uri, latest.outputs.values())
        return latest if all(map(storage.exists, outputs)) else None

    def skip_if_superseded(self, step: StepRecord) -> bool:
        """Skip the push of a run that finished so late that it would replace a newer model."""
        may_overlap = step.name == "pusher" and self.record.lock_name != DIRECTORY_LOCK
        if not (may_overlap and self.store.find_latest_result(step.name, after=self.record.id)):
            return False
        step.status = "skipped"
        step.report = Report("a later run's model is live already", reusable=False)
        return True

    @contextmanager
    def track_step(self, step: StepRecord, *, use_cache: bool = True) -> Iterator[None]:
        """Wrap the code that writes a step's outputs, the last of which must be its report."""
        started = time.monotonic()
        self._require_no_erasure(step)
        if step.name == "pusher" and not use_cache:  # --no-cache allows a rolled-back model
            Registry(self._paths.registry).clear_rollbacks()
        try:
            yield
        finally:
            step.seconds = round(time.monotonic() - started, 3)
            self._require_no_erasure(step)
            if step.name == "warehouse_loader":  # also if it failed after publishing
                remove_purged_artifacts(self._paths, self.record.lock_name, self.record)
        step.report = storage.read_json(self.store.resolve_uri(step.outputs[REPORT]), Report)
        step.status = "done"

    def finish_run(self) -> None:
        """Mark the run as succeeded, or raise if any step reported a problem."""
        problems = [problem for step in self.record.steps for problem in step.report.problems]
        if len(problems) > 1:
            hint = f"`partrec runs {self.record.id}` lists all {len(problems)} problems."
            raise PartrecError(f"{problems[0]} ({hint})")
        if problems:
            raise PartrecError(problems[0])
        self.record.status, self.record.message = "succeeded", ""
        self.save()

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.record.stop(_STATUS_BY_ERROR.get(type(error), "failed"))
            self.record.message = describe_failure(error) if isinstance(error, Exception) else ""
            with suppress(OSError):  # on a full disk, do not mask the original error
                self.save()
            if failure := find_unresolved_failure([self.record]):
                publish_run_failure(self._paths, failure)
            raise

    def _require_no_erasure(self, step: StepRecord) -> None:
        """The step may have read an erased person's data, and `forget` will not revisit it."""
        if _count_tombstones(self._paths, self.record.lock_name) != self.record.tombstone_count:
            self.store.remove_outputs(step.outputs)
            remove_stale_aggregates(self._paths)
            raise DataError(
                f"`partrec forget` ran during run {self.record.id}, so the outputs of step "
                f"{step.name} were deleted. Start a new run."
            )


def _decode_settings(section: str) -> dict[str, Any]:
    return {
        key: uris.strip_credentials(value) if isinstance(value, str) else value
        for key, value in msgspec.json.decode(section, type=dict).items()
    }


def _count_tombstones(paths: Paths, lock_name: str) -> int:
    if lock_name == DIRECTORY_LOCK:  # `partrec forget` waits for this lock
        return 0
    return count_erased_ids(Warehouse(paths.warehouse).read_header())
