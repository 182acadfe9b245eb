"""The parts site on the synthetic catalogue with a model: navigation, visitors and timing."""

import base64

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.analytics.explore.datasets import MISSION_USER, build_synthetic_registry
from tests.browser.chromium import resize_viewport
from tests.browser.explore_page import Page, select_facet, select_option
from tests.polling import wait_until
from tests.recommender.synthetic_catalogue import USERS
from tests.serving.server_process import start_server_process

PAGE_SIZE = 20
# Until `releaseResponses()`, withholds each prediction whose request contains `arguments[0]`.
# It ignores aborts, so that a superseded response still arrives.
WITHHOLD_RESPONSES = """
const realFetch = fetch, gate = new Promise((resolve) => (window.releaseResponses = resolve));
window.withheldCount = window.pendingCount = 0;
window.fetch = async (path, {signal, ...options}) => {
  const response = await realFetch(path, options), body = await response.json();
  if (path === "predict" && options.body.includes(arguments[0])) {
    withheldCount++, pendingCount++;
    await gate;
    setTimeout(() => pendingCount--);
  }
  return {ok: true, json: async () => body};
};"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic")
    registry = build_synthetic_registry(directory)
    (key_file := directory / "key").write_bytes(base64.b64encode(bytes(range(32))))  # KEY
    with start_server_process("--port=0", f"--model={registry}", f"--key={key_file}") as client:
        yield client


@pytest.fixture
def page(browser, client):
    yield (page := Page(browser, client))
    page.evaluate("sessionStorage.clear()")


def dispatch_mouse_event(page, event_type, position, click_count=1):
    event = {"type": event_type, "button": "left", "clickCount": click_count, **position}
    buttons = int(event_type == "mousePressed")
    page.browser.execute_cdp_cmd("Input.dispatchMouseEvent", {**event, "buttons": buttons})


def scroll_to_element(page, selector):
    """Return the viewport position of the element's first characters."""
    element = page.find_element(selector)
    page.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
    bounds = page.evaluate("arguments[0].getClientRects()[0].toJSON()", element)
    return {"x": bounds["x"] + 6, "y": bounds["y"] + bounds["height"] / 2}


def test_address_restores_state_on_reload_back_forward_and_paste(page):
    page.load()
    page.submit_text("#query", "capacitor")
    page.submit_text(select_facet("stock", "[name=min]"), "1")
    page.click_element('[data-key="sort:stock"]')
    instance = {"query": "capacitor", "filter": {"stock": {"min": 1}}, "sort": "-stock"}
    expected_ids = page.predict_ids(**instance, k=2 * PAGE_SIZE)
    page.click_text("Next")
    assert page.get_ids() == expected_ids[PAGE_SIZE:]
    address = page.browser.current_url
    page.reload()
    assert page.get_ids() == expected_ids[PAGE_SIZE:]
    page.traverse_history(-1)
    assert page.get_ids() == expected_ids[:PAGE_SIZE]
    page.traverse_history(1)
    assert page.get_ids() == expected_ids[PAGE_SIZE:]
    page.load({"q": "diode"})
    assert page.get_ids() == page.predict_ids(query="diode", k=PAGE_SIZE)
    page.browser.get(address)
    page.wait_until_rendered()
    assert page.get_ids() == expected_ids[PAGE_SIZE:]
    assert page.get_texts("#query, [data-key='min:stock']", "value") == ["capacitor", "1"]


def test_visit_drives_recommendations_without_reordering_the_open_search(page):
    page.load({"q": "capacitor"})
    result_ids = page.get_ids()
    visit = [result_ids[15], result_ids[7]]
    for part_id in visit:
        page.click_element(f'[data-id="{part_id}"] a')
        assert page.get_ids("#viewed-with") == page.predict_ids(viewed_with=part_id, k=8)
        assert page.get_ids("#alternatives") == page.predict_ids(similar_to=part_id, k=5)[:4]
        page.traverse_history(-1)
        assert page.get_ids() == result_ids
    page.click_text("Next")
    assert page.get_ids() == page.predict_ids(query="capacitor", offset=PAGE_SIZE, k=PAGE_SIZE)
    page.click_element("#home")
    assert page.get_ids("#recommendations") == page.predict_ids(history=visit, k=8)
    page.click_element("#visit .chip button")
    assert page.get_ids("#recommendations") == page.predict_ids(history=visit[1:], k=8)
    page.click_text("Clear all")
    assert page.get_texts("#recommendations h2") == ["Most viewed parts"]


def test_user_id_personalizes_and_no_request_url_has_private_text(page):
    page.load()
    page.submit_text("#user", "nobody")
    assert "The logs have no user “nobody”" in page.find_element(".notice").text
    page.submit_text("#user", USERS[0])
    assert page.get_ids("#recommendations") == page.predict_ids(user_id=USERS[0], k=8)
    page.submit_text("#query", "capacitor")
    page.submit_text(select_facet("maker", "[name=text]"), "Vishay")
    page.click_element("#results .part-number")
    assert f"user={USERS[0]}" in page.browser.current_url.partition("#")[2]
    urls = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    paths = {url.removeprefix(f"{page.client.base_url}/") for url in urls}
    assert {path for path in paths if not path.endswith((".js", ".css"))} == {
        "health",
        "predict",
        *(f"explore/{name}" for name in ("catalogue", "filters", "part")),
    }


def test_mission_requirement_is_shown_and_can_be_lifted(page):
    page.load({"q": "", "user": MISSION_USER})
    restricted = page.predict(query="", filter={"radiationTolerance": {"min": 100}})
    restricted_title = [f"{restricted['total']} parts"]
    assert page.get_texts("#results h2") == restricted_title
    assert page.get_texts(".requirement b") == ["Radiation tolerance: at least 100"]
    page.click_text("Lift")
    page.reload()
    assert page.get_texts("#results h2") == ["1,000 parts"]
    page.click_text("Apply again")
    assert page.get_texts("#results h2") == restricted_title


@pytest.mark.parametrize(
    "selector",
    [
        select_option("qualified", "true"),
        '[data-key="sort:stock"]',
        ".chip button",
        "[rel=next]",
        "a.part-number",
    ],
)
def test_double_click_acts_once(page, selector):
    page.load({"q": "", "is.maker": ["Vishay", "Microchip", "KEMET"]})
    entry_index = page.evaluate("navigation.currentEntry.index")
    for click_count in (1, 2):  # the worst case: the next view has such a control under the pointer
        position = scroll_to_element(page, selector)
        dispatch_mouse_event(page, "mousePressed", position, click_count)
        dispatch_mouse_event(page, "mouseReleased", position, click_count)
        page.wait_until_rendered()
    assert page.evaluate("navigation.currentEntry.index") == entry_index + 1


@pytest.mark.parametrize(
    ("input_selector", "text", "typed_field"),
    [
        (select_facet("maker", "[name=text]"), "Vishay", "is.maker=Vishay"),
        (select_facet("stock", "[name=min]"), "5", "min.stock=5"),
        ("#user", USERS[0], f"user={USERS[0]}"),
    ],
)
@pytest.mark.parametrize(
    ("target_selector", "clicked_field"),
    [
        (select_option("qualified", "false"), "is.qualified=false"),
        ('[data-key="sort:stock"]', "sort=-stock"),
    ],
)
def test_first_click_after_typing_applies_both(
    page, input_selector, text, typed_field, target_selector, clicked_field
):
    page.load({"q": ""})
    page.find_element(input_selector).send_keys(text)
    position = scroll_to_element(page, target_selector)
    page.evaluate("performance.clearResourceTimings()")
    dispatch_mouse_event(page, "mousePressed", position)
    # The button stays down until the typed filter's sample, page and facets have arrived.
    count_responses = f"performance.getEntriesByName('{page.client.base_url}/predict').length"
    wait_until(lambda: page.evaluate(count_responses) >= 3)
    page.browser.execute_async_script("setTimeout(arguments[0], 100)")
    dispatch_mouse_event(page, "mouseReleased", position)
    page.wait_until_rendered()
    assert set(page.evaluate("location.hash").split("&")) == {"#q=", typed_field, clicked_field}


def test_text_typed_during_a_request_survives_its_response(page):
    page.load({"q": ""})
    page.browser.execute_script(WITHHOLD_RESPONSES, "")
    page.find_element(select_facet("stock", "[name=min]")).send_keys("1", Keys.ENTER, Keys.TAB, "5")
    page.evaluate("releaseResponses()")
    page.wait_until_rendered()
    ActionChains(page.browser).send_keys("00", Keys.ENTER).perform()
    page.wait_until_rendered()
    assert page.get_chips() == ["Stock: 1 to 500"]


def test_unresponsive_server_shows_notice_and_late_response_is_discarded(page):
    page.load({"q": "diode"})
    page.browser.execute_script(WITHHOLD_RESPONSES, "capacitor")
    page.find_element("#query").send_keys(Keys.BACKSPACE * 5, "capacitor", Keys.ENTER)
    wait_until(lambda: page.find_element("#delay-notice").text == "Waiting for the server…")
    assert not page.find_element("#results").is_displayed()
    page.submit_text("#query", "resistor")
    page.evaluate("releaseResponses()")
    wait_until(lambda: page.evaluate("withheldCount === 3 && pendingCount === 0"))
    assert page.get_ids() == page.predict_ids(query="resistor", k=PAGE_SIZE)
    assert page.find_element("#results").is_displayed()
    assert not page.find_element("#delay-notice").text


def test_timeout_replaces_results_and_allows_a_retry(page):
    page.load({"q": "diode"})
    page.browser.execute_script(
        """const [realFetch, realSetTimeout] = [fetch, setTimeout];
        window.setTimeout = (callback, delay) => realSetTimeout(callback, delay / 100);
        window.fetch = (_, {signal}) => new Promise((_, reject) => (signal.onabort = () => {
          Object.assign(window, {fetch: realFetch, setTimeout: realSetTimeout});
          reject(signal.reason);
        }));"""
    )
    page.submit_text("#query", "resistor")
    assert page.get_texts("#error p") == ["The server took too long to respond."]
    assert not page.get_ids()
    page.click_text("Try again")
    assert page.get_ids() == page.predict_ids(query="resistor", k=PAGE_SIZE)


def test_page_retries_while_the_server_is_loading(page):
    page.load()
    page.browser.execute_script(
        """const realFetch = fetch;
        fetch = async () => (fetch = realFetch) && Response.json({error: "x"}, {status: 503});"""
    )
    page.submit_text("#query", "diode")
    wait_until(page.get_ids)


@pytest.mark.parametrize("width", [1360, 390])
def test_scroll_position_is_kept_on_back_reload_and_filtering(page, width):
    resize_viewport(page.browser, width, 600)
    page.load({"q": ""})
    scroll_to_element(page, link := "#results tr:nth-child(15) a")
    assert (expected_offset := page.evaluate("scrollY")) > 300
    page.click_element(link)
    assert page.evaluate("scrollY") == 0
    page.traverse_history(-1)
    assert page.evaluate("scrollY") == expected_offset
    page.reload()
    assert page.evaluate("scrollY") == expected_offset

    page.evaluate("document.getElementById('filters').open = true")
    scroll_to_element(page, checkbox := select_option("qualified", "false"))
    get_top = "document.querySelector(arguments[0]).getBoundingClientRect().top"
    expected_top = page.evaluate(get_top, checkbox)
    page.click_element(checkbox)
    assert page.evaluate(get_top, checkbox) == pytest.approx(expected_top, abs=1)
