"""The gate's decisions and metrics."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from partrec.core.errors import ModelRejectedError
from partrec.evaluation import sanity
from partrec.evaluation.examples import EvalDataset
from partrec.recommender.model.ranker import RankerWeights
from partrec.recommender.model.ranker_features import FEATURE_NAMES, STATISTIC_NAMES
from tests.evaluation.harness import (
    GOOD,
    IDS,
    NOISY,
    GateHarness,
    count_examples,
    generate_walks,
    make_ring_model,
    write_examples,
)

BROKEN_MODELS = {
    "the same vector": replace(GOOD, id_embeddings=np.ones_like(GOOD.id_embeddings)),
    "a zero vector": replace(GOOD, id_embeddings=np.zeros_like(GOOD.id_embeddings)),
    "no better than with its part vectors shuffled": replace(
        GOOD, id_embeddings=np.random.default_rng(5).permutation(GOOD.id_embeddings)
    ),
}


@pytest.fixture
def harness(tmp_path):
    return GateHarness(tmp_path)


@pytest.fixture
def live_harness(harness):
    """GOOD is live, and was trained on the first 400 visitors."""
    harness.registry.push(str(harness.build(GOOD).run_directory / "bundle/final"))
    return harness


def get_live_comparison(verdict):
    (comparison,) = (
        c
        for c in verdict["comparisons"]
        if re.search("(candidate|model) against the live model", c["name"])
    )
    return comparison


def test_first_good_model_is_measured_by_slice_and_pushed(harness):
    assert harness.build(GOOD).evaluate()["blessed"]
    harness.push()
    assert harness.registry.get_live_uri()
    overall, slices = harness.metrics["overall"], harness.metrics["slices"]
    assert overall["cases"] == count_examples(generate_walks(400)[250:])
    assert overall["candidate"]["recall"]["low"] > 0.9
    assert overall["popularity"]["recall"]["high"] < 0.05
    assert {name: list(values) for name, values in slices.items()} == {
        "visitor": ["anonymous", "known"],
        "history": ["long", "short"],
        "part": ["head", "tail", "unviewed"],
        "family": ["Even", "Odd"],
    }
    assert all(sum(s["cases"] for s in d.values()) == overall["cases"] for d in slices.values())
    assert harness.report.metrics["ndcg"] == overall["candidate"]["ndcg"]["value"]
    assert overall["live"] is None
    assert "live_ndcg" not in harness.report.metrics


@pytest.mark.parametrize("reason", BROKEN_MODELS)
@pytest.mark.parametrize("broken", ["candidate", "final"])
def test_broken_first_model_is_rejected_although_co_views_rank_well(harness, reason, broken):
    models = {"candidate": GOOD, "final": GOOD, broken: BROKEN_MODELS[reason]}
    harness.build(models["candidate"], final=models["final"], visitor_count=1000).evaluate()
    assert harness.report.summary.startswith(f"refused: the {broken} model")
    assert harness.metrics["overall"]["candidate"] is None
    with pytest.raises(ModelRejectedError, match=reason):
        harness.push()
    assert harness.registry.get_live_uri() is None


def test_single_nan_weight_is_rejected(harness):
    dataset, embeddings = (
        EvalDataset(harness.build(GOOD).run_directory / "examples"),
        GOOD.id_embeddings.copy(),
    )
    embeddings[-1, 3] = np.nan
    result = sanity.run_sanity_checks(
        replace(GOOD, id_embeddings=embeddings), dataset.items, dataset.sample_training_examples(10)
    )
    assert result == sanity.SanityCheckResult(False, "has NaN or infinite weights")
    with pytest.raises(ModelRejectedError, match="NaN"):
        harness.build(replace(GOOD, id_embeddings=embeddings))


def test_significantly_worse_model_does_not_replace_the_live_model(live_harness):
    live = live_harness.registry.get_live_uri()
    live_harness.build(NOISY, visitor_count=550).evaluate()
    with pytest.raises(
        ModelRejectedError, match="candidate is significantly worse than the live model"
    ):
        live_harness.push()
    assert live_harness.registry.get_live_uri() == live
    assert live_harness.evaluate(tolerance_percent=100)["blessed"]


def test_equal_model_is_compared_only_on_views_after_the_live_models_data(live_harness):
    verdict = live_harness.build(
        make_ring_model(seed=1), visitor_count=500, held_out_count=300
    ).evaluate()
    assert verdict["blessed"]
    assert live_harness.metrics["overall"]["visitors"] == 100
    assert get_live_comparison(verdict)["name"] == "the candidate against the live model"


def test_final_model_worse_than_the_candidate_is_rejected(harness):
    verdict = harness.build(GOOD, final=NOISY).evaluate()
    assert "by vectors alone, is significantly worse than the candidate" in verdict["reasons"][-1]


def add_ranker(model, feature_name, weight):
    """The ranker adds `weight` times one feature to the score."""
    zeros = np.zeros(len(FEATURE_NAMES), np.float32)
    statistics = np.zeros((len(model.id_embeddings), len(STATISTIC_NAMES)), np.float32)
    kernel = np.float32([weight * (name == feature_name) for name in FEATURE_NAMES])
    hidden_layer = zeros[:, None], zeros[:1], zeros[:1]
    return model.with_ranker(RankerWeights(statistics, zeros, zeros + 1, *hidden_layer, kernel))


def test_ranker_that_penalizes_memorized_pairs_does_not_fail_the_final_model(harness):
    model = add_ranker(GOOD, "forward_count.last", -5)
    assert harness.build(model, visitor_count=2000, held_out_count=1500).evaluate()["blessed"]


def test_final_ranker_worse_than_the_candidate_s_is_rejected(harness):
    candidate, final = (add_ranker(GOOD, FEATURE_NAMES[0], weight) for weight in (0, -2))
    [reason] = harness.build(candidate, final=final).evaluate()["reasons"]
    assert "the final model's ranker is significantly worse" in reason


def test_without_new_views_the_final_model_is_compared_with_the_live_model(live_harness):
    verdict = live_harness.build(make_ring_model(seed=1)).evaluate()
    assert verdict["blessed"]
    assert "No held-out example came after the live model's" in live_harness.report.notes[0]
    assert get_live_comparison(verdict)["name"] == "the final model against the live model"
    assert get_live_comparison(verdict)["cases"] == count_examples(generate_walks(250))
    assert live_harness.metrics["overall"]["live"] is None


def test_few_new_views_are_supplemented_with_training_examples(live_harness):
    verdict = live_harness.build(NOISY, visitor_count=403).evaluate(seen_tolerance_percent=5)
    assert "final model is significantly worse than the live model" in verdict["reasons"][0]


@pytest.mark.parametrize("visitor_count", [400, 550])
@pytest.mark.parametrize(("before", "after"), [(IDS, IDS[::3]), (IDS[::3], IDS)])
def test_withdrawn_and_new_items_penalize_neither_model(harness, visitor_count, before, after):
    harness.registry.push(
        str(harness.build(GOOD, catalogue_ids=before).run_directory / "bundle/final")
    )
    verdict = harness.build(GOOD, visitor_count=visitor_count, catalogue_ids=after).evaluate()
    assert verdict["blessed"]
    comparisons = [c for c in verdict["comparisons"] if c["name"].endswith("the live model")]
    next_views, alternatives = comparisons[-2:]
    assert next_views["ours"] == next_views["theirs"] > 0.5
    assert alternatives["ours"] == pytest.approx(alternatives["theirs"], abs=0.03)


@pytest.mark.parametrize("cause", ["factors/", "another key"], ids=["corrupt", "key"])
def test_unreadable_live_model_requires_a_recorded_override(live_harness, cause):
    live = live_harness.registry.get_live_uri()
    live_harness.build(GOOD, visitor_count=450, key="other" if cause == "another key" else "key")
    if cause == "factors/":
        shutil.rmtree(f"{live}/factors")
    (reason,) = live_harness.evaluate()["reasons"]
    assert cause in reason
    assert "gate.replace_unreadable_live = true" in reason

    verdict = live_harness.evaluate(replace_unreadable_live=True)
    assert cause in verdict["overrides"][0]
    assert "replace_unreadable_live" in live_harness.report.notes[0]
    live_harness.push()
    assert live_harness.registry.get_live_uri() != live


def test_catalogue_with_different_ids_is_rejected(live_harness):
    verdict = live_harness.build(GOOD, catalogue_ids=[f"x{row}" for row in range(50)]).evaluate()
    assert "lists none of the parts" in verdict["reasons"][0]


def test_corrupt_candidate_still_gets_a_verdict(harness):
    shutil.rmtree(harness.build(GOOD).run_directory / "bundle/candidate/index")
    assert "candidate model cannot be loaded" in harness.evaluate()["reasons"][0]


@pytest.mark.parametrize("held_out_count", [0, 3])
def test_tiny_site_is_not_rejected_for_insufficient_data(harness, held_out_count):
    verdict = harness.build(GOOD, visitor_count=12, held_out_count=held_out_count).evaluate()
    assert verdict["blessed"]
    assert ("Too few visitors" if held_out_count else "nothing was measured") in str(
        verdict["notes"]
    )
    assert (harness.metrics["overall"]["candidate"] is None) == (held_out_count == 0)


def test_examples_exclude_first_views_and_repeats_and_are_limited_per_visitor(tmp_path):
    write_examples(tmp_path, [[1, 2], [5, 6, 5, 7], np.arange(1000)], held_out_count=2)
    samples = EvalDataset(tmp_path).sample_held_out_examples(limit=5000)
    pairs = sorted(
        (sample.history, sample.target) for sample in samples if sample.visitor_index == 1
    )
    assert pairs == [(["p0005"], "p0006"), (["p0005", "p0006", "p0005"], "p0007")]
    assert len(samples) == 2 + 20
    assert len(EvalDataset(tmp_path).sample_held_out_examples(limit=7)) == 7


@pytest.mark.parametrize(("noise", "is_worse"), [(0.1, False), (2.0, True)])
def test_alternatives_and_search_are_compared_with_the_live_model(live_harness, noise, is_worse):
    model = make_ring_model(noise, seed=1)
    verdict = live_harness.build(model, visitor_count=550, search_count=150).evaluate()
    for name in ("the final model's `similar_to`", "the candidate's search"):
        expected = f"{name} is {'' if is_worse else 'not '}significantly worse than the live model"
        assert any(reason.startswith(expected) for reason in verdict["reasons"])
    assert verdict["blessed"] != is_worse


def test_unlimited_tolerance_accepts_worse_alternatives_and_search(live_harness):
    live_harness.build(make_ring_model(2.0), visitor_count=550, search_count=150)
    assert live_harness.evaluate(tolerance_percent=100)["blessed"]


def test_clicks_on_recommendations_are_reported_apart(live_harness):
    harness = live_harness.build(NOISY, visitor_count=700, held_out_count=300, click_count=100)
    verdict = harness.evaluate()
    walks, clicks = generate_walks(700), harness.metrics["recommended"]
    assert get_live_comparison(verdict)["margin"]["high"] < 0
    assert get_live_comparison(verdict)["cases"] == count_examples(walks[400:600])
    assert harness.metrics["overall"]["cases"] == count_examples(walks[400:600])
    assert clicks["cases"] == count_examples(walks[600:])
    assert clicks["live"]["ndcg"]["low"] > clicks["candidate"]["ndcg"]["high"]
    assert not any("too few" in note for note in verdict["notes"])


def test_clicks_on_the_live_model_s_output_enter_no_comparison(live_harness):
    harness = live_harness.build(NOISY, visitor_count=700, held_out_count=300, click_count=700)
    verdict = harness.evaluate()
    assert [comparison["name"] for comparison in verdict["comparisons"]] == [
        "the final model's `similar_to` against the live model"
    ]
    assert harness.metrics["overall"]["cases"] == 0
    assert "Most held-out views came from recommendations" in " ".join(verdict["notes"])
