from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from partrec.catalogue.request_values import RequestError
from partrec.core.errors import ModelRejectedError, SettingsError
from partrec.core.pseudonyms import Key
from partrec.serving import Instance, Recommender
from tests.predictions import remove_ids
from tests.recommender.synthetic_catalogue import KEY, USERS


def get_ids(prediction):
    return [component.componentId for component in prediction.components]


def get_scores(prediction):
    return [component.score for component in prediction.components]


def replace_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def test_exact_search_matches_the_reference_scores(synthetic, exact):
    for visitor in range(40):
        expected = synthetic.compute_expected_scores(visitor)
        prediction = exact.predict(Instance(history=synthetic.get_history_ids(visitor), k=25))
        assert get_scores(prediction) == pytest.approx(np.sort(expected)[::-1][:25], abs=1e-5)
        scores_by_id = dict(zip(synthetic.ids, expected, strict=True))
        assert get_scores(prediction) == pytest.approx(
            [scores_by_id[i] for i in get_ids(prediction)], abs=1e-5
        )


def test_predict_many_matches_predict(synthetic, recommender):
    instances = [{"history": synthetic.get_history_ids(n)} if n % 3 else {} for n in range(300)]
    for instance, prediction in zip(instances, recommender.predict_many(instances), strict=True):
        assert get_scores(prediction) == pytest.approx(
            get_scores(recommender.predict(instance)), abs=1e-5
        )


def test_known_user_id_uses_the_stored_history(synthetic, exact):
    stored = exact.predict({"user_id": USERS[0]})
    assert remove_ids(stored) == remove_ids(
        exact.predict({"history": synthetic.get_history_ids(0)})
    )
    assert stored.source == "model"
    assert remove_ids(exact.predict({"user_id": 12})) == remove_ids(
        exact.predict({"history": synthetic.get_history_ids(2)})
    )
    by_pseudonym = exact.predict_many([{"user_id": KEY.pseudonymize(USERS[0])}], pseudonymized=True)
    assert remove_ids(by_pseudonym) == [remove_ids(stored)]


def test_request_history_replaces_the_stored_history(synthetic, exact):
    history = synthetic.get_history_ids(9)
    prediction = exact.predict({"user_id": USERS[0], "history": history})
    assert remove_ids(prediction) == remove_ids(exact.predict({"history": history}))


def test_candidate_bundle_excludes_held_out_views(synthetic, bundle, exact):
    candidate = Recommender.load(bundle.with_name("candidate"), KEY)
    stored = candidate.predict({"user_id": USERS[0]})
    expected = candidate.predict({"history": synthetic.get_history_ids(0)[:3]})
    assert remove_ids(stored) == remove_ids(expected)
    assert candidate.info.trained_through == datetime(2023, 5, 1, tzinfo=UTC)
    assert exact.info.trained_through == candidate.info.trained_through  # three views are outliers
    view_counts = [
        sum(get_scores(model.predict({"k": 3000}))) * 300 for model in (candidate, exact)
    ]
    assert view_counts == pytest.approx([1797, 1800])


def test_unknown_user_gets_results_for_the_request_history(synthetic, recommender):
    top_levels = set()
    for part in synthetic.ids[[0, 2200]]:
        prediction = recommender.predict({"user_id": "new-user", "history": [part], "k": 3})
        top_level = synthetic.items_by_id[part]["familyPath"].split("/")[0]
        assert all(
            synthetic.items_by_id[i]["familyPath"].startswith(top_level)
            for i in get_ids(prediction)
        )
        assert (prediction.source, prediction.unknown) == ("model", ["new-user"])
        top_levels.add(top_level)
    assert len(top_levels) == 2


@pytest.mark.parametrize(
    "instance, unknown",
    [({}, []), ({"user_id": "x"}, ["x"]), ({"history": ["y", "y"], "exclude": ["z"]}, ["y", "z"])],
)
def test_cold_start_returns_the_most_viewed_parts_with_source_popular(
    synthetic, exact, instance, unknown
):
    counts = Counter(part for visitor in range(300) for part in synthetic.get_history_ids(visitor))
    prediction = exact.predict(instance)
    assert [counts[i] for i in get_ids(prediction)] == sorted(counts.values(), reverse=True)[:10]
    assert (prediction.source, prediction.unknown) == ("popular", unknown)


def test_part_is_resolved_by_id_or_case_insensitive_number(synthetic, exact):
    part = synthetic.get_history_ids(4)[0]
    number = synthetic.items_by_id[part]["componentNumber"].lower()
    for field in ("similar_to", "viewed_with"):
        by_number, by_id = exact.predict_many([{field: number}, {field: int(part)}])
        assert remove_ids(by_number) == remove_ids(by_id)


def test_shared_part_number_excludes_all_its_parts(synthetic, tmp_path):
    numbers = ["2N2222"] * 2 + ["TBD"] * 200 + [None] * 2798
    catalogue = replace_column(synthetic.catalogue, "componentNumber", numbers)
    model = Recommender.load(replace(synthetic, catalogue=catalogue).build_bundle(tmp_path))
    prediction = model.predict({"history": ["2n2222", "TBD", ""], "k": 3000})
    assert set(synthetic.ids) - set(get_ids(prediction)) == set(synthetic.ids[:2])
    assert prediction.unknown == ["TBD", ""]


def test_similar_to_unviewed_part_returns_its_nearest_neighbours(synthetic, recommender):
    viewed = set(synthetic.components["componentId"].to_pylist())
    row = next(row for row, part in enumerate(synthetic.ids) if part not in viewed)
    expected = np.sort(np.delete(synthetic.vectors, row, axis=0) @ synthetic.vectors[row])[::-1]
    prediction = recommender.predict({"similar_to": synthetic.ids[row], "k": 5})
    assert get_scores(prediction) == pytest.approx(expected[:5], abs=1e-5)
    assert synthetic.ids[row] not in get_ids(prediction)


def test_viewed_with_ranks_coviews_above_ann_results(synthetic, exact):
    part = synthetic.get_history_ids(7)[0]
    coviewed_ids = {
        i
        for n in range(300)
        if part in synthetic.get_history_ids(n)
        for i in synthetic.get_history_ids(n)
    } - {part}
    prediction = exact.predict({"viewed_with": part, "k": len(coviewed_ids) + 2, "explain": True})
    assert set(get_ids(prediction)[:-2]) == coviewed_ids
    reason_types = [component.why.kind for component in prediction.components]
    assert reason_types.count("viewed_together") == len(coviewed_ids)


def test_reason_names_the_history_part_and_a_shared_attribute(synthetic, exact):
    history = [synthetic.ids[10], synthetic.ids[-10]]
    for history_id in history:
        conditions = {name: synthetic.items_by_id[history_id][name] for name in ("family", "maker")}
        prediction = exact.predict(
            {"history": history, "filter": conditions, "k": 4, "explain": True}
        )
        assert {component.why.componentId for component in prediction.components} == {history_id}
    prediction = exact.predict({"similar_to": history[1], "k": 30, "explain": True})
    shared = [c for c in prediction.components if c.why.kind == "shared_attribute"]
    assert shared
    for component in shared:
        for part in (component.componentId, history[1]):
            assert synthetic.items_by_id[part][component.why.attribute].startswith(
                component.why.value
            )
    assert exact.predict({"explain": True}).components[0].why.kind == "popular"
    assert exact.predict({"history": history}).components[0].why is None


def test_max_per_selects_greedily_in_rank_order(synthetic, exact):
    ranking = exact.predict({"history": synthetic.get_history_ids(5), "k": 3000}).components
    families, makers, expected = Counter(), Counter(), []
    for part in ranking:
        if families[part.family] < 1 and makers[part.maker] < 2:
            families[part.family] += 1
            makers[part.maker] += 1
            expected.append(part.componentId)
    for k in (10, 500):
        limits = {"family": 1, "maker": 2}
        assert (
            get_ids(
                exact.predict({"history": synthetic.get_history_ids(5), "k": k, "max_per": limits})
            )
            == expected[:k]
        )


@pytest.mark.parametrize("exact_up_to", [0, 50_000])
def test_the_catalogue_changes_without_retraining(synthetic, exact, tmp_path, exact_up_to):
    history = synthetic.get_history_ids(3)
    top_item = get_ids(exact.predict({"history": history}))[0]
    duplicate = pa.Table.from_pylist(
        [synthetic.items_by_id[top_item] | {"componentId": "0805"}], synthetic.catalogue.schema
    )
    retained = synthetic.catalogue.filter(~pc.field("componentId").isin([top_item, history[-1]]))
    changed = replace(synthetic, catalogue=pa.concat_tables([duplicate, retained]))
    model = Recommender.load(changed.build_bundle(tmp_path, exact_up_to=exact_up_to))

    prediction = model.predict({"history": history, "k": 3000, "explain": True})
    assert set(get_ids(prediction)) == set(changed.ids) - set(history)
    assert prediction.unknown == []  # a withdrawn part may still occur in a history
    assert "0805" in get_ids(model.predict({"history": history, "k": 100}))
    assert set(get_ids(model.predict({"k": 3000}))) == set(changed.ids)
    assert ("0805" in model, "805" in model, history[-1] in model) == (True, False, False)


def test_tie_breaking_is_independent_of_id_order_and_catalogue_order(synthetic, tmp_path):
    tables = ("id_embeddings", "context_embeddings", "attribute_embeddings")
    zero_weights = synthetic.replace_weights(
        **{name: getattr(synthetic.weights, name) * 0 for name in tables}
    )
    reversed_catalogue = replace(
        zero_weights, catalogue=synthetic.catalogue.take(np.arange(3000)[::-1])
    )
    rankings = [
        get_ids(
            Recommender.load(dataset.build_bundle(tmp_path / name)).predict(
                {"similar_to": "1000000", "k": 2999}
            )
        )
        for name, dataset in (("original", zero_weights), ("reversed", reversed_catalogue))
    ]
    assert rankings[0] == rankings[1]
    assert abs(np.corrcoef(np.arange(2999), np.array(rankings[0], int))[0, 1]) < 0.1


@pytest.mark.parametrize("exact_up_to", [0, 50_000])
def test_catalogue_with_only_ids_is_served(synthetic, tmp_path, exact_up_to):
    def nullify_attributes(table):
        empty = [pa.nulls(len(table), field.type) for field in table.schema]
        return pa.table([table["componentId"], *empty[1:]], schema=table.schema)

    ids_only = replace(
        synthetic,
        catalogue=nullify_attributes(synthetic.catalogue),
        components=nullify_attributes(synthetic.components),
    )
    model = Recommender.load(ids_only.build_bundle(tmp_path, exact_up_to=exact_up_to))
    history = synthetic.get_history_ids(1)
    prediction = model.predict({"history": history, "k": 3000, "max_per": {"maker": 1}})
    assert set(get_ids(prediction)) == set(synthetic.ids) - set(history)
    assert model.predict({"history": history, "filter": {"qualified": False}}).components == []
    unviewed = min(set(synthetic.ids) - set(synthetic.components["componentId"].to_pylist()))
    assert model.predict({"similar_to": unviewed}).components == []


def test_non_sequential_model_queries_with_the_user_embedding(synthetic, tmp_path):
    personalized = synthetic.replace_weights(
        recency_weights=np.empty(0, np.float32),
        user_ids=pa.array([KEY.pseudonymize(USERS[0])]),
        user_embeddings=synthetic.vectors[-1:],
    )
    model = Recommender.load(personalized.build_bundle(tmp_path), KEY)
    (top_item,) = model.predict({"user_id": USERS[0], "k": 1, "explain": True}).components
    assert (top_item.score, top_item.why.kind) == (pytest.approx(1), "user")


def test_model_with_one_nan_is_rejected(synthetic, tmp_path):
    embeddings = synthetic.weights.id_embeddings.copy()
    embeddings[5, 5] = np.nan
    with pytest.raises(ModelRejectedError, match="NaN"):
        synthetic.replace_weights(id_embeddings=embeddings).build_bundle(tmp_path)


def test_bundle_contains_no_raw_user_id_and_rejects_another_key(bundle):
    stored = b"".join(path.read_bytes() for path in bundle.rglob("*.*"))
    assert KEY.pseudonymize(USERS[0]).encode() in stored
    assert USERS[0].encode() not in stored
    assert {path.suffix for path in bundle.rglob("*.*")} <= {".npy", ".json", ".arrow"}
    with pytest.raises(SettingsError, match="restore the original key"):
        Recommender.load(bundle, Key(bytes(32)))
    with pytest.raises(RequestError, match="`user_id` needs the key"):
        Recommender.load(bundle).predict({"user_id": USERS[0]})
