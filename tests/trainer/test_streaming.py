"""Training where only a sample of the histories is in memory."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from partrec.core.examples import ExamplesSummary, HistorySample
from partrec.core.latest_day import DAY_MICROSECONDS
from partrec.recommender.model.embeddings import Provenance
from partrec.trainer import warm_start
from partrec.trainer.dataset import Dataset
from partrec.trainer.training import train_model
from tests.examples import create_histories, create_visitors, write_examples
from tests.trainer.datasets import (
    ALL_ITEMS,
    FAMILY_COUNT,
    generate_sessions,
    make_catalogue,
    make_dataset,
    make_fast_settings,
    rank_items,
)


def stream_others(dataset, is_sampled, partition_count=2):
    histories, visitors = dataset.sample.histories, np.arange(len(is_sampled))
    partitions = [
        histories.select_visitors(
            ~is_sampled & (visitors // FAMILY_COUNT % partition_count == partition)
        )
        for partition in range(partition_count)
    ]
    sample = histories.select_visitors(is_sampled), dataset.visitors, lambda _: iter(partitions)
    return replace(dataset, sample=HistorySample(*sample))


def test_training_learns_from_the_streamed_partitions():
    dataset = make_dataset(generate_sessions(600))
    dataset = stream_others(dataset, np.arange(600) % FAMILY_COUNT < 3)
    weights = train_model(dataset, make_fast_settings(attributes=False)).final
    assert (dataset.streamed_count, weights.provenance.interaction_count) == (1500, 3000)
    streamed_items = [item for item in ALL_ITEMS if item % FAMILY_COUNT >= 3]
    for family in (3, 4, 5):  # none of whose visitors is in the sample
        ranked = rank_items(weights, [family, family + 6], streamed_items)
        assert set(ranked[:10] % FAMILY_COUNT) == {family}


@pytest.mark.parametrize(("people", "has_embedding"), [([7, 8], True), ([7, 7], False)])
def test_a_maker_s_people_are_counted_outside_the_sample(people, has_embedding):
    dataset = make_dataset([[0, 1], [2, 3], [4, 5]], people=[*people, 9])
    dataset = replace(dataset, items=make_catalogue(range(6), maker=["A"] * 4 + [None] * 2))
    dataset = stream_others(dataset, np.array([False, False, True]))
    vocabularies, _ = dataset.build_vocabularies(make_fast_settings(), None)
    assert len(vocabularies.attribute_vocabulary) == has_embedding


@pytest.mark.parametrize(
    ("trained_day", "config_hash", "expected_event_counts"),
    [
        (8, "same", [warm_start.MIN_REPLAY_EVENTS]),
        (8, "other", [warm_start.MIN_REPLAY_EVENTS, warm_start.COLD_START_EVENTS]),
        (2, "same", [warm_start.COLD_START_EVENTS]),
    ],
)
def test_only_a_training_from_scratch_loads_the_large_sample(
    tmp_path, trained_day, config_hash, expected_event_counts
):
    histories = create_histories([[0, 1]] * 10, np.arange(10).repeat(2) * DAY_MICROSECONDS)
    items, visitors = make_catalogue([0, 1]), create_visitors(list("abcdefghij"), [False] * 10)
    summary = ExamplesSummary("key", datetime.now(UTC), {}, {})
    write_examples(tmp_path, histories, items, visitors, summary)
    sample = stream_others(
        Dataset.from_histories(histories, items, visitors), np.arange(10) > 7
    ).sample
    previous = Provenance(
        config_hash,
        latest_interaction_time=trained_day * DAY_MICROSECONDS,
        interaction_count=2 * trained_day + 2,
        min_people=2,
    )
    requests = []

    def read_sample(request):
        requests.append(request)
        return sample

    warm_start.load_dataset(tmp_path, read_sample, make_fast_settings(), previous, "same")
    assert [request.event_count for request in requests] == expected_event_counts
