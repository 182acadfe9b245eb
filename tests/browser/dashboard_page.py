"""A page object for the dashboard."""

import csv

from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.browser.chromium import wait_until_drawn


class Page:
    def __init__(self, browser, site, fragment="", path="page.html"):
        self.browser = browser
        browser.get("about:blank")  # a new fragment alone would not load the page again
        browser.get(f"{(site.directory / path).as_uri()}#{fragment}")
        wait_until_drawn(browser)

    def find_element(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def find_card(self, title):
        return self.find_element(f'section[aria-label="{title}"]')

    def get_tile_text(self, title):
        return self.find_card(title).find_element(By.TAG_NAME, "strong").text

    def get_rows(self, title):
        script = "return [...arguments[0].querySelectorAll('tbody tr')].map(row => [...row.cells]"
        return self.browser.execute_script(
            f"{script}.map(c => c.textContent))", self.find_card(title)
        )

    def get_statuses(self):
        """Return the level of each status by its text, except the warning that logs are old."""
        script = """return [...document.querySelectorAll('#status button')]
            .map(button => [button.lastChild.textContent, button.firstChild.className])"""
        statuses = self.browser.execute_script(script)
        return {text: level for text, level in statuses if not text.startswith("No logs after")}

    def get_series(self, container_id):
        script = "return arguments[0].data.map(trace => trace.y)"
        return self.browser.execute_script(script, self.find_element(f"#{container_id} .chart"))

    def click_element(self, element):
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        wait_until_drawn(self.browser)

    def select_option(self, name, value):
        Select(self.find_element(f"#{name}")).select_by_value(value)
        wait_until_drawn(self.browser)

    def set_date(self, name, day):
        script = (
            "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('change'))"
        )
        self.browser.execute_script(script, self.find_element(f"#{name}"), day)
        wait_until_drawn(self.browser)

    def export_csv(self, title, downloads):
        self.click_element(self.find_card(title).find_element(By.CLASS_NAME, "csv"))
        [path] = WebDriverWait(self.browser, 30, 0.02).until(lambda _: [*downloads.glob("*.csv")])
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file))
        self.csv_name = path.name
        path.unlink()
        return rows
