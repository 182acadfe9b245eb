"""The history of validation results. Each is a separate file, so concurrent runs are safe."""

import logging
import re
from datetime import UTC, datetime

import msgspec

from ...core import storage, uris
from ...core.digest import compute_digest
from ...evaluation.results import (
    VERDICT_FORMAT,
    Estimate,
    EvaluationMetrics,
    ValidationResult,
    read_verdict_file,
)

_MAX_RECORDS = 100
# Release 0.1.0 started a name with the time. Those files sort first, with sequence number 0.
_FILE_NAME = re.compile(r"(verdict-(?P<sequence_number>\d+)|\d[\dT]*)(-[0-9a-f]+)?\.json")

log = logging.getLogger(__name__)


class _Scores(msgspec.Struct):
    ndcg: Estimate
    recall: Estimate


class _OverallScores(msgspec.Struct):
    example_count: int = msgspec.field(name="cases")
    candidate: _Scores | None = None
    live: _Scores | None = None
    popularity: _Scores | None = None


class _MetricsSummary(msgspec.Struct):
    k: int
    overall: _OverallScores


class _ValidationSummary(msgspec.Struct):
    blessed: bool
    reasons: list[str]
    notes: list[str] = []
    overrides: list[str] = []
    version: str | None = None


class StoredVerdict(msgspec.Struct):
    """The stored subset of the Evaluator's results."""

    time: datetime
    verdict: _ValidationSummary
    metrics: _MetricsSummary
    format: int = VERDICT_FORMAT


def record_verdict(directory: str, verdict: ValidationResult, metrics: EvaluationMetrics) -> None:
    """Append a verdict, unless it equals the latest one, as after a run without training."""
    fields = {"time": datetime.now(UTC), "verdict": verdict, "metrics": metrics}
    record = msgspec.convert(msgspec.to_builtins(fields), StoredVerdict)
    suffix = f"-{compute_digest(record.verdict, record.metrics)}.json"
    sequence_number, latest_name = max(_list_verdict_files(directory), default=(0, ""))
    if not latest_name.endswith(suffix):
        storage.write_json(
            uris.join(directory, f"verdict-{sequence_number + 1:08}{suffix}"), record
        )


def read_latest_verdicts(directory: str) -> list[StoredVerdict]:
    """Return the latest verdicts, oldest first. A corrupt file is skipped with a warning."""
    verdicts = []
    for _, name in _list_verdict_files(directory)[-_MAX_RECORDS:]:
        uri = uris.join(directory, name)
        try:
            verdicts.append(read_verdict_file(uri, StoredVerdict))
        except (msgspec.DecodeError, UnicodeDecodeError):
            log.warning("%s is corrupt; delete it. Only the dashboard reads it.", uri)
    return verdicts


def _list_verdict_files(directory: str) -> list[tuple[int, str]]:
    """Sorted (sequence number, file name) pairs. Other names in `directory` are ignored."""
    matches = filter(None, map(_FILE_NAME.fullmatch, storage.list_directory(directory)))
    return sorted((int(match["sequence_number"] or 0), match[0]) for match in matches)
