"""Records the gate's checks, and tests whether a model is significantly worse than a baseline."""

import numpy as np

from ..core.report import format_count
from ..recommender.recommender import Recommender
from . import confidence_intervals
from .examples import EvalExample
from .ranking import Ranking
from .results import Comparison, ValidationResult
from .settings import GateSettings


class CheckLog:
    """The model is blessed if `failures` stays empty."""

    def __init__(self, settings: GateSettings) -> None:
        self._settings = settings
        self.failures: list[str] = []
        self.successes: list[str] = []
        self.result = ValidationResult(blessed=False)

    def finish_result(self) -> ValidationResult:
        if any(comparison.margin is None for comparison in self.result.comparisons):
            self.result.notes.append(
                "Too few visitors for some comparisons, "
                f"which need {confidence_intervals.MIN_VISITORS}."
            )
        self.result.blessed = not self.failures
        self.result.reasons = self.failures or self.successes
        return self.result

    def compare_rankings(
        self,
        model_name: str,
        baseline_name: str,
        examples: list[EvalExample],
        ranking: Ranking,
        baseline_ranking: Ranking,
        restrict_to: Recommender | None = None,
        tolerance_percent: float | None = None,
    ) -> Comparison | None:
        """Record a paired test of NDCG on the `examples` whose target is in `restrict_to`.

        Returns None if there is no such example.
        """
        comparable_mask = np.array(
            [restrict_to is None or example.target in restrict_to for example in examples], bool
        )
        if not comparable_mask.any():
            self.result.notes.append(f"No example has a target that {baseline_name} lists.")
            return None
        if not ranking.has_finite_scores:
            self.failures.append(f"{model_name} returns NaN or infinite scores")
        if tolerance_percent is None:
            tolerance_percent = self._settings.tolerance_percent
        return self.compare_values(
            model_name,
            baseline_name,
            ranking.ndcg[comparable_mask],
            baseline_ranking.ndcg[comparable_mask],
            clusters=np.array([example.visitor_index for example in examples])[comparable_mask],
            metric_name=f"NDCG@{self._settings.k}",
            tolerance_percent=tolerance_percent,
        )

    def compare_values(
        self,
        model_name: str,
        baseline_name: str,
        values: np.ndarray,
        baseline_values: np.ndarray,
        *,
        clusters: np.ndarray,
        metric_name: str,
        tolerance_percent: float,
    ) -> Comparison:
        """Record a paired test. The three arrays have one entry per example."""
        margins = values - (1 - tolerance_percent / 100) * baseline_values
        comparison = Comparison(
            name=f"{model_name} against {baseline_name}",
            example_count=len(values),
            candidate_ndcg=float(values.mean()),
            baseline_ndcg=float(baseline_values.mean()),
            tolerance_percent=tolerance_percent,
            margin=confidence_intervals.estimate_difference(
                margins, clusters, self._settings.confidence_percent / 100
            ),
        )
        self.result.comparisons.append(comparison)
        detail = (
            f"{baseline_name} ({metric_name} {comparison.candidate_ndcg:.4f} against "
            f"{comparison.baseline_ndcg:.4f} on {format_count(len(margins), 'example')})"
        )
        if comparison.is_significantly_worse:
            self.failures.append(f"{model_name} is significantly worse than {detail}")
        elif comparison.margin is not None:
            self.successes.append(f"{model_name} is not significantly worse than {detail}")
        return comparison
