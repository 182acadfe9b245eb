"""The two training loops: from scratch with early stopping, and fine-tuning on new examples."""

import itertools
import logging
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ..core.errors import DataError
from .batches import Batch, BatchSampler
from .model import Factorization
from .validation import ValidationSet

ROUND_STEP_RANGE = (10, 4_000)  # a round is one epoch, clipped to this many steps
# Rounds without an improvement. The scores of short rounds are noisier, so they get one more.
PATIENCE, SHORT_ROUND_STEPS = 2, 200
MIN_IMPROVEMENT_RATIO = 1.003
# A later moving average has less variance, so it is preferred at this fraction of the best score.
SCORE_TOLERANCE_RATIO = 0.99
MAX_EXTRA_STEPS = 800  # of a fine-tuning, beyond one pass over the new examples
_PREFETCH_BATCH_COUNT = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitResult:
    epochs: float  # up to the selected round
    ndcg: float  # on the validation set


def fit(
    model: Factorization, batches: Iterator[Batch], epoch_size: int, validation: ValidationSet
) -> FitResult:
    """Train on the endless `batches` in rounds, then restore the weights' best moving average."""
    settings = model.settings
    steps_per_epoch = math.ceil(epoch_size / settings.batch_size)
    steps_per_round = int(np.clip(steps_per_epoch, *ROUND_STEP_RANGE))
    batches = itertools.islice(batches, settings.max_steps)
    average: dict[str, np.ndarray] = {}
    patience = PATIENCE + (steps_per_round < SHORT_ROUND_STEPS)
    best_ndcg, stale_round_count = -1.0, 0
    for round_number in range(1, math.ceil(settings.max_steps / steps_per_round) + 1):
        loss = _train_on_batches(model, itertools.islice(batches, steps_per_round))
        snapshot = model.take_snapshot()
        # The first rounds are far from convergence, so they decay faster.
        _update_average(average, snapshot, max(1 - settings.averaging, 2 / (round_number + 1)))
        model.assign_vectors(average)
        epochs, ndcg = int(model.steps) / steps_per_epoch, validation.compute_ndcg(model)
        model.assign_vectors(snapshot)
        del snapshot

        tf.summary.scalar("validation/ndcg", ndcg, step=model.steps)
        log.info("epoch %.1f: loss %.3f, validation NDCG %.4f", epochs, loss, ndcg)
        stale_round_count = 0 if ndcg > best_ndcg * MIN_IMPROVEMENT_RATIO else stale_round_count + 1
        best_ndcg = max(best_ndcg, ndcg)
        if ndcg >= best_ndcg * SCORE_TOLERANCE_RATIO:
            result = FitResult(epochs, ndcg)
            checkpoint = {name: vectors.copy() for name, vectors in average.items()}
        if stale_round_count == patience:
            break
    model.assign_vectors(checkpoint)
    return result


def fine_tune(
    model: Factorization,
    sampler: BatchSampler,
    positions: np.ndarray,
    new_mask: np.ndarray,
    epochs: float,
) -> None:
    """Train on `positions[new_mask]`, and replay older examples to limit forgetting.

    `epochs` is the length of the last training from scratch.
    """
    new_positions = positions[new_mask]
    if not (new_count := len(new_positions)):
        return
    old_positions = sampler.shuffle_runs(positions[~new_mask])
    pass_count, replay_count = plan_fine_tuning(new_count, epochs, model.settings.batch_size)

    def iterate_passes() -> Iterator[np.ndarray]:
        for index in range(pass_count):
            replayed = np.roll(old_positions, -index * replay_count)[:replay_count]
            yield np.sort(np.concatenate([new_positions, replayed]))

    snapshot = model.take_snapshot()
    batches = itertools.islice(sampler.iterate_batches(iterate_passes()), model.settings.max_steps)
    loss = _train_on_batches(model, batches)
    if model.settings.averaging:  # the last steps reintroduce noise that averaging had removed
        model.average_with_snapshot(snapshot)
    log.info("fine-tuned on %s new views: loss %.3f", f"{new_count:,}", loss)


def plan_fine_tuning(new_count: int, epochs: float, batch_size: int) -> tuple[int, int]:
    """The number of passes over the new examples, and of older examples in each pass.

    These are ceil(epochs / 2) and `new_count`, unless that exceeds MAX_EXTRA_STEPS.
    """
    max_count = new_count + MAX_EXTRA_STEPS * batch_size
    pass_count = min(math.ceil(epochs / 2), max(max_count // (2 * new_count), 1))
    return pass_count, min(new_count, max_count - new_count)


def create_divergence_error(model: Factorization, symptom: str) -> DataError:
    settings = model.settings
    return DataError(
        f"Training diverged: {symptom} at step {int(model.steps):,}; lower training.learning_rate "
        f"({settings.learning_rate:g}) or raise training.temperature ({settings.temperature:g}) "
        "in partrec.toml."
    )


def prefetch_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield `batches` in order, while a second thread builds the next ones."""

    def take_batches() -> list[Batch]:
        return list(itertools.islice(batches, _PREFETCH_BATCH_COUNT))

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(take_batches)
        while prefetched := future.result():
            future = executor.submit(take_batches)
            yield from prefetched


def _train_on_batches(model: Factorization, batches: Iterator[Batch]) -> float:
    """Returns the mean loss."""
    losses = [model.run_train_step(batch)["loss"].numpy() for batch in prefetch_batches(batches)]
    loss = float(np.mean(losses))
    if not math.isfinite(loss):
        raise create_divergence_error(model, f"the loss is {loss}")
    tf.summary.scalar("training/loss", loss, step=model.steps)
    return loss


def _update_average(
    average: dict[str, np.ndarray], snapshot: dict[str, tf.Tensor], rate: float
) -> None:
    """In place: average = (1 - rate) * average + rate * snapshot."""
    for name, tensor in snapshot.items():
        vectors = np.asarray(tensor)
        if name not in average:
            average[name] = vectors.copy()
        else:
            average[name] *= 1 - rate
            average[name] += rate * vectors
