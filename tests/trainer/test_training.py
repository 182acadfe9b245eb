"""What the model learns, and which inputs training rejects."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow_recommenders as tfrs

from partrec.core.errors import DataError
from partrec.recommender.model.coviews import MAX_VIEWS_PER_VISITOR
from partrec.recommender.model.embeddings import SHARED_WEIGHT_NAMES, Provenance
from partrec.trainer.batches import BatchSampler, make_batch
from partrec.trainer.model import Factorization
from partrec.trainer.training import train_model
from partrec.trainer.weights import initialize_weights, pack_model_weights
from tests.trainer.datasets import (
    FAMILY_COUNT,
    ITEM_COUNT,
    generate_sessions,
    get_embedding_indices,
    make_catalogue,
    make_dataset,
    make_fast_settings,
    rank_items,
)


@pytest.fixture(scope="module")
def result():
    return train_model(
        make_dataset(generate_sessions(600), held_out_count=60), make_fast_settings(max_steps=5_000)
    )


def are_weights_equal(first, second):
    first, second = first.get_arrays(), second.get_arrays()
    return all(np.array_equal(first[name], second[name]) for name in SHARED_WEIGHT_NAMES)


def test_new_visitors_get_items_of_the_family_in_their_history(result):
    for family in range(FAMILY_COUNT):
        assert set(rank_items(result.final, [family, family + 12])[:10] % FAMILY_COUNT) == {family}


def test_unviewed_item_is_embedded_by_its_attributes(result):
    unviewed = range(600, 600 + FAMILY_COUNT)
    for family in range(FAMILY_COUNT):
        assert rank_items(result.final, [family], candidates=unviewed)[0] % FAMILY_COUNT == family
        assert set(rank_items(result.final, [600 + family])[:10] % FAMILY_COUNT) == {family}


def test_early_stopping_ends_training_before_max_steps(result):
    assert result.step_count < 500


def test_order_of_views_is_learned():
    chains = [[(start + step) % 30 for step in range(3)] for start in range(30)] * 20
    weights = train_model(make_dataset(chains), make_fast_settings(attributes=False)).final
    assert [rank_items(weights, [n], range(30))[0] for n in range(29)] == list(range(1, 30))


def test_seed_determines_the_model():
    dataset = make_dataset(generate_sessions(100), held_out_count=10)
    first, again, other = (
        train_model(dataset, make_fast_settings(max_steps=12, seed=s)).final for s in (1, 1, 2)
    )
    assert are_weights_equal(first, again)
    assert not are_weights_equal(first, other)


def test_only_the_final_model_is_trained_on_the_eval_split():
    dataset = make_dataset(generate_sessions(300) + [[0, 500], [1, 501]] * 30, held_out_count=60)
    result = train_model(dataset, make_fast_settings(attributes=False, max_steps=300))
    assert result.candidate.provenance.latest_interaction_time == 1_499
    assert (result.candidate.id_embeddings[-2:] == result.candidate.id_embeddings[0]).all()
    assert [rank_items(result.final, [n], [500, 501])[0] for n in (0, 1)] == [500, 501]


def test_sampled_softmax_matches_the_full_softmax_only_with_the_correction():
    """With one history for all, the full softmax ranks items by their target frequency."""
    counts = (1_500 * 0.7 ** np.arange(10)).astype(int)
    dataset = make_dataset([[10, item] for item in np.repeat(np.arange(10), counts)])

    def compute_slope(corrected):
        settings = make_fast_settings(
            batch_size=8, uniform_negatives=0, attributes=False, max_steps=500,
            learning_rate=0.02, correct_sampling=corrected,
        )  # fmt: skip
        weights = train_model(dataset, settings).final
        no_attributes = np.zeros((11, 1), int)
        id_indices = np.arange(1, 12)
        scores = weights.compute_item_vectors(
            id_indices, no_attributes
        ) @ weights.compute_query_vector(id_indices[10:], no_attributes[10:])
        return np.polyfit(np.log(counts), scores[:10] / settings.temperature, 1)[0]

    assert compute_slope(corrected=True) == pytest.approx(1, abs=0.15)
    assert compute_slope(corrected=False) < 0.6


@pytest.mark.parametrize("without_history", [True, False])
def test_user_embeddings_are_exported_only_for_signed_in_visitors(without_history):
    overrides = (
        {"history_length": 0, "attributes": False} if without_history else {"user_vectors": True}
    )
    weights = train_model(
        make_dataset(generate_sessions(240)), make_fast_settings(max_steps=200, **overrides)
    ).final
    assert weights.user_ids.to_pylist() == [f"v{n:05d}" for n in range(0, 240, 2)]
    if without_history:
        family_matches = [
            rank_items(weights, [], user=f"v{n:05d}")[:10] % FAMILY_COUNT == n % FAMILY_COUNT
            for n in range(0, 40, 2)
        ]
        assert np.mean(family_matches) > 0.8
    assert (
        not weights.remove_users(["v00002"])
        .compute_query_vector([], np.zeros((0, 1), int), "v00002")
        .any()
    )


def test_step_leaves_unused_rows_bit_identical():
    dataset = make_dataset(generate_sessions(300))
    settings = make_fast_settings(batch_size=4, uniform_negatives=4)
    rng = np.random.default_rng(0)
    vocabularies, indices = dataset.build_vocabularies(settings, None)
    model = Factorization(initialize_weights(vocabularies, settings, rng), settings)
    batch = next(
        BatchSampler(dataset.interactions, indices, settings, rng).iterate_batches(
            [dataset.interactions.find_target_positions()]
        )
    )
    before = model.read_weights()["own"]
    model.run_train_step(batch)
    after = model.read_weights()["own"]
    changed = (before.vectors != after.vectors).any(axis=1) | (before.squares != after.squares)
    assert set(np.flatnonzero(changed)) == set(batch.own_rows)
    assert isinstance(model, tfrs.Model)


def test_crawler_history_is_truncated():
    dataset = make_dataset([*generate_sessions(600), np.arange(100_000) % ITEM_COUNT])
    assert len(dataset.interactions) == 600 * 5 + MAX_VIEWS_PER_VISITOR
    assert set(
        rank_items(train_model(dataset, make_fast_settings()).final, [2, 8])[:10] % FAMILY_COUNT
    ) == {2}


def test_part_number_prefixes_get_embeddings_only_if_predictive():
    def get_embedded_prefixes(get_prefix):
        dataset = make_dataset(generate_sessions(2_000))
        numbers = [f"S{get_prefix(number):03d}-{number}" for number in range(ITEM_COUNT)]
        dataset = replace(dataset, items=make_catalogue(range(ITEM_COUNT), componentNumber=numbers))
        vocabulary = dataset.build_vocabularies(make_fast_settings(), None)[0].attribute_vocabulary
        entries = map(vocabulary.get_entry, range(1, len(vocabulary) + 1))
        return {value for column, value in entries if column == "componentNumber"}

    assert get_embedded_prefixes(lambda number: number % 3) == {"S000", "S001", "S002"}
    assert get_embedded_prefixes(lambda number: number // 30) == set()


def test_too_few_events_are_rejected():
    with pytest.raises(
        DataError, match="Too few events to train on: the train split has 8 transitions"
    ):
        train_model(make_dataset(generate_sessions(2)), make_fast_settings())


def test_minimum_example_count_gives_finite_weights():
    assert np.isfinite(
        train_model(make_dataset(generate_sessions(5)), make_fast_settings()).final.id_embeddings
    ).all()


@pytest.mark.parametrize("learning_rate", [1e6, 1e38])
def test_divergence_raises_an_error_that_names_the_settings(learning_rate):
    with pytest.raises(DataError, match="lower training.learning_rate"):
        train_model(
            make_dataset(generate_sessions(50)),
            make_fast_settings(learning_rate=learning_rate, max_steps=10),
        )


@pytest.mark.parametrize("overrides", [{}, {"user_vectors": True}, {"history_length": 0}], ids=str)
def test_training_and_serving_compute_the_same_vectors(overrides):
    dataset = make_dataset([*generate_sessions(100), list(range(20))])
    settings = make_fast_settings(**overrides)
    rng = np.random.default_rng(0)
    vocabularies, indices = dataset.build_vocabularies(settings, None)
    tables = initialize_weights(vocabularies, settings, rng)
    for table in tables.values():
        table.vectors[1:] = rng.normal(size=table.vectors[1:].shape).astype(np.float16)
    last = np.array([len(dataset.interactions) - 1])
    batch, _ = make_batch(dataset.interactions, indices, last, last[:0], settings.history_length)
    query, candidate = Factorization(tables, settings)(batch)

    weights = pack_model_weights(tables, vocabularies, Provenance())
    expected = weights.compute_query_vector(*get_embedding_indices(weights, range(19)), "v00100")
    np.testing.assert_allclose(query[0], expected, atol=1e-4)
    np.testing.assert_allclose(
        candidate, weights.compute_item_vectors(*get_embedding_indices(weights, [19])), atol=1e-4
    )
