from selenium.webdriver.common.by import By

from tests.analytics.dashboard.pages import build_page, make_search_events
from tests.browser.chromium import wait_until_drawn


def test_data_quality_shows_robot_event_count(browser, site):
    robot_events = make_search_events("crawled", range(5, 12), device={"type": "Robot"})
    site.write_log("a.json", make_search_events("diode", range(5)) + robot_events)
    site.load_logs()
    build_page(site)
    browser.get((site.directory / "page.html").as_uri())
    wait_until_drawn(browser)
    assert "leave out 7 events by robots" in browser.find_element(By.ID, "records").text
