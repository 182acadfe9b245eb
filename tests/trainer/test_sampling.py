"""The sampled softmax loss, its logQ correction, and batch sampling."""

import itertools
import math

import numpy as np
import pytest
import tensorflow as tf

from partrec.trainer.batches import BatchSampler, compute_log_inclusion, make_batch
from partrec.trainer.interactions import NO_ITEM
from partrec.trainer.losses import compute_sampled_softmax_loss
from tests.trainer.datasets import make_dataset, make_fast_settings

NO_PAIRS = np.zeros((0, 2), np.int32)


def compute_loss_and_gradients(queries, candidates, targets, excluded, inclusion):
    inputs = [tf.constant(queries, tf.float32), tf.constant(candidates, tf.float32)]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        loss = compute_sampled_softmax_loss(
            *inputs, targets, excluded, np.log(inclusion, dtype="f")
        )
    return float(loss), *(gradient.numpy() for gradient in tape.gradient(loss, inputs))


def test_loss_equals_the_hand_computed_value():
    loss, *_ = compute_loss_and_gradients([[1, 0]], [[2, 0], [1, 0]], [0], NO_PAIRS, [0.5, 0.1])
    target_weight, negative_weight = math.e**2 / 0.5, math.e / 0.1
    assert loss == pytest.approx(
        -math.log(target_weight / (target_weight + negative_weight)), rel=1e-6
    )


def test_gradients_equal_those_of_softmax_cross_entropy():
    rng = np.random.default_rng(0)
    queries, candidates = (tf.constant(rng.normal(size=(n, 3)), tf.float32) for n in (4, 6))
    targets, inclusion = [0, 5, 2, 2], rng.random(6)
    with tf.GradientTape() as tape:
        tape.watch([queries, candidates])
        logits = queries @ tf.transpose(candidates) - np.log(inclusion)
        reference_loss = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
    _, *gradients = compute_loss_and_gradients(queries, candidates, targets, NO_PAIRS, inclusion)
    for actual, expected in zip(
        gradients, tape.gradient(reference_loss, [queries, candidates]), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_excluded_candidate_has_zero_probability():
    arguments = [[1, 0]], [[1, 0], [9, 0], [0, 1]], [0], [[0, 1]], [1, 1, 1]
    loss, _, candidate_gradients = compute_loss_and_gradients(*arguments)
    assert loss == pytest.approx(math.log(1 + 1 / math.e))
    assert not candidate_gradients[1].any()


def test_correction_has_no_floor():
    common, rare = compute_log_inclusion(
        np.array([1e-7, 1e-8]), 1, negative_count=0, pool_size=10**8
    )
    assert common - rare == pytest.approx(math.log(10), rel=1e-5)


def test_inclusion_probabilities_match_the_sampled_frequencies():
    rng = np.random.default_rng(0)
    dataset = make_dataset([[40, item] for item in np.minimum(rng.zipf(1.5, 2_000), 39)])
    settings = make_fast_settings(batch_size=8, uniform_negatives=6)
    vocabularies, indices = dataset.build_vocabularies(settings, None)
    indices = indices._replace(id_indices=np.arange(len(dataset.items)))
    batches = BatchSampler(dataset.interactions, indices, settings, rng).iterate_batches(
        itertools.repeat(dataset.interactions.find_target_positions())
    )
    observed, declared = np.zeros((2, len(dataset.items)))
    for batch in itertools.islice(batches, 2_000):
        candidates = batch.own_rows[: len(batch.log_inclusion)]
        observed[candidates] += 1 / 2_000
        declared[candidates] = np.exp(batch.log_inclusion)
    assert declared.max() > 0.9 > 0.2 > declared.min()
    np.testing.assert_allclose(observed, declared, atol=0.035)


def test_candidates_are_distinct_and_a_visitors_other_items_are_excluded():
    dataset = make_dataset([[0, 1, 2], [3, 1]])
    _, indices = dataset.build_vocabularies(make_fast_settings(), None)
    batch, candidates = make_batch(
        dataset.interactions, indices, np.array([1, 4]), np.array([1, 1, 2, 0]), 2
    )
    assert candidates.tolist() == [0, 1, 2]
    assert batch.targets.tolist() == [1, 1]
    assert batch.excluded.tolist() == [[0, 0], [0, 2]]
    assert batch.history.tolist() == [[0, NO_ITEM], [1, NO_ITEM]]


def test_first_views_and_repeats_are_not_targets():
    assert make_dataset([[0, 1, 0, 2], [2, 1]]).interactions.find_target_positions().tolist() == [
        1,
        3,
        5,
    ]


def test_shuffle_is_a_permutation_of_the_positions():
    dataset = make_dataset([list(range(length)) for length in (40, 2, 17, 5)])
    positions = dataset.interactions.find_target_positions()
    order = BatchSampler(
        dataset.interactions, None, make_fast_settings(), np.random.default_rng(0)
    ).shuffle_runs(positions)
    assert sorted(order) == positions.tolist() != order.tolist()
