"""The comparison with the best recent model, and live models that are not comparable."""

import shutil
from dataclasses import replace

import pytest

from partrec.recommender.model.embeddings import Provenance
from tests.evaluation.harness import GOOD, NOISY, GateHarness, make_ring_model

DAILY_VISITORS = 150
# Each level loses less than TOLERANCE_PERCENT of the previous level's NDCG.
NOISE_LEVELS = [0.5, 0.55, 0.58, 0.61, 0.66, 0.72]
TOLERANCE_PERCENT = 20


def evaluate_next_day(harness, model, **settings):
    harness.build(
        model, visitor_count=DAILY_VISITORS * (harness.run_count + 2), held_out_count=DAILY_VISITORS
    )
    verdict = harness.evaluate(**{"tolerance_percent": TOLERANCE_PERCENT} | settings)
    if verdict["blessed"]:
        harness.push()
    return verdict


def get_reference_uri(registry):
    version = registry.read_state().reference_version
    return version and registry.get_bundle_uri(version)


def get_baseline_names(verdict):
    names = (comparison["name"].partition(" against ")[2] for comparison in verdict["comparisons"])
    return list(dict.fromkeys(name for name in names if name.endswith("model")))


@pytest.fixture(scope="module")
def degraded_harness(tmp_path_factory):
    """Slightly worse models were evaluated until one was rejected."""
    harness = GateHarness(tmp_path_factory.mktemp("degraded"))
    harness.verdicts = []
    for noise in NOISE_LEVELS:
        harness.verdicts.append(evaluate_next_day(harness, make_ring_model(noise)))
        if not harness.verdicts[-1]["blessed"]:
            break
    return harness


@pytest.fixture
def harness(degraded_harness, tmp_path):
    copy = GateHarness(tmp_path)
    shutil.copytree(degraded_harness.paths.data, copy.paths.data)
    copy.run_count = degraded_harness.run_count
    copy.rejected_model = make_ring_model(NOISE_LEVELS[copy.run_count - 1])
    return copy


def test_small_losses_do_not_accumulate_beyond_the_tolerance(degraded_harness):
    first, *blessed, rejected = degraded_harness.verdicts
    assert len(blessed) >= 3  # so registry.keep alone would have pruned the first version
    assert {verdict["reference_version"] for verdict in blessed} == {first["version"]}
    assert "the candidate is significantly worse" in rejected["reasons"][0]
    assert all("than the best recent model" in reason for reason in rejected["reasons"])
    popularity, live, best = rejected["comparisons"][:3]
    assert live["cases"] == best["cases"] == popularity["cases"]
    assert live["ours"] == best["ours"]


def test_expired_reference_does_not_reject(harness):
    verdict = evaluate_next_day(harness, harness.rejected_model, best_recent_days=0)
    assert verdict["blessed"]
    assert get_baseline_names(verdict) == ["the live model"]


def test_better_model_becomes_the_reference_until_it_is_rolled_back(harness):
    reference_uri = get_reference_uri(harness.registry)
    assert evaluate_next_day(harness, GOOD)["reference_version"] is None
    assert get_reference_uri(harness.registry) is None
    harness.registry.rollback()
    assert get_reference_uri(harness.registry) == reference_uri


def test_accepted_loss_does_not_reject_later_models(harness):
    assert evaluate_next_day(harness, NOISY, tolerance_percent=100)["blessed"]
    assert evaluate_next_day(harness, NOISY)["blessed"]


def test_corrupt_reference_adds_a_note_and_does_not_reject(harness):
    shutil.rmtree(f"{get_reference_uri(harness.registry)}/factors")
    verdict = evaluate_next_day(harness, harness.rejected_model)
    assert verdict["blessed"]
    assert "Not compared with the best recent model" in verdict["notes"][0]


@pytest.mark.parametrize(
    ("live_min_people", "min_people", "expected"), [(0, 2, True), (2, 3, True), (3, 2, False)]
)
def test_only_a_higher_minimum_exempts_a_model_from_the_comparison(
    tmp_path, live_min_people, min_people, expected
):
    harness = GateHarness(tmp_path)
    evaluate_next_day(harness, replace(GOOD, provenance=Provenance(min_people=live_min_people)))
    verdict = evaluate_next_day(
        harness, replace(NOISY, provenance=Provenance(min_people=min_people))
    )
    assert verdict["blessed"] == expected
    assert (f"privacy.min_people = {min_people}" in str(verdict["notes"])) == expected
