import random

import numpy as np
import pytest

from partrec.catalogue.request_values import RequestError
from partrec.serving import Recommender
from tests.recommender.synthetic_catalogue import SyntheticCatalogue


def sample_conditions(part, rng):
    """By column: a request's condition, and an equivalent Python predicate."""
    top_level = part["familyPath"].split("/")[0]
    low = rng.choice([0, 20, 100, 5000])
    conditions = {
        "qualified": (part["qualified"], lambda value: value == part["qualified"]),
        "maker": ([part["maker"].upper(), "Nobody"], lambda value: value == part["maker"]),
        "familyPath": (top_level, lambda value: value.startswith(f"{top_level}/")),
        "radiationTolerance": ({"min": low}, lambda value: value is not None and value >= low),
        **{name: (part[name], part[name].__eq__) for name in ("family", "style", "nasaGroup")},
    }
    return dict(rng.sample(list(conditions.items()), rng.randrange(4)))


def test_response_has_k_distinct_eligible_parts_or_all_of_them(synthetic, recommender):
    rng, parts = random.Random(0), list(synthetic.items_by_id.values())
    result_counts = set()
    for _ in range(150):
        conditions = sample_conditions(rng.choice(parts), rng)
        history = rng.choice([[], synthetic.get_history_ids(rng.randrange(300))])
        instance = {
            "history": history,
            "filter": {name: condition for name, (condition, _) in conditions.items()},
        }
        top_results = recommender.predict(instance | {"k": rng.choice([1, 60])}).components
        exclude, k = [part.componentId for part in top_results], rng.choice([1, 10, 200, 4000])
        eligible = {
            part["componentId"]
            for part in parts
            if all(predicate(part[name]) for name, (_, predicate) in conditions.items())
        } - {*history, *exclude}

        results = recommender.predict(instance | {"k": k, "exclude": exclude}).components
        actual_ids = {part.componentId for part in results}
        assert len(results) == len(actual_ids) == min(k, len(eligible))
        assert actual_ids <= eligible
        assert [part.score for part in results] == sorted((p.score for p in results), reverse=True)
        result_counts.add(len(actual_ids))
    assert {0, 1, 10, 200} <= result_counts


def test_path_filter_matches_only_complete_levels(synthetic, exact):
    path = synthetic.catalogue["familyPath"][0].as_py()
    parent = path.rpartition("/")[0]

    def find_paths(prefix):
        prediction = exact.predict({"filter": {"familyPath": prefix}, "k": 3000})
        return {
            synthetic.items_by_id[part.componentId]["familyPath"] for part in prediction.components
        }

    descendants = {
        p for p in synthetic.catalogue["familyPath"].to_pylist() if p.startswith(f"{parent}/")
    }
    assert find_paths(parent) == find_paths(f"{parent}/") == descendants
    assert find_paths(path) == {path}
    assert find_paths(parent[:-1]) == set()


def test_range_is_inclusive_and_excludes_missing_values(exact):
    def find_values(condition):
        prediction = exact.predict({"filter": {"radiationTolerance": condition}, "k": 3000})
        return {part.extra["radiationTolerance"] for part in prediction.components}

    assert find_values({"min": 50, "max": 150}) == {50, 100, 150}
    assert find_values({"max": 10}) == {5, 10}
    assert find_values([20, {"min": 1000}]) == {20, 1000}
    assert find_values([]) == set()


@pytest.mark.parametrize(
    "instance, message",
    [
        ({"filter": {"makers": "x"}}, "`filter.makers`; did you mean `maker`"),
        ({"filter": {"qualified": "true"}}, "`filter.qualified` must be true or false"),
        ({"filter": {"maker": {"min": 1}}}, "`filter.maker` must be text"),
        ({"filter": {"radiationTolerance": "high"}}, "`filter.radiationTolerance` must be a num"),
        ({"filter": {"radiationTolerance": {"from": 1}}}, "not `from`"),
        ({"filter": {"radiationTolerance": {"min": 2, "max": 1}}}, "`min` above its `max`"),
        ({"max_per": {"famly": 1}}, "`max_per.famly`; did you mean `family`"),
        ({"similar_to": "1", "viewed_with": "2"}, "not both"),
        ({"history": "1000001"}, "`history`"),
    ],
)
def test_invalid_request_error_names_the_field(exact, instance, message):
    with pytest.raises(RequestError, match=message):
        exact.predict(instance)


@pytest.fixture(scope="module")
def large_catalogue(tmp_path_factory):
    """Too many unique vectors for exact search, or to re-rank all that match a filter."""
    synthetic = SyntheticCatalogue.generate(item_count=150_000, visitor_count=12_000)
    catalogue = synthetic.catalogue.append_column("lot", [np.random.default_rng(0).random(150_000)])
    lots = catalogue["lot"].to_numpy()
    parameters = [f'{{"Voltage": "{voltage:.0f}V"}}' for voltage in np.ceil(1000 * lots)]
    catalogue = catalogue.append_column("parameters", [parameters])
    synthetic = SyntheticCatalogue(
        catalogue, synthetic.components, synthetic.histories, synthetic.weights
    )
    return synthetic, Recommender.load(synthetic.build_bundle(tmp_path_factory.mktemp("large")))


@pytest.mark.parametrize(
    "name, selectivity",
    [
        *(("lot", selectivity) for selectivity in (1, 0.9, 0.2, 0.1, 0.01, 0.0001)),
        *(("Voltage", selectivity) for selectivity in (0.9, 0.12, 0.01)),
    ],
)
def test_approximate_recall_at_10_holds_at_every_selectivity(large_catalogue, name, selectivity):
    synthetic, model = large_catalogue
    is_match = synthetic.catalogue["lot"].to_numpy() <= selectivity
    bound = selectivity if name == "lot" else f"{selectivity}kV"
    conditions = {name: {"max": bound}} if selectivity < 1 else {}
    hit_counts = []
    for visitor in range(60):
        tenth_score = np.partition(synthetic.compute_expected_scores(visitor)[is_match], -10)[-10]
        prediction = model.predict(
            {"history": synthetic.get_history_ids(visitor), "filter": conditions}
        )
        assert all(part.extra["lot"] <= selectivity for part in prediction.components)
        hit_counts.append(sum(part.score >= tenth_score - 1e-5 for part in prediction.components))
    assert np.mean(hit_counts) >= 9.5


def test_sampled_cells_serve_a_broad_filter_that_excludes_the_nearest_parts(
    large_catalogue, monkeypatch
):
    monkeypatch.setattr("partrec.recommender.ann.index._MIN_SAMPLED_MATCH_COUNT", 0)
    synthetic, model = large_catalogue
    families = synthetic.catalogue["family"].dictionary_encode().combine_chunks()
    hit_counts = []
    for visitor in range(30):
        scores = synthetic.compute_expected_scores(visitor)
        codes = families.indices.to_numpy()
        other_codes = np.setdiff1d(codes, codes[np.argpartition(-scores, 500)[:500]])
        is_match = np.isin(codes, other_codes) & (synthetic.catalogue["lot"].to_numpy() <= 0.5)
        conditions = {
            "family": families.dictionary.take(other_codes).to_pylist(),
            "Voltage": {"max": "500V"},
        }
        request = {"history": synthetic.get_history_ids(visitor), "filter": conditions}
        components = model.predict(request).components
        assert all(part.extra["lot"] <= 0.5 for part in components)
        tenth_score = np.partition(scores[is_match], -10)[-10]
        hit_counts.append(sum(part.score >= tenth_score - 1e-5 for part in components))
    assert np.mean(hit_counts) >= 9.5
