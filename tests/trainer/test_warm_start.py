"""Warm starts from the live model while items are added and removed."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from partrec.components.trainer import trainer
from partrec.core.settings import Paths
from partrec.recommender.bundle.registry import Registry
from partrec.trainer.settings import TrainingSettings
from partrec.trainer.training import train_model
from partrec.trainer.weights import pack_model_weights, warm_start_weights
from tests.trainer.datasets import (
    FAMILY_COUNT,
    generate_sessions,
    get_embedding_indices,
    make_dataset,
    make_fast_settings,
    rank_items,
)
from tests.workspaces import resolve_live_model

YESTERDAY = [[item + 12 for item in session] for session in generate_sessions(600)]


@pytest.fixture(scope="module")
def live():
    return train_model(make_dataset(YESTERDAY, held_out_count=30), make_fast_settings())


def test_each_item_starts_from_its_previous_vector(live):
    # Items 0 to 11 are new and sort first, so every index shifts; those from 72 on are removed.
    today = make_dataset(generate_sessions(300, item_count=72))
    vocabularies, _ = today.build_vocabularies(make_fast_settings(), live.final)
    weights = warm_start_weights(
        live.final, vocabularies, make_fast_settings(), np.random.default_rng(0)
    )
    warm_started = pack_model_weights(weights, vocabularies, live.final.provenance)
    assert len(warm_started.component_ids) == 72
    for method in "compute_item_vectors", "compute_context_vectors":
        for item in range(72):
            before, after = (
                getattr(model, method)(*get_embedding_indices(model, [item]))
                for model in (live.final, warm_started)
            )
            np.testing.assert_array_equal(before, after)


def test_new_day_is_learned_in_few_steps_and_old_days_are_not_forgotten(live):
    new_day = [[12, 0], [13, 1]] * 20 + generate_sessions(30, seed=1)
    warm = train_model(
        make_dataset(YESTERDAY + new_day, held_out_count=10), make_fast_settings(), live.final
    )
    assert warm.final.provenance.warm_start_count == 1
    assert warm.step_count < live.step_count / 5
    assert rank_items(warm.final, [12], candidates=range(132))[0] == 0
    top_items = rank_items(warm.final, [15, 21], candidates=range(12, 132))[:10]
    assert set(top_items % FAMILY_COUNT) == {3}


def test_warm_start_without_new_views_takes_no_steps(live):
    dataset = make_dataset(YESTERDAY, held_out_count=30)
    assert train_model(dataset, make_fast_settings(), live.final).step_count == 0


@pytest.mark.parametrize(
    ("histories", "overrides", "reason"),
    [
        (YESTERDAY, {"dimensions": 8}, "settings or the module have changed"),
        (YESTERDAY, {"warm_starts": 0}, "training.warm_starts = 0 is reached"),
        (YESTERDAY * 3, {}, "most views are new"),
        (YESTERDAY[:100], {}, "later views than the examples have"),
    ],
    ids=["other settings", "full training due", "mostly new views", "views removed"],
)
def test_unsuitable_live_model_causes_a_cold_start(live, histories, overrides, reason):
    trained = train_model(make_dataset(histories), make_fast_settings(**overrides), live.final)
    assert trained.final.provenance.warm_start_count == 0
    assert trained.cold_start_reason.endswith(reason)


def test_step_warm_starts_unless_the_live_model_is_corrupt(trained, tmp_path):
    paths = Paths(data=str(tmp_path))
    shutil.copytree(trained / "data/registry", paths.registry)
    examples = next(trained.glob("data/runs/**/examples.json")).parent

    def run_trainer(name):
        output = str(tmp_path / name)
        return trainer(
            examples=str(examples),
            live_model=resolve_live_model(paths, tmp_path / f"{name}-live"),
            model=output,
            paths=paths,
            training=TrainingSettings(),
        )

    assert run_trainer("warm").metrics["warm_starts"] == 1
    Path(Registry(paths.registry).get_live_uri(), "factors/own.npy").write_bytes(b"corrupt")
    assert run_trainer("cold").metrics["warm_starts"] == 0
