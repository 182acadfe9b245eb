"""Model validation: decides whether a new bundle may replace the live one."""

from datetime import datetime
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from ..core.errors import BundleError, PartrecError
from ..core.report import format_count
from ..recommender.model.artifact_layout import CANDIDATE_DIRECTORY, FINAL_DIRECTORY
from ..recommender.recommender import Recommender
from . import sanity
from .alternatives import judge_first_alternatives, sample_anchors
from .baselines import BEST_RECENT, LIVE, Baseline, has_lower_min_people, is_expired, load_baseline
from .checks import CheckLog
from .examples import EvalDataset, EvalExample, filter_recommendable
from .metrics import compute_metrics
from .ranking import Ranking, rank_by_popularity, rank_examples
from .recommended_clicks import describe_recommended_clicks, score_recommended_clicks
from .results import Comparison, EvaluationMetrics, ValidationResult
from .search import rank_searches
from .settings import GateSettings

# With fewer examples, a comparison lacks the power to detect even a large regression.
_MIN_EXAMPLES = 200
_MAX_CHECK_EXAMPLES = 1000  # for the sanity checks and the check of the final model
_MAX_ANCHORS = 300  # `similar_to` requests; enough to detect a loss of a quarter
_MAX_SEARCHES = 1000
_UNLIMITED_TOLERANCE_PERCENT = 100


def evaluate_model(
    bundle_directory: Path,
    examples_directory: Path,
    live_uri: str | None,
    reference_uri: str | None,
    settings: GateSettings,
) -> tuple[ValidationResult, EvaluationMetrics]:
    """Validate the `candidate` and `final` models in `bundle_directory`.

    `live_uri` and `reference_uri` are the bundles of the live and the best recent model, where
    these exist. A rejection is returned, not raised.
    """
    # The matrix products are small, and under load BLAS threads mostly wait for one another.
    with threadpool_limits(1, "blas"):
        validator = _ModelValidator(EvalDataset(examples_directory), settings)
        return validator.validate_bundle(bundle_directory, live_uri, reference_uri)


class _ModelValidator:
    def __init__(self, dataset: EvalDataset, settings: GateSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self._checks = CheckLog(settings)
        self._result = self._checks.result

    def validate_bundle(
        self, directory: Path, live_uri: str | None, reference_uri: str | None
    ) -> tuple[ValidationResult, EvaluationMetrics]:
        metrics = EvaluationMetrics(self._settings.k)
        examples = self._dataset.sample_training_examples(_MAX_CHECK_EXAMPLES)
        candidate = self._load_and_check(directory, CANDIDATE_DIRECTORY, examples)
        if candidate is not None:
            final = self._load_and_check(directory, FINAL_DIRECTORY, examples)
            if final is not None:
                self._result.version = final.info.version
                baselines = self._load_baselines(live_uri, reference_uri, candidate)
                metrics = self._run_comparisons(candidate, final, baselines)
                self._report_recommended_clicks(candidate, baselines, metrics)
                for baseline in baselines:
                    self._compare_alternatives(final, baseline)
                self._compare_searches(candidate, baselines)
        return self._checks.finish_result(), metrics

    def _load_and_check(
        self, directory: Path, name: str, training_examples: list[EvalExample]
    ) -> Recommender | None:
        """Returns None if the model `name` cannot be loaded or fails a sanity check."""
        try:
            model = Recommender.load(directory / name).without_requirements()
        except BundleError as error:
            self._checks.failures.append(f"the {name} model cannot be loaded: {error}")
            return None
        check = sanity.run_sanity_checks(model.weights, self._dataset.items, training_examples)
        if check.passed is None:
            self._result.notes.append(f"The {name} model {check.message}.")
        elif check.passed:
            self._checks.successes.append(f"the {name} model {check.message}")
        else:
            self._checks.failures.append(f"the {name} model {check.message}")
            return None
        return model

    def _load_live(self, uri: str | None) -> Baseline | None:
        if uri is None:
            self._result.notes.append("There is no live model to compare with.")
            return None
        try:
            live = load_baseline(LIVE, uri, self._dataset.key_fingerprint)
        except PartrecError as error:
            cause = _get_cause(error)
            if self._settings.replace_unreadable_live:
                self._result.overrides.append(f"gate.replace_unreadable_live: {cause}.")
            else:
                self._checks.failures.append(
                    f"it cannot be compared with the live model ({cause}); "
                    "set gate.replace_unreadable_live = true to push without that comparison"
                )
            return None
        self._result.live_version = live.model.info.version
        return live

    def _load_reference(self, uri: str | None) -> Baseline | None:
        if uri is None:
            return None
        try:
            reference = load_baseline(BEST_RECENT, uri, self._dataset.key_fingerprint)
        except PartrecError as error:
            self._result.notes.append(f"Not compared with {BEST_RECENT}: {_get_cause(error)}.")
            return None
        expired = is_expired(reference, self._dataset.latest_time, self._settings.best_recent_days)
        return None if expired else reference

    def _load_baselines(
        self, live_uri: str | None, reference_uri: str | None, candidate: Recommender
    ) -> list[Baseline]:
        """The live model and then the best recent one, as far as they are comparable."""
        if (live := self._load_live(live_uri)) is None:
            return []
        if has_lower_min_people(live, candidate):
            self._result.notes.append(
                "Not compared with the live model, which was trained without privacy.min_people = "
                f"{candidate.weights.provenance.min_people}."
            )
            return []
        reference = self._load_reference(reference_uri)
        if reference is None or has_lower_min_people(reference, candidate):
            return [live]
        return [live, reference]

    def _run_comparisons(
        self, candidate: Recommender, final: Recommender, baselines: list[Baseline]
    ) -> EvaluationMetrics:
        dataset, k, limit = self._dataset, self._settings.k, self._settings.max_cases
        after = _get_training_end(baselines)
        unseen = filter_recommendable(dataset.sample_held_out_examples(limit, after), candidate)
        # By baseline name. Held-out examples supersede training ones if they have enough visitors.
        comparisons: dict[str, Comparison | None] = {}
        if baselines and len(unseen) < _MIN_EXAMPLES:
            comparisons = self._compare_on_training_examples(final, baselines, len(unseen))
        examples = unseen or filter_recommendable(
            dataset.sample_held_out_examples(limit), candidate
        )
        if not examples:
            self._select_reference(baselines, comparisons)
            self._check_catalogue_overlap(candidate)
            self._result.notes.append("No held-out view is usable, so nothing was measured.")
            return EvaluationMetrics(k)

        ranking = rank_examples(candidate, examples, k)
        rankings = {"candidate": ranking, "popularity": rank_by_popularity(candidate, examples, k)}
        self._checks.compare_rankings(
            "the candidate", "popularity", examples, ranking, rankings["popularity"]
        )
        for baseline in baselines if unseen else []:
            model = baseline.model
            baseline_ranking = rank_examples(model, examples, k, restrict_to=candidate)
            if baseline.name == LIVE:
                rankings["live"] = baseline_ranking
            restricted_ranking = ranking
            if not all(item_id in model for item_id in set().union(*ranking.recommended_ids)):
                restricted_ranking = rank_examples(candidate, examples, k, restrict_to=model)
            comparison = self._checks.compare_rankings(
                "the candidate",
                baseline.name,
                examples,
                restricted_ranking,
                baseline_ranking,
                restrict_to=model,
            )
            if comparison is not None and comparison.margin is not None:
                comparisons[baseline.name] = comparison
        self._select_reference(baselines, comparisons)
        count = _MAX_CHECK_EXAMPLES
        self._check_final(final, candidate, examples[:count], ranking.take_first(count))
        return compute_metrics(examples, rankings, k, candidate.info.active_item_count)

    def _report_recommended_clicks(
        self, candidate: Recommender, baselines: list[Baseline], metrics: EvaluationMetrics
    ) -> None:
        live, after = baselines[0].model if baselines else None, _get_training_end(baselines)
        clicks = score_recommended_clicks(self._dataset, candidate, live, after, self._settings)
        if clicks is not None:
            metrics.recommended, count = clicks, metrics.overall.example_count
            note = describe_recommended_clicks(clicks, metrics.k, count, _MIN_EXAMPLES)
            self._result.notes.append(note)

    def _compare_alternatives(self, final: Recommender, baseline: Baseline) -> None:
        """No view is held out for this, so it has the tolerance of the training views."""
        models = [final, baseline.model]
        if not (anchors := sample_anchors(self._dataset, models, _MAX_ANCHORS)):
            return
        settings = self._settings
        self._checks.compare_values(
            "the final model's `similar_to`",
            baseline.name,
            judge_first_alternatives(final, anchors, restrict_to=baseline.model),
            judge_first_alternatives(baseline.model, anchors, restrict_to=final),
            clusters=np.arange(len(anchors)),
            metric_name="acceptable first results",
            tolerance_percent=max(settings.tolerance_percent, settings.seen_tolerance_percent),
        )

    def _compare_searches(self, candidate: Recommender, baselines: list[Baseline]) -> None:
        k, limit = self._settings.k, min(self._settings.max_cases, _MAX_SEARCHES)
        searches = self._dataset.sample_searches(limit, _get_training_end(baselines))
        examples = filter_recommendable(searches, candidate)
        baselines = [baseline for baseline in baselines if baseline.model.catalogue.search_index]
        if not (examples and baselines):
            return
        ranking = rank_searches(candidate, examples, k)
        for baseline in baselines:
            self._checks.compare_rankings(
                "the candidate's search",
                baseline.name,
                examples,
                ranking,
                rank_searches(baseline.model, examples, k),
                baseline.model,
            )

    def _select_reference(
        self, baselines: list[Baseline], comparisons: dict[str, Comparison | None]
    ) -> None:
        """Record the baseline whose NDCG exceeds the new model's by the most, if any does."""
        if self._settings.tolerance_percent == _UNLIMITED_TOLERANCE_PERCENT:
            return  # an accepted regression must not cause later models to be rejected
        max_difference = 0.0
        for baseline in baselines:
            if (comparison := comparisons.get(baseline.name)) is None:
                continue
            difference = comparison.baseline_ndcg - comparison.candidate_ndcg
            if difference > max_difference:
                max_difference = difference
                self._result.reference_version = baseline.model.info.version

    def _check_catalogue_overlap(self, candidate: Recommender) -> None:
        """A catalogue with the wrong id column leaves no examples, and would otherwise pass."""
        examples = self._dataset.sample_training_examples(_MIN_EXAMPLES)
        if len(examples) == _MIN_EXAMPLES and not filter_recommendable(examples, candidate):
            self._checks.failures.append(
                f"the catalogue lists none of the parts in a sample of {_MIN_EXAMPLES} views; "
                "check that its componentId values match those in the logs"
            )

    def _check_final(
        self,
        final: Recommender,
        candidate: Recommender,
        examples: list[EvalExample],
        candidate_ranking: Ranking,
    ) -> None:
        """Reject `final` if its NDCG on `examples` is significantly below that of `candidate`.

        `final` was trained on `examples`, and `candidate` was not. A ranker can score views that
        its first stage has seen below unseen ones, so the two stages are checked separately.
        """
        k, ranker = self._settings.k, candidate.weights.ranker
        if ranker and (final_ranker := final.weights.ranker):
            final_ranker = final_ranker._replace(item_statistics=ranker.item_statistics)
            ranking = rank_examples(candidate.with_ranker(final_ranker), examples, k)
            self._checks.compare_rankings(
                "the final model's ranker", "the candidate", examples, ranking, candidate_ranking
            )
        final_ranking, candidate_ranking = (
            rank_examples(model.with_ranker(None), examples, k) for model in (final, candidate)
        )
        self._checks.compare_rankings(
            "the final model", "the candidate", examples, final_ranking, candidate_ranking
        )
        final_ranking, candidate_ranking = (
            sanity.rank_by_vectors(model.weights, self._dataset.items, examples, k)
            for model in (final, candidate)
        )
        name = "the final model, by vectors alone,"
        self._checks.compare_rankings(
            name, "the candidate", examples, final_ranking, candidate_ranking
        )

    def _compare_on_training_examples(
        self, final: Recommender, baselines: list[Baseline], unseen_count: int
    ) -> dict[str, Comparison | None]:
        """Compare on the train split, which both models have been trained on about equally.

        The eval split favours a live model that has been fine-tuned on it in several warm starts.
        As in `_check_final`, rankers are left out on views that the first stage has seen.
        """
        settings = self._settings
        quantity = (
            f"Only {format_count(unseen_count, 'held-out example')}"
            if unseen_count
            else "No held-out example"
        )
        self._result.notes.append(
            f"{quantity} came after the live model's latest view, so the final and live models "
            "were compared on training examples, with gate.seen_tolerance_percent = "
            f"{settings.seen_tolerance_percent:g}."
        )
        comparisons, final = {}, final.with_ranker(None)
        for baseline in baselines:
            model = baseline.model.with_ranker(None)
            examples = self._dataset.sample_training_examples(
                settings.max_cases, model.info.trained_through, recommended=False
            )
            examples = filter_recommendable(examples, final)
            comparisons[baseline.name] = self._checks.compare_rankings(
                "the final model",
                baseline.name,
                examples,
                rank_examples(final, examples, settings.k, restrict_to=model),
                rank_examples(model, examples, settings.k, restrict_to=final),
                restrict_to=model,
                tolerance_percent=settings.seen_tolerance_percent,
            )
        return comparisons


def _get_training_end(baselines: list[Baseline]) -> datetime | None:
    """Comparisons use later examples, since a warm start inherits the live model's training."""
    return max((baseline.model.info.trained_through for baseline in baselines), default=None)


def _get_cause(error: PartrecError) -> str:
    """The message without its hint, which applies to a server."""
    return str(error).partition("; ")[0].rstrip(".")
