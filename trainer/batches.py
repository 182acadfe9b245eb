"""Generates training batches lazily, with in-batch and uniformly sampled negatives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import concatenate_ranges, get_indices_in_runs
from ..core.item_indices import ComponentIndices, IdEmbeddingIndices
from .interactions import NEIGHBOUR_WINDOW, NO_ITEM, Interactions
from .settings import TrainingSettings

# Shuffling preserves runs of a visitor's consecutive examples, which share embedding lookups.
RUN_LENGTH = 16
_NEIGHBOUR_OFFSETS = np.r_[-NEIGHBOUR_WINDOW:0, 1 : NEIGHBOUR_WINDOW + 1]


class EmbeddingIndices(NamedTuple):
    """Each item's and each visitor's rows in the embedding tables; 0 is out of vocabulary."""

    id_indices: IdEmbeddingIndices  # int32 [items]
    attribute_indices: np.ndarray  # int32 [items, features]
    user_indices: np.ndarray  # int32 [visitors]


class Batch(NamedTuple):
    """Examples and their items: the distinct candidates, then the distinct history items."""

    own_rows: IdEmbeddingIndices  # int32 [items]
    attribute_rows: np.ndarray  # int32 [items, features]
    user_rows: np.ndarray  # int32 [examples]
    history: np.ndarray  # int32 [examples, length]: history item indices, latest first, or NO_ITEM
    targets: np.ndarray  # int32 [examples]: candidate indices
    excluded: np.ndarray  # int32 [pairs, 2]: an example, and a candidate that is not its negative
    log_inclusion: np.ndarray  # float32 [candidates]: the log probability of being in the batch


def make_batch(
    interactions: Interactions,
    embedding_indices: EmbeddingIndices,
    positions: np.ndarray,
    negatives: ComponentIndices,
    history_length: int,
) -> tuple[Batch, ComponentIndices]:
    """Returns the batch for `positions`, without a sampling correction, and its candidates.

    Candidates are distinct, so an example's target is never also its negative.
    """
    targets = interactions.item_indices[positions]
    candidates = np.union1d(targets, negatives)

    history = interactions.gather_neighbours(positions, -1 - np.arange(history_length))
    is_valid = history != NO_ITEM
    history_items, history[is_valid] = np.unique(history[is_valid], return_inverse=True)

    # Runs make a visitor's other items candidates far more often than independent sampling would.
    window = interactions.gather_neighbours(positions, _NEIGHBOUR_OFFSETS)
    example_indices, columns = np.nonzero((window != NO_ITEM) & (window != targets[:, None]))
    neighbours = window[example_indices, columns]
    candidate_indices = np.searchsorted(candidates, neighbours).clip(max=len(candidates) - 1)
    is_candidate = candidates[candidate_indices] == neighbours
    excluded = np.column_stack([example_indices, candidate_indices])[is_candidate]

    items = np.concatenate([candidates, history_items])
    batch = Batch(
        own_rows=IdEmbeddingIndices(embedding_indices.id_indices[items]),
        attribute_rows=embedding_indices.attribute_indices[items],
        user_rows=embedding_indices.user_indices[interactions.visitor_indices[positions]],
        history=history.astype(np.int32),
        targets=np.searchsorted(candidates, targets).astype(np.int32),
        excluded=excluded.astype(np.int32),
        log_inclusion=np.zeros(len(candidates), np.float32),
    )
    return batch, ComponentIndices(candidates)


def compute_log_inclusion(
    target_frequencies: np.ndarray, batch_size: int, negative_count: int, pool_size: int
) -> np.ndarray:
    """log(1 - (1 - target_frequencies) ** batch_size * (1 - 1 / pool_size) ** negative_count).

    This is the log probability that an item is sampled at least once, as a target or a uniform
    negative. It has no floor, because among millions of items most probabilities are tiny.
    """
    with np.errstate(divide="ignore"):  # log(0), for an item that is always sampled
        log_exclusion = batch_size * np.log1p(-target_frequencies)
        if negative_count:
            log_exclusion += negative_count * np.log1p(-1 / pool_size)
    return np.log(-np.expm1(log_exclusion)).astype(np.float32)


@dataclass(frozen=True)
class BatchSampler:
    interactions: Interactions
    embedding_indices: EmbeddingIndices
    settings: TrainingSettings
    rng: np.random.Generator

    def shuffle_runs(self, positions: np.ndarray) -> np.ndarray:
        """Cut the ascending `positions` into runs of up to RUN_LENGTH, and permute the runs."""
        visitor_indices = self.interactions.visitor_indices[positions]
        starts = np.flatnonzero(get_indices_in_runs(visitor_indices) % RUN_LENGTH == 0)
        ends = np.append(starts[1:], len(positions))
        order = self.rng.permutation(len(starts))
        return positions[concatenate_ranges(starts[order], ends[order])]

    def iterate_batches(self, epochs: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Make one shuffled pass over each array of positions in `epochs`."""
        settings, item_indices = self.settings, self.interactions.item_indices
        pool = np.flatnonzero(np.bincount(item_indices))
        negative_count = settings.uniform_negatives
        for positions in epochs:
            target_counts = np.bincount(item_indices[positions], minlength=pool[-1] + 1)
            frequencies = target_counts / len(positions)
            shuffled = self.shuffle_runs(positions)
            for start in range(0, len(shuffled), settings.batch_size):
                batch, candidates = make_batch(
                    self.interactions,
                    self.embedding_indices,
                    shuffled[start : start + settings.batch_size],
                    ComponentIndices(self.rng.choice(pool, negative_count)),
                    settings.history_length,
                )
                if settings.correct_sampling:
                    correction = compute_log_inclusion(
                        frequencies[candidates], len(batch.targets), negative_count, len(pool)
                    )
                    batch = batch._replace(log_inclusion=correction)
                yield batch
