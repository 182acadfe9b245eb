"""Ranks the part that a visitor chose after a search, among that search's results."""

import math
from contextlib import suppress

import numpy as np

from ..catalogue.request_values import RequestError
from ..recommender.api import Instance
from ..recommender.recommender import Recommender
from .examples import EvalExample
from .ranking import Ranking


def rank_searches(model: Recommender, examples: list[EvalExample], k: int) -> Ranking:
    """The rank is the position in the response, since equal text matches may share a score."""
    ranks = np.array([_find_target(model, example, k) for example in examples])
    return Ranking(ranks, recommended_ids=[], has_finite_scores=True)


def _find_target(model: Recommender, example: EvalExample, k: int) -> float:
    instance = Instance(query=example.query, history=example.history, k=k)
    with suppress(RequestError):  # a logged query may exceed the limits
        for rank, component in enumerate(model.predict(instance).components, 1):
            if component.componentId == example.target:
                return rank
    return math.inf
