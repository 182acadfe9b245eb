import pytest

from tests.browser.chromium import resize_viewport, start_chromium


@pytest.fixture(scope="session")
def chromium():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def browser(chromium):
    """Fails the test on any console error, which includes requests that the CSP blocks."""
    resize_viewport(chromium, 1360, 900)
    yield chromium
    errors = [
        entry["message"] for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"
    ]
    chromium.get("about:blank")
    assert not errors


@pytest.fixture
def downloads(browser, tmp_path):
    directory = tmp_path / "downloads"
    directory.mkdir()
    behaviour = {"behavior": "allow", "downloadPath": str(directory)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", behaviour)
    return directory
