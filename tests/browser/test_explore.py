"""The parts site on catalogues of a few known parts, which are served without a model."""

import json
import shlex

import pytest
from selenium.webdriver import Keys

from tests.analytics.explore.datasets import MARKUP, WITHDRAWN_PART, create_known_parts
from tests.browser.chromium import resize_viewport
from tests.browser.explore_page import Page, select_facet, select_option, serve_catalogue


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("known")
    with serve_catalogue(directory, create_known_parts(), [WITHDRAWN_PART]) as (client, _):
        yield client


@pytest.fixture
def page(browser, client):
    return Page(browser, client)


def test_home_without_model_offers_families_and_no_user_field(page):
    page.load()
    assert page.get_texts("h1") == ["Search 6 parts"]
    assert not page.find_element("#user").is_displayed()
    page.click_text("Ceramic capacitor")
    assert sorted(page.get_ids()) == ["better", "larger", "same", "worse"]
    assert page.get_chips() == ["Family: Ceramic capacitor"]


def test_search_shows_interpretation_and_unmatched_word(page):
    page.load()
    page.submit_text("#query", "100n 0603 qqqq")
    assert sorted(page.get_ids()) == ["better", "same", "worse"]
    assert page.get_texts(".term bdi") == ["100nF", "0603"]
    assert page.get_texts(".notice") == [
        "Ignored, because no part matches it with the rest: “qqqq”"
    ]
    page.submit_text("#query", "qqqq")
    assert page.find_element(".empty").text.startswith("No part matches.")


def test_facet_counts_ignore_their_own_filter(page):
    page.load({"q": "capacitor"})
    page.click_element(select_option("maker", "Vishay"))
    assert sorted(page.get_ids()) == ["larger", "worse"]
    options = page.get_texts(select_facet("maker", ".option"))
    assert sorted(options) == ["Murata1", "Texas Instruments1", "Vishay2"]
    assert page.get_texts(select_facet("Voltage Rating", ".option")) == ["16V1", "1kV1"]
    assert page.get_texts("#results h2") == ["2 parts in Ceramic capacitor"]
    assert page.get_texts("legend") == ["Maker", "Capacitance", "Voltage Rating", "Units in stock"]
    page.click_element(select_option("maker", "Murata"))
    page.click_element('[aria-label="Remove Maker: Vishay"]')
    assert page.get_ids() == ["same"]


def test_ranges_take_units_and_headers_sort_by_quantity(page):
    page.load({"q": "capacitor"})
    page.submit_text(select_facet("Voltage Rating", "[name=min]"), "0.025 kV")
    page.click_element('[data-key="sort:Voltage Rating"]')
    assert page.get_ids() == ["same", "better", "larger"]
    page.click_element('[data-key="sort:Voltage Rating"]')
    assert page.get_ids() == ["larger", "better", "same"]
    page.submit_text(select_facet("unitsInStock", "[name=max]"), "1,000")
    assert page.get_ids() == ["larger", "same"]
    assert page.get_chips() == [
        "Voltage Rating: at least 0.025 kV",
        "Units in stock: at most 1,000",
    ]


def test_withdrawn_part_shows_parameters_and_graded_alternatives(page):
    page.load({"part": "obsolete"})
    assert page.get_texts("#part .badge") == ["Withdrawn"]
    shown = dict(zip(page.get_texts("dt"), page.get_texts("dd"), strict=True))
    assert (WITHDRAWN_PART["parameters"] | {"Package": "0603"}).items() <= shown.items()
    assert page.get_ids("#alternatives")[:2] == ["same", "better"]
    assert page.get_texts("[data-id] .badge")[:3] == ["Equivalent", "Upgrade", "Similar"]
    page.click_text("Equivalent or better")
    assert page.get_ids("#alternatives") == ["same", "better"]
    assert page.get_texts('[data-field="Capacitance"] td') == ["100nF", "0.1uF", "100nF"]
    assert page.get_texts(".comparison mark") == ["50V"]
    page.click_text("Passives")
    assert page.get_chips() == ["Category: Passives"] and len(page.get_ids()) == 4


def test_unknown_part_offers_a_search(page):
    page.load({"part": "CAP-bett"})
    page.click_text("Search for it")
    assert page.get_ids()[0] == "better"


@pytest.mark.parametrize(
    ("name", "text", "suggestion", "expected_count"),
    [("maker", "Texas", "Texas Instruments", 1), ("familyPath", "Pasives", "Passives", 4)],
)
def test_unmatched_filter_value_suggests_the_real_one(page, name, text, suggestion, expected_count):
    page.load({"q": "", f"is.{name}": "Qqq"})
    page.submit_text(select_facet(name, "[name=text]"), text)
    page.click_text("Remove the filter")
    assert f"no part has “{text}”. Did you mean:" in page.find_element(".notice").text
    page.click_text(suggestion)
    assert len(page.get_ids()) == expected_count and not page.get_texts(".notice")


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"min.Voltage Rating": "25F"}, "Voltage Rating cannot be “at least 25F”"),
        ({"min.unitsInStock": 9, "max.unitsInStock": 1}, "Put the lower limit first."),
        ({"max.unitsInStock": "many"}, "Units in stock cannot be “at most many”"),
        ({"is.qualified": "maybe"}, "Qualified cannot be “maybe”"),
        ({"is.__proto__x": "1", "sort": "-gone", "page": "99", "grade": "x"}, "has no"),
    ],
)
def test_invalid_filter_is_explained_and_removable(page, fields, expected_text):
    page.load({"q": "capacitor", **fields})
    assert expected_text in page.find_element(".notice").text
    assert len(page.get_ids()) == 4
    assert not {"`", "_"} & set(page.find_element("#results table").text)
    page.click_text("Remove the filter")
    assert not page.get_texts(".notice, .chip")


def test_rejected_query_is_explained_without_api_text(page):
    page.load({"q": "10uF " * 500})
    assert page.get_texts("#error p") == ["This search is too long. Use fewer or shorter words."]
    page.expect_failed_requests()


def test_catalogue_and_query_text_stay_text(page):
    page.load({"q": MARKUP})
    assert page.get_texts("h1") == [f"Results for “{MARKUP}”"]
    page.load({"q": ""})
    page.submit_text(select_facet("maker", "[name=text]"), MARKUP)
    page.reload()
    assert page.get_ids() == [MARKUP] and page.get_chips() == [f"Maker: {MARKUP}"]
    *_, body = shlex.split(page.get_texts(".request pre")[0])
    assert json.loads(body)["instances"][0]["filter"] == {"maker": [MARKUP]}
    assert not page.get_texts("img")
    page.click_element("#results .part-number")
    assert page.get_texts("h1") == [MARKUP] and "constructor" in page.get_texts("dd")
    assert not page.get_texts("img") and not page.evaluate("window.hacked")


def test_site_is_usable_with_keyboard_only(page):
    def press_keys(*keys):
        page.browser.switch_to.active_element.send_keys(*keys)
        page.wait_until_rendered()

    def tab_to(selector):
        for _ in range(20):
            press_keys(Keys.TAB)
            if page.evaluate("document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"The Tab key does not reach {selector}.")

    page.load()
    press_keys("capacitor", Keys.ENTER)
    tab_to(select_option("maker", "Vishay"))
    press_keys(Keys.SPACE)
    assert len(page.get_ids()) == 2
    press_keys(Keys.SPACE)  # the new checkbox has the focus
    assert len(page.get_ids()) == 4
    press_keys(Keys.SHIFT, Keys.TAB * 2)
    press_keys(Keys.ENTER)  # "Skip to the results"
    tab_to("#results .part-number")
    expected_name = page.browser.switch_to.active_element.text
    press_keys(Keys.ENTER)
    assert page.evaluate("document.activeElement.closest('h1').textContent") == expected_name


@pytest.mark.parametrize("fields", [{}, {"q": "", "is.maker": MARKUP}, {"part": "same"}])
def test_views_fit_a_phone(page, fields):
    resize_viewport(page.browser, 340, 700)
    page.load(fields)
    if "q" in fields:
        assert page.find_element("#results .part-number").location["y"] < 700
    for summary in page.browser.find_elements("css selector", "summary"):
        summary.click()
    assert page.get_texts("html", "scrollWidth") <= page.get_texts("html", "clientWidth")


def test_phone_filter_panel_opens_and_returns_to_the_results(page):
    resize_viewport(page.browser, 390, 700)
    page.load({"q": "capacitor"})
    page.click_element("#filters > summary")
    page.click_element(select_option("maker", "Vishay"))
    page.click_text("Show 2 parts")
    assert not page.find_element(".facet").is_displayed()
    assert page.evaluate("document.activeElement.id") == "results"


def test_site_follows_catalogue_that_drops_columns_and_parameters(browser, tmp_path):
    parts = create_known_parts()[:4]
    removed_names = ("parameters", "unitsInStock")
    plain_parts = [{k: v for k, v in part.items() if k not in removed_names} for part in parts]
    with serve_catalogue(tmp_path, parts) as (client, replace_parts):
        page = Page(browser, client)
        page.load({"min.unitsInStock": 10, "is.Capacitance": "1uF", "is.maker": "Vishay"})
        assert page.get_ids() == ["larger"]
        replace_parts(plain_parts)
        page.click_element('[data-key="sort:unitsInStock"]')
        assert page.get_texts(".notice p") == [
            "This catalogue has no “Units in stock”, so that filter is not applied.",
            "This catalogue has no “Capacitance”, so that filter is not applied.",
        ]
        page.click_element('[aria-label^="Remove Units in stock"]')
        page.click_text("Remove the filter")
        assert page.get_chips() == ["Maker: Vishay"] and len(page.get_ids()) == 2
        page.click_element("#results .part-number")
        assert "states no electrical parameters" in page.find_element("#parameters").text
    page.click_element("#home")
    assert "The server cannot be reached" in page.find_element("#error").text
    assert not page.get_texts("#parameters")
    page.expect_failed_requests()
