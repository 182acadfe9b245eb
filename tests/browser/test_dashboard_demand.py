"""Find, rising and falling lists, custom ranges, bookmarks and CSV files."""

import shutil
from datetime import date, timedelta
from types import SimpleNamespace

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from partrec.analytics.dashboard import activity_aggregates
from partrec.analytics.dashboard.paths import get_page_uri
from tests.analytics.dashboard.builds import DashboardWarehouse
from tests.analytics.dashboard.pages import build_page, make_search_events
from tests.browser.chromium import wait_until_drawn
from tests.browser.dashboard_page import Page
from tests.workspaces import Workspace

LATEST_DAY = date(2023, 5, 28)
JAPAN = {"geoIp": {"countryName": "Japan"}}


def make_part_clicks(name, visitors, day, repeat_count=1, maker="Vishay"):
    part = {"componentId": f"id-{name}", "componentNumber": f"PN-{name}", "maker": maker}
    return make_search_events(name, visitors, day, repeat_count, relatedComponent=part)


def make_day_events(age):
    day = str(LATEST_DAY - timedelta(age))
    events = make_part_clicks("diode", range(10), day, repeat_count=4)
    events += make_search_events("relay", range(100 + 3 * age, 103 + 3 * age), day, **JAPAN)
    if age in (1, 8):
        for number in range(250):  # rows 201 and later of both weeks' lists
            first = 1000 + 20 * number
            events += make_part_clicks(f"filler{number}", range(first, first + 20), day)
        events += make_part_clicks("tail", range(400, 405), day)
        events += make_part_clicks("riser", range(410, 415 if age == 8 else 428), day)
    if age == 8:
        events += make_part_clicks("bulk", range(500, 503), day, repeat_count=20, maker="Fell")
    if age == 1:
        events += make_part_clicks("bulk", range(510, 535), day, maker="Fell")
        events += make_part_clicks("novel", range(540, 565), day, maker="Newcomer")
    return events


@pytest.fixture(scope="module")
def long_site(tmp_path_factory):
    """Six weeks, of which the last two have long lists."""
    site = Workspace(tmp_path_factory.mktemp("long_site"))
    for age in range(42):
        site.write_log(f"web-{LATEST_DAY - timedelta(age)}.json", make_day_events(age))
    site.load_logs()
    build_page(site)
    return site


def test_suppressed_amount_is_not_taken_as_small(browser, long_site):
    page = Page(browser, long_site, "topic=makers")
    assert ["Fell", "25", ""] in page.get_rows("Top makers")
    assert page.get_rows("Rising makers") == [["Newcomer", "–", "25", ""]]


def test_riser_is_found_far_down_the_earlier_list(browser, long_site):
    page = Page(browser, long_site, "topic=parts")
    assert page.get_rows("Rising parts") == [
        ["PN-novel", "–", "25", ""],
        ["PN-riser", "5", "18", "▲ 260%"],
    ]


def test_find_searches_every_topic_and_row_and_takes_an_id(browser, long_site):
    page = Page(browser, long_site)
    page.find_element("#find").send_keys("Tail")
    assert page.get_rows("Matches") == [
        ["tail", "Term", "5", "0%"],
        ["PN-tail (id-tail)", "Part", "5", "0%"],
    ]
    page = Page(browser, long_site, "topic=makers&find=ID-tail")
    assert page.get_rows("Matches") == [["PN-tail (id-tail)", "Part", "5", "0%"]]


def test_typing_a_date_leaves_the_other_date_unchanged(browser, long_site):
    page = Page(browser, long_site, "from=2023-05-10&to=2023-05-28")
    page.find_element("#to").send_keys("05202023")
    wait_until_drawn(browser)
    dates = [page.find_element(f"#{name}").get_attribute("value") for name in ("from", "to")]
    assert dates == ["2023-05-10", "2023-05-20"]
    assert browser.current_url.endswith("#from=2023-05-10&to=2023-05-20")
    page.set_date("to", "2023-05-01")
    assert page.find_element("#date-error").text == "The first date is after the second."
    assert page.find_element("#from").get_attribute("value") == "2023-05-10"


def test_empty_custom_range_offers_the_enclosing_period(browser, long_site):
    page = Page(browser, long_site, "from=2023-05-23&to=2023-05-27&country=Japan")
    card = page.find_card("Top search terms")
    assert "summed from shorter periods" in card.text
    assert "Nothing here has" not in page.find_element("main").text
    page.click_element(card.find_element(By.TAG_NAME, "button"))
    assert page.get_rows("Top search terms") == [["relay", "21", "0%"]]


def test_weekly_chart_and_csv_include_both_ends_of_the_range(browser, long_site, downloads):
    page = Page(browser, long_site, "from=2023-04-19&to=2023-05-26&find=diode")
    rows = page.export_csv("Top search terms by week", downloads)[1:]
    assert rows[0][:4] == ["2023-04-19", "2023-04-23", "200", "true"]
    assert rows[-1][:4] == ["2023-05-22", "2023-05-26", "200", "true"]
    assert sum(int(row[2]) for row in rows) == 38 * 40
    assert page.get_series("top-series") == [[40] * 6]


def test_bookmark_applies_in_the_same_tab(browser, long_site):
    page = Page(browser, long_site, "find=tail")
    browser.get(browser.current_url.split("#")[0] + "#days=28&country=Japan")
    WebDriverWait(browser, 30, 0.02).until(lambda _: page.get_tile_text("Searches") == "84")
    values = [
        page.find_element(f"#{x}").get_attribute("value") for x in ("from", "country", "find")
    ]
    assert values == ["2023-05-01", "Japan", ""]


def test_csv_names_its_range_and_filters(browser, long_site, downloads):
    page = Page(browser, long_site, "country=Japan&find=rel")
    header, row = page.export_csv("Top search terms", downloads)
    assert page.csv_name == "top-search-terms_2023-05-22_2023-05-28_japan_rel.csv"
    assert header[-4:] == ["Range start", "Range end", "Country filter", "Find"]
    assert row[-4:] == ["2023-05-22", "2023-05-28", "Japan", "rel"]


def test_panels_without_data_are_explained(browser, long_site):
    page = Page(browser, long_site)
    assert "needs a catalogue" in page.find_card("Unmet demand").text
    assert page.find_element("#no-impressions").is_displayed()
    assert not page.find_element("#click-rates").is_displayed()
    assert not page.find_element("#experiments").is_displayed()


def test_weeks_end_on_sundays_and_a_truncated_sum_is_a_lower_bound(
    browser, tmp_path, downloads, monkeypatch
):
    def create_views(part, count):
        return [{"relatedComponent_componentId": part, "ip": f"ip{n}"} for n in range(count)]

    monkeypatch.setattr(activity_aggregates, "MAX_CELLS", 4)  # two totals and two parts
    warehouse = DashboardWarehouse(tmp_path / "data")
    days = {x: create_views("a", 9) + create_views("b", 6) for x in range(38)}  # to a Wednesday
    days[37] += create_views("c", 7)
    warehouse.publish_offsets(days)
    warehouse.build_trends()
    shutil.copy(get_page_uri(warehouse.paths), tmp_path / "page.html")
    site = SimpleNamespace(directory=tmp_path)
    page = Page(browser, site, "topic=parts&days=7")
    assert page.get_rows("Top parts") == [["a", "63", "0%"], ["b", "≥ 36", ""]]
    page = Page(browser, site, "topic=parts&days=all")
    rows = page.export_csv("Top parts by week", downloads)[1:]
    assert [row[:4] for row in rows[-2:]] == [
        ["2023-05-29", "2023-06-04", "63", "true"],
        ["2023-06-05", "2023-06-07", "27", "true"],
    ]
