"""Click rates, experiments and unmet demand."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from partrec.core.experiments import Experiment
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.bundle.registry_state import StateStore
from tests.analytics.dashboard.pages import build_page, make_impression_events, make_search_events
from tests.browser.dashboard_page import Page
from tests.workspaces import Workspace

DAY = "2023-05-15"
CATALOGUE = """componentId,componentNumber,maker,familyPath,description
1,JANS2N2222A,Microchip,Discrete/Transistors,NPN transistor
2,LM358DR,Texas Instruments,Amplifiers/Op amps,Dual amplifier
"""


@pytest.fixture(scope="module")
def measured_site(tmp_path_factory):
    site = Workspace(tmp_path_factory.mktemp("measured_site"))
    (site.directory / "catalogue.csv").write_text(CATALOGUE)
    site.write_log(
        "a.json",
        [
            *make_impression_events("home", range(150), DAY, arm="1a", clicked_positions=[1]),
            *make_impression_events("home", range(150, 300), DAY, arm="1a"),
            *make_impression_events("cart", range(300, 360), DAY, arm="1b", clicked_positions=[2]),
            *make_impression_events("cart", range(360, 600), DAY, arm="1b"),
            *make_impression_events("rare", range(700, 704), DAY, arm="2a"),
            *make_search_events("LM358DR", range(9)),
            *make_search_events("XQZ9981", range(8)),
            *make_search_events("transistor WKV7734", range(6)),
            *make_search_events("YYH5512", range(4), repeat_count=5),
        ],
    )
    site.check_output("run", "--until", "catalogue_pusher")
    started = datetime(2023, 5, 14, tzinfo=UTC)
    experiments = [Experiment(number, None, 50, "", started) for number in (1, 2)]
    StateStore(Registry(site.settings.paths.registry).uri).commit(
        lambda state, _: replace(state, experiments=experiments)
    )
    build_page(site)
    return site


def test_click_rates_by_placement_position_and_version(browser, measured_site):
    page = Page(browser, measured_site)
    assert page.get_rows("Click rate by placement") == [
        ["cart", "300", "60", "20.0%"],
        ["home", "300", "150", "50.0%"],
    ]
    assert page.get_rows("Click rate by model version") == [
        ["20230501-0123abcd", "604", "210", "34.8%"]
    ]
    assert page.get_series("position-rates") == [[150 / 604, 60 / 604, 0]]


def test_experiment_shows_its_arms_except_a_small_one(browser, measured_site):
    page = Page(browser, measured_site)
    assert [row[:5] for row in page.get_rows("Experiment 1")] == [
        ["live model", "300", "300", "150", "50.0%"],
        ["popularity", "300", "300", "60", "20.0%"],
    ]
    assert "The live model wins" in page.find_card("Experiment 1").text
    assert page.get_rows("Experiment 2") == []
    assert "too little data" in page.find_card("Experiment 2").text


def test_unmet_demand_lists_frequent_searches_that_the_catalogue_lacks(browser, measured_site):
    rows = Page(browser, measured_site).get_rows("Unmet demand")
    assert [row for row in rows if row[0] != "rad hard"] == [
        ["xqz9981", "xqz9981", "None", "8"],
        ["transistor wkv7734", "wkv7734", "For the rest", "6"],
    ]


def test_click_rates_state_the_days_that_they_cover(browser, site):
    for day in ("2023-05-14", DAY):
        events = make_impression_events("home", range(5), day, clicked_positions=[1])
        site.write_log(f"web-{day}.json", events)
    site.write_settings("[analytics]\nclick_rate_days = 1")
    site.load_logs()
    build_page(site)
    page = Page(browser, site)
    assert page.get_rows("Click rate by placement") == [["home", "5", "5", "100.0%"]]
    assert "cover the last 1 day" in page.find_element("#click-rate-scope").text
    page.set_date("to", "2023-05-14")
    assert "None for these dates" in page.find_card("Click rate by placement").text
