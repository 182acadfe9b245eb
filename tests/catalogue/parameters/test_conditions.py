import pytest

from partrec.catalogue.request_values import RequestError
from partrec.cli.filter_options import parse_condition
from tests.catalogue.stores import build_recommender

PARTS = {
    "a": ("0603", {"Capacitance": "0.1uF", "Voltage Rating": "16V", "Tolerance": "±10%"}),
    "b": ("1608 metric", {"Capacitance": "100nF", "voltage  rating": "25V", "Tolerance": "1%"}),
    "c": ("0805", {"Capacitance": "10u", "Voltage Rating": "1kV", "Tolerance": "-20%~+80%"}),
    "d": ("SOT-23", {"Temperature": "-55℃~+125℃", "RDS(on)": "5Ω@10V, 8Ω@4.5V", "Bus": "SPI"}),
    "e": ("TO-236", {"Temperature": "0℃~+70℃", "RDS(on)": "5mΩ@4.5V", "Bus": "I2C, SPI"}),
    "f": ("SOT-23-5", {"Temperature": "85℃", "RDS(on)": "5MΩ", "RoHS": True, "Leakage": "<1uA"}),
    "g": ("SMD", {}),
    "i": ("-", {}),
    "h": ("0603", {}),
}


@pytest.fixture(scope="module", params=["styles only", "with a described package"])
def recommender(request, tmp_path_factory):
    parts = [
        {"componentId": name, "style": style, "parameters": parameters}
        for name, (style, parameters) in PARTS.items()
    ]
    if request.param != "styles only":
        parts[-1] |= {"style": "-", "description": "chip 0603"}
    withdrawn = [parts[0] | {"componentId": "w"}]
    return build_recommender(tmp_path_factory.mktemp("parts"), parts, withdrawn)


def find_ids(recommender, conditions):
    components = recommender.predict({"query": "", "filter": conditions}).components
    return "".join(sorted(component.componentId for component in components))


@pytest.mark.parametrize(
    "name, condition, expected",
    [
        ("Capacitance", "100 nF", "ab"),
        ("capacitance", 1e-7, "ab"),
        ("Capacitance", ["100n", "10µF"], "abc"),
        ("Capacitance", "22pF", ""),
        ("Capacitance", [], ""),
        ("Capacitance", {}, "abc"),
        ("Voltage Rating", {"min": "25V"}, "bc"),
        ("VOLTAGE_RATING", {"min": 16, "max": "25000mV"}, "ab"),
        ("Tolerance", "±1%", "b"),
        ("Tolerance", {"max": "10%"}, "ab"),
        ("Tolerance", {"min": "50%"}, "c"),
        ("Tolerance", "-20%~+80%", "c"),
        ("Temperature", "25°C", "de"),
        ("Temperature", "-40℃~+85℃", "d"),
        ("Temperature", {"min": "-40°C", "max": "70°C"}, "d"),
        ("Temperature", {"min": "80C"}, "df"),
        ("RDS(on)", {"max": "6Ω"}, "de"),
        ("RDS(on)", {"max": "6Ω@4.5V"}, "e"),
        ("RDS(on)", "5MΩ", "f"),
        ("Bus", "spi", "de"),
        ("Bus", "SPI, I2C", "e"),
        ("Bus", "CAN", ""),
        ("RoHS", True, "f"),
        ("Leakage", "<1uA", "f"),
        ("style", "0603", "abh"),
        ("style", "R_0603_1608Metric", "abh"),
        ("style", ["SOT-23-3", "smd"], "deg"),
        ("style", "TO-92", ""),
    ],
)
def test_filter_matches(recommender, name, condition, expected):
    assert find_ids(recommender, {name: condition}) == expected


@pytest.mark.parametrize(
    "name, condition, message",
    [
        ("Voltage Ratng", "5V", "`filter.Voltage Ratng`; did you mean `Voltage Rating`"),
        ("Capacitance", "25V", "`filter.Capacitance` takes a value in F.*in V.*`Voltage Rating`"),
        ("Capacitance", {"min": "1A"}, "takes a value in F, such as '.*F', not one in A"),
        ("Capacitance", "10Q", "takes a value in F.*not '10Q'"),
        ("Capacitance", {"min": "large"}, "not 'large'"),
        ("Capacitance", {"min": "1uF", "max": "1nF"}, "`min` above its `max`"),
        ("Capacitance", {"from": "1uF"}, "not `from`"),
        ("Capacitance", [["1uF"]], "must be a value"),
        ("Capacitance", "1" * 3000, "over 2000 characters"),
        ("Voltage Rating", ">=25V", "no comparison operator"),
        ("Bus", {"min": 1}, "no numeric values"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_filter_error_names_the_cause(recommender, name, condition, message):
    with pytest.raises(RequestError, match=message):
        find_ids(recommender, {name: condition})


def test_facets_merge_equal_values_and_sort_is_numeric(recommender):
    request = {"query": "", "facets": ["Capacitance", "style"], "sort": "-Voltage Rating"}
    prediction = recommender.predict(request)
    assert [component.componentId for component in prediction.components[:3]] == ["c", "b", "a"]
    assert [facet.count for facet in prediction.facets["Capacitance"]] == [2, 1]
    assert [facet.count for facet in prediction.facets["style"]] == [3, 2, 1, 1, 1]


def test_max_per_counts_equal_values_together(recommender):
    components = recommender.predict({"query": "", "max_per": {"Capacitance": 1}}).components
    assert len(components) == len(PARTS) - 1


@pytest.mark.parametrize("text, expected", [("25V..", "bc"), ("..25 V", "ab"), ("1000V", "c")])
def test_command_line_filter_takes_units(recommender, text, expected):
    condition = parse_condition("Voltage Rating", text, {})
    assert find_ids(recommender, {"Voltage Rating": condition}) == expected
