"""Headless Chromium, for the pages' tests and benchmarks."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


def start_chromium():
    """Both executables are specified, so Selenium downloads nothing."""
    executable, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not executable or not driver:
        raise RuntimeError("Put chromium and chromedriver on PATH (Debian: chromium-driver).")
    options = webdriver.ChromeOptions()
    options.binary_location = executable
    for flag in _FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options=options, service=Service(driver))


def resize_viewport(browser, width, height):
    """Emulate the size, because the window's minimum width exceeds a phone's."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def wait_until_drawn(browser):
    """Wait for aria-busy="false", which the dashboard sets after its last chart is drawn."""
    locator = (By.CSS_SELECTOR, 'main[aria-busy="false"]')
    WebDriverWait(browser, 60, 0.02).until(lambda _: browser.find_elements(*locator))
