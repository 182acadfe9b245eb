import random
from dataclasses import replace

import numpy as np
import pytest

from partrec.catalogue.alternatives import search
from partrec.catalogue.alternatives.settings import AlternativesSettings
from partrec.catalogue.index_segments import IndexOptions
from partrec.core.errors import SettingsError
from partrec.recommender.bundle.registry import ModelLocation
from partrec.recommender.model.choice_table import ChoiceTable
from partrec.recommender.recommender import Recommender
from tests.catalogue.alternatives.parts import (
    MLCC,
    create_capacitor,
    create_part,
    find_alternatives,
    list_ids,
)
from tests.catalogue.stores import build_recommender, build_store
from tests.recommender.synthetic_catalogue import KEY

IN_STOCK_FIRST = IndexOptions(AlternativesSettings(in_stock_first=True))


@pytest.fixture(scope="module")
def transistors():
    """(type, package, volts, amperes) by id. The SOT-23 buckets are too large to compare whole."""
    rng = random.Random(0)
    return {
        f"Q{index}": (
            rng.choice(["NPN", "PNP"]),
            rng.choices(["SOT-23", "TO-92"], [9, 1])[0],
            rng.randrange(10, 50),
            rng.randrange(1, 40),
        )
        for index in range(2500)
    }


@pytest.fixture(scope="module")
def served(transistors, tmp_path_factory):
    parts = [
        create_part(
            part_id,
            "BJT",
            {"Type": polarity, "Vceo": f"{volts}V", "Ic": f"{amperes}A"},
            style,
            maker="Rare" if index % 500 == 499 else f"Maker {index % 7}",
        )
        for index, (part_id, (polarity, style, volts, amperes)) in enumerate(transistors.items())
    ]
    return build_recommender(tmp_path_factory.mktemp("order"), parts)


@pytest.mark.parametrize("part_id", ["Q0", "Q1", "Q2", "Q3"])
def test_the_whole_list_agrees_with_brute_force(served, transistors, part_id):
    original = transistors[part_id]

    def compute_grade(other):
        if other[:2] != original[:2] or other[2] < original[2] or other[3] < original[3]:
            return "similar"
        return "equivalent" if other == original else "upgrade"

    components = find_alternatives(served, part_id, k=len(transistors))
    expected = {key: compute_grade(other) for key, other in transistors.items() if key != part_id}
    assert {c.componentId: c.match.grade for c in components} == expected
    grades, scores = [c.match.grade for c in components], [c.score for c in components]
    assert grades == sorted(expected.values(), key=["equivalent", "upgrade", "similar"].index)
    assert scores == sorted(scores, reverse=True)
    graded_ids = [c.componentId for c in components if c.match.grade != "similar"]
    assert list_ids(served, part_id, k=len(transistors), min_grade="upgrade") == graded_ids


@pytest.mark.parametrize("conditions", [{}, {"maker": "Maker 3"}])
def test_pages_neither_repeat_nor_skip(served, conditions):
    pages = [list_ids(served, "Q0", k=70, offset=n, filter=conditions) for n in range(0, 350, 70)]
    assert sum(pages, []) == list_ids(served, "Q0", k=350, filter=conditions)


def test_a_selective_filter_finds_every_match(served):
    actual = list_ids(served, "Q0", filter={"maker": "Rare"})
    assert sorted(actual) == ["Q1499", "Q1999", "Q2499", "Q499", "Q999"]


def test_exclusions_and_caps_keep_the_order(served):
    components = find_alternatives(served, "Q0", k=100)
    ids = [c.componentId for c in components]
    assert list_ids(served, "Q0", k=5, exclude=ids[:30]) == ids[30:35]
    first_ids = {}
    for component in components:
        first_ids.setdefault(component.maker, component.componentId)
    assert list_ids(served, "Q0", k=5, max_per={"maker": 1}) == [*first_ids.values()][:5]


def test_fewer_and_smaller_differences_come_first(tmp_path):
    changes = {
        "twin": {},
        "one small": {"Voltage Rating": "35V"},
        "one large": {"Voltage Rating": "1kV"},
        "two": {"Voltage Rating": "35V", "Tolerance": "±5%"},
        "near rating": {"Voltage Rating": "16V"},
        "far rating": {"Voltage Rating": "4V"},
        "near value": {"Capacitance": "15uF"},
        "far value": {"Capacitance": "1nF"},
    }
    parts = [create_capacitor(part_id, change) for part_id, change in changes.items()]
    recommender = build_recommender(tmp_path, parts, withdrawn=[create_capacitor("obsolete")])
    assert list_ids(recommender, "obsolete") == list(changes)
    assert "obsolete" not in list_ids(recommender, "twin")


def test_stock_orders_parts_within_a_grade(tmp_path):
    parts = [
        create_capacitor("original", stock=0),
        create_capacitor("equivalent", stock=0),
        create_capacitor("stocked", {"Voltage Rating": "100V"}, stock=5),
        create_capacitor("sold out", {"Voltage Rating": "35V"}, stock=0),
        create_capacitor("unknown", {"Voltage Rating": "50V"}, stock=None),
    ]
    recommender = build_recommender(tmp_path, parts, options=IN_STOCK_FIRST)
    assert list_ids(recommender, "original") == ["equivalent", "stocked", "sold out", "unknown"]


def test_in_stock_first_needs_its_column(tmp_path):
    with pytest.raises(SettingsError, match="needs a column `stock`"):
        build_store(tmp_path, [create_capacitor("a")], options=IN_STOCK_FIRST)


@pytest.mark.parametrize("batch_size", [4096, 4])
def test_visitors_order_parts_within_a_grade(
    bundle, exact, synthetic, tmp_path, monkeypatch, batch_size
):
    """With the small batch, the compared and co-viewed parts lie beyond the first one."""
    monkeypatch.setattr(search, "_GRADED_BATCH_SIZE", batch_size)
    original = synthetic.get_history_ids(1)[0]
    coviewed = exact.predict({"viewed_with": original, "k": 60}).components
    neighbours = [c.componentId for c in coviewed if c.score > 1]
    viewed = synthetic.components["componentId"].to_pylist()
    popular = next(i for i in viewed if i not in (original, *neighbours))
    compared, other_kind = sorted({*synthetic.ids.tolist()} - {*viewed})[:2]
    parts = [
        create_capacitor(original),
        create_capacitor("new equivalent"),
        create_capacitor(compared, {"Voltage Rating": "1kV"}),
        create_capacitor(neighbours[1], {"Voltage Rating": "500V"}),
        create_capacitor(popular, {"Voltage Rating": "100V"}),
        *(create_capacitor(f"new-{index}", {"Voltage Rating": "35V"}) for index in range(3)),
        create_capacitor(neighbours[0], {"Capacitance": "1uF"}),
        create_part(other_kind, "Relays", {"Coil Voltage": "5V"}),
    ]
    location = ModelLocation(str(bundle), str(build_store(tmp_path, parts)))
    loaded = Recommender.load_from(location, KEY)
    [original_row], [compared_row] = map(loaded.catalogue.find_rows, (original, compared))
    comparisons = ChoiceTable.build(
        *np.array([[original_row], [compared_row], [1], [0]]), min_people=1
    )
    recommender = Recommender(
        loaded.catalogue, replace(loaded.bundle, comparisons=comparisons), KEY
    )

    components = find_alternatives(recommender, original, explain=True)
    assert [(c.componentId, c.match.grade, c.why.kind) for c in components[:4]] == [
        ("new equivalent", "equivalent", "parameters"),
        (compared, "upgrade", "compared"),
        (neighbours[1], "upgrade", "viewed_together"),
        (popular, "upgrade", "parameters"),
    ]
    assert components[3].why.text == (
        f"No worse than {original} in every parameter compared; differs in Voltage Rating"
    )
    # The embeddings supply the last one.
    assert [(c.componentId, c.match.grade) for c in components[7:]] == [
        (neighbours[0], "similar"),
        (other_kind, "similar"),
    ]
    assert "Coil Voltage" in {d.name for d in components[-1].match.differences}
    assert list_ids(recommender, original, min_grade="equivalent") == ["new equivalent"]


def test_related_kinds_follow_the_kind_of_the_original(tmp_path):
    parts = [
        create_capacitor("original"),
        create_capacitor("twin"),
        create_capacitor("hardened", {"Total Ionizing Dose": "300 krad"}),
        create_capacitor("other value", {"Capacitance": "1nF"}),
        create_part("tantalum", "Tantalum Capacitors", MLCC),
        create_part("resistor", "Resistors", {"Resistance": "1kΩ", "Tolerance": "±10%"}),
    ]
    components = find_alternatives(build_recommender(tmp_path, parts), "original", explain=True)
    assert [(c.componentId, c.match.grade) for c in components] == [
        ("twin", "equivalent"),
        ("hardened", "equivalent"),
        ("other value", "similar"),
        ("tantalum", "similar"),
    ]
    assert [(d.name, d.original, d.value) for d in components[-1].match.differences] == [
        ("Kind", "ceramic capacitor", "tantalum capacitor")
    ]
