"""The Evaluator's output files. Reading them does not import the recommender."""

from typing import TypeVar

import msgspec

from ..core import format_versions, storage, uris

T = TypeVar("T")

VERDICT_FORMAT = 1
_METRICS_FILE, _VERDICT_FILE = "metrics.json", "verdict.json"
_MARKER_FILES = {True: "BLESSED", False: "NOT_BLESSED"}  # empty files, which TFX looks for


class Estimate(msgspec.Struct, frozen=True):
    """A point estimate and its confidence interval."""

    value: float
    low: float
    high: float


class ModelScores(msgspec.Struct):
    recall: Estimate
    ndcg: Estimate
    mrr: Estimate
    coverage: Estimate


class SliceMetrics(msgspec.Struct, rename={"example_count": "cases", "visitor_count": "visitors"}):
    """The scores of a model that was not evaluated are null, never zero."""

    example_count: int
    visitor_count: int
    candidate: ModelScores | None = None
    live: ModelScores | None = None
    popularity: ModelScores | None = None

    def format_ndcg(self, k: int) -> str:
        """Requires `candidate`."""
        assert self.candidate is not None
        baselines = ", ".join(
            f"{name} {scores.ndcg.value:.4f}"
            for name, scores in (("live", self.live), ("popularity", self.popularity))
            if scores is not None
        )
        return f"NDCG@{k} {self.candidate.ndcg.value:.4f} ({baselines})"


class EvaluationMetrics(msgspec.Struct):
    """`slices` is keyed by a dimension and then by its value, such as "visitor" and "known".

    `recommended` covers the views that recommendations caused, and the other fields exclude them.
    """

    k: int
    overall: SliceMetrics = msgspec.field(default_factory=lambda: SliceMetrics(0, 0))
    slices: dict[str, dict[str, SliceMetrics]] = {}
    recommended: SliceMetrics | None = None

    @classmethod
    def read(cls, evaluation_uri: str) -> "EvaluationMetrics":
        return storage.read_json(uris.join(evaluation_uri, _METRICS_FILE), cls)

    def write(self, evaluation_uri: str) -> None:
        storage.write_json(uris.join(evaluation_uri, _METRICS_FILE), self)

    def flatten_overall(self) -> dict[str, float]:
        values: dict[str, float] = {"cases": self.overall.example_count}
        if self.recommended is not None:
            values["recommended_cases"] = self.recommended.example_count
        for prefix, scores in (
            ("", self.overall.candidate),
            ("live_", self.overall.live),
            ("popularity_", self.overall.popularity),
        ):
            if scores is not None:
                for name, estimate in msgspec.structs.asdict(scores).items():
                    values[prefix + name] = estimate.value
        return values


class Comparison(
    msgspec.Struct,
    rename={"example_count": "cases", "candidate_ndcg": "ours", "baseline_ndcg": "theirs"},
):
    """Two models' mean NDCG on the same examples; for alternatives, at rank 1.

    `margin` estimates candidate_ndcg - (1 - tolerance_percent / 100) * baseline_ndcg. It is null
    if there were too few visitors.
    """

    name: str
    example_count: int
    candidate_ndcg: float
    baseline_ndcg: float
    tolerance_percent: float
    margin: Estimate | None

    @property
    def is_significantly_worse(self) -> bool:
        return self.margin is not None and self.margin.high < 0


class ValidationResult(msgspec.Struct):
    """`reasons` say why the model was rejected or blessed. `notes` state limits of the checks.

    `reference_version` is the best recent model, which the registry retains for later comparisons.
    It is None if that is the new model.
    """

    blessed: bool
    reasons: list[str] = []
    notes: list[str] = []
    overrides: list[str] = []
    comparisons: list[Comparison] = []
    version: str | None = None
    live_version: str | None = None
    reference_version: str | None = None
    format: int = VERDICT_FORMAT

    @classmethod
    def read(cls, blessing_uri: str) -> "ValidationResult":
        return read_verdict_file(uris.join(blessing_uri, _VERDICT_FILE), cls)

    def write(self, blessing_uri: str) -> None:
        storage.write_json(uris.join(blessing_uri, _VERDICT_FILE), self)
        # A previous attempt at the step may have left the other marker.
        storage.remove(uris.join(blessing_uri, _MARKER_FILES[not self.blessed]))
        storage.write_bytes(uris.join(blessing_uri, _MARKER_FILES[self.blessed]), b"")


class _VerdictHeader(msgspec.Struct):
    format: int = 1  # release 0.1.0 wrote none


def read_verdict_file(uri: str, data_type: type[T]) -> T:
    """Raises UnsupportedFormatVersionError for a later format, and DecodeError if it is corrupt."""
    content = storage.read_bytes(uri)
    header = msgspec.json.decode(content, type=_VerdictHeader)
    format_versions.require_supported_format(
        msgspec.json.encode(header), VERDICT_FORMAT, f"The verdict in {uri}"
    )
    return msgspec.json.decode(content, type=data_type)
