"""Headless Chromium, for the tests of the page and for its benchmark."""

import shutil

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless=new",
    "--no-sandbox",  # it cannot have one as root
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
    "--window-size=1240,1500",
)


def start():
    """Both programs are named, or Selenium would try to download its own."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def load(browser, path):
    """Return once the timeline, the flame graph and, last, the matrix are drawn."""
    browser.get(path.as_uri())
    drawn = "return [...document.querySelectorAll('output')].every(each => each.textContent)"
    WebDriverWait(browser, 60, 0.02).until(lambda _: browser.execute_script(drawn))
