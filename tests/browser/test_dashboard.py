import html
from datetime import UTC, datetime

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from partrec.analytics.dashboard import trends
from partrec.analytics.dashboard.paths import delete_dashboard, get_trends_uri, get_verdicts_uri
from partrec.core import storage
from tests.analytics.dashboard.pages import build_page, make_search_events
from tests.browser.chromium import resize_viewport, wait_until_drawn
from tests.browser.dashboard_page import Page
from tests.workspaces import Workspace, make_event, make_events

FRANCE = {
    "geoIp": {"countryName": "France", "city": "Toulouse", "latitude": 43.6, "longitude": 1.4}
}
JAPAN = {"geoIp": {"countryName": "Japan", "city": "Tsukuba", "latitude": 36.1, "longitude": 140.1}}
MARKUP = '</script><img src=x onerror="window.hacked=1"><a href="x">&lt;%{y}</a>'
FORMULAS = ['=cmd|"/c calc"!a1', "+1", "-1", "@sum(a1)", "a;=1+1"]


def write_verdict(site, number, *, blessed, reason):
    scores = dict.fromkeys(("ndcg", "recall"), {"value": 0.3, "low": 0.28, "high": 0.32})
    verdict = {
        "time": datetime(2023, 5, number, tzinfo=UTC),
        "verdict": {"blessed": blessed, "reasons": [reason]},
        "metrics": {"k": 10, "overall": {"cases": 9, "candidate": scores if blessed else None}},
    }
    storage.write_json(f"{get_verdicts_uri(site.settings.paths)}/{number}.json", verdict)


@pytest.fixture(scope="module")
def two_week_site(tmp_path_factory):
    """The same 6 French and 5 Japanese visitors come each day, and one more on the last."""
    site = Workspace(tmp_path_factory.mktemp("two_week_site"))
    for number in range(1, 15):
        day, is_second_week = f"2023-05-{number:02d}", number > 7
        french = [
            *make_search_events("diode", range(6), day, repeat_count=3, **FRANCE),
            *make_search_events(
                "gan fet", range(6), day, repeat_count=2 if is_second_week else 1, **FRANCE
            ),
        ]
        japanese = [
            *make_search_events(
                "relay", range(10, 15), day, repeat_count=1 if is_second_week else 4, **JAPAN
            ),
            *make_search_events("diode", range(10, 12), day, **JAPAN),
            *make_search_events("fuse", range(10, 15 if number == 13 else 11), day, **JAPAN),
            *make_search_events("diode", [20] * (number == 14), day, **JAPAN),
        ]
        site.write_log(
            f"europe-{day}.json", french + [make_event(0, date="never")] * (number == 12)
        )
        site.write_log(f"asia-{day}.json", japanese)
    site.load_logs()
    write_verdict(site, 1, blessed=True, reason="it is fine")
    write_verdict(site, 2, blessed=False, reason=f"it is worse than {MARKUP}")
    build_page(site)
    return site


def test_default_range_compares_last_week_with_previous(browser, two_week_site):
    page = Page(browser, two_week_site)
    titles = ("Searches", "Visits (daily visitors, summed)")
    assert [page.get_tile_text(title) for title in titles] == ["271", "78"]
    assert page.get_rows("Top search terms") == [
        ["diode", "141", "▲ 0.7%"],
        ["gan fet", "84", "▲ 100%"],
        ["relay", "35", "▼ 75%"],
        ["fuse", "11", ""],
    ]
    assert page.get_rows("Rising search terms") == [["gan fet", "42", "84", "▲ 100%"]]
    assert page.get_rows("Falling search terms") == [["relay", "140", "35", "▼ 75%"]]
    assert page.get_series("activity")[1] == [11] * 13 + [12]
    assert [row[:2] for row in page.get_rows("Hot zones")] == [
        ["Toulouse", "42"],
        ["Tsukuba", "36"],
    ]
    assert len(page.find_element("#map .layer.land path").get_attribute("d")) > 10_000
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_filters_and_dates_update_page_and_persist_on_reload(browser, two_week_site):
    page = Page(browser, two_week_site)
    page.select_option("country", "Japan")
    assert [row[:2] for row in page.get_rows("Top search terms")] == [
        ["relay", "35"],
        ["fuse", "11"],
    ]
    assert page.get_series("activity")[1] == [5] * 13 + [6]
    assert [row[0] for row in page.get_rows("Hot zones")] == ["Tsukuba"]
    page.select_option("quality", "Space")
    page.click_element(page.find_element('#presets [value="all"]'))
    browser.refresh()
    wait_until_drawn(browser)
    assert page.get_rows("Top search terms") == [["relay", "175"], ["fuse", "18"]]
    assert "no earlier period" in page.find_card("Rising search terms").text

    page.set_date("from", "2023-05-12")
    assert [row[:2] for row in page.get_rows("Top search terms")] == [
        ["relay", "15"],
        ["fuse", "≥ 5"],
    ]
    assert page.get_tile_text("Visits (daily visitors, summed)") == "16"
    assert page.get_series("top-series")[1][-3:] == [None, 5, None]


def test_topic_and_search_text_filter_lists(browser, two_week_site):
    page = Page(browser, two_week_site)
    page.find_element("#find").send_keys("GAN")
    assert [row[0] for row in page.get_rows("Top search terms")] == ["gan fet"]
    page = Page(browser, two_week_site, "topic=nonsense&days=x&from=y&country=z")
    page.click_element(page.find_element('#topics [value="makers"]'))
    assert sum(int(row[1]) for row in page.get_rows("Top makers")) == 271


def test_log_and_model_problems_are_highlighted(browser, two_week_site):
    page = Page(browser, two_week_site)
    assert page.get_texts("#status button") == [
        "●1 record rejected",
        "●No logs after 14 May 2023",
        "●Newest model refused",
    ]
    first_row = page.get_rows("Records by day and server")[0]
    assert first_row[:6] == ["2023-05-12", "europe", "Rejects", "30", "0", "1"]
    rejected_row, blessed_row = page.get_rows("Models by run")
    assert (rejected_row[1:3], blessed_row[1:3]) == (["Refused", "–"], ["Passed", "0.300"])
    assert f"It is worse than {MARKUP}" in page.find_card("Models by run").text


def test_csv_export_contains_all_rows(browser, two_week_site, downloads):
    page = Page(browser, two_week_site, "from=2023-05-12&to=2023-05-14")
    top = page.export_csv("Top search terms", downloads)
    assert top[0][:4] == ["Term", "Searches", "Searches: exact", "Change in percent"]
    assert (top[2][:4], top[4][:4]) == (
        ["gan fet", "36", "true", "100"],
        ["fuse", "5", "false", ""],
    )
    assert page.export_csv("Activity by day", downloads)[-1][:4] == ["2023-05-14", "39", "12", "39"]
    assert len(page.export_csv("Records by day and server", downloads)) == 1 + 6
    assert not page.get_texts("section:has(table):not(:has(.csv))")


def test_markup_and_formulas_from_logs_are_escaped(browser, site, downloads):
    markup_fields = {
        "origin": MARKUP,
        "geoIp": {"countryName": MARKUP, "city": MARKUP, "latitude": 1, "longitude": 1},
        "relatedComponent": {"componentId": MARKUP, "maker": MARKUP},
    }
    records = make_search_events(MARKUP, range(5), repeat_count=2, **markup_fields)
    site.write_log(
        "<b>.json", records + [r for term in FORMULAS for r in make_search_events(term, range(5))]
    )
    site.load_logs()
    build_page(site)
    page = Page(browser, site)
    assert page.get_rows("Top search terms")[0][0] == page.get_rows("Hot zones")[0][0] == MARKUP
    assert MARKUP in page.get_texts("#top-series .legendtext") and MARKUP in page.get_texts(
        "option"
    )
    assert page.get_texts("#records .legendtext") == ["<b>"]
    marker = page.find_element("#map .scattergeo .point")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", marker)
    ActionChains(browser).move_to_element(marker).perform()
    [hover] = WebDriverWait(browser, 30, 0.02).until(lambda _: page.get_texts("#map .hovertext"))
    assert MARKUP in hover
    assert not page.get_texts("img, main a[href], main a[*|href]")
    assert browser.execute_script("return window.hacked") is None
    terms = {row[0] for row in page.export_csv("Top search terms", downloads)[1:]}
    assert terms == {MARKUP, *(f"'{formula}" for formula in FORMULAS[:-1]), "a;'=1+1"}


def test_empty_warehouse_shows_instructions(browser, site):
    build_page(site)
    page = Page(browser, site)
    assert "partrec run" in page.find_element("main").text
    assert not page.find_element("#controls").is_displayed()


@pytest.mark.parametrize(("count", "expected_searches"), [(60, "60"), (10, "–")])
def test_single_day_renders_valid_page(browser, site, count, expected_searches):
    site.write_log("a.json", make_events(count))
    site.load_logs()
    build_page(site)
    page = Page(browser, site)
    assert page.get_tile_text("Searches") == expected_searches
    assert page.find_element("#records .bars path").size["width"] > 100
    assert not {"NaN", "undefined", "null", "false", "Infinity"} & {
        *page.find_element("body").text.split()
    }


def test_lists_dropped_by_size_limit_show_notice(browser, site, monkeypatch):
    for number in range(1, 15):
        day = f"2023-05-{number:02d}"
        site.write_log(
            f"{day}.json",
            make_search_events("diode", range(30), day, **FRANCE)
            + make_search_events("relay", range(50, 55), day, **JAPAN),
        )
    site.load_logs()
    build_page(site)
    full_size = len(storage.read_bytes(get_trends_uri(site.settings.paths)))
    delete_dashboard(site.settings.paths)
    monkeypatch.setattr(trends, "MAX_BYTES", full_size - 200)
    build_page(site)
    page = Page(browser, site, "country=Japan")
    assert page.get_rows("Top search terms") == [["relay", "35", "0%"]]
    page.set_date("from", "2023-05-10")
    assert page.get_tile_text("Searches") == "25"
    assert (
        page.find_element("#no-lists").is_displayed()
        and not page.find_element("#rankings").is_displayed()
    )
    page.select_option("country", "France")
    assert page.get_rows("Top search terms") == [["diode", "150", "0%"]]


def test_page_works_in_sandboxed_iframe(browser, two_week_site, tmp_path):
    content = html.escape((two_week_site.directory / "page.html").read_text())
    viewer = tmp_path / "viewer.html"
    viewer.write_text(f'<meta charset="utf-8"><iframe sandbox="allow-scripts" srcdoc="{content}">')
    browser.get(viewer.as_uri())
    browser.switch_to.frame(0)
    wait_until_drawn(browser)
    Select(browser.find_element(By.ID, "country")).select_by_value("France")
    assert browser.find_element(By.CSS_SELECTOR, "#tiles strong").text == "210"


def test_page_does_not_overflow_phone_viewport(browser, two_week_site):
    resize_viewport(browser, 360, 700)
    page = Page(browser, two_week_site)
    assert page.find_element("#from").size["width"] > 120
    page_width = "const {scrollWidth, clientWidth} = document.documentElement; return "
    assert browser.execute_script(f"{page_width} scrollWidth - clientWidth") == 0
