"""The contract of every retriever, and the stages that consume their candidates."""

import numpy as np
import pytest

from partrec.recommender.api import Instance
from partrec.recommender.candidates import Candidates
from partrec.recommender.filtering import remove_excluded
from partrec.recommender.query import build_query
from partrec.recommender.ranking import rank_candidates
from partrec.recommender.retrievers import MODEL_RETRIEVER_TYPES


def create_queries(synthetic, bundle, **fields):
    history = synthetic.get_history_ids(7)
    instances = {
        "history": Instance(history=history, **fields),
        "viewed_with": Instance(viewed_with=history[0], **fields),
        "similar_to": Instance(similar_to=history[0], **fields),
        "cold start": Instance(**fields),
        "unknown anchor": Instance(similar_to="no such part", **fields),
    }
    return {
        name: build_query(bundle.catalogue, bundle, instance, None)
        for name, instance in instances.items()
    }


def test_query_type_determines_the_sources(synthetic, exact):
    sources = {
        name: [cls.source for cls in MODEL_RETRIEVER_TYPES if cls.supports_query(query)]
        for name, query in create_queries(synthetic, exact.bundle).items()
    }
    assert sources == {
        "history": ["ann", "coviews"],
        "viewed_with": ["ann", "coviews"],
        "similar_to": ["ann"],
        "cold start": ["popularity"],
        "unknown anchor": [],
    }


@pytest.mark.parametrize("retriever_type", MODEL_RETRIEVER_TYPES)
@pytest.mark.parametrize("conditions", [{}, {"qualified": False}])
def test_retriever_returns_its_top_matching_items_in_order(
    synthetic, exact, retriever_type, conditions
):
    bundle, source = exact.bundle, retriever_type.source
    queries = create_queries(synthetic, bundle, filter=conditions).values()
    supported_queries = list(filter(retriever_type.supports_query, queries))
    assert supported_queries
    for query in supported_queries:
        retriever = retriever_type(query)
        scores = retriever.retrieve(3000, None).scores[source]
        components = bundle.catalogue.create_components(list(scores), list(scores.values()))
        matches = [
            row
            for row, component in zip(scores, components, strict=True)
            if not conditions or component.qualified is False
        ]
        expected = sorted(matches, key=lambda row: (-scores[row], row))[:3]
        actual = retriever.retrieve(3, bundle.catalogue.create_filter(query.predicates))
        assert actual.rows == expected != []
        assert actual.scores == {source: {row: scores[row] for row in expected}}


def test_merged_candidates_retain_each_score_and_rank_by_the_last_source():
    ann = Candidates.from_arrays("ann", np.array([7, 9, 3]), np.array([0.75, 0.5, 0.25]))
    coviews = Candidates.from_arrays("coviews", np.array([3, 4]), np.array([1.5, 0.5]))
    merged = remove_excluded(Candidates.merge([ann, coviews]), {7})
    assert {source: scores[3] for source, scores in merged.scores.items()} == {
        "ann": 0.25,
        "coviews": 1.5,
    }
    assert list(rank_candidates(merged, 10).items()) == [(3, 1.5), (4, 0.5), (9, 0.5)]


@pytest.mark.parametrize("excluded_count", [19, 25, 35, 200])
def test_excluding_the_top_items_returns_the_next_ones(synthetic, exact, excluded_count):
    for visitor in range(40):
        instance = {"history": synthetic.get_history_ids(visitor)}
        ranking = exact.predict(instance | {"k": 3000}).components
        exclude = [component.componentId for component in ranking[:excluded_count]]
        actual = exact.predict(instance | {"exclude": exclude, "k": 3}).components
        assert actual == ranking[excluded_count : excluded_count + 3]
