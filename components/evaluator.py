"""Evaluator: ranks held-out views through the serving code, then blesses or rejects the bundle."""

from ..core import storage
from ..core.checksums import cache_checksums
from ..core.examples import ROW_DIRECTORIES, SPANS
from ..core.report import Report, format_count
from ..evaluation.gate import evaluate_model
from ..evaluation.results import EvaluationMetrics, ValidationResult
from ..evaluation.settings import GateSettings
from .live_model import LiveModel


def evaluator(
    *,
    bundle: str,
    examples: str,
    live_model: str,
    evaluation: str,
    blessing: str,
    gate: GateSettings,
) -> Report:
    """A rejection is written to `blessing` and not raised: the Pusher fails the run for it."""
    live = LiveModel.read(live_model)
    baselines = live.bundle, live.reference
    live_uri, reference_uri = (baseline.uri if baseline else None for baseline in baselines)
    with (
        cache_checksums(),  # the two bundles share their item store
        storage.open_input_directory(bundle) as bundle_directory,
        storage.open_input_directory(
            examples, excluded=(SPANS, *ROW_DIRECTORIES)
        ) as example_directory,
    ):
        try:
            result, metrics = evaluate_model(
                bundle_directory, example_directory, live_uri, reference_uri, gate
            )
        finally:
            # The gate treats a deleted baseline as corrupt, and may bless without comparing.
            for baseline in filter(None, baselines):
                baseline.require_not_deleted()
    metrics.write(evaluation)
    result.write(blessing)
    return Report(
        summary=_format_summary(result, metrics),
        notes=[*(f"Overridden by {override}" for override in result.overrides), *result.notes],
        metrics={"blessed": int(result.blessed), **metrics.flatten_overall()},
        reusable=result.blessed,  # a rollback of the live model may reverse a rejection
    )


def _format_summary(result: ValidationResult, metrics: EvaluationMetrics) -> str:
    overall = metrics.overall
    if not result.blessed:
        return f"refused: {'; '.join(result.reasons)}"
    if overall.candidate is None:
        return "blessed, on its sanity checks alone"
    view_count = format_count(overall.example_count, "held-out view")
    return f"blessed: {overall.format_ndcg(metrics.k)} on {view_count}"
