"""The site's own routes. tests/browser/ tests the page."""

import re

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from partrec.analytics.explore import filter_checks, routes
from partrec.analytics.explore.summaries import Category, split_path
from partrec.serving import Recommender
from partrec.serving.settings import ServerSettings
from tests.analytics.explore.datasets import MARKUP, WITHDRAWN_PART, create_known_parts
from tests.catalogue.stores import build_recommender


def create_client(recommender):
    return TestClient(
        Starlette(routes=routes.create_page_routes(ServerSettings(), lambda _: recommender))
    )


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("catalogue")
    return create_client(build_recommender(directory, create_known_parts(), [WITHDRAWN_PART]))


def fetch_part(client, name):
    return client.post("/explore/part", json={"name": name}).json()


def check_filter(client, name, *terms):
    return client.post("/explore/filters", json={name: terms}).json()[name]


def test_server_provides_every_referenced_asset_and_no_source_file(client):
    page = client.get("/")
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert "default-src 'self'" in page.headers["content-security-policy"]
    names = re.findall(r'(?:src|href)="explore/([^"]+)"', page.text)
    for name in names:  # grows by each module's imports
        response = client.get(f"/explore/{name}")
        media_type = "text/css" if name.endswith(".css") else "text/javascript"
        assert response.headers["content-type"] == f"{media_type}; charset=utf-8"
        names.extend(set(re.findall(r'from "\./([^"]+)"', response.text)) - set(names))
    assert {"style.css", "page.js", "alternatives.js"} <= set(names)
    for path in ("/explore/routes.py", "/explore/charts.js", "/explore/page.html", "/index.html"):
        assert client.get(path).status_code == 404


def test_catalogue_summary_has_field_types_and_no_model(client):
    summary = client.get("/explore/catalogue").json()
    assert (summary["partCount"], summary["model"]) == (6, None)
    expected_types = {
        "maker": "text",
        "qualified": "flag",
        "unitsInStock": "number",
        "Voltage Rating": "quantity",
        "Temperature Coefficient": "text",
    }
    assert expected_types.items() <= summary["fieldTypes"].items()
    assert "unitsInStock" in summary["columns"] and "Capacitance" not in summary["columns"]


def test_catalogue_summary_names_the_model(bundle):
    recommender = Recommender.load(bundle)
    assert create_client(recommender).get("/explore/catalogue").json()["model"] == {
        "version": recommender.model_version,
        "trainedThrough": "2023-05-01",
    }


def test_part_is_found_by_id_or_number_even_if_withdrawn(client):
    summary = fetch_part(client, "cap-obsolete")
    assert summary == fetch_part(client, "obsolete")
    assert summary["isWithdrawn"] and summary["part"]["style"] == "0603"
    assert summary["part"]["parameters"] == WITHDRAWN_PART["parameters"]
    assert [level["path"] for level in summary["categories"]] == ["Passives", "Passives/Capacitors"]
    assert not fetch_part(client, "same")["isWithdrawn"]
    assert fetch_part(client, MARKUP)["part"]["description"] == MARKUP
    assert fetch_part(client, "bare")["categories"] == []
    assert fetch_part(client, "missing") is fetch_part(client, "") is None


def test_path_is_split_at_every_separator():
    assert split_path("/") == []
    assert [level.name for level in split_path("ICs/RS232/485", "RS232/485")] == [
        "ICs",
        "RS232/485",
    ]
    assert [level.name for level in split_path("ICs/Fast ADC", "ADC")] == ["ICs", "Fast ADC"]
    assert split_path("Passives > Film caps|RF") == [
        Category("Passives", "Passives"),
        Category("Film caps", "Passives > Film caps"),
        Category("RF", "Passives > Film caps|RF"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("maker", "Texas", ["Texas Instruments"]),
        ("maker", "instruments", ["Texas Instruments"]),
        ("maker", "Vishya", ["Vishay"]),
        ("maker", "Murata Manufacturing Co", ["Murata"]),
        ("maker", "Qqq", []),
        ("maker", "?", []),
        ("familyPath", "Passive", ["Passives", "Passives/Capacitors"]),
        ("Temperature Coefficient", "x7", ["X7R"]),
    ],
)
def test_unmatched_value_gets_suggestions(client, name, text, expected):
    suggestions = [{"text": text, "values": expected}]
    assert check_filter(client, name, text) == {"error": None, "suggestions": suggestions}


def test_only_the_most_frequent_values_are_suggested(client, monkeypatch):
    monkeypatch.setattr(filter_checks, "MAX_COMPARED_VALUES", 1)
    suggestions = check_filter(client, "maker", "Vish", "Texas")["suggestions"]
    assert [suggestion["values"] for suggestion in suggestions] == [["Vishay"], []]


@pytest.mark.parametrize(
    ("name", "term", "expected_error"),
    [
        ("maker", "VISHAY", None),
        ("Capacitance", "1000nF", None),
        ("Voltage Rating", {"min": "2kV"}, None),
        ("Voltage Rating", {"min": "25F"}, "invalid"),
        ("unitsInStock", {"min": 9, "max": 1}, "invalid"),
        ("unitsInStock", "many", "invalid"),
        ("leadTime", 1, "unknown"),
    ],
)
def test_filter_errors_are_classified(client, name, term, expected_error):
    assert check_filter(client, name, term) == {"error": expected_error, "suggestions": []}


@pytest.mark.parametrize("path", ["/explore/part", "/explore/filters"])
def test_invalid_and_oversized_bodies_are_rejected(client, path):
    for body in (b"", b"[]", b'{"name": 1}', b'{"name": "\xff"}'):
        assert client.post(path, content=body).status_code == 400
    assert client.post(path, content=b" " * (routes.MAX_BODY_BYTES + 1)).status_code == 413
