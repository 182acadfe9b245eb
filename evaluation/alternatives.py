"""Judges a model's answers to `similar_to`, which next-view metrics do not cover."""

from dataclasses import dataclass

import numpy as np

from ..catalogue.response_types import Component
from ..recommender.api import Instance
from ..recommender.recommender import Recommender
from .examples import EvalDataset

_RESULT_COUNT = 10


@dataclass(frozen=True)
class Anchor:
    component_id: str
    family: str


def sample_anchors(dataset: EvalDataset, models: list[Recommender], limit: int) -> list[Anchor]:
    """Up to `limit` viewed items that have a family, and that every one of `models` lists."""
    items = dataset.items
    indices = np.random.default_rng(0).choice(len(items), min(len(items), limit), replace=False)
    return [
        Anchor(item["componentId"], item["family"])
        for item in items.select(["componentId", "family"]).take(indices).to_pylist()
        if item["family"] and all(item["componentId"] in model for model in models)
    ]


def judge_first_alternatives(
    model: Recommender, anchors: list[Anchor], restrict_to: Recommender
) -> np.ndarray:
    """float [anchors]: 1 where the first alternative that `restrict_to` lists is acceptable."""
    instances = (Instance(similar_to=anchor.component_id, k=_RESULT_COUNT) for anchor in anchors)
    first_results = (
        next((c for c in prediction.components if c.componentId in restrict_to), None)
        for prediction in model.predict_many(instances)
    )
    return np.array(list(map(_is_acceptable, first_results, anchors)), float)


def _is_acceptable(component: Component | None, anchor: Anchor) -> bool:
    """Without a grade, the family is the only evidence that the model does not supply."""
    if component is None:
        return False
    is_graded = component.match is not None and component.match.grade != "similar"
    return is_graded or component.family == anchor.family
