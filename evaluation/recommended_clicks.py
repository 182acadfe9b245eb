"""Scores on the views that recommendations caused. They are reported, and decide nothing.

A visitor can click only what was shown, so these views favour the model that was live.
"""

from datetime import datetime

from ..core.report import format_count
from ..recommender.recommender import Recommender
from .examples import EvalDataset, filter_recommendable
from .metrics import compute_metrics
from .ranking import rank_by_popularity, rank_examples
from .results import SliceMetrics
from .settings import GateSettings


def score_recommended_clicks(
    dataset: EvalDataset,
    candidate: Recommender,
    live: Recommender | None,
    after: datetime | None,
    settings: GateSettings,
) -> SliceMetrics | None:
    """Score the held-out clicks later than `after`, or else all of them but without `live`."""
    k, limit = settings.k, settings.max_cases
    unseen = dataset.sample_held_out_examples(limit, after, recommended=True)
    examples = unseen or dataset.sample_held_out_examples(limit, recommended=True)
    if not (examples := filter_recommendable(examples, candidate)):
        return None
    rankings = {
        "candidate": rank_examples(candidate, examples, k),
        "popularity": rank_by_popularity(candidate, examples, k),
    }
    if live is not None and unseen:
        rankings["live"] = rank_examples(live, examples, k, restrict_to=candidate)
    return compute_metrics(examples, rankings, k, candidate.info.active_item_count).overall


def describe_recommended_clicks(
    clicks: SliceMetrics, k: int, organic_count: int, min_organic_count: int
) -> str:
    """`organic_count` is the number of examples that the gate decided on."""
    note = (
        f"Left out of the decision: {format_count(clicks.example_count, 'click')} on "
        f"recommendations, with {clicks.format_ndcg(k)}."
    )
    if organic_count >= min(min_organic_count, clicks.example_count):
        return note
    return (
        f"{note} Most held-out views came from recommendations, and the {organic_count} others "
        "are too few to show which model is better; an experiment can."
    )
