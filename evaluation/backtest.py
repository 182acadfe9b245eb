"""Scores pushed models and count baselines on the views of chosen days."""

from datetime import UTC, date, datetime, time, timedelta

import msgspec
import numpy as np

from ..core.errors import DataError
from ..recommender.recommender import Recommender
from .confidence_intervals import estimate_proportion
from .count_baselines import CountBaselines
from .examples import EvalDataset, EvalExample
from .ranking import Ranking, rank_examples
from .results import Estimate
from .settings import GateSettings


class BacktestScores(msgspec.Struct):
    """`name` is a model's version or a baseline's name."""

    name: str
    recall: Estimate
    ndcg: Estimate
    mrr: Estimate
    trained_through: datetime | None = None
    # True if the model was trained on some of the views, which inflates its scores.
    has_seen_days: bool = False
    run: str | None = None  # the run that pushed the model
    settings: dict[str, object] = {}  # those of that run that differ between the models


class BacktestSlice(msgspec.Struct, rename={"example_count": "cases", "visitor_count": "visitors"}):
    example_count: int
    visitor_count: int
    scores: list[BacktestScores]  # empty without examples


class Backtest(BacktestSlice):
    """The inherited fields exclude the views that recommendations caused."""

    first_day: date
    last_day: date
    k: int
    recommended: BacktestSlice


def run_backtest(
    dataset: EvalDataset,
    models: list[Recommender],
    first_day: date,
    last_day: date,
    settings: GateSettings,
) -> Backtest:
    """Every model gets the same examples. The baselines count only the days before `first_day`."""
    start = datetime.combine(first_day, time(), UTC)
    end = datetime.combine(last_day + timedelta(1), time(), UTC)
    organic, recommended = (
        [
            example
            for example in dataset.sample_examples_between(
                settings.max_cases, start, end, recommended=is_recommended
            )
            if all(example.target in model for model in models)
        ]
        for is_recommended in (False, True)
    )
    if not (organic or recommended):
        raise DataError(
            f"No view from {first_day} to {last_day} follows another by the same visitor, so there "
            f"is nothing to score; the latest day is {dataset.latest_time:%Y-%m-%d}."
        )
    baselines = CountBaselines(
        dataset.select_histories_before(start),
        dataset.items["componentId"],
        dataset.people,
        dataset.min_people,
    )

    def score_examples(examples: list[EvalExample]) -> BacktestSlice:
        if not examples:
            return BacktestSlice(0, 0, [])
        scores = []
        for model in models:
            ranking = rank_examples(model, examples, settings.k)
            model_scores = _compute_scores(model.info.version, ranking, examples)
            model_scores.trained_through = model.info.trained_through
            model_scores.has_seen_days = model.info.trained_through >= start
            scores.append(model_scores)
        for name, ranking in baselines.rank_examples(examples, settings.k).items():
            scores.append(_compute_scores(name, ranking, examples))
        visitor_count = len({example.visitor_index for example in examples})
        return BacktestSlice(len(examples), visitor_count, scores)

    return Backtest(
        **msgspec.structs.asdict(score_examples(organic)),
        first_day=first_day,
        last_day=last_day,
        k=settings.k,
        recommended=score_examples(recommended),
    )


def _compute_scores(name: str, ranking: Ranking, examples: list[EvalExample]) -> BacktestScores:
    visitor_indices = np.array([example.visitor_index for example in examples])
    recall, ndcg, mrr = (
        estimate_proportion(values, visitor_indices)
        for values in (ranking.recall, ranking.ndcg, ranking.mrr)
    )
    return BacktestScores(name, recall, ndcg, mrr)
