"""The status bar, and what missing or misdated logs do to the figures."""

import gzip

import pytest

from partrec.core.errors import PartrecError
from partrec.pipeline.local.executors import execute_in_process
from partrec.pipeline.local.runner import run_pipeline
from tests.analytics.dashboard.pages import build_page, make_search_events
from tests.browser.chromium import resize_viewport
from tests.browser.dashboard_page import Page
from tests.workspaces import encode_json_lines, make_event, make_events


def write_logs(site, numbers, server="web", first_visitor=0):
    """Write the same 30 searches for each of these days of May."""
    for number in numbers:
        day, visitors = f"2023-05-{number:02d}", range(first_visitor, first_visitor + 10)
        events = make_search_events("diode", visitors, day, repeat_count=3)
        site.write_log(f"{server}-{day}.json", events)


def load_and_open(browser, site, fragment=""):
    site.load_logs()
    build_page(site)
    return Page(browser, site, fragment)


def test_failed_training_shows_on_the_existing_page_and_on_a_new_one(browser, site):
    def execute(command):
        if command[2] == "trainer":
            raise PartrecError("The loss is not finite.")
        execute_in_process(command)

    site.write_log("a.json", make_events(400))
    assert load_and_open(browser, site).get_statuses() == {"All logs loaded": "good"}
    with pytest.raises(PartrecError, match="not finite"):
        run_pipeline(site.settings, executor=execute)
    page = Page(browser, site, path="data/dashboard/index.html")
    assert page.get_statuses()["Run failed in trainer"] == "bad"
    assert "partrec runs r000002" in page.find_element("#run-error").text
    assert load_and_open(browser, site).get_statuses()["Run failed in trainer"] == "bad"


def test_old_page_shows_its_age(browser, site):
    write_logs(site, [1])
    page = load_and_open(browser, site)
    browser.execute_script(
        "const now = Date.now(); Date.now = () => now + 3.5 * DAY_MS; showStatus()"
    )
    assert page.get_statuses()["Built 3 days ago"] == "warning"


def test_logs_that_are_cut_short_stay_reported_after_a_successful_run(browser, site):
    for number in range(1, 6):
        day = f"2023-05-{number:02d}"
        events = [make_event(n, day, time=f"{n // 10:02}:00:{n % 10:02}") for n in range(240)]
        content = gzip.compress(encode_json_lines(events[:100] if number == 2 else events))
        site.write_log(f"web-{day}.json.gz", content[:-20] if number == 4 else content)
    site.load_logs_expecting_error()
    page = load_and_open(browser, site)
    assert page.get_statuses() == {"2 logs cut short": "bad"}
    assert [row[:3] for row in page.get_rows("Records by day and server")[:2]] == [
        ["2023-05-04", "web", "Cut short"],
        ["2023-05-02", "web", "Cut short"],
    ]


def test_day_without_logs_is_reported_and_is_not_zero_demand(browser, site):
    write_logs(site, [*range(1, 10), *range(12, 15)])
    page = load_and_open(browser, site)
    assert page.get_statuses() == {"2 days without logs": "bad"}
    assert page.get_series("activity")[0] == [30] * 9 + [None] * 2 + [30] * 3
    assert page.get_rows("Top search terms") == [["diode", "150", "≈0%"]]
    assert page.get_rows("Falling search terms") == []
    assert "≈0% on the range before" in page.find_card("Searches").text
    assert "Logs are missing for 2 days" in page.find_element("#scope").text

    page = Page(browser, site, "from=2023-05-10&to=2023-05-11")
    assert page.find_card("Searches").text.split("\n")[1:] == ["–", "No logs"]
    assert "no logs for these days" in page.find_card("Top search terms").text
    assert "no comparison" in page.find_element("#scope").text


def test_dead_server_is_reported_until_it_is_retired(browser, site):
    write_logs(site, range(1, 15))
    write_logs(site, range(1, 5), "old", first_visitor=20)
    page = load_and_open(browser, site)
    assert page.get_statuses() == {"1 server silent": "bad"}
    assert page.get_rows("Records by day and server")[0][:3] == ["2023-05-14", "old", "No log"]
    assert page.get_rows("Falling search terms") == []
    site.write_settings('[analytics]\nretired_servers = ["old"]')
    build_page(site)
    assert Page(browser, site).get_statuses() == {"All logs loaded": "good"}


def test_wholly_rejected_log_is_named_legibly_on_a_phone(browser, site):
    write_logs(site, [1, 3], "frontend-eu-west")
    name = "frontend-eu-west-2023-05-02.json"
    site.write_log(name, make_events(20, date="never"))
    site.load_logs_expecting_error()
    resize_viewport(browser, 360, 700)
    page = load_and_open(browser, site)
    assert page.get_statuses() == {"1 file quarantined, 1 day without logs": "bad"}
    row = page.get_rows("Records by day and server")[0]
    assert (row[0], row[2], row[5]) == ("2023-05-02", "All rejected", "20")
    cell = page.find_element("#quarantined td")
    assert cell.text == name and cell.size["height"] < 60 and cell.size["width"] > 250


@pytest.mark.parametrize("count", [1, 2])
def test_events_past_midnight_show_no_fall(browser, site, count):
    write_logs(site, range(1, 14))
    late_events = make_events(count, "2023-05-15", start=500)
    events = make_search_events("diode", range(10), "2023-05-14", repeat_count=3)
    site.write_log("web-2023-05-14.json", events + late_events)
    page = load_and_open(browser, site)
    assert page.get_rows("Top search terms") == [["diode", "210", "0%"]]
    assert page.get_statuses() == {"All logs loaded": "good"}


def test_event_with_an_old_date_makes_nothing_rise(browser, site):
    write_logs(site, range(1, 15))
    site.write_log("web-extra.json", make_events(1, "2023-01-05"))
    page = load_and_open(browser, site)
    assert page.find_element("#from").get_attribute("min") == "2023-05-01"
    assert page.get_rows("Top search terms") == [["diode", "210", "0%"]]
    assert page.get_rows("Rising search terms") == []
