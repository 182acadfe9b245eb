"""The record of each run: what every step read, wrote and reported."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from ...core import format_versions, storage, uris
from ...core.errors import SettingsError
from ...core.report import Report

FORMAT = 2
REPORT = "report"  # every step's last output: its Report as one JSON file
_RECORD = "run.json"
_OUTPUT_INDEX_SUFFIX = ".outputs.json"
# A run id is a counter, such as r000012. In format 1 it was the start time.
_RUN_ID = re.compile(r"r(?P<number>[0-9]{6,})|[0-9]{8}-[0-9]{6}-[0-9]{3}")
# An empty file beside the directory of a pruned run, with its start in Unix seconds. One listing
# then shows which records retention and the cache need not read.
_PRUNED_MARKER = re.compile(r"(?P<run_id>[^.]+)\.pruned-(?P<started>[0-9]+)")

_AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]

Status = Literal["running", "succeeded", "failed", "refused", "interrupted"]


class StepRecord(msgspec.Struct):
    """An artifact is identified by its path below the runs directory, which begins with the id of
    the run that produced it, or by the URI that an orchestrator assigned."""

    name: str
    status: Literal["running", "done", "skipped", "failed"]
    key: str  # a digest of its image, settings and inputs
    inputs: dict[str, str]
    outputs: dict[str, str]
    report: Report
    seconds: float = 0.0

    @property
    def succeeded(self) -> bool:
        return self.status in ("done", "skipped")

    def get_output_identity(self, output: str) -> str:
        return self.report.fingerprints.get(output, self.outputs[output])


class RunRecord(
    msgspec.Struct,
    rename={"lock_name": "lock", "tombstone_count": "erased", "is_pruned": "cleared"},
):
    id: str
    started: _AwareDatetime
    status: Status = "running"
    message: str = ""
    steps: list[StepRecord] = []
    lock_name: str = ""  # of the workspace lock that the run holds; empty under an orchestrator
    tombstone_count: int = 0  # the warehouse's erased ids at the start of the run
    updated: _AwareDatetime | None = None
    is_pruned: bool = False  # all its artifacts have been deleted
    format: int = FORMAT
    settings: dict[str, dict[str, Any]] = {}  # the sections that affect results; empty in format 1

    @property
    def pushed_version(self) -> str | None:
        reports = (step.report for step in self.steps if step.status == "done")
        return next(filter(None, (r.fingerprints.get("pushed_model") for r in reports)), None)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def stop(self, status: Status) -> None:
        self.status = status
        self.fail_running_steps()

    def fail_running_steps(self) -> None:
        for step in self.steps:
            if step.status == "running":
                step.status = "failed"

    def resume(self) -> None:
        self.status, self.message, self.is_pruned = "running", "", False


class CorruptRecord(msgspec.Struct):
    """Placeholder for a run whose record cannot be decoded."""

    id: str
    message: str  # names the file and how to repair it
    status: Literal["corrupt"] = "corrupt"


class RemovalCounts(NamedTuple):
    """Numbers of steps whose artifacts were removed and retained."""

    removed_count: int
    retained_count: int


class RunStore:
    def __init__(self, uri: str) -> None:
        self.uri = uri

    def resolve_uri(self, path: str) -> str:
        return path if _is_absolute(path) else uris.join(self.uri, path)

    def list_ids(self, *, skip_pruned: bool = False) -> list[str]:
        """Oldest first. Other names in the directory are ignored."""
        names = storage.list_directory(self.uri)
        skipped_ids = _parse_markers(names) if skip_pruned else {}
        run_ids = (name for name in filter(_RUN_ID.fullmatch, names) if name not in skipped_ids)
        return sorted(run_ids, key=_get_sort_key)

    def mark_pruned(self, record: RunRecord) -> None:
        """Record that all artifacts of the run have been deleted."""
        record.is_pruned = True
        self.save(record)
        storage.write_bytes(self._get_marker_uri(record.id, int(record.started.timestamp())), b"")

    def remove_pruned_marker(self, record: RunRecord) -> None:
        if record.is_pruned:
            storage.remove(self._get_marker_uri(record.id, int(record.started.timestamp())))

    def remove_expired_markers(self, max_age: timedelta) -> None:
        """Make retention read the pruned runs that are older than `max_age`, or already deleted."""
        names = storage.list_directory(self.uri)
        for run_id, started in _parse_markers(names).items():
            if time.time() - started > max_age.total_seconds() or run_id not in names:
                storage.remove(self._get_marker_uri(run_id, started))

    def create_record(self, lock_name: str, tombstone_count: int) -> RunRecord:
        """Allocate the next run number. Exclusive creation keeps concurrent runs distinct."""
        number = max(map(_get_number, self.list_ids()), default=0)
        while True:
            number += 1
            record = RunRecord(
                f"r{number:06d}",
                datetime.now(UTC),
                lock_name=lock_name,
                tombstone_count=tombstone_count,
            )
            with suppress(FileExistsError):
                storage.write_json(self._get_record_uri(record.id), record, exclusive=True)
                return record

    def save(self, record: RunRecord) -> None:
        record.updated = datetime.now(UTC)
        storage.write_json(self._get_record_uri(record.id), record)

    def save_output_index(self, run_id: str, step: StepRecord) -> None:
        """Copy the orchestrator-assigned URIs, so that a corrupt record cannot hide them."""
        uri = uris.join(self.uri, run_id, step.name + _OUTPUT_INDEX_SUFFIX)
        storage.write_json(uri, step.outputs)

    def load(self, run_id: str) -> RunRecord | CorruptRecord:
        if _RUN_ID.fullmatch(run_id) and (record := self._read_record(run_id)):
            return record
        raise SettingsError(f"There is no run {run_id}; `partrec runs` lists them.")

    def read_records(
        self, after: str = "", *, skip_pruned: bool = False
    ) -> Iterator[RunRecord | CorruptRecord]:
        """Latest first; with `after`, only the runs that started after that run id."""
        run_ids = self.list_ids(skip_pruned=skip_pruned)
        if after:
            run_ids = [run_id for run_id in run_ids if _get_sort_key(run_id) > _get_sort_key(after)]
        return filter(None, map(self._read_record, reversed(run_ids)))

    def read_valid_records(
        self, after: str = "", *, skip_pruned: bool = False
    ) -> Iterator[RunRecord]:
        """`read_records` without the corrupt ones."""
        records = self.read_records(after, skip_pruned=skip_pruned)
        return (record for record in records if isinstance(record, RunRecord))

    def find_latest_result(self, name: str, after: str = "") -> StepRecord | None:
        """The latest successful record of step `name`, in any run after the run id `after`.

        Without `after`, pruned runs are skipped: the run that has a step's latest outputs never is.
        """
        records = self.read_valid_records(after, skip_pruned=not after)
        steps = (step for record in records for step in record.steps)
        return next((step for step in steps if step.name == name and step.succeeded), None)

    def list_step_directories(self, run_id: str) -> list[str]:
        """The local runner's step directories, including those of killed, unrecorded steps."""
        return [
            f"{run_id}/{name}"
            for name in storage.list_directory(self.resolve_uri(run_id))
            if name.isidentifier()
        ]

    def remove_outputs(self, outputs: dict[str, str]) -> None:
        """Delete the report first, so that an interrupted removal leaves no valid cache entry."""
        for name in sorted(outputs, key=lambda name: name != REPORT):
            storage.remove(self.resolve_uri(outputs[name]))

    def remove_artifacts(
        self, run_id: str, retained_steps: Sequence[StepRecord] = ()
    ) -> RemovalCounts:
        """Delete the artifacts of `run_id`, except for the outputs of `retained_steps`."""
        retained_reports = {step.outputs[REPORT] for step in retained_steps}
        directories = self.list_step_directories(run_id)
        obsolete = [
            directory
            for directory in directories
            if f"{directory}/{REPORT}" not in retained_reports
        ]
        for directory in obsolete:
            storage.remove(self.resolve_uri(f"{directory}/{REPORT}"))
            storage.remove(self.resolve_uri(directory))
        removed_count, retained_count = len(obsolete), len(directories) - len(obsolete)
        for outputs in self._read_external_outputs(run_id):
            if outputs[REPORT] in retained_reports:
                retained_count += 1
            else:
                removed_count += storage.exists(outputs[REPORT])
                self.remove_outputs(outputs)
        return RemovalCounts(removed_count, retained_count)

    def remove_all_artifacts(self) -> int:
        """Returns the number of steps affected. The next run rebuilds them from the warehouse."""
        return sum(self.remove_artifacts(run_id).removed_count for run_id in self.list_ids())

    def _read_external_outputs(self, run_id: str) -> list[dict[str, str]]:
        """The output URIs of each step that an orchestrator ran."""
        record = self._read_record(run_id)
        if isinstance(record, RunRecord):
            return (
                []
                if record.lock_name or record.is_pruned
                else [step.outputs for step in record.steps]
            )
        indexes = []
        for name in storage.list_directory(self.resolve_uri(run_id)):
            if name.endswith(_OUTPUT_INDEX_SUFFIX):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    uri = uris.join(self.uri, run_id, name)
                    indexes.append(storage.read_json(uri, dict[str, str]))
        return [outputs for outputs in indexes if REPORT in outputs]

    def _get_record_uri(self, run_id: str) -> str:
        return uris.join(self.uri, run_id, _RECORD)

    def _get_marker_uri(self, run_id: str, started: int) -> str:
        return uris.join(self.uri, f"{run_id}.pruned-{started}")

    def _read_record(self, run_id: str) -> RunRecord | CorruptRecord | None:
        try:
            content = storage.read_bytes(self._get_record_uri(run_id))
        except (FileNotFoundError, NotADirectoryError):
            return None
        with suppress(format_versions.CorruptDataError, UnicodeDecodeError):
            record = format_versions.decode_versioned_json(
                content, RunRecord, FORMAT, f"The record of run {run_id}"
            )
            if record.id == run_id and all(map(_has_required_outputs, record.steps)):
                return record
        uri = uris.strip_credentials(self._get_record_uri(run_id))
        hint = "restore it from a backup, or delete the file"
        if not _get_number(run_id) and not uris.is_local(uri):  # format 1 has no output index
            hint += " and any artifacts of that run under the orchestrator's pipeline root"
        return CorruptRecord(run_id, f"{uri} is corrupt and is ignored; {hint}.")


def _parse_markers(names: list[str]) -> dict[str, int]:
    """Return the start time of each pruned run, by run id."""
    matches = filter(None, map(_PRUNED_MARKER.fullmatch, names))
    return {match["run_id"]: int(match["started"]) for match in matches}


def _get_number(run_id: str) -> int:
    """0 for a format-1 id, so that those runs precede all others."""
    match = _RUN_ID.fullmatch(run_id)
    return int(match["number"] or 0) if match else 0


def _get_sort_key(run_id: str) -> tuple[int, str]:
    return _get_number(run_id), run_id


def _has_required_outputs(step: StepRecord) -> bool:
    return REPORT in step.outputs and all(step.outputs.values())


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or not uris.is_local(path)
