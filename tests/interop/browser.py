"""Debian's Chromium and Firefox, with an operator's hands. Start them in a private network."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By

from tests.interop.harness import wait_until
from tests.interop.venvs import TOOLS

BROWSERS = ["chromium", "firefox"]
# Runs before each page's own script.
NOTE_ERRORS = """() => {
    const note = (text) => (sessionStorage.errors = (sessionStorage.errors ?? "") + text + "\\n");
    addEventListener("error", (event) => note(event.message));
    addEventListener("unhandledrejection", (event) => note(event.reason));
    addEventListener("securitypolicyviolation", (event) => note(event.effectiveDirective));
}"""
# The lowest contrast of any text, by WCAG 2's formula, and that text.
LOWEST_CONTRAST = """
    const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((it) => it / 255)
            .map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const grounds = (it) =>
        (it ? [...grounds(it.parentElement), getComputedStyle(it).backgroundColor] : []);
    const hasText = (it) => [...it.childNodes].some((node) => node.data?.trim());
    const ratios = [...document.querySelectorAll("body *")]
        .filter((it) => hasText(it) && it.checkVisibility({ visibilityProperty: true }))
        .map((it) => {
            const ratio = luminance([getComputedStyle(it).color]) / luminance(grounds(it));
            return [Math.max(ratio, 1 / ratio), it.textContent];
        });
    return ratios.sort((one, other) => one[0] - other[0])[0];
"""


class Browser:
    def __init__(self, driver):
        self.driver = driver
        driver.script.pin(NOTE_ERRORS)

    def js(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def resize(self, width, height):
        size = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, size)

    def visit(self, page):
        self.driver.get(self.driver.current_url.rsplit("/", 1)[0] + "/" + page)

    def find(self, selector):
        wait_until(
            lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), f"{selector} shows"
        )
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of the elements that can be seen."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((it) => it.checkVisibility({ visibilityProperty: true }))
            .map((it) => it.innerText.replace(/\\s+/g, " ").trim())"""
        return self.js(script, selector)

    def wait_for(self, selector, text):
        try:
            wait_until(
                lambda: text in " ".join(self.texts(selector)), f"{selector} has {text!r}", 30
            )
        except TimeoutError as error:
            raise AssertionError(f"{error}: {self.texts('body')}") from None

    def places(self, selector):
        """Where on the screen each element is."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .map((it) => it.getBoundingClientRect().toJSON())"""
        return self.js(script, selector)

    def aim(self, selector):
        """Waits until the element takes clicks, and returns its middle."""
        self.js("arguments[0].scrollIntoView({ block: 'nearest' })", self.find(selector))
        wait_until(lambda: self.js("return document.getAnimations().length") == 0, "it is armed")
        place = self.places(selector)[0]
        return int(place["x"] + place["width"] / 2), int(place["y"] + place["height"] / 2)

    def click_at(self, point, times=1):
        """On whatever is there now, as a person does."""
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(*point)
        for _ in range(times):
            actions.pointer_action.click().pause(0.08)
        actions.perform()

    def click(self, selector):
        self.click_at(self.aim(selector))

    def type(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(60):
            self.type(Keys.TAB)
            if self.js("return document.activeElement.matches(arguments[0])", selector):
                return
        raise AssertionError(f"the Tab key does not reach {selector}")

    def await_refresh(self):
        """Returns once the page has asked the console twice more, and so has shown one answer."""
        count = "return performance.getEntriesByType('resource').length"
        self.js("performance.clearResourceTimings()")
        wait_until(lambda: self.js(count) >= 2, "the page refreshes")
        time.sleep(0.1)

    def errors(self):
        return self.js("return sessionStorage.errors ?? ''")

    def photograph(self, name):
        """Into the folder ENIGMAGENT_TEST_SCREENSHOTS, for a person to look at."""
        if folder := os.environ.get("ENIGMAGENT_TEST_SCREENSHOTS"):
            self.driver.save_screenshot(Path(folder, f"{self.driver.name}-{name}.png"))


@contextmanager
def browser(name):
    if name == "chromium":
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-dev-shm-usage"]:
            options.add_argument(flag)
        start, service = webdriver.Chrome, webdriver.ChromeService(shutil.which("chromedriver"))
    else:
        options = webdriver.FirefoxOptions()
        options.binary_location = shutil.which("firefox-esr")
        options.add_argument("--headless")
        options.set_preference("network.proxy.type", 0)
        options.set_preference("toolkit.telemetry.enabled", False)
        start = webdriver.Firefox
        service = webdriver.FirefoxService(str(TOOLS / "geckodriver/bin/geckodriver"))
    options.enable_bidi = True
    with start(options, service) as driver:
        yield Browser(driver)


@contextmanager
def console(command, env):
    """Yields the process, and its link."""
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()
