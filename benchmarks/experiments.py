"""Simulates experiments that are read daily for a month, and measures the latency that one adds.

    python -m benchmarks.experiments
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.harness import describe_hardware, measure_partrec, print_table
from partrec.analytics.experiments.statistics import ArmSample, Comparison, Verdict, compare_arms
from partrec.core.experiments import Experiment
from partrec.samples.generate import generate
from partrec.serving import Recommender

DAY_COUNT = 30
CLICK_RATE, PLANTED_LIFT = 0.05, 0.1
STATED_VISITOR_COUNT = 100_000  # in docs/experiments.md
_PROPENSITY_CONCENTRATION = 20  # visitors' own click rates have a deviation about equal to the mean
_MEAN_RETURN_DAYS = 5
_LATENCY_REQUEST_COUNT = 5000


@dataclass(frozen=True)
class Scenario:
    visitor_count: int  # in both arms, by the last day
    percent: int = 50
    lift: float = 0
    tail_index: float = 2.0  # Pareto, of a visit's impressions; their variance is infinite up to 2
    treatment_loss: float = 0  # the fraction of the treatment's visitors that the logs lack


@dataclass(frozen=True)
class Outcomes:
    """Fractions of the simulated experiments in which something happened on any day."""

    any_win: float
    treatment_win: float
    missed_lift: float  # the interval excluded the true lift
    found_lift: float  # the treatment won, and on that first day the interval had the true lift
    mismatch: float
    naive_win: float  # by a fixed-horizon z-test that treats impressions as independent


def simulate_experiments(scenario: Scenario, experiment_count: int, seed: int) -> Outcomes:
    rng = np.random.default_rng(seed)
    outcomes = [_simulate_experiment(scenario, rng) for _ in range(experiment_count)]
    return Outcomes(*np.mean(outcomes, axis=0).tolist())


def _simulate_experiment(scenario: Scenario, rng: np.random.Generator) -> list[bool]:
    """The fields of Outcomes."""
    treatment_count = rng.binomial(scenario.visitor_count, scenario.percent / 100)
    logged_count = rng.binomial(treatment_count, 1 - scenario.treatment_loss)
    days = list(
        zip(
            _simulate_arm(scenario.visitor_count - treatment_count, 0, scenario.tail_index, rng),
            _simulate_arm(logged_count, scenario.lift, scenario.tail_index, rng),
            strict=True,
        )
    )
    comparisons = [
        compare_arms(a, b, (a.visitor_count, b.visitor_count), scenario.percent) for a, b in days
    ]
    verdicts = {comparison.verdict for comparison in comparisons}
    wins = [each for each in comparisons if each.verdict is Verdict.TREATMENT_WINS]
    return [
        bool(wins) or Verdict.CONTROL_WINS in verdicts,
        bool(wins),
        any(_excludes_lift(comparison, scenario.lift) for comparison in comparisons),
        bool(wins) and not _excludes_lift(wins[0], scenario.lift),
        Verdict.SAMPLE_RATIO_MISMATCH in verdicts,
        any(_is_naively_significant(*arms) for arms in days),
    ]


def _simulate_arm(
    visitor_count: int, lift: float, tail_index: float, rng: np.random.Generator
) -> Iterator[ArmSample]:
    """Yield the totals through each day. Visitors keep their own activity and click rate."""
    first_days = np.sort(rng.integers(DAY_COUNT, size=visitor_count))
    shape = _PROPENSITY_CONCENTRATION * np.array([CLICK_RATE, 1 - CLICK_RATE])
    click_rates = np.minimum(rng.beta(*shape, visitor_count) * (1 + lift), 1)
    activities = 1 + rng.pareto(tail_index, visitor_count)
    returning = np.repeat(np.arange(visitor_count), rng.geometric(0.6, visitor_count) - 1)
    return_days = first_days[returning] + rng.geometric(1 / _MEAN_RETURN_DAYS, len(returning))
    visitors = np.append(np.arange(visitor_count), returning)
    visit_days = np.append(first_days, return_days)
    visit_impressions = 1 + rng.poisson(activities[visitors])
    visit_clicks = rng.binomial(visit_impressions, click_rates[visitors])
    impressions, clicks = np.zeros((2, visitor_count), np.int64)
    for day, seen_count in enumerate(first_days.searchsorted(np.arange(DAY_COUNT), "right")):
        visits = np.flatnonzero(visit_days == day)
        np.add.at(impressions, visitors[visits], visit_impressions[visits])
        np.add.at(clicks, visitors[visits], visit_clicks[visits])
        totals = impressions[:seen_count].copy(), clicks[:seen_count].copy()
        yield ArmSample(*totals, np.ones(seen_count, np.int64))


def _excludes_lift(comparison: Comparison, lift: float) -> bool:
    return comparison.lift is not None and not comparison.lift.low <= lift <= comparison.lift.high


def _is_naively_significant(*arms: ArmSample) -> bool:
    impressions, clicks = np.array([(arm.impression_count, arm.click_count) for arm in arms]).T
    if not clicks.all():
        return False
    rates = clicks / impressions
    return abs(rates[1] - rates[0]) > 1.96 * np.sqrt((rates * (1 - rates) / impressions).sum())


def _report_simulations(experiment_count: int) -> Iterator[tuple[str, str, str]]:
    null_scenarios = {
        "20,000 visitors": Scenario(20_000),
        "2,000 visitors": Scenario(2000),
        "20,000 visitors, 10% in the treatment": Scenario(20_000, percent=10),
        "20,000 visitors, tail index 1.2": Scenario(20_000, tail_index=1.2),
    }
    for seed, (name, scenario) in enumerate(null_scenarios.items()):
        outcomes = simulate_experiments(scenario, experiment_count, seed)
        yield (
            f"False wins in {experiment_count:,} A/A tests, {name}",
            f"{outcomes.any_win:.1%} (daily z-test: {outcomes.naive_win:.1%}; "
            f"false size alarms: {outcomes.mismatch:.1%})",
            "at most 5%",
        )
    for visitor_count in (STATED_VISITOR_COUNT // 2, STATED_VISITOR_COUNT):
        scenario = Scenario(visitor_count, lift=PLANTED_LIFT)
        outcomes = simulate_experiments(scenario, experiment_count // 5, visitor_count)
        yield (
            f"A 10% lift is found within its interval, {visitor_count:,} visitors",
            f"{outcomes.found_lift:.1%} (found: {outcomes.treatment_win:.1%}; "
            f"ever outside the interval: {outcomes.missed_lift:.1%})",
            "at least 80%" if visitor_count == STATED_VISITOR_COUNT else "",
        )
    outcomes = simulate_experiments(Scenario(20_000, treatment_loss=0.1), experiment_count // 5, 9)
    yield "Size alarms when an arm loses 10% of 10,000 visitors", f"{outcomes.mismatch:.1%}", ""


def _report_latency(workspace: Path) -> Iterator[tuple[str, str, str]]:
    """The treatment is a second copy of the live model, so that both do the same work."""
    live, treatment = (Recommender.load(workspace).with_experiment(None) for _ in range(2))
    experiment = Experiment(1, live.model_version, 50, "benchmark", datetime.now(UTC))
    models = live, live.with_experiment(experiment, treatment)
    store, rng = live.catalogue.store, np.random.default_rng(0)
    for field in ("session_id", "user_id"):
        seconds = np.empty((_LATENCY_REQUEST_COUNT, len(models)))
        for index in range(_LATENCY_REQUEST_COUNT):
            history = store.ids.strings.take(rng.integers(store.active_item_count, size=5).tolist())
            instance = {field: f"visitor-{index}", "history": history}
            for position in rng.permutation(len(models)):  # the second finds warm caches
                start = time.perf_counter()
                models[position].predict(instance)
                seconds[index, position] = time.perf_counter() - start
        without, during = 1000 * np.median(seconds, axis=0)
        yield (
            f"Latency added to a request with `{field}`",
            f"{during - without:.3f} ms (median {without:.3f} to {during:.3f} ms)",
            "at most 0.1 ms",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000, help="A/A tests per scenario")
    parser.add_argument("--workspace", type=Path, help="with a model; by default, a sample")
    arguments = parser.parse_args()
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as directory:
        if (workspace := arguments.workspace) is None:
            generate(workspace := Path(directory, "site"), parts=5000, events=20_000, days=6)
            measure_partrec("init", cwd=workspace)
            measure_partrec("run", cwd=workspace)
        rows = chain(_report_latency(workspace), _report_simulations(arguments.experiments))
        print_table(["measurement", "result", "target"], rows)


if __name__ == "__main__":
    main()
