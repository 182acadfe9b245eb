"""A page object for the parts site, and servers for it."""

from contextlib import contextmanager
from urllib.parse import urlencode

from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from partrec.recommender.bundle.registry import Registry
from tests.browser.chromium import wait_until_drawn
from tests.catalogue.stores import build_store
from tests.polling import wait_until
from tests.serving.server_process import start_server_process


class Page:
    def __init__(self, browser, client):
        self.browser, self.client = browser, client

    def load(self, fields=None):
        """Load the address with `fields`. If the page is open, this is a pasted link."""
        self.browser.get(f"{self.client.base_url}/#{urlencode(fields or {}, doseq=True)}")
        self.wait_until_rendered()

    def wait_until_rendered(self):
        wait_until_drawn(self.browser)

    def evaluate(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def find_element(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def get_texts(self, selector, field="textContent"):
        script = "[...document.querySelectorAll(arguments[0])].map(e => e[arguments[1]])"
        return self.evaluate(script, selector, field)

    def get_ids(self, selector="#results"):
        script = "[...document.querySelectorAll(arguments[0])].map(e => e.dataset.id)"
        return self.evaluate(script, f"{selector} [data-id]")

    def get_chips(self):
        return self.get_texts("#active-filters .chip > span")

    def click_element(self, selector):
        self.find_element(selector).click()
        self.wait_until_rendered()

    def click_text(self, text):
        self.browser.find_element(By.XPATH, f"//*[self::a or self::button][.='{text}']").click()
        self.wait_until_rendered()

    def submit_text(self, selector, text):
        self.find_element(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, text, Keys.ENTER)
        self.wait_until_rendered()

    def traverse_history(self, delta):
        script = "addEventListener('popstate', () => arguments[1](), {once: true});"
        self.browser.execute_async_script(f"{script} history.go(arguments[0])", delta)
        self.wait_until_rendered()

    def reload(self):
        self.browser.refresh()
        self.wait_until_rendered()

    def predict(self, **instance):
        return self.client.post("/predict", json={"instances": [instance]}).json()["predictions"][0]

    def predict_ids(self, **instance):
        ids = [part["componentId"] for part in self.predict(**instance)["components"]]
        assert ids
        return ids

    def expect_failed_requests(self):
        assert {entry["source"] for entry in self.browser.get_log("browser")} == {"network"}


def select_facet(name, descendant=""):
    return f'.facet[data-field="{name}"] {descendant}'


def select_option(name, value):
    return f'[data-key="{name}={value}"]'


@contextmanager
def serve_catalogue(directory, parts, withdrawn=()):
    """Yield a client of a server without a model, and a function that replaces its parts."""
    registry = Registry(str(directory / "registry"))

    def push_parts(name, *arguments):
        registry.push_catalogue(str(build_store(directory / name, *arguments)), name)

    def replace_parts(next_parts):
        previous_health = client.get("/health").json()
        push_parts("next", next_parts)
        wait_until(lambda: client.get("/health").json() != previous_health)

    push_parts("first", parts, withdrawn)
    with start_server_process("--port=0", f"--model={registry.uri}") as client:
        yield client, replace_parts
