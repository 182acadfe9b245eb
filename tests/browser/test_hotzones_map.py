import pytest
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.analytics.hotzones.job_directories import JobDirectory

MARKUP = "</script><img src=x onerror=alert(1)><b>%{z}"


@pytest.fixture
def open_map(browser, tmp_path):
    """Opens the map of `rows`, with one site near the antimeridian."""

    def open_map(rows, *options, header="lat,lon,kind"):
        job_directory = JobDirectory(tmp_path)
        job_directory.write_lines("points.csv", header, *rows)
        job_directory.write_lines("sites.csv", "name,lat,lon", f"{MARKUP},-17,-179.5")
        job_directory.run_job("points.csv", "--category", "kind", "--sites", "sites.csv", *options)
        browser.get((tmp_path / "hotzones/map.html").as_uri())
        WebDriverWait(browser, 30, 0.05).until(lambda _: get_texts(browser, ".legendtext"))

    return open_map


def get_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
    return browser.execute_script(script, selector)


def test_filter_updates_map_and_markup_is_escaped(browser, open_map):
    around_pole = [f"89.5,{longitude},Ice" for longitude in range(-170, 180, 40)]
    rows = [*around_pole, f"-17,179.5,{MARKUP}", f"-17,-179.5,{MARKUP}"]
    open_map(rows, "--distance-km", 200, "--min-weight", 2)
    assert get_texts(browser, "#shown") == ["2 zones, with 1 of 1 site inside."]
    assert MARKUP in get_texts(browser, ".legendtext")
    assert get_texts(browser, "[aria-label='Sites inside'] td") == [MARKUP, "2"]
    # With the wrong winding order, Plotly would fill the rest of the globe.
    heights = browser.execute_script(
        "return arguments[0].map((area) => area.getBBox().height)",
        browser.find_elements("class name", "choroplethlocation"),
    )
    assert len(heights) == 2 and all(0 < height < 50 for height in heights)

    Select(browser.find_element("id", "category")).select_by_value("Ice")
    assert get_texts(browser, "#shown") == ["1 zone, with 0 of 1 site inside."]
    WebDriverWait(browser, 30, 0.05).until(
        lambda _: MARKUP not in get_texts(browser, ".legendtext")
    )
    assert len(get_texts(browser, ".choroplethlocation")) == 1


def test_map_without_zones_shows_empty_message(browser, open_map):
    open_map(["1,1,Wind"])
    assert get_texts(browser, "#shown") == ["0 zones, with 0 of 1 site inside."]
    assert get_texts(browser, ".empty")[0].startswith("No zone.")


def test_zones_are_named_and_a_row_selects_its_zone(browser, open_map):
    rows = [
        *["43.6,1.44,Wind,Toulouse"] * 4,
        "43.64,1.39,Wind,Blagnac",
        *["29.76,-95.37,Wind,"] * 4,
        *["-16.8,179.9,Wind,"] * 3,
        *["0,-140,Wind,"] * 2,
    ]
    open_map(rows, "--min-weight", 2, "--distance-km", 100, header="lat,lon,kind,City")
    names = ["Toulouse, France", "Texas, US", "Fiji", ""]
    assert get_texts(browser, "#zones td:nth-child(2)") == names
    assert {"Toulouse", "Texas, US", "Fiji"} <= {*get_texts(browser, ".scattergeo text")}

    def click_row(number, zone_count):
        browser.find_element("css selector", f"#zones tr:nth-child({number}) td + td").click()
        WebDriverWait(browser, 30, 0.05).until(
            lambda _: len(get_texts(browser, ".choroplethlocation")) == zone_count
        )

    click_row(1, zone_count=1)
    assert get_texts(browser, "#shown") == [
        "Zone 1, near Toulouse, France, with 0 of 1 site inside."
    ]
    assert get_texts(browser, "[aria-pressed=true]") == ["1"]
    script = "return document.querySelector('.choroplethlocation').getBBox().height"
    assert browser.execute_script(script) > 200
    click_row(1, zone_count=4)
    assert get_texts(browser, "#shown") == ["4 zones, with 1 of 1 site inside."]
