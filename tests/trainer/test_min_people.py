"""Id embeddings and attribute embeddings need `min_people` distinct people."""

from dataclasses import replace

import pytest

from partrec.trainer.training import train_model
from tests.trainer.datasets import (
    ITEM_COUNT,
    generate_sessions,
    get_embedding_indices,
    make_catalogue,
    make_dataset,
    make_fast_settings,
)

RARE_ITEMS = [500, 501, 502]
COMMON_HISTORIES = generate_sessions(300)


def create_dataset(rare_people, min_people=2):
    """One visitor per entry of `rare_people` views RARE_ITEMS twice. They share a maker."""
    people = [*rare_people, *range(100, 100 + len(COMMON_HISTORIES))]
    dataset = make_dataset([RARE_ITEMS * 2] * len(rare_people) + COMMON_HISTORIES, people=people)
    makers = ["Common"] * ITEM_COUNT + ["Rare"] * len(RARE_ITEMS)
    return replace(
        dataset,
        items=make_catalogue([*range(ITEM_COUNT), *RARE_ITEMS], maker=makers),
        min_people=min_people,
    )


def has_rare_embeddings(weights):
    """Whether RARE_ITEMS have id embeddings, and whether their maker has an embedding."""
    id_indices, _ = get_embedding_indices(weights, RARE_ITEMS)
    return bool(id_indices.any()), "Rare" in weights.vocabulary.table["value"].to_pylist()


@pytest.fixture(scope="module")
def live_weights():
    return train_model(create_dataset([1, 2]), make_fast_settings(max_steps=10)).final


@pytest.mark.parametrize(
    ("rare_people", "min_people", "expected"),
    [
        ([1], 2, False),
        ([1] * 5, 2, False),
        ([1, -1], 2, False),
        ([1, 2], 2, True),
        ([1, 2], 3, False),
    ],
    ids=["one visitor", "one person", "unidentified", "two people", "raised minimum"],
)
def test_embeddings_require_distinct_people(rare_people, min_people, expected):
    vocabularies, indices = create_dataset(rare_people, min_people).build_vocabularies(
        make_fast_settings(), None
    )
    assert ("0500" in vocabularies.component_ids.to_pylist()) == expected
    assert ("Rare" in vocabularies.attribute_vocabulary.table["value"].to_pylist()) == expected
    assert (indices.attribute_indices[-1, 0] > 0) == expected
    assert vocabularies.people_counts.min() >= min_people


def test_warm_start_drops_embeddings_whose_support_has_fallen(live_weights):
    assert has_rare_embeddings(live_weights) == (True, True)
    result = train_model(create_dataset([1, 1]), make_fast_settings(max_steps=10), live_weights)
    assert result.final.provenance.warm_start_count == 1
    assert (
        has_rare_embeddings(result.final) == has_rare_embeddings(result.candidate) == (False, False)
    )


def test_raised_minimum_trains_from_scratch(live_weights):
    result = train_model(
        create_dataset([1, 2], min_people=3), make_fast_settings(max_steps=10), live_weights
    )
    assert result.cold_start_reason.endswith("privacy.min_people = 3")
    assert has_rare_embeddings(result.final) == (False, False)


def test_future_dated_outlier_does_not_prevent_a_warm_start():
    dataset = make_dataset(COMMON_HISTORIES)
    dataset.sample.histories.times[-1] += 47 * 3600 * 10**6
    first = train_model(dataset, make_fast_settings(max_steps=10)).final
    second = train_model(
        make_dataset(COMMON_HISTORIES + generate_sessions(30, seed=1)),
        make_fast_settings(max_steps=10),
        first,
    )
    assert second.final.provenance.warm_start_count == 1
    assert second.step_count > 0
