"""The SavedModel and the TensorBoard logs."""

import numpy as np
import pytest
import tensorflow as tf

from partrec.recommender.model.embeddings import SHARED_WEIGHT_NAMES, Provenance
from partrec.trainer.export import export_saved_model
from partrec.trainer.weights import initialize_weights, pack_model_weights
from tests.trainer.datasets import (
    generate_sessions,
    get_embedding_indices,
    make_dataset,
    make_fast_settings,
)


def make_random_weights(dataset, settings):
    rng = np.random.default_rng(0)
    vocabularies, _ = dataset.build_vocabularies(settings, None)
    weights = pack_model_weights(
        initialize_weights(vocabularies, settings, rng), vocabularies, Provenance()
    )
    tables = weights.get_arrays()
    for name in SHARED_WEIGHT_NAMES:
        tables[name][:] = rng.normal(size=tables[name].shape)
    tables["attributes"][0] = 0
    return weights


@pytest.mark.parametrize(
    "overrides", [{}, {"user_vectors": True, "directed": False}, {"history_length": 0}], ids=str
)
def test_saved_model_vectors_equal_the_served_vectors(tmp_path, overrides):
    dataset = make_dataset([*generate_sessions(200), [3, 777]])  # 777 has no id embedding
    weights = make_random_weights(dataset, make_fast_settings(**overrides))
    export_saved_model(weights, dataset.items, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))

    for history, user in ([5], ""), ([9, 777, 4], "v00002"), (list(range(20)), "v00001"):
        ids = [f"{item:04d}" for item in history]
        padded = tf.constant([["", *ids[:-1], "no such part", ids[-1], ""]])
        output = loaded.signatures["serving_default"](history=padded, user=tf.constant([user]))
        expected = weights.compute_query_vector(*get_embedding_indices(weights, history), user)
        np.testing.assert_allclose(output["vector"][0], expected, atol=1e-5)
    output = loaded.signatures["part"](component_id=tf.constant(["0007", "0777"]))
    expected = weights.compute_item_vectors(*get_embedding_indices(weights, [7, 777]))
    np.testing.assert_allclose(output["vector"], expected, atol=1e-5)


def test_graph_does_not_grow_with_the_catalogue(tmp_path):
    sizes = []
    for count in 200, 9_000:
        dataset = make_dataset([[item, item + 1] for item in range(count)])
        export_saved_model(
            make_random_weights(dataset, make_fast_settings()), dataset.items, tmp_path / str(count)
        )
        sizes.append((tmp_path / str(count) / "saved_model.pb").stat().st_size)
    assert sizes[1] < 1.02 * sizes[0]


def test_run_writes_tensorboard_logs(trained):
    [log] = trained.glob("data/runs/**/logs/events.out.tfevents.*")
    events = map(
        tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(log)).as_numpy_iterator()
    )
    tags = {value.tag for event in events for value in event.summary.value}
    assert tags == {"training/loss", "validation/ndcg"}
