"""Decides which views train the ranker, and whether it is better than the first stage."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ..core.latest_day import find_latest_time
from ..core.report import format_count
from ..recommender.model.embeddings import ModelWeights
from ..recommender.model.ranker import TEMPERATURE, RankerWeights
from ..recommender.model.ranker_features import FEATURE_NAMES
from .dataset import Dataset
from .interactions import Interactions
from .item_statistics import compute_item_statistics
from .ranker_examples import FirstStage, RankerExamples
from .ranker_model import RankerModel, initialize_ranker
from .settings import TrainingSettings

MIN_VIEWS = 25_000  # in the dataset; with fewer, no time is spent on a ranker
MIN_EXAMPLES = 500  # to train from scratch
HELD_BACK_FRACTION = 0.1  # of the train split, which the first stage learns after the ranker
MAX_VIEWS = 40_000  # replayed at each of the two stages of a training from scratch
WARM_VIEW_RANGE = (200, 1_000)  # replayed in a warm start
_EPOCHS, _FINAL_EPOCHS, _LEARNING_RATE = 3, 2, 0.01
_MIN_PRESENTATIONS = 8_000  # examples times epochs; Adam needs about 100 steps
_WARM_EPOCHS, _WARM_LEARNING_RATE = 1, 0.001
_VALIDATION_MODULUS = 5  # every fifth visitor's examples test a new ranker
_BASELINE_TEMPERATURES = np.geomspace(0.02, 2, 15, dtype=np.float32)

log = logging.getLogger(__name__)


@dataclass
class RankerSummary:
    skip_reason: str | None  # set if the model has no ranker
    example_count: int = 0
    validation_gain: float | None = None  # from `compute_gain`; not measured in a warm start


class RankerTrainer:
    """Holds the ranker across the stages of one run."""

    def __init__(
        self, dataset: Dataset, settings: TrainingSettings, previous: ModelWeights | None
    ) -> None:
        self._dataset = dataset
        self._rng = np.random.default_rng(settings.seed)
        self._is_warm_start = previous is not None
        self._weights = previous.ranker if previous else None
        self._model: RankerModel | None = None
        self._examples: RankerExamples | None = None
        reason = None if self._weights else _find_skip_reason(dataset, settings, previous)
        self.summary = RankerSummary(reason)

    def select_held_back_views(self, train_split: Interactions) -> np.ndarray:
        """A mask of the latest views, which relate to the others as requests do to a live model."""
        if self.summary.skip_reason:
            return np.zeros(len(train_split), bool)
        count = min(int(HELD_BACK_FRACTION * len(train_split)), MAX_VIEWS)
        return train_split.times > np.partition(train_split.times, -count - 1)[-count - 1]

    def train(
        self, first_stage: ModelWeights, interactions: Interactions, unseen_mask: np.ndarray
    ) -> None:
        """Learn from `interactions[unseen_mask]`. `first_stage` was trained on the others."""
        is_updated = self._is_warm_start and self._model is not None
        if self.summary.skip_reason or is_updated:
            return
        # The split by `percent` or `last` holds out old views too. Their histories are in the
        # co-views, unlike a live visitor's, so they would teach the wrong chance of a return.
        is_later = interactions.times >= find_latest_time(interactions.times[~unseen_mask])
        positions = np.flatnonzero(unseen_mask & is_later)
        min_count, max_count = WARM_VIEW_RANGE if self._is_warm_start else (0, MAX_VIEWS)
        if len(positions) < min_count:
            return
        positions = np.sort(self._rng.permutation(positions)[:max_count])
        seen = interactions.select_rows(~unseen_mask)
        statistics = self._compute_statistics(first_stage, seen)
        replay = FirstStage(self._dataset, first_stage, statistics, seen)
        examples = replay.build_examples(interactions, positions)
        self.summary.example_count += len(examples.targets)
        if self._weights is None:
            self._train_from_scratch(examples, statistics)
        elif len(examples.targets):
            self._fine_tune(self._weights, examples)

    def attach_ranker(self, weights: ModelWeights, seen: Interactions) -> ModelWeights:
        """`weights`, which were trained on `seen`, with the current ranker if there is one."""
        if self._weights is None:
            return weights.with_ranker(None)
        statistics = self._compute_statistics(weights, seen)
        return weights.with_ranker(self._weights._replace(item_statistics=statistics))

    def _train_from_scratch(self, examples: RankerExamples, statistics: np.ndarray) -> None:
        is_validation = examples.visitor_indices % _VALIDATION_MODULUS == 0
        if (count := len(examples.targets)) < MIN_EXAMPLES or is_validation.all():
            self.summary.skip_reason = (
                f"the first stage retrieved only {format_count(count, 'held-back view')}, and "
                f"{MIN_EXAMPLES} of several visitors are required"
            )
            return
        model = RankerModel(initialize_ranker(examples, statistics, self._rng))
        epochs = max(_EPOCHS, _MIN_PRESENTATIONS // count)
        model.fit(examples.select_rows(~is_validation), epochs, _LEARNING_RATE, self._rng)
        self.summary.validation_gain = compute_gain(model, examples.select_rows(is_validation))
        log.info("ranker: %s examples, gain %.3f", f"{count:,}", self.summary.validation_gain)
        if self.summary.validation_gain > 0:
            self._model, self._weights, self._examples = model, model.read_weights(), examples
        else:
            self.summary.skip_reason = "it did not beat the first stage on validation views"

    def _fine_tune(self, weights: RankerWeights, examples: RankerExamples) -> None:
        self._model = self._model or RankerModel(weights)
        if self._examples is None:
            self._model.fit(examples, _WARM_EPOCHS, _WARM_LEARNING_RATE, self._rng)
        else:
            examples, self._examples = self._examples.concatenate(examples), None
            epochs = max(_FINAL_EPOCHS, _MIN_PRESENTATIONS // len(examples.targets))
            self._model.fit(examples, epochs, _LEARNING_RATE, self._rng)
        self._weights = self._model.read_weights()

    def _compute_statistics(self, weights: ModelWeights, seen: Interactions) -> np.ndarray:
        """By id embedding. An item with fewer than `min_people` people in `seen` has zeros."""
        dataset = self._dataset
        by_item = compute_item_statistics(dataset.count_seen(seen), dataset.min_people)
        id_indices = weights.find_id_embedding_indices(dataset.items["componentId"])
        mask = (id_indices > 0) & (dataset.count_item_people(seen) >= dataset.min_people)
        statistics = np.zeros((len(weights.id_embeddings), by_item.shape[1]), np.float32)
        statistics[id_indices[mask]] = by_item[mask]
        return statistics


def compute_gain(model: RankerModel, examples: RankerExamples) -> float:
    """The ranker's mean log-likelihood, minus the first stage's at its best temperature.

    It has much less variance than a difference in NDCG. The history's items are left out, as in a
    request without `include_viewed`.
    """
    is_viewed = examples.features[:, FEATURE_NAMES.index("same_item.max")] > 0
    rows = np.flatnonzero(~is_viewed[np.arange(len(is_viewed)), examples.targets])
    if not len(rows):
        return 0.0
    features, targets = examples.features[rows], examples.targets[rows]

    def compute_likelihood(logits: np.ndarray) -> float:
        logits = np.where(is_viewed[rows], -np.inf, logits)
        return float(np.mean(logits[np.arange(len(rows)), targets] - logsumexp(logits, axis=1)))

    first_stage_scores = features[:, 0].astype(np.float32)
    baseline = max(compute_likelihood(first_stage_scores / t) for t in _BASELINE_TEMPERATURES)
    return compute_likelihood(model.compute_scores(features).numpy() / TEMPERATURE) - baseline


def _find_skip_reason(
    dataset: Dataset, settings: TrainingSettings, previous: ModelWeights | None
) -> str | None:
    if not settings.ranker:
        return "training.ranker is false"
    if not settings.history_length:
        return "training.history_length is 0"
    if (count := len(dataset.interactions)) < MIN_VIEWS:
        return f"it needs {MIN_VIEWS:,} views to beat the first stage, and there are {count:,}"
    return "the live model has none; the next training from scratch retries" if previous else None
