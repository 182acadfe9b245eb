"""Decides whether to warm-start from the live model, and which histories to load for that."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.examples import ALL_HISTORIES, HistorySample, SampleRequest
from ..core.latest_day import DAY_MICROSECONDS, find_latest_time
from ..recommender.model.counts import Counts
from ..recommender.model.embeddings import Provenance
from .dataset import Dataset
from .ranker_training import MAX_VIEWS, MIN_VIEWS
from .settings import TrainingSettings

MAX_NEW_FRACTION = 0.5  # with more new interactions than this, a warm start saves no time
MAX_LATE_GROWTH = 1.1  # fine-tuning selects by time, so it would miss late-arriving older logs
# The events in the random sample. A warm start replays them, and so needs more for a large day.
MIN_REPLAY_EVENTS, REPLAY_RATIO, COLD_START_EVENTS = 200_000, 2, 2_000_000


def load_dataset(
    directory: Path,
    read_sample: Callable[[SampleRequest], HistorySample],
    settings: TrainingSettings,
    previous: Provenance | None,
    config_hash: str,
) -> Dataset:
    """A warm start loads the people with new views and a small sample of the others."""
    if settings.user_vectors or not settings.history_length:  # each user has an embedding
        return Dataset.read(directory, read_sample(ALL_HISTORIES))
    request = SampleRequest(COLD_START_EVENTS, latest_view_count=MAX_VIEWS)
    counts = Counts.load(directory)
    if previous is None or _is_mostly_new(counts, previous):
        return Dataset.read(directory, read_sample(request))
    request = request._replace(start_time=previous.latest_interaction_time)
    replay_count = max(REPLAY_RATIO * _count_later_views(counts, previous), MIN_REPLAY_EVENTS)
    dataset = Dataset.read(directory, read_sample(request._replace(event_count=replay_count)))
    if dataset.streamed_count and find_cold_start_reason(previous, config_hash, dataset, settings):
        return replace(dataset, sample=read_sample(request))
    return dataset


def find_cold_start_reason(
    previous: Provenance, config_hash: str, dataset: Dataset, settings: TrainingSettings
) -> str | None:
    times, previous_time = dataset.interactions.times, previous.latest_interaction_time
    new_count = np.count_nonzero(times > previous_time)
    if previous.min_people < dataset.min_people:
        return f"the live model was not trained with privacy.min_people = {dataset.min_people}"
    if previous.config_hash != config_hash:
        return "the training settings or the module have changed"
    if previous.warm_start_count >= settings.warm_starts:
        return f"the limit training.warm_starts = {settings.warm_starts} is reached"
    if new_count > MAX_NEW_FRACTION * dataset.total_count or _is_mostly_new(
        dataset.counts, previous
    ):
        return "most views are new"
    if dataset.total_count - new_count > previous.interaction_count * MAX_LATE_GROWTH:
        return "many older views have arrived"
    if times.max() < previous_time:
        return "the live model was trained on later views than the examples have"
    lacked_views = not previous.has_ranker and previous.interaction_count < MIN_VIEWS
    if settings.ranker and lacked_views and np.sum(times <= find_latest_time(times)) >= MIN_VIEWS:
        return "there are now enough views for the ranker"
    return None


def _is_mostly_new(counts: Counts, previous: Provenance) -> bool:
    """Judged by whole days, so that the new views need not be loaded."""
    total_count = counts.get_views_by_day()[1].sum()
    return _count_later_views(counts, previous) > MAX_NEW_FRACTION * total_count


def _count_later_views(counts: Counts, previous: Provenance) -> int:
    """The views on the days after the latest one that `previous` was trained on."""
    days, view_counts = counts.get_views_by_day()
    return int(view_counts[days > previous.latest_interaction_time // DAY_MICROSECONDS].sum())
