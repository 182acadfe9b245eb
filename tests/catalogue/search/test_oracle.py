"""Search of a random catalogue, against brute force over its parts."""

import random
import re
from collections import Counter

import pytest
from rapidfuzz.distance import OSA

from partrec.catalogue.request_values import RequestError
from partrec.catalogue.search import field_bitmaps, index, sorting
from partrec.catalogue.search.facets import MAX_FACET_VALUES
from tests.catalogue.stores import build_recommender

FAMILIES = ("Resistors", "Capacitors", "Relays")
MAKERS = [f"Maker {number:02}" for number in range(70)]
VOLTAGES = {"500mV": 0.5, "5V": 5, "25V": 25, "100V": 100, "1kV": 1000, "Mains": None}


def generate_parts(rng, count, first_id=0):
    def choose_skewed(values):
        return values[int(len(values) * rng.random() ** 3)] if rng.random() < 0.9 else None

    return [
        {
            "componentId": f"part-{first_id + number}",
            "componentNumber": "X" + "".join(rng.choices("ABX1234-", k=rng.randint(5, 9))),
            "family": rng.choice(FAMILIES),
            "maker": choose_skewed(MAKERS),
            "style": choose_skewed(["0402", "0603", "SOT-23"]),
            "stock": choose_skewed(range(300)),
            "parameters": {"Voltage": x} if (x := choose_skewed([*VOLTAGES])) else {},
        }
        for number in range(count)
    ]


PARTS = generate_parts(random.Random(0), 3000)


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    withdrawn = generate_parts(random.Random(1), 300, len(PARTS))
    return build_recommender(tmp_path_factory.mktemp("oracle"), PARTS, withdrawn)


# By field: the values of 60, 40, 20 and 3 relays, and the total of a filter on the first value.
OVERLAPPING_VALUES = {
    "Bus": (["SPI", "CAN", "SPI, UART", "I2C, SPI"], 83),
    "Temperature": (["0°C~70°C", "-20°C~60°C", "10°C~90°C", "-55°C~125°C"], 63),
    "maker": (["Omron", "Finder", "OMRON", "Hongfa"], 80),
    "familyPath": (["Power", "Signal", "Timers", "Power/AC"], 63),
}


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    parts = []
    for family in ("Relays", "Switches"):
        for value_index, count in enumerate([60, 40, 20, 3]):
            values = {name: x[value_index] for name, (x, _) in OVERLAPPING_VALUES.items()}
            parameters = {name: values.pop(name) for name in ("Bus", "Temperature")}
            parts += [{"family": family, "parameters": parameters, **values}] * count
    numbers = {1: "b-1", 2: "B1", 3: "A9"}
    parts = [
        {"componentId": str(row), "componentNumber": numbers.get(row), **part}
        for row, part in enumerate(parts)
    ]
    return build_recommender(tmp_path_factory.mktemp("overlapping"), parts)


@pytest.fixture(params=["rows", "bitmaps"])
def _either_path(request, monkeypatch):
    """Lower the thresholds, so that a small catalogue takes the paths for millions of matches."""
    if request.param == "bitmaps":
        monkeypatch.setattr(index, "_MAX_SCANNED_COUNT", 20)
        monkeypatch.setattr(index, "_MAX_COUNTED_COUNT", 20)
        monkeypatch.setattr(index, "_MIN_CACHED_COUNT", 200)
        monkeypatch.setattr(sorting, "_FIRST_CHUNK_SIZE", 8)


def get_key(part):
    return re.sub(r"\W", "", part["componentNumber"])


def get_value(part, name):
    return part["parameters"].get(name) if name == "Voltage" else part[name]


def list_ids(recommender, **fields):
    return [part.componentId for part in recommender.predict({"k": 3000, **fields}).components]


def test_part_number_pieces_match_in_order_of_strength(recommender):
    rng = random.Random(2)
    keys = {part["componentId"]: get_key(part) for part in PARTS}
    for key in rng.sample([key for key in keys.values() if len(key) > 6], 150):
        start = rng.randrange(3)
        piece = key[start : rng.randint(start + 4, len(key))]
        if re.fullmatch(r"\d+[AB]?", piece):
            continue  # a value
        actual = [keys[part_id] for part_id in list_ids(recommender, query=piece.lower())]
        expected = [key for key in keys.values() if piece in key]
        if len(expected) < 10 and piece not in expected and (len(piece) > 5 or not piece.isalpha()):
            expected += [x for x in keys.values() if piece not in x and OSA.distance(piece, x) == 1]
        assert sorted(actual) == sorted(expected)
        strengths = [(key == piece, key.startswith(piece), piece in key) for key in actual]
        assert strengths == sorted(strengths, reverse=True)


def test_a_typo_finds_every_number_at_distance_one(recommender):
    rng = random.Random(3)
    keys = {part["componentId"]: get_key(part) for part in PARTS}
    all_keys = [*keys.values(), *map(get_key, generate_parts(random.Random(1), 300))]
    checked_count = 0
    for key in rng.sample([key for key in keys.values() if len(key) > 7], 200):
        position, character = rng.randrange(len(key) - 1), rng.choice("AB12Z")
        head, tail = key[:position], key[position:]
        edits = [character + tail[1:], character + tail, tail[1:], tail[1] + tail[0] + tail[2:]]
        typo = head + rng.choice(edits)
        if not any(typo in other for other in all_keys):
            expected = {name for name, other in keys.items() if OSA.distance(typo, other) == 1}
            assert set(list_ids(recommender, query=typo)[: len(expected)]) == expected, typo
            checked_count += 1
    assert checked_count > 120


QUERIES = {
    "": lambda part: True,
    "relays": lambda part: part["family"] == "Relays",
    "0.5V cap": lambda part: (part["family"], get_value(part, "Voltage"))
    == ("Capacitors", "500mV"),
    "TO-236": lambda part: part["style"] == "SOT-23",
}
FILTERS = [
    ({}, lambda part: True),
    ({"stock": {"min": 1}}, lambda part: (part["stock"] or 0) >= 1),
    ({"stock": {"min": 280}}, lambda part: (part["stock"] or 0) >= 280),
    ({"maker": [MAKERS[0], MAKERS[69]]}, lambda part: part["maker"] in (MAKERS[0], MAKERS[69])),
    (
        {"Voltage": {"max": "5V"}, "style": "1005 metric"},
        lambda part: get_value(part, "Voltage") in ("500mV", "5V") and part["style"] == "0402",
    ),
]


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("text", QUERIES)
@pytest.mark.parametrize(("conditions", "passes"), FILTERS)
def test_total_and_facets_count_all_matches(recommender, text, conditions, passes):
    matches = [part for part in PARTS if QUERIES[text](part) and passes(part)]
    excluded = [matches.pop()["componentId"]] if conditions and matches else []
    names = ["maker", "style", "stock", "Voltage"]
    fields = {"query": text, "filter": conditions, "exclude": excluded}
    prediction = recommender.predict({**fields, "facets": names})
    assert prediction.total == len(matches)
    assert sorted(list_ids(recommender, **fields)) == sorted(x["componentId"] for x in matches)
    for name in names:
        counts = Counter(get_value(part, name) for part in matches)
        del counts[None]
        facet = prediction.facets[name]
        assert [x.count for x in facet] == sorted(counts.values())[::-1][:MAX_FACET_VALUES]
        assert all(counts[x.value] == x.count for x in facet)


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("text", ["", "relays", "AB1"])
@pytest.mark.parametrize("sort", ["stock", "-stock", "Voltage", "-Voltage"])
def test_sort_orders_all_matches_with_missing_values_last(recommender, text, sort):
    parts_by_id = {part["componentId"]: part for part in PARTS}

    def compute_sort_key(part_id):
        value = get_value(parts_by_id[part_id], sort.lstrip("-"))
        if (number := VOLTAGES.get(value, value)) is None:
            return (1 if value else 2), 0
        return 0, -number if sort.startswith("-") else number

    # The sort is stable, so ties keep the order of match strength.
    expected = sorted(list_ids(recommender, query=text), key=compute_sort_key)
    assert list_ids(recommender, query=text, sort=sort) == expected
    for offset in (0, 7, 60, len(expected) - 3):
        page = list_ids(recommender, query=text, sort=sort, offset=offset, k=7)
        assert page == expected[offset : offset + 7]


@pytest.mark.usefixtures("_either_path")
def test_max_per_skips_only_the_parts_over_the_limit(recommender):
    makers = {part["componentId"]: part["maker"] for part in PARTS}
    counts, expected = Counter(), []
    for part_id in list_ids(recommender, query="relays", sort="maker"):
        counts[makers[part_id]] += 1
        if counts[makers[part_id]] == 1 or makers[part_id] is None:
            expected.append(part_id)
    for offset in (0, 10, 60):
        fields = {"query": "relays", "sort": "maker", "max_per": {"maker": 1}, "offset": offset}
        assert list_ids(recommender, **fields, k=10) == expected[offset : offset + 10]


def test_facet_counting_stops_early_without_losing_a_top_value(recommender, monkeypatch):
    fields = {"query": "relays", "facets": ["maker"]}
    expected = recommender.predict(fields).facets["maker"][:3]
    monkeypatch.setattr(index, "_MAX_COUNTED_COUNT", 20)
    monkeypatch.setattr(field_bitmaps, "MAX_FACET_VALUES", 3)
    actual = recommender.predict(fields).facets["maker"]
    assert actual[:3] == expected
    assert len(actual) < 20


@pytest.mark.parametrize("path", ["rows", "bitmaps", "candidates"])
def test_facet_count_equals_the_total_of_its_filter(overlapping, monkeypatch, path):
    fields = {"query": "relays"}
    if path == "candidates":
        fields = {"candidates": list_ids(overlapping, **fields)}
    elif path == "bitmaps":  # counting stops before the rare values that the top two include
        monkeypatch.setattr(index, "_MAX_COUNTED_COUNT", 20)
        monkeypatch.setattr(field_bitmaps, "MAX_FACET_VALUES", 2)
    for name, (values, expected_count) in OVERLAPPING_VALUES.items():
        facet = overlapping.predict({**fields, "facets": [name]}).facets[name]
        assert (facet[0].value, facet[0].count) == (values[0], expected_count)
        assert [x.count for x in facet] == [
            overlapping.predict({**fields, "filter": {name: x.value}}).total for x in facet
        ]


@pytest.mark.parametrize("sort", ["componentNumber", "-componentNumber"])
def test_candidates_sort_by_part_number_as_search_does(recommender, sort):
    parts = {get_key(part): part["componentId"] for part in PARTS[:200]}
    expected = [x for x in list_ids(recommender, sort=sort) if x in parts.values()]
    assert expected == [parts[key] for key in sorted(parts, reverse=sort.startswith("-"))]
    assert list_ids(recommender, candidates=[*parts.values()], sort=sort) == expected


@pytest.mark.parametrize("sort, expected", [("", "3 1 2 0"), ("-", "1 2 3 0")])
def test_equal_part_numbers_keep_the_callers_order_and_missing_ones_are_last(
    overlapping, sort, expected
):
    fields = {"candidates": [*"0123"], "sort": f"{sort}componentNumber"}
    assert list_ids(overlapping, **fields) == expected.split()


@pytest.mark.parametrize("fields", [{"sort": "-stok"}, {"facets": ["stok"]}])
def test_unknown_field_is_rejected_with_a_suggestion(recommender, fields):
    with pytest.raises(RequestError, match="did you mean `stock`"):
        recommender.predict(fields)
