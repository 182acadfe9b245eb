import pytest

from partrec.catalogue.request_values import RequestError
from tests.catalogue.stores import build_recommender


@pytest.mark.parametrize(
    ("family", "description", "standard"),
    [
        ("Resistors", "RES SMD 10K OHM 1% 1/10W 0603", "AEC-Q200"),
        ("MOSFETs", "MOSFET N-CH 60V 300MA SOT-23", "AEC-Q101"),
    ],
)
def test_a_part_without_the_described_standard_is_only_similar(
    tmp_path, family, description, standard
):
    descriptions = {"a": f"{description} {standard}", "b": f"{description} {standard}"}
    parts = [
        {"componentId": part_id, "family": family, "description": text}
        for part_id, text in (descriptions | {"c": description}).items()
    ]
    model = build_recommender(tmp_path, parts)
    results = model.predict({"similar_to": "a"}).components
    assert [(c.componentId, c.match.grade) for c in results] == [
        ("b", "equivalent"),
        ("c", "similar"),
    ]
    with pytest.raises(RequestError, match="one of equivalent, upgrade, similar"):
        model.predict({"similar_to": "a", "min_grade": "best"})
