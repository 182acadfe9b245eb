"""One training run: the candidate that the gate evaluates, then the final model that is served."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ..core.item_indices import IdEmbeddingIndices
from ..core.latest_day import find_latest_time
from ..recommender.model.embeddings import ModelWeights, Provenance
from .batches import Batch, BatchSampler, EmbeddingIndices
from .dataset import Dataset
from .interactions import Interactions
from .loops import create_divergence_error, fine_tune, fit
from .model import Factorization
from .ranker_training import RankerSummary, RankerTrainer
from .settings import TrainingSettings
from .validation import ValidationSet, sample_validation_positions
from .warm_start import find_cold_start_reason
from .weights import Weights, initialize_weights, pack_model_weights, warm_start_weights


@dataclass(frozen=True)
class TrainingResult:
    candidate: ModelWeights  # not trained on the eval split
    final: ModelWeights
    step_count: int
    validation_ndcg: float | None  # not measured after a warm start
    cold_start_reason: str | None  # set if there was a live model, but no warm start
    ranker: RankerSummary


class ModelFactory(NamedTuple):
    """Builds the model from its initial weights."""

    build_model: Callable[[Weights, TrainingSettings], Factorization] = Factorization
    code_digest: str = ""  # of the user's module

    def get_config_hash(self, settings: TrainingSettings) -> str:
        return settings.config_hash + self.code_digest


_DEFAULT_FACTORY = ModelFactory()


def train_model(
    dataset: Dataset,
    settings: TrainingSettings,
    live_weights: ModelWeights | None = None,
    model_factory: ModelFactory = _DEFAULT_FACTORY,
) -> TrainingResult:
    """Warm-start from `live_weights` if they are compatible, and otherwise train from scratch."""
    dataset.require_min_examples()
    config_hash = model_factory.get_config_hash(settings)
    reason = None
    if live_weights is not None:
        reason = find_cold_start_reason(live_weights.provenance, config_hash, dataset, settings)
    previous = None if reason else live_weights
    run = _TrainingRun(dataset, settings, previous, model_factory)
    ndcg = None
    if previous is None:
        provenance, untrained_mask, ndcg = run.train_from_scratch(config_hash)
    else:
        provenance, untrained_mask = run.train_from_previous(previous)
    candidate = run.finish_candidate(provenance)
    final = run.train_final(candidate, provenance, untrained_mask)
    return TrainingResult(candidate, final, int(run.model.steps), ndcg, reason, run.ranker.summary)


class _TrainingRun:
    def __init__(
        self,
        dataset: Dataset,
        settings: TrainingSettings,
        previous: ModelWeights | None,
        model_factory: ModelFactory,
    ) -> None:
        self._interactions, self._train_split = dataset.interactions, dataset.select_train_split()
        self._settings, self._min_people = settings, dataset.min_people
        self._dataset = dataset
        item_ids = dataset.items["componentId"]
        self._had_embedding = (
            previous is not None and previous.find_id_embedding_indices(item_ids) > 0
        )
        self._rng = np.random.default_rng(settings.seed)
        self._vocabularies, self._indices = dataset.build_vocabularies(settings, previous)
        if previous is None:
            weights = initialize_weights(self._vocabularies, settings, self._rng)
        else:
            weights = warm_start_weights(previous, self._vocabularies, settings, self._rng)
        self._candidate_indices = self._restrict_indices(self._train_split)
        self.model = model_factory.build_model(weights, settings)
        self.ranker = RankerTrainer(dataset, settings, previous)

    def train_from_scratch(self, config_hash: str) -> tuple[Provenance, np.ndarray, float]:
        """Also returns a mask of the interactions not yet trained on, and the validation NDCG."""
        train_split = self._train_split
        ranker_mask = self.ranker.select_held_back_views(train_split)
        seen = train_split.select_rows(~ranker_mask)
        indices = self._restrict_indices(seen)
        validation_positions = sample_validation_positions(seen, self._rng)
        validation = ValidationSet(
            seen, indices, validation_positions, self._settings.history_length, self._rng
        )
        pending_mask = ranker_mask.copy()
        pending_mask[np.flatnonzero(~ranker_mask)[validation_positions]] = True
        interactions = train_split.select_rows(~pending_mask)
        positions = self._find_targets(interactions)
        epoch_size = len(positions) * (1 + self._dataset.streamed_count / len(interactions))
        batches = self._stream_batches(interactions, positions, indices)
        result = fit(self.model, batches, round(epoch_size), validation)
        provenance = Provenance(config_hash, epochs=result.epochs)
        untrained_mask = self._interactions.held_out_mask.copy()
        if self.ranker.summary.skip_reason:
            untrained_mask[~self._interactions.held_out_mask] = pending_mask
        else:
            self._initialize_deferred_embeddings(indices)
            with self._train_ranker(self._pack_weights(provenance, seen), train_split, ranker_mask):
                self._fine_tune_candidate(pending_mask, provenance.epochs)
        return provenance, untrained_mask, result.ndcg

    def train_from_previous(self, previous: ModelWeights) -> tuple[Provenance, np.ndarray]:
        """Also returns a mask of the interactions not yet trained on."""
        provenance = previous.provenance
        previous_time = provenance.latest_interaction_time
        new_mask = self._train_split.times > previous_time
        with self._train_ranker(previous, self._train_split, new_mask):
            self._fine_tune_candidate(new_mask, provenance.epochs)
        return (
            replace(provenance, warm_start_count=provenance.warm_start_count + 1),
            self._interactions.held_out_mask & (self._interactions.times > previous_time),
        )

    def finish_candidate(self, provenance: Provenance) -> ModelWeights:
        self._initialize_deferred_embeddings(self._candidate_indices)
        weights = self._pack_weights(provenance, self._train_split)
        return self.ranker.attach_ranker(weights, self._train_split)

    def train_final(
        self, candidate: ModelWeights, provenance: Provenance, untrained_mask: np.ndarray
    ) -> ModelWeights:
        sampler = BatchSampler(self._interactions, self._indices, self._settings, self._rng)
        with self._train_ranker(candidate, self._interactions, untrained_mask):
            self._fine_tune(sampler, untrained_mask, provenance.epochs)
        weights = self._pack_weights(provenance, self._interactions)
        return self.ranker.attach_ranker(weights, self._interactions)

    @contextmanager
    def _train_ranker(
        self, first_stage: ModelWeights, interactions: Interactions, unseen_mask: np.ndarray
    ) -> Iterator[None]:
        """In a second thread, while the `with` block fine-tunes the first stage on those views."""
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(self.ranker.train, first_stage, interactions, unseen_mask)
            yield
            future.result()

    def _stream_batches(
        self, sample: Interactions, positions: np.ndarray, indices: EmbeddingIndices
    ) -> Iterator[Batch]:
        """Each epoch is `positions` of `sample`, and then the other partitions, read one by one."""
        settings, rng = self._settings, self._rng
        while True:
            yield from BatchSampler(sample, indices, settings, rng).iterate_batches([positions])
            for partition in self._dataset.iterate_streamed(rng):
                if len(targets := self._find_targets(partition)):
                    # With user embeddings, the sample is everyone.
                    no_users = np.zeros(partition.visitor_indices[-1] + 1, np.int32)
                    partition_indices = indices._replace(user_indices=no_users)
                    sampler = BatchSampler(partition, partition_indices, settings, rng)
                    yield from sampler.iterate_batches([targets])

    def _restrict_indices(self, seen: Interactions) -> EmbeddingIndices:
        """Items that qualify for an id embedding only after `seen` get row 0, against leakage."""
        dataset = self._dataset
        is_qualified = dataset.count_item_people(seen) >= dataset.min_people
        is_qualified |= self._had_embedding
        id_indices = IdEmbeddingIndices(self._indices.id_indices * is_qualified)
        return self._indices._replace(id_indices=id_indices)

    def _initialize_deferred_embeddings(self, restricted_indices: EmbeddingIndices) -> None:
        id_indices = self._indices.id_indices
        deferred_indices = id_indices[id_indices != restricted_indices.id_indices]
        self.model.copy_oov_embedding(IdEmbeddingIndices(deferred_indices))

    def _find_targets(self, interactions: Interactions) -> np.ndarray:
        positions = interactions.find_target_positions(self._settings.history_length > 0)
        return interactions.repeat_by_weight(positions)

    def _fine_tune_candidate(self, new_mask: np.ndarray, epochs: float) -> None:
        indices = self._candidate_indices
        sampler = BatchSampler(self._train_split, indices, self._settings, self._rng)
        self._fine_tune(sampler, new_mask, epochs)

    def _fine_tune(self, sampler: BatchSampler, new_mask: np.ndarray, epochs: float) -> None:
        positions = self._find_targets(sampler.interactions)
        fine_tune(self.model, sampler, positions, new_mask[positions], epochs)

    def _pack_weights(self, provenance: Provenance, training_data: Interactions) -> ModelWeights:
        latest_time = find_latest_time(training_data.times)
        sampled_count = int(np.count_nonzero(training_data.times <= latest_time))
        provenance = replace(
            provenance,
            latest_interaction_time=latest_time,
            interaction_count=self._dataset.streamed_count + sampled_count,
            min_people=self._min_people,
            logged_item_count=len(self._dataset.items),
        )
        with np.errstate(over="ignore"):  # float16 overflow is reported below
            weights = pack_model_weights(self.model.read_weights(), self._vocabularies, provenance)
        if not weights.is_finite():
            raise create_divergence_error(self.model, "some weights are NaN or infinite")
        return weights
