from dataclasses import replace

import numpy as np
import pytest

from partrec.core.event_types import EventType
from partrec.core.examples import Histories
from partrec.recommender.model.counts import Counts
from partrec.recommender.model.embeddings import ModelWeights
from partrec.recommender.model.ranker import TEMPERATURE
from partrec.recommender.model.ranker_features import FEATURE_NAMES, STATISTIC_NAMES
from partrec.trainer import ranker_training, warm_start
from partrec.trainer.item_statistics import compute_item_statistics
from partrec.trainer.ranker_examples import FirstStage
from partrec.trainer.ranker_model import RankerModel
from partrec.trainer.training import train_model
from tests.examples import create_histories
from tests.trainer.datasets import make_dataset, make_fast_settings

SETTINGS = make_fast_settings(max_steps=60)
ITEM_COUNT, RETURN_PROBABILITY = 180, 0.4
SESSION_COUNT, HELD_OUT_COUNT = 2_000, 200


def generate_returning_sessions(count, seed=0):
    """A Markov chain, so the first stage overrates older views. The fifth view may be a return."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([7, 31], (count, 5), p=[0.6, 0.4])
    sessions = (rng.integers(ITEM_COUNT, size=(count, 1)) + steps.cumsum(axis=1)) % ITEM_COUNT
    is_return = rng.random(count) < RETURN_PROBABILITY
    sessions[is_return, 4] = sessions[is_return, 2]
    return sessions.tolist()


SESSIONS = generate_returning_sessions(SESSION_COUNT)


@pytest.fixture(scope="module", autouse=True)
def _lower_min_views():
    with pytest.MonkeyPatch.context() as monkeypatch:
        for module in (ranker_training, warm_start):
            monkeypatch.setattr(module, "MIN_VIEWS", 5_000)
        yield


@pytest.fixture(scope="module")
def dataset():
    return make_dataset(SESSIONS, HELD_OUT_COUNT)


@pytest.fixture(scope="module")
def result(dataset, _lower_min_views):
    return train_model(dataset, SETTINGS)


@pytest.fixture(scope="module")
def examples(dataset, result):
    """The fifth views of new sessions."""
    weights = result.final
    first_stage = FirstStage(dataset, weights, weights.ranker.item_statistics, dataset.interactions)
    requests = make_dataset(generate_returning_sessions(600, seed=1)).interactions
    return first_stage.build_examples(requests, np.arange(4, len(requests), 5))


def compute_scores(weights, examples):
    features = examples.features.astype(np.float32)
    return np.array([weights.ranker.compute_scores(matrix.T) for matrix in features])


def test_numpy_and_tensorflow_scores_agree_after_loading(result, examples, tmp_path):
    result.final.save(tmp_path)
    scores = compute_scores(ModelWeights.load(tmp_path), examples)
    expected = RankerModel(result.final.ranker).compute_scores(examples.features)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert np.abs(scores - examples.features[:, 0]).max() > 0.1


def test_ranker_beats_the_first_stage_and_learns_the_chance_of_a_return(result, examples):
    assert result.ranker.skip_reason is None
    scores = compute_scores(result.final, examples)
    # Top-1 accuracy cannot decide this: a return has probability 0.4, and the likelier step 0.36.
    assert ranker_training.compute_gain(RankerModel(result.final.ranker), examples) > 0.25
    probabilities = np.exp(scores / TEMPERATURE)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    is_second_last = examples.features[:, FEATURE_NAMES.index("is_second_last")] > 0
    assert probabilities[is_second_last].mean() == pytest.approx(RETURN_PROBABILITY, abs=0.15)


def test_held_out_views_change_only_the_final_ranker(result):
    held_out = [session[::-1] for session in SESSIONS[-HELD_OUT_COUNT:]]
    other = train_model(
        make_dataset(SESSIONS[:-HELD_OUT_COUNT] + held_out, HELD_OUT_COUNT), SETTINGS
    )
    np.testing.assert_equal(other.candidate.ranker._asdict(), result.candidate.ranker._asdict())
    assert not np.allclose(other.final.ranker.hidden_kernel, result.final.ranker.hidden_kernel)


def test_held_out_views_that_precede_training_views_do_not_train_the_ranker(dataset, result):
    interactions = dataset.interactions
    trainer = ranker_training.RankerTrainer(dataset, SETTINGS, None)
    trainer.train(result.final, interactions, np.arange(len(interactions)) % 5 == 4)
    assert trainer.summary.example_count == 1  # the last view of all
    trainer = ranker_training.RankerTrainer(dataset, SETTINGS, None)
    trainer.train(result.final, interactions, np.zeros(len(interactions), bool))
    assert "retrieved only 0 held-back views" in trainer.summary.skip_reason


def test_warm_start_fine_tunes_the_live_ranker(result):
    dataset = make_dataset(SESSIONS + generate_returning_sessions(100, seed=2), 100)
    warm = train_model(dataset, SETTINGS, result.final)
    live_kernel = result.final.ranker.hidden_kernel
    assert warm.final.provenance.warm_start_count == 1
    np.testing.assert_array_equal(warm.candidate.ranker.hidden_kernel, live_kernel)
    assert 0 < np.abs(warm.final.ranker.hidden_kernel - live_kernel).max() < 0.05


def test_ranker_is_skipped_until_there_are_enough_views():
    small = train_model(make_dataset(SESSIONS[:900]), SETTINGS)
    assert (small.candidate.ranker, small.final.ranker) == (None, None)
    assert "needs 5,000 views to beat the first stage, and there are 4,500" in (
        small.ranker.skip_reason
    )
    grown = train_model(make_dataset(SESSIONS[:1100]), SETTINGS, small.final)
    assert grown.cold_start_reason == "there are now enough views for the ranker"
    assert "the first stage retrieved only" in grown.ranker.skip_reason


def test_ranker_that_does_not_beat_the_first_stage_is_skipped(dataset, monkeypatch):
    monkeypatch.setattr(ranker_training, "_LEARNING_RATE", 0)
    result = train_model(dataset, SETTINGS)
    assert result.final.ranker is None
    assert result.ranker.skip_reason == "it did not beat the first stage on validation views"


def test_item_statistics_count_visitors_returns_repeats_and_exits():
    histories = create_histories([[0, 1, 0], [1, 0]], repeat_counts=np.uint8([0, 3, 0, 0, 0]))
    counts = Counts.from_histories(histories, np.arange(2), 2)
    statistics = dict(zip(STATISTIC_NAMES, compute_item_statistics(counts, 2).T, strict=True))
    assert np.expm1(statistics["visitors"]) == pytest.approx([2, 2])
    assert np.exp(statistics["return_rate"]) == pytest.approx([8 / 7, 1])
    assert np.expm1(statistics["repeat_rate"]) == pytest.approx([0, 3 / 7])
    assert statistics["exit_rate"] == pytest.approx([1 / 8, -1 / 7])
    assert statistics["entry_rate"] == pytest.approx([1 / 8, 1 / 7])


def test_item_statistics_count_history_lengths_and_only_supported_pairs():
    histories = create_histories([[0, 1, 0], [1, 0, 2, 3], [0, 1]])
    counts = Counts.from_histories(histories, np.arange(3), 4)
    statistics = dict(zip(STATISTIC_NAMES, compute_item_statistics(counts, 2).T, strict=True))
    assert np.expm1(statistics["neighbour_count"]) == pytest.approx([1, 1, 0, 0])
    assert np.exp(statistics["pair_rate"]) == pytest.approx([1, 1, 1 / 2, 1 / 2])
    expected = np.repeat([(np.log(2 * 4 * 2) + 2) / 4, (np.log(4) + 2) / 2], 2)
    assert statistics["visitor_history_length"] == pytest.approx(expected, abs=0.05)


def test_train_split_lacks_the_held_out_events_that_were_merged_into_it(dataset):
    zeros = np.zeros(2, np.int8)
    histories = Histories(
        *(np.array([0, 2]), np.int32([0, 1]), zeros, zeros),
        event_types=np.int8([0, EventType.ORDER]),
        repeat_counts=np.uint8([0, 3]),
        held_out_type_increments=np.int8([0, EventType.ORDER]),
        held_out_repeat_counts=np.uint8([0, 2]),
    )
    dataset = replace(dataset, sample=dataset.sample._replace(histories=histories))
    split = dataset.select_train_split()
    assert (split.weights.tolist(), split.repeat_counts.tolist()) == ([1, 1], [0, 1])
    assert dataset.interactions.weights.tolist() == [1, 4]


def test_order_oversamples_the_first_view_of_its_item():
    interactions = make_dataset([[0, 1, 2, 1], [0, 1]]).interactions
    interactions = replace(interactions, weights=np.float32([1, 1, 2, 4, 1, 1]))
    positions = interactions.repeat_by_weight(interactions.find_target_positions())
    assert positions.tolist() == [1, 1, 1, 1, 2, 2, 5]
